"""LuSNAR: nine simulated lunar traverses, with WARG's maps, poses and priors."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from cvgl.datasets.base import Data, count_gap
from cvgl.datasets.roots import subfolders
from cvgl.datasets.tables import Table
from cvgl.datasets.traverse import RoverDataset, RoverOptions, geometry_text, read_depth, read_rotations
from cvgl.geometry import Frame, Map, centred_intrinsics
from cvgl.utils.errors import UsageError, listing
from cvgl.utils.images import read_rgb

FOV_DEG = 80
CAMERA_TO_BODY = Rotation.from_quat([0.579, 0.406, 0.406, 0.579], scalar_first=True).as_matrix()
CAMERA_IN_BODY_M = np.array([1.0, -0.155, -1.5])
STRETCH_M = 20  # frames within one stretch of the traverse are not independent
MAPS_ARE_SEPARATE = (
    "sat_images/ is missing. The overhead maps are a separate download from LuSNAR's scenes; "
    "see https://github.com/maochen-casia/warg, and put each scene's in Moon_k/sat_images/"
)
LAYOUTS = (("left_images", "depths"), ("image0/color", "image0/depth"))


class LuSNAROptions(RoverOptions):
    annotations: Path | None = None  # the folder of Moon_k/pairs.txt, if it is not beside the images
    depth_rows: Literal["auto", "top-first", "bottom-first"] = "auto"


class LuSNAR(RoverDataset):
    obtain = (
        "Download the scenes from the links at https://github.com/zqyu9/LuSNAR-dataset, and the pose and "
        "pair files from https://github.com/maochen-casia/warg."
    )
    official_split = True
    marker = ("Moon_[0-9]*",)
    Options = LuSNAROptions
    official_frames: ClassVar[dict[str, int]] = {"train": 10_020, "val": 1_625, "test": 1_350}
    pose_file = "rover_poses_interpolated.txt"

    def split_of(self, scene: int) -> str | None:
        return {7: "val", 8: "test"}.get(scene, "train") if scene <= 9 else None

    def holds_data(self, folder: Path) -> bool:
        """Not a scene that is nested in itself, nor annotations whose images lie in a sibling folder."""
        if folder.name.startswith("Moon_") or not super().holds_data(folder):
            return False
        return _has_images(folder) or not any(map(_has_images, subfolders(folder.parent)))

    def read(self) -> Data:
        scenes, gaps, errors = [], [], list[str]()
        for folder in subfolders(self.root):
            number = folder.name.removeprefix("Moon_")
            if number == folder.name or not number.isdecimal() or not (split := self.split_of(int(number))):
                continue
            if notes := self._annotation_folder(folder):
                scenes.append(self._read_scene(folder, notes).assign(split=split))
            else:
                gaps.append(f"{folder} is left out: its pairs.txt was not found")
        if not scenes:
            raise UsageError(
                f"{self.root} has no scene of {self.name} with a pairs.txt. If the annotation files lie "
                f"elsewhere, add --set annotations=DIR. {self.obtain}"
            )
        frames = pd.concat(scenes, ignore_index=True)
        present = frames[["path", "depth", "map_path"]].map(lambda path: Path(path).is_file())
        absent = dict.fromkeys(frames[present.columns].to_numpy()[~present.to_numpy()])
        if mapless := sorted({map_id.partition("/")[0] for map_id in frames.map_id[~present.map_path]}):
            only_maps_lack = present.path.all() and not present.map_path.any()
            (errors if only_maps_lack else gaps).append(f"{listing(mapless)}: {MAPS_ARE_SEPARATE}")
        if not (whole := present.all(axis=1)).any():
            errors.append(f"No frame has its image, depth and map. Missing: {listing(absent, 3)}")
        elif absent:
            gaps.append(f"{(~whole).sum():,} frames are left out for want of {listing(absent, 3)}")
            frames = frames[whole]
        for split, official in self.official_frames.items():
            gaps += count_gap(f"{split} frames", int((frames.split == split).sum()), official)
        return Data(frames[frames.split == "train"], self.rover_tasks(frames, has_stops=False), gaps, errors)

    def _annotation_folder(self, scene: Path) -> Path | None:
        homes = [self.root, scene, *subfolders(self.root), *subfolders(self.root.parent)]
        if self.options.annotations:
            given = self.options.annotations.expanduser()
            homes = [given, *subfolders(given)]
        return next((home / scene.name for home in homes if (home / scene.name / "pairs.txt").is_file()), None)

    def _read_scene(self, scene: Path, notes: Path) -> pd.DataFrame:
        pairs = Table(notes / "pairs.txt", ["rover_timestamp", "sat_timestamp", "x_offset_ratio", "y_offset_ratio"])
        ratios = np.column_stack([pairs.numbers(f"{axis}_offset_ratio") for axis in "xy"])
        bodies, cameras = _read_poses(notes / self.pose_file), _read_poses(notes / "sat_poses.txt")
        stamps, map_names = _stamps(pairs, "rover_timestamp"), _stamps(pairs, "sat_timestamp")
        pairs.complain(~stamps.isin(bodies), "rover_timestamp", f"has no pose in {self.pose_file}")
        pairs.complain(~map_names.isin(cameras), "sat_timestamp", "has no pose in sat_poses.txt")
        if pairs.errors:
            raise UsageError(listing(pairs.errors, separator="\n"))

        homes = [scene, scene / scene.name]
        layouts = [(home / images, home / depths) for home in homes for images, depths in LAYOUTS]
        images, depths = next((pair for pair in layouts if pair[0].is_dir()), layouts[0])
        maps = next(filter(Path.is_dir, (home / "sat_images" for home in (*homes, notes))), scene / "sat_images")
        upside_down = cache(partial(_is_upside_down, depths, self.options.depth_rows))
        rows = []
        for stamp, map_name, ratio in zip(stamps, map_names, ratios, strict=True):
            body_rotation, body_m = bodies[stamp]
            rotation, position_m = body_rotation @ CAMERA_TO_BODY, body_m + body_rotation @ CAMERA_IN_BODY_M
            radius_m = self.options.search_radius
            prior_m = position_m + radius_m * np.append(ratio, 0)
            path, depth, map_path = f"{images / stamp}.png", f"{depths / stamp}.pfm", f"{maps / map_name}.png"
            rows.append(
                {
                    "path": path,
                    "depth": depth,
                    "map_path": map_path,
                    "map_id": f"{scene.name}/{map_name}",
                    "frame": partial(_load_frame, path, depth, upside_down, rotation, prior_m, radius_m),
                    "map": partial(_load_map, map_path, *cameras[map_name]),
                    "x_m": position_m[0],
                    "y_m": position_m[1],
                    "prior_x_m": prior_m[0],
                    "prior_y_m": prior_m[1],
                    "geometry": f"{geometry_text(rotation, prior_m[2], *cameras[map_name])} {self.options.depth_rows}",
                }
            )
        frames = pd.DataFrame(rows)
        travelled_m = np.hypot(frames.x_m.diff(), frames.y_m.diff()).fillna(0).cumsum()
        return frames.assign(view="rover", place=[f"{scene.name}/{int(m // STRETCH_M)}" for m in travelled_m])


def _has_images(root: Path) -> bool:
    return any(any(root.glob(f"Moon_*/{inner}{images}")) for images, _ in LAYOUTS for inner in ("", "Moon_*/"))


def _stamps(table: Table, column: str) -> pd.Series:
    return table.text(column).str.removesuffix(".0")


def _read_poses(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Rotations and positions by timestamp, which stays text: 19 digits do not survive a float."""
    table = Table(path, ["timestamp", "x", "y", "z", "qw", "qx", "qy", "qz"])
    poses = zip(read_rotations(table), np.column_stack([table.numbers(axis) for axis in "xyz"]), strict=True)
    if table.errors:
        raise UsageError(listing(table.errors, separator="\n"))
    return dict(zip(_stamps(table, "timestamp"), poses, strict=True))


def _is_upside_down(depths: Path, depth_rows: str) -> bool:
    """Whether the scene's PFM files store the top row first, against the format. Readers disagree on it."""
    if depth_rows != "auto":
        return depth_rows == "top-first"
    files = sorted(depths.glob("[!.]*.pfm"))
    ratios = []
    for path in files[:: max(len(files) // 9, 1)]:
        depth_m = read_depth(str(path))
        top, *_, bottom = np.array_split(np.where(depth_m > 0, depth_m, np.inf).clip(max=1000), 4)
        ratios.append(np.log(np.median(top) / np.median(bottom)))
    # The camera looks down, so the top of the image is the far side.
    if not abs(far_at_top := np.median(ratios)) > np.log(1.5):
        raise UsageError(
            f"Cannot tell which way up the depth maps in {depths} are. Add --set depth_rows=top-first or bottom-first."
        )
    return bool(far_at_top < 0)


def _load_frame(
    path: str,
    depth: str,
    upside_down: Callable[[], bool],
    rotation: np.ndarray,
    prior_m: np.ndarray,
    radius_m: float,
) -> Frame:
    rgb, depth_m = read_rgb(path), read_depth(depth)
    intrinsics = centred_intrinsics(rgb.shape[1], rgb.shape[0], FOV_DEG)
    return Frame(rgb, depth_m[::-1] if upside_down() else depth_m, intrinsics, rotation, prior_m, radius_m)


def _load_map(path: str, rotation: np.ndarray, position_m: np.ndarray) -> Map:
    rgb = read_rgb(path)
    return Map.perspective(rgb, centred_intrinsics(rgb.shape[1], rgb.shape[0], FOV_DEG), rotation, position_m)
