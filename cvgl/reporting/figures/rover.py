"""A rover result's figures."""

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.axes import Axes
from torch import Tensor

from cvgl.evaluation.rover import load_frames, load_map, localizer
from cvgl.geometry import Fix, Frame, Map
from cvgl.models.warg.model import WARG
from cvgl.reporting.figures.drawing import Figures, Subject, chart, in_stored_order, panels, show
from cvgl.utils.errors import UsageError


def rover_figures(subject: Subject) -> Figures:
    model, task, predictions, perturbation = subject.model, subject.task, subject.predictions, subject.perturbation
    error_m = predictions.outcomes["error_m"]
    figure, axes = chart()
    axes.ecdf(error_m.clip(1e-3), label="estimate")
    if task:
        queries = in_stored_order(task.queries, predictions.details["identity"])
        prior_error_m = np.hypot(queries.prior_x_m - queries.x_m, queries.prior_y_m - queries.y_m)
        axes.ecdf(prior_error_m.clip(1e-3), label="prior alone")
    axes.set(xscale="log", xlabel="error (m)", ylabel="share of frames")
    figure.legend(loc="outside right upper")
    yield "errors", "The distribution of errors.", figure
    if task is None or model is None:
        return

    order = np.argsort(error_m)
    examples = {"worst": order[-1], "median": order[len(order) // 2], "best": order[0]}
    figure, grid = panels(2, len(examples), 3.6)
    for (name, n), (frame_axes, map_axes) in zip(examples.items(), grid.T, strict=True):
        row = queries.iloc[n]
        same_stop = queries.index[(queries.place == row.place) & (queries.index != n)] if task.by_stop else []
        rows = queries.loc[[n, *same_stop]]
        frames, map = load_frames(rows, perturbation), load_map(rows, perturbation)
        show(frame_axes, frames[0].image, f"{name} frame: {error_m[n]:.2f} m off")
        _draw_fix(map_axes, localizer(model)(frames, map), map, np.array([row.x_m, row.y_m, frames[0].prior_m[2]]))
    figure.legend(*grid[1, -1].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    yield (
        "probability",
        "The probability of each position in the search area, on a log scale, over the map.",
        figure,
    )

    if isinstance(model, WARG) and not task.by_stop:
        row = queries.iloc[examples["median"]]
        others = queries[(queries.map_id == row.map_id) & (queries.index != examples["median"])]
        neighbour = np.hypot(others.x_m - row.x_m, others.y_m - row.y_m).nsmallest(1).index
        rows = queries.loc[[examples["median"], *neighbour]]
        frames = load_frames(rows, perturbation)
        truth_m = np.array([row.x_m, row.y_m, frames[0].prior_m[2]])
        with model.evaluating():
            figures = list(
                _graph_figures(model, frames[0], frames[-1], load_map(rows, perturbation), truth_m, subject.node)
            )
        yield from figures


def _draw_fix(axes: Axes, fix: Fix, map: Map, truth_m: np.ndarray) -> None:
    show(axes, map.image, fix.reason or f"90 % within {fix.uncertainty_m:.2f} m")
    if fix.position_m is not None and fix.probability is not None:
        grid_m = np.stack(np.meshgrid(np.asarray(fix.x_m), np.asarray(fix.y_m), truth_m[2:], indexing="ij"), axis=-1)
        u, v = np.moveaxis(map.to_pixels(grid_m[:, :, 0]), -1, 0)
        axes.pcolormesh(u, v, np.log(fix.probability + 1e-12), cmap="magma", alpha=0.55, shading="nearest")
        estimate_px = map.to_pixels(np.append(fix.position_m, truth_m[2]))
        axes.plot(*estimate_px, "x", color="deepskyblue", markersize=9, markeredgewidth=2, label="estimate")
    axes.plot(
        *map.to_pixels(truth_m),
        "o",
        color="limegreen",
        fillstyle="none",
        markersize=16,
        markeredgewidth=2,
        label="truth",
    )


def _graph_figures(model: WARG, frame: Frame, other: Frame, map: Map, truth_m: np.ndarray, node_rank: int) -> Figures:
    graph = model.graph(frame, map)
    if not (present := graph.present[0]).any():
        return
    features, saliency, offsets_m, unit = (column[0, present].cpu() for column in graph)
    in_frame_px = (unit.numpy() + 1) / 2 * frame.image.shape[1::-1]
    on_map_px = map.to_pixels(truth_m + offsets_m.numpy())
    figure, grid = panels(1, 2, 4.6)
    for axes, image, pixels, title in zip(
        grid[0], (frame.image, map.image), (in_frame_px, on_map_px), ("frame", "map"), strict=True
    ):
        show(axes, image, title)
        axes.scatter(*pixels.T, 9, unit[:, 0], cmap="turbo", linewidths=0)
    yield "graph", "The median frame's nodes, and where they fall on the map from its true position.", figure

    views = {"frame": frame.image, "map": map.image, "nearest other frame": other.image}
    pyramids: dict[str, list[Tensor]] = {
        name: [level[0].cpu() for level in model.encode(image, "map" if name == "map" else "rover")]
        for name, image in views.items()
    }
    figure, grid = panels(2, len(model.strides), 3)
    for name, row in zip(("frame", "map"), grid, strict=True):
        for axes, stride, level in zip(row, model.strides, pyramids[name], strict=True):
            show(axes, views[name], f"{name}, stride {stride}", level[-1].numpy())
    yield "saliency", "Saliency at each stride (red is most).", figure

    if node_rank >= len(saliency):
        raise UsageError(f"--node must be below {len(saliency)}, the number of nodes in this frame.")
    node = int(saliency.argsort(descending=True)[node_rank])
    frames = {"frame": frame, "nearest other frame": other}
    figure, grid = panels(1, len(views), 3.6)
    for axes, (name, image) in zip(grid[0], views.items(), strict=True):
        similarity = torch.tensordot(features[node], F.normalize(pyramids[name][-1][:-1], dim=0), dims=1)
        unknown = name in frames and frames[name].depth_at(len(similarity)) == 0
        show(axes, image, name, np.where(unknown, np.nan, similarity.numpy()))
    for axes, pixels in zip(grid[0], (in_frame_px, on_map_px), strict=False):
        axes.plot(*pixels[node], "o", color="white", fillstyle="none", markersize=16, markeredgewidth=2)
    yield (
        "similarity",
        "The similarity of one node (circled) to all the terrain (red is most).",
        figure,
    )
