"""A job from top to bottom. Work that the store already has is not done again."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.loggers import CSVLogger, Logger

from cvgl.experiments import format1, tracking
from cvgl.experiments.datamodule import StudySamples
from cvgl.experiments.identity import Identity, identify
from cvgl.experiments.jobs import Plan, resolve
from cvgl.experiments.records import SCHEMA_VERSION, Record, Result
from cvgl.experiments.results import Question, answer_all
from cvgl.experiments.store import RunFolder, folder_for, stored_runs
from cvgl.experiments.study import Study, Training, open_study, require_one_subset, subsets_to_train, training_of
from cvgl.inference.dense.patches import PatchNetwork
from cvgl.models.base import Method, named_files
from cvgl.models.parts.backbone import Backbone
from cvgl.models.storage import read_card, read_tensors, restore, save_model
from cvgl.models.trainable import Trainable
from cvgl.training import fit
from cvgl.utils import hardware
from cvgl.utils.console import say, warn
from cvgl.utils.distributed import barrier, from_first
from cvgl.utils.errors import UsageError
from cvgl.utils.hashes import confirm_unchanged, pinning

LIBRARIES = ("cvgl", "torch", "timm", "pytorch-lightning", "kornia", "numpy", "pillow")


@dataclass(frozen=True)
class Run:
    folder: Path
    results: list[Result]


def in_table_order(runs: Sequence[Run]) -> list[tuple[Path, Result]]:
    """One job's results by task, and then by subset, as papers print them."""
    pairs = [(run.folder, result) for run in runs for result in run.results]
    tasks = [result.task for _, result in pairs]
    return sorted(pairs, key=lambda pair: tasks.index(pair[1].task))


@pinning()
def run_plan(plan: Plan, out: Path, wandb: bool = False, scored: bool = True) -> list[Run]:
    """One run for each model that the job trains. Without `scored`, no test is touched."""
    hardware.check_precision(plan.precision)  # here, since a job may be planned on a node without its GPU
    split = plan.job.split if scored else None
    dataset = plan.dataset(plan.job.root, **plan.dataset_options)
    if plan.source and (plan.card is None or (plan.card.trained_on and not plan.card.seen_images)):
        require_one_subset(dataset)
    study = open_study(dataset, split, plan.trains, plan.card, plan.extra_views)
    if not plan.trains:
        return [_complete(plan, study, None, out, wandb)]
    assert issubclass(plan.method, Trainable)
    plans = {
        each: resolve(plan.job, each) if each else plan for each in subsets_to_train(study.data, plan.recipe, split)
    }
    trainings = [
        training_of(study.dataset, study.data, own.recipe, subset, plan.method.calibrates)
        for subset, own in plans.items()
    ]
    return [_complete(plans[training.subset], study, training, out, wandb) for training in trainings]


def _complete(plan: Plan, study: Study, training: Training | None, out: Path, wandb: bool) -> Run:
    identity = identify(plan, study, training)
    subset = training.subset if training else None
    questions = [
        Question.of(study, task, plan.conditions, plan.recipe, plan.precision)
        for task in study.tasks
        if subset in (None, task.subset)
    ]
    folder = RunFolder(from_first(_find_folder(out, plan, identity, training, questions)))
    with folder.locked(), tracking.session(folder.path, identity.card, wandb and folder.writes) as loggers:
        record = _stored_record(folder, plan, identity)
        get_model: Callable[[], Method] = cache(lambda: _model(plan, folder.model_file))
        training_s = None
        if folder.weights_sha256() is None:
            model = _model(plan, plan.source)
            if training:
                training_s = _train(model, plan, study, training, folder, loggers)
            _save(model, identity, folder)
            get_model = lambda: model  # noqa: E731
        record = _record_of_weights(record, identity, folder, get_model, training_s)
        results = answer_all(questions, plan.conditions, study, folder, record, get_model)
        tracking.log_results(loggers, results)
    return Run(folder.path, results)


def _find_folder(
    out: Path, plan: Plan, identity: Identity, training: Training | None, questions: Sequence[Question]
) -> Path:
    """Of the folders that hold this run, the one with most of the answers; or else a new one."""
    answers = {}
    for path, record in stored_runs(out, identity.prefix):
        if record.schema_version == 1 and format1.is_same_run(path, record, plan, identity, training):
            record = format1.upgraded(record, plan, identity)
        if record.identity == identity.key:
            answers[path] = sum(question.answer_in(record) is not None for question in questions)
    return max(answers, key=answers.__getitem__, default=folder_for(out, identity.prefix, identity.key))


def _stored_record(folder: RunFolder, plan: Plan, identity: Identity) -> Record | None:
    record = folder.read_record()
    if record and record.schema_version == 1:
        record = format1.upgraded(record, plan, identity)
    return record


def _model(plan: Plan, weights: Path | None) -> Method:
    torch.manual_seed(plan.job.seed)
    model = restore(plan.method, plan.recipe, weights) if weights else plan.method(plan.recipe)
    for file in [weights] if weights else named_files(plan.recipe):
        confirm_unchanged(file)  # what was read is what named the run
    model.precision = plan.precision
    say(f"{plan.method_name} runs on {hardware.describe()}, in {plan.precision}.")
    return model.to(hardware.default_device())


def _train(
    model: Method, plan: Plan, study: Study, training: Training, folder: RunFolder, loggers: Sequence[Logger]
) -> float:
    assert isinstance(model, Trainable)
    say(f"Training {plan.method_name} on {training.name} ({len(training.table):,} images) in {folder.path}")
    samples = StudySamples(study, training, plan.job.seed, folder.scratch)
    loggers = [CSVLogger(folder.path, "logs"), *loggers]
    return fit(model, samples, checkpoint=folder.scratch / "state.ckpt", loggers=loggers)


def _save(model: Method, identity: Identity, folder: RunFolder) -> None:
    barrier()
    if folder.writes:
        save_model(model, identity.card, folder.model_file)
    barrier()


def _record_of_weights(
    record: Record | None,
    identity: Identity,
    folder: RunFolder,
    get_model: Callable[[], Method],
    training_s: float | None,
) -> Record:
    """The stored record, if it is that of the stored weights, or else a new one."""
    sha256, before = folder.weights_sha256(), record and record.model_dump()
    if record and record.weights_sha256 not in (None, sha256):
        read_tensors(folder.model_file)  # refuses a damaged file
        card = read_card(folder.model_file)
        if not card or (card.lineage, card.seed) != (identity.card.lineage, identity.card.seed):
            raise UsageError(f"{folder.model_file} is not this run's model. Restore it, or delete it to make it again.")
        warn(f"The weights in {folder.path} are not those that were scored. Their record is set aside.")
        folder.set_record_aside("replaced")
        record = None
    if record is None:
        model = get_model()
        record = new_record(identity, model.active_precision, training_s=training_s, **_about_the_model(model))
    elif identity.card.train_complete and not record.train_complete:  # what was missing was test data
        record.train_complete = True
        _save(get_model(), identity, folder)
        sha256 = folder.weights_sha256()
    record.weights_sha256 = sha256
    if record.model_dump() != before:
        folder.save_record(record)
    folder.clear_scratch()
    return record


def _about_the_model(model: Method) -> dict[str, Any]:
    has_backbone = any(isinstance(layer, Backbone | PatchNetwork) for layer in model.modules())
    return {
        "backbone": getattr(model.recipe, "backbone", None) if has_backbone else None,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "supervision": model.supervision,
        "notes": model.notes(model.recipe),
    }


def new_record(identity: Identity, precision: str, **known: Any) -> Record:
    unknown = {"backbone": None, "parameters": 0, "supervision": "", "training_s": None}
    known["notes"] = [*known.get("notes", ()), *identity.card.caveats]
    return Record(
        **identity.card.model_dump() | unknown | known,
        schema_version=SCHEMA_VERSION,
        identity=identity.key,
        train_fingerprint=identity.train_fingerprint,
        source_weights=identity.source_weights,
        precision=precision,
        versions={"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
        hardware=hardware.describe(),
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
        results=[],
    )
