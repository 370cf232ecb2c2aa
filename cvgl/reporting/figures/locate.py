"""A flight's figures: its errors, its answers on the map, and photos laid over the map."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from cvgl.evaluation.locate import load_photo
from cvgl.geometry.raster import Raster
from cvgl.inference.dense.poses import cells_inside, footprint, warped
from cvgl.reporting.figures.curves import draw_errors
from cvgl.reporting.figures.drawing import (
    RIGHT,
    WRONG,
    Figures,
    Subject,
    chart,
    in_stored_order,
    panels,
    show,
    show_map,
)

WORST, BEST, UNPLACED = 3, 2, 2
VIEW_PX, SQUARE_PX = 480, 60
UNKNOWN_SIDE_M = 200


def locate_figures(subject: Subject) -> Figures:
    figure, axes = chart()
    draw_errors(axes, [subject.predictions])
    yield "errors", "The share of all photos within each distance. One that is not placed is within none.", figure
    if subject.task is not None:
        queries = in_stored_order(subject.task.queries, subject.predictions.details["identity"])
        truth_m = subject.task.raster.from_lonlat(queries[["lon", "lat"]])
        yield from _on_the_map(subject, truth_m)
        yield from _overlays(subject, queries.path.tolist(), truth_m)


def _on_the_map(subject: Subject, truth_m: np.ndarray) -> Figures:
    found_m, placed = (subject.predictions.details[name] for name in ("position_m", "placed"))
    figure, axes = show_map(subject.task.raster, np.vstack([truth_m, found_m[placed]]), 8)
    axes.plot(*np.stack([truth_m[placed], found_m[placed]]).transpose(2, 0, 1)[::-1], color="white", linewidth=1)
    axes.plot(*truth_m[placed].T[::-1], "P", color="white", markeredgecolor="black", label="truth")
    axes.plot(*found_m[placed].T[::-1], "o", color=RIGHT, markeredgecolor="white", markersize=5, label="answer")
    axes.plot(*truth_m[~placed].T[::-1], "X", color=WRONG, markeredgecolor="white", markersize=9, label="not placed")
    figure.legend(loc="outside upper center", ncols=3, facecolor="0.7")
    yield "map", "Each answer, joined to its true position.", figure


def _overlays(subject: Subject, paths: list[str], truth_m: np.ndarray) -> Figures:
    details = subject.predictions.details
    error_m = np.linalg.norm(details["position_m"] - truth_m, axis=1)
    by_error = np.argsort(error_m)[: details["placed"].sum()]
    chosen = list(
        dict.fromkeys([*by_error[::-1][:WORST], *by_error[:BEST], *np.flatnonzero(~details["placed"])[:UNPLACED]])
    )
    figure, grid = panels(len(chosen), 3, 2.8)
    for n, (photo_axes, map_axes, third_axes) in zip(chosen, grid, strict=True):
        photo, to_ground = load_photo(paths[n], subject.perturbation), details["to_ground"][n]
        outcome = f"{error_m[n]:.1f} m off" if details["placed"][n] else "not placed"
        show(photo_axes, photo.rgb, f"{Path(paths[n]).name}: {outcome}")
        if np.isfinite(to_ground).all():
            _overlay(map_axes, third_axes, subject.task.raster, photo.rgb, to_ground)
            continue
        for axes, at_m, name in ((map_axes, truth_m[n], "truth"), (third_axes, details["position_m"][n], "answer")):
            if np.isfinite(at_m).all():
                show(axes, subject.task.raster.view(at_m, UNKNOWN_SIDE_M, VIEW_PX), f"the map about the {name}")
            else:
                axes.set_axis_off()
    yield "overlay", "The worst answers, the best, and photos that were not placed.", figure


def _overlay(map_axes: Axes, both_axes: Axes, raster: Raster, rgb: np.ndarray, to_ground: np.ndarray) -> None:
    size_px = np.array(rgb.shape[1::-1])
    view, view_to_ground = raster.view_of(footprint(to_ground, size_px), VIEW_PX)
    to_view, shape = np.linalg.inv(view_to_ground) @ to_ground, (VIEW_PX, VIEW_PX)
    alternate = (np.indices(shape) // SQUARE_PX).sum(0) % 2 == 0
    shown = cells_inside(footprint(to_view, size_px), shape) & alternate
    show(map_axes, view[..., :3], "the map there")
    show(
        both_axes, np.where(shown[..., None], warped(rgb, to_view, shape), view[..., :3]), "both, in alternate squares"
    )
