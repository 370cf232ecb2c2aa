"""Degradations applied at evaluation. Most act on the images as stored, so that every method sees the same."""

import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from cvgl.inference.weather import STEPS, in_weather
from cvgl.utils.errors import UsageError, unknown
from cvgl.utils.images import ImageSource, Resampling, Size, load_resized, read_rgb, resize


def _shift(rgb: np.ndarray, pixels: float, border: int) -> np.ndarray:
    width = rgb.shape[1]
    if pixels >= width:
        raise UsageError(f"A shift of {pixels:g} px leaves nothing of an image {width} px wide.")
    return cv2.copyMakeBorder(rgb, 0, 0, round(pixels), 0, border)[:, :width]


def _occlude(rgb: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    hidden = rng.permutation(100).reshape(10, 10) < round(100 * share)
    mask = cv2.resize(hidden.astype(np.uint8), rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return rgb * (1 - mask[..., None])


def _relight(rgb: np.ndarray, level: float) -> np.ndarray:
    return cv2.convertScaleAbs(rgb, alpha=1 - abs(2 * level - 1), beta=255 * max(2 * level - 1, 0))


def _coarsen(rgb: np.ndarray, scale: float) -> np.ndarray:
    size = rgb.shape[1::-1]
    small = cv2.resize(rgb, [max(round(side * scale), 1) for side in size], interpolation=cv2.INTER_AREA)
    return cv2.resize(small, size, interpolation=cv2.INTER_LINEAR)


def _narrow(panorama: np.ndarray, degrees: float, rng: np.random.Generator) -> np.ndarray:
    width = panorama.shape[1]
    return np.roll(panorama, int(rng.random() * width), axis=1)[:, : max(int(width * degrees / 360), 1)]


class Kind(NamedTuple):
    apply: Callable[..., np.ndarray]  # to an image and an amount
    amounts: tuple[float, float] | Collection[str]  # the least and the most, or their names
    views: tuple[str, ...] = ()  # that it degrades; by default all but the satellite's
    on_input: bool = False  # it acts after resizing, in pixels of the network's input
    draws: bool = False  # it also takes a generator, seeded by the image as stored


KINDS = {
    "black-pad": Kind(partial(_shift, border=cv2.BORDER_CONSTANT), (0, 4096), on_input=True),
    "flip-pad": Kind(partial(_shift, border=cv2.BORDER_REFLECT), (0, 4096), on_input=True),
    "black-pad-file": Kind(partial(_shift, border=cv2.BORDER_CONSTANT), (0, 4096)),
    "flip-pad-file": Kind(partial(_shift, border=cv2.BORDER_REFLECT), (0, 4096)),
    "blur": Kind(lambda rgb, px: cv2.blur(rgb, (round(px), 1)), (1, 4096)),
    "occlusion": Kind(_occlude, (0, 1), draws=True),
    "illumination": Kind(_relight, (0, 1)),
    "map-resolution": Kind(_coarsen, (0.01, 1), ("satellite",)),
    "fov": Kind(_narrow, (1, 360), ("ground",), on_input=True, draws=True),
    "weather": Kind(in_weather, list(STEPS), ("drone", "ground"), draws=True),
}


@dataclass(frozen=True)
class Perturbation:
    name: str
    amount: float | str

    @classmethod
    def parse(cls, text: str) -> "Perturbation":
        name, _, written = text.partition(":")
        if name not in KINDS:
            raise unknown("perturbation", name, [*KINDS, *(f"weather:{condition}" for condition in STEPS)])
        if not isinstance(amounts := KINDS[name].amounts, tuple):
            if written not in amounts:
                raise unknown(name, written, amounts)
            return cls(name, written)
        with suppress(ValueError):
            if amounts[0] <= float(written) <= amounts[1]:
                return cls(name, float(written))
        raise UsageError(f"Write {name}:AMOUNT, with an amount from {amounts[0]} to {amounts[1]}; got '{text}'.")

    @property
    def views(self) -> tuple[str, ...]:
        return KINDS[self.name].views

    def __call__(self, rgb: np.ndarray, stored: np.ndarray | None = None) -> np.ndarray:
        kind = KINDS[self.name]
        rng = [np.random.default_rng(zlib.crc32((rgb if stored is None else stored).tobytes()))] if kind.draws else []
        return np.ascontiguousarray(kind.apply(rgb, self.amount, *rng))

    def load(self, source: ImageSource, size_px: Size, resampling: Resampling) -> np.ndarray:
        """The degraded image, at a network's input size."""
        kind = KINDS[self.name]
        if kind.on_input:
            return self(load_resized(source, size_px, resampling), read_rgb(source) if kind.draws else None)
        return resize(self(read_rgb(source)), size_px, resampling)

    def __str__(self) -> str:
        return f"{self.name}:{self.amount if isinstance(self.amount, str) else format(self.amount, 'g')}"


def for_view(perturbation: Perturbation | None, view: str) -> Perturbation | None:
    """Maps count as the `satellite` view."""
    if perturbation is None or perturbation.amount == "normal":
        return None
    return perturbation if (view in perturbation.views if perturbation.views else view != "satellite") else None
