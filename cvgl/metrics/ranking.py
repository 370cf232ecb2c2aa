"""From blocks of scores to ranks, in bounded memory. Ties always go against the right answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvgl.metrics.relevance import POSITIVE, SEMI_POSITIVE, Relevance, nth_of_run
from cvgl.utils.parallel import prefetched

BLOCK_SCORES = 2**20  # ranked at once, by one thread

Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""The metres between queries and gallery items, given by their indices."""


@dataclass(frozen=True)
class Ranking:
    """Ranks count from 1."""

    first_hit: np.ndarray  # of each query's best positive; inf if it has none
    first_clear_hit: np.ndarray  # the same, with the query's semi-positives struck out
    hit_query: np.ndarray  # the query of every positive
    hit_rank: np.ndarray  # and its rank; a query's best come first
    top: np.ndarray  # (Q, k) gallery indices, best first


def rank(blocks: Iterable[np.ndarray], relevance: Relevance, top_k: int, distance_m: Distance | None = None) -> Ranking:
    """`blocks` are consecutive rows of the (Q, G) scores. They are overwritten."""

    def rank_rows(block: np.ndarray, first_query: int, rows: range) -> tuple[np.ndarray, ...]:
        scores, start = block[rows.start : rows.stop], first_query + rows.start
        pairs = relevance.of_queries(start, start + len(scores))
        positives, semis = pairs.of_grade(POSITIVE), pairs.of_grade(SEMI_POSITIVE)
        top = _top(scores, positives, min(top_k, scores.shape[1]), start, distance_m)
        semi_scores = scores[semis.query, semis.gallery]
        best_scores, hit_rank = _rank_positives(scores, positives)
        first_hit = np.full(len(scores), np.inf)
        np.minimum.at(first_hit, positives.query, hit_rank)
        semis_ahead = np.bincount(semis.query, semi_scores >= best_scores[semis.query], len(scores))
        return first_hit, first_hit - semis_ahead, start + positives.query, hit_rank, top

    parts: list[tuple[np.ndarray, ...]] = []
    first_query = 0
    for block in blocks:
        step = max(BLOCK_SCORES // block.shape[1], 1)
        spans = [range(start, start + step) for start in range(0, len(block), step)]
        parts += prefetched(partial(rank_rows, block, first_query), spans)
        first_query += len(block)
    return Ranking(*map(np.concatenate, zip(*parts, strict=True)))


def _rank_positives(scores: np.ndarray, positives: Relevance) -> tuple[np.ndarray, np.ndarray]:
    """Each query's best positive score, and the ranks of all positives."""
    rows, nth = positives.query, nth_of_run(positives.query)
    table = np.full((len(scores), nth.max(initial=0) + 1), -np.inf, scores.dtype)
    table[rows, nth] = scores[rows, positives.gallery]
    best_first = -np.sort(-table, axis=1)
    scores[rows, positives.gallery] = -np.inf
    return best_first[:, 0], nth + 1 + _count_at_least(scores, best_first)[rows, nth]


def _count_at_least(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    if thresholds.shape[1] <= 8:  # a few passes cost less than a sort
        return np.stack([np.count_nonzero(scores >= t[:, None], axis=1) for t in thresholds.T], axis=1)
    scores.sort(axis=1)
    return scores.shape[1] - np.stack([row.searchsorted(t) for row, t in zip(scores, thresholds, strict=True)])


def _top(scores: np.ndarray, positives: Relevance, k: int, first_query: int, distance_m: Distance | None) -> np.ndarray:
    """Among equal scores wrong answers come first, and of those the farthest."""
    if k == 0:
        return np.empty((len(scores), 0), np.int64)
    width = scores.shape[1]
    kth = np.partition(scores, -k, axis=1)[:, -k, None]
    cells = np.flatnonzero(scores >= kth)
    row, column = np.divmod(cells, width)
    keys = [np.isin(cells, positives.query * width + positives.gallery), -scores[row, column], row]
    if distance_m:
        keys.insert(0, -distance_m(first_query + row, column))
    row_starts = np.searchsorted(row, np.arange(len(scores)))
    return column[np.lexsort(keys)][row_starts[:, None] + np.arange(k)]
