"""Records become boards: one for each set of conditions, with a row for each configuration."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from cvgl.files import digest
from cvgl.records import Record, Result

RETRIEVAL_HEADLINES = ("R@1", "R@5", "R@10", "R@1%", "AP", "SDM@1", "median_m")
ROVER_HEADLINES = ("mean_m", "median_m", "MA@1m", "acc@3px")


def headlines(available: Iterable[str]) -> list[str]:
    """The metrics that tables show. The first decides the ranking."""
    names = list(available)
    return [name for name in (RETRIEVAL_HEADLINES if "R@1" in names else ROVER_HEADLINES) if name in names]


def lower_is_better(metric: str) -> bool:
    return metric.endswith("_m")


@dataclass
class Row:
    method: str
    variant: str  # the preset and its changes, or a quoted number's source
    backbone: str
    supervision: str
    protocol: str
    metrics: dict[str, float]
    trained_on: str = ""
    parameters: int | None = None
    images_per_s: float | None = None
    hardware: str = ""
    seeds: list[int] = field(default_factory=list)
    deviations: dict[str, float] = field(default_factory=dict)  # over seeds
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    complete: bool | None = None
    doubtful: set[str] = field(default_factory=set)  # metrics
    notes: list[str] = field(default_factory=list)


@dataclass
class Board:
    dataset: str
    task: str
    subset: str | None
    rows: list[Row]
    like: Result | None = None  # any one of its results, for their conditions; None if they are quoted

    def __post_init__(self) -> None:
        self.metrics = headlines(name for row in self.rows for name in row.metrics)
        first = self.metrics[0]
        self.rows.sort(key=lambda row: row.metrics.get(first, 0), reverse=not lower_is_better(first))

    @property
    def title(self) -> str:
        name = " ".join(filter(None, (self.dataset, self.task, self.subset)))
        if self.like is None:
            return f"{name} (quoted from papers, not measured)"
        return f"{name} ({self.like.remarks}, data {self.like.data_fingerprint[:6]})"

    @property
    def quoted(self) -> bool:
        return self.like is None

    def is_best(self, row: Row, metric: str) -> bool:
        """Quoted rows mix protocols, so none of them is called best."""
        values = [other.metrics[metric] for other in self.rows if metric in other.metrics]
        return not self.quoted and row.metrics.get(metric) == (min if lower_is_better(metric) else max)(values)


def measured_boards(records: Iterable[Record]) -> list[Board]:
    # conditions -> configuration -> seed; a run that was copied to two folders counts once.
    found: dict[Any, dict[str, dict[int, tuple[Record, Result]]]] = defaultdict(lambda: defaultdict(dict))
    for record in sorted(records, key=lambda record: record.created):
        for result in record.results:
            configuration = digest(record.method, record.recipe, record.lineage, result.precision)
            found[*result.conditions, result.transfer][configuration][record.seed] = record, result
    boards = []
    for _, configurations in sorted(found.items(), key=lambda item: [str(part or "") for part in item[0]]):
        runs = [[by_seed[seed] for seed in sorted(by_seed)] for by_seed in configurations.values()]
        like = max((result for seeds in runs for _, result in seeds), key=lambda result: result.complete)
        boards.append(
            Board(
                like.dataset,
                like.task,
                like.subset,
                [_row(*zip(*seeds, strict=True)) for seeds in runs],
                like,
            )
        )
    return boards


def _row(records: tuple[Record, ...], results: tuple[Result, ...]) -> Row:
    record, result = records[0], results[0]
    values = {
        name: [r.metrics[name] for r in results] for name in result.metrics if all(name in r.metrics for r in results)
    }
    changes = [f"{key}={_brief(value)}" for key, value in record.changes.items() if key != "backbone"]
    timed = next((r for r in results if r.images_per_s), result)
    complete = all(r.complete for r in results) and all(r.train_complete for r in records)
    notes = {
        "incomplete data": not complete,
        "held-out data seen in training": any(r.leaks for r in results),
        f"from weights {(record.source_weights or '')[:6]}": record.source_weights,
        f"{result.unplaced} frames not placed": result.unplaced,
        result.precision: result.precision != "fp32",
    }
    return Row(
        method=record.method,
        variant=" ".join([record.preset, *changes]),
        backbone=record.backbone or "",
        supervision=record.supervision,
        protocol=result.protocol,
        metrics={name: fmean(scores) for name, scores in values.items()},
        trained_on=" + ".join(record.trained_on),
        parameters=record.parameters,
        images_per_s=timed.images_per_s,
        hardware=timed.hardware,
        seeds=[r.seed for r in records],
        deviations={name: stdev(scores) for name, scores in values.items() if len(scores) > 1},
        # Seeds share their test places, so averaging their bounds errs on the wide side.
        intervals={
            name: (fmean(r.intervals[name][0] for r in results), fmean(r.intervals[name][1] for r in results))
            for name in result.intervals
            if all(name in r.intervals for r in results)
        },
        complete=complete,
        notes=[note for note, applies in notes.items() if applies],
    )


def _brief(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(_brief, value))
    return str(value).lower() if isinstance(value, bool) or value is None else str(value)
