"""Sample4Geo: one shared ConvNeXt under a symmetric InfoNCE loss."""

import re

from torch import Tensor

from cvgl.models.paired import PairedMethod
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.losses import learned_logit_scale, symmetric_info_nce
from cvgl.models.presets import shipped_presets


class Sample4Geo(PairedMethod):
    contrastive = True
    presets = shipped_presets("sample4geo")

    def build(self) -> None:
        super().build()
        self.logit_scale = learned_logit_scale()

    def pair_losses(self, satellite: Features, drone: Features, places: Tensor) -> dict[str, Tensor]:
        return {"info_nce": symmetric_info_nce(satellite.pooled, drone.pooled, self.logit_scale)}

    @classmethod
    def rename_released(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {re.sub(r"^model\.", "backbone.net.", key): tensor for key, tensor in state.items()}
