"""CVACT: street panoramas of Canberra, each with the tile that is centred on it."""

from pathlib import Path

import numpy as np
import pandas as pd

from cvgl.datasets.base import Data, Dataset, Task, count_gap
from cvgl.datasets.columns import PLANE_COLUMNS
from cvgl.datasets.folders import joined, whole_pairs
from cvgl.datasets.overlap import linked_task, links_within
from cvgl.utils.arrays import read_mat
from cvgl.utils.errors import UsageError
from cvgl.utils.images import image_files

SMALL, LARGE = "ANU_data_small", "ANU_data_test"
PANORAMA, TILE = ("streetview", "_grdView.jpg"), ("satview_polish", "_satView_polish.jpg")
INDICES = {"train": ("trainSet", "trainInd"), "val": ("valSet", "valInd"), "test": ("valSetAll", "valInd")}
OFFICIAL_PAIRS = {"train": 35_532, "val": 8_884, "test": 92_802}
RADIUS_M = 5


class CVACT(Dataset):
    """Papers report `val` as a test. `test` takes only a panorama's own tile, and `test-5m` any within 5 m."""

    obtain = (
        "Request the images by e-mail, as https://github.com/Liumouliu/OriCNN describes. ACT_data.mat is a separate "
        "download from that repository; put it beside ANU_data_small."
    )
    marker = (SMALL, LARGE)
    columns = PLANE_COLUMNS
    official_split = True
    subsets = ("val", "test", "test-5m")
    official_counts = {f"g2s {name}": (OFFICIAL_PAIRS[name.partition("-")[0]],) * 2 for name in subsets}  # noqa: RUF012

    def read(self) -> Data:
        (ids, utm), tasks, gaps = self._index(), [], list[str]()

        def pairs(folder: str, names: list[str], split: str) -> tuple[pd.DataFrame, pd.DataFrame]:
            panoramas, tiles = (
                [f"{self.root}/{folder}/{at}/{name}{end}" for name in names] for at, end in (PANORAMA, TILE)
            )
            gaps.extend(count_gap(f"{split} pairs", len(names), OFFICIAL_PAIRS[split]))
            sides = whole_pairs(panoramas, tiles, names, f"{split} in {folder}", gaps)
            return sides[0].join(utm, on="place"), sides[1].join(utm, on="place")

        train = joined(*pairs(SMALL, ids["train"], "train"))
        if self.wants("val"):
            tasks.append(Task("g2s", *pairs(SMALL, ids["val"], "val"), subset="val", rules="cvact"))
        if not (self.root / LARGE).is_dir():
            if self.wants("test") or self.wants("test-5m"):
                gaps.append(f"there is no {LARGE}: request it too, or --set subsets=val")
            return Data(train, tasks, gaps)
        if self.wants("test"):
            on_disk = sorted(self._names(*PANORAMA) | self._names(*TILE))
            tasks.append(Task("g2s", *pairs(LARGE, on_disk, "test"), subset="test", rules="cvact"))
        if self.wants("test-5m"):
            queries, tiles = pairs(LARGE, ids["test"], "test")
            positions_m = tiles[["x_m", "y_m"]].to_numpy()
            links = links_within(positions_m, positions_m, RADIUS_M)
            tasks.append(linked_task("g2s", queries, tiles, links, subset="test-5m", rules="cvact"))
        return Data(train, tasks, list(dict.fromkeys(gaps)))

    def _names(self, folder: str, ending: str) -> set[str]:
        names = (Path(path).name for path in image_files(self.root / LARGE / folder))
        return {name.removesuffix(ending) for name in names if name.endswith(ending)}  # ids hold underscores

    def _index(self) -> tuple[dict[str, list[str]], pd.DataFrame]:
        """Each split's ids, and the position of every id."""
        files = [file for folder in ("", SMALL, LARGE) if (file := self.root / folder / "ACT_data.mat").is_file()]
        if not files:
            raise UsageError(f"There is no ACT_data.mat in {self.root}. {self.obtain}")
        arrays = read_mat(files[0], ["panoIds", "utm", *(struct for struct, _ in INDICES.values())])
        try:
            names = np.array([np.ravel(name)[0].strip() for name in arrays["panoIds"].ravel()], object)
            rows = {
                split: arrays[struct][field][0, 0].ravel().astype(int) for split, (struct, field) in INDICES.items()
            }
            utm = pd.DataFrame(arrays["utm"], names, ["y_m", "x_m"], float)
            return {split: names[some - 1].tolist() for split, some in rows.items()}, utm[~utm.index.duplicated()]
        except (KeyError, ValueError, IndexError) as error:
            raise UsageError(f"{files[0]} is not CVACT's index ({error!r}). {self.obtain}") from None
