"""Your own drone photos and satellite tiles, listed in a manifest.csv."""

import pandas as pd

from cvgl.datasets.base import Data, Dataset, Task
from cvgl.datasets.tables import Table


class Custom(Dataset):
    obtain = (
        "A custom dataset is a folder with a manifest.csv whose columns are path, view (drone or satellite), "
        "split (train, val or test), place and, optionally, lat and lon."
    )
    marker = ("manifest.csv",)

    def read(self) -> Data:
        table = Table(self.root / "manifest.csv", ["path", "view", "split", "place"])
        rows = pd.DataFrame(
            {
                "path": table.paths("path"),
                "view": table.choice("view", ("drone", "satellite")),
                "split": table.choice("split", ("train", "val", "test")),
                "place": table.ids("place"),
                "lat": table.numbers("lat", optional=True),
                "lon": table.numbers("lon", optional=True),
            }
        )
        table.complain((rows.place == "") & (rows.split != "train"), "place", "may be blank only in training rows")
        table.complain(rows.duplicated(["path", "split"]), "path", "is listed twice in its split")
        table.complain(rows.lat.isna() & rows.lon.notna(), "lon", "has no lat beside it")
        table.complain(rows.lon.isna() & rows.lat.notna(), "lat", "has no lon beside it")
        tasks = []
        for split in ("test", "val"):
            drones, tiles = (rows[(rows.split == split) & (rows.view == view)] for view in ("drone", "satellite"))
            tasks += [
                Task("d2s", drones, tiles, split=split),
                Task("s2d", tiles[tiles.place.isin(drones.place)], drones, split=split),
            ]
        return Data(rows[rows.split == "train"], tasks, errors=table.errors)
