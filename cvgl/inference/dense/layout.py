"""Whether a photo's layout is that of the map under it, and the small warp that makes them agree best.

Layout is what is left of a feature once its neighbours' mean is taken away. One suburb looks like another, but its
layout does not.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cvgl.inference.dense.patches import has_data
from cvgl.inference.dense.poses import similarity
from cvgl.inference.dense.search import at_all_shifts

NEIGHBOURHOOD = 5
SEARCH_NEIGHBOURHOOD = 7  # wider, since a search's poses are rough
REACH = 2  # cells by which a part of the photo may move in one step
FLOW_SIGMA = 1.5
LEAST_CELLS = 30
ELSEWHERE = 2.5  # cells
STIFFNESS = np.diag([0, 0, 0, 0, 0.01, 0.01, 0.01, 0.01])  # shift, turn and scale are free; shear and tilt are not


class Agreement(NamedTuple):
    score: float  # in deviations of the score at other shifts
    lead: float  # over the best of those, likewise; a bare road agrees with itself all along
    cells: int

    def joined(self, other: "Agreement") -> "Agreement":
        """With evidence of another kind, as two deviations add up. Finding none of that kind does no harm."""
        both = Agreement((self.score + other.score) / 2**0.5, (self.lead + other.lead) / 2**0.5, self.cells)
        return both if both.lead > self.lead else self


NONE = Agreement(0, 0, 0)


def layout(grid: Tensor, neighbourhood: int = NEIGHBOURHOOD) -> Tensor:
    seen = has_data(grid).float()
    near, count = (_blurred(x, torch.ones(neighbourhood)) for x in (grid, seen))
    left = grid - near / count.clamp_min(1)
    # The floor keeps bare ground, where only noise is left, from counting in full.
    return left * seen * (left.square().sum(1, keepdim=True) + 0.01).rsqrt()


def resampled(grid: Tensor, to_target: np.ndarray, shape: tuple[int, int]) -> Tensor:
    """The grid under a homography from its cells to those of another."""
    centres = np.dstack([*np.meshgrid(np.arange(shape[1]) + 0.5, np.arange(shape[0]) + 0.5), np.ones(shape)])
    source = centres @ np.linalg.inv(to_target).T
    unit = source[..., :2] / source[..., 2:] * 2 / (grid.shape[3], grid.shape[2]) - 1
    stacked = torch.cat([grid.flatten(0, 1), has_data(grid)[None].float()])[None]
    sampled = F.grid_sample(stacked, grid.new_tensor(unit.clip(-2, 2))[None], align_corners=False)[0]
    return (sampled[:-1] * (sampled[-1] > 0.5)).unflatten(0, grid.shape[:2])


def agreement(photo: Tensor, ground: Tensor, elsewhere_from: float = ELSEWHERE) -> Agreement:
    """Of two layouts on one grid, against the same photo shifted by more cells than `elsewhere_from`."""
    shape = photo.shape[2:]
    overlap = at_all_shifts(has_data(photo)[None].float(), has_data(ground)[None].float())[0].cpu().numpy()
    scores = at_all_shifts(photo.flatten(0, 1), ground.flatten(0, 1))[0].cpu().numpy() / np.sqrt(overlap.clip(1))
    rows, columns = (np.minimum(np.arange(side), side - np.arange(side)) for side in shape)
    elsewhere = scores[(np.hypot(rows[:, None], columns) > elsewhere_from) & (overlap > overlap[0, 0] / 2)]
    if overlap[0, 0] < LEAST_CELLS or len(elsewhere) < LEAST_CELLS or not (deviation := elsewhere.std()) > 1e-6:
        return NONE
    here = scores[0, 0]
    return Agreement(float(here / deviation), float((here - elsewhere.max()) / deviation), round(overlap[0, 0]))


def correction(photo: Tensor, ground: Tensor) -> np.ndarray:
    """The homography on their grid that moves each part of the photo towards its best match nearby."""
    rows, columns = photo.shape[2:]
    flat, padded = photo.flatten(0, 1), F.pad(ground.flatten(0, 1), [REACH] * 4)
    steps = range(2 * REACH + 1)
    costs = torch.stack([(flat * padded[:, y : y + rows, x : x + columns]).sum(0) for y in steps for x in steps])
    weights = torch.exp(-((torch.arange(9) - 4) / FLOW_SIGMA).square() / 2)
    seen = (has_data(photo) & has_data(ground)).cpu().numpy()
    if seen.sum() < LEAST_CELLS:
        return np.eye(3)
    flow, strength = _peaks(_blurred(costs, weights).cpu().numpy()[:, seen].T.reshape(-1, len(steps), len(steps)))
    return _fitted(np.argwhere(seen)[:, ::-1] + 0.5, flow, strength)


def _peaks(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each (n, y, x) square of scores is highest, between cells, and by how much it stands out."""
    n = np.arange(len(costs))
    y, x = np.divmod(costs.reshape(len(costs), -1).argmax(1), costs.shape[2])
    padded = np.pad(costs, ((0, 0), (1, 1), (1, 1)), "reflect")
    top = costs[n, y, x]

    def between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        return (after - before) / (2 * (2 * top - before - after).clip(1e-6))

    across, down = (
        between(padded[n, y + 1, x], padded[n, y + 1, x + 2]),
        between(padded[n, y, x + 1], padded[n, y + 2, x + 1]),
    )
    return np.column_stack([x + across, y + down]) - REACH, (top - costs.mean((1, 2))) ** 2


def _fitted(points: np.ndarray, flow: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """By least squares, in which parts that disagree with the rest, such as tall roofs, count less and less."""
    middle, size = points.mean(0), points.std(0).mean()
    (x, y), one, zero = ((points - middle) / size).T, np.ones(len(points)), np.zeros(len(points))
    along_x = np.column_stack([one, zero, x, -y, x, y, -x * x, -x * y])
    along_y = np.column_stack([zero, one, y, x, -y, x, -x * y, -y * y])
    design, weights = np.stack([along_x, along_y], axis=1), strength + 1e-9
    for _ in range(4):
        weighted = (design * (weights / weights.sum())[:, None, None]).reshape(-1, 8)
        normal = weighted.T @ design.reshape(-1, 8) + STIFFNESS + 1e-6 * np.eye(8)
        terms = np.linalg.solve(normal, weighted.T @ flow.ravel())
        weights = (strength + 1e-9) / (1 + np.square(design @ terms - flow).sum(1) / 0.5**2)
    shift_x, shift_y, grow, turn, stretch, shear, tilt_x, tilt_y = terms / size
    step = [
        [1 + grow + stretch, shear - turn, shift_x],
        [shear + turn, 1 + grow - stretch, shift_y],
        [tilt_x, tilt_y, 1],
    ]
    to_cells = similarity(size, shift=middle)
    return to_cells @ step @ np.linalg.inv(to_cells)


def settle(
    grid: Tensor, to_ground: np.ndarray, ground: Tensor, steps: int, elsewhere_from: float = ELSEWHERE
) -> tuple[np.ndarray, Agreement]:
    """Improve a homography from a photo's grid to that of the layout `ground`, and judge the outcome."""
    shape = (ground.shape[2], ground.shape[3])
    for _ in range(steps):
        to_ground = correction(layout(resampled(grid, to_ground, shape)), ground) @ to_ground
    return to_ground, agreement(layout(resampled(grid, to_ground, shape)), ground, elsewhere_from)


def _blurred(x: Tensor, weights: Tensor) -> Tensor:
    """Over the last two axes, with zeros beyond them."""

    def band(side: int) -> Tensor:
        offsets = torch.arange(side)[:, None] - torch.arange(side) + len(weights) // 2
        return (weights[offsets.clamp(0, len(weights) - 1)] * (offsets >= 0) * (offsets < len(weights))).to(x)

    return band(x.shape[-2]) @ x @ band(x.shape[-1])
