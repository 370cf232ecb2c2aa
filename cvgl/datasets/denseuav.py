"""DenseUAV: real downward photos at 3,033 points 20 m apart, with coordinates."""

import re
from pathlib import Path

import pandas as pd

from cvgl.datasets.base import Data, Dataset, Task
from cvgl.datasets.folders import joined, scan_official
from cvgl.datasets.tables import read_text
from cvgl.utils.errors import listing

OFFICIAL_IMAGES = {
    "train/drone": 6_768,
    "train/satellite": 13_536,
    "test/query_drone": 2_331,
    "test/gallery_satellite": 18_198,
}
OFFICIAL_COUNTS = {"d2s": (2_331, 18_198), "s2d": (4_662, 9_099)}
# `.../000123/H80.tif E120.38 N30.32 94.6`: only the folder's name counts, and longitude comes first.
_GAP = r"[\s;,\"]+"
GPS_LINE = re.compile(
    rf"(\d+)[/\\]+[^/\\]+?{_GAP}([EW])(-?\d+(?:\.\d+)?){_GAP}([NS])(-?\d+(?:\.\d+)?)(?![\d.]|,\d+\s)",
    re.IGNORECASE,
)


class DenseUAV(Dataset):
    obtain = "Download it from https://huggingface.co/datasets/Dmmm997/DenseUAV."
    official_split = True
    official_counts = OFFICIAL_COUNTS
    marker = ("test/query_drone", "train/drone")

    def read(self) -> Data:
        tables, gaps = scan_official(self.root, OFFICIAL_IMAGES)
        errors: list[str] = []
        positions = self._positions(errors)
        tables = {name: table.join(positions, on="place") for name, table in tables.items()}
        unlocated = {place for table in tables.values() for place in table.place[table.lat.isna()]}
        if unlocated:
            gaps.append(
                f"Dense_GPS_ALL.txt gives no position for places {listing(sorted(unlocated, key=int))}, "
                "so SDM and metre errors are left out"
            )
        drones, tiles = tables["test/query_drone"], tables["test/gallery_satellite"]
        # Many copies lack the satellite-to-drone folders, which only repeat the others' files.
        tasks = [
            Task("d2s", drones, tiles),
            Task("s2d", tiles[tiles.place.isin(drones.place)], joined(tables["train/drone"], drones)),
        ]
        return Data(joined(tables["train/drone"], tables["train/satellite"]), tasks, gaps, errors)

    def _positions(self, errors: list[str]) -> pd.DataFrame:
        positions: dict[str, tuple[float, float]] = {}
        for name in ("train", "test", "ALL"):  # of repeated lines the last wins, as officially
            if (path := self.root / f"Dense_GPS_{name}.txt").is_file():
                positions |= _read_gps(path, errors)
        index = pd.Index(list(positions), dtype=str)
        return pd.DataFrame(list(positions.values()), index, ["lon", "lat"], dtype=float)


def _read_gps(path: Path, errors: list[str]) -> dict[str, tuple[float, float]]:
    positions = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if match := GPS_LINE.search(line):
            place, east, lon, north, lat = match.groups()
            if abs(float(lat)) > 90 or abs(float(lon)) > 180:
                errors.append(f"{path}, line {number}: longitude {lon} or latitude {lat} is out of range")
            positions[str(int(place))] = (
                float(lon) * (1 if east in "Ee" else -1),
                float(lat) * (1 if north in "Nn" else -1),
            )
        elif line.strip(" \t,;"):
            errors.append(f"{path}, line {number}: expected 'ID/FILE E<longitude> N<latitude>', got '{line}'")
    return positions
