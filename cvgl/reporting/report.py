"""One offline page about a run, with its figures also as files."""

import base64
from pathlib import Path

from cvgl.datasets.tasks import BaseTask
from cvgl.evaluation.predictions import Predictions
from cvgl.experiments.records import Result, read_record, run_folder
from cvgl.inference.perturb import Perturbation
from cvgl.metrics.names import headlines
from cvgl.models.card import MODEL_FILE
from cvgl.models.storage import load_model
from cvgl.registry import dataset_class
from cvgl.reporting.figures import FIGURES
from cvgl.reporting.figures.drawing import Subject
from cvgl.reporting.formats.html import page
from cvgl.utils.console import progress
from cvgl.utils.errors import UsageError
from cvgl.utils.files import atomic, write_text


def write_report(run: Path, root: Path | None = None, node: int = 0) -> Path:
    record, folder = read_record(run), run_folder(run)
    if not record.results:
        raise UsageError(f"{folder} has no results yet. Rerun its `cvgl bench` command to finish it.")
    sections = []
    with progress("Drawing", len(record.results)) as advance:
        for result in record.results:
            figures = []
            if task := _task_of(result, root):
                model = load_model(folder / MODEL_FILE, **result.inference)
                predictions = Predictions.load(folder / result.predictions, result.predictions_sha256)
                perturbation = Perturbation.parse(result.perturbation) if result.perturbation else None
                for name, caption, figure in FIGURES[result.kind](
                    Subject(model, task, predictions, perturbation, node)
                ):
                    path = folder / "figures" / f"{Path(result.predictions).stem}-{name}.png"
                    with atomic(path) as partial_path:
                        figure.savefig(partial_path, dpi=100)
                    figures.append((caption, base64.b64encode(path.read_bytes()).decode()))
            sections.append((result, headlines(result.kind, result.metrics), figures))
            advance(1)
    if not any(figures for *_, figures in sections):
        raise UsageError("The data is no longer what this run was scored on. Give its folder with --root.")
    write_text(folder / "report.html", page("report.html", record=record, sections=sections))
    return folder / "report.html"


def _task_of(result: Result, root: Path | None) -> BaseTask | None:
    """The task as it is on disk now, if it is still the one that was scored."""
    data = dataset_class(result.dataset)(root or result.root, **result.dataset_options).load()
    data.tasks = [task for task in data.tasks if (task.label, task.split) == (result.label, result.split)]
    tasks = data.identified(training=False).tasks
    return next((task for task in tasks if task.fingerprint() == result.data_fingerprint), None)
