"""DBSCAN on the k-reciprocal Jaccard distance."""

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.neighbors import sort_graph_by_row_values
from torch import Tensor

from cvgl.inference.jaccard import jaccard_distance
from cvgl.inference.search import find_twins
from cvgl.metrics.relevance import nth_of_run


def cluster(features: Tensor, k1: int, k2: int, eps: float, min_samples: int) -> np.ndarray:
    """Each point's cluster, or -1 for noise. The features' length matters: do not normalise them."""
    stand_in = _stand_ins(features.cpu().numpy(), copies=max(k1, k2, min_samples) + 1)
    distinct, position = np.unique(stand_in, return_inverse=True)
    graph = jaccard_distance(features if len(distinct) == len(features) else features[distinct], k1, k2, eps)
    graph = sort_graph_by_row_values(graph, warn_when_not_sorted=False)
    return DBSCAN(eps, min_samples=min_samples, metric="precomputed").fit_predict(graph)[position]


def _stand_ins(features: np.ndarray, copies: int) -> np.ndarray:
    """Each point's own index. Beyond so many `copies` of one point, more change nothing, and the first stands in."""
    length = np.sqrt(np.einsum("ij,ij->i", features, features)).clip(1e-30)
    twins, originals = find_twins(features, np.full_like(length, length.max()))
    order = np.argsort(originals, kind="stable")
    surplus = order[nth_of_run(originals[order]) >= copies]
    stand_in = np.arange(len(features))
    stand_in[twins[surplus]] = originals[surplus]
    return stand_in
