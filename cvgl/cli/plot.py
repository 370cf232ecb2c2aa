from pathlib import Path
from typing import Annotated

from typer import Option

from cvgl.cli.shared import Datasets, Methods, Protocols, Runs, Split, Tasks, run_folders
from cvgl.utils.console import say
from cvgl.utils.errors import UsageError


def plot(
    runs: Runs = None,
    output: Annotated[list[Path] | None, Option(help="A .pdf, .svg or .png file; repeatable.")] = None,
    robustness: Annotated[bool, Option("--robustness", help="Scores against each perturbation's amount.")] = False,
    metric: Annotated[str | None, Option(help="For --robustness; by default the one that ranks.")] = None,
    dataset: Datasets = None,
    task: Tasks = None,
    method: Methods = None,
    protocol: Protocols = None,
    split: Split = None,
) -> None:
    """The recall curves, or the robustness curves, of several runs on one plot."""
    from cvgl.reporting.boards import Selection, load_boards
    from cvgl.reporting.figures import curves, drawing

    paths = output or [Path("robustness.pdf" if robustness else "recall.pdf")]
    for path in paths:
        drawing.check_format(path.suffix)
    boards = load_boards(run_folders(runs, False), False, Selection(dataset, task, method, protocol, split, robustness))
    if not boards:
        raise UsageError("No results fit. `cvgl leaderboard` shows what there is.")
    figure = curves.robustness_figure(boards, metric) if robustness else curves.recall_figure(boards)
    for path in paths:
        drawing.save(figure, path)
        say(f"Wrote {path}")
