"""Evaluate `align`, or any `Embedder`, on a flight over a map."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cvgl.datasets.tasks import Locate
from cvgl.evaluation.base import Conditions, Evaluator
from cvgl.evaluation.predictions import Predictions
from cvgl.geometry import Fix
from cvgl.inference.perturb import Perturbation, for_view
from cvgl.mapping.index import MapIndex
from cvgl.mapping.locator import Locator
from cvgl.mapping.photo import Photo, read_photo
from cvgl.mapping.placement import Placement
from cvgl.mapping.tracker import Tracker
from cvgl.metrics.summary import placing_outcomes
from cvgl.models.align import Align
from cvgl.utils.console import progress
from cvgl.utils.distributed import from_all, my_share
from cvgl.utils.errors import UsageError
from cvgl.utils.parallel import prefetched

NO_POSE = np.full((3, 3), np.nan)

Answer = tuple[Fix, np.ndarray]  # and the homography from the photo's pixels to the ground


class LocateEvaluator(Evaluator):
    error = "MA@50m"

    @classmethod
    def check(cls, dataset: str, conditions: Conditions) -> None:
        super().check(dataset, replace(conditions, rerank=None) if conditions.rerank == "align" else conditions)
        if for_view(conditions.perturbation, "satellite"):
            raise UsageError(f"Only {dataset}'s photos can be perturbed, and not its map.")

    def predict(self, task: Locate, conditions: Conditions) -> Predictions:
        answer, paths = self._answering(task, conditions), task.queries.path.tolist()
        rows = range(len(paths)) if task.in_sequence else my_share(range(len(paths)))
        photos = prefetched(lambda row: load_photo(paths[row], conditions.perturbation), rows)
        mine, started = {}, time.perf_counter()
        with progress("Locating", len(rows)) as advance:
            for row, photo in zip(rows, photos, strict=True):
                mine[row] = answer(photo)
                advance(1)
        answers = {row: each for part in from_all(mine) for row, each in part.items()}
        fixes, poses = zip(*(answers[row] for row in range(len(paths))), strict=True)

        position_m = np.array([fix.position_m if fix.placed else (np.nan, np.nan) for fix in fixes])
        uncertainty_m = np.array([fix.uncertainty_m or np.nan for fix in fixes])
        error_m = np.linalg.norm(position_m - task.truth_m, axis=1)
        details = {"position_m": position_m, "uncertainty_m": uncertainty_m, "placed": np.isfinite(error_m)}
        details |= {"to_ground": np.array(poses), "reason": np.array([fix.reason or "" for fix in fixes])}
        details["lonlat"] = task.raster.to_lonlat(position_m)
        images_per_s = len(paths) / (time.perf_counter() - started)
        return Predictions(placing_outcomes(error_m, uncertainty_m), details, images_per_s)

    def _answering(self, task: Locate, conditions: Conditions) -> Callable[[Photo], Answer]:
        tracker = Tracker() if task.in_sequence else None
        if isinstance(self.model, Align):
            place = partial(Locator(task.raster, self.model).place, tracker=tracker)
            return lambda photo: _answer(place(photo))
        if not conditions.rerank:
            index = MapIndex(task.raster, self.model)
            return lambda photo: (Fix(index.likely_tiles(photo, 1)[0, :2]), NO_POSE)
        locator = Locator(task.raster, self.model, precision=self.precision or "auto")
        return lambda photo: _answer(locator.place(photo, locator.keypoints.likely_area(photo), tracker))


def load_photo(path: str, perturbation: Perturbation | None) -> Photo:
    photo = read_photo(path)[0]
    return replace(photo, rgb=perturbation(photo.rgb)) if perturbation else photo


def _answer(found: Placement | str) -> Answer:
    if isinstance(found, str):
        return Fix(None, reason=found), NO_POSE
    return Fix(found.position_m, found.error_m), found.to_ground
