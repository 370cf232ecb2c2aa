"""A request to benchmark one method on one dataset, and all that can be checked before any work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cvgl import registry
from cvgl.console import warn
from cvgl.datasets.base import Dataset
from cvgl.errors import UsageError, unknown
from cvgl.hardware import Precision, default_device
from cvgl.metrics.scoring import PROTOCOLS
from cvgl.models.base import Method, amended
from cvgl.models.trainable import Trainable, TrainingRecipe
from cvgl.options import Options
from cvgl.perturb import Perturbation
from cvgl.weights import Card, read_card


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
    precision: Precision | Literal["auto"] = "auto"
    seed: int = Field(0, ge=0, lt=2**32)

    def __str__(self) -> str:
        extras = self.model_dump(exclude_defaults=True, exclude={"method", "dataset", "options"}) | self.options
        return " ".join([f"{self.method} on {self.dataset}", *(f"{key}={value}" for key, value in extras.items())])


@dataclass(frozen=True)
class Plan:
    job: Job
    method_name: str
    method: type[Method]
    preset: str
    recipe: Options
    changes: dict[str, Any]  # of the recipe against its preset
    dataset: type[Dataset]
    dataset_options: dict[str, Any]
    perturbation: Perturbation | None
    source: Path | None  # the weights to evaluate or to start from
    card: Card | None  # what those say about themselves

    @property
    def trains(self) -> bool:
        return issubclass(self.method, Trainable) and not self.job.checkpoint


def option_names(job: Job) -> list[str]:
    """All that `--set` can reach."""
    method, dataset = registry.method_class(job.method), registry.dataset_class(job.dataset)
    return [*method.recipe_class().model_fields, *dataset.Options.model_fields]


def resolve(job: Job) -> Plan:
    method_entry, dataset_entry = registry.find("method", job.method), registry.find("dataset", job.dataset)
    name, method, dataset = method_entry.name, method_entry.load(), dataset_entry.load()
    if lacking := method.needs - dataset.offers:
        raise UsageError(
            f"{name} needs each frame's {', '.join(sorted(lacking))}, which {dataset_entry.name} does not have. "
            "Choose a rover dataset, or a retrieval method."
        )
    if job.protocol not in PROTOCOLS:
        raise unknown("protocol", job.protocol, PROTOCOLS)
    if job.protocol != "full" and "map" in dataset.offers:
        raise UsageError(f"{dataset_entry.name} has no gallery, so it has no {job.protocol} protocol.")
    if job.checkpoint and job.init:
        raise UsageError("Give --checkpoint (evaluate only) or --init (train from those weights), not both.")
    if job.init and not issubclass(method, Trainable):
        raise UsageError(f"{name} does not train, so --init has no use. Give --checkpoint instead.")

    if job.precision == "fp16" and default_device().type != "cuda":
        raise UsageError("--precision fp16 needs a GPU. On a CPU use auto, fp32 or bf16.")

    source = job.checkpoint or job.init
    card = read_card(source) if source else None
    if card and card.method != name:
        raise UsageError(f"{source} holds a {card.method} model, not {name}. Use --method {card.method}.")
    recipe_keys, dataset_keys = method.recipe_class().model_fields, dataset.Options.model_fields
    for key in job.options:
        if key not in recipe_keys and key not in dataset_keys:
            raise unknown(f"option of {name} and {dataset_entry.name}", key, option_names(job))
    preset, recipe, changes = _recipe(job, method, card, dataset_entry.name, dataset.default_preset)
    dataset_options = {key: value for key, value in job.options.items() if key in dataset_keys}
    dataset.Options.parse(dataset_options)
    perturbation = Perturbation.parse(job.perturb) if job.perturb else None
    return Plan(job, name, method, preset, recipe, changes, dataset, dataset_options, perturbation, source, card)


def _recipe(
    job: Job, method: type[Method], card: Card | None, dataset: str, default_preset: str
) -> tuple[str, Options, dict[str, Any]]:
    """The preset's name, the recipe, and where that differs from the preset."""
    parse, known = method.recipe_class().parse, method.recipe_class().model_fields
    overrides = {key: value for key, value in job.options.items() if key in known}
    if card and job.checkpoint:
        asked = parse(card.recipe | overrides).model_dump(mode="json")
        changed = {key: asked[key] for key in overrides if asked[key] != card.recipe.get(key)}
        if too_late := changed.keys() & TrainingRecipe.model_fields:
            warn(f"--checkpoint does not train, so this has no effect: {', '.join(sorted(too_late))}.")
        changed = {key: value for key, value in changed.items() if key not in too_late}
        return card.preset, parse(card.recipe | changed), card.changes | changed

    preset = job.preset or (card.preset if card else "paper" if job.checkpoint or job.init else default_preset)
    options = method.preset_options(preset, dataset)
    unchanged = parse(options).model_dump(mode="json")
    if card and not job.preset:  # training goes on under the weights' own changes
        options |= card.changes
    recipe = parse(amended(options, overrides))
    return (
        preset,
        recipe,
        {key: value for key, value in recipe.model_dump(mode="json").items() if value != unchanged[key]},
    )
