"""A model's network, compiled for one shape of batch once a job is long enough to repay that."""

import logging
import tempfile
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cvgl.inference.embedder import Compilable
from cvgl.utils.console import say
from cvgl.utils.errors import UsageError

Compute = Callable[[Tensor], Tensor]

# Of work that is left. Compiling saves a tenth in fp32, and takes from 10 s to the time of fifteen batches.
WORTHWHILE_S, WORTHWHILE_BATCHES = 300, 150
TIMED_BATCHES = 2
LEAST_COSINE = 0.999
KEPT = 4


class _Engines(dict[Any, Compute | None]):
    """None where compiling gains nothing. They live with their model, and its copies start without them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Engines, ()


class Compiling:
    """`embed_batch` for a job of so many images. It keeps a compiled network only if that agrees, and is faster."""

    def __init__(self, model: Compilable, view: str, images: int) -> None:
        self.model, self.view, self.images_left = model, view, images
        self.engines, self.state = vars(model).setdefault("_engines", _Engines()), model.state()
        self.batch_starts: list[float] = []
        for stale in [key for key in self.engines if key[0] != self.state]:
            del self.engines[stale]

    def __call__(self, images: Tensor) -> Tensor:
        key, wanted = (self.state, self.view, images.shape), self.model.compiles
        self.batch_starts.append(time.perf_counter())
        self.images_left -= len(images)
        due = len(self.batch_starts) == 1 if wanted is True else self._is_long(len(images))
        if wanted and due and key not in self.engines:
            while len(self.engines) >= KEPT:
                del self.engines[next(iter(self.engines))]
            self.engines[key] = self._engine(images, forced=wanted is True)
        engine = self.engines.get(key) if wanted else None
        return engine(images) if engine else self.model.embed_batch(images, self.view)

    def _is_long(self, batch_size: int) -> bool:
        """By the fastest batch so far, which neither warming up nor a slow disk can spoil."""
        if len(self.batch_starts) != TIMED_BATCHES + 1 or self.images_left < WORTHWHILE_BATCHES * batch_size:
            return False
        return np.diff(self.batch_starts).min() * self.images_left / batch_size > WORTHWHILE_S

    def _engine(self, images: Tensor, forced: bool) -> Compute | None:
        say("Compiling the network")
        expected, plain_s = _timed(lambda some: self.model.embed_batch(some, self.view), images)
        try:
            engine = _compiled(self.model, self.view, images)
            found, compiled_s = _timed(engine, images)
            if not (found * expected).sum(1).min() > LEAST_COSINE:
                raise ValueError("its vectors differ from the network's own")
        except Exception as error:  # tracers and compilers share no base class
            cause = str(error).strip().partition("\n")[0]
            if forced:
                raise UsageError(f"The network cannot be compiled: {cause}. Leave out compile=true.") from error
            say(f"It runs as it is, since compiling failed: {cause}")
            return None
        return engine if forced or compiled_s < plain_s else None


def _timed(compute: Compute, images: Tensor) -> tuple[Tensor, float]:
    compute(images).cpu()
    started = time.perf_counter()
    return compute(images).cpu(), time.perf_counter() - started


def _compiled(model: Compilable, view: str, images: Tensor) -> Compute:
    """In fp32 on a CPU, onnxruntime's products are faster than any that torch calls."""
    precision, network = model.active_precision, model.as_module(view)
    with model.evaluating():
        if (images.device.type, precision) == ("cpu", "fp32") and find_spec("onnxruntime") and find_spec("onnxscript"):
            return _on_onnxruntime(network, images)
    traced = torch.compile(network, dynamic=False, options={"freezing": True})

    def compute(some: Tensor) -> Tensor:
        with model.evaluating():
            return traced(some)

    return compute


def _on_onnxruntime(network: nn.Module, images: Tensor) -> Compute:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        onnx_program(network, images).save(Path(folder, "network.onnx"), external_data=True)
        session = onnxruntime.InferenceSession(Path(folder, "network.onnx"), options, ["CPUExecutionProvider"])
    return lambda some: torch.from_numpy(session.run(None, {"images": some.contiguous().numpy()})[0])


def onnx_program(network: nn.Module, images: Tensor, **options: Any) -> Any:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["vectors"]}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(network, (images.contiguous(),), dynamo=True, verbose=False, **names, **options)
