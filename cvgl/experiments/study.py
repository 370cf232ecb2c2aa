"""A dataset made ready for one job: read, identified by content, and checked."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cvgl.datasets.base import Data, Dataset
from cvgl.datasets.columns import short_hashes
from cvgl.datasets.leaks import Leaks, leaks_by_subset
from cvgl.datasets.tasks import BaseTask
from cvgl.models.card import OWN_DATA, Card
from cvgl.registry import canonical
from cvgl.utils.console import warn
from cvgl.utils.errors import UsageError, listing
from cvgl.utils.hashes import digest

NOTHING = "nothing"  # what an untrained network was trained on


@dataclass
class Study:
    dataset: Dataset
    data: Data
    tasks: list[BaseTask]  # those to score
    leaks: dict[str | None, Leaks]  # by subset, where each has its own training rows
    transfer: str | None  # what the weights were trained on, unless that is this dataset or nothing

    def leaks_of(self, subset: str | None) -> Leaks:
        return self.leaks.get(subset) or Leaks.joined(self.leaks.values())


@dataclass(frozen=True)
class Training:
    """All of a dataset that one model learns from."""

    name: str
    subset: str | None
    table: pd.DataFrame
    validation: BaseTask | None
    fingerprint: str


def extra_views(recipe: Any) -> list[str]:
    """The further training views that a recipe asks of its dataset."""
    return getattr(recipe, "extra_views", [])


def load_usable(dataset: Dataset, split: str | None, trains: bool, extra_views: Sequence[str] = ()) -> Data:
    """Without reading any image. `split` is the one to score, if any."""
    data = dataset.load()
    if data.errors:
        problems = listing(data.errors, separator="\n")
        raise UsageError(f"{dataset.name} cannot be used as it is (`cvgl data check` lists everything):\n{problems}")
    if split and not any(task.split == split for task in data.tasks):
        raise UsageError(f"{dataset.root} has no {split} queries to score. {listing(data.gaps, 3, '; ')}")
    if trains and extra_views:
        more, gaps = dataset.read_extra_views(extra_views)
        data.train, data.gaps = pd.concat([data.train, more], ignore_index=True), data.gaps + gaps
    if trains and (data.train.empty or not dataset.trains):
        raise UsageError(
            f"{dataset.root} has no training samples. Train on another dataset, then test here with --checkpoint."
        )
    return data


def open_study(
    dataset: Dataset, split: str | None, trains: bool, earlier: Card | None, extra_views: Sequence[str] = ()
) -> Study:
    """`earlier` describes the weights that are evaluated, or that training starts from."""
    data = load_usable(dataset, split, trains, extra_views)
    if not trains:
        data.tasks = [task for task in data.tasks if task.split == split]
    seen = set(earlier.seen_images.split()) if earlier else set()
    sources = {name.partition("/")[0] for name in earlier.trained_on} if earlier and seen else set()
    data = data.identified(training=trains or bool(sources & {dataset.name, OWN_DATA}))
    tasks = [task for task in data.tasks if task.split == split]

    learned = data.train if trains or data.train.empty else data.train[short_hashes(data.train).isin(seen)]
    by_subset = leaks_by_subset(data.tasks, learned, seen, earlier.tainted_images.split() if earlier else ())
    leaks = Leaks.joined(by_subset.values())
    if leaks.images and not dataset.official_split:
        raise UsageError(f"{'; '.join(leaks.images)}. The score would mean nothing: keep each image in one split.")
    if data.gaps:
        warn(f"The data is incomplete, and its results will be marked so: {listing(data.gaps, 3, '; ')}")
    for problem in [*leaks.notes, *(flaw for task in tasks for flaw in task.flaws())]:
        warn(problem)
    transfer = None if trains or earlier is None else _transfer(earlier, dataset, trained_here=not learned.empty)
    return Study(dataset, data, tasks, by_subset, transfer)


def _transfer(card: Card, dataset: Dataset, trained_here: bool) -> str | None:
    if not card.trained_on:
        return None
    source = card.trained_on[-1].partition("/")[0]
    if not card.seen_images:
        return "unknown data"
    if source not in (dataset.name, OWN_DATA):
        return source
    if trained_here or (source == dataset.name and dataset.official_split):
        return None
    return "unknown data" if source == OWN_DATA else f"other {source} data"


def require_one_subset(dataset: Dataset) -> None:
    """For weights that do not say which images they have seen."""
    if dataset.subsets_overlap and len(dataset.options.subsets) != 1:
        raise UsageError(
            f"Each of {dataset.name}'s subsets tests on images that the other trains on. Say which these weights were "
            f"trained for: --set subsets={' or '.join(dataset.subsets)}."
        )


def stated_card(
    name: str, preset: str, trained_on: str | None, seed: int | None, ablation: Mapping[str, Any], code: str
) -> Card:
    """Of a model that cvgl did not train, as its owner describes it."""
    if not name.strip():
        raise UsageError("The name must not be blank.")
    training = [] if trained_on == NOTHING else [trained_on or "not stated"]
    switches = json.loads(json.dumps(dict(ablation), default=str))
    lineage = digest(name, preset, code, training, switches)
    described = {"recipe": switches, "changes": switches, "trained_on": training, "lineage": lineage, "code": code}
    return Card(method=name, preset=preset, seed=seed or 0, **described)


def stated_transfer(trained_on: str | None, dataset: str) -> str | None:
    same = trained_on is None or canonical(trained_on.partition("/")[0]) in (canonical(dataset), NOTHING)
    return None if same else trained_on


def subsets_to_train(data: Data, recipe: Any, split: str | None) -> list[str | None]:
    """One model is trained for each; None stands for the whole training split."""
    if "subset" not in data.train or recipe.joint_training:
        return [None]
    return list(dict.fromkeys(task.subset for task in data.tasks if split in (None, task.split)))


def training_rows(data: Data, subset: str | None) -> pd.DataFrame:
    return data.train if subset is None else data.train[data.train.subset == subset]


def validation_task(dataset: Dataset, data: Data, recipe: Any, subset: str | None) -> BaseTask | None:
    task = next((task for task in data.tasks if task.split == "val" and subset in (None, task.subset)), None)
    if task is None and recipe.keep_best:
        raise UsageError(f"keep_best needs a validation split, which {dataset.root} lacks. Set keep_best=false.")
    return task


def training_of(dataset: Dataset, data: Data, recipe: Any, subset: str | None, calibrates: bool) -> Training:
    """`data` must have been `identified`."""
    name = dataset.name
    if "subset" in data.train:
        if subset is None and dataset.subsets_overlap:
            raise UsageError(f"{name}'s subsets split the same images in different ways, so each needs its own model.")
        name += f"/{subset or 'joint'}"
    table, validation = training_rows(data, subset), validation_task(dataset, data, recipe, subset)
    if table.empty:
        raise UsageError(f"{dataset.root} has no training samples for {name}.")
    fingerprint = digest([sorted(table.identity)])[:16]
    if validation and recipe.keep_best:  # its priors too, and so the search radius, decide which epoch is kept
        fingerprint = digest(fingerprint, validation.fingerprint())[:16]
    elif validation and calibrates:  # which draws priors of its own
        frames = data.columns.identified(validation.queries, training=True)
        fingerprint = digest(fingerprint, sorted(frames.identity))[:16]
    return Training(name, subset, table, validation, fingerprint)
