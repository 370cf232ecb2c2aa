"""Dense alignment of a drone photo with a map, by a frozen backbone: what `cvgl locate` does."""

from cvgl.inference.dense.patches import BACKBONE, PatchNetwork
from cvgl.models.base import Method
from cvgl.models.parts.backbone import StartingWeights
from cvgl.utils.options import Inference, Network


class AlignRecipe(StartingWeights):
    backbone: Network[str] = BACKBONE
    keypoints: Inference[bool] = True  # SIFT refines a pose, and tries the photos that do not align


class Align(Method):
    """It holds the network. `cvgl.mapping.locator.Locator` does the work."""

    kinds = ("locate",)
    recipe: AlignRecipe

    def build(self) -> None:
        self.network = PatchNetwork(self.recipe.backbone, self.recipe.pretrained)
