"""A vision transformer's patch features, and the whitening that fits them to one map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from torch import Tensor, nn

from cvgl.inference.batches import as_float
from cvgl.inference.embedder import tensors_digest
from cvgl.utils.errors import UsageError
from cvgl.utils.hardware import Precision, autocast, native_precision, true_to
from cvgl.utils.hashes import digest

BACKBONE = "vit_small_patch14_dinov2.lvd142m"
CHANNELS = 64
OWN_MEAN_SHARE = 0.5  # of a photo's mean feature, which is mostly its camera and its day


class PatchNetwork(nn.Module):
    """It taps the blocks at two thirds of the depth and at the end."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: str = BACKBONE, pretrained: bool = True) -> None:
        super().__init__()
        try:
            self.net: Any = timm.create_model(backbone, pretrained=pretrained, num_classes=0, dynamic_img_size=True)
        except Exception as error:  # the hub's clients share no base class
            raise UsageError(
                f"Cannot create {backbone}: {str(error).partition(chr(10))[0]}. Alignment needs a plain vision "
                "transformer of timm, whose weights download from Hugging Face or lie in HF_HOME."
            ) from error
        if not isinstance(self.net, VisionTransformer):
            raise UsageError(f"Alignment needs a plain vision transformer, such as {BACKBONE}; {backbone} is none.")
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.net.pretrained_cfg[name])[:, None, None], False)  # type: ignore[index]
        self.patch_px: int = self.net.patch_embed.patch_size[0]
        self.taps = (2 * len(self.net.blocks) // 3, len(self.net.blocks))
        self.precision: Precision | None = None
        self.requires_grad_(False).eval()

    @property
    def active_precision(self) -> Precision:
        return self.precision or native_precision(self.mean.device)

    def identity(self) -> str:
        return digest(tensors_digest(self.state_dict()), self.active_precision)

    @torch.no_grad()
    def forward(self, rgb: np.ndarray, seen: np.ndarray) -> Tensor:
        """(blocks, C, rows, columns). Only the patches that are `seen` are computed; the others are zero."""
        device, net, precision = self.mean.device, self.net, self.active_precision
        cells = torch.from_numpy(np.flatnonzero(seen)).to(device)
        image = (as_float(torch.from_numpy(rgb.copy()).to(device)[None]) - self.mean) / self.std
        tapped = []
        with autocast(device, precision), true_to(precision):
            tokens, prefix = net._pos_embed(net.patch_embed(image)), net.num_prefix_tokens
            tokens = net.norm_pre(torch.cat([tokens[:, :prefix], tokens[:, prefix + cells]], dim=1))
            for depth, block in enumerate(net.blocks, 1):
                tokens = block(tokens)
                tapped += [net.norm(tokens[0, prefix:]).float()] * self.taps.count(depth)
        grid = torch.zeros(len(tapped), seen.size, tapped[0].shape[1], device=device)
        grid[:, cells] = torch.stack(tapped)
        return grid.unflatten(1, seen.shape).permute(0, 3, 1, 2)


@dataclass(frozen=True)
class Whitening:
    """A PCA of each block's features. It evens out what the map has everywhere, and keeps what varies."""

    mean: Tensor  # (blocks, C, 1)
    axes: Tensor  # (blocks, CHANNELS, C)

    @classmethod
    def fit(cls, grids: Sequence[Tensor]) -> "Whitening":
        samples = torch.cat([grid.flatten(2)[..., has_data(grid).flatten()] for grid in grids], dim=2)
        mean = samples.mean(2, keepdim=True)
        centred = samples - mean
        variances, axes = torch.linalg.eigh((centred @ centred.mT).cpu().double() / samples.shape[2])
        variances, axes = variances.flip(1)[:, :CHANNELS], axes.flip(2)[..., :CHANNELS]
        floor = 1e-3 * variances.mean(1, keepdim=True) + 1e-9  # a tiny or blank map has few directions to offer
        return cls(mean, (axes.mT / (variances + floor).sqrt()[..., None]).float().to(mean.device))

    def __call__(self, grid: Tensor, is_photo: bool = False) -> Tensor:
        """Unit vectors, and zeros where the grid has them."""
        seen = has_data(grid).flatten()
        centred = (grid.flatten(2) - self.mean) * seen
        if is_photo:
            centred = (centred - OWN_MEAN_SHARE * centred.sum(2, keepdim=True) / seen.sum().clamp_min(1)) * seen
        return F.normalize(self.axes @ centred, dim=1).unflatten(2, grid.shape[2:])


def has_data(grid: Tensor) -> Tensor:
    """(rows, columns)."""
    return grid[0, :4].ne(0).any(0)
