"""A GeoTIFF on any body and in any coordinate system, read in windows and measured in local metres."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import rasterio
from numpy.typing import ArrayLike
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from cvgl.geometry.tiling import UNIT_SQUARE, cut, tile_corners
from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath

GDAL_CACHE_BYTES = 2**28  # GDAL's own default grows with the machine's memory
MIN_M_PER_PX = 1e-3
AREA_OF_USE_MARGIN_DEG = 10


class Raster:
    """Local metres are x north and y east of the map's centre, in an azimuthal equidistant projection."""

    def __init__(self, path: StrPath) -> None:
        self.path, self._lock = Path(path), threading.Lock()
        with self._reading(), warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            self.file = rasterio.open(self.path)
        crs = pyproj.CRS(self.file.crs) if self.file.crs else None
        if crs is None or crs.ellipsoid is None or self.file.transform.is_identity:
            raise UsageError(
                f"{path} has no georeference: it needs a coordinate system and a geotransform. "
                "Export it as a GeoTIFF, or add them with gdal_translate or gdalwarp."
            )
        radii_m: dict[str, Any] = {"a": crs.ellipsoid.semi_major_metre, "b": crs.ellipsoid.semi_minor_metre}
        on_earth = abs(radii_m["a"] - 6.375e6) < 1e4
        self._geodetic = pyproj.Transformer.from_crs(crs, 4326 if on_earth else crs.geodetic_crs, always_xy=True)
        self.size_px = np.array([self.file.width, self.file.height])
        impossible = UsageError(
            f"{path} covers {tuple(self.file.bounds)}, which is impossible in its declared coordinate system "
            f"({crs.name}). Its system is probably mislabelled; set the true one with gdal_edit -a_srs."
        )
        lonlat_deg = self._pixels_to_lonlat(np.vstack([[0.5, 0.5], UNIT_SQUARE]) * self.size_px)
        if not (abs(lonlat_deg) <= (361, 90.001)).all() or not _in_area_of_use(crs, *lonlat_deg[0]):
            raise impossible
        self._centre_lon_deg, centre_lat_deg = lonlat_deg[0].tolist()
        self._local = pyproj.Proj(proj="aeqd", lon_0=self._centre_lon_deg, lat_0=centre_lat_deg, **radii_m)
        self.corners_m = self.from_lonlat(lonlat_deg[1:])
        steps_m = self.from_lonlat(self._pixels_to_lonlat(self.size_px / 2 + np.eye(2)))
        self.m_per_px = float(np.sqrt(abs(np.linalg.det(steps_m))))
        if not self.m_per_px >= MIN_M_PER_PX:
            raise impossible

    def from_lonlat(self, lonlat_deg: ArrayLike) -> np.ndarray:
        return np.stack(self._local(*np.asarray(lonlat_deg, float).T)[::-1], axis=-1)

    def to_lonlat(self, xy_m: ArrayLike) -> np.ndarray:
        north_m, east_m = np.asarray(xy_m, float).T
        return np.stack(self._local(east_m, north_m, inverse=True), axis=-1)

    def crs_to_lonlat(self, easting_northing: ArrayLike) -> np.ndarray:
        return np.stack(self._geodetic.transform(*np.asarray(easting_northing, float).T), axis=-1)

    def to_pixels(self, xy_m: ArrayLike) -> np.ndarray:
        lon, lat = self.to_lonlat(xy_m).T
        if self.file.crs.is_geographic:  # longitudes may run from 0 to 360
            lon = self._centre_lon_deg + (lon - self._centre_lon_deg + 180) % 360 - 180
        return _apply(~self.file.transform, np.stack(self._geodetic.transform(lon, lat, direction="INVERSE"), axis=-1))

    def north_azimuth_rad(self, xy_m: ArrayLike) -> np.ndarray:
        """The angle from local x to true north, clockwise. It grows fast near a pole."""
        step_m = np.asarray(xy_m) - self.from_lonlat(self.to_lonlat(xy_m) - (0, 1e-6))
        return np.arctan2(step_m[..., 1], step_m[..., 0])

    def view(self, centre_m: ArrayLike, side_m: float, size_px: int) -> np.ndarray:
        """A north-up RGBA square. Alpha is 0, and the colour black, where the map has no data."""
        corners_px = self.to_pixels(tile_corners(centre_m, side_m))
        shrink = max(side_m / size_px / self.m_per_px, 1)
        low = np.clip(np.floor(corners_px.min(0) - shrink), 0, self.size_px).astype(int)
        high = np.clip(np.ceil(corners_px.max(0) + shrink), 0, self.size_px).astype(int)
        if (high <= low).any():
            return np.zeros((size_px, size_px, 4), np.uint8)
        shape = np.maximum(np.round((high - low) / shrink), 1).astype(int)
        rgba = self._read(Window(*low, *(high - low)), (shape[1], shape[0]))
        return cut(rgba, (corners_px - low) * shape / (high - low), size_px)

    def _pixels_to_lonlat(self, pixels: np.ndarray) -> np.ndarray:
        return self.crs_to_lonlat(_apply(self.file.transform, pixels))

    def _read(self, window: Window, shape: tuple[int, int]) -> np.ndarray:
        stretch = self._stretch
        indexed = self.file.colorinterp[0] == ColorInterp.palette
        resampling = Resampling.nearest if indexed else Resampling.average
        with self._reading():
            bands = self.file.read(self._bands, window=window, out_shape=shape, resampling=resampling)
            valid = (self.file.read_masks(self._bands, window=window, out_shape=shape) > 0).any(0)
            if indexed:
                bands = np.array(list(self.file.colormap(1).values()), np.uint8)[bands[0], :3].transpose(2, 0, 1)
        if stretch:
            valid &= np.isfinite(bands).all(0)
            bands = np.interp(np.nan_to_num(bands), stretch, (0, 255)).round().astype(np.uint8)
        return np.dstack([*np.broadcast_to(bands * valid, (3, *shape)), valid * np.uint8(255)])

    @cached_property
    def _bands(self) -> list[int]:
        kinds, colours = self.file.colorinterp, (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
        if all(colour in kinds for colour in colours):
            return [kinds.index(colour) + 1 for colour in colours]
        bands = [band for band, kind in enumerate(kinds, 1) if kind != ColorInterp.alpha]
        return bands[: 3 if len(bands) >= 3 else 1]

    @cached_property
    def _stretch(self) -> tuple[float, float] | None:
        """The values shown as black and white. Deeper pixels seldom use their type's range."""
        if self.file.dtypes[0] == "uint8":
            return None
        with self._reading():
            sample = self.file.read(self._bands, out_shape=(512, 512), masked=True).compressed()
        sample = sample[np.isfinite(sample)]
        low, high = np.percentile(sample, (0.1, 99.9)) if sample.size else (0, 1)
        return float(low), float(high)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock, rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
                yield
        except RasterioError as error:
            raise UsageError(f"Cannot read the map {self.path}: {error.__cause__ or error}") from None


def _apply(transform: rasterio.Affine, points: np.ndarray) -> np.ndarray:
    a, b, c, d, e, f = transform[:6]
    return points @ [[a, d], [b, e]] + (c, f)


def _in_area_of_use(crs: pyproj.CRS, lon_deg: float, lat_deg: float) -> bool:
    if crs.is_geographic or not (code := crs.to_epsg()) or not (area := pyproj.CRS(code).area_of_use):
        return True
    margin = AREA_OF_USE_MARGIN_DEG
    span_deg = (area.east - area.west) % 360 or 360
    along = (lon_deg - area.west + margin) % 360 <= span_deg + 2 * margin
    return along and area.south - margin <= lat_deg <= area.north + margin
