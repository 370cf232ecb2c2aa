"""Evaluate a pose method, or any `Embedder`, on a rover task."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cvgl.datasets.tasks import Rover
from cvgl.evaluation.base import Conditions, Evaluator
from cvgl.evaluation.predictions import Predictions
from cvgl.evaluation.tiles import TileLocalizer
from cvgl.geometry import Fix, Frame, Map
from cvgl.inference.perturb import Perturbation, for_view
from cvgl.metrics.summary import position_outcomes
from cvgl.models.pose import PoseMethod
from cvgl.utils.console import progress
from cvgl.utils.distributed import from_all, my_share
from cvgl.utils.parallel import prefetched

Localize = Callable[[Sequence[Frame], Map], Fix]
Answer = tuple[int, np.ndarray, float, bool, float]  # row, position, uncertainty, placed, and the map's metres a pixel


class RoverEvaluator(Evaluator):
    error = "median_m"

    def __init__(self, model: Any, cached: bool = True) -> None:
        super().__init__(model, cached)
        self.panoramas: dict[object, list[Answer]] = {}  # found along with single frames

    def predict(self, task: Rover, conditions: Conditions) -> Predictions:
        started, key = time.perf_counter(), ((*task.queries.identity, task.search_radius_m), conditions.perturbation)
        if task.by_stop and key in self.panoramas:
            return _predictions(task, self.panoramas.pop(key))
        both = task.has_panorama and self.cached and shares_evidence(self.model)
        queries, localize = task.queries.reset_index(drop=True), localizer(self.model)
        alone, grouped = list[Answer](), list[Answer]()
        for rows, frames, map in framed_groups(queries, task.by_stop or both, conditions.perturbation, "Localizing"):
            fixes, fix = self.model.localize_stop(frames, map) if both else ([], localize(frames, map))
            alone += [
                _answer(row, frame, own, frame, map) for row, frame, own in zip(rows.index, frames, fixes, strict=False)
            ]
            grouped += [_answer(row, frame, fix, frames[0], map) for row, frame in zip(rows.index, frames, strict=True)]
        if both:
            self.panoramas[key] = grouped
        predictions = _predictions(task, alone if both else grouped)
        predictions.images_per_s = len(queries) / (time.perf_counter() - started)
        return predictions


def shares_evidence(model: Any) -> bool:
    """Whether `localize_stop` speaks for it. A method may have a `localize` of its own."""
    return getattr(type(model), "localize", None) is PoseMethod.localize


def localizer(model: Any) -> Localize:
    """A model that can only embed is given tiles of the map."""
    return model.localize if hasattr(model, "localize") else TileLocalizer(model)


def load_frames(rows: pd.DataFrame, perturbation: Perturbation | None) -> list[Frame]:
    frames = [load() for load in rows.frame]
    if degrade := for_view(perturbation, "rover"):
        for frame in frames:
            frame.image = degrade(frame.image)
    return frames


def load_map(rows: pd.DataFrame, perturbation: Perturbation | None) -> Map:
    map = rows["map"].iloc[0]()
    degrade = for_view(perturbation, "satellite")
    return Map(degrade(map.image), map.projection) if degrade else map


def framed_groups(
    queries: pd.DataFrame, by_stop: bool, perturbation: Perturbation | None, label: str
) -> Iterator[tuple[pd.DataFrame, list[Frame], Map]]:
    """This process's share of the frames that make one estimate. They come map by map, so each is encoded once."""
    inputs = queries[["frame", "map", "map_id"]]  # all that a method may see
    groups = my_share(
        [rows for _, rows in inputs.groupby([queries.map_id, queries.place if by_stop else queries.index])]
    )
    map_id = None
    with progress(label, len(groups)) as advance:
        for rows, frames in zip(groups, prefetched(lambda rows: load_frames(rows, perturbation), groups), strict=True):
            if rows.map_id.iloc[0] != map_id:
                map_id, map = rows.map_id.iloc[0], load_map(rows, perturbation)
            yield rows, frames, map
            advance(1)


def _answer(row: int, frame: Frame, fix: Fix, placed: Frame, map: Map) -> Answer:
    """A frame moves from its prior as the frame that was `placed` did."""
    correction_m = 0 if fix.position_m is None else fix.position_m - placed.prior_m[:2]
    return (
        row,
        frame.prior_m[:2] + correction_m,
        fix.uncertainty_m or np.nan,
        fix.placed,
        map.side_m() / map.image.shape[1],
    )


def _predictions(task: Rover, answers: list[Answer]) -> Predictions:
    in_order = sorted((answer for part in from_all(answers) for answer in part), key=lambda answer: answer[0])
    _, position_m, uncertainty_m, placed, map_m_per_px = (np.array(column) for column in zip(*in_order, strict=True))
    error_m = np.linalg.norm(position_m - task.queries[["x_m", "y_m"]].to_numpy(), axis=1)
    details = {"position_m": position_m, "uncertainty_m": uncertainty_m, "placed": placed}
    # A frame that is not placed claims nothing, so no radius of its holds the truth.
    coverage = {"coverage": 100.0 * (error_m <= uncertainty_m)} if np.isfinite(uncertainty_m).any() else {}
    return Predictions(position_outcomes(error_m, map_m_per_px) | coverage, details)
