"""The arithmetic that a model spends on one image."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry, sdpa_flop_count

from cvgl.inference.embedder import Embedder


class _Counter(TorchDispatchMode):
    flops = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, packet = operator(*args, **kwargs or {}), operator.overloadpacket
        if packet in flop_registry:
            self.flops += flop_registry[packet](*args, **kwargs or {}, out_val=result)
        elif packet is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu:  # which torch's counter lacks
            self.flops += sdpa_flop_count(*(tensor.shape for tensor in args[:3]))
        elif packet.__name__ == "qlinear_pointwise":
            self.flops += 2 * result.numel() * args[0].shape[-1]
        return result


def gflops(model: Embedder, view: str) -> float:
    """In products and convolutions, with test-time copies. A multiply-add counts as two."""
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # it would hide a whole layer in one operator
    try:
        with _Counter() as counter, torch.compiler.set_stance("force_eager"):
            model.embed_batch(torch.full((1, 3, *model.input_size(view)), 0.5, device=model.device), view)
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
    return counter.flops / 1e9
