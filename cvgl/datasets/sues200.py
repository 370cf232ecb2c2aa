"""SUES-200: real drone video of 200 places from four heights, and one satellite tile each."""

from pathlib import Path

import pandas as pd

from cvgl.datasets.base import Data, Dataset, Task, count_gap
from cvgl.datasets.folders import joined, place_folders, scan
from cvgl.datasets.roots import subfolders
from cvgl.utils.errors import UsageError, listing

HEIGHTS = ("150", "200", "250", "300")
FRAMES_PER_PLACE = 50
# The authors' fixed split; the other 120 places train.
TEST_PLACES = frozenset(map(str, (
    8, 12, 14, 17, 18, 19, 22, 23, 35, 38, 40, 41, 42, 46, 47, 48, 49, 50, 52, 53, 54, 59, 61, 62, 63,
    65, 68, 71, 72, 75, 78, 79, 83, 92, 93, 95, 98, 99, 107, 108, 109, 110, 111, 112, 114, 115, 117,
    121, 122, 124, 128, 130, 131, 133, 135, 136, 138, 140, 143, 144, 150, 153, 154, 161, 162, 164, 165,
    170, 172, 173, 175, 176, 177, 178, 181, 188, 189, 190, 194, 195,
)))  # fmt: skip
OFFICIAL_IMAGES = {
    "train_drone": 6_000,
    "train_satellite": 120,
    "query_drone": 4_000,
    "query_satellite": 80,
    "gallery_drone": 10_000,
    "gallery_satellite": 200,
}
OFFICIAL_COUNTS = {"d2s": (4_000, 200), "s2d": (80, 10_000)}
RAW_DRONE = "*[dD]rone*/[0-9]*/[123][05]0"
RAW_SATELLITE = "[sS]atellite*"


class SUES200(Dataset):
    obtain = "Download it from the links at https://github.com/Reza-Zhu/SUES-200-Benchmark; no split step is needed."
    folder_names = ("sues-200-512x512",)
    official_split = True
    official_counts = OFFICIAL_COUNTS
    subsets = tuple(f"{height}m" for height in HEIGHTS)
    marker = (RAW_DRONE, "Testing/[123][05]0/*_drone", "[123][05]0/test/*_drone")

    def read(self) -> Data:
        # Where both layouts are present the raw one wins: no script can have spoiled it.
        raw = self._only({path.parents[1] for path in self.root.glob(RAW_DRONE)}, "drone_view_512")
        trains, tasks, gaps, errors = [], [], [], list[str]()
        for height in HEIGHTS:
            tables = self._read_raw(raw, height) if raw else self._read_split(height, errors)
            subset = f"{height}m"
            for name, table in tables.items():
                gaps += count_gap(f"{name} images at {subset}", len(table), OFFICIAL_IMAGES[name])
            trains += [tables[name].assign(subset=subset) for name in ("train_drone", "train_satellite")]
            tasks += [
                Task("d2s", tables["query_drone"], tables["gallery_satellite"], subset=subset),
                Task("s2d", tables["query_satellite"], tables["gallery_drone"], subset=subset),
            ]
            queried = set(tables["query_drone"].place)
            if strangers := (queried - TEST_PLACES) | (set(tables["train_drone"].place) & TEST_PLACES):
                gaps.append(f"{subset}: not the official split at places {listing(sorted(strangers, key=int))}")
        return Data(joined(*trains), sorted(tasks, key=lambda task: task.name), gaps, errors)

    def _only(self, folders: set[Path], usual_name: str) -> Path | None:
        if self.root / usual_name in folders:
            return self.root / usual_name
        if len(folders) > 1:
            raise UsageError(f"Any of {listing(sorted(folders))} could be {usual_name}. Give the right one that name.")
        return next(iter(folders), None)

    def _read_raw(self, drone_folder: Path, height: str) -> dict[str, pd.DataFrame]:
        tiles = self._only(set(filter(Path.is_dir, self.root.glob(RAW_SATELLITE))), "satellite-view") or self.root
        views = {"drone": scan(drone_folder, "drone", height), "satellite": scan(tiles, "satellite")}
        tables: dict[str, pd.DataFrame] = {}
        for view, table in views.items():
            tested = table.place.isin(TEST_PLACES)
            tables |= {
                f"train_{view}": table[~tested],
                f"query_{view}": table[tested],
                f"gallery_{view}": table,
            }
        return tables

    def _read_split(self, height: str, errors: list[str]) -> dict[str, pd.DataFrame]:
        train, test = self.root / "Training" / height, self.root / "Testing" / height
        if not (self.root / "Testing").is_dir():
            train, test = self.root / height / "train", self.root / height / "test"
        tables = {}
        for name in OFFICIAL_IMAGES:
            role, view = name.split("_")
            folder = train / view if role == "train" else test / name
            tables[name] = scan(folder, view)
            crowded = (tables[name].place.value_counts() > FRAMES_PER_PLACE).any()
            if view == "drone" and (crowded or any(map(subfolders, place_folders(folder)))):
                errors.append(
                    f"{folder} mixes heights: its places hold subfolders or over {FRAMES_PER_PLACE} frames, as "
                    "the split script made them before April 2023. Point --root at the raw download instead"
                )
        return tables
