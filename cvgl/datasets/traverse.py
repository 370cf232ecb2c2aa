"""What the rover datasets share.

A rover table has a row per frame: `path`, `depth` and `map_path` (files); `frame` and `map` (functions
that load a `Frame` and a `Map`); `map_id` (equal for equal maps); `x_m`, `y_m` (the truth); `prior_x_m`,
`prior_y_m`; `place` (its stop, or stretch of the traverse); `geometry` (text that changes with the poses).
"""

import io
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import cv2
import numpy as np
import pandas as pd
from pydantic import Field
from scipy.spatial.transform import Rotation

from cvgl.datasets.base import Dataset, DatasetOptions
from cvgl.datasets.columns import Columns
from cvgl.datasets.tables import Table
from cvgl.datasets.tasks import Rover
from cvgl.utils.console import warn
from cvgl.utils.errors import UsageError
from cvgl.utils.hashes import read_bytes
from cvgl.utils.options import Inference

MAX_PRIOR_SPREAD_M = 1  # a panorama takes its views' relative positions from their priors


class RoverOptions(DatasetOptions):
    search_radius: Inference[float] = Field(50, gt=0, le=1000)  # metres, in x and in y


class RoverDataset(Dataset):
    kind = Rover.kind
    offers = frozenset({"depth", "attitude", "map"})
    columns = Columns(
        files=("path", "depth", "right", "map_path"),
        positions={"x_m": 3, "y_m": 3},
        settings=("geometry",),
        priors=("prior_x_m", "prior_y_m"),
        derived=("split", "map_id", "rotation", "fx", "fy", "cx", "cy", "baseline_m", "depth_scale"),
    )
    Options: ClassVar[type[DatasetOptions]] = RoverOptions

    def readers(self, rows: pd.DataFrame) -> list[Callable[[], object]]:
        return [*rows.drop_duplicates("path").frame, *rows.drop_duplicates("map_id")["map"]]

    def rover_tasks(self, frames: pd.DataFrame, has_stops: bool) -> list[Rover]:
        tasks = []
        for split in ("test", "val"):
            queries, radius_m = frames[frames.split == split], self.options.search_radius
            tasks.append(Rover("rover", queries, radius_m, split=split))
            if not has_stops or not queries.place.duplicated().any():
                continue
            errors_m = (queries[["prior_x_m", "prior_y_m"]] - queries[["x_m", "y_m"]].to_numpy()).groupby(queries.place)
            if (errors_m.max() - errors_m.min()).max(axis=None) > MAX_PRIOR_SPREAD_M:
                warn(f"The {split} split has no panorama task: the priors of a stop's views do not share one error.")
            else:
                tasks[-1].has_panorama = True
                tasks.append(Rover("rover", queries, radius_m, by_stop=True, subset="panorama", split=split))
        return tasks


def read_rotations(table: Table) -> np.ndarray:
    """(N, 3, 3) matrices from the columns qw, qx, qy and qz."""
    xyzw = np.column_stack([table.numbers(f"q{axis}") for axis in "xyzw"])
    length = np.linalg.norm(xyzw, axis=1)
    off = abs(length - 1) > 0.05
    table.complain(pd.Series(off, table.cells.index), "qw", "and qx, qy, qz are not a unit quaternion")
    xyzw[off | ~np.isfinite(length)] = (0, 0, 0, 1)  # reported; the other rows are still worth checking
    return Rotation.from_quat(xyzw).as_matrix()


def geometry_text(*arrays: np.ndarray | float) -> str:
    return " ".join(f"{round(value, 4) + 0}" for array in arrays for value in np.ravel(array).tolist())


def read_depth(path: str, m_per_unit: float | None = None) -> np.ndarray:
    """Metres from .npy, .pfm, .tif or .png. Whole numbers need their unit."""
    try:
        if Path(path).suffix.lower() == ".npy":
            depth = np.load(io.BytesIO(read_bytes(path)), allow_pickle=False)
        else:
            depth = cv2.imdecode(np.frombuffer(read_bytes(path), np.uint8), cv2.IMREAD_UNCHANGED)
    except (OSError, ValueError, EOFError, cv2.error) as error:
        raise UsageError(f"Cannot read the depth map {path}: {error}") from None
    if depth is None or depth.ndim not in (2, 3):
        raise UsageError(f"Cannot read the depth map {path}: it is truncated, or is no image. Replace the file.")
    if depth.dtype.kind != "f" and m_per_unit is None:
        raise UsageError(f"{path} holds whole numbers of an unknown unit. Give depth_scale (0.001 for mm).")
    return np.atleast_3d(depth)[..., 0].astype(np.float32) * (m_per_unit or 1)
