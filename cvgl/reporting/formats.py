"""Boards as CSV, Markdown, LaTeX and HTML. In each, whatever users named stays text."""

import csv
import html
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cvgl.errors import unknown
from cvgl.files import StrPath, write_text
from cvgl.records import find_records
from cvgl.reporting.leaderboard import Board, measured_boards
from cvgl.reporting.published import published_boards

LEADERBOARD_FILE = "leaderboard.csv"
DOUBT_MARK = "?"
LEGEND = (
    "Scores are percentages, or metres where a name ends in _m. \N{PLUS-MINUS SIGN} is the standard deviation over "
    "seeds. The 95 % interval is the first metric's, by resampling places, stops or stretches of a traverse."
)


def load_boards(folders: Iterable[StrPath], published: bool = False) -> list[Board]:
    return measured_boards(find_records(folders)) + (published_boards() if published else [])


def refresh_leaderboard(out: Path) -> None:
    from filelock import FileLock

    with FileLock(out / ".lock"):  # or a slower process could overwrite it with an older view
        write_text(out / LEADERBOARD_FILE, to_csv(load_boards([out])))


@dataclass(frozen=True)
class Cell:
    text: str
    number: float | None = None  # to sort by
    best: bool = False


def columns(board: Board) -> dict[str, list[Cell]]:
    """What every table shows. Columns with nothing in them are left out."""
    rows = board.rows

    def words(values: Iterable[str]) -> list[Cell]:
        return [Cell(value) for value in values]

    def numbers(values: Iterable[float | None], template: str) -> list[Cell]:
        return [Cell(template.format(value), value) if value else Cell("") for value in values]

    table = {
        "Method": words(row.method for row in rows),
        "Source" if board.quoted else "Recipe": words(r.variant for r in rows),
    }
    for metric in board.metrics:
        table[metric] = []
        for row in rows:
            text = f"{row.metrics[metric]:.2f}" if metric in row.metrics else ""
            text += f" \N{PLUS-MINUS SIGN} {row.deviations[metric]:.2f}" if metric in row.deviations else ""
            text += DOUBT_MARK * (metric in row.doubtful)
            table[metric].append(Cell(text, row.metrics.get(metric), board.is_best(row, metric)))
        if metric == board.metrics[0]:
            bounds = [row.intervals.get(metric) for row in rows]
            table["95 % interval"] = [Cell("{:.2f} to {:.2f}".format(*b), b[0]) if b else Cell("") for b in bounds]
    table |= {
        "Seeds": numbers((len(row.seeds) for row in rows), "{}"),
        "Backbone": words(row.backbone for row in rows),
        "Parameters (M)": numbers(((row.parameters or 0) / 1e6 for row in rows), "{:.1f}"),
        "Images/s": numbers((row.images_per_s for row in rows), "{:.1f}"),
        "Supervision": words(row.supervision for row in rows),
        "Trained on": words(row.trained_on for row in rows),
        "Protocol": words(row.protocol * board.quoted for row in rows),  # a measured board's is in its title
        "Notes": words("; ".join(row.notes) for row in rows),
    }
    return {name: cells for name, cells in table.items() if any(cell.text for cell in cells)}


def is_numeric(cells: Sequence[Cell]) -> bool:
    return any(cell.number is not None for cell in cells)


def csv_text(rows: Sequence[dict[str, Any]], first_columns: Sequence[str] = ()) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    writer = csv.DictWriter(
        buffer, dict.fromkeys([*first_columns, *(name for row in rows for name in row)]), lineterminator="\n"
    )
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {k: f"'{v}" if isinstance(v, str) and re.match(r"\s*[=+\-@]|[\t\r]", v) else v for k, v in row.items()}
        )
    return buffer.getvalue()


def to_csv(boards: Sequence[Board]) -> str:
    lines = []
    for board in boards:
        for rank, row in enumerate(board.rows, 1):
            line: dict[str, Any] = {"method": row.method, "recipe": row.variant, "protocol": row.protocol}
            line |= {"origin": "quoted"} if board.quoted else {"origin": "measured", "rank": rank}
            line |= {"dataset": board.dataset, "task": board.task, "subset": board.subset}
            for name in ("split", "search_radius_m", "perturbation", "transfer", "data_fingerprint"):
                line[name] = getattr(board.like, name, None)
            for name in ("complete", "backbone", "parameters", "supervision", "trained_on", "hardware"):
                line[name] = getattr(row, name)
            line |= {"seeds": " ".join(map(str, row.seeds)), "notes": "; ".join(row.notes)}
            scores: dict[str, float | None] = {"images_per_s": row.images_per_s, **row.metrics}
            scores |= {f"{name}_sd": value for name, value in row.deviations.items()}
            for name in board.metrics:
                if name in row.intervals:
                    scores[f"{name}_low"], scores[f"{name}_high"] = row.intervals[name]
            lines.append(line | {name: value and round(value, 4) for name, value in scores.items()})
    leading = ["dataset", "task", "subset", "protocol", "rank", "method", "recipe"]
    return csv_text(lines, leading + [name for board in boards for name in board.metrics])


def to_markdown(boards: Sequence[Board]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", html.escape(" ".join(text.split()), quote=False))

    lines = []
    for board in boards:
        table = columns(board)
        rows = [map(escaped, table), ("--:" if is_numeric(cells) else "---" for cells in table.values())]
        rows += [
            (f"**{escaped(c.text)}**" if c.best else escaped(c.text) for c in row)
            for row in zip(*table.values(), strict=True)
        ]
        lines += [f"### {escaped(board.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join([*lines, escaped(legend(boards)), ""])


LATEX_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "\N{PLUS-MINUS SIGN}": r"$\pm$",
}


def to_latex(boards: Sequence[Board]) -> str:
    """A document that compiles as it is. Each table can be pasted into a paper that loads booktabs and graphicx."""

    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX_ESCAPES))

    lines = [
        r"\documentclass{article}",
        r"\usepackage[landscape,margin=15mm]{geometry}",
        r"\usepackage{booktabs,graphicx}",
    ]
    lines += [r"\begin{document}", r"\noindent " + escaped(legend(boards))]
    for number, board in enumerate(boards, 1):
        table, caption = columns(board), f"{board.title}."
        for name in ("Seeds", "Backbone", "Supervision", "Trained on", "Notes"):  # a page is narrow
            if len(shared := {cell.text for cell in table.get(name, ())}) == 1:
                caption += f" {name}: {shared.pop()}."
                del table[name]
        alignment = "".join(
            "p{7cm}" if n == "Notes" and board.quoted else "r" if is_numeric(c) else "l" for n, c in table.items()
        )
        rows = [
            " & ".join(rf"\textbf{{{escaped(c.text)}}}" if c.best else escaped(c.text) for c in row) + r" \\"
            for row in zip(*table.values(), strict=True)
        ]
        lines += ["", r"\begin{table}[!ht]", r"\centering", rf"\caption{{{escaped(caption)}}}"]
        lines += [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
        ]
        lines += [r"\toprule", " & ".join(map(escaped, table)) + r" \\", r"\midrule", *rows, r"\bottomrule"]
        lines += [r"\end{tabular}}", r"\end{table}"] + [r"\clearpage"] * (number % 12 == 0)  # LaTeX holds few floats
    return "\n".join([*lines, r"\end{document}", ""])


def to_html(boards: Sequence[Board]) -> str:
    return render("leaderboard.html", boards=[(board, columns(board)) for board in boards], legend=legend(boards))


def legend(boards: Sequence[Board]) -> str:
    return LEGEND + f" {DOUBT_MARK} marks a doubtful quoted number." * any(board.quoted for board in boards)


def render(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("cvgl.reporting"), autoescape=True, trim_blocks=True)
    return environment.get_template(template).render(is_numeric=is_numeric, **values)


FORMATS = {".csv": to_csv, ".md": to_markdown, ".tex": to_latex, ".html": to_html}


def writer(path: Path) -> Callable[[Sequence[Board]], None]:
    """Refuses an unknown format now, before any work."""
    if path.suffix.lower() not in FORMATS:
        raise unknown("leaderboard format", path.suffix, FORMATS)
    return lambda boards: write_text(path, FORMATS[path.suffix.lower()](boards))
