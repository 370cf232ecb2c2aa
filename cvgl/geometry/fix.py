"""The answer that places a camera on a map."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Fix:
    """Where the camera is. `position_m` is None when the image cannot be placed, and `reason` says why."""

    position_m: np.ndarray | None  # (x, y)
    uncertainty_m: float | None = None  # root mean square distance from it, under `probability`
    probability: np.ndarray | None = None  # [i, j] belongs to the position (x_m[i], y_m[j])
    x_m: np.ndarray | None = None
    y_m: np.ndarray | None = None
    reason: str | None = None

    @property
    def placed(self) -> bool:
        return self.position_m is not None
