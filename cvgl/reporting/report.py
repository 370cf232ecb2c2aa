"""One offline page about a run, with its figures also as files."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cvgl.datasets.base import MissingData
from cvgl.datasets.tasks import BaseTask
from cvgl.evaluation.predictions import Predictions
from cvgl.experiments.records import Record, Result, read_record, run_folder
from cvgl.inference.perturb import Perturbation
from cvgl.metrics.names import headlines
from cvgl.models.card import MODEL_FILE
from cvgl.models.storage import load_model
from cvgl.registry import UnknownPlugin, dataset_class
from cvgl.reporting.figures import FIGURES
from cvgl.reporting.figures.curves import training_figures
from cvgl.reporting.figures.drawing import Figures, Subject, check_format, save
from cvgl.reporting.formats.html import page
from cvgl.utils.console import progress, warn
from cvgl.utils.errors import UsageError
from cvgl.utils.files import write_text


@dataclass(frozen=True)
class Request:
    root: Path | None = None
    method: str | None = None  # FILE.py:Class. A record names no file, so that reading one runs no code.
    dataset: str | None = None
    node: int = 0
    formats: Sequence[str] = ()  # of figures, besides PNG


def write_report(run: Path, request: Request) -> Path:
    record, folder = read_record(run), run_folder(run)
    if not record.results:
        raise UsageError(f"{folder} has no results yet. Rerun its `cvgl bench` command to finish it.")
    suffixes = [".png", *(check_format(f".{name.lstrip('.')}") for name in request.formats)]
    sections, lacks = [], list[str]()
    with progress("Drawing", len(record.results)) as advance:
        for result in record.results:
            subject = _subject(folder, record, result, request, lacks)
            figures = _saved(
                FIGURES[result.kind](subject), folder / "figures" / Path(result.predictions).stem, suffixes
            )
            sections.append((result, headlines(result.kind, result.metrics), figures))
            advance(1)
    for lack in dict.fromkeys(lacks):
        warn(f"Some figures are left out. {lack}")
    training = _saved(training_figures(folder), folder / "figures" / "training", suffixes)
    write_text(folder / "report.html", page("report.html", record=record, sections=sections, training=training))
    return folder / "report.html"


def _saved(figures: Figures, stem: Path, suffixes: Sequence[str]) -> list[tuple[str, str]]:
    """Each figure's caption, and its PNG as text."""
    saved = []
    for name, caption, figure in figures:
        paths = [stem.with_name(f"{stem.name}-{name}{suffix}") for suffix in suffixes]
        for path in paths:
            save(figure, path)
        saved.append((caption, base64.b64encode(paths[0].read_bytes()).decode()))
    return saved


def _subject(folder: Path, record: Record, result: Result, request: Request, lacks: list[str]) -> Subject:
    predictions = Predictions.load(folder / result.predictions, result.predictions_sha256)
    perturbation = Perturbation.parse(result.perturbation) if result.perturbation else None
    task, model, load = _task_of(result, request, lacks), None, None
    if task and (folder / MODEL_FILE).exists():
        load = _loader(folder, request, result)
        try:
            model = load()
        except UnknownPlugin:
            lacks.append(f"Give {record.method}'s code with --method FILE.py:Class.")
    return Subject(result, predictions, perturbation, task, model, load, request.node)


def _loader(folder: Path, request: Request, result: Result) -> Callable[..., Any]:
    return partial(load_model, folder, method=request.method, **result.inference)


def _task_of(result: Result, request: Request, lacks: list[str]) -> BaseTask | None:
    """The task as it is on disk now, if it is still the one that was scored."""
    if not result.root:
        return None
    try:
        cls = dataset_class(request.dataset or result.dataset)
        data = cls(request.root or result.root, **result.dataset_options).load()
    except (UnknownPlugin, MissingData) as error:
        if request.root or request.dataset:
            raise
        lacks.append(str(error) if isinstance(error, MissingData) else "Give the dataset with --dataset FILE.py:Class.")
        return None
    data.tasks = [task for task in data.tasks if (task.label, task.split) == (result.label, result.split)]
    for task in data.identified(training=False).tasks:
        if task.fingerprint() == result.data_fingerprint:
            return task
    lacks.append("The data is no longer what this run was scored on. Give its folder with --root.")
    return None
