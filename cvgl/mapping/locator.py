"""From a drone photo and a map to coordinates: align the two densely, then refine with keypoints."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cvgl.geometry.raster import Maps, Raster
from cvgl.inference.embedder import Embedder
from cvgl.mapping.aligner import Aligner, Alignment, same_place
from cvgl.mapping.candidates import Area
from cvgl.mapping.keypoint_search import KeypointSearch
from cvgl.mapping.photo import Photo, photo_files, read_photo
from cvgl.mapping.placement import Placement
from cvgl.mapping.pyramid import PLAN_TO_GROUND, Pyramid
from cvgl.mapping.tracker import Tracker
from cvgl.mapping.video import UnreadableVideo, frame_count, is_video, read_frames
from cvgl.models.align import Align
from cvgl.models.storage import load_model
from cvgl.utils.console import progress
from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath
from cvgl.utils.hardware import check_precision, default_device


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
    error_m: float | None = None  # the radius that holds the truth nine times in ten


class Locator:
    """Holds a map's index, to locate photos one at a time. A retrieval `model` proposes tiles for keypoints."""

    def __init__(
        self,
        map: Maps | Raster,
        model: Align | Embedder | StrPath | None = None,
        tile_sizes_m: Sequence[float] | None = None,
        use_gps_m: float | None = None,
        precision: str = "auto",
    ) -> None:
        if use_gps_m is not None and not use_gps_m > 0:
            raise UsageError(f"--use-gps takes a positive radius in metres; got {use_gps_m:g}.")
        self.raster, self.use_gps_m = map if isinstance(map, Raster) else Raster(map), use_gps_m
        loaded = load_model(model) if isinstance(model, str | os.PathLike) else model
        if not isinstance(loaded, Align | Embedder | None):
            raise UsageError(f"{type(loaded).__name__} needs depth and attitude; photos need a retrieval model.")
        method, proposer = (loaded, None) if isinstance(loaded, Align) else (Align().to(default_device()), loaded)
        self.keypoints, self.uses_keypoints = (
            KeypointSearch(self.raster, proposer, tile_sizes_m),
            method.recipe.keypoints,
        )
        method.network.precision = method.precision if precision == "auto" else check_precision(precision)
        self.aligner = Aligner(Pyramid(self.raster, method.network))

    def locate(self, path: StrPath, near: Sequence[float] | None = None, radius_m: float | None = None) -> Location:
        """`near` is (lat, lon). A photo that cannot be read is a Location with a reason, not an error."""
        return self._locate_photo(str(path), self._area(near, radius_m), None)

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
        area, tracker = self._area(near, radius_m), Tracker()
        for path in map(str, paths):
            if not is_video(path):
                yield self._locate_photo(path, area, tracker if sequence else None)
                continue
            try:
                for time_s, photo in read_frames(path, every_s):
                    found = self.place(photo, area, None if sequence is False else tracker)
                    yield replace(self._describe(path, found), time_s=time_s)
            except UnreadableVideo as error:
                yield Location(path, reason=str(error))

    def place(self, photo: Photo, area: Area | None = None, tracker: Tracker | None = None) -> Placement | str:
        """In the map's local metres, or why it cannot be."""
        found = (tracker and self._tracked(photo, tracker)) or self._searched(photo, area)
        if tracker:
            tracker.update(None if isinstance(found, str) else found)
        if area and not isinstance(found, str) and not area.reaches(found.position_m[None])[0]:
            return "its match lies outside the search radius"
        return found

    def _locate_photo(self, path: str, area: Area | None, tracker: Tracker | None) -> Location:
        try:
            photo, gps_lonlat = read_photo(path)
        except UsageError as error:
            return Location(path, reason=str(error))
        if gps_lonlat is None:
            return self._describe(path, self.place(photo, area, tracker))
        gps_m = self.raster.from_lonlat(gps_lonlat)
        found = self.place(photo, Area.about(gps_m, self.use_gps_m) if self.use_gps_m else area, tracker)
        off_m = None if isinstance(found, str) else float(np.linalg.norm(found.position_m - gps_m))
        return replace(self._describe(path, found), gps_error_m=off_m)

    def _tracked(self, photo: Photo, tracker: Tracker) -> Placement | None:
        if (expected := tracker.predict(photo)) is None:
            return None
        if alignment := self.aligner.confirm(photo, PLAN_TO_GROUND.T @ expected):
            return self._refined(photo, alignment)
        return tracker.bridge(photo, expected)

    def _searched(self, photo: Photo, area: Area | None) -> Placement | str:
        fitting, doubtful = self.aligner.find(photo, area)
        if fitting:
            return self._refined(photo, fitting[0]) if len(fitting) == 1 else "several parts of the map match it"
        found = None
        if self.uses_keypoints:
            found = self.keypoints.anywhere(photo, area, [PLAN_TO_GROUND @ each.pose for each in doubtful])
        return Placement(photo, found.homography, found) if found else "no part of the map matches it"

    def _area(self, near: Sequence[float] | None, radius_m: float | None) -> Area | None:
        if near is None and radius_m is None:
            return None
        if near is None or radius_m is None or len(near) != 2 or abs(near[0]) > 90 or not radius_m > 0:
            raise UsageError("--near LAT,LON (latitude first) and a positive --radius in metres go together.")
        centre_m, corners_m = self.raster.from_lonlat([near[1], near[0]]), self.raster.sheet_corners_m
        area = Area.about(centre_m, radius_m)
        if not area.reaches(centre_m.clip(corners_m.min(1), corners_m.max(1))).any():
            raise UsageError(f"No part of {self.raster.name} is within {radius_m:g} m of {near[0]}, {near[1]}.")
        return area

    def _refined(self, photo: Photo, alignment: Alignment) -> Placement:
        to_ground, score = PLAN_TO_GROUND @ alignment.pose, alignment.agreement.score
        found = self.keypoints.about(photo, to_ground) if self.uses_keypoints else None
        if found and same_place(photo, to_ground, found.homography):
            return Placement(photo, found.homography, found, score)
        return Placement(photo, to_ground, None, score)

    def _describe(self, name: str, found: Placement | str) -> Location:
        if isinstance(found, str):
            return Location(name, reason=found)
        lon, lat = self.raster.to_lonlat(found.position_m).tolist()
        heading_rad = found.azimuth_rad - self.raster.north_azimuth_rad(found.position_m)
        return Location(
            name,
            lat,
            lon,
            confidence=found.evidence / (found.evidence + 1),
            position_of="camera" if found.camera else "image centre",
            heading_deg=float(np.degrees(heading_rad) % 360),
            inliers=found.inliers,
            bridged=not found.evidence,
            footprint=self.raster.to_lonlat(found.outline_m).tolist(),
            error_m=found.error_m,
        )


def locate(
    photos: StrPath | Sequence[StrPath],
    map: Maps,
    *,
    checkpoint: Align | Embedder | StrPath | None = None,
    near: Sequence[float] | None = None,
    radius_m: float | None = None,
    tile_sizes_m: Sequence[float] | None = None,
    sequence: bool | None = None,
    every_s: float = 1,
    use_gps_m: float | None = None,
    precision: str = "auto",
) -> list[Location]:
    """As `cvgl locate`. `near` is (lat, lon)."""
    paths = photo_files([photos] if isinstance(photos, str | os.PathLike) else photos)
    locator, locations = Locator(map, checkpoint, tile_sizes_m, use_gps_m, precision), []
    answers = sum(frame_count(path, every_s) if is_video(path) else 1 for path in paths)
    with progress("Locating", answers) as advance:
        for location in locator.locate_all(paths, near, radius_m, sequence, every_s):
            locations.append(location)
            advance(1)
    return locations
