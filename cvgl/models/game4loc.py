"""Game4Loc: Sample4Geo for tiles that overlap a photo in part, with InfoNCE weighted by that overlap."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from cvgl.models.paired import PairedRecipe
from cvgl.models.parts.losses import symmetric_info_nce
from cvgl.models.presets import shipped_presets
from cvgl.models.sample4geo import Sample4Geo
from cvgl.utils.distributed import whole


class Game4LocRecipe(PairedRecipe):
    overlap_slope: PositiveFloat = 5  # the paper's k


class Game4Loc(Sample4Geo):
    presets = shipped_presets("game4loc")
    recipe: Game4LocRecipe

    def load_batch(self, rows: Tensor) -> dict[str, Tensor]:
        """Where a dataset gives no overlaps, a pair overlaps in full."""
        overlap = (
            self.table.overlap.to_numpy(float)[rows[1].numpy()] if "overlap" in self.table else [1] * rows.shape[1]
        )
        return super().load_batch(rows) | {"overlap": torch.tensor(overlap, dtype=torch.float32)}

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        batch = whole(batch)
        satellite, drone = self.pair_features(batch)
        smoothing = torch.sigmoid(-self.recipe.overlap_slope * batch["overlap"])
        return {"info_nce": symmetric_info_nce(satellite.pooled, drone.pooled, self.logit_scale, smoothing)}
