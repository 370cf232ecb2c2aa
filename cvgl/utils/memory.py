"""How much memory a device has free, and what to do when it runs out."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

from cvgl.utils.distributed import devices_per_node
from cvgl.utils.errors import UsageError

SIGNS = ("can't allocate memory", "not enough memory", "out of memory", "_STATUS_ALLOC_FAILED")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
LARGEST_REUSED_BYTES, MOST_KEPT_BYTES = 2**25, 2**31 - 1


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA's allocator has an error type for it; the others have only messages."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in SIGNS)


def free_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        held_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + held_for_reuse
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    room = min([psutil.virtual_memory().available, *_room_in_control_groups()])
    return room // devices_per_node()


def _room_in_control_groups() -> Iterator[int]:
    """Containers and SLURM jobs are killed at limits of their own."""
    memberships = Path("/proc/self/cgroup")
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        home = Path("/sys/fs/cgroup", controller, group.lstrip("/"))
        for folder in (home, *home.parents):
            file = folder / ("memory.limit_in_bytes" if controller else "memory.max")
            if file.exists() and (limit := file.read_text().strip()).isdecimal():
                yield int(limit) - psutil.Process().memory_info().rss


def release_memory() -> None:
    """A finished model and its Trainer refer to each other, so only the collector frees them."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UsageError(
            "Memory ran out. Free the device, add --devices, or choose a smaller backbone or image_size. "
            "On several devices, also try --set micro_batch=1."
        ) from None


def reuse_freed_memory() -> None:
    """glibc hands freed activations back to the system, and a CPU then spends a seventh of its time faulting them in.

    Larger blocks still go back at once, so that gaps in the heap cannot add much to the peak.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, MOST_KEPT_BYTES)
