"""The state from which a killed run goes on."""

import errno
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch
from lightning_fabric.plugins import TorchCheckpointIO
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.exceptions import SIGTERMException

from cvgl.utils.console import say
from cvgl.utils.distributed import from_first, world_size
from cvgl.utils.errors import UsageError
from cvgl.utils.files import atomic

INTERVAL_S = 30.0
COST_RATIO = 50  # a slow save lengthens the interval, so that saving takes 2 % of the time
TERMINATED = 128 + signal.SIGTERM


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic(Path(path)) as partial:
            try:
                torch.save(checkpoint, partial)
            except RuntimeError as error:  # torch's word for a failed write
                raise OSError(errno.EIO, "Cannot write; is the disk full?") from error

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            with ZipFile(path) as archive:  # torch writes checksums, and never reads them
                if archive.testzip():
                    raise ValueError("a checksum does not match")
            return torch.load(path, "cpu", weights_only=True)
        except Exception as error:  # a damaged archive fails in many ways
            raise UsageError(f"{path} is damaged. Delete it to train this run from its start.") from error


class Resumable(Callback):
    """Saves by the clock, on both sides of a stage's planning, and on SIGTERM. It also keeps the time spent."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.started_at = time.monotonic()
        self.save_at = self.started_at + INTERVAL_S
        self.all_saved, self.terminating = True, False
        self.previous_handler: Any = None

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started_at

    @contextmanager
    def heeding_sigterm(self) -> Iterator[None]:
        """Stop at once if there is nothing to lose, as while a stage is planned, and otherwise after the step."""

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        self.previous_handler = signal.signal(signal.SIGTERM, self._on_sigterm)
        try:
            yield
        except SIGTERMException:  # left alone, it exits with status 0, as if the run had finished
            raise SystemExit(TERMINATED) from None
        finally:
            signal.signal(signal.SIGTERM, self.previous_handler)

    def _on_sigterm(self, *_: Any) -> None:
        self.terminating = True
        if self.all_saved or not self.path or world_size() > 1:
            self._pass_signal_on()

    def _pass_signal_on(self) -> None:
        """The program's own handler decides. A cluster's launcher, for one, waits for its signal to requeue."""
        if self.previous_handler == signal.SIG_DFL:
            raise SystemExit(TERMINATED)
        if callable(self.previous_handler):
            self.previous_handler(signal.SIGTERM, None)
        self.terminating = False

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        if self.previous_handler is not None:
            signal.signal(signal.SIGTERM, self._on_sigterm)  # in place of Lightning's

    def state_dict(self) -> dict[str, Any]:
        return {"elapsed_s": self.elapsed_s}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.started_at -= state_dict["elapsed_s"]

    def on_save_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        del checkpoint["loops"]  # the model's progress says where to go on; Lightning's counters start afresh

    def on_fit_start(self, trainer: Trainer, model: Any) -> None:
        if model.progress.steps_done:
            say(f"Resuming after step {model.progress.steps_done:,}")

    def on_train_batch_start(self, trainer: Trainer, model: Any, *_: Any) -> None:
        if self.terminating or (model.n_stages > 1 and model.progress.step == 0):
            self._save(trainer)
        if self.terminating:
            self._pass_signal_on()
        self.all_saved = False

    def on_train_batch_end(self, trainer: Trainer, model: Any, *_: Any) -> None:
        between_stages = model.progress.stage_finished and not model.finished
        if between_stages or self.terminating or from_first(time.monotonic() >= self.save_at):
            self._save(trainer)
        if self.terminating:
            self._pass_signal_on()

    def _save(self, trainer: Trainer) -> None:
        if self.path:
            started_at = time.monotonic()
            trainer.save_checkpoint(self.path)
            self.save_at = started_at + max(INTERVAL_S, COST_RATIO * (time.monotonic() - started_at))
            self.all_saved = True
