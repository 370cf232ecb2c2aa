"""A request to benchmark one method on one dataset, and all that can be checked without the data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cvgl import registry
from cvgl.datasets.base import Dataset
from cvgl.evaluation.base import Conditions
from cvgl.evaluation.kinds import EVALUATORS
from cvgl.experiments.study import extra_views
from cvgl.inference.perturb import Perturbation
from cvgl.models.base import Method
from cvgl.models.card import Card
from cvgl.models.presets import changes_from
from cvgl.models.storage import model_file, read_card
from cvgl.models.trainable import Trainable
from cvgl.utils.errors import UsageError, unknown
from cvgl.utils.hardware import Precision, chosen_precision
from cvgl.utils.options import Options, Role, amended


class Job(Options):
    method: str
    dataset: str
    root: Path | None = None
    preset: str | None = None
    checkpoint: Path | None = None
    init: Path | None = None
    options: dict[str, Any] = Field(default_factory=dict)  # the method's and the dataset's
    protocol: str = "full"
    split: Literal["test", "val"] = "test"
    perturb: str | None = None
    rerank: str | None = None
    precision: Precision | Literal["auto"] = "auto"
    seed: int = Field(0, ge=0, lt=2**32)

    def __str__(self) -> str:
        extras = self.model_dump(exclude_defaults=True, exclude={"method", "dataset", "options"}) | self.options
        return " ".join([f"{self.method} on {self.dataset}", *(f"{key}={value}" for key, value in extras.items())])

    def option_roles(self) -> dict[str, Role]:
        """All that `--set` can reach."""
        owners = (registry.method_class(self.method).recipe_class(), registry.dataset_class(self.dataset).Options)
        return {name: owner.role(name) for owner in owners for name in owner.model_fields}

    def conditions(self, dataset: type[Dataset]) -> Conditions:
        conditions = Conditions(self.protocol, Perturbation.parse(self.perturb) if self.perturb else None, self.rerank)
        EVALUATORS[dataset.kind].check(registry.name_of("dataset", dataset), conditions)
        return conditions


@dataclass(frozen=True)
class Plan:
    job: Job
    method: type[Method]
    preset: str
    recipe: Options
    changes: dict[str, Any]  # of the recipe against its preset
    precision: Precision
    dataset: type[Dataset]
    dataset_options: dict[str, Any]
    conditions: Conditions
    source: Path | None  # the weights to evaluate or to start from
    card: Card | None  # what those say about themselves

    @property
    def method_name(self) -> str:
        return registry.name_of("method", self.method)

    @property
    def extra_views(self) -> list[str]:
        return extra_views(self.recipe)

    @property
    def trains(self) -> bool:
        return issubclass(self.method, Trainable) and not self.job.checkpoint


def resolve(job: Job, subset: str | None = None) -> Plan:
    """A preset may depend on the `subset` that is trained on."""
    method, dataset = registry.method_class(job.method), registry.dataset_class(job.dataset)
    name, dataset_name = registry.name_of("method", method), registry.name_of("dataset", dataset)
    if reason := why_unsuited(method, dataset):
        raise UsageError(f"{name} {reason}, which {dataset_name} does not have. Choose another dataset or method.")
    if job.checkpoint and job.init:
        raise UsageError("Give --checkpoint (evaluate only) or --init (train from those weights), not both.")
    if job.init and not issubclass(method, Trainable):
        raise UsageError(f"{name} does not train, so --init has no use. Give --checkpoint instead.")
    if job.precision == "int8" and issubclass(method, Trainable) and not job.checkpoint:
        raise UsageError("int8 cannot train. Train first, then give the run's model as --checkpoint.")
    source = job.checkpoint or job.init
    source = source and model_file(source)
    card = read_card(source) if source else None
    if card and card.method != name:
        raise UsageError(f"{source} holds a {card.method} model, not {name}. Use --method {card.method}.")
    roles = job.option_roles()
    for key in job.options:
        if key not in roles:
            raise unknown(f"option of {name} and {dataset_name}", key, roles)
    dataset_options = {key: value for key, value in job.options.items() if key in dataset.Options.model_fields}
    dataset.Options.parse(dataset_options)

    overrides = {key: value for key, value in job.options.items() if key in method.recipe_class().model_fields}
    if card and job.checkpoint:
        preset, recipe, changes = _stored_recipe(method, card, overrides)
    else:
        preset = job.preset or _usual_preset(card, source, dataset)
        unchanged = method.preset_options(preset, f"{dataset_name}/{subset}" if subset else dataset_name)
        inherited = card.changes if card and not job.preset else {}  # training goes on under the weights' own changes
        parse = method.recipe_class().parse
        recipe = parse(amended(unchanged | inherited, overrides))
        changes = changes_from(parse(unchanged), recipe)
        if job.checkpoint:  # a released file says nothing of itself, so its network has to be described
            _refuse_claims([key for key in changes if recipe.role(key) is Role.TRAINING])
    precision = method.fixed_precision or chosen_precision(job.precision)
    conditions = job.conditions(dataset)
    return Plan(job, method, preset, recipe, changes, precision, dataset, dataset_options, conditions, source, card)


def why_unsuited(method: type[Method], dataset: type[Dataset]) -> str | None:
    if lacking := method.needs - dataset.offers:
        return f"needs each frame's {', '.join(sorted(lacking))}"
    if method.kinds and dataset.kind not in method.kinds:
        return f"needs a {' or '.join(method.kinds)} task"
    return None


def _usual_preset(card: Card | None, source: Path | None, dataset: type[Dataset]) -> str:
    if card:
        return card.preset
    return "paper" if source else dataset.default_preset


def _stored_recipe(method: type[Method], card: Card, overrides: dict[str, Any]) -> tuple[str, Options, dict[str, Any]]:
    parse = method.recipe_class().parse
    stored = parse(card.recipe).with_defaults(Role.EXECUTION)
    recipe = parse(amended(stored.model_dump(), overrides))
    changed = changes_from(stored, recipe)
    _refuse_claims([key for key in changed if recipe.role(key) is not Role.INFERENCE])
    earlier = {key: value for key, value in card.changes.items() if recipe.role(key) is not Role.EXECUTION}
    return card.preset, recipe, earlier | changed


def _refuse_claims(options: list[str]) -> None:
    if options:
        hint = (
            " For another size at test time, set test_size or test_view_sizes."
            if {"image_size", "view_sizes"} & {*options}
            else ""
        )
        raise UsageError(
            f"--checkpoint only evaluates, so it cannot change {', '.join(options)}: the weights were not made "
            f"that way. Leave that out, or train from them with --init.{hint}"
        )
