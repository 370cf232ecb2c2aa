"""LaTeX tables, which need the packages booktabs and graphicx."""

from collections.abc import Sequence
from itertools import groupby

from cvgl.reporting.tables import TICK, Cell, Column, Table, legend_of

FLOATS_PER_PAGE_BREAK = 12  # LaTeX holds few at once
WRAPPED_FROM_CHARACTERS = 60
ONE_COLUMN_CHARACTERS = 60  # of a two-column paper
ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
    TICK: r"\cvgltick{}",
}
# amssymb's tick where the paper has loaded it.
TICK_COMMAND = r"\providecommand{\cvgltick}{\ensuremath{\ifdefined\checkmark\checkmark\else\surd\fi}}"


def render(tables: Sequence[Table]) -> str:
    """A document that compiles as it is."""
    lines = [r"\documentclass{article}", r"\usepackage[landscape,margin=15mm]{geometry}"]
    lines += [r"\usepackage{booktabs,graphicx}", TICK_COMMAND, r"\begin{document}"]
    lines.append(r"\noindent " + _escaped(legend_of(tables)))
    for number, table in enumerate(map(Table.compact, tables), 1):
        lines += ["", *_float(table, "table", "[!ht]", table.title)]
        if number % FLOATS_PER_PAGE_BREAK == 0:
            lines.append(r"\clearpage")
    return "\n".join([*lines, r"\end{document}", ""])


def render_fragment(tables: Sequence[Table]) -> str:
    """For a paper to \\input. Define \\cvgllabel first to give the table a label."""
    lines = ["% Needs \\usepackage{booktabs,graphicx}.", TICK_COMMAND]
    for table in map(Table.compact, tables):
        environment = "table*" if _width_in_characters(table) > ONE_COLUMN_CHARACTERS else "table"
        *body, end = _float(table, environment, "[t]", f"{table.title} {legend_of([table])}")
        lines += [*body, r"\ifdefined\cvgllabel\label{\cvgllabel}\fi", end]
    return "\n".join([*lines, ""])


def _width_in_characters(table: Table) -> int:
    return sum(2 + max(len(column.name), *(len(cell.text) for cell in column.cells)) for column in table.columns)


def _float(table: Table, environment: str, placement: str, caption: str) -> list[str]:
    rows = [" & ".join(map(_shown, row)) + r" \\" for row in table.rows]
    if table.quoted_from:
        heading = rf"\multicolumn{{{len(table.columns)}}}{{l}}{{\emph{{Quoted from papers}}}} \\"
        rows[table.quoted_from : table.quoted_from] = [r"\midrule", heading]
    return [
        rf"\begin{{{environment}}}{placement}",
        r"\centering",
        rf"\caption{{{_escaped(caption)}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join(map(_alignment, table.columns))}}}",
        r"\toprule",
        *_group_headings(table.columns),
        " & ".join(_escaped(column.name) for column in table.columns) + r" \\",
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
    ]


def _group_headings(columns: Sequence[Column]) -> list[str]:
    cells, rules, start = [], [], 1
    for group, members in groupby(column.group for column in columns):
        width = len(list(members))
        cells.append(rf"\multicolumn{{{width}}}{{c}}{{{_escaped(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    return [" & ".join(cells) + r" \\", " ".join(rules)] if rules else []


def _alignment(column: Column) -> str:
    if column.numeric:
        return "r"
    if {cell.text for cell in column.cells} <= {TICK, "", "-"}:
        return "c"
    return "p{7cm}" if max(len(cell.text) for cell in column.cells) > WRAPPED_FROM_CHARACTERS else "l"


def _shown(cell: Cell) -> str:
    return rf"\textbf{{{_escaped(cell.text)}}}" if cell.best else _escaped(cell.text)


def _escaped(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(ESCAPES))
