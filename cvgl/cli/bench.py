import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cvgl.cli.shared import PROTOCOL_HELP, AsJson, Device, Rerank, Root, Set, print_json
from cvgl.utils.console import say
from cvgl.utils.errors import UsageError

if TYPE_CHECKING:
    from cvgl.experiments.run import Run
    from cvgl.experiments.steps import Step


def bench(
    method: Annotated[str | None, Option(help="See `cvgl list`, or give FILE.py:Class.")] = None,
    dataset: Annotated[str | None, Option(help="See `cvgl list`, or give FILE.py:Class.")] = None,
    suite: Annotated[str | None, Option(help="A shipped suite's name, or a YAML file.")] = None,
    root: Root = None,
    preset: Annotated[str | None, Option(help="paper, or quick (the default on demo datasets).")] = None,
    checkpoint: Annotated[Path | None, Option(help="Only evaluate these weights.")] = None,
    init: Annotated[Path | None, Option(help="Start training from these weights.")] = None,
    assignments: Set = None,
    protocol: Annotated[str | None, Option(help=PROTOCOL_HELP)] = None,
    split: Annotated[str | None, Option(help="test, or val for tuning.")] = None,
    perturb: Annotated[str | None, Option(metavar="NAME:AMOUNT", help="Degrade test images, as in blur:7.")] = None,
    rerank: Rerank = None,
    precision: Annotated[str | None, Option(help="auto, fp32, bf16, fp16, or to evaluate, int8.")] = None,
    seed: Annotated[list[int] | None, Option(help="0 by default; repeatable.")] = None,
    out: Annotated[Path, Option(help="The folder of runs.")] = Path("runs"),
    device: Device = None,
    devices: Annotated[int, Option(min=1, help="GPUs, or CPU processes, on each node.")] = 1,
    nodes: Annotated[int, Option(min=1)] = 1,
    launcher: Annotated[str | None, Option(help="slurm: submit one job for each run. local: rehearse that.")] = None,
    slurm: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="An sbatch option; repeatable.")] = None,
    output: Annotated[list[Path] | None, Option(help="Also write the leaderboard here; repeatable.")] = None,
    wandb: Annotated[bool, Option("--wandb", help="Log to Weights & Biases too.")] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the work, check it against the data, and do none.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Train a method, evaluate it, save the run and refresh the leaderboard. Run it again to resume."""
    arguments = dict(locals())
    if not suite and not (method and dataset):
        raise UsageError("Give --method and --dataset, or --suite. Try: cvgl bench --suite demo")
    from cvgl import api
    from cvgl.experiments.launcher import submit
    from cvgl.experiments.steps import run_steps
    from cvgl.reporting.boards import LEADERBOARD_FILE, load_tables
    from cvgl.reporting.formats import writer
    from cvgl.utils import distributed, hardware, processes
    from cvgl.utils.yaml import parse_assignments

    writers = [writer(path) for path in output or []]
    run = partial(api.run_and_rank, out=out, wandb=wandb)
    left_to_the_jobs = launcher == "slurm" and device == "cuda"  # a login node need have no GPU
    with hardware.using_device(None if left_to_the_jobs else device):
        steps = _steps(arguments, parse_assignments(assignments or []))
        several = bool(suite or launcher) or len(steps) > 1
        if dry_run:
            _rehearse(steps, devices * nodes, as_json)
            return
        with redirect_stdout(sys.stderr):
            if launcher:
                finished, failures = submit(steps, run, out, launcher, parse_assignments(slurm or []), devices, nodes)
            else:
                processes.launch(devices, nodes)
                finished, failures = run_steps(steps, run) if several else ([run(steps[0])], [])
    if finished and distributed.rank() == 0:
        for write in writers:
            write(load_tables([out]))
        if as_json:
            print_json([result for runs in finished for result in api.as_json(runs)])
        else:
            _print_results(finished, several)
        for each in [] if several else finished[0]:
            say(f"Run: {each.folder}")
        say(f"Leaderboard: {out / LEADERBOARD_FILE}")
    if failures:
        summary = f"{len(failures)} of {len(steps)} jobs failed; the same command retries them."
        raise UsageError("\n".join([summary, *failures]))


def _steps(arguments: dict[str, Any], options: dict[str, Any]) -> "list[Step]":
    from cvgl.experiments.jobs import Job, resolve
    from cvgl.experiments.steps import Step
    from cvgl.experiments.suites import load_suite

    given = {key: arguments[key] for key in Job.model_fields if arguments.get(key) is not None}
    if arguments["suite"]:
        return load_suite(arguments["suite"], given, options)
    jobs = [Job.parse(given | {"options": options, "seed": seed}) for seed in arguments["seed"] or [0]]
    resolve(jobs[0])
    return [Step(jobs=[job]) for job in jobs]


def _rehearse(steps: "list[Step]", devices: int, as_json: bool) -> None:
    from cvgl.experiments.rehearsal import rehearse

    if as_json:
        print_json([step.jobs[-1].model_dump(mode="json") for step in steps])
    else:
        print(*steps, sep="\n")
    if failures := rehearse(steps, devices):
        raise UsageError("\n".join([f"{len(failures)} of {len(steps)} jobs would fail.", *failures]))


def _print_results(finished: "list[list[Run]]", several: bool) -> None:
    from cvgl.experiments.run import in_table_order
    from cvgl.reporting import terminal
    from cvgl.reporting.boards import load_boards
    from cvgl.reporting.weather import tables_to_read

    if several:
        terminal.print_tables(tables_to_read(load_boards({run.folder for runs in finished for run in runs})))
    else:
        terminal.print_results([result for _, result in in_table_order(finished[0])])
