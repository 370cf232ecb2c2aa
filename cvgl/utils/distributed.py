"""The other processes of a run on several devices."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def devices_per_node() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", world_size())) if world_size() > 1 else 1


def my_rows(length: int) -> slice:
    """This process's contiguous part. Parts differ in length; nothing is padded."""
    return slice(length * rank() // world_size(), length * (rank() + 1) // world_size())


def my_share(items: Sequence[T]) -> Sequence[T]:
    return items[my_rows(len(items))]


def from_all(value: T) -> list[T]:
    """Every process's value, in rank order."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def from_first(value: T) -> T:
    return from_all(value if rank() == 0 else None)[0]  # type: ignore[return-value]


def barrier() -> None:
    from_all(None)


def gathered(local: Tensor) -> Tensor:
    """Join every process's equal part of a batch."""
    if world_size() == 1:
        return local
    fixed = local.detach().contiguous()
    parts = [torch.empty_like(fixed) for _ in range(world_size())]
    dist.all_gather(parts, fixed)
    if local.requires_grad:
        # Each device differentiates its own part of one shared loss. DDP then averages where a sum is due.
        parts[rank()] = fixed + world_size() * (local - fixed)
    return torch.cat(parts)


def whole(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """All devices' rows, so that each can draw the same augmentations as a single device would."""
    return {name: gathered(tensor) for name, tensor in batch.items()}
