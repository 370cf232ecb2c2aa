"""A result's per-query values, as stored beside its record."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from cvgl.errors import UsageError
from cvgl.files import atomic
from cvgl.metrics.summary import PerQuery

OUTCOME_PREFIX = "outcome:"


@dataclass
class Predictions:
    """`details` always has each query's `path`, `place` and content `identity`.

    Retrieval adds `first_hit`, `top`, and the same three as `gallery_*`; rover tasks add `position_m`,
    `uncertainty_m` and `placed`.
    """

    outcomes: PerQuery
    details: dict[str, np.ndarray]

    def save(self, path: Path) -> None:
        arrays = self.details | {OUTCOME_PREFIX + name: values for name, values in self.outcomes.items()}
        with atomic(path) as partial:
            np.savez_compressed(partial, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        try:
            with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
                arrays = dict(file)
        except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
            raise UsageError(
                f"Cannot read the predictions {path}: {error}. Delete it and rerun `cvgl bench`."
            ) from None
        names = [name for name in arrays if name.startswith(OUTCOME_PREFIX)]
        return cls({name.removeprefix(OUTCOME_PREFIX): arrays.pop(name) for name in names}, arrays)
