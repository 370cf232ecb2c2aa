"""Images of any common kind, as upright 8-bit RGB arrays."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageOps

from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath
from cvgl.utils.hashes import read_bytes

ImageSource = StrPath | Image.Image | np.ndarray
Size = tuple[int, int]  # height and width, in pixels
Resampling = Literal["bicubic", "bilinear", "area"]

DECODING_REVISION = 1  # raise it when some file comes to give other pixels
MAX_PIXELS = 120_000_000
SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")

# Pillow's warning starts below cvgl's own limit, which is a refusal.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def open_image(path: StrPath) -> Iterator[Image.Image]:
    """Open a file so that a failure to decode it, then or later, names the file."""
    try:
        with Image.open(io.BytesIO(read_bytes(path))) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels")
            yield image
    except UsageError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UsageError(f"Cannot read the image {path}: {error}. Replace the file.") from None


def read_rgb(source: ImageSource, needed_px: int | None = None) -> np.ndarray:
    """(H, W, 3) uint8. A JPEG over eight times `needed_px` on both sides is decoded at a reduced size."""
    if isinstance(source, np.ndarray):
        if source.dtype not in (np.uint8, np.uint16) or source.shape[2:] not in ((), (3,), (4,)):
            raise UsageError(
                f"An image array must be uint8 or uint16, (H, W) or (H, W, 3); got {source.dtype} {source.shape}."
            )
        pixels = (source >> 8).astype(np.uint8) if source.dtype == np.uint16 else source
        return np.dstack([pixels] * 3) if pixels.ndim == 2 else np.ascontiguousarray(pixels[..., :3])
    if isinstance(source, Image.Image):
        if source.mode == "F":
            raise UsageError("floating-point pixels have no set range; save them as 8 or 16 bits")
        image = ImageOps.exif_transpose(source)
        if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits at 255
            return read_rgb(np.asarray(image).clip(0, 65535).astype(np.uint16))
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))
    with open_image(source) as file:
        if needed_px:
            file.draft(None, (4 * needed_px, 4 * needed_px))
        return read_rgb(file)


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


def is_deep(path: StrPath) -> bool:
    return False
