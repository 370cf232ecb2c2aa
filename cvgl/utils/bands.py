"""The colours of any raster that GDAL opens: a tile, a photo or a window of a map."""

import warnings
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import NotGeoreferencedWarning

from cvgl.utils.tones import Tones

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)  # a photo has no need of a georeference


def colour_bands(file: Any) -> list[int]:
    """Red, green and blue by their tags or names, or else the first three bands, or the only one."""
    for names in ([kind.name for kind in file.colorinterp], [(name or "").lower() for name in file.descriptions]):
        if {"red", "green", "blue"} <= set(names):
            return [names.index(colour) + 1 for colour in ("red", "green", "blue")]
    bands = [band for band, kind in enumerate(file.colorinterp, 1) if kind != ColorInterp.alpha]
    return bands[: 3 if len(bands) >= 3 else 1]


def is_deep(file: Any) -> bool:
    return file.dtypes[0] != "uint8" and file.colorinterp[0] != ColorInterp.palette


def sample_values(file: Any, side_px: int) -> np.ndarray:
    """Of pixels spread over the whole raster, without those that it declares empty."""
    shape = (min(side_px, file.height), min(side_px, file.width))
    return file.read(colour_bands(file), out_shape=shape, masked=True).compressed()


def read_colours(file: Any, tones: Tones | None, **window: Any) -> tuple[np.ndarray, np.ndarray]:
    """(H, W, 3) uint8, and where it has data. `tones` is needed if the file `is_deep`."""
    bands, indexed = colour_bands(file), file.colorinterp[0] == ColorInterp.palette
    window["resampling"] = Resampling.nearest if indexed else Resampling.average
    values, valid = file.read(bands, **window), file.read_masks(bands, **window).any(0)
    if indexed:
        values = np.array(list(file.colormap(1).values()), np.uint8)[values[0], :3].transpose(2, 0, 1)
    elif tones:
        valid &= tones.has_data(values).all(0)
        values = tones(values) * valid
    elif bits := file.tags(bands[0], "IMAGE_STRUCTURE").get("NBITS"):
        values = (values * (255 / (2 ** int(bits) - 1))).round().astype(np.uint8)
    return np.dstack([*np.broadcast_to(values, (3, *valid.shape))]), valid
