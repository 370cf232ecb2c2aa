"""VIGOR: panoramas anywhere in four American cities, against tiles that overlap."""

from pathlib import Path

import numpy as np
import pandas as pd

from cvgl.datasets.base import Data, Dataset, count_gap
from cvgl.datasets.folders import joined, present
from cvgl.datasets.overlap import linked_rows, linked_task, near_place
from cvgl.datasets.tables import read_fields
from cvgl.metrics.relevance import POSITIVE, SEMI_POSITIVE
from cvgl.utils.errors import UsageError

CITIES = ("NewYork", "Seattle", "Chicago", "SanFrancisco")
# The cities, the label file, and the official number of panoramas.
PARTS = {
    ("same-area", "train"): (CITIES, "same_area_balanced_train", 52_609),
    ("same-area", "test"): (CITIES, "same_area_balanced_test", 52_605),
    ("cross-area", "train"): (CITIES[:2], "pano_label_balanced", 51_520),
    ("cross-area", "test"): (CITIES[2:], "pano_label_balanced", 53_694),
}
OFFICIAL_TILES = dict(zip(CITIES, (23_279, 20_776, 22_308, 24_255), strict=True))
GRADES = (POSITIVE, SEMI_POSITIVE, SEMI_POSITIVE, SEMI_POSITIVE)


class VIGOR(Dataset):
    obtain = "Fill in the questionnaire that data/DATASET.md at https://github.com/Jeff-Zilence/VIGOR links to."
    marker = ("splits*/*/satellite_list*.txt", "*/panorama", "ground/Chicago")
    official_split, subsets_overlap = True, True
    subsets = ("same-area", "cross-area")
    official_counts = {"g2s same-area": (52_605, 90_618), "g2s cross-area": (53_694, 46_563)}  # noqa: RUF012

    def read(self) -> Data:
        gaps: list[str] = []
        tiles_of, trains, tasks = {city: self._tiles(city, gaps) for city in CITIES}, [], []
        for (subset, split), (cities, name, official) in PARTS.items():
            if not self.wants(subset):
                continue
            tiles = joined(*(tiles_of[city] for city in cities))
            panoramas, links = self._panoramas(cities, name, tiles, gaps)
            gaps += count_gap(f"{subset} {split} panoramas", len(panoramas), official)
            if split == "train":
                trains.append(
                    linked_rows(panoramas, tiles, links.loc[links.grade == POSITIVE, ["query", "tile"]]).assign(
                        subset=subset
                    )
                )
            else:
                panoramas["place"] = near_place(panoramas, tiles, links)
                tasks.append(linked_task("g2s", panoramas, tiles, links, subset=subset, rules="vigor"))
        return Data(joined(*trains), tasks, list(dict.fromkeys(gaps)))

    def _tiles(self, city: str, gaps: list[str]) -> pd.DataFrame:
        names = [line[0] for line in self._lines(city, "satellite_list", 1, gaps)]
        tiles = self._images(names, self._folder(f"{city}/satellite", f"satellite/{city}"), "satellite")
        tiles = present(tiles.assign(place=[Path(name).stem for name in names]), f"tiles of {city}", gaps)
        gaps += count_gap(f"tiles of {city}", len(tiles), OFFICIAL_TILES[city])
        return tiles

    def _panoramas(
        self, cities: tuple[str, ...], name: str, tiles: pd.DataFrame, gaps: list[str]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        tables = []
        for city in cities:
            lines = self._lines(city, name, 13, gaps)
            table = self._images(
                [line[0] for line in lines], self._folder(f"{city}/panorama", f"ground/{city}"), "ground"
            )
            table["tiles"] = pd.Series(
                [[tile.rpartition(".")[0] for tile in line[1:13:3]] for line in lines], dtype=object
            )
            tables.append(present(table, f"panoramas of {city}", gaps))
        panoramas, row_of = joined(*tables), {place: row for row, place in enumerate(tiles.place)}
        rows = [
            (query, row_of[tile], grade)
            for query, four in enumerate(panoramas.pop("tiles"))
            for tile, grade in zip(four, GRADES, strict=True)
            if tile in row_of
        ]
        return panoramas, pd.DataFrame(rows, columns=["query", "tile", "grade"], dtype=int)

    def _images(self, names: list[str], folder: Path, view: str) -> pd.DataFrame:
        """Names end in `,lat,lon,.jpg` or `_lat_lon.png`."""
        table = pd.DataFrame({"path": [f"{folder}/{name}" for name in names], "view": view, "place": ""}, dtype=object)
        degrees = pd.Series(names, dtype=object).str.extract(r"[,_](-?[\d.]+)[,_](-?[\d.]+?),?\.\w+$").astype(float)
        table[["lat", "lon"]] = np.reshape(degrees.to_numpy(), (-1, 2))
        return table

    def _folder(self, usual: str, rearranged: str) -> Path:
        return self.root / (rearranged if (self.root / rearranged).is_dir() else usual)

    def _lines(self, city: str, name: str, fields: int, gaps: list[str]) -> list[list[str]]:
        """The corrected labels differ only in offsets, which retrieval does not read."""
        if not (folders := sorted(filter(Path.is_dir, self.root.glob("splits*")))):
            raise UsageError(f"{self.root} has no folder splits/. It comes with the images. {self.obtain}")
        for file in (folder / city / f"{name}{end}.txt" for folder in folders for end in ("", "__corrected")):
            if file.is_file():
                return read_fields(file, fields, " \t")
        gaps.append(f"there is no splits/{city}/{name}.txt")
        return []
