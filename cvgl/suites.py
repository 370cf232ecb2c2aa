"""A suite: a YAML grid of jobs that resumes, and outlives the failure of any one."""

import itertools
import math
from pathlib import Path
from typing import Any

from pydantic import Field

from cvgl import hardware
from cvgl.console import say
from cvgl.errors import UsageError, listing, unknown
from cvgl.files import CONFIGS
from cvgl.jobs import Job, option_names, resolve
from cvgl.options import Options, read_yaml
from cvgl.records import MODEL_FILE, Result
from cvgl.registry import method_class
from cvgl.runner import run_plan

MAX_JOBS = 1000


class Suite(Options):
    """In each entry of `runs`, every key of a job, and every option under `set`, may list several values."""

    description: str = ""
    defaults: dict[str, Any] = Field(default_factory=dict)
    runs: list[dict[str, Any]] = Field(min_length=1)


class Step(Options):
    job: Job
    # The job whose trained model this one evaluates or starts from, if the suite itself makes that model.
    after: Job | None = None
    role: str = "checkpoint"

    def __str__(self) -> str:
        return f"{self.job} with the {self.role} of {self.after}" if self.after else str(self.job)


def load_suite(name: str, overrides: dict[str, Any], options: dict[str, Any]) -> list[Step]:
    """The jobs of a shipped suite or a file, all checked.

    `overrides` replace keys of every job; `options` reach the jobs whose method or dataset has them.
    """
    path = Path(name)
    if not path.is_file():
        shipped = {file.stem: file for file in (CONFIGS / "suites").glob("*.yaml")}
        if name not in shipped:
            raise unknown("suite or file", name, shipped)
        path = shipped[name]
    try:
        suite = Suite.parse(read_yaml(path))
        grids = [_axes(suite.defaults, entry, overrides, path.parent) for entry in suite.runs]
        if (size := sum(math.prod(map(len, axes.values())) for axes in grids)) > MAX_JOBS:
            raise UsageError(f"it has {size:,} jobs, over the limit of {MAX_JOBS:,}. Split it.")
        points = [
            dict(zip(axes, values, strict=True)) for axes in grids for values in itertools.product(*axes.values())
        ]
        steps = list({step.model_dump_json(): step for step in (_step(point, options) for point in points)}.values())
        for key in options:
            if not any(key in step.job.options for step in steps):
                raise unknown("option", key, {name for step in steps for name in option_names(step.job)})
        for job in (job for step in steps for job in (step.after, step.job) if job):
            resolve(job)
    except UsageError as error:
        raise UsageError(f"In the suite {path}: {error}") from None
    return steps


def _axes(
    defaults: dict[str, Any], entry: dict[str, Any], overrides: dict[str, Any], home: Path
) -> dict[str, list[Any]]:
    axes = {}
    for layer in (defaults, entry, overrides):
        options = layer.get("set") or {}
        if not isinstance(options, dict):
            raise UsageError(f"`set` must map options to values; got {options!r}.")
        for key, value in (layer | {f"set.{key}": value for key, value in options.items()}).items():
            if key == "set":
                continue
            axes[key] = value if isinstance(value, list) else [value]
            if not axes[key]:
                raise UsageError(f"`{key}` lists no values.")
            if key in ("root", "checkpoint", "init") and layer is not overrides:
                axes[key] = [item and home / Path(str(item).replace("\\", "/")).expanduser() for item in axes[key]]
    return axes


def _step(point: dict[str, Any], offered: dict[str, Any]) -> Step:
    options = {key.removeprefix("set."): point.pop(key) for key in list(point) if key.startswith("set.")}
    sources = {"checkpoint": point.pop("train_on", None), "init": point.pop("pretrain_on", None)}

    def with_options(job: Job, own: dict[str, Any]) -> Job:
        known = option_names(job)
        return job.model_copy(update={"options": own | {key: value for key, value in offered.items() if key in known}})

    job = with_options(Job.parse(point), options)
    for role, dataset in sources.items():
        if dataset:
            root = job.root if dataset == job.dataset else None
            after = job.model_copy(update={"dataset": dataset, "root": root, "protocol": "full", "perturb": None})
            recipe_keys = method_class(job.method).recipe_class().model_fields
            return Step(
                job=job, after=with_options(after, {k: v for k, v in options.items() if k in recipe_keys}), role=role
            )
    return Step(job=job)


def run_suite(steps: list[Step], out: Path, wandb: bool = False) -> tuple[list[tuple[Path, Result]], list[str]]:
    """The results, and a line for each job that failed."""
    results, failures = [], []
    for number, step in enumerate(steps, 1):
        say(f"[{number}/{len(steps)}] {step}", "bold")
        try:
            job = step.job
            if step.after:
                folders = {folder for folder, _ in run_plan(resolve(step.after), out, wandb)}
                if len(folders) > 1:
                    raise UsageError(
                        f"{step.after.dataset} trains several models ({listing(folders)}); set joint_training."
                    )
                job = job.model_copy(update={step.role: folders.pop() / MODEL_FILE})
            results += run_plan(resolve(job), out, wandb)
        except Exception as error:
            if hardware.world_size() > 1:
                raise  # the other processes may not have failed, and would fall out of step
            failures.append(f"{step}: {error if isinstance(error, UsageError) else repr(error)}")
            say(f"Failed: {failures[-1]}", "red")
    return results, failures
