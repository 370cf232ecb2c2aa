"""A drone photo, and what its EXIF and XMP say about the camera."""

import math
import re
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags

from cvgl.utils.files import StrPath
from cvgl.utils.images import open_image, read_rgb

WORKING_PX = 1000  # on the longer side
FILM_DIAGONAL_MM = math.hypot(36, 24)
RELATIVE_ALTITUDE = re.compile(rb"RelativeAltitude(?:=\"|>)([-+]?\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class Photo:
    """It holds no position, so nothing that searches can see one."""

    rgb: np.ndarray  # upright, and at most WORKING_PX a side
    focal_px: float | None
    height_m: float | None  # above the take-off point

    @property
    def size_px(self) -> np.ndarray:
        return np.array(self.rgb.shape[1::-1])

    @property
    def m_per_px(self) -> float | None:
        """On level ground straight below."""
        return self.height_m / self.focal_px if self.height_m and self.focal_px else None


def read_photo(path: StrPath) -> tuple[Photo, tuple[float, float] | None]:
    """The photo, and apart from it its own GPS (lon, lat), if it has one."""
    with open_image(path) as image:
        exif = image.getexif()
        camera, gps = exif.get_ifd(ExifTags.IFD.Exif), exif.get_ifd(ExifTags.IFD.GPSInfo)
        altitude = RELATIVE_ALTITUDE.search(image.info.get("xmp", b""))
        image.draft(None, (WORKING_PX, WORKING_PX))
        rgb = read_rgb(image)
    if (scale := WORKING_PX / max(rgb.shape)) < 1:
        rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    # The equivalent focal length refers to the whole sensor, and wide formats are crops of a 4:3 one.
    long_px, short_px = max(rgb.shape[:2]), min(rgb.shape[:2])
    diagonal_px = math.hypot(long_px, 0.75 * long_px if long_px > 1.6 * short_px else short_px)
    focal_mm = camera.get(ExifTags.Base.FocalLengthIn35mmFilm)
    focal_px = float(focal_mm) / FILM_DIAGONAL_MM * diagonal_px if focal_mm else None
    height_m = float(altitude[1]) if altitude and float(altitude[1]) > 1 else None
    return Photo(rgb, focal_px, height_m), _lonlat_deg(gps)


def _lonlat_deg(gps: dict[int, Any]) -> tuple[float, float] | None:
    def degrees(name: str, negative: str) -> float:
        whole, minutes, seconds = map(float, gps[ExifTags.GPS[name]])
        return (whole + minutes / 60 + seconds / 3600) * (-1 if gps[ExifTags.GPS[f"{name}Ref"]] == negative else 1)

    try:
        lon, lat = degrees("GPSLongitude", "W"), degrees("GPSLatitude", "S")
    except (KeyError, ValueError, TypeError):
        return None
    return (lon, lat) if math.isfinite(lon + lat) and (lon or lat) else None  # cameras without a fix write zeros
