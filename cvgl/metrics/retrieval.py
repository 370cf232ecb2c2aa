"""The retrieval metrics, and which of them each dataset's evaluator reports.

A metric is a function from a `Ranked` task to one value per query. It gives nothing where the data cannot support it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvgl.metrics.geo import Positions
from cvgl.metrics.ranking import Ranking
from cvgl.metrics.relevance import nth_of_run
from cvgl.metrics.summary import PerQuery, position_outcomes

RECALL_AT = (1, 5, 10)
DEEPEST_K = 10  # no metric looks at more of a query's results


@dataclass(frozen=True)
class Ranked:
    ranking: Ranking
    gallery_size: int  # with junk, as the official evaluators count it
    labelled: bool
    positions: Positions | None

    @property
    def distance_m(self) -> np.ndarray:
        """(Q, k), from each query to its best results."""
        assert self.positions is not None
        return self.positions.distance_m(np.arange(len(self.ranking.top))[:, None], self.ranking.top)


def recalls(task: Ranked, one_percent: Callable[[int], int]) -> PerQuery:
    cutoffs = {f"R@{k}": k for k in RECALL_AT} | {"R@1%": one_percent(task.gallery_size)}
    return {name: 100.0 * (task.ranking.first_hit <= k) for name, k in cutoffs.items() if task.labelled and k}


def hit_rate(task: Ranked) -> PerQuery:
    return {"hit_rate": 100.0 * (task.ranking.first_clear_hit == 1)} if task.labelled else {}


def average_precision(task: Ranked, trapezoid: bool) -> PerQuery:
    if not task.labelled:
        return {}
    query, rank, queries = task.ranking.hit_query, task.ranking.hit_rank, len(task.ranking.first_hit)
    hits_before = nth_of_run(query)
    precision = (hits_before + 1) / rank
    if trapezoid:
        precision = (precision + np.where(rank == 1, 1, hits_before / np.maximum(rank - 1, 1))) / 2
    positives = np.bincount(query, minlength=queries)
    return {"AP": 100 * np.bincount(query, precision, queries) / np.maximum(positives, 1)}


def sdm_by_degrees(task: Ranked) -> PerQuery:
    """DenseUAV's. It rounds to float32 before it subtracts, and ignores cos(latitude)."""
    if task.positions is None or not task.positions.in_degrees:
        return {}
    found_deg = task.positions.gallery[task.ranking.top].astype(np.float32)
    offsets_deg = found_deg - task.positions.queries.astype(np.float32)[:, None]
    return _sdm(np.exp(-5000 * np.linalg.norm(offsets_deg.astype(np.float64), axis=-1)), (1, 3, 5, 10))


def sdm_by_metres(task: Ranked) -> PerQuery:
    return {} if task.positions is None else _sdm(np.exp(-0.001 * task.distance_m), (1, 3, 5))


def _sdm(closeness: np.ndarray, depths: tuple[int, ...]) -> PerQuery:
    weights = {k: np.arange(k, 0, -1) for k in depths if k <= closeness.shape[1]}
    return {f"SDM@{k}": 100 * closeness[:, :k] @ weight / weight.sum() for k, weight in weights.items()}


def mean_distances(task: Ranked) -> PerQuery:
    if task.positions is None:
        return {}
    distance_m = task.distance_m
    return {f"Dis@{k}": distance_m[:, :k].mean(1) for k in (1, 3, 5) if k <= distance_m.shape[1]}


def first_result_errors(task: Ranked) -> PerQuery:
    return {} if task.positions is None else position_outcomes(task.distance_m[:, 0])


# University-1652's R@1% rounds halves to even and is one too large; Sample4Geo's rounds down.
_ROUNDED_RECALLS = partial(recalls, one_percent=lambda size: round(size / 100) + 1)
_FLOORED_RECALLS = partial(recalls, one_percent=lambda size: size // 100)

DEFAULT_RULES = "university1652"
RULES: dict[str, list[Callable[[Ranked], PerQuery]]] = {
    "university1652": [
        _ROUNDED_RECALLS,
        partial(average_precision, trapezoid=True),
        sdm_by_degrees,
        first_result_errors,
    ],
    "cvusa": [_FLOORED_RECALLS, first_result_errors],
    "cvact": [_FLOORED_RECALLS, first_result_errors],
    "vigor": [_FLOORED_RECALLS, hit_rate, first_result_errors],
    "gta-uav": [
        _ROUNDED_RECALLS,
        partial(average_precision, trapezoid=False),
        sdm_by_metres,
        mean_distances,
        first_result_errors,
    ],
}


def retrieval_outcomes(task: Ranked, rules: str = DEFAULT_RULES) -> PerQuery:
    return {name: values for metric in RULES[rules] for name, values in metric(task).items()}
