"""Markdown, as GitHub shows it."""

import html
import re
from collections.abc import Sequence

from cvgl.reporting.tables import Cell, Table, legend_of


def render(tables: Sequence[Table]) -> str:
    lines = []
    for table in tables:
        rows = [[_shown(cell) for cell in row] for row in table.rows]
        if table.quoted_from:
            rows.insert(table.quoted_from, ["*Quoted from papers*"] + [""] * (len(table.columns) - 1))
        headings = [_escaped(column.heading) for column in table.columns]
        alignment = ["--:" if column.numeric else "---" for column in table.columns]
        lines += [f"### {_escaped(table.title)}", ""]
        lines += [f"| {' | '.join(row)} |" for row in (headings, alignment, *rows)] + [""]
    return "\n".join([*lines, _escaped(legend_of(tables)), ""])


def _shown(cell: Cell) -> str:
    return f"**{_escaped(cell.text)}**" if cell.best else _escaped(cell.text)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(" ".join(text.split()), quote=False))
