"""GTA-UAV: drone views anywhere in a game's world, against overlapping tiles at four zoom levels."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from cvgl.datasets.base import Data, Dataset, count_gap
from cvgl.datasets.columns import PLANE_COLUMNS
from cvgl.datasets.folders import joined, present
from cvgl.datasets.overlap import linked_rows, linked_task, near_place
from cvgl.datasets.tables import read_text
from cvgl.metrics.relevance import POSITIVE, SEMI_POSITIVE
from cvgl.utils.errors import UsageError
from cvgl.utils.images import image_files

WORLD_M, TILE_PX = 11_059.2, 256
TILE_NAME = re.compile(r"(\d+)_(\d+)_(\d+)_(\d+)")  # zoom, offset in pixels, column and row
OFFICIAL_TILES = 14_640
OFFICIAL_QUERIES = {"same-area": 3_399, "cross-area": 9_067}


class GTAUAV(Dataset):
    obtain = "Download it from https://huggingface.co/datasets/Yux1ang/GTA-UAV-LR, or the larger GTA-UAV-HR."
    marker = ("*-area-drone2sate-*.json", "drone/images")
    folder_names = ("gta-uav-lr", "gta-uav-hr")
    columns = PLANE_COLUMNS
    official_split, subsets_overlap = True, True
    subsets = tuple(OFFICIAL_QUERIES)
    official_counts = {f"d2s {name}": (count, OFFICIAL_TILES) for name, count in OFFICIAL_QUERIES.items()}  # noqa: RUF012

    def read(self) -> Data:
        tiles, trains, tasks = self._tiles(), [], []
        gaps = count_gap("tiles in satellite", len(tiles), OFFICIAL_TILES)
        for subset in filter(self.wants, self.subsets):
            photos, links = self._photos(subset, "train", tiles, gaps)
            trains.append(linked_rows(photos, tiles, links).assign(subset=subset))
            photos, links = self._photos(subset, "test", tiles, gaps)
            gaps += count_gap(f"{subset} queries", len(photos), OFFICIAL_QUERIES[subset])
            photos["place"] = near_place(photos, tiles, links)
            tasks.append(linked_task("d2s", photos, tiles, links, subset=subset, rules="gta-uav"))
        return Data(joined(*trains), tasks, gaps)

    def _tiles(self) -> pd.DataFrame:
        rows = []
        for path in image_files(self.root / "satellite"):
            if name := TILE_NAME.fullmatch(Path(path).stem):
                zoom, offset_px, *cell = map(int, name.groups())
                east_m, south_m = (WORLD_M / 2**zoom * (index + 0.5 + offset_px / TILE_PX) for index in cell)
                rows.append((path, "satellite", name[0], -south_m, east_m))
        return pd.DataFrame(rows, columns=["path", "view", "place", "x_m", "y_m"])

    def _photos(
        self, subset: str, split: str, tiles: pd.DataFrame, gaps: list[str]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        file, entries = self.root / f"{subset}-drone2sate-{split}.json", list[Any]()
        try:
            if file.is_file():
                entries = json.loads(read_text(file))
            else:
                gaps.append(f"there is no {file.name}")
            # Test photos that no tile answers are dropped, as the authors drop them.
            rows = [self._photo(entry) for entry in entries if split == "train" or entry["pair_pos_sate_img_list"]]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{file} is damaged ({error!r}). {self.obtain}") from None
        photos = pd.DataFrame(rows, columns=["path", "view", "place", "x_m", "y_m", "tiles"])
        photos, row_of = (
            present(photos, f"photos in {file.name}", gaps),
            {name: n for n, name in enumerate(tiles.place)},
        )
        links = [
            (query, row_of[tile], *about)
            for query, listed in enumerate(photos.pop("tiles"))
            for tile, about in listed.items()
            if tile in row_of
        ]
        types = {"query": int, "tile": int, "grade": int, "overlap": float}
        return photos, pd.DataFrame(links, columns=list(types)).astype(types)

    def _photo(self, entry: dict[str, Any]) -> tuple[Any, ...]:
        listed: dict[str, tuple[int, float]] = {}
        for kind, grade in (("pos_semipos", SEMI_POSITIVE), ("pos", POSITIVE)):  # the first list includes the second
            names, overlaps = entry[f"pair_{kind}_sate_img_list"], entry[f"pair_{kind}_sate_weight_list"]
            listed |= {name.rpartition(".")[0]: (grade, overlap) for name, overlap in zip(names, overlaps, strict=True)}
        east_m, south_m = entry["drone_loc_x_y"]
        return f"{self.root}/{entry['drone_img_dir']}/{entry['drone_img_name']}", "drone", "", -south_m, east_m, listed
