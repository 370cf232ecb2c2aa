"""Where a frame's pixels lie on the ground."""

import torch
import torch.nn.functional as F
from torch import Tensor


def unit_grid(size: int, device: torch.device) -> Tensor:
    """(size * size, 2) unit coordinates (u, v) of pixel centres, row by row."""
    axis = (torch.arange(size, device=device) + 0.5) * 2 / size - 1
    return torch.cartesian_prod(axis, axis).flip(1)


def back_project(unit: Tensor, depth_m: Tensor, unit_to_ray: Tensor) -> Tensor:
    """(..., N, 3) world offsets from the camera, of (..., N, 2) image points at (..., N) depths."""
    return F.pad(unit, (0, 1), value=1) @ unit_to_ray.mT * depth_m[..., None]
