"""The k-reciprocal Jaccard distance, with memory linear in the number of images."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from cvgl.utils.hardware import native_precision
from cvgl.utils.parallel import prefetched

BLOCK_ROWS = 2048
GROUP = 16
NEGLIGIBLE_WEIGHT = 1e-9
CROWD, CROWD_KEPT = 2048, 32
BF16_ERROR = 2**-7  # of a product, relative to its factors' lengths


def nearest_neighbours(features: Tensor, k: int, shortlist: bool | None = None) -> Tensor:
    """(N, k) indices by Euclidean distance, each point first in its own row.

    Where bf16 is native it draws up a shortlist, which is rescored in fp32. Rows whose answer rounding
    could have changed are searched again in fp32.
    """
    points = features - features.mean(0)  # distances stay, and rounding errors shrink
    half_squares = points.square().sum(1) / 2
    if shortlist is None:
        shortlist = native_precision(points.device) == "bf16"
    if not shortlist or len(points) <= 3 * k:
        return _closest(points, half_squares, k)[1]
    rough, candidates = _closest(points.bfloat16(), half_squares, 3 * k)
    exact = _products(points, candidates) - half_squares[:, None] - half_squares[candidates]
    exact[:, 0] = torch.inf
    best = exact.topk(k)
    neighbours = candidates.gather(1, best.indices)
    margin = BF16_ERROR * 2 * (half_squares * half_squares.max()).sqrt()
    for rows in (best.values[:, -1] < rough[:, -1] + margin).nonzero()[:, 0].split(256):
        closeness = points[rows] @ points.T - half_squares
        closeness[torch.arange(len(rows)), rows] = torch.inf
        neighbours[rows] = closeness.topk(k).indices
    return neighbours


def _closest(points: Tensor, half_squares: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Top k of minus half the squared distance. Each block of products serves its rows and its columns."""
    values = half_squares.new_full((len(points), k), -torch.inf)
    indices = torch.zeros_like(values, dtype=torch.long)

    def merge(rows: slice, closeness: Tensor, group_best: Tensor, first_column: int) -> None:
        # The k best lie in the k best groups, and most groups cannot improve on what a row already has.
        needed = min(int((group_best > values[rows, -1:]).sum(1).max()), k)
        columns = group_best.topk(needed, sorted=False).indices[..., None] * GROUP + torch.arange(
            GROUP, device=values.device
        )
        columns = columns.flatten(1)
        best = torch.cat([values[rows], closeness.gather(1, columns)], dim=1).topk(k)
        values[rows] = best.values
        indices[rows] = torch.cat([indices[rows], columns + first_column], dim=1).gather(1, best.indices)

    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(points), BLOCK_ROWS)]
    for n, rows in enumerate(blocks):
        for columns in blocks[n:]:
            closeness = (points[rows] @ points[columns].T).float()
            closeness.sub_(half_squares[rows, None]).sub_(half_squares[columns])
            if rows == columns:
                closeness.fill_diagonal_(torch.inf)
            height, width = closeness.shape
            if height % GROUP or width % GROUP:
                closeness = torch.nn.functional.pad(
                    closeness, (0, -width % GROUP, 0, -height % GROUP), value=-torch.inf
                )
            merge(rows, closeness[:height], closeness[:height].unflatten(1, (-1, GROUP)).amax(2), columns.start)
            if rows != columns:
                merge(
                    columns,
                    closeness.T[:width],
                    closeness.unflatten(0, (-1, GROUP)).amax(1).T[:width],
                    rows.start,
                )
    return values, indices


def _products(features: Tensor, columns: Tensor) -> Tensor:
    """Each row's dot products with the rows that (N, K) `columns` names."""
    products = features.new_empty(columns.shape)  # small results between large blocks would fragment the heap
    for some, others, out in zip(features.split(32), columns.split(32), products.split(32), strict=True):
        out.copy_((some[:, None] @ features[others].mT)[:, 0])
    return products


def reciprocal_weights(features: Tensor, k1: int, k2: int) -> sparse.csr_array:
    """Each point as weights on its k-reciprocal neighbours, which sum to 1."""
    n = len(features)
    neighbours = nearest_neighbours(features, min(max(k1, k2), n)).cpu().numpy()

    def nearest(k: int) -> sparse.csr_array:
        columns = neighbours[:, :k]
        starts = np.arange(n + 1) * columns.shape[1]
        return sparse.csr_array((np.ones(columns.size, np.float32), columns.flatten(), starts), shape=(n, n))

    wide, narrow = (graph * graph.T for graph in (nearest(k1), nearest(min(round(k1 / 2) + 1, k1))))
    shared = ((wide @ narrow) * wide).tocsr()
    shared.data = (3 * shared.data > 2 * narrow.sum(1)[shared.indices]).astype(np.float32)
    shared.eliminate_zeros()
    weights = (wide + shared @ narrow).tocsr()

    counts = np.diff(weights.indptr)
    real = np.arange(counts.max()) < counts[:, None]
    columns = np.zeros(real.shape, np.int64)
    columns[real] = weights.indices
    logits = 2 * _products(features, torch.from_numpy(columns).to(features.device)).cpu()
    weights.data = logits.masked_fill(torch.from_numpy(~real), -torch.inf).softmax(1).numpy()[real]
    weights.data[weights.data < NEGLIGIBLE_WEIGHT] = 0
    weights.eliminate_zeros()
    return (nearest(k2) @ weights / min(k2, n)).tocsr()


def overlaps(rows: sparse.csr_array, by_column: sparse.csr_array) -> sparse.csr_array:
    """The sums of minima of some points' weights and others', which are transposed. Only shared columns count."""
    minima = by_column[rows.indices]
    minima.data = np.minimum(minima.data, np.repeat(rows.data, np.diff(minima.indptr)))
    summing = (np.ones_like(rows.data), np.arange(rows.nnz), rows.indptr)
    return sparse.csr_array(summing, shape=(rows.shape[0], rows.nnz)) @ minima


def jaccard_distance(features: Tensor, k1: int, k2: int, within: float = 1.0) -> sparse.csr_array:
    """Distances up to `within`, as stored entries (zeros too). All others are larger, or exactly 1."""
    weights = reciprocal_weights(features, k1, k2)
    by_column = without_crowds(weights.T.tocsr())

    def distances(start: int) -> sparse.csr_array:
        overlap = overlaps(weights[start : start + 256], by_column)
        overlap.data[1 - overlap.data / (2 - overlap.data) > within] = 0
        overlap.eliminate_zeros()
        return overlap

    result = sparse.vstack(list(prefetched(distances, range(0, len(features), 256))), format="csr")
    if by_column.nnz < weights.nnz:  # a crowd's first few must find those that find them
        result = result.maximum(result.T).tocsr()
    result.data = np.maximum(1 - result.data / (2 - result.data), 0)
    return result


def without_crowds(by_column: sparse.csr_array) -> sparse.csr_array:
    """When features collapse, a few points are everyone's neighbours, and all pairs would overlap through them.

    Of such a crowd only the first few stay to be found. The others still find those, so the cluster holds together.
    """
    sizes = np.diff(by_column.indptr)
    if sizes.max() > CROWD:
        by_column.sort_indices()
        for column in np.flatnonzero(sizes > CROWD):
            by_column.data[by_column.indptr[column] + CROWD_KEPT : by_column.indptr[column + 1]] = 0
        by_column.eliminate_zeros()
    return by_column
