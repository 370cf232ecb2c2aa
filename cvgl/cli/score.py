from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cvgl.cli.shared import PROTOCOL_HELP, AsJson, Rerank, Root, print_json
from cvgl.utils.console import say


def score(
    file: Annotated[Path, Argument(help="An .npz or .mat file of features and labels.")],
    protocol: Annotated[str, Option(help=PROTOCOL_HELP)] = "full",
    rerank: Rerank = None,
    dataset: Annotated[str | None, Option(help="The dataset that they are from, to check them against.")] = None,
    root: Root = None,
    task: Annotated[str | None, Option(help="Such as d2s; by default the one whose counts fit.")] = None,
    subset: Annotated[str | None, Option(help="Such as 150m.")] = None,
    split: Annotated[str, Option(help="test or val.")] = "test",
    name: Annotated[str | None, Option(help="Add them to the leaderboard under this name.")] = None,
    out: Annotated[Path, Option(help="The folder of runs.")] = Path("runs"),
    trained_on: Annotated[str | None, Option(help="The dataset that their model learned from, or nothing.")] = None,
    seed: Annotated[int | None, Option(help="Files of one name and different seeds are averaged.")] = None,
    ablation: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A switch for tables; repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score anyone's features with the official metrics, and with --name, rank them."""
    from cvgl.evaluation import features
    from cvgl.reporting.terminal import print_table

    arrays, more = features.read_features(file), {}
    if not (name or dataset or root):  # which needs no torch
        metrics = features.score(**features.without_paths(arrays), protocol=protocol, rerank=rerank)
    else:
        from cvgl.experiments import reported
        from cvgl.reporting.boards import LEADERBOARD_FILE, refresh_leaderboard
        from cvgl.utils.hashes import file_digest
        from cvgl.utils.yaml import parse_assignments

        origin = reported.Origin(dataset, root, task and task.lower(), subset, split)
        checked = reported.check_features(arrays, origin, protocol)
        if name:
            stated = {
                "name": name,
                "trained_on": trained_on,
                "seed": seed,
                "ablation": parse_assignments(ablation or []),
            }
            run = reported.run_features(checked, file_digest(file), protocol, rerank, out, **stated)  # type: ignore[arg-type]
            refresh_leaderboard(out)
            say(f"Run: {run.folder}\nLeaderboard: {out / LEADERBOARD_FILE}")
            metrics, more = run.results[0].metrics, {"run": str(run.folder)}
        else:
            metrics = reported.score_checked(checked, protocol, rerank)
    if as_json:
        print_json({"metrics": metrics, "protocol": protocol, **more})
    else:
        rows = [[metric, f"{value:.2f}"] for metric, value in metrics.items()]
        print_table(f"protocol {protocol}", ["Metric", "Value"], rows)
