from pathlib import Path
from typing import Annotated

from typer import Option


def report(
    run: Path,
    root: Annotated[Path | None, Option(help="The dataset's folder, if it has moved.")] = None,
    node: Annotated[int, Option(min=0, help="WARG's node to show similarity maps of; 0 is the most salient.")] = 0,
) -> None:
    """Write one offline page of figures about a run."""
    from cvgl.reporting.report import write_report

    print(write_report(run, root, node))
