"""The device and its fastest safe precision."""

import gc
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Literal

import psutil
import torch
import torch.distributed as dist

from cvgl.utils.console import stderr
from cvgl.utils.distributed import devices_per_node, rank, world_size
from cvgl.utils.errors import UsageError

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def native_precision(device: torch.device) -> Precision:
    """Half precision only where the hardware has it: emulation is slower than fp32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    features = torch.cpu.get_capabilities()
    return "bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else "fp32"


def describe() -> str:
    device = default_device()
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        name = f"{cpu}, {torch.get_num_threads()} threads"
    return name if world_size() == 1 else f"{world_size()} x {name}"


def launch(devices: int, nodes: int) -> None:
    """Start the other processes, or join those that torchrun or SLURM started."""
    if devices * nodes == 1 and "TORCHELASTIC_RUN_ID" in os.environ:
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        nodes = int(os.environ["WORLD_SIZE"]) // devices
    if devices * nodes == 1 or dist.is_initialized():
        return
    from lightning_fabric import Fabric

    accelerator = default_device().type
    if accelerator == "cuda" and devices > torch.cuda.device_count():
        raise UsageError(f"--devices is {devices}, but this node has {torch.cuda.device_count()} GPUs.")
    fabric = Fabric(accelerator=accelerator, devices=devices, num_nodes=nodes, strategy="ddp")
    fabric.launch()
    os.environ["LOCAL_WORLD_SIZE"] = str(devices)
    stderr.quiet = rank() > 0


def is_out_of_memory(error: BaseException) -> bool:
    """A GPU has an error type for it; the CPU's allocator only a message."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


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


def random_state(device: torch.device) -> torch.Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def chosen_precision(asked: Precision | Literal["auto"]) -> Precision:
    if asked == "fp16" and default_device().type == "cpu":
        raise UsageError("--precision fp16 needs a GPU. On a CPU use auto, fp32 or bf16.")
    return native_precision(default_device()) if asked == "auto" else asked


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
