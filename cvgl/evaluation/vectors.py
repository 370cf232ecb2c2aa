"""From a retrieval task's vectors to its predictions: search, re-rank, score."""

from dataclasses import dataclass, replace

import numpy as np

from cvgl.evaluation.predictions import Predictions
from cvgl.inference.rerank import Search, reranker
from cvgl.metrics.geo import Positions
from cvgl.metrics.ranking import rank
from cvgl.metrics.relevance import Relevance
from cvgl.metrics.retrieval import DEEPEST_K, DEFAULT_RULES, Ranked, retrieval_outcomes
from cvgl.utils.errors import UsageError, unknown

PROTOCOLS = ("full", "no-distractors")


@dataclass(frozen=True)
class Truth:
    """All that scoring knows and searching must not."""

    relevance: Relevance | None  # None if only positions are known
    positions: Positions | None = None
    junk: np.ndarray | None = None  # a mask of the gallery items that are struck from every ranking
    rules: str = DEFAULT_RULES


def check_protocol(protocol: str) -> None:
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)


def predict(search: Search, truth: Truth, protocol: str, rerank: str | None = None, top_k: int = 0) -> Predictions:
    kept = _kept(len(search.gallery), truth, protocol)
    relevance = truth.relevance or Relevance.from_pairs(np.empty((0, 3)))
    positions = truth.positions
    if not kept.all():
        search, relevance = search.within(kept), relevance.within(kept)
        positions = positions and replace(positions, gallery=positions.gallery[kept])
    scores = reranker(rerank)(search)
    ranking = rank(scores, relevance, DEEPEST_K if positions else top_k, positions.distance_m if positions else None)
    outcomes = retrieval_outcomes(Ranked(ranking, len(kept), truth.relevance is not None, positions), truth.rules)
    return Predictions(outcomes, {"first_hit": ranking.first_hit, "top": np.flatnonzero(kept)[ranking.top]})


def _kept(gallery_size: int, truth: Truth, protocol: str) -> np.ndarray:
    check_protocol(protocol)
    kept = np.ones(gallery_size, bool) if truth.junk is None else ~truth.junk
    if protocol == "no-distractors":
        if truth.relevance is None:
            raise UsageError("Protocol no-distractors needs query_labels and gallery_labels.")
        kept &= np.bincount(truth.relevance.gallery, minlength=gallery_size) > 0
    if not kept.any():
        raise UsageError("Nothing is left to rank: every gallery item is junk (-1) or a removed distractor.")
    return kept
