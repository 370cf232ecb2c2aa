"""An untrained baseline: project the rover's pixels to the ground and correlate them with the map."""

import cv2
import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from cvgl.geometry import Frame, Map
from cvgl.models.parts.search import Evidence, can_reach_map, correlate
from cvgl.models.parts.terrain import back_project, unit_grid
from cvgl.models.pose import PoseMethod, PoseRecipe
from cvgl.utils.images import resize
from cvgl.utils.options import Inference

MIN_OVERLAP = 0.25  # of the ground in view; a sliver can correlate well by chance


class BevNccRecipe(PoseRecipe):
    image_size: Inference[int] = Field(256, ge=16, le=4096)
    max_range: Inference[PositiveFloat] = 0.2  # as a share of the map's side
    sharpness: Inference[PositiveFloat] = 40  # logits per unit of correlation


class BevNcc(PoseMethod):
    revision = 2
    fixed_precision = "fp32"  # it has no network
    recipe: BevNccRecipe

    def encode_map(self, map: Map) -> Tensor:
        grey = self._grey(map.image)
        grey = (grey - grey.mean()) / grey.std().clamp_min(1e-6)
        return torch.stack([torch.ones_like(grey), grey, grey**2])

    def weigh(self, frame: Frame, map: Map, encoded_map: Tensor, axis_m: Tensor) -> Evidence | None:
        size, like = self.recipe.image_size, axis_m.new_tensor
        grey, depth_m = self._grey(resize(frame.image, size)).flatten(), like(frame.depth_at(size)).flatten()
        offsets_m = back_project(unit_grid(size, self.device), depth_m, like(frame.unit_to_ray))
        projection = like(map.unit_projection(frame.prior_m))
        usable = (depth_m > 0) & (depth_m < self.recipe.max_range * map.side_m(frame.prior_m[2]))
        usable &= can_reach_map(projection, offsets_m, frame.search_radius_m)
        if usable.sum() < 2 or grey[usable].std() == 0:
            return None
        area = depth_m[usable] ** 2  # far pixels stand for more ground
        area, grey = area / area.sum(), grey[usable]
        grey = (grey - area @ grey) / grey.std()
        # The sums of a correlation coefficient, each over only the ground that falls on the map.
        weights = area[:, None] * grey[:, None] ** like([0, 1, 2, 0, 1, 0])
        outputs = [slice(n, n + 1) for n in range(6)]
        sums = correlate(encoded_map[[0, 0, 0, 1, 1, 2]], projection, offsets_m[usable], weights, outputs, axis_m)
        overlap = sums[0]
        if overlap.max() < MIN_OVERLAP:
            return None
        a, aa, b, ab, bb = sums[1:] / overlap.clamp_min(MIN_OVERLAP)
        correlation = (ab - a * b) / ((aa - a * a).clamp_min(1e-3) * (bb - b * b).clamp_min(1e-3)).sqrt()
        return Evidence(self.recipe.sharpness * correlation * overlap.clamp(0, 1).sqrt() * (overlap >= MIN_OVERLAP))

    def _grey(self, rgb: np.ndarray) -> Tensor:
        return torch.tensor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), dtype=torch.float32, device=self.device)
