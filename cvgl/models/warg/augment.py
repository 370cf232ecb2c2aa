"""WARG's training augmentations."""

import math

import kornia.augmentation as K
import torch
import torch.nn.functional as F
from torch import Tensor

from cvgl.models.parts.augment import black_holes, similarity, sometimes, uniform, warp


def relight(images: Tensor) -> Tensor:
    def brightness_and_contrast(x: Tensor) -> Tensor:
        return (x * uniform(x, 0.7, 1.3, 1, 1, 1) + uniform(x, -0.3, 0.3, 1, 1, 1)).clamp(0, 1)

    images = sometimes(images, 0.7, brightness_and_contrast)
    return sometimes(images, 0.5, lambda x: x ** uniform(x, 0.8, 1.2, 1, 1, 1))


def degrade(images: Tensor, as_written: bool) -> Tensor:
    """The authors' library ignores the strengths that they wrote for noise and blur, and applies far greater ones."""

    def gaussian_noise(x: Tensor) -> Tensor:
        deviation = uniform(x, 10, 50, 1, 1, 1).sqrt() if as_written else uniform(x, 50, 87, 1, 1, 1)
        return x + torch.randn_like(x) * deviation / 255

    def sensor_noise(x: Tensor) -> Tensor:
        return x + torch.randn_like(x[:, :1]) * x.sqrt() * uniform(x, 0.01, 0.05, 1, 1, 1)

    images = sometimes(relight(images), 0.8, gaussian_noise, sensor_noise).clamp(0, 1)
    motion_blur = K.RandomMotionBlur((3, 7), 180.0, 0.0, border_type="replicate", p=1)
    images = sometimes(images, 0.6, motion_blur, K.RandomGaussianBlur(7, (0.5, 1.4 if as_written else 3.0), p=1))
    return sometimes(images, 0.7, lambda x: black_holes(x, (4, 8), (1 / 64, 1 / 4)))


def move_maps(maps: Tensor, projections: Tensor, max_shift: float) -> tuple[Tensor, Tensor]:
    """Turn and shift maps, by up to a share of their side, and update their projections to match."""
    turn, shift = uniform(maps, -math.pi, math.pi), uniform(maps, -2 * max_shift, 2 * max_shift, 2)
    new_to_old = F.pad(similarity(turn, 1, shift), (0, 0, 0, 1))
    new_to_old[:, 2, 2] = 1
    return warp(maps, new_to_old[:, :2]), new_to_old.inverse() @ projections
