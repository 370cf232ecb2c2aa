"""From a drone photo and a map to coordinates: retrieve candidate tiles, then verify them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from cvgl.geometry import Camera
from cvgl.geometry.raster import Maps, Raster
from cvgl.geometry.tiling import UNIT_SQUARE
from cvgl.mapping.index import MapIndex
from cvgl.mapping.matching import MIN_INLIERS, Keypoints, Match, keypoints, match, transform
from cvgl.mapping.photo import Photo, photo_files, read_photo
from cvgl.models.retrieval import RetrievalMethod
from cvgl.models.storage import load_model
from cvgl.models.zeroshot import ZeroShot
from cvgl.utils.console import progress
from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath
from cvgl.utils.hardware import default_device

CANDIDATES = 12
SURE_INLIERS = 40  # no further candidate is tried
CONTEXT = 1.75  # a candidate is verified on this much more ground than its tile
VIEW_PX = (384, 900)


@dataclass(frozen=True)
class Location:
    """Coordinates are None, and `reason` says why, for a photo that was not placed."""

    photo: str
    lat: float | None = None
    lon: float | None = None
    confidence: float = 0.0  # from 0 to 1, rising with the inliers; a ranking, not a probability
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
        if model is None:
            model = ZeroShot("locate").to(default_device())
        loaded = load_model(model) if isinstance(model, str | os.PathLike) else model
        if not isinstance(loaded, RetrievalMethod):
            raise UsageError(f"{type(loaded).__name__} needs depth and attitude; photos need a retrieval model.")
        self.model, self.index = loaded, MapIndex(self.raster, loaded, tile_sizes_m)
        self._view_keypoints = lru_cache(64)(self._detect)

    def locate(self, path: StrPath, near: Sequence[float] | None = None, radius_m: float | None = None) -> Location:
        """`near` is (lat, lon). A photo that cannot be read is a Location with a reason, not an error."""
        rows, centre_m = self._tiles_near(near, radius_m)
        try:
            photo, gps_lonlat = read_photo(path)
        except UsageError as error:
            return Location(str(path), reason=str(error))
        if (found := self._search(photo, rows)) is None:
            return Location(str(path), reason="no part of the map matches it")
        location = self._describe(str(path), photo, *found)
        position_m = self.raster.from_lonlat([location.lon or 0, location.lat or 0])
        if radius_m and np.linalg.norm(position_m - centre_m) > radius_m:
            return Location(str(path), reason="its match lies outside the search radius")
        if gps_lonlat is None:
            return location
        return replace(location, gps_error_m=float(np.linalg.norm(position_m - self.raster.from_lonlat(gps_lonlat))))

    def _tiles_near(self, near: Sequence[float] | None, radius_m: float | None) -> tuple[np.ndarray | None, np.ndarray]:
        if near is None and radius_m is None:
            return None, np.zeros(2)
        if near is None or len(near) != 2 or abs(near[0]) > 90 or not (radius_m or 0) > 0:
            raise UsageError("--near LAT,LON (latitude first) and a positive --radius in metres go together.")
        centre_m, tiles = self.raster.from_lonlat([near[1], near[0]]), self.index.tiles
        rows = np.flatnonzero(np.linalg.norm(tiles[:, :2] - centre_m, axis=1) - tiles[:, 2] / 2 <= radius_m)
        if not len(rows):
            raise UsageError(f"No part of {self.raster.name} is within {radius_m:g} m of {near[0]}, {near[1]}.")
        return rows, centre_m

    def _search(self, photo: Photo, rows: np.ndarray | None) -> tuple[Match, np.ndarray] | None:
        """The best match, and the matrix from its view's pixels to the ground."""
        height, width = photo.rgb.shape[:2]
        side = min(height, width)
        square = photo.rgb[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        # Averaged over turns, the query is near its tile whatever the heading.
        query = self.model.embed([np.rot90(square, turns) for turns in range(4)]).mean(0, keepdims=True)
        tiles = self.index.tiles[self.index.searcher.top_k(query, 4 * CANDIDATES, rows)[0]]
        if photo.m_per_px:  # tiles far from the footprint's size go last
            tiles = tiles[np.argsort(abs(np.log2(tiles[:, 2] / (side * photo.m_per_px))) > 1.5, kind="stable")]

        detected: dict[float, Keypoints] = {}

        def attempt(
            centre_m: np.ndarray, side_m: float, photo_m_per_px: float | None
        ) -> tuple[Match, np.ndarray] | None:
            size_px = int(np.clip(2 * side_m / self.raster.m_per_px, *VIEW_PX))
            m_per_px = side_m / size_px
            # Features repeat best when both images have about the same resolution.
            scale = np.clip((photo_m_per_px or side_m / CONTEXT / side) / m_per_px, 200 / side, max(1, 300 / side))
            scale = 2 ** (round(2 * np.log2(scale)) / 2)
            if scale not in detected:
                shrunk = cv2.resize(
                    photo.rgb,
                    None,
                    fx=scale,
                    fy=scale,
                    interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC,
                )
                points = keypoints(shrunk)
                detected[scale] = points._replace(xy_px=points.xy_px / scale)
            found = match(detected[scale], self._view_keypoints(*centre_m, side_m, size_px), photo.size_px)
            to_ground = np.array(
                [[0, -m_per_px, centre_m[0] + side_m / 2], [m_per_px, 0, centre_m[1] - side_m / 2], [0, 0, 1]]
            )
            return (found, to_ground) if found else None

        best = None
        for tile in tiles[:CANDIDATES]:
            best = _better(best, attempt(tile[:2], CONTEXT * tile[2], photo.m_per_px))
            if best and len(best[0].photo_px) >= SURE_INLIERS:
                break
        if best is None:
            return None
        # Once more, on a view that is centred on the footprint and fits it.
        corners_m = transform(best[1] @ best[0].homography, UNIT_SQUARE * photo.size_px)
        m_per_px = float(np.sqrt(cv2.contourArea(corners_m.astype(np.float32)) / photo.size_px.prod()))
        return _better(best, attempt(corners_m.mean(0), 1.1 * np.ptp(corners_m, axis=0).max(), m_per_px))

    def _detect(self, x_m: float, y_m: float, side_m: float, size_px: int) -> Keypoints:
        view = self.raster.view((x_m, y_m), side_m, size_px)
        return keypoints(np.ascontiguousarray(view[..., :3]), view[..., 3] == 255)

    def _describe(self, name: str, photo: Photo, found: Match, view_to_ground: np.ndarray) -> Location:
        to_ground, centre_px = view_to_ground @ found.homography, photo.size_px / 2
        centre_m, above_m = transform(to_ground, np.array([centre_px, centre_px - (0, 1)]))
        heading_rad = np.arctan2(*(above_m - centre_m)[::-1]) - self.raster.north_azimuth_rad(centre_m)
        camera_m = _camera_position_m(photo, found.photo_px, transform(view_to_ground, found.view_px))
        lon, lat = self.raster.to_lonlat(centre_m if camera_m is None else camera_m).tolist()
        inliers = len(found.photo_px)
        return Location(
            name,
            lat,
            lon,
            confidence=inliers / (inliers + MIN_INLIERS),
            position_of="image centre" if camera_m is None else "camera",
            heading_deg=float(np.degrees(heading_rad) % 360),
            inliers=inliers,
            footprint=self.raster.to_lonlat(transform(to_ground, UNIT_SQUARE * photo.size_px)).tolist(),
        )


def _better(*found: tuple[Match, np.ndarray] | None) -> tuple[Match, np.ndarray] | None:
    return max(filter(None, found), key=lambda pair: len(pair[0].photo_px), default=None)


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
