"""Retrieval metrics from anyone's features."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvgl.evaluation.vectors import Truth, predict
from cvgl.inference.rerank import Search
from cvgl.metrics.geo import Positions
from cvgl.metrics.relevance import JUNK, POSITIVE, SEMI_POSITIVE, Relevance
from cvgl.metrics.retrieval import DEFAULT_RULES, RULES
from cvgl.metrics.summary import summarize
from cvgl.registry import canonical
from cvgl.utils.arrays import read_mat, read_npz
from cvgl.utils.errors import UsageError, unknown

# As the University-1652 scripts write them.
MAT_NAMES = {
    "query_f": "query_features",
    "gallery_f": "gallery_features",
    "query_label": "query_labels",
    "gallery_label": "gallery_labels",
    "query_path": "query_paths",
    "gallery_path": "gallery_paths",
}
PATHS = ("query_paths", "gallery_paths")
DEFAULT_RULES_OF = ("sues200", "denseuav", "custom", "demotown")


def score(
    query_features: ArrayLike,
    gallery_features: ArrayLike,
    query_labels: ArrayLike | None = None,
    gallery_labels: ArrayLike | None = None,
    query_lonlat: ArrayLike | None = None,
    gallery_lonlat: ArrayLike | None = None,
    *,
    pairs: ArrayLike | None = None,
    query_xy: ArrayLike | None = None,
    gallery_xy: ArrayLike | None = None,
    dataset: str | None = None,
    protocol: str = "full",
    rerank: str | None = None,
) -> dict[str, float]:
    """The metrics that the arrays support: labels or pairs give recalls and AP, coordinates give SDM and metres."""
    search, truth = parse_features(locals())
    if pairs is not None and protocol != "full":
        raise UsageError(f"With pairs, tiles overlap and none is a distractor: protocol {protocol} has no meaning.")
    return summarize(predict(search, truth, protocol, rerank).outcomes)


def read_features(path: Path) -> dict[str, Any]:
    """The arrays of an .npz or .mat file, under the names that `score` takes."""
    names = [name for name in inspect.signature(score).parameters if name not in ("protocol", "rerank")]
    names += PATHS
    if path.suffix.lower() == ".mat":
        arrays = {MAT_NAMES.get(name, name): array for name, array in read_mat(path, [*names, *MAT_NAMES]).items()}
        # MATLAB has no vectors, only rows and columns.
        arrays |= {name: array.ravel() for name, array in arrays.items() if name.endswith("_labels")}
        cells = [name for name in PATHS if name in arrays and arrays[name].dtype == object]
        arrays |= {name: np.concatenate(list(arrays[name].ravel())) for name in cells}
    else:
        arrays = read_npz(path, names)
    if missing := [name for name in names[:2] if name not in arrays]:
        raise UsageError(
            f"{path} lacks {' and '.join(missing)}. The array names are: {', '.join(names)}; "
            f"or in a .mat file {', '.join(MAT_NAMES)}."
        )
    return arrays | ({"dataset": str(arrays["dataset"].ravel()[0])} if "dataset" in arrays else {})


def without_paths(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: array for name, array in arrays.items() if name not in PATHS}


def parse_features(arrays: Mapping[str, Any]) -> tuple[Search, Truth]:
    queries, gallery = (_matrix(f"{side}_features", arrays[f"{side}_features"]) for side in ("query", "gallery"))
    if queries.shape[1] != gallery.shape[1]:
        raise UsageError(f"Query features have {queries.shape[1]} dimensions but gallery features {gallery.shape[1]}.")
    counts = {"query": len(queries), "gallery": len(gallery)}

    def both(name: str, check: Any) -> list[np.ndarray]:
        given = {side: arrays.get(f"{side}_{name}") for side in counts}
        if (given["query"] is None) != (given["gallery"] is None):
            raise UsageError(f"Give both query_{name} and gallery_{name}, or neither.")
        return [check(f"{side}_{name}", given[side], counts[side]) for side in counts if given[side] is not None]

    positions = None
    if degrees := both("lonlat", _degrees):
        positions = Positions(degrees[0], degrees[1])
    elif metres := both("xy", _points):
        positions = Positions(metres[0], metres[1], in_degrees=False)
    relevance, junk = None, None
    if labels := both("labels", _labels):
        relevance, junk = Relevance.from_labels(*labels), labels[1] == JUNK
    if arrays.get("pairs") is not None:
        relevance = Relevance.from_pairs(_pairs(arrays["pairs"], len(queries), len(gallery)))
    if relevance is None and positions is None:
        raise UsageError("Scoring needs query_labels and gallery_labels, or pairs, or coordinates.")
    return Search(queries, gallery), Truth(relevance, positions, junk, _rules(arrays.get("dataset")))


def _rules(dataset: str | None) -> str:
    if dataset is None or canonical(dataset) in DEFAULT_RULES_OF:
        return DEFAULT_RULES
    for name in RULES:
        if canonical(name) == canonical(dataset):
            return name
    raise unknown("dataset", dataset, [*RULES, *DEFAULT_RULES_OF])


def _matrix(name: str, values: ArrayLike) -> np.ndarray:
    matrix = np.asarray(values)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "fiu":
        raise UsageError(f"{name} must be a non-empty (N, D) array of numbers; got {matrix.shape}.")
    return np.ascontiguousarray(matrix, np.float32)


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "fiu" and bool((values == np.round(values)).all())


def _labels(name: str, values: ArrayLike, count: int) -> np.ndarray:
    labels = np.asarray(values)
    if labels.shape != (count,) or not _is_whole(labels):
        raise UsageError(f"{name} must be {count} integers; got {labels.dtype} of shape {labels.shape}.")
    return labels.astype(np.int64)


def _points(name: str, values: ArrayLike, count: int) -> np.ndarray:
    points = np.asarray(values)
    if points.shape != (count, 2) or points.dtype.kind not in "fiu" or not np.isfinite(points).all():
        raise UsageError(f"{name} must be ({count}, 2) finite numbers; got {points.dtype} of shape {points.shape}.")
    return points.astype(np.float64)


def _degrees(name: str, values: ArrayLike, count: int) -> np.ndarray:
    degrees = _points(name, values, count)
    if (abs(degrees) > (360, 90)).any():
        raise UsageError(f"{name} must be degrees, longitude first, with latitudes within 90.")
    return degrees


def _pairs(values: ArrayLike, queries: int, gallery: int) -> np.ndarray:
    pairs = np.asarray(values)
    shaped = pairs.ndim == 2 and pairs.shape[1] == 3 and _is_whole(pairs)
    if not shaped or (pairs < (0, 0, POSITIVE)).any() or (pairs > (queries - 1, gallery - 1, SEMI_POSITIVE)).any():
        raise UsageError(
            "pairs must be (P, 3) integers: a query's index and a gallery item's, both from 0, "
            f"and the grade {POSITIVE} (positive) or {SEMI_POSITIVE} (semi-positive)."
        )
    return pairs
