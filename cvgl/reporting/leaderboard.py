"""Records become boards: one for each set of conditions, with a row for each thing that could be run again."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cvgl.experiments.records import LABELS_ONLY, Record, Result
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
        return f"{name} ({self.like.remarks}, data {self.like.data_fingerprint.removeprefix(LABELS_ONLY)[:6]})"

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
    scored = [
        Scored(record, result) for record in sorted(records, key=lambda r: r.created) for result in record.results
    ]
    seen_data: dict[tuple[Any, ...], set[str]] = defaultdict(set)
    for _, result in scored:
        if result.complete and not result.data_fingerprint.startswith(LABELS_ONLY):
            seen_data[_by_counts(result)].add(result.data_fingerprint)
    for record, result in scored:
        # Features that were checked only against official counts join the one whole copy that has those counts.
        if result.data_fingerprint.startswith(LABELS_ONLY) and len(same := seen_data[_by_counts(result)]) == 1:
            result = result.model_copy(update={"data_fingerprint": next(iter(same))})
        found[*result.conditions, result.transfer][configuration(record, result)].append(Scored(record, result))
    boards = []
    for conditions in sorted(found, key=lambda parts: [str(part or "") for part in parts]):
        groups = found[conditions].values()
        like = max((result for group in groups for _, result in group), key=lambda result: result.complete)
        rows = [measured_row(group) for group in groups]
        tell_apart(rows)
        boards.append(Board(like.dataset, like.task, like.subset, like.kind, rows, like))
    return boards


def _by_counts(result: Result) -> tuple[Any, ...]:
    return result.dataset, result.task, result.subset, result.split, result.queries, result.gallery
