"""A map's index: its patch features at several ground sizes of a cell. It is built once, and resumes.

Plan coordinates are metres east and south, so that they turn as an image's do.
"""

import math
import zlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from cvgl.geometry.raster import Raster
from cvgl.inference.dense.patches import CHANNELS, PatchNetwork, Whitening
from cvgl.utils.arrays import read_npz
from cvgl.utils.cache import index_dir
from cvgl.utils.console import progress, say
from cvgl.utils.errors import UsageError
from cvgl.utils.files import atomic, remove_partials
from cvgl.utils.hashes import digest
from cvgl.utils.parallel import prefetched
from cvgl.utils.slots import Slots

FORMAT_VERSION = 1
CHUNK, MARGIN = 28, 2  # cells that are kept of each window, and those about them that only give context
USUAL_CELL_M = 5.0
LEAST_CELL_PX = 4
CHEAP_CELLS = 6000  # finer levels than usual are made unasked while they have no more
LEAST_CELLS_ACROSS = 12
MAX_CELLS = 80_000_000  # in a level: 2,000 square kilometres at the usual size
SAMPLED_CHUNKS = 12
CHUNK_SHAPE = (2, CHANNELS, CHUNK, CHUNK)

PLAN_TO_GROUND = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])

Chunk = tuple[int, int]  # row and column


def to_plan(xy_m: np.ndarray) -> np.ndarray:
    return np.asarray(xy_m) @ PLAN_TO_GROUND[:2, :2]


def from_plan(plan_m: np.ndarray) -> np.ndarray:
    return np.asarray(plan_m) @ PLAN_TO_GROUND[:2, :2].T


class Level:
    """Cell (0, 0) has its corner at the origin of the plan."""

    def __init__(self, cell_m: float, chunks: list[Chunk], features: np.ndarray, device: torch.device) -> None:
        self.cell_m, self.features, self.device = cell_m, features, device
        counts = np.count_nonzero(self.features[:, 0, 0], axis=(1, 2))
        self.rows = {chunk: row for row, chunk in enumerate(chunks) if counts[row]}

    def window(self, top: int, left: int, rows: int, columns: int, blocks: slice = slice(None)) -> Tensor:
        """Zeros where the map has no data."""
        grid = np.zeros((2, CHANNELS, rows, columns), np.float16)[blocks]
        for i in range(top // CHUNK, (top + rows - 1) // CHUNK + 1):
            for j in range(left // CHUNK, (left + columns - 1) // CHUNK + 1):
                if (i, j) in self.rows:
                    y, x = i * CHUNK - top, j * CHUNK - left
                    part = self.features[self.rows[i, j], blocks, :, max(-y, 0) : rows - y, max(-x, 0) : columns - x]
                    grid[..., max(y, 0) : y + CHUNK, max(x, 0) : x + CHUNK] = part
        return torch.from_numpy(grid).to(self.device).float()


class Pyramid:
    """Each level's cells are twice the last one's."""

    def __init__(self, raster: Raster, network: PatchNetwork) -> None:
        self.raster, self.network = raster, network
        self.folder = index_dir() / digest(FORMAT_VERSION, raster.identity(), network.identity())[:24]
        self.levels: dict[float, Level] = {}
        self._raw: dict[tuple[float, Chunk], Tensor] = {}  # sampled for the whitening, and not computed twice
        self.finest_m = _power_of_two_from(LEAST_CELL_PX * raster.m_per_px)
        sides_m = np.ptp(raster.sheet_corners_m, axis=1)
        self.area_m2 = float(sides_m.prod(1).sum())
        usual_m = max(USUAL_CELL_M, self.finest_m)
        while usual_m >= 4 * self.finest_m and self.area_m2 / (usual_m / 2) ** 2 <= CHEAP_CELLS:
            usual_m /= 2
        self.usual_m = [usual_m]
        while 2 * self.usual_m[-1] * LEAST_CELLS_ACROSS <= math.sqrt(self.area_m2):
            self.usual_m.append(2 * self.usual_m[-1])
        self._check_size(usual_m)
        with FileLock(self.folder / ".lock"):
            remove_partials(self.folder)
            self.whitening = self._whitening()
        for cell_m in self.usual_m:
            self.level(cell_m)

    def level(self, cell_m: float) -> Level:
        """The level nearest that size, of those that the map resolves. It is built if it has not been."""
        cell_m = max(_power_of_two_from(cell_m / math.sqrt(2)), self.finest_m)
        if cell_m not in self.levels:
            self._check_size(cell_m)
            with FileLock(self.folder / ".lock"):
                self.levels[cell_m] = self._build(cell_m)
        return self.levels[cell_m]

    def _check_size(self, cell_m: float) -> None:
        if (cells := self.area_m2 / cell_m**2) > MAX_CELLS:
            raise UsageError(
                f"{self.raster.name} has {cells:,.0f} cells of {cell_m:g} m, over the limit of {MAX_CELLS:,}. "
                "Give only the sheets that the flight could be on."
            )

    def _chunks(self, cell_m: float) -> list[Chunk]:
        chunks: set[Chunk] = set()
        for corners in to_plan(self.raster.sheet_corners_m) / (CHUNK * cell_m):
            (left, top), (right, bottom) = np.floor([corners.min(0), corners.max(0)]).astype(int).tolist()
            chunks.update((i, j) for i in range(top, bottom + 1) for j in range(left, right + 1))
        return sorted(chunks)

    def _whitening(self) -> Whitening:
        file, device = self.folder / "whitening.npz", self.network.mean.device
        with suppress(UsageError, KeyError):
            arrays = read_npz(file)
            return Whitening(*(torch.from_numpy(arrays[name]).to(device) for name in ("mean", "axes")))
        say(f"Indexing {self.raster.name}")
        for cell_m, wanted in zip(self.usual_m, (SAMPLED_CHUNKS, SAMPLED_CHUNKS // 3), strict=False):
            chunks = self._chunks(cell_m)
            shuffled = [chunks[n] for n in np.random.default_rng(0).permutation(len(chunks))]
            for chunk, grid in self._computed(cell_m, shuffled):
                if grid is not None:
                    self._raw[cell_m, chunk] = grid
                    if (wanted := wanted - 1) == 0:
                        break
        if not self._raw:
            raise UsageError(f"{self.raster.name} holds no data: all of it is masked, no-data or blank.")
        whitening = Whitening.fit(list(self._raw.values()))
        with atomic(file) as partial:
            np.savez(partial, mean=whitening.mean.cpu().numpy(), axes=whitening.axes.cpu().numpy())
        return whitening

    def _build(self, cell_m: float) -> Level:
        chunks, seed = self._chunks(cell_m), zlib.crc32(self.whitening.axes.cpu().numpy().tobytes())
        slots = Slots(self.folder / f"{cell_m:g}m.bin", len(chunks), "<f2", CHUNK_SHAPE, seed)
        todo = {chunk: row for row, chunk in enumerate(chunks) if not slots.holds(row)}
        with progress(f"Indexing the map in {cell_m:g} m cells", len(chunks), len(chunks) - len(todo)) as advance:
            for chunk, grid in self._computed(cell_m, list(todo)):
                features = np.zeros(CHUNK_SHAPE, np.float16)
                if grid is not None:
                    whitened = self.whitening(grid)[..., MARGIN:-MARGIN, MARGIN:-MARGIN].cpu().numpy()
                    features[:, : whitened.shape[1]] = whitened
                slots.put(todo[chunk], features)
                advance(1)
        return Level(cell_m, chunks, slots.values, self.network.mean.device)

    def _computed(self, cell_m: float, chunks: list[Chunk]) -> Iterator[tuple[Chunk, Tensor | None]]:
        side, patch_px = CHUNK + 2 * MARGIN, self.network.patch_px

        def read(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
            centre_m = from_plan((np.array(chunk[::-1]) + 0.5) * CHUNK * cell_m)
            rgba = self.raster.view(centre_m, side * cell_m, side * patch_px)
            patches = rgba.reshape(side, patch_px, side, patch_px, 4).swapaxes(1, 2).reshape(side, side, -1, 4)
            brightness = patches[..., :3].reshape(side, side, -1)
            blank = (brightness.max(2) <= 2) | (brightness.min(2) >= 253)  # a border that is not declared
            return np.ascontiguousarray(rgba[..., :3]), (patches[..., 3].mean(2) > 160) & ~blank

        for chunk, (rgb, seen) in zip(chunks, prefetched(read, chunks), strict=True):
            if (cell_m, chunk) in self._raw:
                yield chunk, self._raw.pop((cell_m, chunk))
            else:
                yield chunk, self.network(rgb, seen) if seen[MARGIN:-MARGIN, MARGIN:-MARGIN].any() else None


def _power_of_two_from(least_m: float) -> float:
    return USUAL_CELL_M * 2.0 ** math.ceil(math.log2(least_m / USUAL_CELL_M))
