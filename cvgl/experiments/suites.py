"""A suite: a YAML grid of jobs."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from cvgl.experiments.jobs import Job, resolve
from cvgl.experiments.steps import Step
from cvgl.registry import dataset_class
from cvgl.utils.errors import UsageError, unknown
from cvgl.utils.files import CONFIGS
from cvgl.utils.options import Options, Role, amended, as_written
from cvgl.utils.user_code import split_target
from cvgl.utils.yaml import read_yaml

MAX_JOBS = 1000
MAX_BYTES = 2**20
PATH_KEYS = ("root", "checkpoint", "init")
CLASS_KEYS = ("method", "dataset", "train_on", "pretrain_on")


class Suite(Options):
    """In each entry of `runs`, every key of a job, and every option under `set`, may list several values."""

    description: str | None = None
    defaults: dict[str, Any] = Field(default_factory=dict)
    runs: list[dict[str, Any]] = Field(min_length=1)


def load_suite(name: str, overrides: dict[str, Any], options: dict[str, Any]) -> list[Step]:
    """The jobs of a shipped suite or a file, all checked.

    `overrides` replace keys of every job; `options` reach the jobs whose method or dataset has them.
    """
    path = _find(name)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"it is over the limit of {MAX_BYTES:,} bytes.")
        suite = Suite.parse(read_yaml(path))
        grids = [_Grid(suite.defaults, entry, overrides, path.parent) for entry in suite.runs]
        if (size := sum(grid.size for grid in grids)) > MAX_JOBS:
            raise UsageError(f"it has {size:,} jobs, over the limit of {MAX_JOBS:,}. Split it.")
        steps = [_step(keys, own, options) for grid in grids for keys, own in grid.points()]
        steps = list({step.model_dump_json(): step for step in steps}.values())
        jobs = [job for step in steps for job in step.jobs]
        known = {key for job in jobs for key in job.option_roles()}
        for key in options.keys() - known:
            raise unknown("option", key, known)
        for job in jobs:
            resolve(job)
    except UsageError as error:
        raise UsageError(f"In the suite {path}: {error}") from None
    return steps


def _find(name: str) -> Path:
    shipped = {file.stem: file for file in (CONFIGS / "suites").glob("*.yaml")}
    if Path(name).is_file():
        return Path(name)
    if name not in shipped:
        raise unknown("suite or file", name, shipped)
    return shipped[name]


class _Grid:
    """One entry's values for the keys of a job, and for its options."""

    def __init__(self, defaults: dict[str, Any], entry: dict[str, Any], overrides: dict[str, Any], home: Path) -> None:
        keys = {key: _axis(key, value) for key, value in (defaults | entry).items() if key != "set"}
        for key in keys.keys() & PATH_KEYS:
            keys[key] = [None if value is None else _beside(home, value) for value in keys[key]]
        for key in keys.keys() & CLASS_KEYS:
            keys[key] = [_class_beside(home, value) for value in keys[key]]
        self.keys = keys | {key: _axis(key, value) for key, value in overrides.items()}
        options = amended(_options(defaults), _options(entry))
        self.options = {key: _axis(key, value) for key, value in options.items()}
        self.size = math.prod(map(len, [*self.keys.values(), *self.options.values()]))

    def points(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        for keys, options in itertools.product(_product(self.keys), _product(self.options)):
            yield dict(keys), options


def _options(layer: dict[str, Any]) -> dict[str, Any]:
    options = layer.get("set") or {}
    if not isinstance(options, dict):
        raise UsageError(f"`set` must map options to values; got {options!r:.60}.")
    return {str(key): value for key, value in options.items()}


def _axis(key: str, value: Any) -> list[Any]:
    if value == []:
        raise UsageError(f"`{key}` lists no values.")
    return value if isinstance(value, list) else [value]


def _beside(home: Path, name: object) -> Path:
    return home / Path(as_written(name).replace("\\", "/")).expanduser()


def _class_beside(home: Path, name: object) -> object:
    target = split_target(name) if isinstance(name, str) else None
    return f"{_beside(home, target[0])}:{target[1]}" if target else name


def _product(axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _step(keys: dict[str, Any], own: dict[str, Any], offered: dict[str, Any]) -> Step:
    pretrain_on, train_on = keys.pop("pretrain_on", None), keys.pop("train_on", None)
    job = Job.parse(keys)
    job = _with_options(job, own, offered)
    if job.checkpoint and (pretrain_on or train_on):
        raise UsageError("An entry with a checkpoint does not train, so it takes no train_on or pretrain_on.")
    earlier = [_training_job(job, str(dataset), own, offered) for dataset in (pretrain_on, train_on) if dataset]
    first, *others = *earlier, job
    return Step(jobs=[first, *(each.model_copy(update={"init": None}) for each in others)], last_trains=not train_on)


def _training_job(job: Job, dataset: str, own: dict[str, Any], offered: dict[str, Any]) -> Job:
    """The same method and seed on the dataset that it learns from. How `job` is tested has no bearing there."""
    tested = dataset_class(job.dataset)
    same = dataset_class(dataset) is tested
    kept = job.model_dump(include={"method", "preset", "init", "precision", "seed"})
    shared = {
        key: value
        for key, value in own.items()
        if key not in tested.Options.model_fields or (same and tested.Options.role(key) is not Role.INFERENCE)
    }
    return _with_options(Job(**kept, dataset=dataset, root=job.root if same else None), shared, offered)


def _with_options(job: Job, own: dict[str, Any], offered: dict[str, Any]) -> Job:
    roles = job.option_roles()
    if job.checkpoint:
        roles = {key: role for key, role in roles.items() if role is not Role.TRAINING}
    return job.model_copy(update={"options": amended(own, {key: offered[key] for key in offered if key in roles})})
