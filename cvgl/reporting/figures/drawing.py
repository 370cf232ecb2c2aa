"""What the figures share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvgl.datasets.columns import short_identities
from cvgl.evaluation.predictions import Predictions
from cvgl.experiments.records import Result
from cvgl.geometry.raster import Raster
from cvgl.inference.perturb import Perturbation
from cvgl.utils.errors import listing, unknown
from cvgl.utils.files import atomic

Figures = Iterator[tuple[str, str, Figure]]
"""Each figure's file name and caption, and the figure."""

FORMATS = (".png", ".pdf", ".svg")
RIGHT, WRONG = "#1b9e77", "#d95f02"  # told apart under colour blindness too


@dataclass(frozen=True)
class Subject:
    """One result, and all that there is to draw it from."""

    result: Result
    predictions: Predictions
    perturbation: Perturbation | None
    task: Any  # None if its data is not at hand
    model: Any  # likewise
    load_model: Callable[..., Any] | None  # again, under other inference options
    node: int = 0  # of WARG's graph, counted from the most salient


def in_stored_order(table: pd.DataFrame, identities: np.ndarray) -> pd.DataFrame:
    """Match rows to stored predictions by content, so that the data may have moved since."""
    by_identity = table.set_axis(short_identities(table))
    return by_identity[~by_identity.index.duplicated()].loc[identities].reset_index(drop=True)


def chart() -> tuple[Figure, Axes]:
    figure, (axes,) = charts(1, width_in=6)
    return figure, axes


def charts(count: int, width_in: float = 4.8) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2 if count == 4 else 3)
    rows = -(-count // columns)
    figure = Figure((columns * width_in, rows * 3.4), layout="constrained")
    for n in range(count):
        axes = figure.add_subplot(rows, columns, n + 1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, figure.axes


def as_text(text: str) -> str:
    """Matplotlib would read what stands between dollar signs as a formula."""
    return listing([text]).replace("$", r"\$")


def check_format(suffix: str) -> str:
    if suffix.lower() not in FORMATS:
        raise unknown("figure format", suffix, FORMATS)
    return suffix.lower()


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as partial, rc_context({"pdf.fonttype": 42}):  # journals refuse the default Type 3 fonts
        figure.savefig(partial, dpi=100)


def panels(rows: int, columns: int, side_in: float) -> tuple[Figure, np.ndarray]:
    figure = Figure((columns * side_in, rows * (side_in + 0.25)), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})


def show(axes: Axes, rgb: np.ndarray, title: str, overlay: np.ndarray | None = None) -> None:
    """Draw an image with its corner at (0, 0), and a heat map of any resolution over it."""
    extent = (0, rgb.shape[1], rgb.shape[0], 0)
    axes.imshow(rgb, extent=extent)
    if overlay is not None:
        axes.imshow(overlay, extent=extent, cmap="turbo", alpha=0.5, interpolation="bilinear")
    axes.set_title(as_text(title), fontsize=9)
    axes.set_autoscale_on(False)


def show_map(raster: Raster, points_m: np.ndarray, width_in: float) -> tuple[Figure, Axes]:
    """The part of a map about some points. Its axes are metres east and north."""
    centre_m, half_m = (points_m.min(0) + points_m.max(0)) / 2, 0.55 * np.ptp(points_m, axis=0)
    half_m = half_m.clip(max(half_m.max() / 4, 50 * raster.m_per_px))
    figure = Figure((width_in, 1 + (width_in - 1) * min(half_m[0] / half_m[1], 1)), layout="constrained")
    axes, view = figure.subplots(), raster.view(centre_m, 2 * half_m.max(), 1600)
    (south, west), (north, east) = centre_m - half_m.max(), centre_m + half_m.max()
    axes.imshow(view * (view[..., 3:] == 255), extent=(west, east, south, north))
    ylim, xlim = np.column_stack([centre_m - half_m, centre_m + half_m])
    axes.set(xlim=xlim, ylim=ylim, xlabel="east of the map's centre (m)", ylabel="north (m)")
    return figure, axes
