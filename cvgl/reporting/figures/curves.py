"""Curves: of recall, of robustness and of training."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvgl.evaluation.predictions import Predictions
from cvgl.metrics.names import WEATHERS, amount_order
from cvgl.reporting.figures.drawing import Figures, as_text, chart, charts
from cvgl.reporting.leaderboard import Board
from cvgl.reporting.rows import Row
from cvgl.utils.errors import UsageError, unknown

LINE_STYLES = ("-", "--", ":", "-.")
COLOURS = 10


def draw_recall(axes: Axes, first_hits: Sequence[np.ndarray], gallery_size: int, **style: object) -> None:
    """The mean over seeds, in a band from the lowest to the highest."""
    ks = np.unique(np.geomspace(1, gallery_size, 200).round())
    recalls = np.array([100 * np.searchsorted(np.sort(hits), ks, "right") / len(hits) for hits in first_hits])
    (line,) = axes.step(ks, recalls.mean(0), where="post", **style)  # type: ignore[arg-type]
    axes.fill_between(ks, recalls.min(0), recalls.max(0), step="post", color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xscale="log", xlabel="K", ylabel="R@K (%)", ylim=(0, 101), xlim=(1, max(gallery_size, 2)))


def draw_errors(axes: Axes, seeds: Sequence[Predictions], **style: object) -> None:
    """The share of all queries within each error. Those that have none keep the curve from reaching 1."""
    error_m = np.sort(np.concatenate([each.outcomes.get("error_m", [np.nan]) for each in seeds])).clip(1e-3)
    axes.step(error_m, np.arange(1, len(error_m) + 1) / len(error_m), where="post", **style)  # type: ignore[arg-type]
    axes.set(xscale="log", xlabel="error (m)", ylabel="share within", ylim=(0, 1.01))


def recall_figure(boards: Sequence[Board]) -> Figure:
    """A panel for each task, and a curve for each row: of recall, or without a gallery, of errors."""
    figure, panels = charts(len(boards))
    styles = _Styles()
    for axes, board in zip(panels, boards, strict=True):
        assert board.like is not None
        for row in board.rows:
            stored = [Predictions.load(*each) for each in row.predictions]
            if board.like.gallery:
                draw_recall(axes, [each.details["first_hit"] for each in stored], board.like.gallery, **styles[row])
            else:
                draw_errors(axes, stored, **styles[row])
        axes.set_title(as_text(_title(board)), fontsize=9)
    styles.add_legend(figure)
    return figure


def robustness_figure(boards: Sequence[Board], metric: str | None) -> Figure:
    """A panel for each task and kind of perturbation. The unperturbed score is a faint level line."""
    series: dict[tuple[str, str], list[tuple[float, Board]]] = defaultdict(list)
    plain = {}
    for board in boards:
        assert board.like is not None
        kind, _, amount = (board.like.perturbation or "").partition(":")
        test = _title(board, perturbed=False)
        if kind:
            series[test, kind].append((amount_order(amount), board))
        else:
            plain[test] = board
    if not series:
        raise UsageError("No result is perturbed. Run `cvgl bench` with --perturb at several amounts first.")
    figure, panels = charts(len(series))
    styles = _Styles()
    for axes, ((test, kind), points) in zip(panels, series.items(), strict=True):
        name, curves = metric or points[0][1].metrics[0], defaultdict(list)
        for level, board in sorted(points, key=lambda point: point[0]):
            for row in board.rows:
                if name not in row.metrics:
                    raise unknown("metric", name, row.metrics)
                curves[row.key].append((row, level, row.metrics[name], row.deviations.get(name, 0)))
        for curve in curves.values():
            rows, amounts, means, deviations = zip(*curve, strict=True)
            axes.errorbar(amounts, means, deviations, marker="o", markersize=4, capsize=2, **styles[rows[0]])
        for row in plain[test].rows if test in plain else ():
            if row.key in curves:
                axes.axhline(row.metrics[name], color=styles[row]["color"], linewidth=0.8, alpha=0.4)
        axes.set(xlabel=kind, ylabel=name)
        if kind == "weather":
            axes.set_xticks(range(len(WEATHERS) + 1), [*WEATHERS, "mean"], rotation=45, ha="right")
        axes.set_title(as_text(test), fontsize=9)
    styles.add_legend(figure)
    return figure


def training_figures(folder: Path) -> Figures:
    files = sorted(folder.glob("logs/version_*/metrics.csv"), key=lambda path: int(path.parent.name.partition("_")[2]))
    logs = [pd.read_csv(path, on_bad_lines="skip") for path in files if path.stat().st_size]
    if not logs or "loss" not in (log := pd.concat(logs)):
        return
    by_step = log.groupby("step").last()  # a resumed run logs some steps twice
    trained = log[log.loss.notna()].dropna(axis=1, how="all")
    figure, axes = chart()
    for name in trained.columns.difference(["step", "stage", "lr"]):
        values = by_step[name].dropna()
        axes.plot(values.rolling(max(len(values) // 50, 1), min_periods=1).mean(), label=as_text(name))
    axes.set(xlabel="step", ylabel="loss")
    figure.legend(loc="outside right upper")
    yield "losses", "The losses, smoothed.", figure
    shown = ("val/R@1", "val/AP") if "val/R@1" in by_step else ("val/median_m",)
    if scored := [name for name in shown if name in by_step]:
        figure, axes = chart()
        for name in scored:
            axes.plot(by_step[name].dropna(), marker="o", label=name.removeprefix("val/"))
        axes.set(xlabel="step", ylabel="validation score")
        figure.legend(loc="outside right upper")
        yield "validation", "The validation split during training, without test-time augmentation.", figure


def _title(board: Board, perturbed: bool = True) -> str:
    assert board.like is not None
    like = board.like if perturbed else board.like.model_copy(update={"perturbation": None})
    return f"{board.dataset} {like.label} ({like.remarks})"


class _Styles:
    """A row looks the same in every panel."""

    def __init__(self) -> None:
        self.labels: list[str] = []

    def __getitem__(self, row: Row) -> dict:
        label = " ".join(filter(None, (row.name, row.backbone and f"[{row.backbone}]", *(f"({n})" for n in row.marks))))
        if label not in self.labels:
            self.labels.append(label)
        return self._style(self.labels.index(label))

    def add_legend(self, figure: Figure) -> None:
        lines = [figure.axes[0].plot([], [], **self._style(n))[0] for n in range(len(self.labels))]
        figure.set_figheight(figure.get_figheight() + 0.22 * len(lines))
        figure.legend(lines, map(as_text, self.labels), loc="outside lower center", fontsize=10, frameon=False)

    @staticmethod
    def _style(n: int) -> dict:
        return {"color": f"C{n % COLOURS}", "linestyle": LINE_STYLES[n % len(LINE_STYLES)]}
