"""YuTu-2, or any rover traverse: an orthophoto GeoTIFF and a frames.csv, in cvgl's own layout."""

import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveFloat
from scipy.spatial.transform import Rotation

from cvgl.datasets.base import Data
from cvgl.datasets.stereo import stereo_depth_m
from cvgl.datasets.tables import Table, plain_ids
from cvgl.datasets.traverse import RoverDataset, RoverOptions, geometry_text, read_depth, read_rotations
from cvgl.geometry import Frame, Map
from cvgl.geometry.raster import Raster
from cvgl.utils.errors import UsageError
from cvgl.utils.hashes import confirm_unchanged
from cvgl.utils.images import read_rgb

MAX_WINDOW_PX = 8192


class TraverseOptions(RoverOptions):
    map_side: PositiveFloat = 168  # metres of map that a method sees about the prior; as on LuSNAR


class YuTu2(RoverDataset):
    obtain = (
        "YuTu-2's frames are not public. For your own traverse, make a folder with map.tif and a frames.csv "
        "whose columns are stop, image, depth, fx, fy, cx, cy, lat, lon, qw, qx, qy and qz."
    )
    marker = ("frames.csv",)
    Options = TraverseOptions

    def read(self) -> Data:
        table = Table(self.root / "frames.csv", ["stop", "image", "fx", "fy", "cx", "cy", "qw", "qx", "qy", "qz"])
        frames = self._parse(table)
        if table.errors:
            return Data(frames[:0], [], errors=table.errors)
        placed = [self._place(rows, Raster(path), table) for path, rows in frames.groupby("map_path")]
        frames = pd.concat(placed).sort_index()
        if table.errors:
            return Data(frames[:0], [], errors=table.errors)
        frames["frame"] = [partial(_load_frame, row, self.options.search_radius) for row in frames.itertuples()]
        tasks = self.rover_tasks(frames, has_stops=True)
        return Data(frames[frames.split == "train"], tasks)

    def _parse(self, table: Table) -> pd.DataFrame:
        frames = pd.DataFrame({"place": plain_ids(table.ids("stop")), "path": table.paths("image"), "view": "rover"})
        table.complain(frames.place == "", "stop", "must not be blank")
        for name in ("depth", "right"):
            frames[name] = table.paths(name, optional=True)
        for name in ("fx", "fy", "cx", "cy", "baseline_m", "depth_scale"):
            frames[name] = table.numbers(name, optional=name in ("baseline_m", "depth_scale"))
            table.complain(frames[name] <= 0, name, "must be positive")
        stereo = (frames.right != "") & frames.baseline_m.notna()
        table.complain((frames.depth == "") & ~stereo, "depth", "is needed, or else right and baseline_m")
        frames["rotation"] = list(read_rotations(table))
        frames["map_path"] = table.paths("map") if "map" in table.cells else self._only_map()
        if "split" in table.cells:
            frames["split"] = table.choice("split", ("train", "val", "test"))
        else:
            stops = frames.place.unique().tolist()
            if all(map(str.isdecimal, stops)):
                stops.sort(key=int)
            held_out = dict(zip(stops[::-1], ("test", "test", "val"), strict=False))
            frames["split"] = [held_out.get(stop, "train") for stop in frames.place]
        for name, column in (("split", "split"), ("map_path", "map")):
            first = frames.groupby("place")[name].transform("first")
            table.complain(frames[name] != first, column, "differs from that of its stop's first frame")
        return frames

    def _only_map(self) -> str:
        found = sorted(path for path in self.root.glob("[!.]*") if path.suffix.lower() in (".tif", ".tiff"))
        found = [path for path in found if path.stem.lower() == "map"] or found
        if len(found) != 1:
            raise UsageError(f"{self.root} needs one orthophoto: name it map.tif, or add a map column to frames.csv.")
        return str(found[0])

    def _place(self, frames: pd.DataFrame, raster: Raster, table: Table) -> pd.DataFrame:
        """Add the truth, the prior and the map window, in the raster's local metres."""
        radius_m, lines, name = self.options.search_radius, frames.index, Path(raster.name).name
        truth_m = _positions_m(table, lines, "", raster)
        if truth_m is None:
            raise UsageError(f"{table.path} needs the camera's position: lat and lon, or easting and northing.")
        prior_m = _positions_m(table, lines, "prior_", raster)
        if prior_m is None:  # one offset per stop, so its views keep their true positions relative to each other
            seeds = [zlib.crc32(stop.encode()) for stop in frames.place]
            prior_m = truth_m + radius_m * np.array([np.random.default_rng(s).uniform(-1, 1, 2) for s in seeds])
        if table.errors:
            return frames
        faults = {
            f"was taken outside {name}; are the coordinates swapped?": ~raster.covers(truth_m),
            f"is over {radius_m:g} m from its prior; raise search_radius": (
                abs(prior_m - truth_m) > radius_m + 0.01
            ).any(1),
        }
        for fault, where in faults.items():
            table.complain(pd.Series(where, lines).reindex(table.cells.index, fill_value=False), "image", fault)

        to_local = Rotation.from_rotvec(np.outer(raster.north_azimuth_rad(prior_m), (0, 0, 1))).as_matrix()
        frames = frames.assign(
            x_m=truth_m[:, 0],
            y_m=truth_m[:, 1],
            prior_x_m=prior_m[:, 0],
            prior_y_m=prior_m[:, 1],
            rotation=list(to_local @ np.stack(frames.rotation.tolist())),
        )
        # Windows follow the prior, never the truth, and stay inside the raster where they can.
        low_m, high_m = raster.corners_m.min(0), raster.corners_m.max(0)
        whole_px = round((high_m - low_m).max() / raster.m_per_px)
        size_px = min(round(self.options.map_side / raster.m_per_px), whole_px)
        side_m = size_px * raster.m_per_px
        if size_px > MAX_WINDOW_PX or (size_px < whole_px and side_m < 2 * radius_m):
            raise UsageError(
                f"map_side={self.options.map_side:g} m is {size_px:,} px of {name}. It must be at most "
                f"{MAX_WINDOW_PX:,} px and at least twice the search_radius of {radius_m:g} m."
            )
        middle_m, slack_m = (low_m + high_m) / 2, ((high_m - low_m - side_m) / 2).round(2).clip(0)
        stop_prior_m = frames.groupby("place")[["prior_x_m", "prior_y_m"]].transform("mean").to_numpy()
        centres_m = stop_prior_m.clip(middle_m - slack_m, middle_m + slack_m)
        camera = frames[["fx", "fy", "cx", "cy", "baseline_m", "depth_scale"]].fillna(0).to_numpy()
        return frames.assign(
            map=[partial(_load_map, raster, centre_m, side_m, size_px) for centre_m in centres_m],
            map_id=[f"{raster.name} {geometry_text(centre_m)}" for centre_m in centres_m],
            geometry=[geometry_text(*row, side_m) for row in zip(frames.rotation, camera, centres_m, strict=True)],
        )


def _positions_m(table: Table, lines: pd.Index, prefix: str, raster: Raster) -> np.ndarray | None:
    for names in (("lon", "lat"), ("easting", "northing")):
        if any(table.text(prefix + name).ne("").any() for name in names):
            values = np.column_stack([table.numbers(prefix + name)[lines] for name in names])
            return raster.from_lonlat(values if "lat" in names else raster.sheets[0].crs_to_lonlat(values))
    return None


def _load_frame(row: Any, radius_m: float) -> Frame:
    rgb = read_rgb(row.path)
    if row.depth:
        depth_m = read_depth(row.depth, None if np.isnan(row.depth_scale) else row.depth_scale)
    else:
        depth_m = stereo_depth_m(rgb, read_rgb(row.right), row.fx, row.baseline_m)
    intrinsics = [[row.fx, 0, row.cx], [0, row.fy, row.cy], [0, 0, 1]]
    return Frame(rgb, depth_m, intrinsics, row.rotation, (row.prior_x_m, row.prior_y_m, 0), radius_m)


def _load_map(raster: Raster, centre_m: np.ndarray, side_m: float, size_px: int) -> Map:
    top_left_m = centre_m + np.array([side_m, -side_m]) / 2
    pixels = raster.view(centre_m, side_m, size_px)
    confirm_unchanged(raster.name)
    return Map.orthophoto(pixels, raster.m_per_px, top_left_m)
