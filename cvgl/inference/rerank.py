"""Re-rankers: each turns a search into new scores, without knowing which answers are right."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cvgl.inference.search import lengths, similarities
from cvgl.utils.errors import unknown

EXPANSION_RESULTS, EXPANSION_POWER = 3, 3


@dataclass(frozen=True)
class Search:
    """What a re-ranker may look at."""

    queries: np.ndarray  # (Q, D)
    gallery: np.ndarray  # (G, D)

    def within(self, kept: np.ndarray) -> "Search":
        """For the gallery that is left under the mask `kept`."""
        return Search(self.queries, self.gallery[kept])

    def scores(self) -> Iterator[np.ndarray]:
        return similarities(self.queries, self.gallery)


Reranker = Callable[[Search], Iterator[np.ndarray]]
"""It yields consecutive rows of the new (Q, G) scores."""


def query_expansion(search: Search) -> Iterator[np.ndarray]:
    """Search again, with each query moved towards its best results, weighted by their cubed cosines."""
    expanded = search.queries / lengths(search.queries, "query")[:, None]
    gallery_lengths, start = lengths(search.gallery, "gallery"), 0
    for scores in search.scores():
        k = min(EXPANSION_RESULTS + 1, scores.shape[1])
        # Results that tie with the first one left out stay out too, so the gallery's order cannot choose.
        rows, columns = np.nonzero(scores > np.partition(scores, -k, axis=1)[:, -k, None])
        weights = scores[rows, columns].clip(0) ** EXPANSION_POWER / gallery_lengths[columns]
        np.add.at(expanded, start + rows, weights[:, None] * search.gallery[columns])
        start += len(scores)
    return similarities(expanded, search.gallery)


RERANKERS: dict[str, Reranker] = {"query-expansion": query_expansion}


def reranker(name: str | None) -> Reranker:
    """None leaves the search as it is."""
    if name is None:
        return Search.scores
    if name not in RERANKERS:
        raise unknown("re-ranker", name, RERANKERS)
    return RERANKERS[name]
