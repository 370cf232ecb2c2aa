"""What inference needs of a model."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Literal, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from cvgl.utils.hardware import Precision
from cvgl.utils.images import Resampling, Size

Compiles = bool | Literal["auto"]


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


@runtime_checkable
class Compilable(Embedder, Protocol):
    """An `Embedder` that is made of torch modules."""

    @property
    def active_precision(self) -> Precision: ...

    @property
    def compiles(self) -> Compiles: ...

    def evaluating(self) -> AbstractContextManager[None]: ...

    def as_module(self, view: str) -> nn.Module:
        """What `embed_batch` runs while `evaluating`, for a compiler to trace."""

    def state(self) -> object:
        """Far cheaper than `identity`: it changes whenever this process changes the model."""


class OneView(nn.Module):
    """A function of images, as a module that owns the weights which it uses."""

    def __init__(self, owner: nn.Module, vectors: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.owner, self.vectors, self.training = owner, vectors, False

    def forward(self, images: Tensor) -> Tensor:
        return self.vectors(images)


def tensors_state(network: nn.Module) -> tuple[tuple[int, int], ...]:
    return tuple((id(tensor), tensor._version) for tensor in (*network.parameters(), *network.buffers()))


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    hasher = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hasher.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hasher.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def augmented_copies(images: Tensor, turns: int, mirror: bool) -> list[Tensor]:
    """The images at evenly spaced turns, and perhaps mirrored. One that is not square has an up, and is not turned."""
    copies = [images]
    if turns > 1 and images.shape[2] == images.shape[3]:
        quarter = images.flip(3).transpose(2, 3)
        copies += [images.flip(2, 3)] if turns == 2 else [quarter, images.flip(2, 3), quarter.flip(2, 3)]
    return copies + [copy.flip(3) for copy in copies if mirror]
