"""A leaderboard's row: one method, code, set of options, training data and precision. Only seeds are averaged."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from cvgl.experiments.records import SCORING_REVISION, Record, Result
from cvgl.metrics.names import headlines
from cvgl.utils.hashes import digest

NOT_PRESETS = ("features", "network")  # they say how a model came in


class Scored(NamedTuple):
    record: Record
    result: Result


@dataclass
class Row:
    method: str
    variant: str  # the preset and its changes, or a quoted number's source
    backbone: str
    supervision: str
    protocol: str
    metrics: dict[str, float]
    key: str = ""  # of its configuration
    preset: str = ""
    changes: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # the whole recipe, as it was tested
    subset: str = ""
    predictions: list[tuple[Path, str | None]] = field(default_factory=list)  # each seed's file, and its checksum
    marks: list[str] = field(default_factory=list)  # those of its notes that tell it from its like
    code: str = ""
    rerank: str = ""
    precision: str = ""
    training_precision: str = ""
    trained_on: str = ""
    training_data: str = ""  # its fingerprint
    parameters: int | None = None
    gflops: float | None = None
    dimensions: int | None = None
    images_per_s: float | None = None
    hardware: str = ""
    seeds: list[int] = field(default_factory=list)
    deviations: dict[str, float] = field(default_factory=dict)  # over seeds
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    complete: bool | None = None
    doubtful: set[str] = field(default_factory=set)  # metrics
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        changes = (f"{name}={brief(value)}" for name, value in self.changes.items())
        return " ".join(filter(None, (self.method, self.preset, *changes, self.rerank and f"with {self.rerank}")))

    @property
    def input_px(self) -> str:
        size = self.options.get("test_size") or self.options.get("image_size")
        others = [f"{view} {height}x{width}" for view, (height, width) in self.options.get("view_sizes", {}).items()]
        return ", ".join([str(size), *others]) if size else ""

    @property
    def test_time(self) -> str:
        """The augmentation of test images."""
        turns = self.options.get("test_rotations", 1)
        parts = [f"{turns} turns" if turns > 1 else "", "mirror" if self.options.get("test_mirror") else ""]
        return " + ".join(filter(None, parts)) or ("none" if self.options else "")


def configuration(record: Record, result: Result) -> str:
    """Equal for results that differ in nothing but their seed."""
    # Options that are off are left out, so that a release that adds one does not split a row.
    inference = {name: value for name, value in result.inference.items() if value}
    recipe = record.recipe if record.schema_version == 1 else None  # since then, it is part of the lineage
    trained = (record.lineage, recipe, record.train_fingerprint and record.precision)
    return digest(record.method, record.code, trained, inference, result.rerank, result.precision, result.revision)


def measured_row(group: Sequence[Scored]) -> Row:
    """`group` has one configuration, oldest first."""
    by_seed = {scored.record.seed: scored for scored in group}
    records, results = zip(*(by_seed[seed] for seed in sorted(by_seed)), strict=True)
    record, result = records[0], results[0]
    shared = [name for name in result.metrics if all(name in other.metrics for other in results)]
    values = {name: [other.metrics[name] for other in results] for name in shared}
    retested = {name: value for name, value in result.inference.items() if value != record.recipe.get(name, value)}
    changes = {name: value for name, value in (record.changes | retested).items() if name != "backbone"}
    preset = "" if record.preset in NOT_PRESETS else record.preset
    timed = next((other for other in results if other.images_per_s), result)
    complete = all(other.complete for other in results) and all(other.train_complete for other in records)
    return Row(
        method=record.method,
        variant=" ".join([record.preset, *(f"{name}={brief(value)}" for name, value in changes.items())]),
        backbone=record.backbone or str(record.changes.get("backbone", "")),
        supervision=record.supervision,
        protocol=result.protocol,
        metrics={name: fmean(scores) for name, scores in values.items()},
        key=configuration(record, result),
        preset=preset,
        changes=changes,
        options=record.recipe | result.inference,
        subset=result.subset or "",
        predictions=[
            (each.file_of(other), other.predictions_sha256) for each, other in zip(records, results, strict=True)
        ],
        code=record.code,
        rerank=result.rerank or "",
        precision=result.precision,
        training_precision=record.precision if record.train_fingerprint else "",
        trained_on=" + ".join(record.trained_on),
        training_data=(record.train_fingerprint or "")[:6],
        parameters=record.parameters,
        gflops=result.gflops,
        dimensions=result.dimensions,
        images_per_s=timed.images_per_s,
        hardware=timed.hardware,
        seeds=[other.seed for other in records],
        deviations={name: stdev(scores) for name, scores in values.items() if len(scores) > 1},
        # Seeds share their test places, so averaging their bounds errs on the wide side.
        intervals={
            name: (fmean(r.intervals[name][0] for r in results), fmean(r.intervals[name][1] for r in results))
            for name in result.intervals
            if all(name in other.intervals for other in results)
        },
        complete=complete,
        notes=_notes(record, results, complete) + _left_out(group, by_seed),
    )


def _notes(record: Record, results: Sequence[Result], complete: bool) -> list[str]:
    result, unplaced = results[0], max(other.unplaced or 0 for other in results)
    notes = {
        "self-reported": record.self_reported,
        "incomplete data": not complete,
        "held-out data seen in training": any(other.leaks for other in results),
        "photos off the map" if result.kind == "locate" else "identical gallery images": any(
            other.flaws for other in results
        ),
        f"from weights {(record.source_weights or '')[:6]}": record.source_weights,
        f"up to {unplaced} not placed" if len(results) > 1 else f"{unplaced} not placed": unplaced,
        result.precision: result.precision not in ("fp32", ""),
        "scored by an earlier cvgl": result.revision < SCORING_REVISION,
    }
    return record.notes + [note for note, applies in notes.items() if applies]


def _left_out(group: Sequence[Scored], by_seed: dict[int, Scored]) -> list[str]:
    """A run that was copied to two folders counts once. One that was made twice, with another score, is named."""
    notes = []
    for record, result in group:
        if result.metrics != by_seed[record.seed].result.metrics:
            name = headlines(result.kind, result.metrics)[0]
            notes.append(f"an earlier run of seed {record.seed} is left out ({name} {result.metrics[name]:.2f})")
    return list(dict.fromkeys(notes))


def tell_apart(rows: Sequence[Row]) -> None:
    """Note whatever differs between a board's rows and has no column of its own."""
    _note_differences(rows, lambda row: row.method, lambda row: row.code, "code {}")
    _note_differences(rows, lambda row: None, lambda row: row.training_precision, "trained in {}")
    _note_differences(rows, lambda row: row.trained_on, lambda row: row.training_data, "training data {}")
    looks = [
        (
            row.method,
            row.variant,
            row.backbone,
            row.rerank,
            row.input_px,
            row.test_time,
            row.trained_on,
            *row.notes,
            *row.marks,
        )
        for row in rows
    ]
    counts = Counter(looks)
    for row, look in zip(rows, looks, strict=True):
        if counts[look] > 1:  # such as those that started from different files of one name
            row.marks.append(f"model {row.key[:6]}")
        row.notes += row.marks


def _note_differences(
    rows: Sequence[Row], peers: Callable[[Row], object], value: Callable[[Row], str], note: str
) -> None:
    values: dict[object, set[str]] = defaultdict(set)
    for row in filter(value, rows):
        values[peers(row)].add(value(row))
    for row in filter(value, rows):
        if len(values[peers(row)]) > 1:
            row.marks.append(note.format(value(row)))


def brief(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(brief, value))
    return str(value).lower() if isinstance(value, bool) or value is None else str(value)
