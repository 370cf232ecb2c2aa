"""Records become boards: one for each set of conditions, with a row for each thing that could be run again."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cvgl.experiments.records import Record, Result
from cvgl.metrics.names import headlines, lower_is_better
from cvgl.reporting.rows import Row, Scored, configuration, measured_row, tell_apart


@dataclass
class Board:
    dataset: str
    task: str
    subset: str | None
    kind: str
    rows: list[Row]
    like: Result | None = None  # any one of its results, for their conditions; None if they are quoted

    def __post_init__(self) -> None:
        self.metrics = headlines(self.kind, (name for row in self.rows for name in row.metrics))
        first = self.metrics[0]
        sign = 1 if lower_is_better(first) else -1
        self.rows.sort(key=lambda row: (first not in row.metrics, sign * row.metrics.get(first, 0)))

    @property
    def title(self) -> str:
        name = " ".join(filter(None, (self.dataset, self.task, self.subset)))
        if self.like is None:
            return f"{name} (quoted from papers, not measured)"
        return f"{name} ({self.like.remarks}, data {self.like.data_fingerprint[:6]})"

    @property
    def quoted(self) -> bool:
        return self.like is None

    @cached_property
    def best(self) -> dict[str, float]:
        """Quoted rows mix protocols, so none of them is called best."""
        scores: dict[str, list[float]] = defaultdict(list)
        for row in [] if self.quoted else self.rows:
            for metric, value in row.metrics.items():
                scores[metric].append(value)
        return {metric: min(values) if lower_is_better(metric) else max(values) for metric, values in scores.items()}


def measured_boards(records: Iterable[Record]) -> list[Board]:
    found: dict[tuple[Any, ...], dict[str, list[Scored]]] = defaultdict(lambda: defaultdict(list))
    for record in sorted(records, key=lambda record: record.created):
        for result in record.results:
            found[*result.conditions, result.transfer][configuration(record, result)].append(Scored(record, result))
    boards = []
    for conditions in sorted(found, key=lambda parts: [str(part or "") for part in parts]):
        groups = found[conditions].values()
        like = max((result for group in groups for _, result in group), key=lambda result: result.complete)
        rows = [measured_row(group) for group in groups]
        tell_apart(rows)
        boards.append(Board(like.dataset, like.task, like.subset, like.kind, rows, like))
    return boards
