"""Re-rankers: each turns a search into new scores, without knowing which answers are right."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from cvgl.inference.search import find_twins, lengths, similarities
from cvgl.utils.errors import UsageError, unknown

if TYPE_CHECKING:
    from cvgl.inference.perturb import Perturbation
    from cvgl.utils.hardware import Precision

EXPANSION_RESULTS, EXPANSION_POWER = 3, 3
RECIPROCAL_K1, RECIPROCAL_K2, COSINE_SHARE = 20, 6, 0.3  # as Zhong et al. set them
ALIGNED_RESULTS = 100


@dataclass(frozen=True)
class Images:
    """The files behind one side's vectors."""

    paths: np.ndarray
    view: str
    perturbation: "Perturbation | None" = None


@dataclass(frozen=True)
class Search:
    """What a re-ranker may look at."""

    queries: np.ndarray  # (Q, D)
    gallery: np.ndarray  # (G, D)
    images: tuple[Images, Images] | None = None  # of the queries and the gallery
    precision: "Precision | None" = None  # of a network that looks at those

    def within(self, kept: np.ndarray) -> "Search":
        """For the gallery that is left under the mask `kept`."""
        images = self.images and (self.images[0], replace(self.images[1], paths=self.images[1].paths[kept]))
        return Search(self.queries, self.gallery[kept], images, self.precision)

    def scores(self) -> Iterator[np.ndarray]:
        return similarities(self.queries, self.gallery)


Reranker = Callable[[Search], Iterator[np.ndarray]]
"""It yields consecutive rows of the new (Q, G) scores."""


def query_expansion(search: Search) -> Iterator[np.ndarray]:
    """Search again, with each query moved towards its best results, weighted by their cubed cosines."""
    expanded = search.queries / lengths(search.queries, "query")[:, None]
    gallery_lengths, start = lengths(search.gallery, "gallery"), 0
    for scores in search.scores():
        rows, columns = _best(scores, EXPANSION_RESULTS)
        weights = scores[rows, columns].clip(0) ** EXPANSION_POWER / gallery_lengths[columns]
        np.add.at(expanded, start + rows, weights[:, None] * search.gallery[columns])
        start += len(scores)
    return similarities(expanded, search.gallery)


def k_reciprocal(search: Search) -> Iterator[np.ndarray]:
    """Mix in how far the k-reciprocal neighbours of a query and a result overlap, among queries and gallery alike."""
    import torch

    from cvgl.inference.jaccard import overlaps, reciprocal_weights, without_crowds

    unit = np.vstack([side / lengths(side, "given")[:, None] for side in (search.queries, search.gallery)])
    twins, originals = find_twins(unit[len(search.queries) :], np.ones(len(search.gallery)))
    weights, start = reciprocal_weights(torch.from_numpy(unit), RECIPROCAL_K1, RECIPROCAL_K2), 0
    by_column = without_crowds(weights[len(search.queries) :].T.tocsr())
    for scores in (some for block in search.scores() for some in np.split(block, range(256, len(block), 256))):
        shared = overlaps(weights[start : start + len(scores)], by_column).toarray()
        shared[:, twins] = shared[:, originals]
        start += len(scores)
        yield COSINE_SHARE * scores / 2 + (1 - COSINE_SHARE) * shared / (2 - shared)  # both span 1


def align(search: Search) -> Iterator[np.ndarray]:
    """Add to each query's best results the evidence that photo and tile can be laid over each other."""
    from cvgl.inference.dense.pairs import alignment_evidence

    images = check_alignable(search.images)
    shortlists, start = [], 0
    for scores in search.scores():
        shortlists.append(np.column_stack(_best(scores, ALIGNED_RESULTS)) + np.array([start, 0]))
        start += len(scores)
    pairs, start = np.concatenate(shortlists), 0
    evidence = alignment_evidence(*images, pairs, search.precision)
    for scores in search.scores():
        standard = (scores - scores.mean(1, keepdims=True)) / scores.std(1, keepdims=True).clip(1e-6)
        some = slice(*np.searchsorted(pairs[:, 0], (start, start + len(scores))))
        standard[pairs[some, 0] - start, pairs[some, 1]] += evidence[some]
        start += len(scores)
        yield standard


def check_alignable(images: tuple[Images, Images] | None) -> tuple[Images, Images]:
    if images is None or sorted(side.view for side in images) != ["drone", "satellite"]:
        raise UsageError("--rerank align needs the images themselves: single drone photos, and satellite tiles.")
    return images


def _best(scores: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Rows and columns. Results that tie with the first one left out stay out too, so no order can choose."""
    if count >= scores.shape[1]:
        return np.nonzero(np.ones_like(scores, bool))
    return np.nonzero(scores > np.partition(scores, -count - 1, axis=1)[:, -count - 1, None])


RERANKERS: dict[str, Reranker] = {"align": align, "k-reciprocal": k_reciprocal, "query-expansion": query_expansion}


def reranker(name: str | None) -> Reranker:
    """None leaves the search as it is."""
    if name is None:
        return Search.scores
    if name not in RERANKERS:
        raise unknown("re-ranker", name, RERANKERS)
    return RERANKERS[name]
