"""A run's results: found in its record, or measured and added to it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cvgl.datasets.tasks import BaseTask
from cvgl.evaluation.base import Conditions, Evaluator
from cvgl.evaluation.kinds import EVALUATORS
from cvgl.experiments.format1 import still_holds
from cvgl.experiments.records import SCORING_REVISION, Record, Result
from cvgl.experiments.store import RunFolder
from cvgl.experiments.study import Study
from cvgl.metrics.intervals import intervals
from cvgl.metrics.summary import summarize
from cvgl.utils import hardware
from cvgl.utils.console import say
from cvgl.utils.hashes import digest
from cvgl.utils.options import Options, Role


@dataclass(frozen=True)
class Question:
    """One task, put to a run in one way."""

    task: BaseTask
    fields: dict[str, Any]  # of the result that answers it
    recipe: Options

    @classmethod
    def of(cls, study: Study, task: BaseTask, conditions: Conditions, recipe: Options, precision: str) -> "Question":
        EVALUATORS[task.kind].check_task(task, conditions)
        asked = {
            "dataset": study.dataset.name,
            "protocol": conditions.protocol,
            "perturbation": str(conditions.perturbation) if conditions.perturbation else None,
            "rerank": conditions.rerank,
            "precision": precision,
        }
        return cls(task, task.conditions() | asked, recipe)

    def answer_in(self, record: Record) -> Result | None:
        wanted = self.recipe.of_role(Role.INFERENCE)
        defaults = self.recipe.with_defaults(Role.INFERENCE).of_role(Role.INFERENCE)
        for result in record.results:
            same_test = all(getattr(result, name) == value for name, value in self.fields.items())
            if same_test and defaults | result.inference == wanted:
                return result
        return None

    @property
    def file(self) -> str:
        key = digest(self.fields, self.recipe.departures(Role.INFERENCE))
        return f"{self.task.label.replace(' ', '-').replace('/', '-')}-{key[:10]}.npz"


def answer_all(
    questions: Sequence[Question],
    conditions: Conditions,
    study: Study,
    folder: RunFolder,
    record: Record,
    get_model: Callable[[], Any],
) -> list[Result]:
    """The model is asked for only if some result is missing."""
    evaluators: dict[str, Evaluator] = {}
    results = []
    for question in questions:
        task, stored = question.task, question.answer_in(record)
        if stored and _is_sound(stored, task, folder):
            say(f"Reusing {task.label} from {folder.path}")
            before = stored.model_dump()
            for name, value in about_the_data(study, task).items():  # these may change while the test does not
                setattr(stored, name, value)
            if stored.model_dump() != before:
                folder.save_record(record)
            results.append(stored)
            continue
        if task.kind not in evaluators:
            evaluators[task.kind] = EVALUATORS[task.kind](get_model())
        started = time.perf_counter()
        predictions = evaluators[task.kind](task, conditions)
        placed = predictions.details.get("placed")
        result = Result(
            **question.fields,
            **about_the_data(study, task),
            method=record.method,
            kind=task.kind,
            inference=question.recipe.of_role(Role.INFERENCE),
            metrics=summarize(predictions.outcomes),
            intervals=intervals(predictions.outcomes, predictions.details["place"]),
            queries=len(predictions.details["path"]),
            gallery=len(predictions.details["gallery_path"]) if "gallery_path" in predictions.details else None,
            unplaced=None if placed is None else int((~placed).sum()),
            hardware=hardware.describe(),
            seconds=time.perf_counter() - started,
            images_per_s=predictions.images_per_s,
            predictions=question.file,
            **evaluators[task.kind].cost(task),
        )
        folder.add_result(record, result, predictions, replacing=stored)
        results.append(result)
    return results


def _is_sound(result: Result, task: BaseTask, folder: RunFolder) -> bool:
    predictions = folder.read_predictions(result)
    if predictions is None:
        return False
    if not still_holds(result, task, predictions):
        say(f"Scoring {task.label} again: a fix since it was scored may change it.")
        return False
    return True


def about_the_data(study: Study, task: BaseTask) -> dict[str, Any]:
    return {
        "revision": SCORING_REVISION,
        "transfer": study.transfer,
        "complete": not study.data.gaps,
        "gaps": study.data.gaps,
        "leaks": study.leaks_of(task.subset).notes,
        "flaws": task.flaws(),
        "root": str(study.dataset.root),
        "dataset_options": study.dataset.options.model_dump(mode="json"),
    }
