"""Tables on standard output."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from cvgl.experiments.records import Result
from cvgl.metrics.names import headlines
from cvgl.reporting.tables import Column, Table

NUMBER = re.compile(r"[-+]?\d[\d.,]*( \S+ [-+]?[\d.]+)?\??|")
DROPPED_WHEN_NARROW = (
    "Parameters (M)", "Images/s", "Supervision", "Seeds", "R@1%", "R@10", "Backbone", "Trained on", "R@5", "SDM@1",
    "acc@3px", "95 % interval",
)  # fmt: skip


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Cells are text, never markup. Numbers are never cut or wrapped."""
    cells = [[Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    numeric = [all(NUMBER.fullmatch(row[n].plain) for row in cells) for n in range(len(header))]
    table = rich_table.Table(
        *(
            rich_table.Column(Text(name), justify="right" if number else "left", no_wrap=number, overflow="fold")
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


def print_tables(tables: Iterable[Table]) -> None:
    for table in tables:
        columns = table.columns
        for name in DROPPED_WHEN_NARROW:
            widths = [max(len(column.heading), *(len(cell.text) for cell in column.cells)) + 3 for column in columns]
            if sum(widths) > _console().width:
                columns = [column for column in columns if column.heading != name or _tells_rows_apart(column)]
        cells = [[Text(cell.text, "bold" if cell.best else "") for cell in column.cells] for column in columns]
        print_table(table.title, [column.heading for column in columns], zip(*cells, strict=True))


def _tells_rows_apart(column: Column) -> bool:
    return column.name in ("Backbone", "Trained on") and len({cell.text for cell in column.cells} - {""}) > 1


def print_results(results: Sequence[Result]) -> None:
    first = results[0]
    metrics = headlines(first.kind, (name for result in results for name in result.metrics))
    rows = [[r.label, *(f"{r.metrics[name]:.2f}" if name in r.metrics else "" for name in metrics)] for r in results]
    method = f"{first.method} with {first.rerank}" if first.rerank else first.method
    print_table(f"{method} on {first.dataset} ({first.remarks})", ["Task", *metrics], rows)


def _console() -> Console:
    console = Console()
    return console if console.is_terminal else Console(width=200)
