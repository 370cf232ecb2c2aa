"""A training batch in parts that fit the device, giving the same step as the whole batch would.

Each part's activations are dropped, and computed again in the backward pass. Where the images of a batch depend on
each other, as under BatchNorm, the batch stays whole and the network's blocks are recomputed instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Literal

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cvgl.models.parts.footprint import Footprint, Pass, measure
from cvgl.models.parts.whole_batch import BatchNorm, drop_path_of_part, synchronised_batch_norm
from cvgl.utils.console import say
from cvgl.utils.distributed import from_all, rank, world_size
from cvgl.utils.hardware import keeping_random_state
from cvgl.utils.memory import free_memory_bytes

USABLE_MEMORY = 0.7  # the rest is for heads, losses, workspaces and the allocator's gaps
PARAMETER_COPIES = 3  # gradients and the optimiser's two moments


class Splitter:
    def __init__(self, model: nn.Module, micro_batch: int | Literal["auto"] | None, checkpointing: bool) -> None:
        self.model, self.wanted = model, micro_batch
        self.part_size: int | None = None  # None: the whole batch, with nothing recomputed
        self.by_block, self.coupled = False, False
        self.planned_for, self.batch_size = 0, 0  # the most input values, and the most images, in a step so far
        self.budget_bytes: float | None = None
        self.patched: set[nn.Module] = set()
        if checkpointing:
            self._recompute_blocks()

    def __call__(self, passes: Sequence[Pass]) -> list[tuple[Tensor, ...]]:
        """The outputs of a step's passes, on this device's share of the batch."""
        if not torch.is_grad_enabled():
            return [function(*inputs) for function, inputs in passes]
        if (values := sum(tensor.numel() for _, inputs in passes for tensor in inputs)) > self.planned_for:
            self._plan(passes)
            self.planned_for = values
        return [self._run(*each) for each in passes]

    def shrink(self) -> bool:
        """After memory ran out. False if nothing is left to try."""
        if self.wanted and self.batch_size > 1 and self.part_size != 1 and not self.coupled:
            self.part_size = max((self.part_size or self.batch_size) // 2, 1)
        elif self.by_block or not self._recompute_blocks():
            return False
        say(f"Memory ran out. {self._description()}")
        return True

    def statistics_now(self) -> Callable[[], None]:
        """A function that puts BatchNorm's running statistics back as they are now."""
        layers = (layer for layer in self.model.modules() if isinstance(layer, BatchNorm) and layer.training)
        buffers = [buffer for layer in layers for buffer in layer.buffers(recurse=False)]
        saved = [buffer.clone() for buffer in buffers]

        def restore() -> None:
            for buffer, value in zip(buffers, saved, strict=True):
                buffer.data.copy_(value)

        return restore

    @contextmanager
    def recomputing(self) -> Iterator[None]:
        """Around a backward pass, whose recomputed blocks must not count the batch a second time."""
        restore = self.statistics_now() if self.by_block else None
        yield
        if restore:
            restore()

    def release(self) -> None:
        """Leave the model's layers as they were."""
        for layer in self.patched:
            del layer.forward
        self.patched.clear()
        if self.by_block:
            self._recompute_blocks(False)

    def _plan(self, passes: Sequence[Pass]) -> None:
        self.batch_size = max(self.batch_size, *(len(inputs[0]) for _, inputs in passes))
        if self.wanted is None and world_size() == 1:
            return
        before, footprints = (self.part_size, self.by_block), self._measure(passes)
        if self.wanted == "auto":
            self._fit(passes, footprints)
        elif self.wanted and self.wanted < self.batch_size:
            if self.coupled:
                self._recompute_blocks()
            else:
                self.part_size = min(self.wanted, self.part_size or self.wanted)
        if (self.part_size, self.by_block) != before:
            say(self._description())

    def _fit(self, passes: Sequence[Pass], footprints: list[Footprint]) -> None:
        if self.budget_bytes is None:
            trained = sum(parameter.nbytes for parameter in self.model.parameters() if parameter.requires_grad)
            free = min(from_all(free_memory_bytes(passes[0][1][0].device)))
            self.budget_bytes = USABLE_MEMORY * (free - PARAMETER_COPIES * trained)
        sizes = [len(inputs[0]) for _, inputs in passes]
        if sum(each.bytes_for(size) for each, size in zip(footprints, sizes, strict=True)) <= self.budget_bytes:
            return
        fitting = min(each.images_in(self.budget_bytes) for each in footprints)
        if (self.coupled or fitting < 1) and not self.by_block and self._recompute_blocks():
            self._fit(passes, self._measure(passes))
        elif not self.coupled:
            self.part_size = min(max(fitting, 1), self.part_size or self.batch_size)

    def _measure(self, passes: Sequence[Pass]) -> list[Footprint]:
        restore = self.statistics_now()
        self._place_drop_paths(None, 0)
        footprints = [measure(each) for each in passes]
        restore()
        self.coupled = any(each.batch_norms or each.draws_at_random for each in footprints)
        for layer in (layer for each in footprints for layer in each.batch_norms if world_size() > 1):
            self._patch(layer, partial(synchronised_batch_norm, layer))
        return footprints

    def _run(self, function: Callable[..., tuple[Tensor, ...]], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        size, device = len(inputs[0]), inputs[0].device

        def run_part(start: int, *part: Tensor) -> tuple[Tensor, ...]:
            first = rank() * size + start
            self._place_drop_paths(slice(first, first + len(part[0])), world_size() * size)
            return function(*part)

        if self.part_size is None:
            return run_part(0, *inputs)
        outputs, starts = [], range(0, size, self.part_size)
        for start in starts:
            part = [tensor[start : start + self.part_size] for tensor in inputs]
            # Every part sees the random numbers that the whole batch would have.
            with keeping_random_state(device) if start != starts[-1] else nullcontext():
                outputs.append(checkpoint(run_part, start, *part, use_reentrant=False))
        return tuple(torch.cat(column) for column in zip(*outputs, strict=True))

    def _place_drop_paths(self, rows: slice | None, batch_size: int) -> None:
        for layer in self.model.modules():
            if type(layer) is DropPath:
                self._patch(layer, partial(drop_path_of_part, layer, rows, batch_size))

    def _patch(self, layer: nn.Module, forward: Callable[[Tensor], Tensor]) -> None:
        layer.forward = forward
        self.patched.add(layer)

    def _recompute_blocks(self, enable: bool = True) -> bool:
        """False if no part of the model can."""
        for network in self.model.modules():
            if switch := getattr(network, "set_grad_checkpointing", None):
                try:
                    switch(enable)
                    self.by_block = enable
                except AssertionError:  # timm's way of saying that it cannot
                    continue
        return self.by_block

    def _description(self) -> str:
        parts = f"{self.part_size} at a time" if self.part_size else "whole"
        blocks = ", with gradient checkpointing" if self.by_block else ""
        return f"A step's {self.batch_size} images go through the network {parts}{blocks}; the step stays the same."
