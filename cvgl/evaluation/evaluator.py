"""One model on any task that its kind can serve."""

import time

import numpy as np

from cvgl.datasets.base import Task
from cvgl.datasets.check import short_identities
from cvgl.embedding import FileEmbedder
from cvgl.evaluation.predictions import Predictions
from cvgl.evaluation.retrieval import evaluate_retrieval
from cvgl.evaluation.rover import Localize, evaluate_rover
from cvgl.evaluation.tiles import TileLocalizer
from cvgl.models.base import Method
from cvgl.models.pose import PoseMethod
from cvgl.models.retrieval import RetrievalMethod
from cvgl.perturb import Perturbation


def localizer(model: Method) -> Localize:
    if isinstance(model, PoseMethod):
        return model.localize
    assert isinstance(model, RetrievalMethod)
    return TileLocalizer(model)


class Evaluator:
    """Tasks share their embeddings, so the model must not change while this is in use."""

    def __init__(self, model: Method) -> None:
        self.model = model
        self.embedder: FileEmbedder | None = None
        self.images, self.seconds = 0, 0.0

    @property
    def images_per_s(self) -> float | None:
        return self.images / self.seconds if self.images else None

    def __call__(self, task: Task, protocol: str = "full", perturbation: Perturbation | None = None) -> Predictions:
        if task.gallery is None:
            started = time.perf_counter()
            predictions = evaluate_rover(localizer(self.model), task, perturbation)
            self.images, self.seconds = len(task.queries), time.perf_counter() - started
        else:
            assert isinstance(self.model, RetrievalMethod)
            self.embedder = self.embedder or FileEmbedder(self.model)
            predictions = evaluate_retrieval(self.embedder, task, protocol, perturbation)
            self.images, self.seconds = self.embedder.computed, self.embedder.computing_s
        predictions.details |= {name: np.array(task.queries[name].tolist(), str) for name in ("path", "place")}
        predictions.details["identity"] = short_identities(task.queries)
        return predictions


def validation_error(model: Method, task: Task) -> float:
    """What `keep_best` minimises: the median error of a rover task, or else the share of wrong first results."""
    outcomes = Evaluator(model)(task).outcomes
    return float(np.median(outcomes["error_m"]) if task.gallery is None else 100 - outcomes["R@1"].mean())
