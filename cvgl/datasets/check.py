"""`cvgl data check`: the problems that only a dataset's files show."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cvgl.datasets.base import Data, Dataset
from cvgl.datasets.leaks import Leaks, leaks_by_subset
from cvgl.utils.console import progress
from cvgl.utils.errors import UsageError
from cvgl.utils.parallel import chunks, prefetched


def check(dataset: Dataset) -> dict[str, Any]:
    """Open every file, and list all problems. `usable` is false if any of them would stop a run."""
    data = dataset.load()
    errors = data.errors + _unreadable(dataset, data)
    if not data.tasks and not errors:
        errors.append("There is no task with both queries and a gallery.")
    present = _without_missing_files(data).identified()
    leaks = Leaks.joined(leaks_by_subset(present.tasks, present.train).values())
    flaws = [flaw for task in present.tasks for flaw in task.flaws()]
    return {
        "tasks": [
            {"task": task.name, "subset": task.subset, "queries": len(task.asked), "gallery": task.searched()}
            for task in data.tasks
            if task.split == "test"
        ],
        "train": len(data.train),
        "problems": list(dict.fromkeys(errors + data.gaps + leaks.notes + flaws)),
        "usable": not errors and (dataset.official_split or not leaks.images),
    }


def _unreadable(dataset: Dataset, data: Data) -> list[str]:
    rows = pd.concat([data.train, *(table for task in data.tasks for table in task.tables)])
    readers, faults = [] if rows.empty else dataset.readers(rows), []
    with progress("Reading files", len(readers)) as advance:
        for found in prefetched(_faults, chunks(readers, 16)):
            # A file that is absent has been reported by its adapter.
            faults += [fault for fault in found if fault and not (data.errors and "No such file" in fault)]
            advance(len(found))
    return faults


def _faults(readers: Iterable[Callable[[], object]]) -> list[str | None]:
    faults: list[str | None] = []
    for read in readers:
        try:
            read()
            faults.append(None)
        except UsageError as error:
            faults.append(str(error))
    return faults


def _without_missing_files(data: Data) -> Data:
    def whole(table: pd.DataFrame) -> pd.DataFrame:
        if table.empty:
            return table
        files = table[[name for name in data.columns.files if name in table]]
        return table[files.map(lambda path: not path or Path(path).is_file()).all(axis=1)]

    tasks = [task.with_tables([whole(table) for table in task.tables]) for task in data.tasks]
    return replace(data, train=whole(data.train), tasks=tasks)
