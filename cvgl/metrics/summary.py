"""From per-query outcomes to a result's metrics."""

from collections.abc import Mapping

import numpy as np

PerQuery = dict[str, np.ndarray]
"""A metric's name to one value per query; the metric is their mean. `error_m` also gives the metre metrics.

NaN stands for a query that the metric does not apply to.
"""

PIXEL_THRESHOLDS = (1, 3, 5, 10, 30, 50)
METRE_THRESHOLDS = (1, 3, 5, 10, 20, 50, 100)


def position_outcomes(error_m: np.ndarray, map_m_per_px: np.ndarray | None = None) -> PerQuery:
    """Thresholds are strict, and pixels are those of the map as stored."""
    outcomes = {f"MA@{m}m": 100.0 * (error_m < m) for m in METRE_THRESHOLDS}
    if map_m_per_px is not None:
        outcomes |= {f"acc@{px}px": 100.0 * (error_m / map_m_per_px < px) for px in PIXEL_THRESHOLDS}
    return outcomes | {"error_m": error_m}


def placing_outcomes(error_m: np.ndarray, uncertainty_m: np.ndarray) -> PerQuery:
    """A photo that was not placed has a NaN error: it misses every threshold, and has no part in the other metrics."""
    coverage = np.where(np.isnan(uncertainty_m), np.nan, 100.0 * (error_m <= uncertainty_m))
    outcomes = position_outcomes(error_m) | {"MA@40m": 100.0 * (error_m < 40), "coverage": coverage}
    outcomes["placed"] = 100.0 * np.isfinite(error_m)
    return {name: values for name, values in outcomes.items() if not np.isnan(values).all()}


def summarize(outcomes: Mapping[str, np.ndarray]) -> dict[str, float]:
    outcomes = {name: values[~np.isnan(values)] for name, values in outcomes.items()}
    metrics = {name: values.mean() for name, values in outcomes.items() if name != "error_m"}
    if (error_m := outcomes.get("error_m")) is not None:
        q1_m, median_m, q3_m = np.quantile(error_m, [0.25, 0.5, 0.75])
        metrics |= {"mean_m": error_m.mean(), "median_m": median_m, "q1_m": q1_m, "q3_m": q3_m}
        if len(error_m) > 1:
            metrics["std_m"] = error_m.std(ddof=1)
    return {name: float(value) for name, value in metrics.items()}
