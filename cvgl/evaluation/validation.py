"""Scoring the validation split while a model trains."""

from dataclasses import replace
from typing import Any

from pytorch_lightning import Callback, Trainer

from cvgl.datasets.tasks import BaseTask
from cvgl.evaluation.calibration import calibrate
from cvgl.evaluation.kinds import EVALUATORS
from cvgl.metrics.names import headlines, lower_is_better
from cvgl.metrics.summary import summarize

CURVE_QUERIES = {"retrieval": 1000, "rover": 40}


class Validation(Callback):
    """Logs `val/<metric>` at evenly spaced steps. Under `keep_best` it does so after every epoch, and keeps the best.

    Inference options are at their defaults here, since they must not decide which weights are kept.
    """

    def __init__(self, task: BaseTask, has_stops: bool = False) -> None:
        self.task, self.has_stops = task, has_stops
        self.best: dict[str, Any] = {"error": float("inf"), "weights": {}}

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict

    def on_train_batch_end(self, trainer: Trainer, model: Any, *_: Any) -> None:
        if not _is_due(model):
            return
        metrics = self._score(model)
        shown = {f"val/{name}": metrics[name] for name in headlines(self.task.kind, metrics)}
        model.record(**shown)
        model.log_dict(shown, logger=False, batch_size=1)
        name = EVALUATORS[self.task.kind].error
        error = metrics[name] if lower_is_better(name) else -metrics[name]
        if model.recipe.keep_best and error <= self.best["error"]:
            frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
            weights = {name: value for name, value in model.state_dict().items() if name not in frozen}
            self.best = {"error": error, "weights": {name: x.to("cpu", copy=True) for name, x in weights.items()}}

    def on_fit_end(self, trainer: Trainer, model: Any) -> None:
        model.load_state_dict(model.state_dict() | self.best["weights"])
        if model.calibrates:
            came_from = model.device  # Lightning has already moved it off the GPU
            with model.to(trainer.strategy.root_device).default_inference():
                calibrate(model, self.task.queries, self.has_stops)
            model.to(came_from)

    def _score(self, model: Any) -> dict[str, float]:
        task, recipe, most = self.task, model.recipe, CURVE_QUERIES.get(self.task.kind, 100)
        if not recipe.keep_best and len(task.queries) > most and getattr(task, "pairs", None) is None:
            task = replace(task, queries=task.queries.sort_values("content").head(most))
        with model.default_inference():
            return summarize(EVALUATORS[task.kind](model, cached=False)(task).outcomes)


def _is_due(model: Any) -> bool:
    at = model.progress
    if model.recipe.keep_best:
        return at.epoch_finished
    points = -(-model.recipe.validations // model.n_stages)  # in each stage
    return at.step * points // at.stage_steps > (at.step - 1) * points // at.stage_steps
