"""Time and peak memory of one call, and the table that they go into. Memory is read from Linux's /proc."""

import ctypes
import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from cvgl.utils import hardware


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float  # of main memory, beyond what the process held before
    value: Any


def _status_mb(name: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(name))
    return int(line.split()[1]) / 1000


def measure(function: Callable[[], Any], repeats: int = 1) -> Timing:
    """The fastest of the repeats."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()  # a collection would otherwise be timed on all that earlier cases imported
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before_mb, seconds = _status_mb("VmRSS"), []
    for _ in range(repeats):
        started = time.perf_counter()
        value = function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return Timing(min(seconds), _status_mb("VmHWM") - before_mb, value)


@cache
def peak_flops() -> float:
    """Of a large matrix product, at the precision that cvgl picks for this device."""
    device = hardware.default_device()
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device, dtype=hardware.DTYPES[hardware.native_precision(device)])
    return 2 * side**3 / measure(lambda: matrix @ matrix, 8).seconds


def count_flops(function: Callable[[], Any]) -> int:
    """Products and convolutions. Attention is unfused while counting, or the counter would miss it on a CPU."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def header() -> None:
    precision = hardware.native_precision(hardware.default_device())
    print(f"{hardware.describe()}; {precision}; matrix products peak at {peak_flops() / 1e9:.0f} GFLOP/s\n")
    print("| Case | cvgl (s) | Plain (s) | Ratio | cvgl (MB) | Plain (MB) | Notes |\n|---|--:|--:|--:|--:|--:|---|")


def row(
    name: str, ours: Timing, plain: Timing | None = None, note: str = "", flops: float = 0, memory: bool = True
) -> None:
    share = f"{flops / ours.seconds / peak_flops():.0%} of peak" if flops else ""
    cells = [name, *(f"{timing.seconds:.3g}" if timing and timing.seconds else "" for timing in (ours, plain))]
    cells.append(f"{plain.seconds / ours.seconds:.1f}" if plain and ours.seconds else "")
    cells += [f"{timing.peak_mb:,.0f}" if timing and memory else "" for timing in (ours, plain)]
    print("| " + " | ".join([*cells, "; ".join(filter(None, (share, note)))]) + " |", flush=True)
