"""FSRA: a transformer whose patches are grouped into regions by their activation."""

from pathlib import Path
from typing import Any

from pydantic import PositiveInt, model_validator
from torch import Tensor

from cvgl.models.classifier import ClassifierMethod, ClassifierRecipe
from cvgl.models.parts import legacy_vit
from cvgl.models.parts.backbone import Features
from cvgl.models.presets import shipped_presets
from cvgl.utils.errors import UsageError
from cvgl.utils.options import Network

SUBSTITUTE = "vit_small_patch16_224.augreg_in21k_ft_in1k"


class FSRARecipe(ClassifierRecipe):
    regions: Network[PositiveInt] = 3

    @model_validator(mode="before")
    @classmethod
    def _the_old_weights_bring_their_network(cls, values: Any) -> Any:
        file = values.get("backbone_weights") if values.get("backbone") == SUBSTITUTE else None
        if file and Path(str(file)).is_file() and legacy_vit.holds_its_weights(Path(str(file))):
            return values | {"backbone": legacy_vit.NAME}
        return values


class FSRA(ClassifierMethod):
    presets = shipped_presets("fsra")
    recipe: FSRARecipe

    @classmethod
    def notes(cls, recipe: Any) -> list[str]:
        return ["substitute backbone, half the size of FSRA's"] if recipe.backbone == SUBSTITUTE else []

    def build(self) -> None:
        super().build()
        self.add_heads([self.backbone.pooled_channels] + [self.backbone.channels] * self.recipe.regions)

    def branches(self, features: Features) -> list[Tensor]:
        patches, regions = features.map.flatten(2).mT, self.recipe.regions
        if not (size := patches.shape[1] // regions):
            raise UsageError(f"{patches.shape[1]} patches cannot form {regions} regions. Raise image_size.")
        order = patches.mean(2, keepdim=True).argsort(dim=1, descending=True)
        hottest_first = patches.gather(1, order.expand_as(patches))
        groups = hottest_first.tensor_split([size * region for region in range(1, regions)], dim=1)
        return [features.pooled, *(group.mean(1) for group in groups)]
