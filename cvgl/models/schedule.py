"""A training's options, and where it has got to."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from cvgl.utils.options import Execution, Options, Several


class TrainingRecipe(Options):
    batch_size: PositiveInt = 8  # over all devices
    epochs: PositiveInt = 1
    max_steps: NonNegativeInt | None = None  # replaces `epochs`; the schedule stretches to fit
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: PositiveFloat = 1e-3
    backbone_lr: NonNegativeFloat | None = None  # None: as `lr`
    weight_decay: NonNegativeFloat = 0.01
    milestones: Several[PositiveInt] | None = None  # epochs at which rates fall tenfold; None: cosine
    warmup: float = Field(0, ge=0, lt=1)  # as a share of the steps
    warmup_steps: NonNegativeInt = 0
    clip_value: PositiveFloat | None = None
    clip_norm: PositiveFloat | None = None
    keep_best: bool = False  # keep the epoch that is best on the validation split, not the last
    joint_training: bool = False  # one model for all subsets, such as SUES-200's heights
    validations: Execution[NonNegativeInt] = 4  # points of the validation curve, where there is a split
    micro_batch: Execution[PositiveInt | Literal["auto"] | None] = "auto"  # images in one pass; None: all
    grad_checkpointing: Execution[bool] = False  # False leaves it to `micro_batch=auto`
    compile: Execution[bool | Literal["auto"]] = "auto"  # which leaves training steps as they are

    def lr_factor(self, step: int, steps: int) -> float:
        warmup_steps = max(self.warmup * steps, self.warmup_steps)
        if step < warmup_steps:
            return min((step + 1) / warmup_steps, 1)
        if self.milestones is not None:
            return 0.1 ** sum(step * self.epochs >= epoch * steps for epoch in self.milestones)
        return (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2


@dataclass
class Progress:
    """All that a resumed run needs besides weights and optimiser."""

    stage: int = 0
    stage_steps: int = 0  # 0 until the stage is planned
    step: int = 0  # within the stage
    steps_done: int = 0  # over all stages
    epoch: int = 0  # within the stage
    plan: Tensor | None = None  # the epoch's (steps, ..., batch) rows of the training table
    plan_start: int = 0  # the step at which it began
    confused: Tensor | None = None  # each view's likeliest places, as they were last mined
    extra: dict[str, Any] = field(default_factory=dict)  # the method's own tensors and numbers

    @property
    def epoch_finished(self) -> bool:
        return self.plan is not None and self.step == self.plan_start + len(self.plan)

    @property
    def stage_finished(self) -> bool:
        return self.plan is not None and self.step == self.stage_steps
