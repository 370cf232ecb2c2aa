"""From a drone photo and a map to coordinates: align the two densely, then refine with keypoints."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cvgl.geometry import Camera
from cvgl.geometry.raster import Maps, Raster
from cvgl.inference.dense.patches import BACKBONE, PatchNetwork
from cvgl.inference.dense.poses import footprint, transform, usable_outline
from cvgl.mapping.aligner import LEAST_SCORE, Aligner, Alignment, same_place
from cvgl.mapping.candidates import Area
from cvgl.mapping.keypoint_search import KeypointSearch
from cvgl.mapping.matching import MIN_INLIERS, Match
from cvgl.mapping.photo import Photo, photo_files, read_photo
from cvgl.mapping.pyramid import PLAN_TO_GROUND, Pyramid, to_plan
from cvgl.mapping.tracker import Tracker
from cvgl.mapping.video import UnreadableVideo, frame_count, is_video, read_frames
from cvgl.models.retrieval import RetrievalMethod
from cvgl.models.storage import load_model
from cvgl.utils.console import progress
from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath
from cvgl.utils.hardware import default_device


@dataclass(frozen=True)
class Location:
    """Coordinates are None, and `reason` says why, for a photo that was not placed."""

    photo: str
    lat: float | None = None
    lon: float | None = None
    confidence: float = 0.0  # from 0 to 1, rising with the evidence; a ranking, not a probability
    position_of: str | None = None  # "camera", or "image centre" on the ground
    heading_deg: float | None = None  # of the image's top, clockwise from true north
    inliers: int = 0
    gps_error_m: float | None = None
    footprint: list[list[float]] | None = None  # [lon, lat] of the corners, clockwise from the top left
    reason: str | None = None
    time_s: float | None = None  # of a video's frame
    bridged: bool = False  # carried by the photos before it, and not confirmed by the map


@dataclass(frozen=True)
class Placement:
    match: Match  # from the photo's pixels to the ground
    inliers: int = 0
    score: float = 0  # of its alignment

    @classmethod
    def of_pose(cls, photo: Photo, to_ground: np.ndarray, score: float = 0) -> "Placement":
        outline_px = usable_outline(to_ground, photo.size_px)
        points_px = np.vstack([outline_px.mean(0), (outline_px + outline_px.mean(0)) / 2])
        return cls(Match(to_ground, points_px, transform(to_ground, points_px)), score=score)

    @property
    def evidence(self) -> float:
        """1 is the least that places a photo on its own, and 0 is a bridge."""
        return max(self.inliers / MIN_INLIERS, self.score / LEAST_SCORE)


class Locator:
    """Holds a map's index, to locate photos one at a time."""

    def __init__(
        self,
        map: Maps,
        model: RetrievalMethod | StrPath | None = None,
        tile_sizes_m: Sequence[float] | None = None,
    ) -> None:
        self.raster = Raster(map)
        loaded = load_model(model) if isinstance(model, str | os.PathLike) else model
        if loaded is not None and not isinstance(loaded, RetrievalMethod):
            raise UsageError(f"{type(loaded).__name__} needs depth and attitude; photos need a retrieval model.")
        self.keypoints = KeypointSearch(self.raster, loaded, tile_sizes_m)
        if loaded is not None or tile_sizes_m:
            _ = self.keypoints.index  # otherwise it waits for a photo that needs it
        self.aligner = Aligner(Pyramid(self.raster, PatchNetwork().to(default_device()), BACKBONE))

    def locate(self, path: StrPath, near: Sequence[float] | None = None, radius_m: float | None = None) -> Location:
        """`near` is (lat, lon). A photo that cannot be read is a Location with a reason, not an error."""
        return self._locate_photo(str(path), self._centre_m(near, radius_m), radius_m, None)

    def locate_all(
        self,
        paths: Iterable[StrPath],
        near: Sequence[float] | None = None,
        radius_m: float | None = None,
        sequence: bool | None = None,
        every_s: float = 1,
    ) -> Iterator[Location]:
        """Photos and videos, answered as they are read. By default only a video's frames carry each other."""
        if not every_s >= 0.001:
            raise UsageError(f"--every takes at least 0.001 seconds; got {every_s:g}.")
        centre_m, tracker = self._centre_m(near, radius_m), Tracker()
        for path in map(str, paths):
            if not is_video(path):
                yield self._locate_photo(path, centre_m, radius_m, tracker if sequence else None)
                continue
            try:
                for time_s, photo in read_frames(path, every_s):
                    found = self._locate(path, photo, centre_m, radius_m, None if sequence is False else tracker)
                    yield replace(found, time_s=time_s)
            except UnreadableVideo as error:
                yield Location(path, reason=str(error))

    def _locate_photo(
        self, path: str, centre_m: np.ndarray, radius_m: float | None, tracker: Tracker | None
    ) -> Location:
        try:
            photo, gps_lonlat = read_photo(path)
        except UsageError as error:
            return Location(path, reason=str(error))
        location = self._locate(path, photo, centre_m, radius_m, tracker)
        if gps_lonlat is None or location.reason:
            return location
        off_m = self._position_m(location) - self.raster.from_lonlat(gps_lonlat)
        return replace(location, gps_error_m=float(np.linalg.norm(off_m)))

    def _locate(
        self, name: str, photo: Photo, centre_m: np.ndarray, radius_m: float | None, tracker: Tracker | None
    ) -> Location:
        found = (tracker and self._tracked(photo, tracker)) or self._searched(photo, centre_m, radius_m)
        if isinstance(found, str):
            if tracker:
                tracker.update(photo, None, bridged=False)
            return Location(name, reason=found)
        if tracker:
            tracker.update(photo, found.match.homography, bridged=not found.evidence)
        location = self._describe(name, photo, found)
        if radius_m and np.linalg.norm(self._position_m(location) - centre_m) > radius_m:
            return Location(name, reason="its match lies outside the search radius")
        return location

    def _tracked(self, photo: Photo, tracker: Tracker) -> Placement | None:
        if (expected := tracker.predict(photo)) is None:
            return None
        if alignment := self.aligner.confirm(photo, PLAN_TO_GROUND.T @ expected):
            return self._refined(photo, alignment)
        return Placement.of_pose(photo, expected) if tracker.may_bridge(photo, expected) else None

    def _searched(self, photo: Photo, centre_m: np.ndarray, radius_m: float | None) -> Placement | str:
        """Or why there is none."""
        fitting = self.aligner.find(photo, Area(to_plan(centre_m)[None], np.array([radius_m])) if radius_m else None)
        if fitting:
            return self._refined(photo, fitting[0]) if len(fitting) == 1 else "several parts of the map match it"
        found = self.keypoints.anywhere(photo, centre_m, radius_m)
        return Placement(found, len(found.photo_px)) if found else "no part of the map matches it"

    def _position_m(self, location: Location) -> np.ndarray:
        return self.raster.from_lonlat([location.lon or 0, location.lat or 0])

    def _centre_m(self, near: Sequence[float] | None, radius_m: float | None) -> np.ndarray:
        if near is None and radius_m is None:
            return np.zeros(2)
        if near is None or len(near) != 2 or abs(near[0]) > 90 or not (radius_m or 0) > 0:
            raise UsageError("--near LAT,LON (latitude first) and a positive --radius in metres go together.")
        centre_m, corners_m = self.raster.from_lonlat([near[1], near[0]]), self.raster.sheet_corners_m
        nearest_m = centre_m.clip(corners_m.min(1), corners_m.max(1))
        if not np.linalg.norm(nearest_m - centre_m, axis=1).min() <= radius_m:
            raise UsageError(f"No part of {self.raster.name} is within {radius_m:g} m of {near[0]}, {near[1]}.")
        return centre_m

    def _refined(self, photo: Photo, alignment: Alignment) -> Placement:
        to_ground, score = PLAN_TO_GROUND @ alignment.pose, alignment.agreement.score
        found = self.keypoints.about(photo, to_ground)
        if found and same_place(photo, to_ground, found.homography):
            return Placement(found, len(found.photo_px), score)
        return Placement.of_pose(photo, to_ground, score)

    def _describe(self, name: str, photo: Photo, placement: Placement) -> Location:
        found, centre_px = placement.match, photo.size_px / 2
        centre_m, above_m = transform(found.homography, np.array([centre_px, centre_px - (0, 1)]))
        heading_rad = np.arctan2(*(above_m - centre_m)[::-1]) - self.raster.north_azimuth_rad(centre_m)
        camera_m = _camera_position_m(photo, found.photo_px, found.target)
        lon, lat = self.raster.to_lonlat(centre_m if camera_m is None else camera_m).tolist()
        return Location(
            name,
            lat,
            lon,
            confidence=placement.evidence / (placement.evidence + 1),
            position_of="image centre" if camera_m is None else "camera",
            heading_deg=float(np.degrees(heading_rad) % 360),
            inliers=placement.inliers,
            bridged=not placement.evidence,
            footprint=self.raster.to_lonlat(footprint(found.homography, photo.size_px)).tolist(),
        )


def _camera_position_m(photo: Photo, photo_px: np.ndarray, ground_m: np.ndarray) -> np.ndarray | None:
    """The camera's (x, y) over level ground, which needs the focal length."""
    if photo.focal_px is None:
        return None
    intrinsics = np.diag([photo.focal_px, photo.focal_px, 1])
    intrinsics[:2, 2] = photo.size_px / 2
    camera = Camera.over_level_ground(intrinsics, photo_px, ground_m)
    return camera.position_m[:2] if camera else None


def locate(
    photos: StrPath | Sequence[StrPath],
    map: Maps,
    *,
    checkpoint: RetrievalMethod | StrPath | None = None,
    near: Sequence[float] | None = None,
    radius_m: float | None = None,
    tile_sizes_m: Sequence[float] | None = None,
    sequence: bool | None = None,
    every_s: float = 1,
) -> list[Location]:
    """As `cvgl locate`. `near` is (lat, lon)."""
    paths = photo_files([photos] if isinstance(photos, str | os.PathLike) else photos)
    locator, locations = Locator(map, checkpoint, tile_sizes_m), []
    answers = sum(frame_count(path, every_s) if is_video(path) else 1 for path in paths)
    with progress("Locating", answers) as advance:
        for location in locator.locate_all(paths, near, radius_m, sequence, every_s):
            locations.append(location)
            advance(1)
    return locations
