"""What inference needs of a model."""

import hashlib
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from cvgl.utils.images import Resampling, Size


@runtime_checkable
class Embedder(Protocol):
    """Images of a named view in, vectors out."""

    @property
    def device(self) -> torch.device: ...

    @property
    def resampling(self) -> Resampling: ...

    def input_size(self, view: str) -> Size: ...

    def embed_batch(self, images: Tensor, view: str) -> Tensor:
        """(B, 3, H, W) images in [0, 1] to (B, D) unit vectors, in evaluation mode and without gradients."""

    def identity(self) -> str:
        """A hash of everything but the image and its view that a vector depends on."""


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    hasher = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hasher.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()
