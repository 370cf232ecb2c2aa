"""University-1652: rendered drone views and satellite tiles of 1,652 university buildings."""

from collections.abc import Sequence

import pandas as pd

from cvgl.datasets.base import Data, Dataset, Task, count_gap
from cvgl.datasets.folders import joined, scan, scan_official
from cvgl.datasets.tasks import MULTI_QUERY
from cvgl.utils.errors import unknown

OFFICIAL_IMAGES = {
    "train/drone": 37_854,
    "train/satellite": 701,
    "test/query_drone": 37_855,
    "test/query_satellite": 701,
    "test/query_street": 2_579,
    "test/gallery_drone": 51_355,
    "test/gallery_satellite": 951,
    "test/gallery_street": 2_921,
}
EXTRA_VIEWS, EXTRA_IMAGES = ("street", "google"), 11_663
VIEWS = {"d": "drone", "s": "satellite", "g": "street"}
TASKS = ("d2s", "s2d", "g2s", "s2g", "g2d", "d2g")
FOLDERS = {task: (f"test/query_{VIEWS[task[0]]}", f"test/gallery_{VIEWS[task[2]]}") for task in TASKS}
OFFICIAL_COUNTS = {
    task: (OFFICIAL_IMAGES[queries], OFFICIAL_IMAGES[gallery]) for task, (queries, gallery) in FOLDERS.items()
}


class University1652(Dataset):
    obtain = (
        "Request it from its author by e-mail, as Request.md at "
        "https://github.com/layumi/University1652-Baseline describes."
    )
    marker = ("test/query_drone", "test/gallery_drone", "train/drone")
    official_split = True
    official_counts = OFFICIAL_COUNTS
    folder_names = ("university-release", "u1652")

    def read(self) -> Data:
        folders = {}
        for name in (name.lower().removesuffix(MULTI_QUERY) for name in self.options.tasks or TASKS[:2]):
            if name not in TASKS:
                raise unknown("task of university1652", name, TASKS)
            folders[name] = FOLDERS[name]
        needed = ["train/drone", "train/satellite", *(name for pair in folders.values() for name in pair)]
        tables, gaps = scan_official(self.root, {name: OFFICIAL_IMAGES[name] for name in needed})
        tasks = [Task(name, tables[queries], tables[gallery]) for name, (queries, gallery) in folders.items()]
        return Data(joined(tables["train/drone"], tables["train/satellite"]), tasks, gaps)

    def read_extra_views(self, views: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
        for view in set(views) - set(EXTRA_VIEWS):
            raise unknown("training view of university1652", view, EXTRA_VIEWS)
        tables = {view: scan(self.root / "train" / view, view) for view in EXTRA_VIEWS}
        gaps = count_gap("images in train/street and train/google", sum(map(len, tables.values())), EXTRA_IMAGES)
        return joined(*(tables[view] for view in views)), gaps
