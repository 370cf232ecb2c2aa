"""Bootstrap intervals that resample groups, since the views of one place are not independent."""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtr, stdtrit

RESAMPLES = 2000
MIN_GROUPS = 5
DRAWS_AT_ONCE = 2**20


def intervals(outcomes: Mapping[str, np.ndarray], groups: np.ndarray) -> dict[str, tuple[float, float]]:
    """The 95 % interval of each outcome's mean, and of the median error. Too few groups give none."""
    found: dict[str, tuple[float, float]] = {}
    applies = {name: ~np.isnan(values) for name, values in outcomes.items()}
    for rows in {rows.tobytes(): rows for rows in applies.values() if rows.any()}.values():
        alike = {name: values[rows] for name, values in outcomes.items() if np.array_equal(applies[name], rows)}
        found |= _intervals(alike, groups[rows])
    return found


def _intervals(outcomes: Mapping[str, np.ndarray], groups: np.ndarray) -> dict[str, tuple[float, float]]:
    _, group = np.unique(groups, return_inverse=True)
    n = int(group.max()) + 1
    if n < MIN_GROUPS:
        return {}
    names = ["mean_m" if name == "error_m" else name for name in outcomes]
    sums = np.column_stack([np.bincount(group), *(np.bincount(group, values) for values in outcomes.values())])
    median = _Median(outcomes["error_m"], group) if "error_m" in outcomes else None
    rng, estimates = np.random.default_rng(0), []
    step = max(DRAWS_AT_ONCE // n, 1)
    for start in range(0, RESAMPLES, step):
        picks = rng.integers(n, size=(min(step, RESAMPLES - start), n))
        draws = np.array([np.bincount(row, minlength=n) for row in picks], float)  # times each group is drawn
        totals = draws @ sums
        medians = [list(map(median, draws, totals[:, 0]))] if median else []
        estimates.append(np.column_stack([totals[:, 1:] / totals[:, :1], *medians]))
    # Plain percentiles are too narrow with few groups; this widens them as Student's t would.
    tail = ndtr(np.sqrt(n / (n - 1)) * stdtrit(n - 1, 0.025))
    bounds = np.quantile(np.concatenate(estimates), [tail, 1 - tail], axis=0).T.tolist()
    return {name: (low, high) for name, (low, high) in zip([*names, "median_m"], bounds, strict=False)}


class _Median:
    """The median of a resample, from how often each group was drawn."""

    def __init__(self, values: np.ndarray, group: np.ndarray) -> None:
        order = np.argsort(values)
        self.values, self.group = values[order], group[order]

    def __call__(self, draws: np.ndarray, size: float) -> float:
        return self.values[draws[self.group].cumsum().searchsorted(size / 2)]
