"""Any timm backbone as it comes, with no training."""

from cvgl.models.presets import shipped_presets
from cvgl.models.retrieval import RetrievalMethod


class ZeroShot(RetrievalMethod):
    presets = shipped_presets("zeroshot")
