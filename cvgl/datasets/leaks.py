"""Held-out samples that a model has met in training. Only queries count: a gallery may hold training places."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pandas as pd

from cvgl.datasets.columns import short_hashes
from cvgl.datasets.tasks import BaseTask
from cvgl.utils.errors import listing


@dataclass
class Leaks:
    images: list[str] = field(default_factory=list)  # a line for each split that has some
    places: list[str] = field(default_factory=list)
    tainted: set[str] = field(default_factory=set)  # the short hashes of queries that show a training place

    @property
    def notes(self) -> list[str]:
        return self.images + self.places

    @classmethod
    def joined(cls, parts: Collection["Leaks"]) -> "Leaks":
        images, places = ([line for part in parts for line in getattr(part, name)] for name in ("images", "places"))
        tainted = {each for part in parts for each in part.tainted}
        return cls(list(dict.fromkeys(images)), list(dict.fromkeys(places)), tainted)


def leaks_by_subset(
    tasks: Sequence[BaseTask], train: pd.DataFrame, seen: Collection[str] = (), tainted: Collection[str] = ()
) -> dict[str | None, Leaks]:
    """Where each subset trains a model of its own, its tasks answer only for its own training rows."""
    if "subset" not in train:
        return {None: find_leaks(tasks, train, seen, tainted)}
    return {
        subset: find_leaks(
            [task for task in tasks if task.subset == subset], train[train.subset == subset], seen, tainted
        )
        for subset in dict.fromkeys(task.subset for task in tasks)
    }


def find_leaks(
    tasks: Sequence[BaseTask], train: pd.DataFrame, seen: Collection[str] = (), tainted: Collection[str] = ()
) -> Leaks:
    """Against the rows of `train`, and against what earlier training has `seen` and `tainted`."""
    leaks = Leaks()
    trained = dict.fromkeys(seen, "one that the weights have seen")
    if not train.empty:
        trained |= zip(short_hashes(train), train.path, strict=True)
    for split in dict.fromkeys(task.split for task in tasks if trained):
        queries = pd.concat([task.queries[["path", "place", "content"]] for task in tasks if task.split == split])
        queries = queries.assign(hash=short_hashes(queries)).drop_duplicates(["hash", "place"])
        if twins := [f"{row.path} = {trained[row.hash]}" for row in queries[queries.hash.isin(trained)].itertuples()]:
            leaks.images.append(f"{len(twins):,} {split} queries are identical to training images: {listing(twins, 3)}")
        shown = queries[queries.place.isin(train.get("place", ())) | queries.hash.isin(tainted)]
        if not shown.empty:
            leaks.places.append(f"{split} places are also training places: {listing(sorted(set(shown.place)))}")
            leaks.tainted.update(shown.hash)
    return leaks
