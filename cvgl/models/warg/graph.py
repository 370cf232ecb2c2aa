"""The rover's graph: chosen points of its image, with their features and places on the ground."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cvgl.models.parts.search import sliding_max
from cvgl.models.parts.terrain import back_project, unit_grid

Selection = Literal["salient", "area"]
ABSENT = -1e4  # the saliency of a slot with no node: it weighs nothing, and unlike -inf it cannot make NaN


class Graph(NamedTuple):
    features: Tensor  # (B, N, D), unit length
    saliency: Tensor  # (B, N)
    offsets_m: Tensor  # (B, N, 3) from the camera, in world axes
    unit: Tensor  # (B, N, 2) in the rover's image

    @property
    def present(self) -> Tensor:
        return self.saliency > ABSENT


def local_maxima(saliency: Tensor, radius: int) -> Tensor:
    """Three passes of non-maximum suppression: each admits the maxima of what earlier ones left uncovered."""
    kept = torch.zeros_like(saliency, dtype=torch.bool)
    for remaining in (2, 1, 0):
        kept |= (saliency == sliding_max(saliency, radius)) & saliency.isfinite()
        if remaining:
            saliency = saliency.masked_fill(sliding_max(kept.float(), radius) > 0, -torch.inf)
    return kept


def build_graph(
    pyramid: Sequence[Tensor],
    depth_m: Tensor,
    unit_to_ray: Tensor,
    nodes_per_scale: int,
    selection: Selection,
    seeds: Sequence[int] = (),
) -> Graph:
    """`depth_m` is (B, H, H), and 0 wherever no node may sit. A draw by area takes a seed for each frame."""
    parts, generators = [], [torch.Generator().manual_seed(seed) for seed in seeds]
    for level in pyramid:
        side = level.shape[-1]
        border = max(1, side // 64)
        depth = F.interpolate(depth_m[:, None], (side, side), mode="nearest-exact")[:, 0]
        allowed = F.pad(depth[:, border:-border, border:-border] > 0, [border] * 4)
        if selection == "salient":
            merit = level[:, -1].detach().masked_fill(~allowed, -torch.inf)
            allowed = local_maxima(merit, border)
        else:  # a draw without replacement; on level ground a pixel's area grows as its depth cubed
            lots = torch.stack([torch.empty(side, side).exponential_(generator=each) for each in generators])
            merit = depth**3 / lots.to(depth.device)
        best = merit.masked_fill(~allowed, -torch.inf).flatten(1).topk(min(nodes_per_scale, side**2))
        picked = level.flatten(2).take_along_dim(best.indices[:, None], dim=2).mT
        unit = unit_grid(side, level.device)[best.indices]
        offsets_m = back_project(unit, depth.flatten(1).gather(1, best.indices), unit_to_ray)
        saliency = picked[..., -1].masked_fill(best.values.isneginf(), ABSENT)
        parts.append((F.normalize(picked[..., :-1], dim=2), saliency, offsets_m, unit))
    return Graph(*(torch.cat(column, dim=1) for column in zip(*parts, strict=True)))
