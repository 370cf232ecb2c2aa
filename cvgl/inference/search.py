"""Exact search: every query's cosine with every gallery vector, a block of queries at a time."""

from collections.abc import Iterator

import numpy as np

from cvgl.utils.errors import UsageError

PRODUCT_SCORES = 2**25  # held at once; products of fewer than MIN_PRODUCT_ROWS queries are slow
MIN_PRODUCT_ROWS = 192
TWIN_DISTANCE = 1e-6  # unit vectors this close differ only by rounding


def similarities(queries: np.ndarray, gallery: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive rows of the (Q, G) cosines, each valid until the next.

    A product's rounding depends on where a vector stands in the matrix, so twins are given one score.
    """
    query_lengths, gallery_lengths = lengths(queries, "query"), lengths(gallery, "gallery")
    twins, originals = find_twins(gallery, gallery_lengths)
    unit = np.allclose(gallery_lengths, 1, rtol=0, atol=1e-6)
    step = min(max(PRODUCT_SCORES // len(gallery), MIN_PRODUCT_ROWS), len(queries))
    buffer = np.empty((step, len(gallery)), np.float32)
    for start in range(0, len(queries), step):
        some = queries[start : start + step] / query_lengths[start : start + step, None]
        scores = np.matmul(some, gallery.T, out=buffer[: len(some)])
        if not unit:
            scores /= gallery_lengths  # which spares a copy of the gallery
        for row in scores if len(twins) else ():
            row[twins] = row[originals]
        yield scores


def lengths(vectors: np.ndarray, name: str) -> np.ndarray:
    length = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    if (bad := np.flatnonzero(~np.isfinite(length) | (length == 0))).size:
        raise UsageError(
            f"{bad.size:,} {name} features are NaN, infinite or zero (the first is row {bad[0]}), "
            "so they cannot be ranked. Check the model that made them."
        )
    return length


def find_twins(vectors: np.ndarray, length: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that equal an earlier one once each is divided by its `length`, and that earlier row for each."""
    directions = np.random.default_rng(0).standard_normal((vectors.shape[1], 4), np.float32)
    group = np.zeros(len(vectors), np.int64)
    for shadow in (vectors @ directions).T / length:  # twins cast the same shadow in every direction
        order = np.lexsort([shadow, group])
        apart = (np.diff(shadow[order]) > 20 * TWIN_DISTANCE) | (np.diff(group[order]) != 0)
        group[order] = np.append(0, np.cumsum(apart))
    first = np.unique(group, return_index=True)[1][group]
    suspects = np.flatnonzero(first != np.arange(len(vectors)))
    confirmed = []
    for rows in np.array_split(suspects, len(suspects) // 4096 + 1):
        gaps = vectors[rows] / length[rows, None] - vectors[first[rows]] / length[first[rows], None]
        confirmed.append(rows[np.linalg.norm(gaps, axis=1) < TWIN_DISTANCE])
    twins = np.concatenate(confirmed)
    return twins, first[twins]
