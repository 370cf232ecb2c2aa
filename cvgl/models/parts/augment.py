"""Training augmentations, a batch at a time on the device. Images are (B, 3, H, W) in [0, 1]."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import kornia.augmentation as K
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import v2

Transform = Callable[[Tensor], Tensor]
Augmentation = Literal[
    "sample4geo", "game4loc", "game4loc-north-up", "dac", "uniabg", "mfaf", "mccg", "fsra", "lpn", "flight", "none"
]
MIRRORED_TOGETHER = ("sample4geo", "game4loc", "game4loc-north-up", "dac", "uniabg", "flight")
IMAGENET_MEAN = (0.485, 0.456, 0.406)


def uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Random numbers for each image of a batch."""
    return torch.empty(len(like), *shape, device=like.device).uniform_(low, high)


def sometimes(images: Tensor, p: float, *choices: Transform) -> Tensor:
    """With probability p, give an image one of the transforms. The other images cost nothing."""
    drawn = (torch.rand(len(images)) / p * len(choices)).long()
    images = images.clone()
    for index, transform in enumerate(choices):
        if len(chosen := (drawn == index).nonzero()[:, 0]):
            images[chosen] = transform(images[chosen].contiguous())  # as kornia 0.8 needs
    return images


def similarity(turn_rad: Tensor, scale: Tensor | float, shift: Tensor) -> Tensor:
    """(B, 2, 3) matrices from an output's unit coordinates to its input's."""
    cos, sin = scale * turn_rad.cos(), scale * turn_rad.sin()
    return torch.stack([cos, -sin, shift[:, 0], sin, cos, shift[:, 1]], dim=1).view(-1, 2, 3)


def warp(images: Tensor, matrices: Tensor, padding: str = "zeros", mode: str = "bilinear") -> Tensor:
    if (aspect := images.shape[3] / images.shape[2]) != 1:  # or a turn would also shear
        matrices = matrices * matrices.new_tensor([[1, 1 / aspect, 1], [aspect, 1, 1]])
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode, padding, align_corners=False)


def mirror(images: Tensor, which: Tensor | None = None) -> Tensor:
    which = uniform(images, 0, 1) < 0.5 if which is None else which
    return torch.where(which[:, None, None, None], images.flip(3), images)


def black_holes(images: Tensor, counts: tuple[int, int], sides: tuple[float, float]) -> Tensor:
    """Rectangles whose sides are shares of the image's height."""
    most = counts[1]
    side = uniform(images, *sides, most, 2, 1) * images.new_tensor([[1], [images.shape[2] / images.shape[3]]])
    start = uniform(images, 0, 1, most, 2, 1) * (1 - side)
    used = torch.arange(most, device=images.device) < uniform(images, counts[0], most + 1, 1).floor()

    def covered(dim: int) -> Tensor:
        axis = torch.linspace(0, 1, images.shape[2 + dim], device=images.device)
        return ((axis >= start[:, :, dim]) & (axis < (start + side)[:, :, dim]) & used[..., None]).float()

    return images * (covered(0).mT @ covered(1) == 0)[:, None]


def _grid_dropout(images: Tensor, share: float) -> Tensor:
    cell = max(images.shape[-1] // 10, 2)
    rows, columns = (torch.arange(side, device=images.device) % cell < share * cell for side in images.shape[2:])
    return images * ~(rows[:, None] & columns)


def _sharpen(images: Tensor) -> Tensor:
    blurred = F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    return (images + 9 * uniform(images, 0.2, 0.5, 1, 1, 1) * (images - blurred)).clamp(0, 1)


def _quarter_turns(images: Tensor) -> Tensor:
    if images.shape[2] != images.shape[3]:
        return images
    return sometimes(images, 0.75, *(partial(torch.rot90, k=k, dims=(2, 3)) for k in (1, 2, 3)))


def _sample4geo(
    images: Tensor,
    satellite: bool,
    jitter: tuple[float, ...] = (0.15, 0.15, 0.15, 0.15),
    drone_contrast: float = 0.15,
    least_quality: float = 90.0,
    holes: tuple[int, int] = (10, 25),
    turned: tuple[bool, ...] = (True,),  # the values of `satellite` for which images are turned
    grid_share: float = 0.4,
) -> Tensor:
    brightness, contrast, saturation, hue = jitter
    images = sometimes(images, 0.5, K.RandomJPEG((least_quality, 100.0), p=1))
    colour = K.ColorJitter(brightness, contrast if satellite else drone_contrast, saturation, hue)
    images = sometimes(images, 0.5, colour)
    images = sometimes(images, 0.3, K.RandomGaussianBlur(7, (0.2, 1.0), p=1), _sharpen)
    dropouts = partial(_grid_dropout, share=grid_share), partial(black_holes, counts=holes, sides=(0.1, 0.2))
    images = sometimes(images, 0.3, *dropouts)
    return _quarter_turns(images) if satellite in turned else images


def _pad_and_crop(images: Tensor, satellite: bool, pad_px: int, erase: bool = False) -> Tensor:
    height, width = images.shape[2:]
    padded = F.pad(images, [pad_px] * 4, mode="replicate")
    if satellite:
        turn = uniform(images, -math.pi / 2, math.pi / 2)
        padded = warp(padded, similarity(turn, 1, uniform(images, 0, 0, 2)), mode="nearest")
    corners = torch.randint(2 * pad_px + 1, (len(images), 2)).tolist()
    crops = [image[:, y : y + height, x : x + width] for image, (y, x) in zip(padded, corners, strict=True)]
    images = mirror(torch.stack(crops))
    if erase and not satellite:  # the references write zeros after normalising, which is the mean colour
        mean = images.new_tensor(IMAGENET_MEAN)[:, None, None]
        images = K.RandomErasing((0.02, 0.4), (0.3, 3.3))(images - mean) + mean
    return images


def _mccg(images: Tensor, satellite: bool) -> Tensor:
    if not satellite:
        policy = v2.AutoAugment()
        images = torch.stack([policy(image) for image in (images * 255).round().byte()]) / 255
    return _pad_and_crop(K.ColorJitter(0.1, 0.1, 0.1)(images), satellite, 10, erase=True)


def _flight(images: Tensor, satellite: bool) -> Tensor:
    """Any heading, a lower altitude and another day's colours."""
    scale = uniform(images, 0.5 if satellite else 0.85, 1)
    turn = uniform(images, -math.pi, math.pi)
    images = warp(images, similarity(turn, scale, uniform(images, -0.08, 0.08, 2)), "reflection")
    return _another_day(images)


def _another_day(images: Tensor) -> Tensor:
    images = images.mean(1, keepdim=True).lerp(images, uniform(images, 0.4, 1.6, 1, 1, 1))
    images = images.mean((1, 2, 3), keepdim=True).lerp(images, uniform(images, 0.55, 1.45, 1, 1, 1))
    return (images * uniform(images, 0.7, 1.3, 1, 1, 1) * uniform(images, 0.88, 1.12, 3, 1, 1)).clamp(0, 1)


PER_VIEW: dict[Augmentation, Callable[[Tensor, bool], Tensor]] = {
    "sample4geo": _sample4geo,
    "game4loc": partial(_sample4geo, turned=(True, False)),
    "game4loc-north-up": partial(_sample4geo, turned=(False,)),
    "dac": partial(_sample4geo, jitter=(0.15, 0.3, 0.3, 0.3), drone_contrast=0.7),
    # UniABG pins a library version that ignores the authors' holes and quality, and applies its own defaults.
    "uniabg": partial(_sample4geo, jitter=(0.15, 0.3, 0.3, 0.3), drone_contrast=0.7, least_quality=99.0, holes=(1, 2)),
    "mfaf": partial(_pad_and_crop, pad_px=10, erase=True),
    "mccg": _mccg,
    "fsra": partial(_pad_and_crop, pad_px=0),
    "lpn": partial(_pad_and_crop, pad_px=10),
    "flight": _flight,
    "none": lambda images, satellite: images,
}


def augment_pair(name: Augmentation, satellite: Tensor, drone: Tensor) -> list[Tensor]:
    if name in MIRRORED_TOGETHER:
        satellite, drone = _mirrored_together(satellite, drone)
    return [PER_VIEW[name](satellite, True), PER_VIEW[name](drone, False)]


def augment_ground_pair(name: Augmentation, satellite: Tensor, ground: Tensor) -> list[Tensor]:
    """A ground view has an up. A panorama, at least twice as wide as high, turns with its tile."""
    if name not in MIRRORED_TOGETHER:
        return augment_pair(name, satellite, ground)
    satellite, ground = _mirrored_together(satellite, ground)
    if name == "flight":
        satellite, ground = _another_day(satellite), _another_day(ground)
    else:
        in_place: Any = partial(PER_VIEW[name], turned=())  # type: ignore[call-arg]
        satellite, ground = in_place(satellite, True), in_place(ground, False, grid_share=0.5)
    if ground.shape[3] < 2 * ground.shape[2] or satellite.shape[2] != satellite.shape[3]:
        return [_quarter_turns(satellite), ground]
    turns, width = torch.randint(4, (len(ground),)).tolist(), ground.shape[3]
    return [
        torch.stack([tile.rot90(k, (1, 2)) for tile, k in zip(satellite, turns, strict=True)]),
        torch.stack([panorama.roll(-(k * width // 4), 2) for panorama, k in zip(ground, turns, strict=True)]),
    ]


def _mirrored_together(satellite: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    which = uniform(other, 0, 1) < 0.5
    return mirror(satellite, which), mirror(other, which)
