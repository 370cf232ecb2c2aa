"""Fit a method with Lightning: progress, resumable checkpoints, logs and selection on validation data."""

import logging
import signal
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from lightning_fabric.plugins import TorchCheckpointIO
from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import SIGTERMException

from cvgl import hardware
from cvgl.console import progress, say
from cvgl.errors import UsageError
from cvgl.files import atomic
from cvgl.models.trainable import Trainable

CHECKPOINT_INTERVAL_S = 30.0
CHECKPOINT_COST_RATIO = 50  # a slow save lengthens the interval, so that saving takes 2 % of the time


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as partial:
            try:
                torch.save(checkpoint, partial)
            except RuntimeError as error:  # torch's word for a failed write
                raise OSError(f"Cannot write {path}; is the disk full?") from error

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            return torch.load(path, "cpu", weights_only=True)
        except Exception as error:  # a damaged archive fails in many ways
            raise UsageError(f"{path} is damaged. Delete it to train this run from its start.") from error


class Supervisor(Callback):
    """Shows progress, keeps time and saves the state from which a killed run goes on."""

    def __init__(self, model: Trainable, checkpoint: Path | None) -> None:
        self.model, self.checkpoint = model, checkpoint
        self.started_at = time.monotonic()
        self.save_at = self.started_at + CHECKPOINT_INTERVAL_S
        self.bar = ExitStack()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started_at

    def state_dict(self) -> dict[str, Any]:
        return {"elapsed_s": self.elapsed_s}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.started_at -= state_dict["elapsed_s"]
        say(f"Resuming after step {self.model.progress.steps_done:,}")

    def on_train_epoch_start(self, *_: Any) -> None:
        at, stages = self.model.progress, self.model.n_stages
        assert at.plan is not None
        label = "Training" if stages == 1 else f"Training {at.stage + 1}/{stages}"
        self.advance = self.bar.enter_context(progress(label, len(at.plan), at.step))

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        at, now = self.model.progress, time.monotonic()
        due = now >= self.save_at or (at.stage > 0 and at.step == 0)
        if self.checkpoint and trainer.strategy.broadcast(due):
            trainer.save_checkpoint(self.checkpoint)
            self.save_at = now + max(CHECKPOINT_INTERVAL_S, CHECKPOINT_COST_RATIO * (time.monotonic() - now))

    def on_train_batch_end(self, *_: Any) -> None:
        self.advance(1)

    def on_train_epoch_end(self, *_: Any) -> None:
        self.bar.close()


class KeepBest(Callback):
    """After each epoch, keeps the weights if `validate` (lower is better) has not been lower."""

    def __init__(self, model: Trainable, validate: Callable[[], float]) -> None:
        self.model, self.validate = model, validate
        self.best: dict[str, Any] = {"error": float("inf"), "weights": {}}

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict

    def on_train_batch_end(self, *_: Any) -> None:
        at = self.model.progress
        assert at.plan is not None
        if (at.step + 1) % at.epoch_steps and at.step + 1 < len(at.plan):
            return
        error = self.validate()
        self.model.record(validation_error=error)
        if error <= self.best["error"]:
            frozen = {name for name, parameter in self.model.named_parameters() if not parameter.requires_grad}
            state = self.model.state_dict().items()
            self.best = {
                "error": error,
                "weights": {k: v.to("cpu", copy=True) for k, v in state if k not in frozen},
            }

    def on_train_end(self, *_: Any) -> None:
        self.model.load_state_dict(self.model.state_dict() | self.best["weights"])


def fit(
    model: Trainable,
    table: pd.DataFrame,
    *,
    seed: int = 0,
    checkpoint: Path | None = None,
    loggers: Sequence[Logger] = (),
    validate: Callable[[], float] | None = None,
) -> float:
    """Train on a table of samples, going on from `checkpoint` if it exists. Returns the seconds spent."""
    device = hardware.default_device()
    torch.manual_seed(seed)
    model.to(device).attach(table, seed)
    if model.recipe.max_steps == 0:
        return 0.0
    if model.recipe.compile:
        model.get_submodule("backbone").compile()
    supervisor = Supervisor(model, checkpoint)
    several, devices = hardware.world_size() > 1, hardware.devices_per_node()
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    with warnings.catch_warnings(), supervisor.bar:
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        trainer = Trainer(
            accelerator=device.type,
            devices=devices,
            num_nodes=hardware.world_size() // devices,
            strategy="ddp_find_unused_parameters_true" if several else "auto",
            # Methods choose what runs in half precision; only fp16 needs Lightning's loss scaling.
            precision="16-mixed" if model.active_precision == "fp16" else "32-true",
            plugins=[AtomicCheckpointIO()] if several else [AtomicCheckpointIO(), LightningEnvironment()],
            callbacks=[supervisor, KeepBest(model, validate)] if validate else [supervisor],
            logger=list(loggers) or False,
            max_epochs=-1,
            reload_dataloaders_every_n_epochs=1,
            use_distributed_sampler=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(model, ckpt_path=checkpoint if checkpoint and checkpoint.exists() else None)
        except SIGTERMException:  # left alone, it exits with status 0, as if the run had finished
            raise SystemExit(128 + signal.SIGTERM) from None
    model.zero_grad()
    model.to(device).eval()
    return supervisor.elapsed_s
