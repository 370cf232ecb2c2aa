"""How a method trains: in stages of epochs, each planned when it starts.

Every batch and every random draw follows from (seed, stage, step), so a run resumes exactly.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cvgl.datasets.columns import in_content_order, short_hashes
from cvgl.models.base import Method, Supervision
from cvgl.models.card import with_hashes
from cvgl.models.parts.splitting import Splitter
from cvgl.models.schedule import Progress, TrainingRecipe
from cvgl.utils.distributed import rank, world_size
from cvgl.utils.errors import UsageError
from cvgl.utils.hardware import Fetch, pinned, true_to
from cvgl.utils.memory import is_out_of_memory
from cvgl.utils.parallel import prefetched


class Batches:
    def __init__(self, load: Callable[[Tensor], dict[str, Tensor]], plan: Sequence[Tensor]) -> None:
        self.load, self.plan = load, plan

    def __len__(self) -> int:
        return len(self.plan)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        return prefetched(self.load, self.plan)


class Trainable(Method):
    """Subclasses give `plan_epoch`, `load_batch` and `losses`."""

    supervision: ClassVar[Supervision] = "supervised"
    calibrates: ClassVar[bool] = False  # its uncertainty is fitted on the validation split when training ends
    not_copied: ClassVar[tuple[str, ...]] = ("table", "splitter", "_load", "_fetching")  # they belong to one training
    recipe: TrainingRecipe

    def attach(self, table: pd.DataFrame, seed: int = 0) -> None:
        """Take the training samples, and size whatever depends on them."""
        self.check_recipe(self.recipe, world_size())
        self.table, self.seed = in_content_order(table), seed
        self.card.seen_images, self.card.seed = with_hashes(self.card.seen_images, short_hashes(self.table)), seed
        self.progress = Progress()
        self.splitter = Splitter(self, self.recipe.micro_batch, self.recipe.grad_checkpointing)
        self.step_values: dict[str, float] = {}  # the latest step's losses, and whatever a method adds

    @classmethod
    def check_recipe(cls, recipe: Any, devices: int) -> None:
        """Refuse, before any work, options that are fine for a finished model and not for a training."""
        if recipe.batch_size % devices:
            raise UsageError(f"batch_size={recipe.batch_size} must be a multiple of the {devices} devices.")

    @classmethod
    def check_samples(cls, recipe: Any, table: pd.DataFrame) -> None:
        """Refuse, before any work, training samples that this recipe cannot learn from."""

    @property
    def n_stages(self) -> int:
        return 1

    def plan_epoch(self, rng: np.random.Generator) -> np.ndarray:
        """One epoch's (steps, ..., batch) rows of `self.table`. The model is as the last epoch left it."""
        raise NotImplementedError

    def load_batch(self, rows: Tensor) -> dict[str, Tensor]:
        """Read this device's rows. It runs in a background thread, so it must not draw random numbers."""
        raise NotImplementedError

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Named, weighted terms, whose sum is minimised."""
        raise NotImplementedError

    def plan_stage(self, rng: np.random.Generator) -> np.ndarray:
        """A stage's first rows. They are all of it, unless `progress.stage_steps` is set to ask for more epochs."""
        first = self.plan_epoch(rng)
        self.progress.stage_steps = self.recipe.max_steps or self.recipe.epochs * len(first)
        return first

    def lr_factor(self, step: int, steps: int) -> float:
        return self.recipe.lr_factor(step, steps)

    def training_state(self) -> dict[str, Any]:
        """What a step changes besides weights and optimiser, as tensors and plain values."""
        return {"progress": vars(self.progress)}

    def load_training_state(self, state: dict[str, Any]) -> None:
        self.progress = Progress(**state["progress"])

    def record(self, **values: float) -> None:
        for logger in self.loggers:
            logger.log_metrics({"stage": self.progress.stage, **values}, self.progress.steps_done)

    @property
    def finished(self) -> bool:
        last_stage = self.progress.stage == self.n_stages - 1
        return self.recipe.max_steps == 0 or (last_stage and self.progress.stage_finished)

    def caveats(self) -> list[str]:
        stopped = hasattr(self, "progress") and not self.finished
        return [*super().caveats(), f"stopped after {self.progress.steps_done} steps"] if stopped else super().caveats()

    def next_batches(self) -> Batches:
        """This device's part of what is left of the epoch, which is planned first if it is new."""
        if self.finished:
            return Batches(self.load_batch, [])
        if self.progress.stage_finished:
            done = self.progress
            self.progress = Progress(stage=done.stage + 1, steps_done=done.steps_done, extra=done.extra)
        at = self.progress
        if at.plan is None or at.epoch_finished:
            self._plan(at)
        assert at.plan is not None
        mine = at.plan[at.step - at.plan_start :].chunk(world_size(), dim=-1)[rank()]
        return Batches(self._load_pinned, mine.unbind())

    def _plan(self, at: Progress) -> None:
        first = at.plan is None
        at.epoch += not first
        rng = np.random.default_rng([self.seed, at.stage, at.epoch])
        torch.manual_seed(int(rng.spawn(1)[0].integers(2**32)))
        with self.default_inference():
            rows = self.plan_stage(rng) if first else self.plan_epoch(rng)
        if not len(rows):
            raise UsageError(f"{type(self).__name__} planned an epoch of no steps.")
        at.stage_steps = at.stage_steps or len(rows)
        at.plan, at.plan_start = torch.tensor(rows[: at.stage_steps - at.step]), at.step

    def _load_pinned(self, rows: Tensor) -> dict[str, Tensor]:
        return {name: pinned(tensor, self.device) for name, tensor in self.load_batch(rows).items()}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        recipe = self.recipe
        rates = {False: recipe.lr, True: recipe.lr if recipe.backbone_lr is None else recipe.backbone_lr}
        parameters: dict[bool, list[Tensor]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                parameters.setdefault("backbone" in name.partition(".")[0], []).append(parameter)
        groups = [{"params": group, "peak_lr": rates[key]} for key, group in parameters.items()]
        # A fused optimiser unscales fp16 gradients itself, which is too late for clipping. Saying fused=False
        # would also switch off foreach.
        fast: dict[str, Any] = {"foreach": True} if self.active_precision == "fp16" else {"fused": True}
        if recipe.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=recipe.weight_decay, **fast)
        return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, **fast)

    def on_fit_start(self) -> None:
        self.train()

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        at = self.progress
        torch.manual_seed(int(np.random.SeedSequence([self.seed, at.stage, at.step]).generate_state(1)[0]))
        factor = self.lr_factor(at.step, at.stage_steps)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * factor
        self.step_values = {}
        with torch.autocast(self.device.type, enabled=False):  # methods opt in around their networks
            terms = self.losses(batch)
        stacked = torch.stack(list(terms.values()))
        self._fetching = list(terms), Fetch(stacked), self.recipe.lr * factor
        return stacked.sum()

    def on_before_optimizer_step(self, *_: Any) -> None:
        """The losses are read only now, so that a GPU has the backward pass to work on meanwhile."""
        at, (names, losses, lr) = self.progress, self._fetching
        values = dict(zip(names, losses.result().tolist(), strict=True))
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise UsageError(
                f"Training diverged: the {' and '.join(broken)} loss is not finite at step "
                f"{at.steps_done + 1}. Lower lr (now {self.recipe.lr:g}), or try --precision fp32."
            )
        self.step_values = {"loss": sum(values.values()), **values, **self.step_values, "lr": lr}
        self.log_dict(self.step_values, prog_bar=True, logger=False, batch_size=self.recipe.batch_size)
        at.step, at.steps_done = at.step + 1, at.steps_done + 1

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with self.splitter.recomputing():
            super().backward(loss, *args, **kwargs)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        """A step that runs out of memory is undone, and taken again in smaller parts."""
        unchanging = {id(each): each for each in (self.progress.plan, self.progress.confused)}  # and too large to copy
        state, restore_statistics = copy.deepcopy(self.training_state(), unchanging), self.splitter.statistics_now()
        while True:
            try:
                with true_to(self.active_precision):
                    return super().optimizer_step(*args, **kwargs)
            except (RuntimeError, MemoryError) as error:
                # Other devices would be waiting in the middle of the step.
                if not is_out_of_memory(error) or world_size() > 1 or not self.splitter.shrink():
                    raise
            self.zero_grad()
            restore_statistics()
            self.load_training_state(copy.deepcopy(state))

    def configure_gradient_clipping(self, *args: Any, **kwargs: Any) -> None:
        super().configure_gradient_clipping(*args, **kwargs)
        if self.recipe.clip_value:
            torch.nn.utils.clip_grad_value_(self.parameters(), self.recipe.clip_value)
        if self.recipe.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.parameters(), self.recipe.clip_norm)

    def on_train_batch_end(self, *_: Any) -> None:
        self.record(**self.step_values)
        if self.finished:
            self.trainer.should_stop = True

    def on_train_epoch_end(self) -> None:
        # A method's own batch statistics may differ between devices, and whatever comes next must see one model.
        for buffer in self.buffers() if world_size() > 1 else ():
            torch.distributed.broadcast(buffer, 0)

    def on_fit_end(self) -> None:
        self.splitter.release()
        self.zero_grad()
        self.eval()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["cvgl"] = {"card": self.card.model_dump(), "training": self.training_state()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.card = self.card.model_validate(checkpoint["cvgl"]["card"])
        if hasattr(self, "table"):  # otherwise the model is loaded for use, not to go on training
            self.load_training_state(checkpoint["cvgl"]["training"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in self.not_copied}
