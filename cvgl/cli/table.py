from pathlib import Path
from typing import Annotated

from typer import Option

from cvgl.cli.shared import Datasets, Methods, Protocols, Published, Runs, Split, Tasks, run_folders
from cvgl.utils.console import say


def table(
    runs: Runs = None,
    output: Annotated[list[Path] | None, Option(help="A .tex, .md, .csv or .html file; repeatable.")] = None,
    metric: Annotated[list[str] | None, Option(help="By default R@1 and AP; repeatable.")] = None,
    column: Annotated[list[str] | None, Option(help="parameters, flops, dimensions or speed; repeatable.")] = None,
    hide: Annotated[list[str] | None, Option(help="A column to leave out, by its heading; repeatable.")] = None,
    dataset: Datasets = None,
    task: Tasks = None,
    method: Methods = None,
    protocol: Protocols = None,
    split: Split = None,
    perturbed: Annotated[bool, Option("--perturbed", help="Also show perturbed tests.")] = False,
    published: Published = False,
) -> None:
    """One table for a paper: methods down, tasks across."""
    from cvgl.reporting.boards import Selection, load_boards
    from cvgl.reporting.formats import writer
    from cvgl.reporting.paper import paper_table
    from cvgl.reporting.terminal import print_tables

    writers = {path: writer(path, fragment=True) for path in output or []}
    selection = Selection(dataset, task, method, protocol, split, perturbed)
    boards = load_boards(run_folders(runs, False), published, selection)
    found = paper_table(boards, metric or (), column or (), hide or ())
    for path, write in writers.items():
        write([found])
        say(f"Wrote {path}")
    if not writers:
        print_tables([found.compact()])
