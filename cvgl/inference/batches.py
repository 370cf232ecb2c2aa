"""Images through a network: each batch is decoded while the last one computes."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from cvgl.utils.console import progress
from cvgl.utils.errors import not_finite
from cvgl.utils.hardware import Fetch, pinned
from cvgl.utils.images import ImageSource, Size
from cvgl.utils.memory import free_memory_bytes, is_out_of_memory, reuse_freed_memory
from cvgl.utils.parallel import chunks, prefetched

Source = TypeVar("Source", bound=ImageSource)

# Pixels per batch. A CPU is fastest while activations fit its caches; a GPU wants far more.
BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23, "mps": 2**21}
BYTES_PER_PIXEL = 1000  # that a large backbone's activations take at their peak


def as_float(images: Tensor) -> Tensor:
    """(..., H, W, 3) uint8 to (..., 3, H, W) in [0, 1], still channels-last in memory."""
    return images.movedim(-1, -3).float().div_(255)


def run_batches(
    compute: Callable[[Tensor], Tensor],
    sources: Sequence[Source],
    load: Callable[[Source], np.ndarray],
    size_px: Size,
    device: torch.device,
    label: str | None = None,
) -> Iterator[np.ndarray]:
    """Yield `compute` of each batch of loaded images, in order."""
    reuse_freed_memory()
    pixels = BATCH_PIXELS.get(device.type, BATCH_PIXELS["cpu"])
    batch_size = at_once = max(min(pixels, free_memory_bytes(device) // BYTES_PER_PIXEL) // math.prod(size_px), 1)

    def load_batch(some: Sequence[Source]) -> Tensor:
        return pinned(torch.from_numpy(np.stack([load(source) for source in some])), device)

    def start(images: Tensor) -> Fetch:
        nonlocal at_once
        while True:
            try:
                parts = images.to(device, non_blocking=device.type == "cuda").split(at_once)
                return Fetch(torch.cat([compute(as_float(part)).float() for part in parts]))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or min(at_once, len(images)) == 1:
                    raise
            at_once = min(at_once, len(images)) // 2

    batches = chunks(sources, batch_size)
    started: Iterator[Fetch] = map(start, prefetched(load_batch, batches))
    if device.type == "cuda":  # the next batch is queued before this one is waited for
        started = (fetch for fetch, _ in pairwise(chain(started, [None])))  # type: ignore[misc]
    with progress(label, len(sources)) as advance:
        for some, fetch in zip(batches, started, strict=True):
            values = fetch.result().numpy()
            if (bad := np.argwhere(~np.isfinite(values))).size:
                source = some[bad[0, 0]]
                raise not_finite(source if isinstance(source, str | os.PathLike) else "an image")
            yield values
            advance(len(some))
