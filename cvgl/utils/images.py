"""The one reader of images: any common kind, as an upright 8-bit RGB array."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image
from pillow_heif import register_heif_opener

from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath
from cvgl.utils.hashes import read_bytes
from cvgl.utils.tags import Tags
from cvgl.utils.tones import Tones

ImageSource = StrPath | Image.Image | np.ndarray
Size = tuple[int, int]  # height and width, in pixels
Resampling = Literal["bicubic", "bilinear", "area"]

DECODING_REVISION = 2  # raise it when some file comes to give other pixels
MAX_PIXELS = 120_000_000
MAX_BYTES = 2**31
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".heic", ".heif", ".avif", ".jp2")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
JPEG_2000_START = b"\0\0\0\x0cjP  "
# By EXIF's Orientation: whether to mirror left to right, and then how many quarter turns anticlockwise.
UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}

register_heif_opener()
# Pillow's warning starts below cvgl's own limit, which is a refusal.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_rgb(source: ImageSource, needed_px: int | None = None) -> np.ndarray:
    """(H, W, 3) uint8. A JPEG over eight times `needed_px` on both sides is decoded at a reduced size."""
    if isinstance(source, np.ndarray):
        if source.dtype not in (np.uint8, np.uint16) or source.shape[2:] not in ((), (3,), (4,)):
            raise UsageError(
                f"An image array must be uint8 or uint16, (H, W) or (H, W, 3); got {source.dtype} {source.shape}."
            )
        return _from_array(source)
    if isinstance(source, Image.Image):
        return _from_pillow(source)[0]
    return read_tagged(source, needed_px and 4 * needed_px)[0]


def read_tagged(path: StrPath, least_px: int | None = None) -> tuple[np.ndarray, Tags]:
    """A file's pixels and tags. A JPEG may be decoded at a reduced size, but with no side under `least_px`."""
    with _naming(path):
        if (size := os.stat(path).st_size) > MAX_BYTES:  # noqa: PTH116
            raise ValueError(f"its {size:,} bytes are over the limit of {MAX_BYTES:,}")
        contents = read_bytes(path)
        if _is_for_gdal(contents):
            return _from_gdal(contents)
        with Image.open(io.BytesIO(contents)) as image:
            _check_size(image.width, image.height)
            if least_px:
                image.draft(None, (least_px, least_px))
            return _from_pillow(image)


def is_deep(path: StrPath) -> bool:
    """Whether a file has more than 8 bits to a band."""
    with _naming(path), Path(path).open("rb") as stream:
        if not _is_for_gdal(stream.read(32)):
            return False
        import rasterio

        from cvgl.utils import bands

        with rasterio.open(path) as file:
            return bands.is_deep(file)


def image_files(folder: Path) -> list[str]:
    """Without hidden files, such as those that macOS leaves."""
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        return sorted(e.path for e in entries if e.name.lower().endswith(SUFFIXES) and e.name[0] != ".")


def resize(rgb: np.ndarray, size_px: int | Size, resampling: Resampling = "area") -> np.ndarray:
    """Squash to a square or to (height, width), with the library that the reference evaluators use for each filter."""
    height, width = (size_px, size_px) if isinstance(size_px, int) else size_px
    if rgb.shape[:2] == (height, width):
        return rgb
    if resampling == "bicubic":
        return np.array(Image.fromarray(rgb).resize((width, height), Image.Resampling.BICUBIC))
    flag = cv2.INTER_AREA if resampling == "area" else cv2.INTER_LINEAR
    return cv2.resize(rgb, (width, height), interpolation=flag)


def load_resized(source: ImageSource, size_px: Size, resampling: Resampling = "area") -> np.ndarray:
    # OpenCV's bilinear filter does not antialias, so a reduced decoding would change what it gives.
    return resize(read_rgb(source, None if resampling == "bilinear" else max(size_px)), size_px, resampling)


@contextmanager
def _naming(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # the decoders share no base class
        cause = (
            "it is in no known format" if isinstance(error, Image.UnidentifiedImageError) else error.__cause__ or error
        )
        raise UsageError(f"Cannot read the image {path}: {cause}. Replace the file.") from None


def _is_for_gdal(start: bytes) -> bool:
    """Pillow has neither extra bands nor colour beyond 8 bits, which these formats can hold."""
    deep_png = start.startswith(b"\x89PNG") and start[24:25] == b"\x10"
    return deep_png or start.startswith((*TIFF_STARTS, JPEG_2000_START))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def _from_array(pixels: np.ndarray) -> np.ndarray:
    pixels = pixels[..., :3] if pixels.ndim == 3 else pixels
    if pixels.dtype != np.uint8:
        pixels = Tones.of(pixels, grey=pixels.ndim == 2)(pixels)
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else np.ascontiguousarray(pixels)


def _from_pillow(image: Image.Image) -> tuple[np.ndarray, Tags]:
    image.load()
    tags = Tags(image.getexif, image.info.get("xmp"))
    as_it_is = image.mode in ("RGB", "F") or image.mode.startswith("I")  # conversion would clip deep pixels at 255
    return _upright(_from_array(np.array(image if as_it_is else image.convert("RGB"))), tags), tags


def _from_gdal(contents: bytes) -> tuple[np.ndarray, Tags]:
    from rasterio.io import MemoryFile

    from cvgl.utils import bands

    def read_exif() -> Image.Exif:
        if not contents.startswith(TIFF_STARTS[:2]):
            return Image.open(io.BytesIO(contents)).getexif()
        exif = Image.Exif()
        exif.load_from_fp(io.BytesIO(contents))
        return exif

    with MemoryFile(contents) as memory, memory.open() as file:
        _check_size(file.width, file.height)
        grey = len(bands.colour_bands(file)) == 1
        tones = Tones.of(bands.sample_values(file, 1024), grey) if bands.is_deep(file) else None
        rgb, _ = bands.read_colours(file, tones)
    tags = Tags(read_exif)
    return _upright(rgb, tags), tags


def _upright(rgb: np.ndarray, tags: Tags) -> np.ndarray:
    mirrored, turns = UPRIGHT.get(round(tags.number("Orientation") or 1), (False, 0))
    return np.ascontiguousarray(np.rot90(rgb[:, ::-1] if mirrored else rgb, turns))
