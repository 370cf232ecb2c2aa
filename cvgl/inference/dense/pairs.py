"""How well drone photos can be laid over satellite tiles, pair by pair, with no scale or heading known."""

from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cvgl.inference.dense.edges import CELL_PX, EDGE_CELLS, settle_edges
from cvgl.inference.dense.layout import NONE, SEARCH_NEIGHBOURHOOD, Agreement, layout, settle
from cvgl.inference.dense.patches import CHANNELS, PatchNetwork, Whitening
from cvgl.inference.dense.poses import is_plausible, similarity
from cvgl.inference.dense.search import Hypotheses, Look, correlate, spectra_of
from cvgl.utils.console import progress
from cvgl.utils.distributed import from_all, my_share
from cvgl.utils.files import cache_dir
from cvgl.utils.hardware import Precision, default_device
from cvgl.utils.hashes import file_digests
from cvgl.utils.images import read_rgb, resize
from cvgl.utils.parallel import prefetched
from cvgl.utils.slots import Slots

if TYPE_CHECKING:
    from cvgl.inference.rerank import Images

TILE_CELLS, MARGIN, KERNEL = 20, 6, 21
SIDE = TILE_CELLS + 2 * MARGIN
SPAN = SIDE - KERNEL + 1  # positions along a side
VIEW_CELL_PX = EDGE_CELLS[-1] * CELL_PX
PHOTO_CELLS, PHOTO_PX = 200, 256
HYPOTHESES = Hypotheses.of(24, np.array([0.65, 0.82, 1.04, 1.32]))
SAMPLED_TILES, KEPT_TILES = 32, 1024
SETTLED = 3  # of a photo's tiles
# Wrong pairs reach these. A search's peak only nudges a model's ranking, and a settled layout overrules it.
CHANCE_Z, CHANCE_SCORE, SEARCH_WEIGHT = 5, 10, 0.25


def alignment_evidence(
    queries: "Images", gallery: "Images", pairs: np.ndarray, precision: Precision | None
) -> np.ndarray:
    """For (query, gallery) rows, in deviations of a model's scores. It is zero where nothing speaks for a pair."""
    forward = gallery.view == "satellite"
    (photos, photo_of), (tiles, tile_of) = [(queries, pairs[:, 0]), (gallery, pairs[:, 1])][:: 1 if forward else -1]
    # Files count by content: copies get one score, and neither names nor order matter.
    (photo_paths, photo_number), (tile_paths, tile_number) = _distinct(photos.paths), _distinct(tiles.paths)
    keys, pair_of = np.unique(photo_number[photo_of] * len(tile_paths) + tile_number[tile_of], return_inverse=True)
    if not len(keys):
        return np.zeros(0)
    photo_of, tile_of = np.divmod(keys, len(tile_paths))
    numbers, starts = np.unique(photo_of, return_index=True)
    work = my_share(list(zip(photo_paths[numbers], np.split(tile_of, starts[1:]), strict=True)))

    with (
        TemporaryDirectory(dir=cache_dir(), ignore_cleanup_errors=True) as scratch,
        progress("Aligning", len(work)) as advance,
    ):
        aligner, found = PairAligner(tile_paths, tiles, precision, Path(scratch, "tiles")), []
        for (_, some), rgb in zip(work, prefetched(lambda each: _load(each[0], photos), work), strict=True):
            found.append(aligner(rgb, some.tolist()))
            advance(1)
    return np.concatenate([each for part in from_all(found) for each in part])[pair_of]


class PairAligner:
    def __init__(self, paths: np.ndarray, images: "Images", precision: Precision | None, scratch: Path) -> None:
        """Tiles' features wait in the file `scratch`, since a large gallery's would not fit in memory."""
        self.paths, self.images, self.network = paths, images, PatchNetwork().to(default_device())
        self.network.precision = precision
        self.grids = Slots(scratch, len(paths), "<f2", (2, CHANNELS, TILE_CELLS, TILE_CELLS))
        self._sampled = {n: self._raw(n) for n in range(min(SAMPLED_TILES, len(paths)))}
        self.whitening = Whitening.fit(list(self._sampled.values()))
        self.spectra = lru_cache(KEPT_TILES)(self._spectra)

    def __call__(self, rgb: np.ndarray, tiles: list[int]) -> np.ndarray:
        look = Look.of(rgb, np.eye(3), PHOTO_CELLS, self.network, self.whitening)
        kernels = HYPOTHESES.kernels(layout(look.grids[:, -1], SEARCH_NEIGHBOURHOOD), KERNEL)
        peaks = correlate(torch.cat([self.spectra(n) for n in tiles], dim=1), kernels, SIDE)
        z_scores, best = (each.cpu().numpy() for each in peaks.z_scores(slice(None), len(tiles) * SPAN**2).max(1))
        settled = np.zeros(len(tiles))
        for k in np.argsort(-z_scores)[:SETTLED]:
            centre = np.array(divmod(int(peaks.cell[k, best[k]]), SPAN))[::-1] + KERNEL / 2
            turn_rad = HYPOTHESES.turns_rad[best[k]]
            pose = look.pose(turn_rad, HYPOTHESES.scales[best[k]], centre)
            settled[k] = self._settled(rgb, look, turn_rad, pose, tiles[k]).score
        return SEARCH_WEIGHT * (z_scores - CHANCE_Z).clip(0) + (settled - CHANCE_SCORE).clip(0)

    def _settled(self, rgb: np.ndarray, look: Look, turn_rad: float, pose: np.ndarray, tile: int) -> Agreement:
        start = pose @ np.linalg.inv(look.to_grid)
        moved, agreement = settle(look.turned(turn_rad), start, layout(self._padded(tile)), 2)
        if not is_plausible(pose := moved @ look.to_grid, np.array(rgb.shape[1::-1])):
            return NONE
        return agreement.joined(settle_edges(rgb, similarity(VIEW_CELL_PX) @ pose, self._view(tile))[1])

    def _raw(self, n: int) -> Tensor:
        rgb = resize(_load(self.paths[n], self.images), TILE_CELLS * self.network.patch_px, "bicubic")
        return self.network(rgb, np.ones((TILE_CELLS, TILE_CELLS), bool))

    def _padded(self, n: int) -> Tensor:
        if not self.grids.holds(n):
            self.grids.put(
                n, self.whitening(self._sampled.pop(n) if n in self._sampled else self._raw(n)).cpu().numpy()
            )
        return F.pad(torch.tensor(self.grids.values[n], device=self.network.mean.device).float(), [MARGIN] * 4)

    def _spectra(self, n: int) -> Tensor:
        return spectra_of(layout(self._padded(n)[-1:], SEARCH_NEIGHBOURHOOD))

    def _view(self, n: int) -> np.ndarray:
        rgb = resize(_load(self.paths[n], self.images), TILE_CELLS * VIEW_CELL_PX, "bicubic")
        margin_px, opaque = MARGIN * VIEW_CELL_PX, np.full(rgb.shape[:2], 255, np.uint8)
        return np.dstack([np.pad(rgb, [[margin_px] * 2] * 2 + [[0, 0]], "edge"), np.pad(opaque, margin_px)])


def _distinct(paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, first, number = np.unique(file_digests(paths.tolist()), return_index=True, return_inverse=True)
    return paths[first], number


def _load(path: str, images: "Images") -> np.ndarray:
    """At most about PHOTO_PX a side, and not squashed."""
    rgb = read_rgb(path, None if images.perturbation else PHOTO_PX)
    rgb = images.perturbation(rgb) if images.perturbation else rgb
    scale = min(PHOTO_PX / min(rgb.shape[:2]), 1)
    return resize(rgb, (round(scale * rgb.shape[0]), round(scale * rgb.shape[1])))
