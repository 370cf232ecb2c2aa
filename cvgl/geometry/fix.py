"""The answer that places a camera on a map."""

from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.9


@dataclass(frozen=True)
class Fix:
    """Where the camera is. `position_m` is None when the image cannot be placed, and `reason` says why."""

    position_m: np.ndarray | None  # (x, y)
    uncertainty_m: float | None = None  # the radius about it that holds the truth nine times in ten
    probability: np.ndarray | None = None  # [i, j] belongs to the position (x_m[i], y_m[j])
    x_m: np.ndarray | None = None
    y_m: np.ndarray | None = None
    reason: str | None = None

    @property
    def placed(self) -> bool:
        return self.position_m is not None


def radius_holding(fix: Fix, weights: np.ndarray) -> float:
    """The radius about a fix that holds nine tenths of some weights on its grid."""
    assert fix.position_m is not None and fix.x_m is not None and fix.y_m is not None
    step_m = float(fix.x_m[1] - fix.x_m[0]) if len(fix.x_m) > 1 else 1.0
    distance = np.hypot(fix.x_m[:, None] - fix.position_m[0], fix.y_m - fix.position_m[1]) / step_m
    # Each weight is spread over its cell, taken as a ring one step wide, in quarter steps.
    rings = np.convolve(np.bincount((4 * distance).round().astype(int).ravel(), weights.ravel()), np.ones(4))
    within = np.cumsum(rings)
    quarters = np.interp(CONFIDENCE * within[-1], within, np.arange(len(within)) - 1)
    return step_m * max(float(quarters) / 4, 0.25)
