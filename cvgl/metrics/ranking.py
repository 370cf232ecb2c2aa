"""Rank a gallery for every query, in bounded memory. Ties always go against the right answer."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from cvgl.metrics.geo import haversine_m
from cvgl.parallel import prefetched

JUNK = -1
PRODUCT_SCORES = 2**25  # held at once; products of fewer than MIN_PRODUCT_ROWS queries are slow
MIN_PRODUCT_ROWS = 192
BLOCK_SCORES = 2**20  # ranked at once, by one thread


@dataclass(frozen=True)
class Side:
    """The queries, or the gallery."""

    features: np.ndarray
    labels: np.ndarray
    lonlat_deg: np.ndarray | None = None


@dataclass(frozen=True)
class Ranking:
    first_hit: np.ndarray  # 1-based rank of each query's best positive; inf if it has none
    ap: np.ndarray  # trapezoid average precision
    top: np.ndarray  # (Q, k) gallery indices, best first


def rank(queries: Side, gallery: Side, top_k: int = 0) -> Ranking:
    """Rank by cosine similarity. Gallery items labelled JUNK are struck from the list."""
    junk = np.flatnonzero(gallery.labels == JUNK)
    top_k = min(top_k, len(gallery.labels) - len(junk))
    by_label = np.argsort(gallery.labels, kind="stable")
    starts = np.searchsorted(gallery.labels[by_label], queries.labels, "left")
    counts = np.searchsorted(gallery.labels[by_label], queries.labels, "right") - starts
    counts[queries.labels == JUNK] = 0
    # A query's own length cannot change its ranking, and scaling scores spares a copy of the gallery.
    lengths = np.sqrt(np.einsum("ij,ij->i", gallery.features, gallery.features))
    unit = np.allclose(lengths, 1, atol=1e-5)

    def rank_block(product: np.ndarray, first_query: int, offset: int) -> tuple[np.ndarray, ...]:
        scores = product[offset : offset + block_rows]
        rows = np.arange(len(scores)) + first_query + offset
        if not unit:
            scores /= lengths
        scores[:, junk] = -np.inf
        top = _top(scores, rows, queries, gallery, top_k)
        slots = np.arange(max(counts[rows].max(), 1))
        positives = by_label[np.minimum(starts[rows, None] + slots, len(by_label) - 1)]
        return *_first_hit_and_ap(scores, positives, slots < counts[rows, None]), top

    block_rows = max(BLOCK_SCORES // len(gallery.labels), 1)
    product_rows = min(max(PRODUCT_SCORES // len(gallery.labels), MIN_PRODUCT_ROWS), len(queries.labels))
    buffer = np.empty((product_rows, len(gallery.labels)), np.float32)
    blocks: list[tuple[np.ndarray, ...]] = []
    for start in range(0, len(queries.labels), product_rows):
        features = queries.features[start : start + product_rows]
        product = np.matmul(features, gallery.features.T, out=buffer[: len(features)])
        blocks += prefetched(partial(rank_block, product, start), range(0, len(product), block_rows))
    return Ranking(*map(np.concatenate, zip(*blocks, strict=True)))


def _first_hit_and_ap(scores: np.ndarray, positives: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`positives` holds gallery columns, padded where `real` is false. Overwrites `scores`."""
    rows = np.arange(len(scores))[:, None]
    best_first = -np.sort(-np.where(real, scores[rows, positives], -np.inf), axis=1)
    scores[np.nonzero(real)[0], positives[real]] = -np.inf
    nth = np.arange(1, real.shape[1] + 1)
    ranks = nth + _count_at_least(scores, best_first)
    precision_before = np.where(ranks == 1, 1, (nth - 1) / np.maximum(ranks - 1, 1))
    areas = (nth / ranks + precision_before) / 2 * real
    return np.where(real[:, 0], ranks[:, 0], np.inf), areas.sum(1) / np.maximum(real.sum(1), 1)


def _count_at_least(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    if thresholds.shape[1] <= 8:  # a few passes cost less than a sort
        return np.stack([np.count_nonzero(scores >= t[:, None], axis=1) for t in thresholds.T], axis=1)
    scores.sort(axis=1)
    return scores.shape[1] - np.stack([row.searchsorted(t) for row, t in zip(scores, thresholds, strict=True)])


def _top(scores: np.ndarray, rows: np.ndarray, queries: Side, gallery: Side, k: int) -> np.ndarray:
    """Among equal scores wrong answers come first, and of those the farthest."""
    if k == 0:
        return np.empty((len(scores), 0), np.int64)
    kth = np.partition(scores, -k, axis=1)[:, -k, None]
    row, column = np.divmod(np.flatnonzero(scores >= kth), scores.shape[1])
    keys = [queries.labels[rows[row]] == gallery.labels[column], -scores[row, column], row]
    if queries.lonlat_deg is not None and gallery.lonlat_deg is not None:
        keys.insert(0, -haversine_m(queries.lonlat_deg[rows[row]], gallery.lonlat_deg[column]))
    row_starts = np.searchsorted(row, np.arange(len(scores)))
    return column[np.lexsort(keys)][row_starts[:, None] + np.arange(k)]
