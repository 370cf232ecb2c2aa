"""Heads on a backbone's features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cvgl.models.parts.backbone import Features

EMBEDDING_WIDTH = 512


class ClassHead(nn.Module):
    """An embedding, and a classifier of training places on top of it."""

    def __init__(self, channels: int, dropout: float) -> None:
        super().__init__()
        linear = nn.Linear(channels, EMBEDDING_WIDTH)
        nn.init.kaiming_normal_(linear.weight, mode="fan_out")
        nn.init.zeros_(linear.bias)
        self.embed = nn.Sequential(linear, nn.BatchNorm1d(EMBEDDING_WIDTH), nn.Dropout(dropout))
        self.set_classes(1)
        self.register_load_state_dict_pre_hook(ClassHead._fit_stored_classes)

    def forward(self, branch: Tensor) -> Tensor:
        return self.embed(branch)

    def set_classes(self, classes: int) -> None:
        self.classify = nn.Linear(EMBEDDING_WIDTH, classes, device=next(self.parameters()).device)
        nn.init.normal_(self.classify.weight, std=0.001)
        nn.init.zeros_(self.classify.bias)

    def _fit_stored_classes(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """The number of classes comes from the training data, so a recipe cannot know it."""
        stored = state.get(f"{prefix}classify.bias")
        if stored is not None and len(stored) != self.classify.out_features:
            self.set_classes(len(stored))


def z_pool(x: Tensor, dim: int) -> Tensor:
    """The maximum and mean over one axis of (B, C, H, W), as two channels."""
    return torch.stack([x.amax(dim), x.mean(dim)], dim=1)


class AxisGates(nn.Module):
    """MCCG's three branches: the pooled feature, and the map gated in its C-W and its H-C plane."""

    def __init__(self) -> None:
        super().__init__()
        self.cw, self.hc = (
            nn.Sequential(nn.Conv2d(2, 1, 7, padding=3, bias=False), nn.BatchNorm2d(1, momentum=0.01), nn.Sigmoid())
            for _ in range(2)
        )

    def forward(self, features: Features) -> list[Tensor]:
        x = features.map
        # Each gate is constant along the axis that it pooled, so that axis is averaged first.
        cw = x.mean(2) * self.cw(z_pool(x, 2))[:, 0]
        hc = x.mean(3) * self.hc(z_pool(x, 3).mT)[:, 0].mT
        return [features.pooled, cw.mean(2), hc.mean(2)]


class Projector(nn.Module):
    """DAC's dense description of an image, which the alignment loss compares between views."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        first, last = (
            nn.Conv1d(channels, 2 * channels, 1, bias=False),
            nn.Conv1d(2 * channels, 256, 1, bias=False),
        )
        for conv in (first, last):
            nn.init.kaiming_normal_(conv.weight, mode="fan_out")
        self.mlp = nn.Sequential(first, nn.BatchNorm1d(2 * channels), nn.ReLU(), last)

    def forward(self, feature_map: Tensor) -> Tensor:
        positions = feature_map.flatten(2)
        return torch.cat([positions, F.normalize(self.mlp(positions), dim=1).softmax(2)], dim=1)
