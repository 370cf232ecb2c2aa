"""MFAF: low- and high-frequency branches with spatial attention, on EVA02."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from cvgl.models.classifier import ClassifierMethod, ClassifierRecipe
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.heads import z_pool
from cvgl.models.presets import shipped_presets
from cvgl.utils.options import Network, Several

Pooling = Literal["zpool", "aap", "ap", "mp"]

LOW_PASS_SIZES = (3, 5, 7)
SOBEL_KERNELS = (
    ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1)),
    ((-1, -2, -1), (0, 0, 0), (1, 2, 1)),
    ((-2, -1, 0), (-1, 0, 1), (0, 1, 2)),
    ((0, 1, 2), (-1, 0, 1), (-2, -1, 0)),
)


class MFAFRecipe(ClassifierRecipe):
    branches: Network[Several[Literal["original", "low", "high"]]] = Field(["original", "low", "high"], min_length=1)
    fsa: Network[bool] = True
    fsa_pooling: Network[Pooling] = "zpool"
    edge_gate: Network[Literal["channel", "pixel"]] = "channel"
    reduction: Network[PositiveInt] = 16


def gate(inputs: int, channels: int, reduction: int) -> nn.Module:
    hidden = max(channels // reduction, 1)
    return nn.Sequential(
        nn.Conv2d(inputs, hidden, 1, bias=False),
        nn.ReLU(),
        nn.Conv2d(hidden, channels, 1, bias=False),
        nn.Sigmoid(),
    )


class LowFrequency(nn.Module):
    """Eqs. 2 and 3: a weighted sum of average poolings, done as one depthwise convolution."""

    boxes: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels, len(LOW_PASS_SIZES)), 1 / len(LOW_PASS_SIZES)))
        boxes = [F.pad(torch.ones(k, k) / k**2, [(LOW_PASS_SIZES[-1] - k) // 2] * 4) for k in LOW_PASS_SIZES]
        self.register_buffer("boxes", torch.stack(boxes), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        kernels = torch.tensordot(self.weight, self.boxes, dims=1)[:, None]
        return F.conv2d(x, kernels, padding=LOW_PASS_SIZES[-1] // 2, groups=len(kernels))


class HighFrequency(nn.Module):
    """Eqs. 4 to 6: the mean of four absolute Sobel responses, gated by all four."""

    kernels: Tensor

    def __init__(self, channels: int, reduction: int, per_pixel: bool) -> None:
        super().__init__()
        kernels = torch.tensor(SOBEL_KERNELS).float()[:, None, None].repeat(1, channels, 1, 1, 1)
        self.register_buffer("kernels", kernels.flatten(1), persistent=False)
        self.gate, self.per_pixel = gate(4 * channels, channels, reduction), per_pixel

    def forward(self, x: Tensor) -> Tensor:
        edges = [F.conv2d(x, k.view(-1, 1, 3, 3), padding=1, groups=x.shape[1]).abs() for k in self.kernels]
        seen = edges if self.per_pixel else [edge.mean((2, 3), keepdim=True) for edge in edges]
        return self.gate(torch.cat(seen, dim=1)) * sum(edges) / len(edges)


class SpatialAttention(nn.Module):
    """FSA, Eqs. 7 to 9, with the poolings of Table 6."""

    def __init__(self, channels: int, reduction: int, pooling: Pooling) -> None:
        super().__init__()
        self.pooling = pooling
        self.gate = gate({"zpool": 2, "aap": channels}.get(pooling, 1), channels, reduction)

    def forward(self, x: Tensor) -> Tensor:
        if self.pooling == "aap":
            return x * self.gate(x.mean((2, 3), keepdim=True))
        kept = {"zpool": slice(2), "mp": slice(1), "ap": slice(1, 2)}[self.pooling]
        return x * self.gate(z_pool(x, 1)[:, kept].contiguous(memory_format=torch.channels_last))


class MFAF(ClassifierMethod):
    presets = shipped_presets("mfaf")
    recipe: MFAFRecipe

    def build(self) -> None:
        super().build()
        recipe, channels = self.recipe, self.backbone.channels
        self.filters = nn.ModuleDict()
        for name in recipe.branches:
            layers = self.filters[name] = nn.Sequential()
            if name == "low":
                layers.append(LowFrequency(channels))
            if name == "high":
                layers.append(HighFrequency(channels, recipe.reduction, recipe.edge_gate == "pixel"))
            if name != "original" and recipe.fsa:
                layers.append(SpatialAttention(channels, recipe.reduction, recipe.fsa_pooling))
        self.add_heads([channels] * len(self.filters))

    def activation_maps(self, features: Features) -> dict[str, Tensor]:
        return {name: layers(features.map) for name, layers in self.filters.items()}

    def branches(self, features: Features) -> list[Tensor]:
        return [branch.mean((2, 3)) for branch in self.activation_maps(features).values()]
