"""Which of a dataset's samples the rows of a file of features are."""

from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from cvgl.datasets.tasks import Retrieval
from cvgl.metrics.relevance import JUNK
from cvgl.utils.errors import UsageError

SIDES = ("query", "gallery")


def check_counts(arrays: Mapping[str, Any], protocol: str, task: Retrieval | None) -> None:
    """That the labels divide the samples into places of the task's sizes."""
    if "query_labels" not in arrays:
        return
    queries, gallery = (np.asarray(arrays[f"{side}_labels"]).astype(np.int64).tolist() for side in SIDES)
    if JUNK in gallery and protocol == "full":
        raise UsageError(
            f"{gallery.count(JUNK):,} gallery items are marked as junk (-1), but the dataset has none. "
            "If they are its distractors, add --protocol no-distractors."
        )
    if task and task.pairs is None and _sizes(queries, gallery) != _sizes(task.queries.place, task.gallery.place):
        raise UsageError(f"The labels do not divide the rows as the places of {task.label} do. Check them, and --task.")


def _sizes(queries: Any, gallery: Any) -> list[tuple[int, int]]:
    in_gallery = Counter(gallery)
    return sorted((count, in_gallery[place]) for place, count in Counter(queries).items())


def pair_rows(arrays: Mapping[str, Any], task: Retrieval) -> list[np.ndarray] | None:
    """For each side, the file's row of every sample: by path, by a label that is its place's number, or by order."""
    if all(f"{side}_paths" in arrays for side in SIDES):
        return [_by_path(arrays[f"{side}_paths"], table) for side, table in zip(SIDES, task.tables, strict=True)]
    if "query_labels" not in arrays or task.pairs is not None:
        return None
    labels = [np.asarray(arrays[f"{side}_labels"]).astype(np.int64) for side in SIDES]
    if JUNK in labels[1]:  # distractors that have lost their labels
        return None
    numbers = [pd.to_numeric(table.place, errors="coerce").to_numpy(float) for table in task.tables]
    if all(np.array_equal(np.sort(ours), np.sort(theirs)) for ours, theirs in zip(numbers, labels, strict=True)):
        return [_matching(ours, theirs) for ours, theirs in zip(numbers, labels, strict=True)]
    places = pd.concat([table.place for table in task.tables])
    in_order = np.array_equal(pd.factorize(places)[0], pd.factorize(np.concatenate(labels))[0])
    return [np.arange(len(table)) for table in task.tables] if in_order else None


def _matching(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Samples of one place keep their order."""
    rows = np.empty(len(ours), np.int64)
    rows[np.argsort(ours, kind="stable")] = np.argsort(theirs, kind="stable")
    return rows


def _by_path(paths: np.ndarray, table: pd.DataFrame) -> np.ndarray:
    """By as few of each path's last parts as tell the task's files apart, since the roots may differ."""
    theirs = [PurePosixPath(str(path).strip().replace("\\", "/")).parts for path in np.ravel(paths)]
    ours = [PurePosixPath(path.replace("\\", "/")).parts for path in table.path]
    depth = next(n for n in range(1, max(map(len, ours)) + 1) if len({parts[-n:] for parts in ours}) == len(set(ours)))
    row_of = {parts[-depth:]: row for row, parts in enumerate(theirs)}
    if lost := [path for path, parts in zip(table.path, ours, strict=True) if parts[-depth:] not in row_of]:
        raise UsageError(f"The file's paths lack {len(lost):,} of the task's images, such as {lost[0]}.")
    return np.array([row_of[parts[-depth:]] for parts in ours])
