"""Retrieval methods: an image becomes a unit vector."""

import inspect
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from pydantic import Field
from torch import Tensor

from cvgl.inference.embedder import Compiles, OneView, augmented_copies, tensors_state
from cvgl.inference.embedding import embed_images
from cvgl.models.base import Method
from cvgl.models.parts.backbone import Backbone, BackboneRecipe, Features
from cvgl.utils.images import ImageSource, Resampling, Size
from cvgl.utils.options import Execution, Inference, Network

Side = Annotated[int, Field(ge=16, le=4096)]


class RetrievalRecipe(BackboneRecipe):
    resampling: Network[Resampling] = "bicubic"
    view_sizes: Network[dict[str, tuple[Side, Side]]] = Field(default_factory=dict)  # height, width; else image_size
    test_size: Inference[Side | None] = None  # in place of image_size; other views are scaled alike
    test_view_sizes: Inference[dict[str, tuple[Side, Side]]] = Field(default_factory=dict)  # in place of those
    test_mirror: Inference[bool] = False  # add the embedding of the left-right mirror image
    test_rotations: Inference[Literal[1, 2, 4]] = 1  # add the embeddings of this many evenly spaced turns
    compile: Execution[Compiles] = "auto"

    @property
    def has_several_sizes(self) -> bool:
        return bool(self.view_sizes or self.test_size or self.test_view_sizes)

    def training_size(self, view: str) -> Size:
        return self.view_sizes.get(view, (self.image_size, self.image_size))


class RetrievalMethod(Method):
    """It is an `Embedder`. Subclasses give `describe`, or `extract` too for a network of their own."""

    recipe: RetrievalRecipe

    def build(self) -> None:
        self.backbone = Backbone(self.recipe, any_size=self.recipe.has_several_sizes)

    def extract(self, images: Tensor, view: str = "drone") -> Features | Tensor:
        """An override may also give a (B, C, H, W) map alone, or (B, C) vectors."""
        with self.autocast():
            return self.backbone_for(view)(images.contiguous(memory_format=torch.channels_last))._replace(view=view)

    def backbone_for(self, view: str) -> Backbone:
        return self.backbone

    def describe(self, features: Features) -> Tensor:
        """(B, parts, D) embeddings. Each part weighs the same in the final vector."""
        return features.pooled[:, None]

    def activation_maps(self, features: Features) -> dict[str, Tensor]:
        """Named (B, C, H, W) maps for a report's heat maps."""
        return {"backbone": features.map}

    def forward(self, images: Tensor, view: str = "drone") -> Tensor:
        """(B, 3, H, W) images in [0, 1] to (B, D) unit vectors."""
        copies = augmented_copies(images, self.recipe.test_rotations, self.recipe.test_mirror)
        parts = torch.stack([self.describe(self.features(copy, view)) for copy in copies]).sum(0)
        return F.normalize(F.normalize(parts.reshape(images.shape[0], -1, parts.shape[-1]), dim=2).flatten(1))

    def features(self, images: Tensor, view: str) -> Features:
        found = _with_view(self.extract, images, view)
        if not isinstance(found, Tensor):
            return found._replace(view=view)
        map = found.float() if found.ndim == 4 else found.float()[:, :, None, None]
        return Features(map, map.mean((2, 3)), view)

    def vectors(self, images: Tensor, view: str) -> Tensor:
        return _with_view(self.forward, images, view)

    def embed(self, images: ImageSource | Iterable[ImageSource], view: str = "drone") -> np.ndarray:
        """(N, D) unit vectors of files, PIL images or RGB arrays, preprocessing included."""
        one_array = isinstance(images, np.ndarray) and images.ndim in (2, 3)
        if one_array or isinstance(images, str | os.PathLike | Image.Image):
            return embed_images(self, [images], view)  # type: ignore[list-item]
        return embed_images(self, list(images), view)

    @property
    def resampling(self) -> Resampling:
        return self.recipe.resampling

    @property
    def compiles(self) -> Compiles:
        """Not for the passes within a training, whose weights keep changing, nor in int8."""
        return not self.training and self.active_precision != "int8" and self.recipe.compile

    def as_module(self, view: str) -> OneView:
        return OneView(self, partial(self.vectors, view=view))

    def state(self) -> object:
        return tensors_state(self), self.recipe.model_dump_json(), self.active_precision, self.device

    def input_size(self, view: str) -> Size:
        height, width = self.recipe.training_size(view)
        scale = (self.recipe.test_size or self.recipe.image_size) / self.recipe.image_size
        return self.recipe.test_view_sizes.get(view, (round(height * scale), round(width * scale)))

    def embed_batch(self, images: Tensor, view: str) -> Tensor:
        with self.evaluating():
            return self.vectors(images, view)


def _with_view(function: Callable[..., Any], images: Tensor, view: str) -> Any:
    """A subclass that treats all views alike need not take one."""
    return function(images, view) if len(inspect.signature(function).parameters) > 1 else function(images)
