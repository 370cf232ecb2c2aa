"""Every position, heading and scale of a photo on tiles of features, by FFT."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cvgl.inference.dense.patches import PatchNetwork, Whitening
from cvgl.inference.dense.poses import area, cells_inside, footprint, similarity, warped

PRODUCTS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Look:
    """A photo's features on a grid of its own. The backbone is not indifferent to turns, so there are four."""

    grids: Tensor  # (4, blocks, C, rows, columns); grid k was computed k quarter turns clockwise, and turned back
    to_grid: np.ndarray  # from the photo's pixels

    @classmethod
    def of(
        cls, rgb: np.ndarray, levelling: np.ndarray, cells: int, network: PatchNetwork, whitening: Whitening
    ) -> "Look":
        """`levelling` undoes the camera's supposed tilt, and the photo then fills about so many cells."""
        size_px = np.array(rgb.shape[1::-1])
        outline = footprint(levelling, size_px)
        scale = np.sqrt(cells / area(outline))
        columns, rows = np.maximum((np.ptp(outline, axis=0) * scale).round().astype(int), 1).tolist()
        middle = (outline.min(0) + outline.max(0)) / 2
        to_grid = similarity(scale, shift=np.array([columns, rows]) / 2 - scale * middle) @ levelling
        patch_px = network.patch_px
        image = warped(rgb, similarity(patch_px) @ to_grid, (rows * patch_px, columns * patch_px))
        seen = cells_inside(footprint(to_grid, size_px), (rows, columns))
        raw = [network(np.rot90(image, -k), np.rot90(seen, -k)).rot90(k, (2, 3)) for k in range(4)]
        return cls(torch.stack([whitening(grid, is_photo=True) for grid in raw]), to_grid)

    @property
    def middle(self) -> np.ndarray:
        return np.array([self.grids.shape[4], self.grids.shape[3]]) / 2

    def turned(self, turn_rad: float) -> Tensor:
        return self.grids[round(turn_rad / (np.pi / 2)) % 4]

    def pose(self, turn_rad: float, scale: float, centre: np.ndarray) -> np.ndarray:
        """From the photo's pixels to a grid on which its own lies at that turn and scale."""
        return similarity(scale, turn_rad, centre) @ similarity(shift=-self.middle) @ self.to_grid


@dataclass(frozen=True)
class Hypotheses:
    """Every heading at every scale."""

    turns_rad: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, headings: int, scales: np.ndarray) -> "Hypotheses":
        turns_rad = (np.arange(headings) + 0.5) * 2 * np.pi / headings - np.pi / 4  # a quarter for each grid
        return cls(np.repeat(turns_rad, len(scales)), np.tile(scales, headings))

    def kernels(self, grids: Tensor, side: int) -> Tensor:
        """(hypotheses, C, side, side), from a look's four (C, rows, columns)."""
        axis, (rows, columns) = np.arange(side) - (side - 1) / 2, grids.shape[2:]
        to_look = np.stack(
            [similarity(1 / s, -turn)[:2, :2] for turn, s in zip(self.turns_rad, self.scales, strict=True)]
        )
        points = np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2) @ to_look.transpose(0, 2, 1) * 2 / (columns, rows)
        sampled = F.grid_sample(grids, grids.new_tensor(points).view(4, -1, side * side, 2), align_corners=False)
        return sampled.transpose(1, 2).reshape(len(self.scales), -1, side, side)


def at_all_shifts(kernel: Tensor, field: Tensor, outputs: Sequence[slice] = (slice(None),)) -> Tensor:
    """(outputs, rows, columns): a kernel's circular correlation with a field, summed over each slice of channels."""
    shape = field.shape[1:]
    products = torch.fft.rfft2(field) * torch.fft.rfft2(kernel, shape).conj()
    return torch.fft.irfft2(torch.stack([products[output].sum(0) for output in outputs]), shape)


def spectra_of(tiles: Tensor) -> Tensor:
    """(tiles, C, side, side) to (frequencies, tiles, C), ready for `correlate`."""
    return torch.fft.rfft2(tiles).flatten(2).permute(2, 0, 1).contiguous()


class Peaks(NamedTuple):
    """For each tile and hypothesis."""

    height: Tensor
    cell: Tensor  # as an index into the tile's positions, row by row
    mean: Tensor  # over all its positions
    total_squared: Tensor

    def z_scores(self, tiles: Tensor | slice, positions: float) -> Tensor:
        """Of those tiles' peaks, among the `positions` that have data, which a small map has few of."""
        mean = self.mean[tiles].mean(0)
        variance = self.total_squared[tiles].sum(0) / positions - mean**2
        return (self.height[tiles] - mean) / variance.clamp_min(1e-6).sqrt()


def correlate(spectra: Tensor, kernels: Tensor, side: int) -> Peaks:
    """Each kernel at each position where it lies wholly on a tile.

    The sum over channels is, at every frequency, one matrix product of all tiles with all kernels.
    """
    span, parts = side - kernels.shape[-1] + 1, []
    kernel_spectra = _conjugate_spectra(kernels, side)
    for some in spectra.split(max(PRODUCTS_AT_ONCE // (len(spectra) * len(kernels)), 4), dim=1):
        products = (some @ kernel_spectra).view(side, side // 2 + 1, -1)
        scores = _top_left_of_inverse(products, span).view(span * span, some.shape[1], -1)
        parts.append((*scores.max(0), scores.mean(0), scores.square().sum(0)))
    return Peaks(*map(torch.cat, zip(*parts, strict=True)))


def _waves(frequencies: int, positions: int, side: int, like: Tensor) -> Tensor:
    angles = 2 * np.pi / side * np.outer(np.arange(frequencies), np.arange(positions))
    return torch.from_numpy(np.exp(1j * angles).astype(np.complex64)).to(like.device)


def _conjugate_spectra(kernels: Tensor, side: int) -> Tensor:
    """(frequencies, C, kernels). A kernel is small, so products beat an FFT of its padding, and need no transpose."""
    count, channels, width, _ = kernels.shape
    across, down = _waves(side // 2 + 1, width, side, kernels), _waves(side, width, side, kernels)
    rows = kernels.permute(2, 3, 1, 0).reshape(width, width, -1)
    half = torch.complex(across.real.contiguous() @ rows, across.imag.contiguous() @ rows)
    return (down @ half.flatten(1)).view(-1, channels, count)


def _top_left_of_inverse(spectra: Tensor, span: int) -> Tensor:
    """(side, side / 2 + 1, n) to (span, span, n), up to a constant factor."""
    side = len(spectra)
    rows = (_waves(side, span, side, spectra).T @ spectra.flatten(1)).view(span, side // 2 + 1, -1)
    across = _waves(side // 2 + 1, span, side, spectra).T / side**2
    across[:, 1:-1] *= 2  # those frequencies also stand for their mirror images
    return torch.cat([across.real, -across.imag], dim=1) @ torch.cat([rows.real, rows.imag], dim=1)
