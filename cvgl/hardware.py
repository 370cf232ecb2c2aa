"""The device, its fastest safe precision, and the other processes of a distributed run."""

import os
import platform
from collections.abc import Sequence
from typing import Literal, TypeVar

import torch
import torch.distributed as dist

from cvgl.console import stderr
from cvgl.errors import UsageError

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

T = TypeVar("T")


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


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def my_share(items: Sequence[T]) -> Sequence[T]:
    """This process's contiguous part. Parts differ in length; nothing is padded."""
    return items[len(items) * rank() // world_size() : len(items) * (rank() + 1) // world_size()]


def from_all(value: T) -> list[T]:
    """Every process's value, in rank order. It also serves as a barrier."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def devices_per_node() -> int:
    return int(os.environ["LOCAL_WORLD_SIZE"]) if world_size() > 1 else 1
