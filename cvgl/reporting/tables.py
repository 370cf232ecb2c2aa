"""A table as every output format receives it, and a board as one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cvgl.reporting.leaderboard import Board
from cvgl.reporting.rows import Row

DOUBT_MARK = "?"
TICK = "\N{CHECK MARK}"
UNITS = "Scores are percentages, or metres where a name ends in _m."
SEEDS = "\N{PLUS-MINUS SIGN} is the standard deviation over seeds."
INTERVAL = "The 95 % interval is the first metric's, by resampling places, stops or stretches of a traverse."
DOUBT = f"{DOUBT_MARK} marks a doubtful quoted number."


@dataclass(frozen=True)
class Cell:
    text: str
    number: float | None = None  # to sort by
    best: bool = False
    deviation: float | None = None


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[Cell]
    group: str = ""  # a heading over neighbouring columns
    constant_in_caption: bool = False  # where space is short, and all its cells are alike
    measured: int | None = None  # how many of its cells are of measured rows, if quoted ones follow

    @property
    def numeric(self) -> bool:
        return any(cell.number is not None for cell in self.cells)

    @property
    def heading(self) -> str:
        return f"{self.group} {self.name}".strip()


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    lines: list[dict[str, Any]]  # its rows for programs to read, with more than is shown
    legend: list[str] = field(default_factory=list)
    quoted_from: int | None = None  # the first row whose numbers are quoted from papers

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    def compact(self) -> "Table":
        """With the columns that say one thing moved into the title."""
        title, columns = self.title.rstrip(".") + ".", []
        for column in self.columns:
            measured = column.cells[: column.measured]
            quoted_too = any(cell.text for cell in column.cells[len(measured) :])
            if column.constant_in_caption and len({cell.text for cell in measured}) == 1 and not quoted_too:
                title += f" {column.name}: {column.cells[0].text}."
            else:
                columns.append(column)
        return Table(title, columns, self.lines, self.legend, self.quoted_from)


def legend_of(tables: Iterable[Table]) -> str:
    return " ".join(dict.fromkeys(sentence for table in tables for sentence in table.legend))


def words(name: str, texts: Iterable[str], constant_in_caption: bool = False) -> Column:
    return Column(name, [Cell(text) for text in texts], constant_in_caption=constant_in_caption)


def numbers(name: str, values: Iterable[float | None], template: str, constant_in_caption: bool = False) -> Column:
    cells = [Cell(template.format(value), value) if value else Cell("") for value in values]
    return Column(name, cells, constant_in_caption=constant_in_caption)


def score_cell(row: Row | None, metric: str, best: Mapping[str, float]) -> Cell:
    if row is None or metric not in row.metrics:
        return Cell("")
    text = f"{row.metrics[metric]:.2f}"
    if metric in row.deviations:
        text += f" \N{PLUS-MINUS SIGN} {row.deviations[metric]:.2f}"
    if metric in row.doubtful:
        text += DOUBT_MARK
    return Cell(text, row.metrics[metric], row.metrics[metric] == best.get(metric), row.deviations.get(metric))


def where_rows_differ(rows: Sequence[Row]) -> list[Column]:
    """Conditions that can make a comparison unfair."""
    columns = [words("Input (px)", (row.input_px for row in rows)), words("Test-time", (row.test_time for row in rows))]
    differing = [column for column in columns if len({cell.text for cell in column.cells} - {""}) > 1]
    return [*differing, words("Re-ranking", (row.rerank for row in rows))]


def filled(columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if any(cell.text for cell in column.cells)]


def board_table(board: Board) -> Table:
    rows, (first, *other_metrics) = board.rows, board.metrics
    bounds = [row.intervals.get(first) for row in rows]
    columns = [
        words("Method", (row.method for row in rows)),
        words("Source" if board.quoted else "Recipe", (row.variant for row in rows)),
        Column(first, [score_cell(row, first, board.best) for row in rows]),
        Column("95 % interval", [Cell("{:.2f} to {:.2f}".format(*b), b[0]) if b else Cell("") for b in bounds]),
        *(Column(metric, [score_cell(row, metric, board.best) for row in rows]) for metric in other_metrics),
        numbers("Seeds", (len(row.seeds) for row in rows), "{}", True),
        words("Backbone", (row.backbone for row in rows), True),
        *where_rows_differ(rows),
        numbers("Parameters (M)", ((row.parameters or 0) / 1e6 for row in rows), "{:.1f}"),
        numbers("Images/s", (row.images_per_s for row in rows), "{:.1f}"),
        words("Supervision", (row.supervision for row in rows), True),
        words("Trained on", (row.trained_on for row in rows), True),
        words("Protocol", (row.protocol if board.quoted else "" for row in rows)),  # or else it is in the title
        words("Notes", ("; ".join(row.notes) for row in rows), True),
    ]
    lines = [_line(board, row, rank) for rank, row in enumerate(rows, 1)]
    legend = [UNITS, SEEDS, INTERVAL] + ([DOUBT] if board.quoted else [])
    return Table(board.title, filled(columns), lines, legend, 0 if board.quoted else None)


def _line(board: Board, row: Row, rank: int) -> dict[str, Any]:
    line: dict[str, Any] = {"dataset": board.dataset, "task": board.task, "subset": board.subset}
    line |= {"protocol": row.protocol, "rank": None if board.quoted else rank}
    line |= {"method": row.method, "recipe": row.variant}
    line |= {name: row.metrics.get(name) for name in board.metrics}
    line["origin"] = "quoted" if board.quoted else "measured"
    for name in ("split", "search_radius_m", "perturbation", "transfer", "data_fingerprint"):
        line[name] = getattr(board.like, name, None)
    for name in ("complete", "backbone", "parameters", "supervision", "trained_on", "hardware"):
        line[name] = getattr(row, name)
    for name in ("code", "precision", "input_px", "test_time", "rerank", "gflops", "dimensions"):
        line[name] = getattr(row, name)
    line |= {"seeds": " ".join(map(str, row.seeds)), "notes": "; ".join(row.notes), "images_per_s": row.images_per_s}
    line |= row.metrics | {f"{name}_sd": value for name, value in row.deviations.items()}
    for name in board.metrics:
        if name in row.intervals:
            line[f"{name}_low"], line[f"{name}_high"] = row.intervals[name]
    return {name: round(value, 4) if isinstance(value, float) else value for name, value in line.items()}
