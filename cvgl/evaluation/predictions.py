"""A result's per-query values, as stored beside its record."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cvgl.arrays import read_npz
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
        arrays = read_npz(path, remedy="Delete it and rerun `cvgl bench`.")
        names = [name for name in arrays if name.startswith(OUTCOME_PREFIX)]
        return cls({name.removeprefix(OUTCOME_PREFIX): arrays.pop(name) for name in names}, arrays)
