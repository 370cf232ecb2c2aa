"""How well a graph fits the map at each camera position: exactly, and approximately for all at once."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cvgl.models.parts.search import can_reach_map, correlate
from cvgl.models.warg.decoders import resized
from cvgl.models.warg.graph import Graph

SALIENCY_SPAN = 9.0  # FFT rounding would swamp map weights that differ by more than e to this power


def agreement(
    graph: Graph, pyramid: Sequence[Tensor], projection: Tensor, positions_m: Tensor
) -> tuple[Tensor, Tensor]:
    """The exact score of (B, T, 3) positions before its temperature: (B, T), and (S, B, T) for each map alone.

    It is the mean cosine between nodes and the map features under them, weighted by a softmax of both saliencies.
    """
    # Projection is linear before the division, so positions and nodes are projected apart, then added.
    cameras = positions_m @ projection[..., :3].mT + projection[:, None, :, 3]
    homogeneous = cameras[:, :, None] + (graph.offsets_m @ projection[..., :3].mT)[:, None]
    unit = homogeneous[..., :2] / homogeneous[..., 2:].clamp_min(1e-6)
    node_features = graph.features.mT[:, :, None].contiguous()
    means, masses = [], []
    for level in pyramid:
        sampled = F.grid_sample(level.expand(len(unit), -1, -1, -1), unit, align_corners=False)
        features, saliency = sampled.split([sampled.shape[1] - 1, 1], dim=1)
        cosine = (features * node_features).sum(1) * features.square().sum(1).clamp_min(1e-24).rsqrt()
        weight = saliency[:, 0] + graph.saliency[:, None]
        masses.append(weight.logsumexp(2))
        means.append((weight.softmax(2) * cosine).sum(2))
    alone = torch.stack(means)
    return (torch.stack(masses).softmax(0) * alone).sum(0), alone


class MapField:
    """A map's pyramid summed into one image, over which the score's numerator and denominator are correlations."""

    def __init__(self, pyramid: Sequence[Tensor]) -> None:
        self.pyramid = [level.contiguous(memory_format=torch.channels_last) for level in pyramid]
        ceiling = max(float(level[:, -1].max()) for level in pyramid)
        self.field = torch.zeros_like(self.pyramid[-1][0])
        self.off_map_weight = len(pyramid) * float(torch.tensor(-ceiling).clamp(-SALIENCY_SPAN, SALIENCY_SPAN).exp())
        for level in pyramid:
            sampled = resized(level, self.field.shape[1:], align_corners=False)[0]
            weight = (sampled[-1] - ceiling).clamp_min(-SALIENCY_SPAN).exp()
            self.field[:-1] += weight * F.normalize(sampled[:-1], dim=0)
            self.field[-1] += weight
        self.field[-1] -= self.off_map_weight  # so that the field is zero beyond the map

    def approximate_agreement(self, graph: Graph, projection: Tensor, axis_m: Tensor) -> Tensor | None:
        """(G, G) for a graph of one frame; None if none of its nodes can land on the map."""
        useful = graph.present[0] & can_reach_map(projection, graph.offsets_m[0], float(axis_m[-1]))
        if not useful.any():
            return None
        weights = F.pad(graph.features[0], (0, 1), value=1) * graph.saliency[0].softmax(0)[:, None]
        outputs = [slice(-1), slice(-1, None)]
        numerator, denominator = correlate(
            self.field, projection, graph.offsets_m[0, useful], weights[useful], outputs, axis_m
        )
        return (numerator / (denominator + self.off_map_weight).clamp_min(1e-6)).clamp(-1, 1)
