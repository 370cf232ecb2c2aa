"""Bootstrap intervals that resample groups, since the views of one place are not independent."""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr, stdtrit

RESAMPLES = 2000
MIN_GROUPS = 5


def intervals(outcomes: Mapping[str, np.ndarray], groups: np.ndarray) -> dict[str, tuple[float, float]]:
    """The 95 % interval of each outcome's mean, and of the median error. Too few groups give none."""
    _, group = np.unique(groups, return_inverse=True)
    n = int(group.max()) + 1
    if n < MIN_GROUPS:
        return {}
    # Plain percentiles are too narrow with few groups; this widens them as Student's t would.
    tail = ndtr(np.sqrt(n / (n - 1)) * stdtrit(n - 1, 0.025))
    picks = np.random.default_rng(0).integers(n, size=(RESAMPLES, n)) + n * np.arange(RESAMPLES)[:, None]
    draws = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)  # times each is drawn
    sizes = draws @ np.bincount(group)
    estimates = {name: draws @ np.bincount(group, values) / sizes for name, values in outcomes.items()}
    if "error_m" in outcomes:
        estimates["mean_m"] = estimates.pop("error_m")
        order = np.argsort(outcomes["error_m"])
        sorted_groups = group[order]
        middles = [draw[sorted_groups].cumsum().searchsorted(size / 2) for draw, size in zip(draws, sizes, strict=True)]
        estimates["median_m"] = outcomes["error_m"][order[middles]]
    return {
        name: (float(np.quantile(values, tail)), float(np.quantile(values, 1 - tail)))
        for name, values in estimates.items()
    }
