"""Your own drone photos, their true positions, and a georeferenced map."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cvgl.datasets.base import Data, Dataset
from cvgl.datasets.folders import present
from cvgl.datasets.tables import Table
from cvgl.datasets.tasks import Locate
from cvgl.geometry.raster import Raster
from cvgl.utils.errors import UsageError, listing
from cvgl.utils.images import SUFFIXES, image_files, read_tagged
from cvgl.utils.parallel import prefetched
from cvgl.utils.tags import gps_of

MAP_NAMES = ("map.tif", "map", "maps", "map.*")
MAP_SUFFIXES = (*SUFFIXES, ".zip", ".vrt")


class Flight(Dataset):
    obtain = (
        "A flight is a folder with map.tif (or a folder map/ of sheets), photos/, and truth.csv with the columns "
        "photo, lat and lon. Without that file, the photos' own GPS is the truth."
    )
    marker = ("photos",)
    kind, trains = Locate.kind, False

    def read(self) -> Data:
        photos, errors, gaps = image_files(self.root / "photos"), list[str](), list[str]()
        if (self.root / "truth.csv").exists():
            truth = read_truth(self.root / "truth.csv", "photo", self.root / "photos", errors)
        else:
            truth = pd.DataFrame(prefetched(_own_gps, photos), columns=["path", "lon", "lat"]).dropna()
            if photos and truth.empty:
                errors.append(f"{self.root} has no truth.csv, and its photos have no GPS")
        if unknown := sorted(set(photos) - set(truth.path)):
            gaps.append(f"photos without a true position are left out: {listing(Path(path).name for path in unknown)}")
        return Data(pd.DataFrame(), self.tasks_of(truth, [self._map()]), gaps, errors)

    def tasks_of(self, truth: pd.DataFrame, sheets: list[str], subset: str | None = None) -> list[Locate]:
        """`locate` takes each photo alone. `sequence`, on request, takes them in the order of their names."""
        queries = truth.sort_values("path", ignore_index=True).assign(view="drone")
        # Intervals resample places, and a name must not count towards a test's identity.
        queries["place"] = [f"{lat:.5f} {lon:.5f}" for lat, lon in zip(queries.lat, queries.lon, strict=True)]
        raster = Raster(sheets)
        files = pd.DataFrame({"path": [file for sheet in raster.sheets for file in sheet.files], "view": "satellite"})
        alone = Locate("locate", queries, files.assign(place=""), raster, subset=subset)
        in_order = replace(alone, name="sequence", queries=queries.assign(order=range(len(queries))), in_sequence=True)
        return [alone, in_order] if self.options.tasks else [alone]

    def readers(self, rows: pd.DataFrame) -> list[Callable[[], object]]:
        return super().readers(rows[rows.view == "drone"])

    def _map(self) -> str:
        for name in MAP_NAMES:
            found = [path for path in self.root.glob(name) if path.is_dir() or path.suffix.lower() in MAP_SUFFIXES]
            if len(found) > 1:
                raise UsageError(f"Any of {listing(sorted(found))} could be the map. Keep one of those names.")
            if found:
                return str(found[0])
        raise UsageError(f"{self.root} has no map. {self.obtain}")


def read_truth(path: Path, column: str, folder: Path, errors: list[str], gaps: list[str] | None = None) -> pd.DataFrame:
    """The path, lat and lon of each photo that `column` names. One that is absent is a gap, or else an error."""
    table = Table(path, [column, "lat", "lon"])
    table.cells[column] = table.text(column).str.replace(rf"^(\.[/\\])?{folder.name}[/\\]", "", regex=True)
    truth = pd.DataFrame(
        {"path": table.paths(column, under=folder, check=gaps is None)} | {n: table.numbers(n) for n in ("lat", "lon")}
    )
    table.complain(truth.path.duplicated(), column, "is listed twice")
    errors += table.errors
    return truth if gaps is None else present(truth, f"photos in {path.name}", gaps)


def _own_gps(path: str) -> tuple[str, float, float]:
    return path, *(gps_of(read_tagged(path, 8)[1]) or (np.nan, np.nan))
