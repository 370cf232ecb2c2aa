"""What the evaluators of all kinds of task share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cvgl.datasets.columns import short_identities
from cvgl.evaluation.predictions import Predictions
from cvgl.inference.perturb import Perturbation
from cvgl.utils.errors import UsageError


@dataclass(frozen=True)
class Conditions:
    """How a task is put to a model."""

    protocol: str = "full"
    perturbation: Perturbation | None = None
    rerank: str | None = None


class Evaluator(ABC):
    """One model on tasks of one kind. Tasks may share work, so the model must not change while this is in use."""

    error: ClassVar[str]  # the metric by which `keep_best` chooses

    def __init__(self, model: Any, cached: bool = True) -> None:
        self.model, self.cached = model, cached
        self.precision = getattr(model, "active_precision", None)  # for any network that helps it

    @classmethod
    def check(cls, dataset: str, conditions: Conditions) -> None:
        """Refuse conditions that mean nothing for this kind of task."""
        if conditions.protocol != "full":
            raise UsageError(f"{dataset} has no gallery, so it has no {conditions.protocol} protocol.")
        if conditions.rerank:
            raise UsageError(f"{dataset} has no gallery, so there is nothing for --rerank to order.")

    @classmethod
    def check_task(cls, task: Any, conditions: Conditions) -> None:
        """Refuse conditions that mean nothing for these samples."""
        views = {view for table in task.tables for view in table.get("view", ())}
        if (
            (perturbation := conditions.perturbation)
            and perturbation.views not in ((), ("satellite",))
            and not views & set(perturbation.views)
        ):
            raise UsageError(
                f"{perturbation} is for {' or '.join(perturbation.views)} views, which {task.label} lacks."
            )

    @abstractmethod
    def predict(self, task: Any, conditions: Conditions) -> Predictions: ...

    def cost(self, task: Any) -> dict[str, Any]:
        """The fields of a result that say what one query takes."""
        return {}

    def __call__(self, task: Any, conditions: Conditions | None = None) -> Predictions:
        """The task's tables must have been `identified`."""
        predictions = self.predict(task, conditions or Conditions())
        predictions.details |= sample_details(task.asked)
        return predictions


def sample_details(table: Any, prefix: str = "") -> dict[str, np.ndarray]:
    columns = {name: np.array(table[name].tolist(), str) for name in ("path", "place")}
    return {prefix + name: values for name, values in (columns | {"identity": short_identities(table)}).items()}
