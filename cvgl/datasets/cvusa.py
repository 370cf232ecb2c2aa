"""CVUSA: 44,416 street panoramas across the United States, each with the tile that is centred on it."""

from pathlib import Path

import numpy as np
import pandas as pd

from cvgl.datasets.base import Data, Dataset, Task, count_gap
from cvgl.datasets.folders import joined, whole_pairs
from cvgl.datasets.tables import read_fields
from cvgl.utils.errors import UsageError

OFFICIAL_PAIRS = {"train": 35_532, "val": 8_884}  # `val` is its test set


class CVUSA(Dataset):
    obtain = (
        "Ask for the CVPR subset at https://mvrl.cse.wustl.edu/datasets/cvusa; the full set has another layout. "
        "The folder splits/ comes in an archive of its own."
    )
    marker = ("streetview/panos", "splits/*-19zl.csv")
    folder_names = ("cvpr_subset",)
    official_split = True
    official_counts = {"g2s": (8_884, 8_884)}  # noqa: RUF012

    def read(self) -> Data:
        gaps: list[str] = []
        train, test = (self._pairs(split, gaps) for split in OFFICIAL_PAIRS)
        # Positions only guide training, so that a test is the same with or without their file.
        return Data(self._located(joined(*train)), [Task("g2s", *test, rules="cvusa")], gaps)

    def _pairs(self, split: str, gaps: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
        file = self.root / "splits" / f"{split}-19zl.csv"
        if not file.is_file() and split == "val":
            raise UsageError(f"There is no {file}. {self.obtain}")
        lines = read_fields(file, 2, ",;\t") if file.is_file() else []
        gaps += count_gap(f"pairs in {file.name}", len(lines), OFFICIAL_PAIRS[split])
        tiles, panoramas = ([f"{self.root}/{line[n]}".replace("\\", "/") for line in lines] for n in (0, 1))
        return whole_pairs(panoramas, tiles, [Path(tile).stem.lstrip("0") for tile in tiles], file.name, gaps)

    def _located(self, rows: pd.DataFrame) -> pd.DataFrame:
        files = [file for name in ("split_locations/all.csv", "all.csv") if (file := self.root / name).is_file()]
        if not files:
            return rows
        try:  # line n is the pair with id n
            degrees = np.array([line[:2] for line in read_fields(files[0], 4, ",;\t")], float)
            lat, lon = degrees[rows.place.to_numpy(int) - 1].T
        except (ValueError, IndexError):
            raise UsageError(f"{files[0]} must have a line of plain numbers for every id, and no header.") from None
        return rows.assign(lat=lat, lon=lon)
