"""What the figures share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvgl.datasets.columns import short_identities
from cvgl.evaluation.predictions import Predictions
from cvgl.inference.perturb import Perturbation

Figures = Iterator[tuple[str, str, Figure]]
"""Each figure's file name and caption, and the figure."""

RIGHT, WRONG = "#1b9e77", "#d95f02"  # told apart under colour blindness too


@dataclass(frozen=True)
class Subject:
    """One result, and all that there is to draw it from."""

    model: Any
    task: Any
    predictions: Predictions
    perturbation: Perturbation | None
    node: int = 0  # of WARG's graph, counted from the most salient


def in_stored_order(table: pd.DataFrame, identities: np.ndarray) -> pd.DataFrame:
    """Match rows to stored predictions by content, so that the data may have moved since."""
    by_identity = table.set_axis(short_identities(table))
    return by_identity[~by_identity.index.duplicated()].loc[identities].reset_index(drop=True)


def chart() -> tuple[Figure, Axes]:
    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def panels(rows: int, columns: int, side_in: float) -> tuple[Figure, np.ndarray]:
    figure = Figure((columns * side_in, rows * (side_in + 0.25)), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})


def show(axes: Axes, rgb: np.ndarray, title: str, overlay: np.ndarray | None = None) -> None:
    """Draw an image with its corner at (0, 0), and a heat map of any resolution over it."""
    extent = (0, rgb.shape[1], rgb.shape[0], 0)
    axes.imshow(rgb, extent=extent)
    if overlay is not None:
        axes.imshow(overlay, extent=extent, cmap="turbo", alpha=0.5, interpolation="bilinear")
    axes.set_title(title, fontsize=9, parse_math=False)
    axes.set_autoscale_on(False)
