"""Decoded, resized images, kept so that later epochs do not decode them again."""

import numpy as np

from cvgl.utils.images import Resampling, Size, load_resized

MOST_BYTES = 2**30


class DecodedImages:
    def __init__(self, resampling: Resampling) -> None:
        self.resampling = resampling
        self.kept: dict[tuple[str, Size], np.ndarray] = {}
        self.kept_bytes = 0

    def __call__(self, path: str, size_px: Size) -> np.ndarray:
        if (image := self.kept.get((path, size_px))) is None:
            image = load_resized(path, size_px, self.resampling)
            if self.kept_bytes < MOST_BYTES:  # epochs visit images at random, so no choice of them is better
                self.kept[path, size_px] = image
                self.kept_bytes += image.nbytes
        return image
