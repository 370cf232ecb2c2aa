"""Search over camera positions: every position cheaply by FFT, then the promising ones exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from cvgl.inference.dense.search import at_all_shifts
from cvgl.utils.errors import UsageError

PEAKS, BEST_CELLS = 32, 256  # of the approximate logits, rescored exactly
CLIMBERS, MAX_CLIMBS = 8, 16
MAX_LAYERS, MAX_DRIFT_CELLS = 6, 0.3  # the drift is a root mean square, at a corner of the search area
MAX_FIELD_CELLS = 4096


@dataclass(frozen=True)
class Evidence:
    """What one view says about the camera's (x, y) offset from its prior."""

    logits: Tensor  # (G, G) over the search grid; they may be approximate
    exact: Callable[[Tensor], Tensor] | None = None  # the logits of (T, 2) offsets


def project(projection: Tensor, points_m: Tensor) -> Tensor:
    """(..., N, 3) points to (..., N, 2) unit coordinates, by (..., 3, 4) matrices."""
    homogeneous = points_m @ projection[..., :3].mT + projection[..., None, :, 3]
    return homogeneous[..., :2] / homogeneous[..., 2:].clamp_min(1e-6)


def can_reach_map(projection: Tensor, offsets_m: Tensor, radius_m: float) -> Tensor:
    """Which of (N, 3) points land on the map for some camera position in the search area."""
    corners_m = offsets_m.new_tensor([[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]]) * radius_m
    unit = project(projection, offsets_m + corners_m[:, None])
    return ((unit.amin(0) < 1) & (unit.amax(0) > -1)).all(1)


def correlate(
    field: Tensor,
    projection: Tensor,
    offsets_m: Tensor,
    weights: Tensor,
    outputs: Sequence[slice],
    axis_m: Tensor,
) -> Tensor:
    """(O, G, G): for each position t and slice c of channels, the sum of weights[n, c] * field[c] at point n.

    `field` is (C, H, W) over the map, and zero beyond it. Under a perspective map, higher ground slides faster as
    the camera moves, so the points are taken in layers of like height.
    """
    layers = _layers(projection, offsets_m, weights.norm(dim=1), axis_m)
    sums = [_correlate_layer(field, projection, offsets_m[rows], weights[rows], outputs, axis_m) for rows in layers]
    return torch.stack(sums).sum(0)


def _layers(projection: Tensor, offsets_m: Tensor, weights: Tensor, axis_m: Tensor) -> list[Tensor]:
    """Groups of points that drift little against each other within the search area, by k-means on that drift."""
    plane, corner_m = _median_plane(projection, offsets_m), axis_m[-1] * axis_m.new_tensor([1, 1, 0])
    moved_m = _on_plane(plane, projection, offsets_m + corner_m) - _on_plane(plane, projection, offsets_m)
    drift = ((moved_m - corner_m[:2]).mean(1) / (axis_m[1] - axis_m[0])).cpu()  # in cells, along each axis
    weights = (weights / weights.sum()).cpu()
    order = drift.argsort()
    layer = torch.zeros_like(order)
    for count in range(1, MAX_LAYERS + 1):
        middles = (torch.arange(count) + 0.5) / count
        centres = drift[order][torch.searchsorted(weights[order].cumsum(0), middles).clamp_max(len(order) - 1)]
        for _ in range(8):
            layer = (drift[:, None] - centres).abs().argmin(1)
            mass = torch.bincount(layer, weights, count)
            centres = torch.where(mass > 0, torch.bincount(layer, weights * drift, count) / mass, centres)
        if (weights @ (drift - centres[layer]).square()).sqrt() < MAX_DRIFT_CELLS:
            break
    return [(layer == n).nonzero()[:, 0] for n in layer.unique()]


def _median_plane(projection: Tensor, offsets_m: Tensor) -> Tensor:
    """(3, 3), from (x, y) on the level plane at the points' median height to the map."""
    return torch.column_stack([projection[:, :2], projection[:, 2] * offsets_m[:, 2].median() + projection[:, 3]])


def _on_plane(plane: Tensor, projection: Tensor, points_m: Tensor) -> Tensor:
    """Where the map shows each point to lie, if all its ground is taken to be on that plane."""
    inverse = plane.cpu().double().inverse().float().to(plane.device)
    homogeneous = F.pad(project(projection, points_m), (0, 1), value=1) @ inverse.T
    return homogeneous[:, :2] / homogeneous[:, 2:]


def _correlate_layer(
    field: Tensor, projection: Tensor, offsets_m: Tensor, weights: Tensor, outputs: Sequence[slice], axis_m: Tensor
) -> Tensor:
    size, step_m = len(axis_m), (axis_m[-1] - axis_m[0]) / (len(axis_m) - 1)
    plane = _median_plane(projection, offsets_m)
    cells = _on_plane(plane, projection, offsets_m) / step_m
    first = cells.amin(0).floor()
    cells = cells - first
    extent = (cells.amax(0).long() + 2).tolist()
    if max(extent) > MAX_FIELD_CELLS:
        raise UsageError(
            f"The terrain in view spans {max(extent):,} steps of the search grid, over the limit of "
            f"{MAX_FIELD_CELLS:,}. Lower grid_size, or raise search_radius."
        )
    shape = [next_fast_len(size + length - 1, real=True) for length in extent]

    x_m, y_m = (axis_m[0] + (first[n] + torch.arange(shape[n], device=field.device)) * step_m for n in (0, 1))
    homogeneous = x_m[:, None, None] * plane[:, 0] + (y_m[:, None] * plane[:, 1] + plane[:, 2])
    ground = F.grid_sample(field[None], (homogeneous[..., :2] / homogeneous[..., 2:])[None], align_corners=False)[0]

    kernel = field.new_zeros(len(field), extent[0] * extent[1])
    whole, part = cells.long(), cells.frac()
    for corner in whole.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]]):
        row, column = (whole + corner).T
        kernel.index_add_(1, row * extent[1] + column, weights.T * torch.where(corner == 1, part, 1 - part).prod(1))
    return at_all_shifts(kernel.unflatten(1, extent), ground, outputs)[:, :size, :size]


def best_offset(views: Sequence[Evidence], axis_m: Tensor, refine: bool) -> tuple[Tensor, Tensor]:
    """The best (x, y) under all views together, and the grid's logits, exact wherever they matter."""
    logits = torch.stack([view.logits for view in views]).sum(0)
    size, scorers = len(axis_m), [view.exact for view in views if view.exact]

    def offsets_of(cells: Tensor) -> Tensor:
        return torch.stack([axis_m[cells // size], axis_m[cells % size]], dim=-1)

    def exact(offsets_m: Tensor) -> Tensor:
        return torch.stack([score(offsets_m) for score in scorers]).sum(0)

    if not scorers:
        return offsets_of(logits.argmax()), logits
    around = torch.cartesian_prod(*[torch.arange(-1, 2, device=logits.device)] * 2)

    def with_neighbours(cells: Tensor) -> Tensor:
        rows, columns = (torch.stack([cells // size, cells % size], -1)[:, None] + around).clamp(0, size - 1).unbind(-1)
        return (rows * size + columns).flatten()

    peaks = logits.where(logits == sliding_max(logits, 1), -torch.inf).flatten().topk(PEAKS).indices
    todo = torch.cat([with_neighbours(peaks), logits.flatten().topk(min(BEST_CELLS, size**2)).indices])
    scored = torch.full_like(logits.flatten(), -torch.inf)
    for _ in range(MAX_CLIMBS):
        todo = todo[scored[todo].isneginf()].unique()
        if not len(todo):
            break
        scored[todo] = exact(offsets_of(todo))
        todo = with_neighbours(scored.topk(CLIMBERS).indices)
    best_m, step_m = offsets_of(scored.argmax()), axis_m[1] - axis_m[0]
    for halvings in range(1, 5 if refine else 0):
        trials_m = (best_m + around * step_m / 2**halvings).clamp(axis_m[0], axis_m[-1])
        best_m = trials_m[exact(trials_m).argmax()]
    return best_m, torch.where(scored.isneginf(), logits.flatten().minimum(scored.max()), scored).view(size, size)


def sliding_max(x: Tensor, radius: int) -> Tensor:
    """The maximum over a square about each cell of the last two axes, in O(log radius) passes."""
    x = F.pad(x, [radius] * 4, value=-torch.inf)
    for dim in (-2, -1):
        covered = 1
        while covered < 2 * radius + 1:
            shift = min(covered, 2 * radius + 1 - covered)
            length = x.shape[dim] - shift
            x = torch.maximum(x.narrow(dim, 0, length), x.narrow(dim, shift, length))
            covered += shift
    return x
