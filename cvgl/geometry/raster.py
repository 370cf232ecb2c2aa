"""A map of one or more sheets, on any body and in any coordinate systems, read in windows of local metres."""

import os
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyproj
from numpy.typing import ArrayLike
from rasterio.windows import Window

from cvgl.geometry.sheet import NoGeoreference, Sheet, find_sources
from cvgl.geometry.tiling import cut, tile_corners, view_to_ground
from cvgl.utils import bands
from cvgl.utils.console import warn
from cvgl.utils.errors import UsageError, listing
from cvgl.utils.files import StrPath
from cvgl.utils.hashes import digest, file_digests
from cvgl.utils.tones import Tones

MIN_M_PER_PX = 1e-3
OPEN_SHEETS = 64
SAMPLED_SIDE_PX = 512

Maps = StrPath | Sequence[StrPath]


class Raster:
    """Local metres are x north and y east of the first sheet's centre, in an azimuthal equidistant projection.

    Where sheets overlap, the earlier one shows.
    """

    def __init__(self, maps: Maps) -> None:
        given = [maps] if isinstance(maps, str | os.PathLike) else list(maps)
        self.name, self.sheets = listing(given, 3), _sheets(given)
        first = self.sheets[0]
        if any(abs(sheet.radii_m["a"] / first.radii_m["a"] - 1) > 0.01 for sheet in self.sheets):
            raise UsageError(f"The sheets of {self.name} are not all on one body.")
        lon_deg, lat_deg = first.centre_deg.tolist()
        self._local = pyproj.Proj(proj="aeqd", lon_0=lon_deg, lat_0=lat_deg, **first.radii_m)
        self.sheet_corners_m = np.stack([self.from_lonlat(sheet.corners_deg) for sheet in self.sheets])
        self.corners_m = self.sheet_corners_m.reshape(-1, 2)
        self._m_per_px = [self._resolution(sheet) for sheet in self.sheets]
        self.m_per_px = float(np.median(self._m_per_px))
        self._lock, self._open, self._tones = threading.Lock(), lru_cache(OPEN_SHEETS)(Sheet.open), cache(self._sample)

    def identity(self) -> str:
        """A hash of its pixels and their places."""
        return digest([(file_digests(sheet.files), sheet.source.member, sheet.crs.to_wkt()) for sheet in self.sheets])

    def from_lonlat(self, lonlat_deg: ArrayLike) -> np.ndarray:
        return np.stack(self._local(*np.asarray(lonlat_deg, float).T)[::-1], axis=-1)

    def to_lonlat(self, xy_m: ArrayLike) -> np.ndarray:
        north_m, east_m = np.asarray(xy_m, float).T
        return np.stack(self._local(east_m, north_m, inverse=True), axis=-1)

    def covers(self, xy_m: ArrayLike) -> np.ndarray:
        lonlat_deg = self.to_lonlat(xy_m)
        pixels = [(sheet.lonlat_to_pixels(lonlat_deg), sheet.size_px) for sheet in self.sheets]
        return np.any([((at_px >= 0) & (at_px <= size_px)).all(-1) for at_px, size_px in pixels], axis=0)

    def north_azimuth_rad(self, xy_m: ArrayLike) -> np.ndarray:
        """The angle from local x to true north, clockwise. It grows fast near a pole."""
        step_m = np.asarray(xy_m) - self.from_lonlat(self.to_lonlat(xy_m) - (0, 1e-6))
        return np.arctan2(step_m[..., 1], step_m[..., 0])

    def view(self, centre_m: ArrayLike, side_m: float, size_px: int) -> np.ndarray:
        """A north-up RGBA square. Alpha is 0, and the colour black, where the map has no data."""
        corners_m = tile_corners(centre_m, side_m)
        margin_m = 0.1 * np.ptp(self.sheet_corners_m, axis=1)  # a sheet's edges bow
        low_m, high_m = self.sheet_corners_m.min(1) - margin_m, self.sheet_corners_m.max(1) + margin_m
        rgba = None
        for n in np.flatnonzero(((low_m < corners_m.max(0)) & (high_m > corners_m.min(0))).all(1)).tolist():
            part = self._part_of(n, self.to_lonlat(corners_m), side_m / size_px, size_px)
            if part is not None:
                rgba = part if rgba is None else _filled_in(rgba, part)
        return np.zeros((size_px, size_px, 4), np.uint8) if rgba is None else rgba

    def view_of(self, outline_m: np.ndarray, size_px: int) -> tuple[np.ndarray, np.ndarray]:
        """A view that holds an outline, and the homography from its pixels to the ground."""
        centre_m, side_m = (outline_m.min(0) + outline_m.max(0)) / 2, 1.1 * np.ptp(outline_m, axis=0).max()
        return self.view(centre_m, side_m, size_px), view_to_ground(centre_m, side_m, size_px)

    def _part_of(self, n: int, corners_deg: np.ndarray, m_per_px: float, size_px: int) -> np.ndarray | None:
        sheet, shrink = self.sheets[n], max(m_per_px / self._m_per_px[n], 1)
        corners_px = sheet.lonlat_to_pixels(corners_deg)
        low = np.clip(np.floor(corners_px.min(0) - shrink), 0, sheet.size_px).astype(int)
        high = np.clip(np.ceil(corners_px.max(0) + shrink), 0, sheet.size_px).astype(int)
        if (high <= low).any():
            return None
        shape = np.maximum(np.round((high - low) / shrink), 1).astype(int)
        window: dict[str, Any] = {"window": Window(*low, *(high - low)), "out_shape": (shape[1], shape[0])}
        with self._lock, sheet.reading():
            tones = self._tones(sheet.dtype, sheet.grey) if sheet.deep else None
            rgb, valid = bands.read_colours(self._open(sheet), tones, **window)
        rgba = np.dstack([rgb * valid[..., None], valid * np.uint8(255)])
        return cut(rgba, (corners_px - low) * shape / (high - low), size_px)

    def _sample(self, dtype: str, grey: bool) -> Tones:
        """Sheets of one type share their tones, or they would show seams."""
        alike = [sheet for sheet in self.sheets if (sheet.dtype, sheet.grey) == (dtype, grey)]
        side_px = max(round(SAMPLED_SIDE_PX / len(alike) ** 0.5), 32)
        return Tones.of(np.concatenate([bands.sample_values(self._open(sheet), side_px) for sheet in alike]), grey)

    def _resolution(self, sheet: Sheet) -> float:
        centre_m, *steps_m = self.from_lonlat(sheet.pixels_to_lonlat(sheet.size_px / 2 + np.eye(3, 2, -1)))
        m_per_px = float(np.sqrt(abs(np.linalg.det(steps_m - centre_m))))
        if not m_per_px >= MIN_M_PER_PX:
            raise sheet.mislabelled()
        return m_per_px


def _sheets(maps: Sequence[StrPath]) -> list[Sheet]:
    """A folder or an archive may also hold pictures that are no sheets, such as previews."""
    sheets, unplaced = [], []
    for source in find_sources(maps):
        try:
            sheets.append(Sheet(source))
        except NoGeoreference as error:
            if source.named:
                raise
            unplaced.append((source, error))
    if not sheets:
        raise unplaced[0][1] if unplaced else UsageError("Give a map.")
    if unplaced:
        warn(f"These have no georeference, and are left out of the map: {listing(source for source, _ in unplaced)}")
    return sheets


def _filled_in(rgba: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Colours are already weighted by their alpha, so two sheets that meet add up along their seam."""
    share = np.minimum((255 - rgba[..., 3:]) / np.maximum(below[..., 3:], np.float32(1)), 1)
    joined = rgba + share * below
    # Sheets that were resampled apart do not meet exactly.
    on_seam = (rgba[..., 3:] > 0) & (below[..., 3:] > 0)
    return (joined * np.where(on_seam, 255 / joined[..., 3:].clip(1), 1)).round().clip(0, 255).astype(np.uint8)
