"""One offline page about a run, with its figures also as files."""

import base64
from functools import partial
from pathlib import Path

from cvgl.console import progress
from cvgl.datasets.base import Task
from cvgl.datasets.check import fingerprint
from cvgl.errors import UsageError
from cvgl.evaluation.predictions import Predictions
from cvgl.files import atomic, write_text
from cvgl.perturb import Perturbation
from cvgl.records import MODEL_FILE, Result, read_record, run_folder
from cvgl.registry import dataset_class
from cvgl.reporting.formats import render
from cvgl.reporting.leaderboard import headlines
from cvgl.reporting.retrieval_figures import retrieval_figures
from cvgl.reporting.rover_figures import rover_figures
from cvgl.weights import load_model


def write_report(run: Path, root: Path | None = None, node: int = 0) -> Path:
    record, folder = read_record(run), run_folder(run)
    if not record.results:
        raise UsageError(f"{folder} has no results yet. Rerun its `cvgl bench` command to finish it.")
    model, sections = load_model(folder / MODEL_FILE), []
    with progress("Drawing", len(record.results)) as advance:
        for result in record.results:
            figures = []
            if task := _task_of(result, root):
                draw = partial(rover_figures, node=node) if task.gallery is None else retrieval_figures
                perturbation = Perturbation.parse(result.perturbation) if result.perturbation else None
                for name, caption, figure in draw(
                    model, task, Predictions.load(folder / result.predictions), perturbation
                ):
                    path = folder / "figures" / f"{Path(result.predictions).stem}-{name}.png"
                    with atomic(path) as partial_path:
                        figure.savefig(partial_path, dpi=100)
                    figures.append((caption, base64.b64encode(path.read_bytes()).decode()))
            sections.append((result, headlines(result.metrics), figures))
            advance(1)
    if not any(figures for *_, figures in sections):
        raise UsageError("The data is no longer what this run was scored on. Give its folder with --root.")
    write_text(folder / "report.html", render("report.html", record=record, sections=sections))
    return folder / "report.html"


def _task_of(result: Result, root: Path | None) -> Task | None:
    """The task as it is on disk now, if it is still the one that was scored."""
    tasks = dataset_class(result.dataset)(root or result.root, **result.dataset_options).load().tasks
    task = next((task for task in tasks if (task.label, task.split) == (result.label, result.split)), None)
    return task if task and fingerprint(task.tables) == result.data_fingerprint else None
