"""Benchmark a method on a dataset: one run for each model to train, then the leaderboard."""

from pathlib import Path
from typing import Any

import torch

from cvgl import hardware
from cvgl.console import warn
from cvgl.datasets.check import leaks
from cvgl.errors import UsageError, listing
from cvgl.files import StrPath
from cvgl.jobs import Job, Plan, resolve
from cvgl.records import Result
from cvgl.reporting.formats import refresh_leaderboard
from cvgl.run import Run
from cvgl.tracking import require_wandb


def bench(
    method: str,
    dataset: str,
    *,
    root: StrPath | None = None,
    preset: str | None = None,
    checkpoint: StrPath | None = None,
    init: StrPath | None = None,
    protocol: str = "full",
    split: str = "test",
    perturb: str | None = None,
    precision: str = "auto",
    seed: int = 0,
    out: StrPath = "runs",
    wandb: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """As `cvgl bench`, with further keywords in place of `--set`. Returns what `--json` prints."""
    arguments = locals()
    job = Job.parse({name: arguments[name] for name in Job.model_fields})
    hardware.launch(devices=1, nodes=1)
    return as_json(run_plan(resolve(job), Path(out), wandb))


def as_json(results: list[tuple[Path, Result]]) -> list[dict[str, Any]]:
    return [result.model_dump(mode="json") | {"run": str(folder)} for folder, result in results]


def run_plan(plan: Plan, out: Path, wandb: bool = False) -> list[tuple[Path, Result]]:
    """Every result, with the folder of its run."""
    if wandb:
        require_wandb()
    dataset = plan.dataset(plan.job.root, **plan.dataset_options)
    data = dataset.load()
    if data.errors:
        problems = listing(data.errors, separator="\n")
        raise UsageError(f"{dataset.name} cannot be used as it is (`cvgl data check` lists everything):\n{problems}")
    tasks = [task for task in data.tasks if task.split == plan.job.split]
    if not tasks:
        raise UsageError(f"{dataset.root} has no {plan.job.split} queries to score. {listing(data.gaps, 3, '; ')}")
    if plan.trains and data.train.empty:
        raise UsageError(
            f"{dataset.root} has no training samples. Train on another dataset, then test here with --checkpoint."
        )
    seen = plan.card.seen_images.split() if plan.card else []
    leaked_images, leaked_places = leaks(data.tasks, data.train) if plan.trains else ([], [])
    leaked_images += leaks(tasks, data.train[:0], seen)[0]
    if leaked_images and not dataset.official_split:
        raise UsageError(f"{'; '.join(leaked_images)}. The score would mean nothing: keep each image in one split.")
    leaked = leaked_images + leaked_places
    if data.gaps:
        warn(f"The data is incomplete, and its results will be marked so: {listing(data.gaps, 3, '; ')}")
    for leak in leaked:
        warn(leak)

    subsets: list[str | None] = [None]
    if plan.trains and "subset" in data.train and not plan.recipe.model_dump()["joint_training"]:
        subsets = list(dict.fromkeys(task.subset for task in tasks))
    results = []
    for subset in subsets:
        run = Run(plan, dataset, data, subset, leaked, out)
        try:
            results += [(run.folder, result) for result in run.complete(wandb)]
        except torch.OutOfMemoryError:
            raise UsageError(
                "The GPU ran out of memory. Lower batch_size or image_size, or add --devices. A retrieval method "
                "keeps its recipe with --set micro_batch=8 or --set grad_checkpointing=true."
            ) from None
        if hardware.rank() == 0:
            refresh_leaderboard(out)
    order = [task.label for task in tasks]
    return sorted(results, key=lambda pair: order.index(pair[1].label))
