"""The nearest unit vectors: exactly, or through faiss where a gallery is too large for that."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from cvgl.utils.files import atomic

EXACT_UP_TO = 200_000
BLOCK_ROWS = 16_384
PROBED_LISTS = 32
SHORTLIST = 4  # times k


def exact_top_k(queries: np.ndarray, gallery: np.ndarray, k: int, rows: np.ndarray | None = None) -> np.ndarray:
    """(Q, k) gallery rows, best first, optionally among `rows` alone. The gallery may be a memory map."""
    rows = np.arange(len(gallery)) if rows is None else rows
    blocks = np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))
    scores = np.concatenate([queries @ gallery[block].T for block in blocks], axis=1)
    best = np.argpartition(-scores, min(k, len(rows)) - 1, axis=1)[:, :k]
    return rows[np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)]


class Searcher:
    """Large galleries get an inverted file of 8-bit vectors, kept at `path`, if faiss is installed."""

    def __init__(self, gallery: np.ndarray, path: Path, exact_up_to: int = EXACT_UP_TO) -> None:
        self.gallery = gallery
        self.index = _faiss_index(gallery, path) if len(gallery) > exact_up_to and find_spec("faiss") else None

    def top_k(self, queries: np.ndarray, k: int, rows: np.ndarray | None = None) -> list[np.ndarray]:
        if self.index is None or rows is not None:
            return list(exact_top_k(queries, self.gallery, k, rows))
        shortlists = self.index.search(queries, SHORTLIST * k)[1]
        return [
            exact_top_k(q[None], self.gallery, k, found[found >= 0])[0]
            for q, found in zip(queries, shortlists, strict=True)
        ]


def _faiss_index(gallery: np.ndarray, path: Path) -> Any:
    import faiss

    if path.exists():
        index = faiss.read_index(str(path))
    else:
        lists = int(np.sqrt(len(gallery)))
        index = faiss.index_factory(gallery.shape[1], f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
        index.train(np.ascontiguousarray(gallery[:: max(lists // 64, 1)]))
        for start in range(0, len(gallery), BLOCK_ROWS):
            index.add(np.ascontiguousarray(gallery[start : start + BLOCK_ROWS]))
        with atomic(path) as partial:
            faiss.write_index(index, str(partial))
    faiss.extract_index_ivf(index).nprobe = PROBED_LISTS
    return faiss.index_cpu_to_all_gpus(index) if faiss.get_num_gpus() else index
