"""Degradations applied at evaluation. Most act on the images as stored, so that every method sees the same."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from cvgl.utils.errors import UsageError, unknown
from cvgl.utils.images import ImageSource, Resampling, Size, load_resized, read_rgb, resize


def _shift(rgb: np.ndarray, pixels: float, border: int) -> np.ndarray:
    width = rgb.shape[1]
    if pixels >= width:
        raise UsageError(f"A shift of {pixels:g} px leaves nothing of an image {width} px wide.")
    return cv2.copyMakeBorder(rgb, 0, 0, round(pixels), 0, border)[:, :width]


def _occlude(rgb: np.ndarray, share: float) -> np.ndarray:
    rng = np.random.default_rng(zlib.crc32(rgb.tobytes()))
    hidden = rng.permutation(100).reshape(10, 10) < round(100 * share)
    mask = cv2.resize(hidden.astype(np.uint8), rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return rgb * (1 - mask[..., None])


def _relight(rgb: np.ndarray, level: float) -> np.ndarray:
    return cv2.convertScaleAbs(rgb, alpha=1 - abs(2 * level - 1), beta=255 * max(2 * level - 1, 0))


def _coarsen(rgb: np.ndarray, scale: float) -> np.ndarray:
    size = rgb.shape[1::-1]
    small = cv2.resize(rgb, [max(round(side * scale), 1) for side in size], interpolation=cv2.INTER_AREA)
    return cv2.resize(small, size, interpolation=cv2.INTER_LINEAR)


class Kind(NamedTuple):
    apply: Callable[[np.ndarray, float], np.ndarray]
    least: float
    most: float
    overhead: bool = False
    on_input: bool = False  # it acts after resizing, in pixels of the network's input


KINDS = {
    "black-pad": Kind(partial(_shift, border=cv2.BORDER_CONSTANT), 0, 4096, on_input=True),
    "flip-pad": Kind(partial(_shift, border=cv2.BORDER_REFLECT), 0, 4096, on_input=True),
    "black-pad-file": Kind(partial(_shift, border=cv2.BORDER_CONSTANT), 0, 4096),
    "flip-pad-file": Kind(partial(_shift, border=cv2.BORDER_REFLECT), 0, 4096),
    "blur": Kind(lambda rgb, px: cv2.blur(rgb, (round(px), 1)), 1, 4096),
    "occlusion": Kind(_occlude, 0, 1),
    "illumination": Kind(_relight, 0, 1),
    "map-resolution": Kind(_coarsen, 0.01, 1, overhead=True),
}


@dataclass(frozen=True)
class Perturbation:
    name: str
    amount: float

    @classmethod
    def parse(cls, text: str) -> "Perturbation":
        name, _, number = text.partition(":")
        if name not in KINDS:
            raise unknown("perturbation", name, KINDS)
        try:
            amount = float(number)
        except ValueError:
            amount = math.nan
        kind = KINDS[name]
        if not kind.least <= amount <= kind.most:
            raise UsageError(f"Write {name}:AMOUNT, with an amount from {kind.least} to {kind.most}; got '{text}'.")
        return cls(name, amount)

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(KINDS[self.name].apply(rgb, self.amount))

    def load(self, source: ImageSource, size_px: Size, resampling: Resampling) -> np.ndarray:
        """The degraded image, at a network's input size."""
        if KINDS[self.name].on_input:
            return self(load_resized(source, size_px, resampling))
        return resize(self(read_rgb(source)), size_px, resampling)

    def __str__(self) -> str:
        return f"{self.name}:{self.amount:g}"


def for_view(perturbation: Perturbation | None, view: str) -> Perturbation | None:
    """A perturbation degrades either the `satellite` view, maps included, or all the others."""
    return perturbation if perturbation and KINDS[perturbation.name].overhead == (view == "satellite") else None
