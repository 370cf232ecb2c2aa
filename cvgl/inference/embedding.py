"""The one path from images to vectors. Each distinct image is embedded once."""

import os
import time
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from cvgl.inference.batches import run_batches
from cvgl.inference.compiled import Compiling
from cvgl.inference.embedder import Compilable, Embedder
from cvgl.inference.perturb import Perturbation
from cvgl.utils.cache import Cache
from cvgl.utils.distributed import from_all, my_share
from cvgl.utils.hashes import digest, file_digests, pinning
from cvgl.utils.images import DECODING_REVISION, ImageSource, load_resized

SAVE_INTERVAL_S = 10  # the most work that a killed evaluation loses, besides one batch


def embed_images(model: Embedder, sources: Sequence[ImageSource], view: str) -> np.ndarray:
    """Embed in this process alone, with no cache."""
    if not sources:
        return embed_images(model, [np.zeros((8, 8, 3), np.uint8)], view)[:0]
    keys = [os.fspath(s) if isinstance(s, str | os.PathLike) else id(s) for s in sources]
    distinct = dict(zip(keys, sources, strict=True))
    vectors = np.concatenate(list(_batches(model, list(distinct.values()), view)))
    row = {key: index for index, key in enumerate(distinct)}
    return vectors[[row[key] for key in keys]]


class FileEmbedder:
    """Embeds files by their content, across all devices, through the cache. The model must not change."""

    def __init__(self, model: Embedder, cached: bool = True) -> None:
        self.model, self.identity, self.cache = model, model.identity(), Cache()
        self.cache.usable &= cached
        self.vectors: dict[str, bytes] = {}
        self.computed, self.computing_s = 0, 0.0

    @pinning()  # so a vector is filed under the hash of the very bytes that were decoded
    def __call__(self, paths: Sequence[str], view: str, perturbation: Perturbation | None = None) -> np.ndarray:
        prefix = digest(self.identity, DECODING_REVISION, view, perturbation)[:32]
        keys = [prefix + content[:32] for content in file_digests(paths)]
        path_of = dict(zip(keys, paths, strict=True))
        mine = my_share([key for key in path_of if key not in self.vectors])
        found = self.cache.get(mine)
        todo = [key for key in mine if key not in found]
        batches = _batches(self.model, [path_of[key] for key in todo], view, perturbation, "Embedding")
        unsaved: dict[str, bytes] = {}
        started = saved_at = time.perf_counter()
        try:
            for vector, key in zip((vector for batch in batches for vector in batch), todo, strict=True):
                found[key] = unsaved[key] = vector.tobytes()
                if time.perf_counter() - saved_at > SAVE_INTERVAL_S:
                    self.cache.put(unsaved)
                    unsaved, saved_at = {}, time.perf_counter()
        finally:
            self.cache.put(unsaved)
        for vectors, computed in from_all((found, len(todo))):
            self.vectors |= vectors
            self.computed += computed
        self.computing_s += time.perf_counter() - started
        return np.frombuffer(b"".join(self.vectors[key] for key in keys), np.float32).reshape(len(keys), -1)


def load_input(model: Embedder, source: ImageSource, view: str, perturbation: Perturbation | None = None) -> np.ndarray:
    """The pixels that the model is shown."""
    size_px = model.input_size(view)
    if perturbation is None:
        return load_resized(source, size_px, model.resampling)
    return perturbation.load(source, size_px, model.resampling)


def _batches(
    model: Embedder,
    sources: Sequence[ImageSource],
    view: str,
    perturbation: Perturbation | None = None,
    label: str | None = None,
) -> Iterator[np.ndarray]:
    plain = partial(model.embed_batch, view=view)
    compute = Compiling(model, view, len(sources)) if isinstance(model, Compilable) else plain
    return run_batches(
        compute,
        sources,
        lambda source: load_input(model, source, view, perturbation),
        model.input_size(view),
        model.device,
        label,
    )
