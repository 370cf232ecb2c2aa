"""How a method trains: in stages, each a planned list of batches.

Every batch and every random draw follows from (seed, stage, step), so a run resumes exactly.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from cvgl.errors import UsageError
from cvgl.hardware import rank, world_size
from cvgl.models.base import Method, Supervision
from cvgl.options import Options, Several
from cvgl.parallel import prefetched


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
    compile: bool = False


@dataclass
class Progress:
    """All that a resumed run needs besides weights and optimiser."""

    stage: int = 0
    step: int = 0
    steps_done: int = 0  # over all stages
    epoch_steps: int = 1
    plan: Tensor | None = None  # (steps, ..., batch) rows of the training table
    extra: dict[str, Any] = field(default_factory=dict)  # the method's own tensors and numbers


class Batches:
    def __init__(self, load: Callable[[Tensor], dict[str, Tensor]], plan: Sequence[Tensor]) -> None:
        self.load, self.plan = load, plan

    def __len__(self) -> int:
        return len(self.plan)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        return prefetched(self.load, self.plan)


class Trainable(Method):
    """Subclasses give `plan_epoch`, `load_batch` and `losses`. One Lightning epoch is one stage."""

    supervision: ClassVar[Supervision] = "supervised"
    recipe: TrainingRecipe

    def attach(self, table: pd.DataFrame, seed: int = 0) -> None:
        """Take the training samples, and size whatever depends on them."""
        if self.recipe.batch_size % world_size():
            raise UsageError(f"batch_size={self.recipe.batch_size} must be a multiple of the {world_size()} devices.")
        self.table, self.seed = table.reset_index(drop=True), seed
        self.progress = Progress()

    @property
    def n_stages(self) -> int:
        return 1

    def plan_epoch(self, rng: np.random.Generator) -> np.ndarray:
        """One epoch's (steps, ..., batch) rows of `self.table`."""
        raise NotImplementedError

    def load_batch(self, rows: Tensor) -> dict[str, Tensor]:
        """Read this device's rows. It runs in a background thread, so it must not draw random numbers."""
        raise NotImplementedError

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Named, weighted terms, whose sum is minimised."""
        raise NotImplementedError

    def plan_stage(self, rng: np.random.Generator) -> np.ndarray:
        epochs = [self.plan_epoch(rng)]
        self.progress.epoch_steps = len(epochs[0])
        if self.recipe.max_steps is None:
            return np.concatenate(epochs + [self.plan_epoch(rng) for _ in range(self.recipe.epochs - 1)])
        while sum(map(len, epochs)) < self.recipe.max_steps:
            epochs.append(self.plan_epoch(rng))
        return np.concatenate(epochs)[: self.recipe.max_steps]

    def lr_factor(self, step: int, steps: int) -> float:
        recipe = self.recipe
        warmup_steps = max(recipe.warmup * steps, recipe.warmup_steps)
        if step < warmup_steps:
            return min((step + 1) / warmup_steps, 1)
        if recipe.milestones is not None:
            return 0.1 ** sum(step * recipe.epochs >= epoch * steps for epoch in recipe.milestones)
        return (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps))) / 2

    def record(self, **values: float) -> None:
        for logger in self.loggers:
            logger.log_metrics({"stage": self.progress.stage, **values}, self.progress.steps_done)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self.recipe
        rates = {False: recipe.lr, True: recipe.lr if recipe.backbone_lr is None else recipe.backbone_lr}
        parameters: dict[bool, list[Tensor]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                parameters.setdefault(name.startswith("backbone."), []).append(parameter)
        groups = [{"params": group, "peak_lr": rates[key]} for key, group in parameters.items()]
        # A fused optimiser unscales fp16 gradients itself, which is too late for clipping.
        shared: dict[str, Any] = {
            "weight_decay": recipe.weight_decay,
            "fused": self.active_precision != "fp16",
        }
        if recipe.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, nesterov=True, **shared)
        return torch.optim.AdamW(groups, **shared)

    def train_dataloader(self) -> Batches:
        progress = self.progress
        if progress.plan is None:
            progress.plan = torch.from_numpy(self.plan_stage(np.random.default_rng([self.seed, progress.stage])))
        mine = progress.plan[progress.step :].chunk(world_size(), dim=-1)[rank()]
        return Batches(self._load_pinned if self.device.type == "cuda" else self.load_batch, mine.unbind())

    def _load_pinned(self, rows: Tensor) -> dict[str, Tensor]:
        with torch.cuda.device(self.device):  # a new thread starts on the first GPU
            return {name: tensor.pin_memory() for name, tensor in self.load_batch(rows).items()}

    def on_train_epoch_start(self) -> None:
        self.train()

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        progress = self.progress
        assert progress.plan is not None
        entropy = np.random.SeedSequence([self.seed, progress.stage, progress.step, rank()])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        factor = self.lr_factor(progress.step, len(progress.plan))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * factor
        with torch.autocast(self.device.type, enabled=False):  # methods opt in around their networks
            terms = self.losses(batch)
        stacked = torch.stack(list(terms.values()))
        values = dict(zip(terms, stacked.tolist(), strict=True))
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise UsageError(
                f"Training diverged: the {' and '.join(broken)} loss is not finite at step "
                f"{progress.steps_done + 1}. Lower lr (now {self.recipe.lr:g}), or try --precision fp32."
            )
        self.record(loss=sum(values.values()), lr=self.recipe.lr * factor, **values)
        return stacked.sum()

    def configure_gradient_clipping(self, *_: Any, **__: Any) -> None:
        if self.recipe.clip_value:
            torch.nn.utils.clip_grad_value_(self.parameters(), self.recipe.clip_value)
        if self.recipe.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.parameters(), self.recipe.clip_norm)

    def on_train_batch_end(self, *_: Any) -> None:
        self.progress.step += 1
        self.progress.steps_done += 1

    def on_train_epoch_end(self) -> None:
        # Batch statistics differ between devices, and the next stage or the test must see one model.
        for buffer in self.buffers() if world_size() > 1 else ():
            torch.distributed.broadcast(buffer, 0)
        progress = self.progress
        progress.stage, progress.step, progress.plan = progress.stage + 1, 0, None
        self.trainer.should_stop = progress.stage == self.n_stages

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        del checkpoint["loops"]  # `progress` says where to go on; Lightning's counters start afresh
        checkpoint["progress"] = vars(self.progress)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.progress = Progress(**checkpoint["progress"])
