from pathlib import Path
from typing import Annotated

from typer import Option

from cvgl.cli.shared import OwnMethod


def report(
    run: Path,
    root: Annotated[Path | None, Option(help="The dataset's folder, if it has moved.")] = None,
    method: OwnMethod = None,
    dataset: Annotated[str | None, Option(metavar="FILE.py:Class", help="The dataset, if it is your own.")] = None,
    node: Annotated[int, Option(min=0, help="WARG's node to show similarity maps of; 0 is the most salient.")] = 0,
    format: Annotated[list[str] | None, Option(help="Also save the figures as pdf or svg; repeatable.")] = None,
) -> None:
    """Write one offline page of figures about a run."""
    from cvgl.reporting.report import Request, write_report

    print(write_report(run, Request(root, method, dataset, node, format or ())))
