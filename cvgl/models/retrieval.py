"""Retrieval methods: an image becomes a unit vector."""

import os
from collections.abc import Iterable
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cvgl.embedding import embed_images
from cvgl.images import ImageSource, Resampling
from cvgl.models.base import Method
from cvgl.models.parts.backbone import Backbone, BackboneRecipe, Features


class RetrievalRecipe(BackboneRecipe):
    resampling: Resampling = "bicubic"
    test_mirror: bool = False  # add the embedding of the left-right mirror image
    test_rotations: Literal[1, 2, 4] = 1  # add the embeddings of this many evenly spaced turns


class RetrievalMethod(Method):
    kind = "retrieval"
    recipe: RetrievalRecipe

    def build(self) -> None:
        self.backbone = Backbone(self.recipe)

    def extract(self, images: Tensor) -> Features:
        with self.autocast():
            return self.backbone(images.contiguous(memory_format=torch.channels_last))

    def describe(self, features: Features) -> Tensor:
        """(B, parts, D) embeddings. Each part weighs the same in the final vector."""
        return features.pooled[:, None]

    def activation_maps(self, features: Features) -> dict[str, Tensor]:
        """Named (B, C, H, W) maps for a report's heat maps."""
        return {"backbone": features.map}

    def forward(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) images in [0, 1] to (B, D) unit vectors."""
        views = [images.rot90(turns, (2, 3)) for turns in range(0, 4, 4 // self.recipe.test_rotations)]
        if self.recipe.test_mirror:
            views += [view.flip(3) for view in views]
        parts = torch.stack([self.describe(self.extract(view)) for view in views]).sum(0)
        return F.normalize(F.normalize(parts, dim=2).flatten(1))

    def embed(self, images: ImageSource | Iterable[ImageSource]) -> np.ndarray:
        """(N, D) unit vectors of files, PIL images or RGB arrays, preprocessing included."""
        if isinstance(images, str | os.PathLike | Image.Image) or (
            isinstance(images, np.ndarray) and images.ndim in (2, 3)
        ):
            return embed_images(self, [images])
        return embed_images(self, list(images))
