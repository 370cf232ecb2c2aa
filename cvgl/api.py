"""The calls that do a whole command's work from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cvgl.experiments.jobs import Job
from cvgl.experiments.networks import embedder_of, run_network
from cvgl.experiments.run import Run, in_table_order
from cvgl.experiments.steps import Step, run_step
from cvgl.inference.network import NetworkOptions, Networks
from cvgl.registry import as_name, dataset_class
from cvgl.reporting.boards import refresh_leaderboard
from cvgl.utils import hardware, processes
from cvgl.utils.distributed import rank
from cvgl.utils.errors import require, unknown
from cvgl.utils.files import StrPath
from cvgl.utils.memory import explaining_memory


def bench(
    method: str | type,
    dataset: str | type,
    *,
    root: StrPath | None = None,
    preset: str | None = None,
    checkpoint: StrPath | None = None,
    init: StrPath | None = None,
    protocol: str = "full",
    split: str = "test",
    perturb: str | None = None,
    rerank: str | None = None,
    precision: str = "auto",
    device: str | int | None = None,
    seed: int = 0,
    out: StrPath = "runs",
    wandb: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """As `cvgl bench`, with further keywords in place of `--set`. Returns what `--json` prints."""
    method, dataset = as_name("method", method), as_name("dataset", dataset)
    arguments = locals()
    job = Job.parse({name: arguments[name] for name in Job.model_fields})
    with hardware.using_device(device):
        processes.launch()
        return as_json(run_and_rank(Step(jobs=[job]), Path(out), wandb))


def evaluate(
    network: Networks,
    dataset: str | type,
    *,
    name: str,
    root: StrPath | None = None,
    trained_on: str | None = None,
    seed: int | None = None,
    ablation: Mapping[str, Any] | None = None,
    protocol: str = "full",
    split: str = "test",
    perturb: str | None = None,
    rerank: str | None = None,
    precision: str = "auto",
    device: str | int | None = None,
    out: StrPath = "runs",
    **options: Any,
) -> list[dict[str, Any]]:
    """Score a module from (B, 3, H, W) in [0, 1] to (B, D), or a mapping from view to module, as `bench` would.

    Further keywords are the dataset's options, or `image_size`, `view_sizes`, `resampling`, `test_mirror` and
    `test_rotations`. `ablation` names switches for tables to show.
    """
    asked = {"protocol": protocol, "split": split, "perturb": perturb, "rerank": rerank, "precision": precision}
    job = Job.parse({"method": name, "dataset": as_name("dataset", dataset), "seed": seed or 0, **asked})
    cls = dataset_class(job.dataset)
    for key in options.keys() - {*NetworkOptions.model_fields, *cls.Options.model_fields}:
        raise unknown("option", key, [*NetworkOptions.model_fields, *cls.Options.model_fields])
    own = {key: options.pop(key) for key in list(options) if key in NetworkOptions.model_fields}
    with hardware.using_device(device), explaining_memory():
        processes.launch()
        hardware.check_precision(job.precision)
        embedder = embedder_of(network, own, hardware.chosen_precision(job.precision))
        stated: dict[str, Any] = {"name": name, "trained_on": trained_on, "seed": seed, "ablation": ablation or {}}
        run = run_network(embedder, cls(root, **options), job.split, job.conditions(cls), Path(out), **stated)
    if rank() == 0:
        refresh_leaderboard(Path(out))
    return as_json([run])


def run_and_rank(step: Step, out: Path, wandb: bool = False) -> list[Run]:
    if wandb:
        require("wandb", "--wandb", extra="wandb")
    runs = run_step(step, out, wandb)
    if rank() == 0:
        refresh_leaderboard(out)
    return runs


def as_json(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """Every result, with the folder of its run."""
    return [result.model_dump(mode="json") | {"run": str(folder)} for folder, result in in_table_order(runs)]
