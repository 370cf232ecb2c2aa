"""A dataset's identity by content, and the problems that only its files' contents show."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cvgl.cache import file_digests
from cvgl.console import progress
from cvgl.datasets.base import PATH_COLUMNS, Dataset, Task
from cvgl.errors import UsageError, listing
from cvgl.files import digest
from cvgl.images import read_rgb
from cvgl.parallel import chunks, prefetched

LABEL_COLUMNS = ("view", "place", "lat", "lon", "x_m", "y_m", "geometry")
PRIOR_COLUMNS = ("prior_x_m", "prior_y_m")


def row_identities(table: pd.DataFrame, labels: Iterable[str] = LABEL_COLUMNS + PRIOR_COLUMNS) -> list[str]:
    """Each row's files by content, and its labels. No path counts, so copies of a dataset agree."""
    columns = [
        (table[name].round(7 if name in ("lat", "lon") else 3) + 0 if table[name].dtype == float else table[name])
        .map(str)
        .tolist()
        for name in labels
        if name in table
    ]
    for name in PATH_COLUMNS:
        if name in table:
            paths = [path for path in table[name] if path]
            content = dict(zip(paths, file_digests(paths, "Hashing files"), strict=True))
            columns.append([content.get(path, "")[:24] for path in table[name]])
    return [" ".join(row) for row in zip(*columns, strict=True)]


def short_identities(table: pd.DataFrame) -> np.ndarray:
    return np.array([digest(row)[:16] for row in row_identities(table)])


def in_stored_order(table: pd.DataFrame, identities: np.ndarray) -> pd.DataFrame:
    """Match rows to stored predictions by content, so that the data may have moved since."""
    by_identity = table.set_axis(short_identities(table))
    return by_identity[~by_identity.index.duplicated()].loc[identities].reset_index(drop=True)


def fingerprint(tables: Iterable[pd.DataFrame], labels: Iterable[str] = LABEL_COLUMNS + PRIOR_COLUMNS) -> str:
    return digest([sorted(row_identities(table, labels)) for table in tables])[:16]


def image_hashes(table: pd.DataFrame) -> dict[str, str]:
    """Each image's short hash, and its path."""
    paths = [] if table.empty else table.path.tolist()
    return {content[:14]: path for content, path in zip(file_digests(paths, "Hashing files"), paths, strict=True)}


def leaks(tasks: Sequence[Task], train: pd.DataFrame, seen: Iterable[str] = ()) -> tuple[list[str], list[str]]:
    """Held-out images, and held-out places, that training sees or that some weights have `seen`.

    Only queries count: a gallery may hold training places by design.
    """
    trained = dict.fromkeys(seen, "one that the weights have seen") | image_hashes(train)
    images, places = [], []
    for split in dict.fromkeys(task.split for task in tasks if trained):
        queries = pd.concat([task.queries for task in tasks if task.split == split])
        if twins := [f"{path} = {trained[key]}" for key, path in image_hashes(queries).items() if key in trained]:
            images.append(f"{len(twins):,} {split} queries are identical to training images: {listing(twins, 3)}")
        if shared := set(queries.place) & set(train.get("place", ())):
            places.append(f"{split} places are also training places: {listing(sorted(shared))}")
    return images, places


def check(dataset: Dataset) -> dict[str, Any]:
    """Open every file, and list all problems. `usable` is false if any of them would stop a run."""
    data = dataset.load()
    rows = pd.concat([data.train, *(table for task in data.tasks for table in task.tables)])
    readers: list[Callable[[], object]] = []
    if "frame" in rows:
        readers += [*rows.drop_duplicates("path").frame, *rows.drop_duplicates("map_id")["map"]]
    elif not rows.empty:
        readers += [partial(read_rgb, path, 32) for path in rows.path.unique()]

    def faults(some: Iterable[Callable[[], object]]) -> list[str | None]:
        return [_fault(read) for read in some]

    errors = list(data.errors)
    with progress("Reading files", len(readers)) as advance:
        for found in prefetched(faults, chunks(readers, 16)):
            # A file that is absent has been reported by its adapter.
            errors += [fault for fault in found if fault and not (data.errors and "No such file" in fault)]
            advance(len(found))
    if not data.tasks and not errors:
        errors.append("There is no task with both queries and a gallery.")
    tasks = [
        {"task": task.name, "subset": task.subset, "queries": len(task.queries)}
        | {"gallery": task.queries.map_id.nunique() if task.gallery is None else len(task.gallery)}
        for task in data.tasks
        if task.split == "test"
    ]
    leaked_images, leaked_places = leaks(
        [replace(task, queries=_existing(task.queries)) for task in data.tasks], _existing(data.train)
    )
    problems = list(dict.fromkeys(errors + data.gaps + leaked_images + leaked_places))
    usable = not errors and (dataset.official_split or not leaked_images)
    return {"tasks": tasks, "train": len(data.train), "problems": problems, "usable": usable}


def _fault(read: Callable[[], object]) -> str | None:
    try:
        read()
    except UsageError as error:
        return str(error)
    return None


def _existing(table: pd.DataFrame) -> pd.DataFrame:
    return table if table.empty else table.loc[[Path(path).is_file() for path in table.path]]
