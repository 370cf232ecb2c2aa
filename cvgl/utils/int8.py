"""Linear layers in 8-bit arithmetic on a CPU, without changing the network that has them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

LEAST_WIDTH = 64  # narrower layers gain nothing
_PACKED = WeakIdKeyDictionary()  # by weight: the state that it was packed in, and the result


def has_dot_products() -> bool:
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_vnni", "avx_vnni", "amx_int8"))


class Int8Linears(TorchFunctionMode):
    """Weights have a scale for each output, and inputs a range for each token, so no image depends on its batch."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and not torch.is_grad_enabled():
            return _linear(*args, **kwargs or {})
        return function(*args, **kwargs or {})


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not isinstance(weight, torch.nn.Parameter) or min(weight.shape) < LEAST_WIDTH or input.dtype != torch.float32:
        return F.linear(input, weight, bias)
    tokens = input.reshape(-1, input.shape[-1])
    low, high = tokens.amin(1, keepdim=True), tokens.amax(1, keepdim=True)
    steps = (high - low).clamp_min(1e-12) / 255
    levels = torch.addcmul(0.5 - low / steps, tokens, 1 / steps).to(torch.uint8)
    *packed, sums = _packed(weight)
    products = torch.ops.onednn.qlinear_pointwise(levels, 1.0, 0, *packed, None, 1.0, 0, torch.float32, "none", [], "")
    result = torch.addcmul(sums.new_zeros(()) if bias is None else bias, products, steps, out=products)
    return result.addcmul_(low, sums).view(*input.shape[:-1], -1)


def _packed(weight: Tensor) -> tuple[Tensor, ...]:
    """As oneDNN takes it, and then each output's sum of weights, which a token's lowest value multiplies."""
    state = (weight._version, weight.data_ptr())
    if weight not in _PACKED or _PACKED[weight][0] != state:
        # Without dot products, pairs of products are summed in 16 bits, which 8-bit weights would overflow.
        scales = weight.abs().amax(1).clamp_min(1e-12) / (127 if has_dot_products() else 63)
        levels = (weight / scales[:, None]).round()
        packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        _PACKED[weight] = state, (packed, scales, torch.zeros_like(scales, dtype=torch.long), levels.sum(1) * scales)
    return _PACKED[weight][1]
