"""Retrieval methods that train on (satellite, drone) pairs."""

from functools import lru_cache, partial
from typing import Literal

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt, field_validator
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cvgl.console import warn
from cvgl.errors import UsageError, listing
from cvgl.hardware import rank, world_size
from cvgl.images import load_square
from cvgl.models.base import as_float
from cvgl.models.parts.augment import Augmentation, augment_pair
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.heads import ClassHead
from cvgl.models.parts.samplers import sample_pairs
from cvgl.models.retrieval import RetrievalMethod, RetrievalRecipe
from cvgl.models.trainable import Trainable, TrainingRecipe

DECODED_BYTES = 2**30  # of training images kept in memory


class PairedRecipe(TrainingRecipe, RetrievalRecipe):
    sampler: Literal["pairs", "places"] = "pairs"  # an epoch visits every drone view, or every place
    augmentation: Augmentation = "flight"
    grad_checkpointing: bool = False
    micro_batch: PositiveInt | None = None  # images per backbone pass; the loss still sees the whole batch

    @field_validator("batch_size")
    @classmethod
    def _has_negatives(cls, batch_size: int) -> int:
        if batch_size < 2:
            raise ValueError("a batch needs at least 2 pairs, since the other pairs are each one's negatives")
        return batch_size


class PairedMethod(Trainable, RetrievalMethod):
    """Subclasses give `pair_losses`."""

    recipe: PairedRecipe

    def pair_losses(self, satellite: Features, drone: Features, places: Tensor) -> dict[str, Tensor]:
        """Losses on the whole batch, gathered from all devices. Row i of each argument is one place."""
        raise NotImplementedError

    def attach(self, table: pd.DataFrame, seed: int = 0) -> None:
        super().attach(table, seed)
        self.paths = self.table.path.tolist()
        self.is_drone = (self.table.view != "satellite").to_numpy()
        self.places = self.label_places()
        for head in self.modules():
            if isinstance(head, ClassHead):
                head.set_classes(int(self.places.max()) + 1)
        if self.recipe.grad_checkpointing:
            self.backbone.net.set_grad_checkpointing()
        size_px = self.recipe.image_size
        load = partial(load_square, size_px=size_px, resampling=self.recipe.resampling)
        self._load = lru_cache(DECODED_BYTES // (3 * size_px**2))(load)

    def label_places(self) -> np.ndarray:
        """The class of every training row."""
        if blank := int((self.table.place == "").sum()):
            raise UsageError(
                f"{blank:,} training rows have no place, which a supervised method needs. "
                "Fill them in, or use an unsupervised method such as uniabg."
            )
        if lonely := set(self.table.place[self.is_drone]) - set(self.table.place[~self.is_drone]):
            warn(f"These training places have no satellite image, so their views go unused: {listing(sorted(lonely))}")
        return pd.factorize(self.table.place, sort=True)[0]

    def plan_epoch(self, rng: np.random.Generator) -> np.ndarray:
        return sample_pairs(self.places, self.is_drone, self.recipe.batch_size, rng, self.recipe.sampler == "places")

    def load_batch(self, rows: Tensor) -> dict[str, Tensor]:
        images = np.array([[self._load(self.paths[row]) for row in view] for view in rows.tolist()])
        return {"images": torch.from_numpy(images), "places": torch.from_numpy(self.places[rows.numpy()])}

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        satellite, drone = self.extract_views(augment_pair(self.recipe.augmentation, *as_float(batch["images"])))
        return self.pair_losses(satellite, drone, gathered(batch["places"])[0])

    def extract_views(self, views: list[Tensor]) -> list[Features]:
        """Each view's features, for the batches of all devices."""
        images = torch.cat(views)
        if self.recipe.micro_batch:
            parts = [
                checkpoint(self.extract, part, use_reentrant=False) for part in images.split(self.recipe.micro_batch)
            ]
            features = Features(*map(torch.cat, zip(*parts, strict=True)))
        else:
            features = self.extract(images)
        maps, pooled = (gathered(tensor.unflatten(0, (len(views), -1))) for tensor in features)
        return [Features(*view) for view in zip(maps, pooled, strict=True)]


def gathered(local: Tensor) -> Tensor:
    """Join every device's (views, batch, ...) along the batch."""
    if world_size() == 1:
        return local
    fixed = local.detach().contiguous()
    parts = [torch.empty_like(fixed) for _ in range(world_size())]
    torch.distributed.all_gather(parts, fixed)
    if local.requires_grad:
        # Each device differentiates its own part of one shared loss. DDP then averages where a sum is due.
        parts[rank()] = fixed + world_size() * (local - fixed)
    return torch.cat(parts, dim=1)
