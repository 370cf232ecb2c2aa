"""From a drone photo and a map to coordinates: align the two densely, then refine with keypoints."""

import os
from collections.abc import Sequence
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
        centre_m = self._centre_m(near, radius_m)
        try:
            photo, gps_lonlat = read_photo(path)
        except UsageError as error:
            return Location(str(path), reason=str(error))
        area = Area(to_plan(centre_m)[None], np.array([radius_m])) if radius_m else None
        fitting = self.aligner.find(photo, area)
        if len(fitting) > 1:
            return Location(str(path), reason="several parts of the map match it")
        if fitting:
            location = self._refined(str(path), photo, fitting[0])
        elif found := self.keypoints.anywhere(photo, centre_m, radius_m):
            location = self._describe(str(path), photo, found, len(found.photo_px))
        else:
            return Location(str(path), reason="no part of the map matches it")
        position_m = self.raster.from_lonlat([location.lon or 0, location.lat or 0])
        if radius_m and np.linalg.norm(position_m - centre_m) > radius_m:
            return Location(str(path), reason="its match lies outside the search radius")
        if gps_lonlat is None:
            return location
        return replace(location, gps_error_m=float(np.linalg.norm(position_m - self.raster.from_lonlat(gps_lonlat))))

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

    def _refined(self, name: str, photo: Photo, alignment: Alignment) -> Location:
        to_ground, outline_px = PLAN_TO_GROUND @ alignment.pose, usable_outline(alignment.pose, photo.size_px)
        points_px = np.vstack([outline_px.mean(0), (outline_px + outline_px.mean(0)) / 2])
        best, inliers = Match(to_ground, points_px, transform(to_ground, points_px)), 0
        found = self.keypoints.about(photo, to_ground)
        if found and same_place(photo, to_ground, found.homography):
            best, inliers = found, len(found.photo_px)
        return self._describe(name, photo, best, inliers, alignment.agreement.score)

    def _describe(self, name: str, photo: Photo, found: Match, inliers: int, score: float = 0) -> Location:
        centre_px = photo.size_px / 2
        centre_m, above_m = transform(found.homography, np.array([centre_px, centre_px - (0, 1)]))
        heading_rad = np.arctan2(*(above_m - centre_m)[::-1]) - self.raster.north_azimuth_rad(centre_m)
        camera_m = _camera_position_m(photo, found.photo_px, found.target)
        lon, lat = self.raster.to_lonlat(centre_m if camera_m is None else camera_m).tolist()
        evidence = max(inliers / MIN_INLIERS, score / LEAST_SCORE)
        return Location(
            name,
            lat,
            lon,
            confidence=evidence / (evidence + 1),
            position_of="image centre" if camera_m is None else "camera",
            heading_deg=float(np.degrees(heading_rad) % 360),
            inliers=inliers,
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
) -> list[Location]:
    """As `cvgl locate`. `near` is (lat, lon)."""
    paths = photo_files([photos] if isinstance(photos, str | os.PathLike) else photos)
    locator, locations = Locator(map, checkpoint, tile_sizes_m), []
    with progress("Locating", len(paths)) as advance:
        for path in paths:
            locations.append(locator.locate(path, near, radius_m))
            advance(1)
    return locations
