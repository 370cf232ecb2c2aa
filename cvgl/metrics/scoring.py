"""Retrieval metrics from anyone's features."""

import inspect
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cvgl.arrays import read_npz
from cvgl.errors import UsageError, unknown
from cvgl.metrics.geo import haversine_m, sdm
from cvgl.metrics.ranking import JUNK, Side, rank
from cvgl.metrics.summary import PerQuery, position_outcomes, summarize

PROTOCOLS = ("full", "no-distractors")
RECALL_AT = (1, 5, 10)
SDM_AT = (1, 3, 5, 10)


def apply_protocol(queries: Side, gallery: Side, protocol: str) -> Side:
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    if protocol == "full":
        return gallery
    labels = np.where(np.isin(gallery.labels, queries.labels), gallery.labels, JUNK)
    return Side(gallery.features, labels, gallery.lonlat_deg)


def retrieval_outcomes(
    queries: Side, gallery: Side, top_k: int = 0, labelled: bool = True
) -> tuple[PerQuery, dict[str, np.ndarray]]:
    """Every query's outcomes, and the ranks and best results that they come from."""
    for name, side in (("query", queries), ("gallery", gallery)):
        squares = np.einsum("ij,ij->i", side.features, side.features)
        if (bad := np.flatnonzero(~np.isfinite(squares) | (squares == 0))).size:
            raise UsageError(
                f"{bad.size:,} {name} features are NaN, infinite or zero (the first is row {bad[0]}), "
                "so they cannot be ranked. Check the model that made them."
            )
    if (gallery.labels == JUNK).all():
        raise UsageError("Nothing is left to rank: every gallery item is junk (-1) or a removed distractor.")
    located = queries.lonlat_deg is not None and gallery.lonlat_deg is not None
    ranking = rank(queries, gallery, max(top_k, max(SDM_AT) * located))
    outcomes = {}
    if labelled:
        # The official R@1% counts junk, rounds halves to even and is one too large.
        cutoffs = {f"R@{k}": k for k in RECALL_AT} | {"R@1%": round(len(gallery.labels) / 100) + 1}
        outcomes = {name: 100.0 * (ranking.first_hit <= k) for name, k in cutoffs.items()}
        outcomes["AP"] = 100 * ranking.ap
    if queries.lonlat_deg is not None and gallery.lonlat_deg is not None:
        found_deg = gallery.lonlat_deg[ranking.top]
        for k in SDM_AT:
            if k <= found_deg.shape[1]:
                outcomes[f"SDM@{k}"] = 100 * sdm(queries.lonlat_deg, found_deg[:, :k])
        outcomes |= position_outcomes(haversine_m(queries.lonlat_deg, found_deg[:, 0]))
    return outcomes, {"first_hit": ranking.first_hit, "top": ranking.top}


def score(
    query_features: ArrayLike,
    gallery_features: ArrayLike,
    query_labels: ArrayLike | None = None,
    gallery_labels: ArrayLike | None = None,
    query_lonlat: ArrayLike | None = None,
    gallery_lonlat: ArrayLike | None = None,
    *,
    protocol: str = "full",
) -> dict[str, float]:
    """The metrics that the arrays support: labels give recalls and AP, coordinates give SDM and metres."""
    for name, pair in {
        "labels": (query_labels, gallery_labels),
        "lonlat": (query_lonlat, gallery_lonlat),
    }.items():
        if (pair[0] is None) != (pair[1] is None):
            raise UsageError(f"Give both query_{name} and gallery_{name}, or neither.")
    labelled = query_labels is not None
    if not labelled and (query_lonlat is None or protocol == "no-distractors"):
        raise UsageError("Scoring needs query_labels and gallery_labels; coordinates alone serve protocol full.")
    queries = _side("query", query_features, query_labels, query_lonlat)
    gallery = _side("gallery", gallery_features, gallery_labels, gallery_lonlat)
    if (widths := (queries.features.shape[1], gallery.features.shape[1]))[0] != widths[1]:
        raise UsageError(f"Query features have {widths[0]} dimensions but gallery features {widths[1]}.")
    outcomes, _ = retrieval_outcomes(queries, apply_protocol(queries, gallery, protocol), labelled=labelled)
    return summarize(outcomes)


def score_file(path: Path, protocol: str = "full") -> dict[str, float]:
    names = [name for name in inspect.signature(score).parameters if name != "protocol"]
    arrays = read_npz(path, names)
    if missing := [name for name in names[:2] if name not in arrays]:
        raise UsageError(f"{path} lacks {' and '.join(missing)}. The array names are: {', '.join(names)}.")
    return score(**arrays, protocol=protocol)


def _side(name: str, features: ArrayLike, labels: ArrayLike | None, lonlat: ArrayLike | None) -> Side:
    matrix = np.asarray(features)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "fiu":
        raise UsageError(f"{name}_features must be a non-empty (N, D) array of numbers; got {matrix.shape}.")
    ids = np.zeros(len(matrix), np.int64) if labels is None else np.asarray(labels)
    if ids.shape != (len(matrix),) or ids.dtype.kind not in "fiu" or (ids != np.round(ids)).any():
        raise UsageError(f"{name}_labels must be {len(matrix)} integers; got {ids.dtype} of shape {ids.shape}.")
    degrees = None if lonlat is None else np.asarray(lonlat)
    if degrees is not None and not (
        degrees.shape == (len(matrix), 2) and degrees.dtype.kind in "fiu" and (abs(degrees) <= (360, 90)).all()
    ):
        raise UsageError(
            f"{name}_lonlat must be ({len(matrix)}, 2) degrees, longitude first, with latitudes within 90."
        )
    return Side(
        matrix.astype(np.float32, copy=False),
        ids.astype(np.int64),
        None if degrees is None else degrees.astype(np.float64),
    )
