"""Evaluate a pose method, or any `Embedder`, on a rover task."""

import time
from collections.abc import Callable, Sequence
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
from cvgl.utils.console import progress
from cvgl.utils.distributed import from_all, my_share
from cvgl.utils.parallel import prefetched

Localize = Callable[[Sequence[Frame], Map], Fix]


class RoverEvaluator(Evaluator):
    error = "median_m"

    def predict(self, task: Rover, conditions: Conditions) -> Predictions:
        started = time.perf_counter()
        predictions = _place_frames(localizer(self.model), task, conditions.perturbation)
        predictions.images_per_s = len(task.queries) / (time.perf_counter() - started)
        return predictions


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


def _place_frames(localize: Localize, task: Rover, perturbation: Perturbation | None) -> Predictions:
    queries = task.queries.reset_index(drop=True)
    inputs = queries[["frame", "map", "map_id"]]  # all that a method may see
    # Grouped by map, so that each is loaded and encoded once.
    together = queries.place if task.by_stop else queries.index
    groups = my_share([rows for _, rows in inputs.groupby([queries.map_id, together])])
    answers, map_id = [], None
    with progress("Localizing", len(groups)) as advance:
        for rows, frames in zip(groups, prefetched(lambda rows: load_frames(rows, perturbation), groups), strict=True):
            if rows.map_id.iloc[0] != map_id:
                map_id, map = rows.map_id.iloc[0], load_map(rows, perturbation)
            fix = localize(frames, map)
            correction_m = 0 if fix.position_m is None else fix.position_m - frames[0].prior_m[:2]
            m_per_px = map.side_m() / map.image.shape[1]
            answers += [
                (row, frame.prior_m[:2] + correction_m, fix.uncertainty_m or np.nan, fix.placed, m_per_px)
                for row, frame in zip(rows.index, frames, strict=True)
            ]
            advance(1)
    in_order = sorted((answer for part in from_all(answers) for answer in part), key=lambda answer: answer[0])
    _, position_m, uncertainty_m, placed, map_m_per_px = (np.array(column) for column in zip(*in_order, strict=True))
    error_m = np.linalg.norm(position_m - queries[["x_m", "y_m"]].to_numpy(), axis=1)
    details = {"position_m": position_m, "uncertainty_m": uncertainty_m, "placed": placed}
    return Predictions(position_outcomes(error_m, map_m_per_px), details)
