"""A dry run: all that would stop a job and can be known without opening an image or building a network."""

from collections.abc import Sequence

from cvgl.datasets.base import Data, Dataset, MissingData
from cvgl.experiments.jobs import Job, resolve
from cvgl.experiments.steps import Step
from cvgl.experiments.study import load_usable, subsets_to_train, training_rows, validation_task
from cvgl.models.trainable import Trainable
from cvgl.utils.console import warn
from cvgl.utils.errors import UsageError


def rehearse(steps: Sequence[Step], devices: int) -> list[str]:
    """A line for each step that would fail. Data that is not on this machine is only warned of."""
    loaded: dict[str, tuple[Dataset, Data]] = {}
    failures, unchecked = [], []
    for step in steps:
        for job in step.jobs:
            try:
                _check(job, job is not step.jobs[-1] or step.last_trains, devices, loaded)
            except MissingData as error:
                unchecked.append(str(error))
            except UsageError as error:
                failures.append(f"{step}: {error}")
                break
    for line in dict.fromkeys(unchecked):
        warn(f"Some jobs could not be checked against their data. {line}")
    return failures


def _check(job: Job, may_train: bool, devices: int, loaded: dict[str, tuple[Dataset, Data]]) -> None:
    plan = resolve(job)
    trains = plan.trains and may_train
    key = repr((plan.dataset, job.root, plan.dataset_options, job.split, trains, plan.extra_views))
    if key not in loaded:
        dataset = plan.dataset(job.root, **plan.dataset_options)
        loaded[key] = dataset, load_usable(dataset, job.split, trains, plan.extra_views)
    dataset, data = loaded[key]
    if not trains:
        return
    assert issubclass(plan.method, Trainable)
    plan.method.check_recipe(plan.recipe, devices)
    for subset in subsets_to_train(data, plan.recipe, job.split):
        validation_task(dataset, data, plan.recipe, subset)
        if plan.method.needs or "map" not in dataset.offers:  # otherwise it trains on tiles that are yet to be cut
            plan.method.check_samples(plan.recipe, training_rows(data, subset))
