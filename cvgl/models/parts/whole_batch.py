"""Layers that see only a part of a batch, and act as they would on the whole of it."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from cvgl.utils.distributed import world_size

BatchNorm = _BatchNorm


def drop_path_of_part(layer: Any, rows: slice | None, batch_size: int, x: Tensor) -> Tensor:
    """timm's stochastic depth, drawn for the whole batch. Without `rows` it draws nothing."""
    if rows is None or not layer.training or not layer.drop_prob:
        return x
    keep = 1 - layer.drop_prob
    per_image = len(x) // (rows.stop - rows.start)  # some networks fold windows into the batch
    kept = x.new_empty(batch_size, per_image).bernoulli_(keep)[rows].view(-1, *[1] * (x.ndim - 1))
    return x * (kept / keep if keep and layer.scale_by_keep else kept)


class _SumOverDevices(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        total = values.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return _SumOverDevices.forward(ctx, gradients[0].contiguous())


def synchronised_batch_norm(layer: Any, x: Tensor) -> Tensor:
    """With the statistics of all devices' equal shares. Unlike torch's, it also runs on CPUs."""
    if not layer.training:
        return type(layer).forward(layer, x)
    axes, shape = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
    count = world_size() * x.numel() // x.shape[1]
    mean = _SumOverDevices.apply(x.float().sum(axes)) / count
    centred = x - mean.view(shape)
    variance = _SumOverDevices.apply(centred.square().sum(axes)) / count
    if layer.track_running_stats:
        layer.num_batches_tracked += 1
        momentum = layer.momentum or 1 / int(layer.num_batches_tracked)
        layer.running_mean.lerp_(mean.detach(), momentum)
        layer.running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    y = centred * (variance + layer.eps).rsqrt().view(shape)
    if layer.affine:
        y = y * layer.weight.view(shape) + layer.bias.view(shape)
    for following in layer.children():  # timm's layers carry their activation
        y = following(y)
    return y.to(x.dtype)
