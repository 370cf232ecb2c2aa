"""Losses between a batch's satellite and drone embeddings."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def learned_logit_scale() -> nn.Parameter:
    return nn.Parameter(torch.tensor(math.log(1 / 0.07)))


def symmetric_info_nce(
    satellite: Tensor, drone: Tensor, logit_scale: Tensor, smoothing: Tensor | float = 0.1
) -> Tensor:
    """The label smoothing is one number, or one for each pair."""
    logits = logit_scale.exp() * F.normalize(satellite) @ F.normalize(drone).T
    both = torch.stack([logits, logits.T]).log_softmax(2)
    return -((1 - smoothing) * both.diagonal(dim1=1, dim2=2) + smoothing * both.mean(2)).mean()


def cross_view_triplet(satellite: Tensor, drone: Tensor, places: Tensor, margin: float) -> Tensor:
    """Every embedding is an anchor, against its farthest positive and nearest negative in the other view."""
    distance = (2 - 2 * F.normalize(satellite) @ F.normalize(drone).T).clamp_min(1e-6).sqrt()
    distance = torch.stack([distance, distance.T])
    same = places[:, None] == places
    farthest_positive = distance.masked_fill(~same, 0).amax(2)
    nearest_negative = distance.masked_fill(same, torch.inf).amin(2)
    return F.relu(farthest_positive - nearest_negative + margin).mean()
