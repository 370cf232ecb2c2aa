from typing import Annotated

from typer import Option, Typer

from cvgl import registry
from cvgl.cli.shared import AsJson, Root, Set, print_json
from cvgl.utils.errors import UsageError

app = Typer(no_args_is_help=True, help="Inspect a dataset.")


@app.command()
def check(
    dataset: Annotated[str, Option()], root: Root = None, assignments: Set = None, as_json: AsJson = False
) -> None:
    """Count a dataset's tasks, open every file, and list all problems."""
    from cvgl.datasets.check import check
    from cvgl.reporting.terminal import print_table
    from cvgl.utils.yaml import parse_assignments

    found = check(registry.dataset_class(dataset)(root, **parse_assignments(assignments or [])))
    if as_json:
        print_json(found)
    else:
        rows = [[t["task"], t["subset"] or "", f"{t['queries']:,}", f"{t['gallery']:,}"] for t in found["tasks"]]
        print_table(f"{found['train']:,} training samples", ["Task", "Subset", "Queries", "Gallery"], rows)
        print("\n".join(f"- {problem}" for problem in found["problems"]) or "No problems.")
    if not found["usable"]:
        raise UsageError("Some of these problems would stop `cvgl bench`. Mend them, and check again.")
