"""Oriented edges as a grid of features: far finer than a transformer's patches, and blind to colour and contrast."""

import cv2
import numpy as np
import torch
from torch import Tensor

from cvgl.inference.dense.layout import ELSEWHERE, NONE, Agreement, layout, settle
from cvgl.inference.dense.poses import cells_inside, footprint, is_plausible, similarity, warped

CELL_PX = 2
EDGE_CELLS = (2, 4)  # along the side of a patch, in turn
ORIENTATIONS = 6
BLUR_CELLS = 0.5


def edges(rgb: np.ndarray, seen: np.ndarray) -> Tensor:
    """(1, ORIENTATIONS, rows, columns), and zeros where not `seen`. The image has CELL_PX pixels to a cell."""
    grey = cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 0.8)
    gradient = np.dstack([cv2.Sobel(grey, -1, 1, 0), cv2.Sobel(grey, -1, 0, 1)])
    angles = np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS
    strength = abs(gradient @ np.array([np.cos(angles), np.sin(angles)], np.float32))
    cells = cv2.blur(strength, (CELL_PX, CELL_PX), anchor=(0, 0))[::CELL_PX, ::CELL_PX]
    cells = cv2.GaussianBlur(cells, (0, 0), BLUR_CELLS) + 1e-3
    length = np.linalg.norm(cells, axis=2, keepdims=True)
    usual = length[seen].mean() if seen.any() else 1
    return torch.from_numpy(cells / (length + 0.5 * usual) * seen[..., None]).permute(2, 0, 1)[None]


def settle_edges(rgb: np.ndarray, to_view: np.ndarray, view: np.ndarray) -> tuple[np.ndarray, Agreement]:
    """Improve a homography from a photo to a square RGBA view, which is as fine as the last of EDGE_CELLS."""
    for cells in EDGE_CELLS:
        shrink = cells / EDGE_CELLS[-1]
        small = cv2.resize(view, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        on_map = small[::CELL_PX, ::CELL_PX, 3] == 255
        to_cells = similarity(shrink / CELL_PX) @ to_view
        seen = cells_inside(footprint(to_cells, np.array(rgb.shape[1::-1])), on_map.shape)
        photo = edges(warped(rgb, similarity(shrink) @ to_view, small.shape[:2]), seen)
        moved, agreement = settle(photo, np.eye(3), layout(edges(small, on_map)), 3, ELSEWHERE * cells)
        to_view = similarity(CELL_PX / shrink) @ moved @ to_cells
        if not is_plausible(to_view, np.array(rgb.shape[1::-1])):
            return to_view, NONE
    return to_view, agreement
