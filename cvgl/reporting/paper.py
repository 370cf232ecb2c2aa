"""One table in the shape that papers print: methods down, and tasks or heights across."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cvgl.metrics.names import amount_order
from cvgl.reporting import tables
from cvgl.reporting.leaderboard import Board
from cvgl.reporting.rows import Row, brief
from cvgl.reporting.tables import TICK, Cell, Column, Table, filled, score_cell, words
from cvgl.utils.errors import UsageError, unknown

USUAL_METRICS = {"retrieval": ("R@1", "AP"), "rover": ("mean_m", "median_m"), "locate": ("MA@50m", "placed")}
EXTRA_COLUMNS: dict[str, tuple[str, Callable[[Row], float | None], str]] = {
    "parameters": ("Params (M)", lambda row: (row.parameters or 0) / 1e6, "{:.1f}"),
    "flops": ("GFLOPs", lambda row: row.gflops, "{:.2f}"),
    "dimensions": ("Dim.", lambda row: row.dimensions, "{}"),
    "speed": ("Images/s", lambda row: row.images_per_s, "{:.1f}"),
}
TASKS = {"d2s": "drone to satellite", "s2d": "satellite to drone"}
SHOWN_ELSEWHERE = ("image_size", "view_sizes", "test_size", "test_rotations", "test_mirror")


@dataclass
class Line:
    """One configuration, with its row in each of the table's boards."""

    rows: dict[int, Row] = field(default_factory=dict)

    @property
    def row(self) -> Row:
        return next(iter(self.rows.values()))

    def text(self, describe: Callable[[Row], str]) -> str:
        return " / ".join(dict.fromkeys(filter(None, map(describe, self.rows.values()))))


def paper_table(
    boards: Sequence[Board], metrics: Sequence[str] = (), extras: Sequence[str] = (), hidden: Sequence[str] = ()
) -> Table:
    """Quoted boards add rows below the measured ones, under the tasks that those have."""
    measured = sorted((board for board in boards if not board.quoted), key=_reading_order)
    if not measured:
        raise UsageError("No results fit. `cvgl leaderboard` shows what there is; check --dataset, --task and --split.")
    offered = dict.fromkeys(name for board in measured for row in board.rows for name in row.metrics)
    for kind, names, known in (("metric", metrics, offered), ("column", extras, EXTRA_COLUMNS)):
        for name in set(names) - set(known):
            raise unknown(kind, name, known)
    lines, quoted = _lines(measured), _quoted_lines(measured, [board for board in boards if board.quoted])
    title, groups = _headings(measured)
    columns = _described(lines, quoted)
    for name in extras:
        heading, value, template = EXTRA_COLUMNS[name]
        columns.append(tables.numbers(heading, (value(line.row) for line in lines + quoted), template))
    for n, (board, group) in enumerate(zip(measured, groups, strict=True)):
        for metric in metrics or USUAL_METRICS.get(board.kind, board.metrics[:2]):
            cells = [score_cell(line.rows.get(n), metric, board.best) for line in lines]
            columns.append(Column(metric, cells + [score_cell(line.rows.get(n), metric, {}) for line in quoted], group))
    columns.append(words("Notes", [_notes(line) for line in lines] + [_source(line) for line in quoted], True))
    columns = filled(columns)
    for name in set(hidden) - {column.name for column in columns}:
        raise unknown("column to hide", name, (column.name for column in columns))
    differing = [c.name for c in columns if c.name in hidden and len({cell.text for cell in c.cells}) > 1]
    columns = [column for column in columns if column.name not in hidden]
    legend = [f"The best score{' that is not quoted' if quoted else ''} is in bold."]
    legend += [f"Rows also differ in: {', '.join(differing)}."] * bool(differing)
    legend += [f"{task}: {TASKS[task]}." for task in dict.fromkeys(board.task for board in measured) if task in TASKS]
    for sign, sentence in (("\N{PLUS-MINUS SIGN}", tables.SEEDS), (tables.DOUBT_MARK, tables.DOUBT)):
        legend += [sentence] * any(sign in cell.text for column in columns if column.numeric for cell in column.cells)
    return Table(title, columns, _plain_lines(columns, len(lines)), legend, len(lines) if quoted else None)


def _reading_order(board: Board) -> tuple[Any, ...]:
    assert board.like is not None
    kind, _, amount = (board.like.perturbation or "").partition(":")
    return board.dataset, board.task, board.subset or "", board.like.protocol, kind, amount_order(amount)


def _lines(boards: Sequence[Board]) -> list[Line]:
    """A configuration that is trained anew for each dataset or height still makes one line."""
    lines: dict[tuple[Any, ...], Line] = {}
    for n, board in enumerate(boards):
        looks = [_look(row, board) for row in board.rows]
        counts = Counter(looks)
        for row, look in zip(board.rows, looks, strict=True):
            lines.setdefault((*look, row.key if counts[look] > 1 else None), Line()).rows[n] = row
    first_seen = list(dict.fromkeys(line.row.method for line in lines.values()))
    # Methods go from the weakest to the strongest, and a method's variants from the fewest switches to the most.
    return sorted(lines.values(), key=lambda line: (-first_seen.index(line.row.method), _switches_on(line.row)))


def _look(row: Row, board: Board) -> tuple[Any, ...]:
    precisions = (row.precision, row.training_precision)
    return row.method, row.code, row.variant, row.backbone, row.rerank, precisions, _training(row, board.dataset)


def _training(row: Row, dataset: str) -> str:
    *earlier, last = row.trained_on.split(" + ")
    name, _, subset = last.partition("/")
    return " + ".join([*earlier, "same data" if name == dataset and subset != "joint" else last])


def _switches_on(row: Row) -> tuple[bool, int]:
    return bool(row.rerank), sum(value is True for value in row.options.values())


def _quoted_lines(measured: Sequence[Board], quoted: Sequence[Board]) -> list[Line]:
    by_task = {(board.dataset, board.task, board.subset): board for board in quoted}
    lines: dict[tuple[str, str], Line] = {}
    for n, board in enumerate(measured):
        as_published = board.like and board.like.split == "test" and not board.like.perturbation
        if as_published and (same := by_task.get((board.dataset, board.task, board.subset))):
            for row in reversed(same.rows):
                lines.setdefault((row.method, row.variant), Line()).rows[n] = row
    return list(lines.values())


def _headings(boards: Sequence[Board]) -> tuple[str, list[str]]:
    """What all boards share makes the title, and what they do not, their headings."""
    facts = [_facts(board) for board in boards]
    differing = [name for name in facts[0] if len({each[name] for each in facts}) > 1]
    if "task" not in differing and "subset" not in differing:
        differing.insert(0, "task")
    names = [name for name in facts[0] if name in differing]
    groups = [" ".join(filter(None, (each[name] for name in names))) for each in facts]
    counts = Counter(groups)
    for n, board in enumerate(boards):
        if counts[groups[n]] > 1 and board.like:
            groups[n] += f" (data {board.like.data_fingerprint[:6]})"
    shared = [value for name, value in facts[0].items() if name not in differing and value]
    return f"Results on {', '.join(shared)}" if shared else "Results", groups


def _facts(board: Board) -> dict[str, str]:
    like = board.like
    assert like is not None
    return {
        "dataset": board.dataset,
        "task": board.task,
        "subset": board.subset or "",
        "protocol": f"radius {like.search_radius_m:g} m" if like.search_radius_m else f"protocol {like.protocol}",
        "split": "validation split" if like.split == "val" else "",
        "perturbation": like.perturbation or "",
        "transfer": f"trained on {like.transfer}" if like.transfer else "",
        "complete": "" if like.complete else "INCOMPLETE DATA",
    }


def _described(lines: Sequence[Line], quoted: Sequence[Line]) -> list[Column]:
    """The method, its switches, and all else that could make two lines unfair to compare."""

    def column(name: str, describe: Callable[[Row], str], quotable: bool = False) -> Column:
        texts = [line.text(describe) for line in lines] + [line.text(describe) if quotable else "" for line in quoted]
        return Column(name, [Cell(text) for text in texts], constant_in_caption=name != "Method", measured=len(lines))

    changed = dict.fromkeys(name for line in lines for name in line.row.changes if name not in SHOWN_ELSEWHERE)
    return [
        column("Method", lambda row: row.method, quotable=True),
        *(column(name, lambda row, name=name: _option(row, name)) for name in changed),  # type: ignore[misc]
        column("Preset", lambda row: row.preset),
        column("Backbone", lambda row: row.backbone, quotable=True),
        column("Input (px)", lambda row: row.input_px),
        column("Test-time", lambda row: row.test_time),
        column("Re-ranking", lambda row: row.rerank),
        column("Supervision", lambda row: row.supervision, quotable=True),
        column("Trained on", lambda row: row.trained_on.replace(f"/{row.subset}", "") or "nothing"),
        column("Seeds", lambda row: str(len(row.seeds))),
    ]


def _option(row: Row, name: str) -> str:
    if name not in row.options:
        return ""
    value = row.options[name]
    if isinstance(value, bool):
        return TICK if value else "-"
    return brief(value)


def _notes(line: Line) -> str:
    return "; ".join(dict.fromkeys(note for row in line.rows.values() for note in row.notes))


def _source(line: Line) -> str:
    return "; ".join(filter(None, (line.row.variant, line.row.protocol and f"protocol {line.row.protocol}")))


def _plain_lines(columns: Sequence[Column], measured: int) -> list[dict[str, Any]]:
    lines: list[dict[str, Any]] = [{} for _ in columns[0].cells]
    for column in columns:
        for line, cell in zip(lines, column.cells, strict=True):
            text = {TICK: "true", "-": "false"}.get(cell.text, cell.text)
            line[column.heading] = text if cell.number is None else round(cell.number, 4)
            if any(other.deviation is not None for other in column.cells):
                line[f"{column.heading} sd"] = cell.deviation and round(cell.deviation, 4)
    return [line | {"origin": "measured" if n < measured else "quoted"} for n, line in enumerate(lines)]
