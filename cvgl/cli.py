"""The command line. Commands import what they need when they run, so that the light ones start at once."""

import json
import os
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cvgl import __version__, registry
from cvgl.console import say, stderr
from cvgl.errors import UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
data_app = typer.Typer(no_args_is_help=True, help="Inspect a dataset.")
cache_app = typer.Typer(no_args_is_help=True, help="Manage the cache of embeddings and map indexes.")
app.add_typer(data_app, name="data")
app.add_typer(cache_app, name="cache")

AsJson = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Root = Annotated[Path | None, Option(help="The dataset's folder; by default $CVGL_DATA/<dataset>.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change an option; repeatable.")]
PROTOCOL_HELP = "full, or no-distractors to drop gallery places that no query shows."


def main() -> None:
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then takes huge pages, and faults less
    try:
        app(prog_name="cvgl")
    except (UsageError, OSError) as error:
        stderr.quiet = False
        say(f"Error: {error}", "red")
        sys.exit(2)


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    """Benchmark cross-view geo-localization: where was this drone or rover photo taken?"""
    if version:
        print(__version__)


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


@app.command()
def bench(
    method: Annotated[str | None, Option(help="See `cvgl list`.")] = None,
    dataset: Annotated[str | None, Option(help="See `cvgl list`.")] = None,
    suite: Annotated[str | None, Option(help="A shipped suite's name, or a YAML file.")] = None,
    root: Root = None,
    preset: Annotated[str | None, Option(help="paper, or quick (the default on demo datasets).")] = None,
    checkpoint: Annotated[Path | None, Option(help="Only evaluate these weights.")] = None,
    init: Annotated[Path | None, Option(help="Start training from these weights.")] = None,
    assignments: Set = None,
    protocol: Annotated[str | None, Option(help=PROTOCOL_HELP)] = None,
    split: Annotated[str | None, Option(help="test, or val for tuning.")] = None,
    perturb: Annotated[str | None, Option(metavar="NAME:AMOUNT", help="Degrade test images, as in blur:7.")] = None,
    precision: Annotated[str | None, Option(help="auto, fp32, bf16 or fp16.")] = None,
    seed: Annotated[list[int] | None, Option(help="0 by default; repeatable.")] = None,
    out: Annotated[Path, Option(help="The folder of runs.")] = Path("runs"),
    devices: Annotated[int, Option(min=1, help="GPUs, or CPU processes, on each node.")] = 1,
    nodes: Annotated[int, Option(min=1)] = 1,
    output: Annotated[list[Path] | None, Option(help="Also write the leaderboard here; repeatable.")] = None,
    wandb: Annotated[bool, Option("--wandb", help="Log to Weights & Biases too.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and list the work, and do none.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train a method, evaluate it, save the run and refresh the leaderboard. Run it again to resume."""
    arguments = dict(locals())
    if not suite and not (method and dataset):
        raise UsageError("Give --method and --dataset, or --suite. Try: cvgl bench --suite demo")
    from cvgl import hardware, jobs, runner, suites
    from cvgl.options import parse_assignments
    from cvgl.reporting import formats, terminal

    given = {key: arguments[key] for key in jobs.Job.model_fields if arguments.get(key) is not None}
    options = parse_assignments(assignments or [])
    writers = [formats.writer(path) for path in output or []]
    if suite:
        steps = suites.load_suite(suite, given, options)
    else:
        steps = [suites.Step(job=jobs.Job.parse(given | {"options": options, "seed": n})) for n in seed or [0]]
        plan = jobs.resolve(steps[0].job)
    several = bool(suite) or len(steps) > 1
    if dry_run:
        _print_json([step.job.model_dump(mode="json") for step in steps]) if as_json else print(*steps, sep="\n")
        return
    with redirect_stdout(sys.stderr):
        hardware.launch(devices, nodes)
        results, failures = suites.run_suite(steps, out, wandb) if several else (runner.run_plan(plan, out, wandb), [])
    if results and hardware.rank() == 0:
        boards = formats.load_boards([out])
        for write in writers:
            write(boards)
        if as_json:
            _print_json(runner.as_json(results))
        elif several:
            terminal.print_boards(formats.load_boards({folder for folder, _ in results}))
        else:
            terminal.print_results([result for _, result in results])
        for folder in [] if several else dict.fromkeys(folder for folder, _ in results):
            say(f"Run: {folder}")
        say(f"Leaderboard: {out / formats.LEADERBOARD_FILE}")
    if failures:
        raise UsageError(
            "\n".join([f"{len(failures)} of {len(steps)} jobs failed; the same command retries them.", *failures])
        )


@app.command()
def leaderboard(
    runs: Annotated[list[Path] | None, Argument(help="Folders of runs to merge; by default runs.")] = None,
    output: Annotated[list[Path] | None, Option(help="A .csv, .md, .tex or .html file; repeatable.")] = None,
    published: Annotated[bool, Option("--published", help="Add the papers' numbers, marked as quoted.")] = False,
) -> None:
    """Rank the saved runs, like with like."""
    from cvgl.reporting import formats, terminal

    writers = [formats.writer(path) for path in output or []]
    boards = formats.load_boards(runs or ([Path("runs")] if Path("runs").exists() or not published else []), published)
    if not boards:
        raise UsageError("No results were found. Run `cvgl bench` first, or name the folder that holds the runs.")
    for path, write in zip(output or [], writers, strict=True):
        write(boards)
        say(f"Wrote {path}")
    if not output:
        terminal.print_boards(boards)


@app.command()
def score(
    file: Annotated[Path, Argument(help="An .npz of query_features, gallery_features, query_labels, gallery_labels.")],
    protocol: Annotated[str, Option(help=PROTOCOL_HELP)] = "full",
    as_json: AsJson = False,
) -> None:
    """Score anyone's features with the official metrics."""
    from cvgl.metrics.scoring import score_file
    from cvgl.reporting.terminal import print_table

    metrics = score_file(file, protocol)
    if as_json:
        _print_json({"metrics": metrics, "protocol": protocol})
    else:
        print_table(
            f"protocol {protocol}",
            ["Metric", "Value"],
            [[name, f"{value:.2f}"] for name, value in metrics.items()],
        )


@app.command()
def compare(
    run_a: Path,
    run_b: Path,
    metric: Annotated[str | None, Option(help="By default R@1, or mean_m for a rover.")] = None,
    as_json: AsJson = False,
) -> None:
    """The paired difference between two runs, and the queries on which they disagree."""
    from cvgl.reporting.compare import compare_runs, print_comparisons

    comparisons = compare_runs(run_a, run_b, metric)
    _print_json(comparisons) if as_json else print_comparisons(comparisons)


@app.command()
def report(
    run: Path,
    root: Annotated[Path | None, Option(help="The dataset's folder, if it has moved.")] = None,
    node: Annotated[int, Option(min=0, help="WARG's node to show similarity maps of; 0 is the most salient.")] = 0,
) -> None:
    """Write one offline page of figures about a run."""
    from cvgl.reporting.report import write_report

    print(write_report(run, root, node))


@app.command()
def locate(
    photos: list[Path],
    map: Annotated[Path, Option(help="A georeferenced image, such as a GeoTIFF.")],
    checkpoint: Annotated[Path | None, Option(help="A retrieval run's model.safetensors.")] = None,
    near: Annotated[str | None, Option(metavar="LAT,LON", help="Search only about this point.")] = None,
    radius: Annotated[float | None, Option(metavar="M", help="How far from --near, in metres.")] = None,
    tile_size: Annotated[list[float] | None, Option(metavar="M", help="A tile's side in metres; repeatable.")] = None,
    output: Annotated[list[Path] | None, Option(help="A .csv, .geojson or .png file; repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Find where drone photos were taken on your own map."""
    from cvgl.mapping import locator, outputs

    writers = [outputs.writer(path, inputs=[map, *photos]) for path in output or []]
    try:
        lat_lon = tuple(float(part) for part in near.split(",")) if near else None
    except ValueError:
        raise UsageError(f"--near takes LAT,LON in degrees, such as 46.84,-91.99; got '{near}'.") from None
    locations = locator.locate(
        photos, map, checkpoint=checkpoint, near=lat_lon, radius_m=radius, tile_sizes_m=tile_size
    )
    for write in writers:
        write(locations, map)
    _print_json([asdict(location) for location in locations]) if as_json else outputs.print_locations(locations)


@app.command("list")
def list_plugins(
    method: Annotated[str | None, Argument(help="A method, to see the options of its presets.")] = None,
) -> None:
    """List the methods, datasets and suites."""
    from cvgl.files import CONFIGS
    from cvgl.options import read_yaml
    from cvgl.reporting.terminal import print_table

    if method:
        cls = registry.method_class(method)
        paper, quick = (cls.recipe_class().parse(cls.preset_options(name)).model_dump() for name in ("paper", "quick"))
        rows = [[key, json.dumps(paper[key]), json.dumps(quick[key])] for key in paper]
        print_table(method, ["Option", "paper", "quick"], rows)
        return
    for group in ("method", "dataset"):
        print_table(
            "",
            [group.title(), ""],
            [[entry.name, registry.summary(entry)] for entry in registry.entries(group)],
        )
    files = sorted((CONFIGS / "suites").glob("*.yaml"))
    print_table("", ["Suite", ""], [[file.stem, read_yaml(file)["description"]] for file in files])


@data_app.command()
def check(
    dataset: Annotated[str, Option()], root: Root = None, assignments: Set = None, as_json: AsJson = False
) -> None:
    """Count a dataset's tasks, open every file, and list all problems."""
    from cvgl.datasets.check import check
    from cvgl.options import parse_assignments
    from cvgl.reporting.terminal import print_table

    found = check(registry.dataset_class(dataset)(root, **parse_assignments(assignments or [])))
    if as_json:
        _print_json(found)
    else:
        rows = [[t["task"], t["subset"] or "", f"{t['queries']:,}", f"{t['gallery']:,}"] for t in found["tasks"]]
        print_table(f"{found['train']:,} training samples", ["Task", "Subset", "Queries", "Gallery"], rows)
        print(
            *(f"- {problem}" for problem in found["problems"]) if found["problems"] else ["No problems."],
            sep="\n",
        )
    if not found["usable"]:
        raise UsageError("Some of these problems would stop `cvgl bench`. Mend them, and check again.")


@cache_app.command()
def info() -> None:
    """Show where the cache is and how much it holds."""
    from cvgl.cache import limit_bytes
    from cvgl.files import cache_dir

    size = sum(path.stat().st_size for path in cache_dir().rglob("*") if path.is_file())
    print(f"{cache_dir()}: {size / 1e9:.2f} GB; embeddings are limited to {limit_bytes() / 1e9:g} GB")


@cache_app.command()
def clear() -> None:
    """Delete cached embeddings, file hashes and map indexes."""
    from cvgl.cache import clear

    clear()
    say("The cache is cleared.")
