"""Homographies from a photo's pixels to a grid or to the ground, and the photo seen through one."""

import cv2
import numpy as np

from cvgl.geometry.tiling import UNIT_SQUARE

MOST_STRETCH = 2.5  # of a photo's far side against its near side; beyond that, the ground is too oblique to use


def transform(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(np.asarray(points, np.float64)[None], homography)[0]


def similarity(scale: float = 1, turn_rad: float = 0, shift: np.ndarray | tuple[float, float] = (0, 0)) -> np.ndarray:
    """The turn is clockwise, as an image is shown."""
    cos, sin = scale * np.cos(turn_rad), scale * np.sin(turn_rad)
    return np.array([[cos, -sin, shift[0]], [sin, cos, shift[1]], [0, 0, 1]])


def usable_outline(homography: np.ndarray, size_px: np.ndarray) -> np.ndarray:
    """The photo's corners, clockwise from the top left, less what lies towards the horizon."""
    corners = UNIT_SQUARE * np.asarray(size_px, float)
    nearness = np.column_stack([corners, np.ones(4)]) @ homography[2]
    nearness *= np.sign(np.linalg.det(homography))
    spare = nearness - nearness.max() / MOST_STRETCH
    outline = []
    for this, following in zip(range(4), (1, 2, 3, 0), strict=True):
        if spare[this] >= 0:
            outline.append(corners[this])
        if spare[this] * spare[following] < 0:
            share = spare[this] / (spare[this] - spare[following])
            outline.append(corners[this] + share * (corners[following] - corners[this]))
    return np.array(outline)


def footprint(homography: np.ndarray, size_px: np.ndarray) -> np.ndarray:
    return transform(homography, usable_outline(homography, size_px))


def area(outline: np.ndarray) -> float:
    return cv2.contourArea((outline - outline[0]).astype(np.float32))


def jacobian(homography: np.ndarray, point: np.ndarray) -> np.ndarray:
    here, *moved = transform(homography, point + np.eye(3, 2, -1))
    return (np.array(moved) - here).T


def is_plausible(homography: np.ndarray, size_px: np.ndarray) -> bool:
    """Whether a camera above the ground could give it: unmirrored, and not too squashed."""
    if not np.isfinite(homography).all() or len(outline := usable_outline(homography, size_px)) < 3:
        return False
    local = jacobian(homography, outline.mean(0))
    longest, shortest = np.linalg.svd(local, compute_uv=False)
    return bool(np.linalg.det(local) > 0 and longest < 3 * shortest and area(outline) > 0.25 * np.prod(size_px))


def warped(rgb: np.ndarray, to_pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The photo as a (rows, columns) image. It is shrunk first, since warping alone would alias."""
    size_px = np.array(rgb.shape[1::-1])
    outline = usable_outline(to_pixels, size_px)
    if (scale := 1.2 * np.sqrt(area(transform(to_pixels, outline)) / area(outline))) < 1:
        small_px = np.maximum((size_px * scale).round().astype(int), 1)
        rgb = cv2.resize(rgb, small_px.tolist(), interpolation=cv2.INTER_AREA)
        to_pixels = to_pixels @ np.diag([*size_px / small_px, 1])
    # OpenCV puts pixel centres on whole numbers.
    matrix = similarity(shift=(-0.5, -0.5)) @ to_pixels @ similarity(shift=(0.5, 0.5))
    return cv2.warpPerspective(rgb, matrix, shape[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def cells_inside(outline: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Which cells of a grid have their centres in a clockwise, convex outline."""
    centres = np.dstack(np.meshgrid(np.arange(shape[1]), np.arange(shape[0]))) + 0.5
    edges, offsets = np.roll(outline, -1, axis=0) - outline, centres[:, :, None] - outline
    return (edges[:, 0] * offsets[..., 1] - edges[:, 1] * offsets[..., 0] >= 0).all(-1)
