"""DAC: MCCG's network, trained by InfoNCE, classification and dense alignment of the views."""

import re

import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from cvgl.models.classifier import ClassifierRecipe
from cvgl.models.mccg import MCCG
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.heads import Projector
from cvgl.models.parts.losses import learned_logit_scale, symmetric_info_nce
from cvgl.models.presets import shipped_presets

RELEASED_UNUSED = re.compile(r"logit_scale_blocks$|w_blocks[123]$|model_1\.(convnext\.head|proj_obj)\.")
RELEASED_NAMES = {
    r"^model_1\.": "",
    r"^convnext\.downsample_layers\.0\.": "convnext.stem.",
    r"^convnext\.stages\.(\d)\.": r"convnext.stages.\1.blocks.",
    r"^convnext\.downsample_layers\.(\d)\.": r"convnext.stages.\1.downsample.",
    r"^convnext\.norm\.": "convnext.head.norm.",
    r"^convnext\.": "backbone.net.",
    r"\.dwconv\.": ".conv_dw.",
    r"\.pwconv(\d)\.": r".mlp.fc\1.",
    r"^classifier1\.": "heads.0.",
    r"^classifier_mcb(\d)\.": r"heads.\1.",
    r"\.add_block\.": ".embed.",
    r"\.classifier\.0\.": ".classify.",
    r"^tri_layer\.(\w+)\.conv\.conv\.": r"gates.\1.0.",
    r"^tri_layer\.(\w+)\.conv\.bn\.": r"gates.\1.1.",
    r"^proj\.": "projector.",
}


class DACRecipe(ClassifierRecipe):
    alignment_weight: NonNegativeFloat = 0.6


class DAC(MCCG):
    contrastive = True
    presets = shipped_presets("dac")
    recipe: DACRecipe

    def build(self) -> None:
        super().build()
        self.projector = Projector(self.backbone.channels)
        self.logit_scale = learned_logit_scale()

    def describe(self, features: Features) -> Tensor:
        return features.pooled[:, None]  # the heads only supply losses

    def pair_losses(self, satellite: Features, drone: Features, places: Tensor) -> dict[str, Tensor]:
        losses = super().pair_losses(satellite, drone, places)
        losses["info_nce"] = symmetric_info_nce(satellite.pooled, drone.pooled, self.logit_scale)
        if self.recipe.alignment_weight:
            dense = [self.projector(view.map).flatten(1) for view in (satellite, drone)]
            losses["alignment"] = self.recipe.alignment_weight * (1 - F.cosine_similarity(*dense).mean())
        return losses

    @classmethod
    def rename_released(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        def renamed(key: str) -> str:
            for pattern, name in RELEASED_NAMES.items():
                key = re.sub(pattern, name, key)
            return key

        return {renamed(key): tensor for key, tensor in state.items() if not RELEASED_UNUSED.match(key)}
