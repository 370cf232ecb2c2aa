"""LPN: one classifier for each square ring about the image's centre."""

import copy
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from cvgl.inference.batches import as_float
from cvgl.models.classifier import ClassifierMethod, ClassifierRecipe
from cvgl.models.parts.augment import PER_VIEW
from cvgl.models.parts.backbone import Backbone, Features
from cvgl.models.parts.samplers import cycle
from cvgl.models.presets import shipped_presets
from cvgl.utils.distributed import whole
from cvgl.utils.errors import UsageError
from cvgl.utils.options import Network, Several


class LPNRecipe(ClassifierRecipe):
    rings: Network[PositiveInt] = 4
    extra_views: Network[Several[str]] = []  # noqa: RUF012  (ground views, which share a second backbone)

    @model_validator(mode="after")
    def _extra_views_are_unpaired(self) -> Self:
        if self.extra_views and self.triplet_weight:
            raise ValueError("a triplet loss is between drone and satellite pairs alone; also set extra_views=[]")
        return self


class LPN(ClassifierMethod):
    """With no triplet loss it needs no pairs, so each view is shuffled on its own."""

    revision = 2
    presets = shipped_presets("lpn")
    views_apart = True
    recipe: LPNRecipe

    def build(self) -> None:
        super().build()
        # A ResNet's last stage keeps its resolution.
        for layer in getattr(self.backbone.net, "layer4", nn.Identity()).modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
            elif isinstance(layer, nn.AvgPool2d):
                layer.kernel_size = layer.stride = 1
        if self.recipe.extra_views:
            self.ground_backbone = copy.deepcopy(self.backbone)
        self.add_heads([self.backbone.channels] * self.recipe.rings)

    def backbone_for(self, view: str) -> Backbone:
        return self.ground_backbone if view in self.recipe.extra_views else self.backbone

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

    def plan_epoch(self, rng: np.random.Generator) -> np.ndarray:
        """One pass over the satellite images."""
        if self.recipe.triplet_weight:
            return super().plan_epoch(rng)
        rows_of, size = self.table.groupby("view").indices, self.recipe.batch_size
        steps = len(rows_of["satellite"]) // size
        views = ["satellite", *sorted(rows_of.keys() - {"satellite"})]
        return np.stack([cycle(rows_of[view], steps, size, rng) for view in views], axis=1)

    def load_batch(self, rows: Tensor) -> dict[str, Tensor]:
        if self.recipe.triplet_weight:
            return super().load_batch(rows)
        images = {self.views[some[0]]: self.load_images(some, self.views[some[0]]) for some in rows.tolist()}
        return images | {"places": torch.from_numpy(self.places[rows.numpy()].T)}

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.recipe.triplet_weight:
            return super().losses(batch)
        batch = whole(batch)
        places, augment = batch.pop("places").T, PER_VIEW[self.recipe.augmentation]
        images = [augment(as_float(pixels), view == "satellite") for view, pixels in batch.items()]
        losses = {}
        for features, classes in zip(self.extract_views(images, list(batch)), places, strict=True):
            per_ring = zip(self.heads, self.head_embeddings(features).unbind(1), strict=True)
            logits = torch.cat([head.get_submodule("classify")(embedding) for head, embedding in per_ring])
            losses[features.view] = self.recipe.class_weight * F.cross_entropy(logits, classes.repeat(len(self.heads)))
        return losses
