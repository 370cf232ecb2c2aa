"""The poses at which a photo could lie on a map. On a large map, a coarse search shortlists the tiles first."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cvgl.inference.dense.layout import SEARCH_NEIGHBOURHOOD, layout
from cvgl.inference.dense.patches import CHANNELS, has_data
from cvgl.inference.dense.poses import similarity
from cvgl.inference.dense.search import Hypotheses, Look, Peaks, correlate, spectra_of
from cvgl.mapping.pyramid import CHUNK, Level, from_plan

TILE, KERNEL = 64, 25
SPAN = TILE - KERNEL + 1  # positions along a tile's side
OCTAVE = 0.7 * 2 ** (np.arange(5) / 5)  # of the look's cells against a level's; the next level takes over there
HEADINGS, COARSE_HEADINGS = 32, 24
COARSE_CHANNELS = CHANNELS // 2
MOST_TILES = 48  # that are searched in full
KEPT_SPECTRA = 256
PEAKS = 60


@dataclass(frozen=True)
class Candidate:
    level: Level
    pose: np.ndarray  # from the photo's pixels to the plan
    turn_rad: float
    z_score: float


@dataclass(frozen=True)
class Area:
    """Discs on the ground."""

    centres_m: np.ndarray
    radii_m: np.ndarray

    @classmethod
    def about(cls, centre_m: np.ndarray, radius_m: float) -> "Area":
        return cls(centre_m[None], np.array([radius_m]))

    def reaches(self, points_m: np.ndarray, spare_m: np.ndarray | float = 0) -> np.ndarray:
        return (np.linalg.norm(points_m[:, None] - self.centres_m, axis=2) <= self.radii_m + spare_m).any(1)


class Tiles:
    """A level, cut so that every position has a tile that holds the whole kernel about it."""

    def __init__(self, level: Level) -> None:
        self.level = level
        corners = {
            (i * CHUNK + y, j * CHUNK + x) for i, j in level.rows for y in (0, CHUNK - 1) for x in (0, CHUNK - 1)
        }
        self.firsts = SPAN * np.array(sorted({(y // SPAN, x // SPAN) for y, x in corners})).reshape(-1, 2)
        self.centres_m = from_plan((self.firsts[:, ::-1] + SPAN / 2) * level.cell_m)
        self.positions = np.array(
            [int(has_data(level.window(top, left, SPAN, SPAN, slice(1))).sum()) for top, left in self.firsts]
        )
        self.kept: dict[int, Tensor] = {}

    def features(self, n: int) -> Tensor:
        margin = SEARCH_NEIGHBOURHOOD // 2
        (top, left), side = self.firsts[n] - KERNEL // 2 - margin, TILE + 2 * margin
        grid = layout(self.level.window(top, left, side, side, slice(1, 2)), SEARCH_NEIGHBOURHOOD)
        return grid[..., margin:-margin, margin:-margin]

    def spectra(self, n: int) -> Tensor:
        if n not in self.kept:
            if len(self.kept) >= KEPT_SPECTRA:
                self.kept.clear()
            self.kept[n] = spectra_of(self.features(n))
        return self.kept[n]

    @cached_property
    def coarse_spectra(self) -> Tensor:
        coarse = [F.avg_pool2d(self.features(n)[:, :COARSE_CHANNELS], 2) for n in range(len(self.firsts))]
        return spectra_of(torch.cat(coarse))


def find_candidates(look: Look, levels: Sequence[Tiles], cell_m: float | None, area: Area | None) -> list[Candidate]:
    """The best first. `cell_m` is the ground size of the look's own cells, if that is roughly known."""
    rows = [np.flatnonzero(_within(tiles, area)) for tiles in levels]
    if not sum(map(len, rows)):
        return []
    grids = layout(look.grids[:, -1], SEARCH_NEIGHBOURHOOD)
    scales = OCTAVE if cell_m is None else cell_m / levels[0].level.cell_m * np.array([0.87, 1, 1.15])
    if sum(map(len, rows)) > MOST_TILES:
        rows = _shortlist(grids, levels, rows, scales)
    hypotheses = Hypotheses.of(HEADINGS, scales)
    chosen = [(tiles, n) for tiles, some in zip(levels, rows, strict=True) for n in some.tolist()]
    spectra = torch.cat([tiles.spectra(n) for tiles, n in chosen], dim=1)
    peaks = correlate(spectra, hypotheses.kernels(grids, KERNEL), TILE)
    z_scores = _z_scores(peaks, [tiles.positions[some] for tiles, some in zip(levels, rows, strict=True)]).cpu()
    best, cells, candidates = z_scores.flatten().topk(min(8 * PEAKS, z_scores.numel())), peaks.cell.cpu().numpy(), []
    for z_score, index in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        tile, hypothesis = divmod(index, len(hypotheses.scales))
        tiles, n = chosen[tile]
        centre = (tiles.firsts[n] + divmod(cells[tile, hypothesis], SPAN))[::-1] + 0.5
        turn_rad = hypotheses.turns_rad[hypothesis]
        pose = similarity(tiles.level.cell_m) @ look.pose(turn_rad, hypotheses.scales[hypothesis], centre)
        candidates.append(Candidate(tiles.level, pose, turn_rad, z_score))
    return candidates


def _within(tiles: Tiles, area: Area | None) -> np.ndarray:
    near = area.reaches(tiles.centres_m, SPAN * tiles.level.cell_m) if area else True
    return (tiles.positions > 0) & near


def _shortlist(grids: Tensor, levels: Sequence[Tiles], rows: list[np.ndarray], scales: np.ndarray) -> list[np.ndarray]:
    """At half the resolution and with half the channels, a tile costs a tenth."""
    hypotheses = Hypotheses.of(COARSE_HEADINGS, np.geomspace(scales[0] * 1.04, scales[-1] / 1.04, len(scales) - 1))
    kernels = F.avg_pool2d(hypotheses.kernels(grids[:, :COARSE_CHANNELS], KERNEL + 1), 2)
    z_scores = []
    for tiles, some in zip(levels, rows, strict=True):
        spectra = tiles.coarse_spectra if len(some) == len(tiles.firsts) else tiles.coarse_spectra[:, some]
        if len(some):
            peaks = correlate(spectra, kernels, TILE // 2)
            z_scores.append(peaks.z_scores(slice(None), tiles.positions[some].sum() / 4).amax(1).cpu().numpy())
        else:
            z_scores.append(np.zeros(0))
    least = np.sort(np.concatenate(z_scores))[-MOST_TILES]
    return [some[scores >= least] for some, scores in zip(rows, z_scores, strict=True)]


def _z_scores(peaks: Peaks, positions: list[np.ndarray]) -> Tensor:
    """Each level has its own spread."""
    ends = np.cumsum([len(each) for each in positions])
    parts = [
        peaks.z_scores(slice(end - len(each), end), each.sum())
        for each, end in zip(positions, ends, strict=True)
        if len(each)
    ]
    return torch.cat(parts)
