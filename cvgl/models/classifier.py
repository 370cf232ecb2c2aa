"""Retrieval methods whose branches each end in a classifier of the training places."""

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from cvgl.models.paired import PairedMethod, PairedRecipe
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.heads import ClassHead
from cvgl.models.parts.losses import cross_view_triplet


class ClassifierRecipe(PairedRecipe):
    dropout: float = Field(0.5, ge=0, lt=1)
    class_weight: NonNegativeFloat = 1
    triplet_weight: NonNegativeFloat = 1
    margin: NonNegativeFloat = 0.3


class ClassifierMethod(PairedMethod):
    """One class head per branch, trained by cross-entropy and a cross-view triplet loss."""

    recipe: ClassifierRecipe

    def branches(self, features: Features) -> list[Tensor]:
        """One (B, C) vector per head."""
        raise NotImplementedError

    def add_heads(self, widths: list[int]) -> None:
        self.heads = nn.ModuleList(ClassHead(width, self.recipe.dropout) for width in widths)

    def describe(self, features: Features) -> Tensor:
        return self.head_embeddings(features)

    def head_embeddings(self, features: Features) -> Tensor:
        pairs = zip(self.heads, self.branches(features), strict=True)
        return torch.stack([head(branch) for head, branch in pairs], dim=1)

    def pair_losses(self, satellite: Features, drone: Features, places: Tensor) -> dict[str, Tensor]:
        recipe = self.recipe
        # One view at a time, as in the references: batch statistics are per view.
        per_head = torch.stack([self.head_embeddings(satellite), self.head_embeddings(drone)]).unbind(2)
        logits = [head.get_submodule("classify")(views) for head, views in zip(self.heads, per_head, strict=True)]
        entropy = F.cross_entropy(torch.cat(logits).flatten(0, 1), places.repeat(2 * len(logits)))
        losses = {"class": recipe.class_weight * 2 * entropy}  # summed over views, averaged over heads
        if recipe.triplet_weight:
            triplets = [cross_view_triplet(views[0], views[1], places, recipe.margin) for views in per_head]
            losses["triplet"] = recipe.triplet_weight * torch.stack(triplets).mean()
        return losses
