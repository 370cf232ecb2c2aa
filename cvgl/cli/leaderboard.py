from pathlib import Path
from typing import Annotated

from typer import Option

from cvgl.cli.shared import Published, Runs, run_folders
from cvgl.utils.console import say
from cvgl.utils.errors import UsageError


def leaderboard(
    runs: Runs = None,
    output: Annotated[list[Path] | None, Option(help="A .csv, .md, .tex or .html file; repeatable.")] = None,
    published: Published = False,
) -> None:
    """Rank the saved runs, like with like."""
    from cvgl.reporting.boards import load_boards
    from cvgl.reporting.formats import writer
    from cvgl.reporting.tables import board_table
    from cvgl.reporting.terminal import print_tables
    from cvgl.reporting.weather import tables_to_read

    writers = {path: writer(path) for path in output or []}
    boards = load_boards(run_folders(runs, published), published)
    if not boards:
        raise UsageError("No results were found. Run `cvgl bench` first, or name the folder that holds the runs.")
    for path, write in writers.items():
        write([board_table(board) for board in boards])
        say(f"Wrote {path}")
    if not writers:
        print_tables(tables_to_read(boards))
