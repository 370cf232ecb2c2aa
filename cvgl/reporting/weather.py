"""Results under the ten weather conditions: their mean, and the table that papers print."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from cvgl.experiments.records import Record, Result
from cvgl.metrics.names import WEATHERS
from cvgl.reporting.leaderboard import Board
from cvgl.reporting.rows import Row, configuration
from cvgl.reporting.tables import Column, Table, board_table, filled, score_cell, where_rows_differ, words

MEAN = "weather:mean"
COLUMNS = [f"weather:{name}" for name in WEATHERS]


def with_weather_means(record: Record) -> Record:
    """A further result for each test that it has under all ten. That one has no predictions of its own."""
    tests: dict[tuple[Any, ...], dict[str | None, Result]] = defaultdict(dict)
    for result in record.results:
        if result.perturbation in COLUMNS:
            tests[_test_of(result), configuration(record, result)][result.perturbation] = result
    means = []
    for results in (list(found.values()) for found in tests.values() if len(found) == len(COLUMNS)):
        names = [name for name in results[0].metrics if all(name in result.metrics for result in results)]
        metrics = {name: fmean(result.metrics[name] for result in results) for name in names}
        means.append(results[0].model_copy(update={"perturbation": MEAN, "metrics": metrics, "intervals": {}}))
    return record.model_copy(update={"results": record.results + means}) if means else record


def tables_to_read(boards: Sequence[Board]) -> list[Table]:
    """A table for each board, except that a test's weather conditions stand side by side."""
    tables, tests = [], defaultdict(dict)  # type: ignore[var-annotated]
    for board in boards:
        if board.like and board.like.perturbation in (*COLUMNS, MEAN):
            tests[_test_of(board.like)][board.like.perturbation] = board
        else:
            tables.append(board_table(board))
    for found in tests.values():
        shown = {name.partition(":")[2]: found[name] for name in (*COLUMNS, MEAN) if name in found}
        metrics = list(shown.values())[-1].metrics
        tables += [_side_by_side(shown, metric) for metric in metrics if metric in (metrics[0], "AP")]
    return tables


def _side_by_side(boards: dict[str, Board], metric: str) -> Table:
    rows: dict[str, Row] = {row.key: row for board in reversed(boards.values()) for row in board.rows}
    columns = [words("Method", (row.name for row in rows.values()))]
    for name, board in boards.items():
        row_of = {row.key: row for row in board.rows}
        columns.append(Column(name, [score_cell(row_of.get(key), metric, board.best) for key in rows]))
    columns += [words("Backbone", (row.backbone for row in rows.values())), *where_rows_differ(list(rows.values()))]
    columns.append(words("Notes", ("; ".join(row.notes) for row in rows.values())))
    return Table(board.title.replace(f"weather:{name}", f"{metric} by weather"), filled(columns), [])


def _test_of(result: Result) -> tuple[Any, ...]:
    return *result.model_copy(update={"perturbation": None}).conditions, result.transfer
