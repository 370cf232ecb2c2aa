"""MCCG: ConvNeXt with three classifiers, two of them behind cross-axis gates."""

from torch import Tensor

from cvgl.models.classifier import ClassifierMethod
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.heads import AxisGates
from cvgl.models.presets import shipped_presets


class MCCG(ClassifierMethod):
    presets = shipped_presets("mccg")

    def build(self) -> None:
        super().build()
        self.gates = AxisGates()
        self.add_heads([self.backbone.pooled_channels, self.backbone.channels, self.backbone.channels])

    def branches(self, features: Features) -> list[Tensor]:
        return self.gates(features)
