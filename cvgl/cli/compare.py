from pathlib import Path
from typing import Annotated

from typer import Option

from cvgl.cli.shared import AsJson, print_json


def compare(
    run_a: Path,
    run_b: Path,
    metric: Annotated[str | None, Option(help="By default R@1, or mean_m for a rover.")] = None,
    as_json: AsJson = False,
) -> None:
    """The paired difference between two runs, and the queries on which they disagree."""
    from cvgl.reporting.compare import compare_runs, print_comparisons

    comparisons = compare_runs(run_a, run_b, metric)
    print_json(comparisons) if as_json else print_comparisons(comparisons)
