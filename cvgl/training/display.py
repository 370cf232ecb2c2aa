"""A training's progress bar."""

from contextlib import ExitStack
from typing import Any

from pytorch_lightning import Callback, Trainer

from cvgl.utils.console import progress


class Display(Callback):
    """One bar for each stage, with the latest losses."""

    def __init__(self) -> None:
        self.bar = ExitStack()
        self.stage: int | None = None

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        at = model.progress
        if at.stage != self.stage:
            self.label = "Training" if model.n_stages == 1 else f"Training {at.stage + 1}/{model.n_stages}"
            self.advance = self.bar.enter_context(progress(self.label, at.stage_steps, at.step))
            self.stage = at.stage

    def on_train_batch_end(self, trainer: Trainer, model: Any, *_: Any) -> None:
        at = model.progress
        losses = [f"{name} {value:.3g}" for name, value in model.step_values.items() if name != "lr"]
        self.advance(1, ", ".join(losses))
        if at.stage_finished:
            self.bar.close()
