"""From a backbone's levels to a pyramid of feature and saliency maps, coarse to fine."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FEATURE_WIDTH = 8


def conv3(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=bias)


def resized(x: Tensor, size: Sequence[int], align_corners: bool = True) -> Tensor:
    return F.interpolate(x, tuple(size), mode="bilinear", align_corners=align_corners)


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.ReLU(), conv3(width, width), nn.ReLU(), conv3(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class DPT(nn.Module):
    """The paper's decoder, without the head and the residual unit that the reference never uses."""

    width = 64
    strides = (8, 4, 2, 1)

    def __init__(self, channels: Sequence[int], tokens: bool) -> None:
        super().__init__()
        width, projected = self.width, (32, 64, 128, 128)
        resample: list[nn.Module] = [nn.Identity()] * 4  # a convolutional backbone is a pyramid already
        if tokens:
            resample = [
                nn.ConvTranspose2d(32, 32, 4, 4),
                nn.ConvTranspose2d(64, 64, 2, 2),
                nn.Identity(),
                conv3(128, 128, 2),
            ]
        self.assemble = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, inner, 1), layer, conv3(inner, width, bias=False))
            for inputs, inner, layer in zip(channels, projected, resample, strict=True)
        )
        self.skips = nn.ModuleList(Residual(width) for _ in range(3))
        # The 1 x 1 commutes with bilinear upsampling, so it goes first, on a quarter of the pixels.
        self.fuse = nn.ModuleList(nn.Sequential(Residual(width), nn.Conv2d(width, width, 1)) for _ in range(4))
        self.narrow = nn.ModuleList(conv3(width, width // 2) for _ in self.strides)
        self.widen = nn.ModuleList(
            nn.Sequential(conv3(width // 2, width), nn.ReLU(), nn.Conv2d(width, width, 1)) for _ in self.strides
        )

    def forward(self, levels: list[Tensor], size_px: int) -> list[Tensor]:
        levels = [assemble(level) for assemble, level in zip(self.assemble, levels, strict=True)]
        sizes = [[2 * side for side in levels[0].shape[2:]], *(level.shape[2:] for level in levels)]
        x, fused = resized(self.fuse[3](levels[3]), sizes[3]), []
        for n in (2, 1, 0):
            x = resized(self.fuse[n](x + self.skips[n](levels[n])), sizes[n])
            fused.append(x)
        narrowed = [narrow(x) for narrow, x in zip(self.narrow, [*fused, x], strict=True)]
        narrowed[-1] = resized(narrowed[-1], (size_px, size_px))
        return [widen(x) for widen, x in zip(self.widen, narrowed, strict=True)]


class LightDecoder(nn.Module):
    """A normalised top-down pyramid with two outputs, which learns in a few hundred steps."""

    width = 32
    strides = (8, 2)

    def __init__(self, channels: Sequence[int], tokens: bool) -> None:
        super().__init__()
        width = self.width
        self.lateral = nn.ModuleList(nn.Sequential(nn.Conv2d(n, width, 1), nn.GroupNorm(4, width)) for n in channels)
        self.fuse = nn.ModuleList(
            nn.Sequential(conv3(width, width), nn.GroupNorm(4, width), nn.GELU()) for _ in self.strides
        )

    def forward(self, levels: list[Tensor], size_px: int) -> list[Tensor]:
        levels = [lateral(level) for lateral, level in zip(self.lateral, levels, strict=True)]
        x, outputs = levels.pop(), []
        for stride, fuse in zip(self.strides, self.fuse, strict=True):
            # Take in every remaining level that is no finer than this output; the last output takes the rest.
            side = size_px // stride
            while levels and (levels[-1].shape[-1] <= side or stride == self.strides[-1]):
                x = resized(x, levels[-1].shape[2:], False) + levels.pop()
            x = fuse(x if x.shape[-1] == side else resized(x, (side, side), False))
            outputs.append(x)
        return outputs


class Encoder(nn.Module):
    """A decoder and the two heads. Each output has FEATURE_WIDTH feature channels, then the saliency."""

    def __init__(self, decoder: DPT | LightDecoder) -> None:
        super().__init__()
        self.decoder = decoder
        self.feature, self.saliency = (
            nn.Sequential(nn.Conv2d(decoder.width, 8, 1), nn.GELU(), nn.Conv2d(8, outputs, 1))
            for outputs in (FEATURE_WIDTH, 1)
        )

    def forward(self, levels: list[Tensor], size_px: int) -> list[Tensor]:
        return [torch.cat([self.feature(x), self.saliency(x)], dim=1) for x in self.decoder(levels, size_px)]
