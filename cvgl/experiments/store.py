"""A run's folder: one model, its record and its predictions. Of several processes, the first alone writes."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path

from filelock import FileLock, Timeout

from cvgl.evaluation.predictions import Predictions
from cvgl.experiments.records import RECORD_FILE, DamagedRecord, Record, Result, read_record
from cvgl.models.card import MODEL_FILE
from cvgl.utils.console import say, warn
from cvgl.utils.distributed import barrier, from_first, rank
from cvgl.utils.errors import UsageError
from cvgl.utils.files import remove_partials
from cvgl.utils.hashes import file_digest

LOCK_WAIT_S = 30  # at a time, since NCCL aborts the other processes if they hear nothing for minutes


def folder_for(out: Path, prefix: str, key: str) -> Path:
    return out / f"{_safe(prefix)}-{key[:10]}"


def stored_runs(out: Path, prefix: str) -> Iterator[tuple[Path, Record]]:
    for path in sorted(out.glob(f"{escape(_safe(prefix))}-*/{RECORD_FILE}")):
        with suppress(UsageError):  # the leaderboard reports those
            yield path.parent, read_record(path)


def _safe(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", name)[:120].lstrip(".-")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.writes = path, rank() == 0
        self.model_file, self.scratch = path / MODEL_FILE, path / "unfinished"

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock")

        def acquired(wait_s: float) -> bool:
            with suppress(Timeout):
                if self.writes:
                    lock.acquire(wait_s)
            return from_first(lock.is_locked)

        try:
            if not acquired(0):
                say(f"Waiting for another process that is working on {self.path}")
                while not acquired(LOCK_WAIT_S):
                    pass
            if self.writes:
                remove_partials(self.path)
            barrier()
            yield
            barrier()
        finally:
            lock.release()

    def read_record(self) -> Record | None:
        record = None
        if self.writes and (self.path / RECORD_FILE).exists():
            try:
                record = read_record(self.path)
            except DamagedRecord as error:
                warn(f"{error} It is set aside and made again.")
                self.set_record_aside("damaged")
        return from_first(record)

    def set_record_aside(self, reason: str) -> None:
        if self.writes:
            (self.path / RECORD_FILE).replace(self.path / f"{RECORD_FILE}.{reason}")

    def save_record(self, record: Record) -> None:
        if self.writes:
            record.save(self.path)

    def weights_sha256(self) -> str | None:
        """None if there is no model yet."""
        return from_first(file_digest(self.model_file) if self.writes and self.model_file.exists() else None)

    def read_predictions(self, result: Result) -> Predictions | None:
        """None if they are missing or damaged."""
        predictions = None
        if self.writes and (self.path / result.predictions).exists():
            try:
                predictions = Predictions.load(self.path / result.predictions, result.predictions_sha256)
            except UsageError:
                warn(f"{self.path / result.predictions} is damaged, and is made again.")
        return from_first(predictions)

    def add_result(self, record: Record, result: Result, predictions: Predictions, replacing: Result | None) -> None:
        if self.writes:
            result.predictions_sha256 = predictions.save(self.path / result.predictions)
        record.results = [other for other in record.results if other is not replacing] + [result]
        self.save_record(record)

    def clear_scratch(self) -> None:
        if self.writes:
            shutil.rmtree(self.scratch, ignore_errors=True)
