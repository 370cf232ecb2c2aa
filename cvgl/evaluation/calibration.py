"""Fitting a pose method's uncertainty to its errors on the validation split."""

import zlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cvgl.evaluation.rover import framed_groups, shares_evidence
from cvgl.geometry.fix import CONFIDENCE, Fix, radius_holding
from cvgl.models.pose import PoseMethod
from cvgl.utils.distributed import from_all

SHARPNESSES = 2.0 ** np.arange(-2, 6.1, 0.5)
LEAST_SCALE = 0.5  # a smaller one would make a frame that fits everywhere look well placed
SEARCH_SHARE = 50 / 167.82  # of the map's side, as on LuSNAR. The dataset's own radius must not shape the model.
LEAST_FIXES, MOST_FRAMES = 20, 500


def calibrate(model: PoseMethod, frames: pd.DataFrame, has_stops: bool) -> None:
    """For single frames and for panoramas: the tightest radii that hold the truth nine times in ten."""
    frames = frames.sort_values(["place", "content"], ignore_index=True)
    places = frames.place.unique()
    frames = frames[frames.place.isin(places[:: -(-len(frames) // MOST_FRAMES)])]
    model.set_calibration(None)
    single, panorama = (_fit(np.array(trials)) for trials in _trials(model, frames, has_stops))
    model.set_calibration([single, panorama or single] if single else None)


def _trials(model: PoseMethod, frames: pd.DataFrame, has_stops: bool) -> list[list[list[float]]]:
    """For single frames and for panoramas, a row for each fix: its error, then its radius at each sharpness."""
    singles, panoramas = [], []
    for rows, views, map in framed_groups(frames, has_stops, None, "Calibrating"):
        truth_m = frames.loc[rows.index, ["x_m", "y_m"]].to_numpy()
        radius_m = SEARCH_SHARE * map.side_m(views[0].prior_m[2])
        offset_m = np.random.default_rng(zlib.crc32(frames.content[rows.index[0]].encode())).uniform(-1, 1, 2)
        for view, position_m in zip(views, truth_m, strict=True):
            view.prior_m[:2], view.search_radius_m = position_m + radius_m * offset_m, radius_m
        if has_stops and shares_evidence(model):
            fixes, fix = model.localize_stop(views, map)
        else:
            fixes = [model.localize(view, map) for view in views]
            fix = model.localize(views, map) if has_stops else Fix(None)
        singles += [_trial(each, at_m) for each, at_m in zip(fixes, truth_m, strict=True) if each.placed]
        panoramas += [_trial(fix, truth_m[0])] if fix.placed else []
    return [[trial for part in from_all(trials) for trial in part] for trials in (singles, panoramas)]


def _trial(fix: Fix, truth_m: np.ndarray) -> list[float]:
    assert fix.probability is not None
    with np.errstate(divide="ignore"):
        logits = np.log(fix.probability / fix.probability.max())
    radii_m = [radius_holding(fix, np.exp((power * logits).clip(-60))) for power in SHARPNESSES]
    return [float(np.linalg.norm(fix.position_m - truth_m)), *radii_m]


def _fit(trials: np.ndarray) -> Sequence[float] | None:
    """(sharpness, scale). The scale is a conformal one, so it holds whether or not the probabilities are right."""
    if len(trials) < LEAST_FIXES:
        return None
    error_m, radii_m = trials[:, :1], trials[:, 1:]
    scales = np.quantile(error_m / radii_m, CONFIDENCE, axis=0, method="weibull")
    scales = scales.clip(LEAST_SCALE)
    best = np.log(scales * radii_m).mean(0).argmin()
    return float(SHARPNESSES[best]), float(scales[best])
