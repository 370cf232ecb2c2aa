"""The calls that do a whole command's work from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cvgl.experiments.jobs import Job
from cvgl.experiments.run import Run, in_table_order
from cvgl.experiments.steps import Step, run_step
from cvgl.reporting.boards import refresh_leaderboard
from cvgl.utils import hardware, processes
from cvgl.utils.distributed import rank
from cvgl.utils.errors import require
from cvgl.utils.files import StrPath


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
    rerank: str | None = None,
    precision: str = "auto",
    device: str | int | None = None,
    seed: int = 0,
    out: StrPath = "runs",
    wandb: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """As `cvgl bench`, with further keywords in place of `--set`. Returns what `--json` prints."""
    arguments = locals()
    job = Job.parse({name: arguments[name] for name in Job.model_fields})
    with hardware.using_device(device):
        processes.launch()
        return as_json(run_and_rank(Step(jobs=[job]), Path(out), wandb))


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
