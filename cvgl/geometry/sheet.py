"""One georeferenced file, however it is delivered and placed: its pixels, and where each lies."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyproj
import rasterio
from numpy.typing import ArrayLike
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import CRSError, RasterioError
from rasterio.vrt import WarpedVRT

from cvgl.geometry.tiling import UNIT_SQUARE
from cvgl.utils import bands
from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath

SUFFIXES = (".tif", ".tiff", ".jp2", ".img", ".jpg", ".jpeg", ".png")
GDAL_CACHE_BYTES = 2**28  # GDAL's own default grows with the machine's memory
MAX_SHEETS = 10_000
AREA_OF_USE_MARGIN_DEG = 10
AFFINE_ENOUGH_PX = 0.5


@dataclass(frozen=True)
class Source:
    """A file, or a member of a zip archive."""

    path: Path
    member: str | None = None
    named: bool = True  # by the user, rather than found in a folder or an archive

    def __str__(self) -> str:
        return f"/vsizip/{{{self.path.absolute()}}}/{self.member}" if self.member else str(self.path)

    def sidecar(self, suffix: str) -> str | None:
        """The text of the file beside it that has that suffix, in either case."""
        for name in (suffix, suffix.upper()):
            file: Any = self.path.with_suffix(name)
            if self.member:
                file = zipfile.Path(self.path, str(PurePosixPath(self.member).with_suffix(name)))
            if file.is_file():
                return file.read_text(encoding="utf-8-sig", errors="replace")
        return None


def find_sources(maps: Sequence[StrPath]) -> list[Source]:
    """Folders and zip archives stand for the rasters in them."""
    sources = []
    for given in maps:
        name = re.sub(r"^(/vsizip/|zip://)", "", str(given))
        archive = re.fullmatch(r"\{?(.+\.zip)\}?(?:[/!]+(.*))?", name, re.IGNORECASE)
        if archive and not Path(archive[1]).is_dir():
            # A Path made of /vsizip//home/... has lost one of its slashes.
            file = Path(archive[1]) if Path(archive[1]).exists() or name == str(given) else Path("/", archive[1])
            found = [Source(file, archive[2])] if archive[2] else _in_archive(file)
        elif Path(name).is_dir():
            found = [Source(path, named=False) for path in sorted(Path(name).rglob("*")) if _is_raster(path.name)]
        else:
            found = [Source(Path(name))]
        if not found:
            raise UsageError(f"{given} holds no map: no file there ends in {', '.join(SUFFIXES)}.")
        sources += found
    if len(sources) > MAX_SHEETS:
        raise UsageError(f"The map has {len(sources):,} sheets, over the limit of {MAX_SHEETS:,}.")
    return list(dict.fromkeys(sources))


def _in_archive(file: Path) -> list[Source]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = sorted(archive.namelist())
    except (OSError, zipfile.BadZipFile) as error:
        raise UsageError(f"Cannot read the map {file}: {error}") from None
    return [Source(file, member, named=False) for member in members if _is_raster(PurePosixPath(member).name)]


def _is_raster(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not name.startswith(".")


class NoGeoreference(UsageError):
    pass


class Sheet:
    def __init__(self, source: Source) -> None:
        self.source = source
        with self.reading(), rasterio.open(str(source)) as file:
            crs = file.crs or file.gcps[1] or (4326 if file.rpcs else None) or source.sidecar(".prj")
            placed = not file.transform.is_identity or len(file.gcps[0]) >= 3 or file.rpcs
            self.crs = self._checked_crs(crs if placed else None)
            points = self._unwrapped(file.gcps[0])
            self.warped = self._needs_warping(file, points)
            if self.warped and [point.x for point in points] != [point.x for point in file.gcps[0]]:
                raise UsageError(
                    f"The control points of {source} lie across 180 degrees. Warp it to UTM with gdalwarp."
                )
            self.files = [str(source.path)] if source.member else file.files
        with self.reading():
            file = self.open()
            self.transform = rasterio.transform.from_gcps(points) if file.transform.is_identity else file.transform
            self.size_px = np.array([file.width, file.height])
            self.deep, self.grey = bands.is_deep(file), len(bands.colour_bands(file)) == 1
            self.dtype = file.dtypes[0]
            file.close()
        assert self.crs.ellipsoid is not None
        self.radii_m: dict[str, Any] = {
            "a": self.crs.ellipsoid.semi_major_metre,
            "b": self.crs.ellipsoid.semi_minor_metre,
        }
        on_earth = abs(self.radii_m["a"] - 6.375e6) < 1e4
        # Longitudes run on past 180 degrees, so that a map may lie across that meridian.
        geodetic = 4326 if on_earth else self.crs.geodetic_crs
        self._geodetic = pyproj.Transformer.from_crs(self.crs, geodetic, always_xy=True, force_over=True)
        lonlat_deg = self.pixels_to_lonlat(np.vstack([[0.5, 0.5], UNIT_SQUARE]) * self.size_px)
        self.centre_deg, self.corners_deg = lonlat_deg[0], lonlat_deg[1:]
        if not (abs(lonlat_deg) <= (361, 90.001)).all() or not _in_area_of_use(self.crs, *self.centre_deg):
            raise self.mislabelled()

    def open(self) -> Any:
        file = rasterio.open(str(self.source))
        if not self.warped:
            return file
        masked = file.nodata is not None or ColorInterp.alpha in file.colorinterp
        resampling = Resampling.nearest if file.colorinterp[0] == ColorInterp.palette else Resampling.bilinear
        crs = self.crs.to_wkt()
        return WarpedVRT(file, src_crs=crs, crs=crs, add_alpha=not masked, resampling=resampling)

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
                yield
        except (RasterioError, CRSError, UnicodeError) as error:
            raise UsageError(f"Cannot read the map {self.source}: {error.__cause__ or error}") from None

    def mislabelled(self) -> UsageError:
        low, high = _apply(self.transform, np.array([[0, self.size_px[1]], [self.size_px[0], 0]])).tolist()
        return UsageError(
            f"{self.source} covers {(*low, *high)}, which is impossible in its declared coordinate system "
            f"({self.crs.name}). Its system is probably mislabelled; set the true one with gdal_edit -a_srs."
        )

    def crs_to_lonlat(self, easting_northing: ArrayLike) -> np.ndarray:
        return np.stack(self._geodetic.transform(*np.asarray(easting_northing, float).T), axis=-1)

    def pixels_to_lonlat(self, pixels: np.ndarray) -> np.ndarray:
        return self.crs_to_lonlat(_apply(self.transform, pixels))

    def lonlat_to_pixels(self, lonlat_deg: np.ndarray) -> np.ndarray:
        lon, lat = lonlat_deg.T
        lon = self.centre_deg[0] + (lon - self.centre_deg[0] + 180) % 360 - 180
        return _apply(~self.transform, np.stack(self._geodetic.transform(lon, lat, direction="INVERSE"), axis=-1))

    def _unwrapped(self, points: list[GroundControlPoint]) -> list[GroundControlPoint]:
        """Control points on both sides of the 180th meridian, with longitudes that run on past it."""
        lon_deg = np.array([point.x for point in points])
        if points and self.crs.is_geographic and np.ptp(lon_deg) > 340 and 0 < np.ptp(lon_deg % 360) < 20:
            return [GroundControlPoint(point.row, point.col, point.x % 360, point.y) for point in points]
        return points

    @staticmethod
    def _needs_warping(file: Any, points: list[GroundControlPoint]) -> bool:
        """Whether it is placed by something that no affine transform can stand in for."""
        if not file.transform.is_identity or len(points) < 3:
            return file.transform.is_identity and bool(file.rpcs)
        fitted = rasterio.transform.from_gcps(points)
        if fitted.is_degenerate:
            return True
        found_px = _apply(~fitted, np.array([(point.x, point.y) for point in points]))
        return bool(abs(found_px - [(point.col, point.row) for point in points]).max() > AFFINE_ENOUGH_PX)

    def _checked_crs(self, given: Any) -> pyproj.CRS:
        try:
            crs = pyproj.CRS(given) if given else None
        except pyproj.exceptions.CRSError as error:
            raise UsageError(f"Cannot read the coordinate system of {self.source}: {error}") from None
        if crs is None or crs.ellipsoid is None:
            raise NoGeoreference(
                f"{self.source} has no georeference. It needs a coordinate system, in the file or in a .prj beside "
                "it, and a geotransform, a world file or control points. Export it as a GeoTIFF."
            )
        return crs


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
