"""For each training view, the tiles that it is likeliest to be taken for, nearest first."""

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from torch import Tensor

from cvgl.metrics.geo import in_space_m

SCORES_AT_ONCE = 2**25


def nearest_by_similarity(views: Tensor, tiles: Tensor, count: int) -> np.ndarray:
    blocks = views.split(max(SCORES_AT_ONCE // len(tiles), 1))
    return torch.cat([(some @ tiles.T).topk(count).indices for some in blocks]).cpu().numpy()


def nearest_by_position(views: pd.DataFrame, tiles: pd.DataFrame, count: int) -> np.ndarray | None:
    """None unless every row has a position."""
    for columns, to_metres in ((["lon", "lat"], in_space_m), (["x_m", "y_m"], np.asarray)):
        if all(columns[0] in table and table[columns].notna().all(axis=None) for table in (views, tiles)):
            views_m, tiles_m = (to_metres(table[columns].to_numpy(float)) for table in (views, tiles))
            return KDTree(tiles_m).query(views_m, range(1, count + 1), workers=-1)[1]
    return None
