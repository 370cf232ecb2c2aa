"""A stand-in for a GPU. It computes on the CPU, and refuses what a GPU would: mixed devices, and `.numpy()`.

torch cannot forget a device once it is registered, so use this in a process of its own.
"""

import torch
from pytorch_lightning.accelerators import Accelerator, AcceleratorRegistry
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "fakegpu"
aten = torch.ops.aten
TAKE_INDICES_FROM_THE_CPU = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        shape = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        self = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=f"{NAME}:0", **shape)
        self.inner = inner
        return self

    def __repr__(self):
        return f"OnDevice({self.inner})"

    def tolist(self):
        return self.inner.tolist()

    def numpy(self):
        raise TypeError(f"can't convert {NAME} tensor to numpy")

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), keywords=None):
        return dispatch(operator, arguments, keywords or {})


class Placing(TorchDispatchMode):
    """Catches the operators that make a tensor on the device out of none."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords = keywords or {}
        wanted = keywords.get("device")
        if (wanted and wanted.type == NAME) or any(isinstance(x, OnDevice) for x in tree_leaves((arguments, keywords))):
            return dispatch(operator, arguments, keywords)
        return operator(*arguments, **keywords)


def dispatch(operator, arguments, keywords):
    checked = [arguments, keywords]
    if operator.overloadpacket in TAKE_INDICES_FROM_THE_CPU and isinstance(arguments[0], OnDevice):
        checked = [arguments[2:]]
    strays = [x for x in tree_leaves(checked) if isinstance(x, torch.Tensor) and not isinstance(x, OnDevice) and x.ndim]
    moves = operator.overloadpacket in (aten.copy_, aten._to_copy) or "device" in keywords
    if (strays and not moves) or keywords.get("generator"):
        raise RuntimeError(f"{operator}: expected all tensors to be on the same device, but found {NAME} and cpu")

    def on_cpu(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        return value.inner if isinstance(value, OnDevice) else value

    result = operator(*tree_map(on_cpu, arguments), **tree_map(on_cpu, keywords))
    leaves = (keywords.get("device") or torch.device(NAME)).type == "cpu"
    if leaves or (operator is aten.copy_.default and not isinstance(arguments[0], OnDevice)):
        return result
    wrapped = tree_map_only(torch.Tensor, lambda x: OnDevice(x.resolve_conj()), result)
    return None if result is None else return_and_correct_aliasing(operator, arguments, keywords, wrapped)


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def device(self, _):
        return torch.enable_grad() if torch.is_grad_enabled() else torch.no_grad()  # a context that changes nothing


class FakeAccelerator(Accelerator):
    setup_device = teardown = lambda *_: None
    parse_devices = staticmethod(lambda devices: devices)
    get_parallel_devices = staticmethod(lambda devices: [torch.device(NAME, 0)])
    auto_device_count = is_available = staticmethod(lambda: 1)
    name = staticmethod(lambda: NAME)


def install():
    """Returns the mode to work under, and the library, which must be kept."""
    _setup_privateuseone_for_python_backend(NAME, Backend())
    AcceleratorRegistry.register(NAME, FakeAccelerator, description="a stand-in")
    torch.autograd.set_multithreading_enabled(False)
    # `torch.tensor(..., device=...)` goes past any mode, to these two.
    library = torch.library.Library("aten", "IMPL")
    library.impl(
        "empty_strided",
        lambda size, stride, dtype=None, **_: OnDevice(torch.empty_strided(size, stride, dtype=dtype)),
        "PrivateUse1",
    )
    library.impl("_copy_from", lambda source, target, *_: (target.inner.copy_(source), target)[1], "PrivateUse1")
    return Placing(), library
