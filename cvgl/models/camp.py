"""CAMP: InfoNCE between the views, and position-aware parts that push each view's places apart."""

import re

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from cvgl.models.dac import DAC
from cvgl.models.paired import PairedRecipe
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.losses import learned_logit_scale, symmetric_info_nce
from cvgl.models.presets import shipped_presets
from cvgl.models.sample4geo import Sample4Geo

STRIDE_PX, PARTS = 32, 3
RELEASED_NAMES = {
    "pos_embed": "positions",
    "pos_scale": "position_scale",
    "ECE_weight_D_fine_D_fine": "balance",
    "logit_scale_blocks": "part_logit_scale",
}


class CAMPRecipe(PairedRecipe):
    position_scale: float = 0.6  # at the start; it is learned
    alignment_weight: NonNegativeFloat = 0  # the paper's lambda


class CAMP(Sample4Geo):
    presets = shipped_presets("camp")
    recipe: CAMPRecipe

    def build(self) -> None:
        super().build()
        side = max(self.recipe.image_size // STRIDE_PX, 1)
        self.positions = nn.Parameter(0.02 * torch.randn(1, self.backbone.channels, side, side))
        self.position_scale = nn.Parameter(torch.tensor(self.recipe.position_scale))
        self.balance, self.part_logit_scale = nn.Parameter(torch.tensor(0.5)), learned_logit_scale()

    def parts(self, features: Features) -> Tensor:
        """The map's positions from the most active to the least, averaged in thirds."""
        positions = F.interpolate(self.positions, features.map.shape[2:], mode="bilinear")
        cells = (features.map + self.position_scale * positions).flatten(2)
        order = cells.mean(1, keepdim=True).argsort(descending=True)
        thirds = cells.gather(2, order.expand_as(cells)).tensor_split(min(PARTS, cells.shape[2]), dim=2)
        return F.normalize(torch.cat([third.mean(2) for third in thirds], dim=1))

    def pair_losses(self, satellite: Features, drone: Features, places: Tensor) -> dict[str, Tensor]:
        losses, parts = super().pair_losses(satellite, drone, places), [self.parts(satellite), self.parts(drone)]
        satellites, drones = (symmetric_info_nce(view, view, self.part_logit_scale) for view in parts)
        losses["same_view"] = (self.balance * satellites + drones / self.balance) / 2
        if self.recipe.alignment_weight:
            losses["alignment"] = self.recipe.alignment_weight * F.mse_loss(parts[0], parts[1])
        return losses

    @classmethod
    def rename_released(cls, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Its class heads never had a loss, and are left out."""
        shared = {key: x for key, x in DAC.rename_released(state).items() if re.match("backbone|logit_scale$", key)}
        bare = {key.removeprefix("model_1."): tensor for key, tensor in state.items()}
        own = {ours: bare[theirs] for theirs, ours in RELEASED_NAMES.items() if theirs in bare}
        return shared | {name: tensor if name == "positions" else tensor.reshape(()) for name, tensor in own.items()}
