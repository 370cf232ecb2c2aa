"""The ten conditions under which papers test University-1652's drone views. Values run from 0 to 255."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

Step = Callable[[np.ndarray, Generator], np.ndarray]
"""From float32 RGB to the same."""

RAIN_GREY = 240
# Each colour space, and which of its channels is the brightness.
BRIGHTNESS = {"YCrCb": 0, "HSV": 2, "HLS": 1, "Lab": 0, "Luv": 0, "YUV": 0}


def _enlarged(grid: np.ndarray, like: np.ndarray) -> np.ndarray:
    return cv2.resize(grid.astype(np.float32), like.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _clouds(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Noise from 0 to 1, whose amplitude falls with the square of its frequency."""
    squared = np.fft.fftfreq(shape[0])[:, None] ** 2 + np.fft.rfftfreq(shape[1]) ** 2
    squared[0, 0] = np.inf
    field = np.fft.irfft2(np.exp(2j * np.pi * rng.random(squared.shape)) / squared, shape)
    return (field - field.min()) / max(np.ptp(field), 1e-9)


def _streaked(image: np.ndarray, length_px: float, tilt_deg: float, first_weight: float) -> np.ndarray:
    """Blurred along a line that is tilted from the vertical. Its weights run evenly to 1 - `first_weight`."""
    side = max(int(length_px), 3) | 1
    kernel = np.zeros((side, side), np.float32)
    kernel[:, side // 2] = np.linspace(first_weight, 1 - first_weight, side)
    line = cv2.warpAffine(kernel, cv2.getRotationMatrix2D((side // 2, side // 2), -tilt_deg, 1), (side, side))
    return cv2.filter2D(image, -1, line / line.sum())


def _specks(like: np.ndarray, rng: Generator, size: float, share: float, evenness: float) -> np.ndarray:
    shape = [max(int(side * (1 - size)), 1) for side in like.shape[:2]]
    lit, specks = rng.random(shape, np.float32) < share, np.zeros(shape, np.float32)
    specks[lit] = 255 * (0.5 + abs(rng.beta(0.5, 0.5, lit.sum()) - 0.5))
    patchiness = _enlarged(rng.beta(1, max(1 - evenness, 1e-3), (8, 8)), specks).clip(0, 1)
    return _enlarged(specks * patchiness, like).clip(0, 255)


def _fog(rgb: np.ndarray, rng: Generator) -> np.ndarray:
    grey = 225 + 45 * (2 * _clouds(rng, rgb.shape[:2]) - 1) + _enlarged(rng.normal(0, 2, (8, 8)), rgb)
    opacity = 0.5 * (1 + 0.9 * _enlarged(_clouds(rng, (10, 10)), rgb).clip(0, 1)) ** 0.9
    return rgb + opacity[..., None] * (grey.clip(0, 255).astype(np.float32)[..., None] - rgb)


def _rain(rgb: np.ndarray, rng: Generator, sizes: tuple[float, float]) -> np.ndarray:
    clear = np.ones(rgb.shape[:2], np.float32)
    for _ in range(rng.integers(1, 4)):
        specks = _specks(rgb, rng, rng.uniform(*sizes), rng.uniform(0.03, 0.14), rng.uniform(0.8, 1))
        streaks = _streaked(specks, rng.uniform(0.04, 0.06) * max(rgb.shape), rng.uniform(-15, 15), 1)
        clear *= 1 - (1.3 / 255 * streaks).clip(0, 1)
    return RAIN_GREY + clear[..., None] * (rgb - RAIN_GREY)


def _snow(rgb: np.ndarray, rng: Generator, sizes: tuple[float, float]) -> np.ndarray:
    for _ in range(rng.integers(1, 4)):
        specks = _specks(rgb, rng, rng.uniform(*sizes), rng.uniform(0.005, 0.075), rng.uniform(0.3, 0.9))
        speed, evenness = rng.uniform(0.007, 0.03), rng.uniform(0.4, 0.8)
        streaks = _streaked(cv2.GaussianBlur(specks, (0, 0), 0.5), speed * max(rgb.shape), rng.uniform(-30, 30), 1)
        flakes = (255 * (6 - 5 * evenness) * (streaks.clip(0) / 255) ** (3 - 2 * evenness))[..., None]
        rgb = np.maximum(rgb + (0.1 + 20 * speed) * flakes, (1 + 20 * speed) * flakes).clip(0, 255)
    return rgb


def _brightness(rgb: np.ndarray, rng: Generator, factor: float, offsets: tuple[float, float]) -> np.ndarray:
    space, offset = str(rng.choice(list(BRIGHTNESS))), rng.uniform(*offsets)
    converted, levels = cv2.cvtColor(_as_bytes(rgb), getattr(cv2, f"COLOR_RGB2{space}")), np.arange(256)
    levels = (levels * factor).clip(0, 255) + offset if rng.random() < 0.5 else (levels + offset).clip(0, 255) * factor
    converted[..., BRIGHTNESS[space]] = cv2.LUT(converted[..., BRIGHTNESS[space]], _as_bytes(levels))
    return cv2.cvtColor(converted, getattr(cv2, f"COLOR_{space}2RGB")).astype(np.float32)


def _dark(rgb: np.ndarray, rng: Generator) -> np.ndarray:
    return _brightness(np.minimum(rgb + 100, 255) / 2 + 0.1 * rgb, rng, 0.2, (-30, -15))


def _wind(rgb: np.ndarray, rng: Generator) -> np.ndarray:
    return _streaked(rgb, 15, rng.uniform(0, 360), rng.random())


def _as_bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).round().astype(np.uint8)


_RAIN_A, _RAIN_B, _RAIN_C = (partial(_rain, sizes=sizes) for sizes in ((0.05, 0.1), (0.1, 0.2), (0.05, 0.2)))
_SNOW_A, _SNOW_B, _SNOW_C = (partial(_snow, sizes=sizes) for sizes in ((0.5, 0.8), (0.6, 0.9), (0.5, 0.9)))
STEPS: dict[str, list[Step]] = {
    "normal": [],
    "fog": [_fog],
    "rain": [_RAIN_A, _RAIN_A, _RAIN_B, _RAIN_B, _RAIN_C],
    "snow": [_SNOW_A, _SNOW_A, _SNOW_B, _SNOW_B, _SNOW_C],
    "fog+rain": [_fog, _RAIN_C, _RAIN_C],
    "fog+snow": [_fog, _SNOW_C, _SNOW_C],
    "rain+snow": [_SNOW_A, _RAIN_A, _RAIN_B, _RAIN_C, _SNOW_B],
    "dark": [_dark],
    "over-exposure": [partial(_brightness, factor=1.6, offsets=(0, 30))],
    "wind": [_wind],
}


def in_weather(rgb: np.ndarray, condition: str, rng: Generator) -> np.ndarray:
    values = rgb.astype(np.float32)
    for step in STEPS[condition]:
        values = step(values, rng)
    return _as_bytes(values)
