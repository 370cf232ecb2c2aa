"""The device, and its fastest safe precision."""

import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal, cast, get_args

import torch

from cvgl.utils.console import warn
from cvgl.utils.distributed import world_size
from cvgl.utils.errors import UsageError, unknown
from cvgl.utils.int8 import Int8Linears

Precision = Literal["fp32", "bf16", "fp16", "int8"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
DEVICE_SETTING = "CVGL_DEVICE"  # in the environment, so that the processes of a launch inherit it
NVIDIA_GPUS = Path("/proc/driver/nvidia/gpus")


def default_device() -> torch.device:
    if name := os.environ.get(DEVICE_SETTING):
        return _named_device(name)
    if torch.cuda.is_available() and _runs_kernels():
        return torch.device("cuda", torch.cuda.current_device())
    _warn_of_idle_gpu()
    return torch.device("cpu")


@contextmanager
def using_device(name: str | int | None) -> Iterator[None]:
    """A CUDA index, `cuda`, `mps` or `cpu`. None leaves the choice as it is."""
    if name is None:
        yield
        return
    before = os.environ.get(DEVICE_SETTING, "")
    os.environ[DEVICE_SETTING] = str(name)
    try:
        if (device := default_device()).type == "cuda":
            torch.cuda.set_device(device)
        yield
    finally:
        os.environ[DEVICE_SETTING] = before


def _named_device(name: str) -> torch.device:
    try:
        device = torch.device("cuda", int(name)) if name.isdecimal() else torch.device(name.lower())
        module = torch.get_device_module(device)
    except RuntimeError:
        raise UsageError(f"--device takes a GPU's index, cuda, mps or cpu; got '{name}'.") from None
    if device.type == "cpu":
        return torch.device("cpu")
    if not hasattr(module, "is_available") or not module.is_available():
        cause = _why_no_cuda() if device.type == "cuda" else "this torch finds none"
        raise UsageError(f"There is no {device.type} device to use: {cause}.")
    if (device.index or 0) >= module.device_count():
        raise UsageError(f"--device is {name}, but the {device.type} devices are 0 to {module.device_count() - 1}.")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device(device.type, device.index or 0)


@cache
def _runs_kernels() -> bool:
    """A torch that was built for other generations of GPU sees this one, and can run nothing on it."""
    try:
        return bool(torch.ones(1, device="cuda").add(1).item())
    except RuntimeError as error:
        return "no kernel image" not in str(error)


@cache
def _warn_of_idle_gpu() -> None:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not hidden and (torch.cuda.is_available() or any(NVIDIA_GPUS.glob("*"))):
        warn(f"This machine has a GPU that cannot be used, so the CPU is: {_why_no_cuda()}.")
    elif torch.backends.mps.is_available():
        warn("This Mac's GPU is not used unless you add --device mps.")


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build from pytorch.org"
    if torch.cuda.is_available():
        return f"torch {torch.__version__} has no code for a {torch.cuda.get_device_name()}. Install a build that has"
    return f"torch {torch.__version__} finds no GPU whose driver supports CUDA {torch.version.cuda}. See nvidia-smi"


def native_precision(device: torch.device) -> Precision:
    """Half precision only where the hardware has it: emulation is slower than fp32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return "bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else "fp32"


def check_precision(precision: str) -> Precision:
    if precision not in ("auto", *get_args(Precision)):
        raise unknown("precision", precision, ("auto", *get_args(Precision)))
    if precision == "fp16" and default_device().type != "cuda":
        raise UsageError("--precision fp16 needs a CUDA GPU. Otherwise use auto, fp32 or bf16.")
    if precision == "int8" and (
        default_device().type != "cpu" or platform.machine().lower() not in ("x86_64", "amd64")
    ):
        raise UsageError("--precision int8 is for x86 CPUs. Add --device cpu, or use auto.")
    return native_precision(default_device()) if precision == "auto" else cast(Precision, precision)


def chosen_precision(asked: Precision | Literal["auto"]) -> Precision:
    return native_precision(default_device()) if asked == "auto" else asked


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[Any]:
    if precision == "int8":
        return Int8Linears()
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, DTYPES[precision])


@contextmanager
def true_to(precision: Precision) -> Iterator[None]:
    """By default, torch lets a GPU's fp32 convolutions round to TF32's ten bits."""
    backends: Any = torch.backends
    in_tf32 = [(backends.cudnn, backends.cudnn.conv), (backends.cuda.matmul, backends.cuda.matmul)]
    switched = [switch for switch, state in in_tf32 if precision == "fp32" and state.fp32_precision == "tf32"]
    for switch in switched:
        switch.allow_tf32 = False
    try:
        yield
    finally:
        for switch in switched:
            switch.allow_tf32 = True


def describe() -> str:
    device = default_device()
    name = device.type
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    elif device.type == "cpu":
        cpu = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        name = f"{cpu}, {torch.get_num_threads()} threads"
    return name if world_size() == 1 else f"{world_size()} x {name}"


def random_state(device: torch.device) -> torch.Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


class Fetch:
    """A tensor on its way to the host. Waiting for it does not wait for the work that is queued after it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._on_host = tensor.detach().to("cpu", non_blocking=tensor.is_cuda)
        self._arrived = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def result(self) -> torch.Tensor:
        if self._arrived is not None:
            self._arrived.synchronize()
        return self._on_host


def pinned(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Ready to be copied to a GPU while that computes."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # a new thread starts on the first GPU
        return tensor.pin_memory()
