"""A run's record: one trained model, and every result measured with it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat, PrivateAttr, ValidationError

from cvgl.models.card import FORMAT_1_CODE
from cvgl.utils.console import warn
from cvgl.utils.errors import UsageError
from cvgl.utils.files import StrPath, write_text
from cvgl.utils.options import explain

SCHEMA_VERSION = 2
SCORING_REVISION = 2  # raise it when a fix can change a stored result; see format1.still_holds
LABELS_ONLY = "labels:"  # starts the fingerprint of a test whose images cvgl has not seen
RECORD_FILE = "record.json"


class DamagedRecord(UsageError):
    pass


class Result(BaseModel):
    method: str
    dataset: str
    task: str
    subset: str | None
    protocol: str
    metrics: dict[str, FiniteFloat]
    intervals: dict[str, tuple[float, float]]  # 95 %, over places, stops or stretches
    split: str
    search_radius_m: float | None = None
    perturbation: str | None
    transfer: str | None = None  # the other dataset on which the model was trained
    complete: bool  # the data has all its official images
    gaps: list[str]  # what it lacks
    leaks: list[str]  # held-out samples that are also in its training split
    queries: int
    gallery: int | None
    unplaced: int | None  # photos that count as misses, or frames that are scored at their prior's error
    data_fingerprint: str
    root: str
    dataset_options: dict[str, Any]
    precision: str
    hardware: str
    seconds: float
    images_per_s: float | None  # None if every vector came from the cache
    predictions: str  # a file beside the record
    kind: str  # of task
    # Format 1 lacks the rest; the defaults are true of its results.
    rerank: str | None = None
    inference: dict[str, Any] = {}  # the values of the inference options, over those of the record's recipe
    flaws: list[str] = []  # in the test data, which no model could overcome
    revision: int = 1  # of the scoring
    gflops: float | None = None  # for one query
    dimensions: int | None = None  # of a vector
    predictions_sha256: str | None = None

    @property
    def conditions(self) -> tuple[Any, ...]:
        """Results answer the same test if these are equal."""
        names = (
            "dataset",
            "task",
            "subset",
            "protocol",
            "split",
            "search_radius_m",
            "perturbation",
            "data_fingerprint",
        )
        return tuple(getattr(self, name) for name in names)

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.task, self.subset)))

    @property
    def remarks(self) -> str:
        """The conditions that a reader of the scores must know."""
        searched = "whole map" if self.kind == "locate" else f"protocol {self.protocol}"
        remarks = [
            f"radius {self.search_radius_m:g} m" if self.search_radius_m else searched,
            "validation split" if self.split == "val" else None,
            self.perturbation,
            f"trained on {self.transfer}" if self.transfer else None,
            None if self.complete else "INCOMPLETE DATA",
        ]
        return ", ".join(filter(None, remarks))


class Record(BaseModel):
    schema_version: int
    method: str
    preset: str
    recipe: dict[str, Any]
    changes: dict[str, Any]  # where the recipe differs from the preset
    backbone: str | None
    parameters: int
    supervision: str
    trained_on: list[str]  # in order; the last is this run's own, if it trained
    train_fingerprint: str | None
    train_complete: bool
    lineage: str | None = None  # equal for runs whose training differs only in its seed
    source_weights: str | None  # the SHA-256 of the file that --checkpoint or --init named
    seed: int
    precision: str
    versions: dict[str, str]
    hardware: str
    created: str
    training_s: float | None
    # Format 1 lacks the next five.
    code: str = FORMAT_1_CODE  # a shipped method's revision, or a hash of any other's source
    identity: str | None = None  # equal for runs that are the same run
    weights_sha256: str | None = None
    notes: list[str] = []  # the method's own, on this recipe
    self_reported: bool = False  # cvgl was given the vectors, and did not make them
    results: list[Result]

    _folder: Path = PrivateAttr(default_factory=Path)  # where it was read from

    def file_of(self, result: Result) -> Path:
        return self._folder / result.predictions

    def save(self, folder: Path) -> None:
        write_text(folder / RECORD_FILE, json.dumps(self.model_dump(), indent=1) + "\n")


def run_folder(run: StrPath) -> Path:
    """A run may be named by its folder or by any file in it."""
    return Path(run).parent if Path(run).is_file() else Path(run)


def read_record(run: StrPath) -> Record:
    path = run_folder(run) / RECORD_FILE
    if not path.is_file():
        raise UsageError(f"{run} is not a run: it has no {RECORD_FILE}. Give one of the folders inside runs/.")
    try:
        contents = json.loads(path.read_bytes())
        newer = contents["schema_version"] > SCHEMA_VERSION
        record = None if newer else Record.model_validate(_migrated(contents))
    except (ValueError, KeyError, TypeError, OSError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else repr(error)
        raise DamagedRecord(f"{path} is damaged: {cause:.200}") from None
    if record is None:
        raise UsageError(f"{path} was written by a newer cvgl. Upgrade cvgl to read it.")
    record._folder = path.parent
    return record


def _migrated(contents: dict[str, Any]) -> dict[str, Any]:
    if contents["schema_version"] == 1:
        for result in contents["results"]:
            result["kind"] = "rover" if result["gallery"] is None else "retrieval"
            if result["gallery"] is not None:  # its shifts were in pixels of the file
                result["perturbation"] = result["perturbation"] and result["perturbation"].replace(
                    "-pad:", "-pad-file:"
                )
    return contents


def find_records(folders: Iterable[StrPath]) -> list[Record]:
    """Every readable record under the folders. Others are reported and passed over."""
    paths: set[Path] = set()
    for folder in map(Path, folders):
        if not folder.exists():
            raise UsageError(f"There is no folder {folder}. Give the --out folder of `cvgl bench`.")
        paths.update(path.resolve() for path in ([folder] if folder.is_file() else folder.rglob(RECORD_FILE)))
    records = []
    for path in sorted(paths):
        try:
            records.append(read_record(path))
        except UsageError as error:
            warn(f"{error} It is left out.")
    return records
