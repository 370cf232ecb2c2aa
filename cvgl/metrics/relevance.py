"""Which gallery items answer which queries."""

from dataclasses import dataclass

import numpy as np

POSITIVE = 1
SEMI_POSITIVE = 2  # it overlaps the query, but is no right answer
JUNK = -1  # the label of a gallery item that is struck from every ranking


@dataclass(frozen=True)
class Relevance:
    """A sparse list of (query, gallery, grade), sorted by query. Pairs that are not listed are wrong answers."""

    query: np.ndarray
    gallery: np.ndarray
    grade: np.ndarray

    @classmethod
    def from_pairs(cls, pairs: np.ndarray) -> "Relevance":
        """From (P, 3) rows in any order. Of a pair that is listed twice, the better grade counts."""
        pairs = np.asarray(pairs, np.int64).reshape(-1, 3)
        pairs = pairs[np.lexsort(pairs.T[::-1])]
        first = np.ones(len(pairs), bool)
        first[1:] = np.diff(pairs[:, :2], axis=0).any(1)
        return cls(*pairs[first].T)

    @classmethod
    def from_labels(cls, query_labels: np.ndarray, gallery_labels: np.ndarray) -> "Relevance":
        """Equal labels make a positive."""
        by_label = np.argsort(gallery_labels, kind="stable")
        starts, stops = (np.searchsorted(gallery_labels[by_label], query_labels, side) for side in ("left", "right"))
        counts = np.where(query_labels == JUNK, 0, stops - starts)
        query = np.repeat(np.arange(len(counts)), counts)
        return cls(query, by_label[starts[query] + nth_of_run(query)], np.full(len(query), POSITIVE))

    def of_grade(self, grade: int) -> "Relevance":
        return self._only(self.grade == grade)

    def of_queries(self, start: int, stop: int) -> "Relevance":
        """With those queries numbered from 0."""
        some = self._only(slice(*np.searchsorted(self.query, (start, stop))))
        return Relevance(some.query - start, some.gallery, some.grade)

    def within(self, kept: np.ndarray) -> "Relevance":
        """For the gallery that is left under the mask `kept`."""
        some = self._only(kept[self.gallery])
        return Relevance(some.query, (np.cumsum(kept) - 1)[some.gallery], some.grade)

    def _only(self, which: np.ndarray | slice) -> "Relevance":
        return Relevance(self.query[which], self.gallery[which], self.grade[which])


def nth_of_run(sorted_values: np.ndarray) -> np.ndarray:
    """How many equal values come before each."""
    return np.arange(len(sorted_values)) - np.searchsorted(sorted_values, sorted_values)
