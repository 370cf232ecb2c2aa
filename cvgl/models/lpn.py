"""LPN: one classifier for each square ring about the image's centre."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cvgl.models.classifier import ClassifierMethod, ClassifierRecipe
from cvgl.models.parts.backbone import Features
from cvgl.models.presets import shipped_presets
from cvgl.utils.errors import UsageError
from cvgl.utils.options import Network


class LPNRecipe(ClassifierRecipe):
    rings: Network[PositiveInt] = 4


class LPN(ClassifierMethod):
    presets = shipped_presets("lpn")
    recipe: LPNRecipe

    def build(self) -> None:
        super().build()
        # A ResNet's last stage keeps its resolution.
        for layer in getattr(self.backbone.net, "layer4", nn.Identity()).modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
            elif isinstance(layer, nn.AvgPool2d):
                layer.kernel_size = layer.stride = 1
        self.add_heads([self.backbone.channels] * self.recipe.rings)

    def branches(self, features: Features) -> list[Tensor]:
        (height, width), rings = features.map.shape[2:], self.recipe.rings
        if min(height, width) < 2 * rings:
            raise UsageError(f"A {height} x {width} feature map cannot hold {rings} rings. Raise image_size.")
        rows, columns = (
            ((torch.arange(side, device=self.device) + 0.5 - side / 2).abs() * 2 * rings / side).long()
            for side in (height, width)
        )
        ring = torch.maximum(rows[:, None], columns)
        # As in the reference, a ring's sum is divided by the area of the square that encloses it.
        return [(features.map * (ring == n)).sum((2, 3)) / (ring <= n).sum() for n in range(rings)]
