"""From pixels of any depth to 8 bits. A file's type seldom says what range its values use, so the values must."""

import math
from dataclasses import dataclass

import numpy as np

USUAL_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**11 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
TAIL_PERCENT = 0.1
DARKEST = 1 / 3  # of white, for the bright tail; any darker, and white is brought down
NARROW_COLOUR, NARROW_GREY = 1 / 12, 1 / 4  # of white; a narrower range is stretched
MOST_FILLS = 4
MOST_SAMPLES = 2**20


@dataclass(frozen=True)
class Tones:
    black: float
    white: float
    least: float = -math.inf  # beyond these two, a value is a fill: it marks where there is no data
    most: float = math.inf

    @classmethod
    def of(cls, samples: np.ndarray, grey: bool) -> "Tones":
        """Counts that fill a usual depth keep their look. Others, as from a thermal camera, are stretched."""
        values = samples.ravel()[:: samples.size // MOST_SAMPLES + 1]
        values = np.sort(values[np.isfinite(values)]).astype(np.float64)
        if not values.size:
            return cls(0, 1)
        least, most = _between_fills(np.unique(values))
        values = values[(values > least) & (values < most)]
        low, high = np.percentile(values, (TAIL_PERCENT, 100 - TAIL_PERCENT))
        whole = samples.dtype.kind != "f"
        white = next((usual for usual in USUAL_WHITES[whole:] if usual >= values[-1]), math.inf)
        if 0 < high < DARKEST * white and not (whole and white == 255):
            white = 2 ** math.ceil(math.log2(high))
        signed = low < -0.05 * (high - low)
        if high > low and (signed or high - low < white * (NARROW_GREY if grey else NARROW_COLOUR)):
            return cls(low, high, least, most)
        return cls(0, white, least, most)

    def has_data(self, values: np.ndarray) -> np.ndarray:
        return (values > np.float64(self.least)) & (values < np.float64(self.most))  # which NaN is not

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Black where there is no data."""
        shifted = np.where(self.has_data(values), values.astype(np.float32), np.float32(self.black)) - self.black
        return (shifted * (255 / (self.white - self.black))).clip(0, 255).round().astype(np.uint8)


def _between_fills(levels: np.ndarray) -> tuple[float, float]:
    """A fill is a value at either end that stands far apart from all the real ones."""
    if len(levels) <= 4 * MOST_FILLS:  # so few levels all stand apart; only a type's extremes can be told
        ordinary = levels[(levels > -9999) & (levels < 65535)]
        if not len(ordinary) or len(levels) <= 2:
            return -math.inf, math.inf
        return ordinary[0] - 1, ordinary[-1] + 1
    far = (levels[-1 - MOST_FILLS] - levels[MOST_FILLS]) / 2
    below = np.flatnonzero(np.diff(levels[: MOST_FILLS + 1]) > far)
    above = np.flatnonzero(-np.diff(levels[: -2 - MOST_FILLS : -1]) > far)
    above = above[~np.isin(levels[-1 - above], USUAL_WHITES[1:-1])]  # those are a sensor's saturation
    least = levels[below[-1] + 1] - far if below.size else -math.inf
    most = levels[-2 - above[-1]] + far if above.size else math.inf
    return least, most
