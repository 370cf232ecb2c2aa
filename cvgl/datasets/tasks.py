"""The kinds of task. Each has an evaluator in `cvgl.evaluation.kinds`."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from cvgl.datasets.columns import in_content_order
from cvgl.metrics.relevance import POSITIVE, Relevance
from cvgl.metrics.retrieval import DEFAULT_RULES
from cvgl.utils.errors import listing
from cvgl.utils.hashes import digest

if TYPE_CHECKING:
    from cvgl.geometry.raster import Raster


MULTI_QUERY = "-multi"  # ends the name of such a task


@dataclass
class BaseTask:
    """A table of queries, and whatever their kind of task searches."""

    kind: ClassVar[str]
    table_names: ClassVar[tuple[str, ...]] = ("queries",)

    name: str
    queries: pd.DataFrame
    _: KW_ONLY
    subset: str | None = None
    split: str = "test"

    @property
    def label(self) -> str:
        return f"{self.name} {self.subset or ''}".strip()

    @property
    def tables(self) -> list[pd.DataFrame]:
        return [getattr(self, name) for name in self.table_names]

    @property
    def asked(self) -> pd.DataFrame:
        """A row for each answer."""
        return self.queries

    def with_tables(self, tables: list[pd.DataFrame]) -> Self:
        return replace(self, **dict(zip(self.table_names, tables, strict=True)))

    def searched(self) -> int:
        """How many gallery images or maps there are."""
        raise NotImplementedError

    def gaps(self) -> list[str]:
        """What makes its results incomplete."""
        return []

    def flaws(self) -> list[str]:
        """What no model could get right. The tables must have been `identified`."""
        return []

    def fingerprint(self) -> str:
        """A hash of all that a score depends on. The tables must have been `identified`."""
        return digest([sorted(table.identity) for table in self.tables])[:16]

    def conditions(self) -> dict[str, Any]:
        """The fields of a result that say which test it answers."""
        return {"task": self.name, "subset": self.subset, "split": self.split, "data_fingerprint": self.fingerprint()}


@dataclass
class Retrieval(BaseTask):
    """Rank a gallery for each query. Equal `place` makes a right answer, unless `pairs` lists them."""

    kind = "retrieval"
    table_names = ("queries", "gallery")

    gallery: pd.DataFrame
    _: KW_ONLY
    pairs: np.ndarray | None = None  # (P, 3): a query's row number, a gallery item's, and their grade
    rules: str = DEFAULT_RULES  # a key of `cvgl.metrics.retrieval.RULES`
    multi_query: bool = False  # all queries of a place are asked as one

    @property
    def asked(self) -> pd.DataFrame:
        return in_content_order(self.queries).drop_duplicates("place") if self.multi_query else self.queries

    def by_place(self) -> "Retrieval":
        return replace(self, name=self.name + MULTI_QUERY, multi_query=True)

    def relevance(self) -> Relevance:
        if self.pairs is not None:
            return Relevance.from_pairs(self.pairs)
        labels, _ = pd.factorize(pd.concat([self.gallery.place, self.asked.place]))
        return Relevance.from_labels(labels[len(self.gallery) :], labels[: len(self.gallery)])

    def searched(self) -> int:
        return len(self.gallery)

    def gaps(self) -> list[str]:
        if self.pairs is None:
            answered = self.queries.place.isin(self.gallery.place).to_numpy()
        else:
            answered = np.isin(np.arange(len(self.queries)), self.relevance().of_grade(POSITIVE).query)
        lost = sorted(set(self.queries.place[~answered]))
        return [f"{self.label}: queries score 0 at places that the gallery lacks: {listing(lost)}"] if lost else []

    def flaws(self) -> list[str]:
        copies = self.gallery[self.gallery.content.duplicated(keep=False)].drop_duplicates(["content", "place"])
        copies = copies[copies.content.duplicated(keep=False)]
        if copies.empty:
            return []
        sets = [" = ".join(paths[:3]) for paths in copies.groupby("content").path.agg(list)]
        return [
            f"{self.label}: {len(copies):,} gallery images are identical under different places, so they tie, "
            f"and ties count as misses: {listing(sets, 3)}"
        ]

    def fingerprint(self) -> str:
        if self.pairs is None:
            return (
                super().fingerprint() if self.rules == DEFAULT_RULES else digest(super().fingerprint(), self.rules)[:16]
            )
        pairs = self.relevance()
        named = zip(
            self.queries.identity.iloc[pairs.query],
            self.gallery.identity.iloc[pairs.gallery],
            pairs.grade.tolist(),
            strict=True,
        )
        return digest(super().fingerprint(), self.rules, sorted(named))[:16]


@dataclass
class Rover(BaseTask):
    """Place each frame on its map, within a radius of its prior."""

    kind = "rover"

    search_radius_m: float
    by_stop: bool = False  # all views of a stop make one estimate
    has_panorama: bool = False  # another task puts these frames by stop

    def searched(self) -> int:
        return self.queries.map_id.nunique()

    def conditions(self) -> dict[str, Any]:
        return super().conditions() | {"search_radius_m": self.search_radius_m}


@dataclass
class Locate(BaseTask):
    """Place each photo anywhere on one georeferenced map. Queries have `lat` and `lon`."""

    kind = "locate"
    table_names = ("queries", "map_files")

    map_files: pd.DataFrame
    raster: "Raster"
    in_sequence: bool = False  # each photo may be tracked from the one before

    @property
    def truth_m(self) -> np.ndarray:
        return self.raster.from_lonlat(self.queries[["lon", "lat"]])

    def searched(self) -> int:
        return len(self.raster.sheets)

    def flaws(self) -> list[str]:
        beyond = self.queries.path[~self.raster.covers(self.truth_m)]
        return (
            [f"{self.label}: {len(beyond):,} photos were taken off the map: {listing(beyond, 3)}"]
            if len(beyond)
            else []
        )
