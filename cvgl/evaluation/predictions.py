"""A result's per-query values, as stored beside its record."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cvgl.metrics.summary import PerQuery
from cvgl.utils.arrays import read_npz
from cvgl.utils.errors import UsageError
from cvgl.utils.files import atomic
from cvgl.utils.hashes import file_digest

OUTCOME_PREFIX = "outcome:"
REMEDY = "Rerun its `cvgl bench` command to make it again."


@dataclass
class Predictions:
    """`details` always has each query's `path`, `place` and content `identity`.

    Retrieval adds `first_hit`, `top`, and the same three as `gallery_*`; other tasks add `position_m`,
    `uncertainty_m` and `placed`, and flights also `lonlat`, `reason` and the homography `to_ground`.
    """

    outcomes: PerQuery
    details: dict[str, np.ndarray]
    images_per_s: float | None = None  # of this task's own work; None if it all came from the cache

    def save(self, path: Path) -> str:
        """Returns the file's checksum."""
        arrays = self.details | {OUTCOME_PREFIX + name: values for name, values in self.outcomes.items()}
        with atomic(path) as partial:
            np.savez_compressed(partial, allow_pickle=False, **arrays)
            return file_digest(partial)

    @classmethod
    def load(cls, path: Path, sha256: str | None = None) -> "Predictions":
        arrays = read_npz(path, remedy=REMEDY)
        if sha256 and file_digest(path) != sha256:
            raise UsageError(f"{path} is damaged: it does not match the checksum in its record. {REMEDY}")
        names = [name for name in arrays if name.startswith(OUTCOME_PREFIX)]
        return cls({name.removeprefix(OUTCOME_PREFIX): arrays.pop(name) for name in names}, arrays)
