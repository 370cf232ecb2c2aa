"""A photo's pose on a map: search, settle the candidates, then verify the best on freshly computed features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from cvgl.inference.dense.edges import CELL_PX, EDGE_CELLS, settle_edges
from cvgl.inference.dense.layout import NONE, Agreement, layout, settle
from cvgl.inference.dense.poses import area, cells_inside, footprint, is_plausible, similarity, transform, warped
from cvgl.inference.dense.search import Look
from cvgl.mapping.candidates import Area, Candidate, Tiles, find_candidates
from cvgl.mapping.photo import Photo
from cvgl.mapping.pyramid import Level, Pyramid, from_plan

LOOK_CELLS = 200
MOST_VERIFIED_CELLS = 750
WINDOW_MARGIN = 4  # cells of map about a footprint
SETTLED, VERIFIED = 10, 3
TILTS_DEG = (35, 55)  # from straight down, tried in turn if the photo is not found as it is
USUAL_FOCAL_SHARE = 0.72  # of the longer side: 25 mm in film terms
SAME_PLACE = 0.15  # of a footprint's size
LEAST_SCORE, LEAST_LEAD = 12, 7  # of a pose that is accepted
EDGES_FROM, RETRY_FROM, RETRIES = 0.4, 0.6, 2  # the shares are of the least score
SHARP_LEAD = 3
RIVAL_SHARE = 0.7  # of its score; if another place reaches that, neither is taken


@dataclass(frozen=True)
class Alignment:
    pose: np.ndarray  # from the photo's pixels to the plan
    agreement: Agreement
    cell_m: float


class Findings(NamedTuple):
    fitting: list[Alignment]  # the one place that a photo fits, or none, or the several that fit it about as well
    doubtful: list[Alignment]  # if there is none: the best that were tried


Posed = TypeVar("Posed", Candidate, Alignment)


class Aligner:
    def __init__(self, pyramid: Pyramid) -> None:
        self.pyramid, self.tiles = pyramid, cache(Tiles)

    def find(self, photo: Photo, area: Area | None = None) -> Findings:
        tried: list[Alignment] = []
        for look, candidates in self._searches(photo, area):
            distinct = _distinct(photo, candidates, SETTLED)
            settled = sorted((self._settle(photo, look, each) for each in distinct), key=_by_score)
            verified = self._verify_best(photo, _distinct(photo, settled, VERIFIED))
            tried = _distinct(photo, sorted(tried + verified, key=_by_score), VERIFIED)
            if tried and _convinces(tried[0].agreement):
                least = RIVAL_SHARE * tried[0].agreement.score
                return Findings([each for each in tried if each.agreement.score > least], [])
        return Findings([], [each for each in tried if each.agreement.score > 0])

    def confirm(self, photo: Photo, expected: np.ndarray) -> Alignment | None:
        """At one expected place, far less evidence is convincing than over a whole map."""
        found = self.verify(photo, expected)
        return found if _convinces(found.agreement, 0.6) and same_place(photo, expected, found.pose) else None

    def verify(self, photo: Photo, pose: np.ndarray) -> Alignment:
        """Warp the photo's pixels onto the map's grid, and take its features there."""
        if not is_plausible(pose, photo.size_px):
            return Alignment(pose, NONE, 0)
        area_m2, network = area(footprint(pose, photo.size_px)), self.pyramid.network
        fitting = [cell_m for cell_m in self.pyramid.levels if area_m2 / cell_m**2 <= MOST_VERIFIED_CELLS]
        if not fitting:
            return Alignment(pose, NONE, 0)
        level = self.pyramid.levels[min(fitting)]
        to_window, ground = _window(level, pose, photo)
        shape, to_cells = (ground.shape[2], ground.shape[3]), to_window @ pose
        if not (seen := cells_inside(footprint(to_cells, photo.size_px), shape)).any():
            return Alignment(pose, NONE, 0)
        image = warped(
            photo.rgb,
            similarity(network.patch_px) @ to_cells,
            (shape[0] * network.patch_px, shape[1] * network.patch_px),
        )
        moved, agreement = settle(self.pyramid.whitening(network(image, seen), is_photo=True), np.eye(3), ground, 2)
        found = _checked(photo, np.linalg.inv(to_window) @ moved @ to_cells, agreement, level)
        return self._with_edges(photo, found) if found.agreement.score > EDGES_FROM * LEAST_SCORE else found

    def _with_edges(self, photo: Photo, found: Alignment) -> Alignment:
        """Edges are further evidence where the ground has changed little, and then they also sharpen the pose."""
        outline_m, finest_m = footprint(found.pose, photo.size_px), found.cell_m / EDGE_CELLS[-1]
        side = int(np.ptp(outline_m, axis=0).max() / found.cell_m) + WINDOW_MARGIN
        centre_m, size_px = (outline_m.min(0) + outline_m.max(0)) / 2, side * EDGE_CELLS[-1] * CELL_PX
        view = self.pyramid.raster.view(from_plan(centre_m), side * found.cell_m, size_px)
        to_view = similarity(CELL_PX / finest_m, shift=size_px / 2 - centre_m * CELL_PX / finest_m)
        moved, agreement = settle_edges(photo.rgb, to_view @ found.pose, view)
        pose = np.linalg.inv(to_view) @ moved if agreement.lead > SHARP_LEAD else found.pose
        return Alignment(pose, found.agreement.joined(agreement), found.cell_m)

    def _searches(self, photo: Photo, area: Area | None) -> Iterator[tuple[Look, list[Candidate]]]:
        """From the likeliest and cheapest on. A height is that above the take-off point, so it may mislead."""
        pyramid = self.pyramid
        for tilt_deg in (0, *TILTS_DEG):
            look = Look.of(photo.rgb, _levelling(photo, tilt_deg), LOOK_CELLS, pyramid.network, pyramid.whitening)
            if photo.m_per_px and not tilt_deg:
                cell_m = photo.m_per_px / look.to_grid[0, 0]
                yield look, find_candidates(look, [self.tiles(pyramid.level(cell_m))], cell_m, area)
            yield look, find_candidates(look, [self.tiles(level) for level in pyramid.levels.values()], None, area)

    def _settle(self, photo: Photo, look: Look, candidate: Candidate) -> Alignment:
        to_window, ground = _window(candidate.level, candidate.pose, photo)
        start = to_window @ candidate.pose @ np.linalg.inv(look.to_grid)
        moved, agreement = settle(look.turned(candidate.turn_rad), start, ground, 2)
        return _checked(photo, np.linalg.inv(to_window) @ moved @ look.to_grid, agreement, candidate.level)

    def _verify_best(self, photo: Photo, settled: Sequence[Alignment]) -> list[Alignment]:
        """Once one is accepted, only those that could rival it are worth the network's time."""
        verified, least_score = [], 0.0
        for each in settled:
            if each.agreement.score <= least_score:
                break
            found = self.verify(photo, each.pose)
            for _ in range(RETRIES):  # from a better start
                if _convinces(found.agreement, 1.3) or found.agreement.score < RETRY_FROM * LEAST_SCORE:
                    break
                before, found = found, min(found, self.verify(photo, found.pose), key=_by_score)
                if found.agreement.score < 1.05 * before.agreement.score:
                    break
            if _convinces(found.agreement) and not least_score:
                least_score = 0.85 * RIVAL_SHARE * each.agreement.score
            verified.append(found)
        return verified


def _convinces(agreement: Agreement, share: float = 1) -> bool:
    return agreement.score >= share * LEAST_SCORE and agreement.lead >= share * LEAST_LEAD


def _levelling(photo: Photo, tilt_deg: float) -> np.ndarray:
    """To the pixels of a camera that looks straight down, from one that is tilted towards its image's top."""
    lens = similarity(photo.focal_px or USUAL_FOCAL_SHARE * photo.size_px.max(), shift=photo.size_px / 2)
    cos, sin = np.cos(np.radians(tilt_deg)), np.sin(np.radians(tilt_deg))
    return lens @ [[1, 0, 0], [0, cos, -sin], [0, sin, cos]] @ np.linalg.inv(lens)


def _window(level: Level, pose: np.ndarray, photo: Photo) -> tuple[np.ndarray, Tensor]:
    """The map's layout about a footprint, and the matrix from the plan to its cells."""
    outline = footprint(pose, photo.size_px) / level.cell_m
    first = np.floor(outline.min(0)).astype(int) - WINDOW_MARGIN
    columns, rows = (np.ceil(outline.max(0)).astype(int) + WINDOW_MARGIN - first).tolist()
    return similarity(1 / level.cell_m, shift=-first), layout(level.window(first[1], first[0], rows, columns))


def _checked(photo: Photo, pose: np.ndarray, agreement: Agreement, level: Level) -> Alignment:
    return Alignment(pose, agreement if is_plausible(pose, photo.size_px) else NONE, level.cell_m)


def _by_score(alignment: Alignment) -> float:
    return -alignment.agreement.score


def same_place(photo: Photo, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two poses put the lower middle of the photo, which no tilt loses, in about one place and way."""
    points_px = photo.size_px * [[0.3, 0.5], [0.7, 0.5], [0.5, 0.8]]
    a, b = transform(first, points_px), transform(second, points_px)
    return bool(np.linalg.norm(a - b, axis=1).mean() < SAME_PLACE * np.linalg.norm(a[0] - a[1]) / 0.4)


def _distinct(photo: Photo, best_first: Sequence[Posed], most: int) -> list[Posed]:
    kept: list[Posed] = []
    for each in best_first:
        if len(kept) < most and not any(same_place(photo, other.pose, each.pose) for other in kept):
            kept.append(each)
    return kept
