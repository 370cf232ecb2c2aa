"""Heterogeneous graph filtering: which satellite tile each drone view is taken to show."""

import torch
import torch.nn.functional as F
from torch import Tensor

CHUNK_ROWS = 4096


def top_tiles(views: Tensor, tiles: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The cosines and indices of each view's k nearest tiles. Both are unit vectors."""
    best = [(some @ tiles.T).topk(min(k, len(tiles))) for some in views.split(CHUNK_ROWS)]
    return torch.cat([part.values for part in best]), torch.cat([part.indices for part in best])


def filtered_pairs(
    drones: Tensor, pseudo_views: Tensor, tiles: Tensor, clusters: Tensor, k: int, tau: float | None = None
) -> tuple[Tensor, Tensor]:
    """Each drone view's tile (-1 for none) and the pair's confidence.

    A view votes for the tiles that are among both its and its pseudo view's k nearest, and a whole cluster
    takes its members' favourite. With `tau`, votes are weighed as the paper's Eqs. 21-23 suggest.
    """
    drones, pseudo_views, tiles = (F.normalize(x) for x in (drones, pseudo_views, tiles))
    (direct, candidates), (bridged, seconded) = (top_tiles(views, tiles, k) for views in (drones, pseudo_views))
    same = candidates[:, :, None] == seconded[:, None]
    agreed = same.any(2) & (clusters >= 0)[:, None]
    if tau is None:
        votes = direct * (same * bridged[:, None]).sum(2)
    else:
        overlap = agreed.sum(1, keepdim=True) / k
        votes, agreed = direct * overlap, agreed & (overlap > tau)

    ballots, ballot = (clusters[:, None] * len(tiles) + candidates)[agreed].unique(return_inverse=True)
    totals = votes.new_zeros(len(ballots)).index_add_(0, ballot, votes[agreed])
    owner, n_clusters = ballots // len(tiles), int(clusters.max()) + 1
    most = totals.new_zeros(n_clusters).scatter_reduce(0, owner, totals, "amax", include_self=False)
    won = totals == most[owner]
    # The spare last entry is what noise, labelled -1, picks up.
    choice = clusters.new_full((n_clusters + 1,), -1).scatter_reduce(0, owner[won], ballots[won] % len(tiles), "amax")
    chosen = choice[clusters]
    return chosen, (drones * tiles[chosen]).sum(1) * (pseudo_views * tiles[chosen]).sum(1)
