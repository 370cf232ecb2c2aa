"""Your own drone photos or ground views, and satellite tiles, listed in a manifest.csv."""

from typing import Literal

import pandas as pd
from pydantic import Field, PositiveFloat

from cvgl.datasets.base import Data, Dataset, DatasetOptions, Task
from cvgl.datasets.overlap import (
    NEAR,
    POSITIVE_OVERLAP,
    linked_rows,
    linked_task,
    links_by_overlap,
    links_within,
    near_place,
)
from cvgl.datasets.tables import Table
from cvgl.metrics.geo import in_space_m
from cvgl.metrics.relevance import POSITIVE

LETTERS = {"drone": "d", "ground": "g"}
NEEDED = {"place": ["place"], "distance": ["lat", "lon"], "overlap": ["lat", "lon", "size_m"]}


class CustomOptions(DatasetOptions):
    relevance: Literal["place", "distance", "overlap"] = "place"  # what makes a tile a right answer
    match_radius: PositiveFloat = 25  # in metres, under `distance`
    match_overlap: float = Field(POSITIVE_OVERLAP, gt=0, lt=1)  # intersection over union, under `overlap`


class Custom(Dataset):
    obtain = (
        "A custom dataset is a folder with a manifest.csv whose columns are path, view (drone, ground or satellite), "
        "split (train, val or test), place and, optionally, lat and lon."
    )
    marker = ("manifest.csv",)
    Options = CustomOptions

    def read(self) -> Data:
        by_place = self.options.relevance == "place"
        table = Table(self.root / "manifest.csv", ["path", "view", "split", *NEEDED[self.options.relevance]])
        rows = pd.DataFrame(
            {
                "path": table.paths("path"),
                "view": table.choice("view", (*LETTERS, "satellite")),
                "split": table.choice("split", ("train", "val", "test")),
                "place": table.ids("place") if by_place else "",
                "lat": table.numbers("lat", optional=by_place),
                "lon": table.numbers("lon", optional=by_place),
            }
        )
        table.complain(rows.duplicated(["path", "split"]), "path", "is listed twice in its split")
        if not by_place:
            return self._by_position(rows, table)
        table.complain((rows.place == "") & (rows.split != "train"), "place", "may be blank only in training rows")
        table.complain(rows.lat.isna() & rows.lon.notna(), "lon", "has no lat beside it")
        table.complain(rows.lon.isna() & rows.lat.notna(), "lat", "has no lon beside it")
        tasks = []
        for split, letter, views, tiles in _sides(rows):
            tasks += [
                Task(f"{letter}2s", views, tiles, split=split),
                Task(f"s2{letter}", tiles[tiles.place.isin(views.place)], views, split=split),
            ]
        return Data(rows[rows.split == "train"], tasks, errors=table.errors)

    def _by_position(self, rows: pd.DataFrame, table: Table) -> Data:
        rows["place"] = [f"{lat:.6f} {lon:.6f}" for lat, lon in zip(rows.lat, rows.lon, strict=True)]
        if self.options.relevance == "overlap":
            rows["size_m"] = table.numbers("size_m")
            rows["heading_deg"] = table.numbers("heading_deg", optional=True).fillna(0)
            table.complain(rows.size_m <= 0, "size_m", "must be positive")
            rows["place"] += rows.size_m.map(" {:g} m".format)
        if table.errors:
            return Data(rows[:0], [], errors=table.errors)
        train, tasks, rules = rows[rows.split == "train"], [], "gta-uav"
        train_views, train_tiles = train[train.view != "satellite"], train[train.view == "satellite"]
        for split, letter, views, tiles in _sides(rows):
            links = self._links(views, tiles)
            views = views.assign(place=near_place(views, tiles, links))
            leaks = self._links(views, train_tiles).query(f"grade == {POSITIVE}")  # those show a training place
            views.iloc[leaks["query"], views.columns.get_loc("place")] = train_tiles.place.iloc[leaks.tile].to_numpy()
            matched = pd.Index(links.tile[links.grade == POSITIVE].unique()).sort_values()
            back = links.assign(query=matched.get_indexer(links.tile), tile=links["query"])
            tasks += [
                linked_task(f"{letter}2s", views, tiles, links, split=split, rules=rules),
                linked_task(
                    f"s2{letter}", tiles.iloc[matched], views, back[back["query"] >= 0], split=split, rules=rules
                ),
            ]
        linked = linked_rows(train_views, train_tiles, self._links(train_views, train_tiles))
        unlinked = train[~train.path.isin(linked.path)]
        unlinked = unlinked.assign(place=unlinked.place.where(unlinked.view == "satellite", NEAR + "no tile"))
        return Data(pd.concat([linked, unlinked], ignore_index=True), tasks)

    def _links(self, views: pd.DataFrame, tiles: pd.DataFrame) -> pd.DataFrame:
        if self.options.relevance == "overlap" and len(views) and len(tiles):
            return links_by_overlap(views, tiles, self.options.match_overlap)
        views_m, tiles_m = (in_space_m(table[["lon", "lat"]].to_numpy()) for table in (views, tiles))
        return links_within(views_m, tiles_m, self.options.match_radius)


def _sides(rows: pd.DataFrame) -> list[tuple[str, str, pd.DataFrame, pd.DataFrame]]:
    """For each held-out split and each view that is held out: its letter, its rows, and the split's tiles."""
    views = [view for view in LETTERS if (rows.view[rows.split != "train"] == view).any()] or ["drone"]
    splits = {split: rows[rows.split == split] for split in ("test", "val")}
    return [
        (split, LETTERS[view], some[some.view == view], some[some.view == "satellite"])
        for split, some in splits.items()
        for view in views
    ]
