"""An image's EXIF and XMP. Cameras and editors write them carelessly, so one that is odd counts as absent."""

import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from PIL import ExifTags, Image

warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(TiffImagePlugin|JpegImagePlugin|Image)$")


class Tags:
    def __init__(self, read_exif: Callable[[], Image.Exif], xmp: object = None) -> None:
        self.exif = Image.Exif()
        with suppress(Exception):  # Pillow's parser fails in many ways
            self.exif = read_exif()
        self._xmp = xmp

    def value(self, name: str) -> Any:
        """An EXIF or GPS tag, by Pillow's name for it."""
        if name in ExifTags.GPS.__members__:
            return self._directory(ExifTags.IFD.GPSInfo).get(ExifTags.GPS[name])
        with suppress(Exception):
            if (found := self.exif.get(ExifTags.Base[name])) is not None:
                return found
        return None if name == "Orientation" else self._directory(ExifTags.IFD.Exif).get(ExifTags.Base[name])

    def text(self, name: str) -> str:
        return _as_text(self.value(name)).strip("\0 ")

    def numbers(self, name: str) -> list[float]:
        """From EXIF, or else from XMP. Empty unless they are all finite."""
        value = self.value(name) if name in ExifTags.Base.__members__ or name in ExifTags.GPS.__members__ else None
        if isinstance(value, bytes) and len(value) == 1:
            value = value[0]
        if value is None and (found := re.search(rf"[:\s<]{name}\s*(?:=\s*[\"']|>)([^\"'<]*)", self.xmp)):
            value = found[1]
        if isinstance(value, str | bytes):
            value = _as_text(value).strip("\0 ").split()
        try:
            numbers = [_as_number(each) for each in (value if isinstance(value, tuple | list) else [value])]
        except (TypeError, ValueError, ZeroDivisionError):
            return []
        return numbers if all(map(math.isfinite, numbers)) else []

    def number(self, name: str) -> float | None:
        return next(iter(self.numbers(name)), None)

    @cached_property
    def xmp(self) -> str:
        with suppress(Exception):
            return _as_text(self._xmp or self.exif.get(ExifTags.Base.XMLPacket))
        return ""

    def _directory(self, which: int) -> dict[int, Any]:
        with suppress(Exception):
            return self.exif.get_ifd(which)
        return {}


def _as_text(value: object) -> str:
    if isinstance(value, tuple):
        return "".join(chr(part) if isinstance(part, int) else _as_text(part) for part in value)
    return value.decode("latin-1") if isinstance(value, bytes) else str(value or "")


def _as_number(value: Any) -> float:
    if isinstance(value, str) and "/" in value:
        numerator, denominator = value.split("/")
        return float(numerator) / float(denominator)
    return float(value)


def gps_of(tags: Tags) -> tuple[float, float] | None:
    def degrees(name: str, positive: str, negative: str) -> float:
        parts, side = tags.numbers(name), tags.text(f"{name}Ref").upper()[:1]
        if not parts or side not in (positive, negative):
            return math.nan
        size = sum(abs(part) / 60**power for power, part in enumerate(parts[:3]))
        return size if side == positive else -size

    lon, lat = degrees("GPSLongitude", "E", "W"), degrees("GPSLatitude", "N", "S")
    return (lon, lat) if abs(lon) <= 180 and abs(lat) <= 90 and (lon or lat) else None  # without a fix: zeros
