"""The one path from images to vectors: each distinct image once, loaded while the last batch computes."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from cvgl import __version__
from cvgl.cache import Cache, file_digests
from cvgl.console import progress
from cvgl.errors import not_finite
from cvgl.files import digest
from cvgl.hardware import from_all, my_share
from cvgl.images import ImageSource, load_square, read_rgb, resize
from cvgl.models.base import as_float
from cvgl.parallel import chunks, prefetched
from cvgl.perturb import Perturbation

if TYPE_CHECKING:
    from cvgl.models.retrieval import RetrievalMethod

# Pixels per batch. A CPU is fastest while activations fit its caches; a GPU wants far more.
BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}
SAVE_INTERVAL_S = 10  # the most work that a killed evaluation loses, besides one batch


def run_batches(
    model: "RetrievalMethod",
    sources: Sequence[ImageSource],
    compute: Callable[[Tensor], Tensor],
    load: Callable[[ImageSource], np.ndarray],
    label: str | None = None,
) -> Iterator[np.ndarray]:
    """Yield `compute` of each batch of loaded images, in order."""
    device = model.device
    size = max(BATCH_PIXELS.get(device.type, BATCH_PIXELS["cpu"]) // model.recipe.image_size**2, 1)

    def load_batch(some: Sequence[ImageSource]) -> Tensor:
        return torch.from_numpy(np.stack([load(source) for source in some]))

    batches = chunks(sources, size)
    with model.evaluating(), progress(label, len(sources)) as advance:
        for some, images in zip(batches, prefetched(load_batch, batches), strict=True):
            values = compute(as_float(images.to(device))).float().cpu().numpy()
            if (bad := np.argwhere(~np.isfinite(values))).size:
                source = some[bad[0, 0]]
                raise not_finite(source if isinstance(source, str | os.PathLike) else "an image")
            yield values
            advance(len(images))


def embed_images(model: "RetrievalMethod", sources: Sequence[ImageSource]) -> np.ndarray:
    """Embed in this process alone, with no cache."""
    if not sources:
        return embed_images(model, [np.zeros((8, 8, 3), np.uint8)])[:0]
    keys = [os.fspath(s) if isinstance(s, str | os.PathLike) else id(s) for s in sources]
    distinct = dict(zip(keys, sources, strict=True))
    vectors = np.concatenate(list(run_batches(model, list(distinct.values()), model, _loader(model))))
    row = {key: index for index, key in enumerate(distinct)}
    return vectors[[row[key] for key in keys]]


def model_key(model: "RetrievalMethod") -> str:
    """A hash of everything but the image that a vector depends on."""
    weights = hashlib.sha256()
    for name, tensor in model.state_dict().items():
        weights.update(name.encode())
        weights.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    code = (type(model).__module__, type(model).__qualname__, __version__)
    return digest(weights.hexdigest(), code, model.recipe.model_dump(), model.active_precision, model.device.type)


class FileEmbedder:
    """Embeds files by their content, across all devices, through the cache. The model must not change."""

    def __init__(self, model: "RetrievalMethod") -> None:
        self.model, self.cache, self.model_key = model, Cache(), model_key(model)
        self.vectors: dict[str, bytes] = {}
        self.computed, self.computing_s = 0, 0.0

    def __call__(self, paths: Sequence[str], perturbation: Perturbation | None = None) -> np.ndarray:
        prefix = digest(self.model_key, perturbation)[:32]
        keys = [prefix + content[:32] for content in file_digests(paths)]
        path_of = dict(zip(keys, paths, strict=True))
        mine = my_share([key for key in path_of if key not in self.vectors])
        found = self.cache.get(mine)
        todo = [key for key in mine if key not in found]
        load = _loader(self.model, perturbation)
        batches = run_batches(self.model, [path_of[key] for key in todo], self.model, load, "Embedding")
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


def _loader(model: "RetrievalMethod", perturbation: Perturbation | None = None) -> Callable[[ImageSource], np.ndarray]:
    size_px, resampling = model.recipe.image_size, model.recipe.resampling
    if perturbation is None:
        return lambda source: load_square(source, size_px, resampling)
    return lambda source: resize(perturbation(read_rgb(source)), size_px, resampling)
