"""A training's progress bar."""

import time
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

from pytorch_lightning import Callback, Trainer

from cvgl.utils.console import progress, say

ESTIMATE_AFTER_S = 10


class Display(Callback):
    """One bar for each stage, with the latest losses. It soon says how long the stage will take."""

    def __init__(self) -> None:
        self.bar = ExitStack()
        self.stage: int | None = None
        self.timed_from: tuple[float, int] | None = None
        self.estimated = False

    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        at = model.progress
        if at.stage != self.stage:
            self.label = "Training" if model.n_stages == 1 else f"Training {at.stage + 1}/{model.n_stages}"
            self.advance = self.bar.enter_context(progress(self.label, at.stage_steps, at.step))
            self.stage, self.timed_from, self.estimated = at.stage, None, False

    def on_train_batch_end(self, trainer: Trainer, model: Any, *_: Any) -> None:
        at, now = model.progress, time.monotonic()
        losses = [f"{name} {value:.3g}" for name, value in model.step_values.items() if name != "lr"]
        self.advance(1, ", ".join(losses))
        started_at, first_step = self.timed_from = self.timed_from or (now, at.step)  # the first step is slow
        if not self.estimated and now - started_at > ESTIMATE_AFTER_S:
            left_s = (now - started_at) / (at.step - first_step) * (at.stage_steps - at.step)
            say(f"{self.label} will take about {timedelta(seconds=round(left_s))} more.")
            self.estimated = True
        if at.stage_finished:
            self.bar.close()
