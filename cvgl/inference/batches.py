"""Images through a network: each batch is decoded while the last one computes."""

import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from cvgl.utils.console import progress
from cvgl.utils.errors import not_finite
from cvgl.utils.images import ImageSource, Size
from cvgl.utils.parallel import chunks, prefetched

# Pixels per batch. A CPU is fastest while activations fit its caches; a GPU wants far more.
BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}


def as_float(images: Tensor) -> Tensor:
    """(..., H, W, 3) uint8 to (..., 3, H, W) in [0, 1], still channels-last in memory."""
    return images.movedim(-1, -3).float().div_(255)


def run_batches(
    compute: Callable[[Tensor], Tensor],
    sources: Sequence[ImageSource],
    load: Callable[[ImageSource], np.ndarray],
    size_px: Size,
    device: torch.device,
    label: str | None = None,
) -> Iterator[np.ndarray]:
    """Yield `compute` of each batch of loaded images, in order."""
    batch_size = max(BATCH_PIXELS.get(device.type, BATCH_PIXELS["cpu"]) // (size_px[0] * size_px[1]), 1)

    def load_batch(some: Sequence[ImageSource]) -> Tensor:
        return torch.from_numpy(np.stack([load(source) for source in some]))

    batches = chunks(sources, batch_size)
    with progress(label, len(sources)) as advance:
        for some, images in zip(batches, prefetched(load_batch, batches), strict=True):
            values = compute(as_float(images.to(device))).float().cpu().numpy()
            if (bad := np.argwhere(~np.isfinite(values))).size:
                source = some[bad[0, 0]]
                raise not_finite(source if isinstance(source, str | os.PathLike) else "an image")
            yield values
            advance(len(images))
