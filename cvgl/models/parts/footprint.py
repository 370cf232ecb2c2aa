"""How much memory a training pass takes for each image, found by tracing it on a few."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.modules.module import register_module_forward_hook

from cvgl.models.parts.whole_batch import BatchNorm
from cvgl.utils.hardware import keeping_random_state, random_state

LIVE_ACTIVATIONS = 6  # of the largest layer's size, besides what is kept: its inputs, outputs and their gradients

Pass = tuple[Callable[..., tuple[Tensor, ...]], Sequence[Tensor]]
"""A function and its inputs. Inputs and outputs all have one row for each image."""


@dataclass(frozen=True)
class Footprint:
    fixed_bytes: int  # such as the weights' half-precision copies
    image_bytes: int
    batch_norms: set[nn.Module]  # that use the batch's statistics
    draws_at_random: bool

    def bytes_for(self, images: int) -> int:
        return self.fixed_bytes + images * self.image_bytes

    def images_in(self, budget_bytes: float) -> int:
        return int((budget_bytes - self.fixed_bytes) // self.image_bytes)


def measure(work: Pass) -> Footprint:
    """Nothing is kept for a backward pass, so this takes little memory itself."""
    function, inputs = work
    device = inputs[0].device
    with keeping_random_state(device), torch.compiler.set_stance("force_eager"):
        before = random_state(device)
        (two, batch_norms), (three, _) = (_trace(function, inputs, images) for images in (2, 3))
        draws = not torch.equal(before, random_state(device))
    image_bytes = max(three - two, 1)
    return Footprint(max(two - 2 * image_bytes, 0), image_bytes, batch_norms, draws)


def _trace(function: Callable[..., Any], inputs: Sequence[Tensor], images: int) -> tuple[int, set[nn.Module]]:
    counted: WeakSet[torch.UntypedStorage] = WeakSet()
    batch_norms: set[nn.Module] = set()
    kept_bytes, largest_bytes = 0, 0

    def count(tensor: Tensor) -> None:
        nonlocal kept_bytes
        base = tensor if tensor._base is None else tensor._base
        if not isinstance(base, nn.Parameter) and (storage := tensor.untyped_storage()) not in counted:
            counted.add(storage)
            kept_bytes += storage.nbytes()

    def watch(layer: nn.Module, _: Any, output: Any) -> None:
        nonlocal largest_bytes
        if isinstance(output, Tensor):
            largest_bytes = max(largest_bytes, output.nbytes)
        if isinstance(layer, BatchNorm) and layer.training:
            batch_norms.add(layer)

    with register_module_forward_hook(watch), saved_tensors_hooks(count, lambda _: torch.empty(0)):
        function(*(torch.cat([tensor[:1]] * images) for tensor in inputs))
    return kept_bytes + LIVE_ACTIVATIONS * largest_bytes, batch_norms
