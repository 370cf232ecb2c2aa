"""A drone photo, and what its EXIF and XMP say about the camera."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath
from cvgl.utils.images import SUFFIXES, image_files, read_tagged
from cvgl.utils.tags import Tags, gps_of

WORKING_PX = 1000  # on the longer side
FILM_DIAGONAL_MM = math.hypot(36, 24)


@dataclass(frozen=True)
class Photo:
    """It holds no position, so nothing that searches can see one."""

    rgb: np.ndarray  # upright, and at most WORKING_PX a side
    focal_px: float | None = None
    height_m: float | None = None  # above the take-off point

    @property
    def size_px(self) -> np.ndarray:
        return np.array(self.rgb.shape[1::-1])

    @property
    def m_per_px(self) -> float | None:
        """On level ground straight below."""
        return self.height_m / self.focal_px if self.height_m and self.focal_px else None


def photo_files(given: Sequence[StrPath]) -> list[str]:
    """A folder stands for the images in it, or if it has none, in the folders below it."""
    files = []
    for path in map(Path, given):
        if not path.is_dir():
            files.append(str(path))
            continue
        below = (folder for folder in path.rglob("*") if not folder.name.startswith((".", "__")))
        found = image_files(path) or [file for folder in sorted(below) for file in image_files(folder)]
        if not found:
            raise UsageError(f"{path} holds no photos: no file there ends in {', '.join(SUFFIXES)}.")
        files += found
    return files


def read_photo(path: StrPath) -> tuple[Photo, tuple[float, float] | None]:
    """The photo, and apart from it its own GPS (lon, lat), if it has one."""
    rgb, tags = read_tagged(path, WORKING_PX)
    rgb = at_working_size(rgb)
    height_m = tags.number("RelativeAltitude")
    return Photo(rgb, _focal_px(tags, *rgb.shape[:2]), height_m if height_m and height_m > 1 else None), gps_of(tags)


def at_working_size(rgb: np.ndarray) -> np.ndarray:
    scale = WORKING_PX / max(rgb.shape)
    return cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) if scale < 1 else rgb


def _focal_px(tags: Tags, *sides_px: int) -> float | None:
    focal_mm = tags.number("FocalLengthIn35mmFilm")
    if not focal_mm or not 5 <= focal_mm <= 5000:
        return None
    if tags.text("Make") != "Apple":  # whose equivalent focal length already has the zoom in it
        focal_mm *= max(tags.number("DigitalZoomRatio") or 1, 1)
    # The equivalent focal length refers to the whole sensor, and wide formats are crops of a 4:3 one.
    long_px, short_px = max(sides_px), min(sides_px)
    diagonal_px = math.hypot(long_px, 0.75 * long_px if long_px > 1.6 * short_px else short_px)
    return focal_mm / FILM_DIAGONAL_MM * diagonal_px
