"""North-up square tiles of a map. Positions are (x north, y east) in metres."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cvgl.utils.errors import UsageError

MAX_TILES = 2_000_000
UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)  # clockwise from the top left


def tile_centres(low_m: ArrayLike, high_m: ArrayLike, stride_m: float) -> np.ndarray:
    """(N, 2) multiples of the stride that cover a box, so that overlapping boxes share their tiles."""
    first, last = (np.round(np.asarray(corner) / stride_m) for corner in (low_m, high_m))
    if (count := np.prod(last - first + 1)) > MAX_TILES:
        raise UsageError(f"That makes {count:,.0f} tiles, over the limit of {MAX_TILES:,}. Use larger tiles.")
    axes = [np.arange(start, stop + 1) for start, stop in zip(first, last, strict=True)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2) * stride_m


def tile_corners(centre_m: ArrayLike, side_m: float) -> np.ndarray:
    return np.asarray(centre_m) + (UNIT_SQUARE[:, ::-1] - 0.5) * (-side_m, side_m)


def view_to_ground(centre_m: np.ndarray, side_m: float, size_px: int) -> np.ndarray:
    """The homography from a tile's pixels to (x, y)."""
    m_per_px = side_m / size_px
    return np.array([[0, -m_per_px, centre_m[0] + side_m / 2], [m_per_px, 0, centre_m[1] - side_m / 2], [0, 0, 1]])


def cut(image: np.ndarray, corners_px: np.ndarray, size_px: int) -> np.ndarray:
    """The quadrilateral of an image, as a square; black beyond the image's edge."""
    oversample = max(round(float(np.linalg.norm(corners_px[1] - corners_px[0])) / size_px), 1)
    side_px = size_px * oversample
    # OpenCV puts pixel centres on whole numbers.
    homography = cv2.getPerspectiveTransform((corners_px - 0.5).astype(np.float32), UNIT_SQUARE * side_px - 0.5)
    square = cv2.warpPerspective(image, homography, (side_px, side_px))
    return cv2.resize(square, (size_px, size_px), interpolation=cv2.INTER_AREA)
