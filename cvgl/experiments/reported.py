"""Features that were made elsewhere, as a run that is marked self-reported."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cvgl.datasets.base import Dataset, MissingData
from cvgl.datasets.tasks import Retrieval
from cvgl.evaluation.base import sample_details
from cvgl.evaluation.features import parse_features
from cvgl.evaluation.pairing import check_counts, pair_rows
from cvgl.evaluation.retrieval import truth_of
from cvgl.evaluation.vectors import Truth, predict
from cvgl.experiments.identity import Identity
from cvgl.experiments.records import LABELS_ONLY, SCORING_REVISION, Result
from cvgl.experiments.results import about_the_data
from cvgl.experiments.run import Run, new_record
from cvgl.experiments.store import RunFolder, folder_for
from cvgl.experiments.study import open_study, stated_card, stated_transfer
from cvgl.inference.rerank import Search
from cvgl.metrics.intervals import intervals
from cvgl.metrics.retrieval import DEEPEST_K, RULES
from cvgl.metrics.summary import summarize
from cvgl.registry import dataset_class, name_of
from cvgl.utils.console import warn
from cvgl.utils.errors import UsageError, listing, unknown
from cvgl.utils.hashes import digest, pinning

UNSTATED = "unstated"


@dataclass(frozen=True)
class Origin:
    """What the user says that the features are of."""

    dataset: str | None = None
    root: Path | None = None
    task: str | None = None
    subset: str | None = None
    split: str = "test"


@dataclass
class Checked:
    """Features, with all that is known of their test."""

    search: Search
    truth: Truth
    fields: dict[str, Any]  # of their result
    details: dict[str, np.ndarray]  # of their predictions


@pinning()
def check_features(arrays: Mapping[str, Any], origin: Origin, protocol: str) -> Checked:
    """Against the dataset's own tables where it is on disk, and otherwise against its official counts."""
    search, truth = parse_features(arrays)
    labels = np.asarray(arrays.get("query_labels", np.arange(len(search.queries))))
    answers = digest(
        *(np.asarray(arrays.get(name, ())).tolist() for name in ("query_labels", "gallery_labels", "pairs"))
    )
    fields = {"dataset": arrays.get("dataset") or UNSTATED, "task": origin.task or UNSTATED, "subset": origin.subset}
    fields |= {"split": origin.split, "data_fingerprint": LABELS_ONLY + answers[:12], "complete": True}
    fields |= {"gaps": [], "leaks": [], "root": "", "dataset_options": {}}
    rows = np.char.add("row ", np.arange(len(labels)).astype(str))
    checked = Checked(search, truth, fields, {"path": rows, "place": labels.astype(str), "identity": rows})
    if origin.dataset is None:
        if origin.root:
            raise UsageError("--root needs --dataset, to say what lies there.")
        return checked
    cls = dataset_class(origin.dataset)
    fields["dataset"] = name = name_of("dataset", cls)
    if name in RULES:
        checked.truth = replace(truth, rules=name)
    try:
        dataset = cls(origin.root, tasks=origin.task or [])
    except MissingData:
        if origin.root or not cls.official_counts:
            raise
        counts = (len(search.queries), len(search.gallery))
        sizes = {
            label: size
            for label, size in cls.official_counts.items()
            if origin.task in (None, label.split()[0])
            and (not origin.subset or label.split()[1:] in ([], [origin.subset]))
        }
        fields["task"], _, subset = _only_task(name, sizes or cls.official_counts, counts).partition(" ")
        if origin.task not in (None, fields["task"]):
            raise unknown(f"task of {name}", origin.task or "", cls.official_counts) from None
        fields["subset"] = subset or origin.subset
        if cls.subsets and fields["subset"] not in cls.subsets:
            raise UsageError(f"Say which part of {name} these are: --subset {' or '.join(cls.subsets)}.") from None
        check_counts(arrays, protocol, None)
        return checked
    return _against_tables(checked, arrays, dataset, origin, protocol)


def _against_tables(
    checked: Checked, arrays: Mapping[str, Any], dataset: Dataset, origin: Origin, protocol: str
) -> Checked:
    study, search = open_study(dataset, origin.split, False, None), checked.search
    tasks = {
        task.label: task for task in study.tasks if isinstance(task, Retrieval) and origin.subset in (None, task.subset)
    }
    sizes = {label: (len(task.queries), len(task.gallery)) for label, task in tasks.items()}
    task = tasks[_only_task(dataset.name, sizes, (len(search.queries), len(search.gallery)))]
    check_counts(arrays, protocol, task)
    fields = checked.fields | task.conditions() | about_the_data(study, task)
    if (order := pair_rows(arrays, task)) is None:
        warn("The rows cannot be matched with the dataset's files, so `compare` cannot pair them. Add query_paths.")
        return Checked(search, checked.truth, fields, checked.details)
    in_order = Search(search.queries[order[0]], search.gallery[order[1]])
    return Checked(
        in_order, truth_of(task), fields, sample_details(task.queries) | sample_details(task.gallery, "gallery_")
    )


def _only_task(dataset: str, sizes: Mapping[str, tuple[int, int]], found: tuple[int, int]) -> str:
    fitting = [name for name, size in sizes.items() if size == found]
    if not fitting:
        official = "; ".join(f"{name} has {queries:,} and {gallery:,}" for name, (queries, gallery) in sizes.items())
        raise UsageError(
            f"The file has {found[0]:,} queries and {found[1]:,} gallery items, but in {dataset} {official}. "
            "Check --task and --split, and that no image was left out."
        )
    if len(fitting) > 1:
        raise UsageError(f"Those counts fit {listing(fitting, 8)}. Say which with --task and --subset.")
    return fitting[0]


def score_checked(checked: Checked, protocol: str, rerank: str | None) -> dict[str, float]:
    return summarize(predict(checked.search, checked.truth, protocol, rerank).outcomes)


def run_features(
    checked: Checked,
    sha256: str,
    protocol: str,
    rerank: str | None,
    out: Path,
    *,
    name: str,
    trained_on: str | None,
    seed: int | None,
    ablation: Mapping[str, Any],
) -> Run:
    """Files of one name make one row: across tasks as they are, and on one task if they are given seeds."""
    card = stated_card(name, "features", trained_on, seed, ablation, "")
    identity = Identity(card, f"{name}-{checked.fields['dataset']}", contents=sha256)
    started = time.perf_counter()
    predictions = predict(checked.search, checked.truth, protocol, rerank, DEEPEST_K)
    predictions.details |= checked.details
    conditions = {"protocol": protocol, "rerank": rerank, "perturbation": None}
    fields = checked.fields | conditions | {"transfer": stated_transfer(trained_on, checked.fields["dataset"])}
    key = digest(fields["task"], fields["subset"], fields["data_fingerprint"], conditions)
    result = Result(
        **fields | {"revision": SCORING_REVISION},
        method=name,
        kind=Retrieval.kind,
        metrics=summarize(predictions.outcomes),
        intervals=intervals(predictions.outcomes, predictions.details["place"]),
        queries=len(checked.search.queries),
        gallery=len(checked.search.gallery),
        dimensions=checked.search.queries.shape[1],
        unplaced=None,
        precision="",
        hardware="",
        seconds=time.perf_counter() - started,
        images_per_s=None,
        predictions=f"features-{key[:10]}.npz",
    )
    folder = RunFolder(folder_for(out, identity.prefix, identity.key))
    with folder.locked():
        record = folder.read_record() or new_record(identity, "", self_reported=True)
        same = next((other for other in record.results if other.predictions == result.predictions), None)
        folder.add_result(record, result, predictions, replacing=same)
    return Run(folder.path, [result])
