"""Tables on standard output."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cvgl.records import Result
from cvgl.reporting.formats import columns
from cvgl.reporting.leaderboard import Board, headlines

NUMBER = re.compile(r"[-+]?\d[\d.,]*( \S+ [-+]?[\d.]+)?\??|")
DROPPED_WHEN_NARROW = (
    "Parameters (M)", "Images/s", "Supervision", "Seeds", "R@1%", "R@10", "Backbone", "Trained on", "R@5", "SDM@1",
    "acc@3px", "95 % interval",
)  # fmt: skip


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Cells are text, never markup. Numbers are never cut or wrapped."""
    cells = [[Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    numeric = [all(NUMBER.fullmatch(row[n].plain) for row in cells) for n in range(len(header))]
    table = Table(
        *(
            Column(Text(name), justify="right" if number else "left", no_wrap=number, overflow="fold")
            for name, number in zip(header, numeric, strict=True)
        ),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for row in cells:
        table.add_row(*row)
    console = _console()
    if title:
        console.print(Text(title, "bold"), soft_wrap=True)
    console.print(table, "")


def print_boards(boards: Iterable[Board]) -> None:
    for board in boards:
        table = columns(board)
        for name in DROPPED_WHEN_NARROW:
            width = sum(max(len(name), *(len(cell.text) for cell in cells)) + 3 for name, cells in table.items())
            if width > _console().width:
                table.pop(name, None)
        rows = zip(*table.values(), strict=True)
        print_table(board.title, list(table), [[Text(c.text, "bold" if c.best else "") for c in row] for row in rows])


def print_results(results: Sequence[Result]) -> None:
    first = results[0]
    metrics = headlines(name for result in results for name in result.metrics)
    rows = [[r.label, *(f"{r.metrics[name]:.2f}" if name in r.metrics else "" for name in metrics)] for r in results]
    print_table(f"{first.method} on {first.dataset} ({first.remarks})", ["Task", *metrics], rows)


def _console() -> Console:
    console = Console()
    return console if console.is_terminal else Console(width=200)
