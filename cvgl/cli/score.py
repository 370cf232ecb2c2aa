from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cvgl.cli.shared import PROTOCOL_HELP, AsJson, Rerank, print_json


def score(
    file: Annotated[Path, Argument(help="An .npz or .mat file of features and labels.")],
    protocol: Annotated[str, Option(help=PROTOCOL_HELP)] = "full",
    rerank: Rerank = None,
    as_json: AsJson = False,
) -> None:
    """Score anyone's features with the official metrics."""
    from cvgl.evaluation import features
    from cvgl.reporting.terminal import print_table

    metrics = features.score(**features.read_features(file), protocol=protocol, rerank=rerank)
    if as_json:
        print_json({"metrics": metrics, "protocol": protocol})
    else:
        rows = [[name, f"{value:.2f}"] for name, value in metrics.items()]
        print_table(f"protocol {protocol}", ["Metric", "Value"], rows)
