"""One run: a folder with one model, its record and its predictions. Work already there is not done again."""

import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from pytorch_lightning.loggers import CSVLogger, Logger

from cvgl import hardware, tracking
from cvgl.cache import file_digests
from cvgl.console import say, warn
from cvgl.datasets.base import Data, Dataset, Task
from cvgl.datasets.check import LABEL_COLUMNS, fingerprint, image_hashes
from cvgl.errors import UsageError
from cvgl.evaluation.evaluator import Evaluator, validation_error
from cvgl.evaluation.tiles import training_tiles
from cvgl.files import digest
from cvgl.jobs import Plan
from cvgl.metrics.intervals import intervals
from cvgl.metrics.summary import summarize
from cvgl.models.base import Method
from cvgl.models.retrieval import RetrievalMethod
from cvgl.models.trainable import Trainable
from cvgl.records import MODEL_FILE, RECORD_FILE, SCHEMA_VERSION, DamagedRecord, Record, Result, read_record
from cvgl.training import fit
from cvgl.weights import Card, read_card, restore, save_model

LIBRARIES = ("cvgl", "torch", "timm", "pytorch-lightning", "kornia", "numpy", "pillow")


class Run:
    def __init__(
        self, plan: Plan, dataset: Dataset, data: Data, subset: str | None, leaks: list[str], out: Path
    ) -> None:
        self.plan, self.dataset, self.data, self.leaks = plan, dataset, data, leaks
        job, options = plan.job, plan.recipe.model_dump()
        tasks = [task for task in data.tasks if subset is None or task.subset == subset]
        self.tasks = [task for task in tasks if task.split == job.split]
        self.train_table = data.train if subset is None else data.train[data.train.subset == subset]
        self.validation = None
        if plan.trains and options["keep_best"]:
            self.validation = next((task for task in tasks if task.split == "val"), None)
            if self.validation is None:
                raise UsageError(
                    f"keep_best needs a validation split, which {dataset.root} lacks. Set keep_best=false."
                )

        self.source_weights = file_digests([str(plan.source)])[0] if plan.source else None
        # The folder's name holds all that the weights depend on. A model that is not trained here is
        # filed by the data that it is tested on.
        self.train_fingerprint = fingerprint([self.train_table], LABEL_COLUMNS) if plan.trains else None
        if self.validation:  # its priors too, and so the search radius, decide which epoch is kept
            self.train_fingerprint = digest(self.train_fingerprint, fingerprint(self.validation.tables))[:16]
        self.card = self._describe_model(subset)
        seen = self.train_fingerprint or fingerprint([data.tasks[0].queries], ())
        key = digest(self.card.recipe, plan.preset, self.card.seed, self.source_weights, job.precision, seen)
        self.folder = out / "-".join(filter(None, (plan.method_name, dataset.name, subset, key[:10])))
        self.writes = hardware.rank() == 0
        self.loggers: list[Logger] = []

    def _describe_model(self, subset: str | None) -> Card:
        plan, earlier, name = self.plan, self.plan.card, self.dataset.name
        recipe: dict[str, Any] = {
            "preset": plan.preset,
            "recipe": plan.recipe.model_dump(mode="json"),
            "changes": plan.changes,
        }
        card = Card(method=plan.method_name, trained_on=[], train_complete=True, seed=plan.job.seed, **recipe)
        if earlier:
            card = earlier.model_copy(update=recipe | {"lineage": digest(earlier.lineage, earlier.recipe)})
        elif plan.source:
            card.trained_on, card.lineage = [plan.source.name], self.source_weights
        if plan.trains:
            part = f"/{subset}" if subset else "/joint" if "subset" in self.data.train else ""
            card.trained_on = [*card.trained_on, name + part]
            card.train_complete &= not self.data.gaps
            card.seen_images = " ".join(sorted({*card.seen_images.split(), *image_hashes(self.train_table)}))
            card.lineage = digest(card.lineage, self.train_fingerprint, card.seed != plan.job.seed and [card.seed])
            card.seed = plan.job.seed
        return card

    @cached_property
    def transfer(self) -> str | None:
        """What the model was trained on, unless that is this dataset or nothing."""
        if self.plan.trains or not self.card.trained_on:
            return None
        if not self.card.seen_images:
            return "unknown data"
        source = self.card.trained_on[-1].partition("/")[0]
        if source != self.dataset.name:
            return source
        same = self.dataset.official_split or image_hashes(self.data.train).keys() & self.card.seen_images.split()
        return None if same else f"other {source} data"

    def complete(self, wandb: bool = False) -> list[Result]:
        """Train if need be, and evaluate every task that has no result yet."""
        with (
            self._exclusive(),
            tracking.session(self.folder, self.card, wanted=wandb and self.writes) as self.loggers,
        ):
            record = self._stored_record() or self._new_record()
            record.train_complete |= self.card.train_complete  # what was missing may have been test data
            results = [self._result(record, task) for task in self.tasks]
            tracking.log_results(self.loggers, results)
        return results

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        lock = FileLock(self.folder / ".lock")
        if self.writes:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                say(f"Waiting for another process that is working on {self.folder}")
                lock.acquire()
            for leftover in self.folder.glob(".partial-*"):
                leftover.unlink()
        try:
            hardware.from_all(None)
            yield
            hardware.from_all(None)
        finally:
            lock.release()

    def _stored_record(self) -> Record | None:
        record = None
        if self.writes and (self.folder / RECORD_FILE).exists():
            try:
                record = read_record(self.folder)
            except DamagedRecord as error:
                warn(f"{error} It is set aside and made again.")
                (self.folder / RECORD_FILE).replace(self.folder / f"{RECORD_FILE}.damaged")
        return hardware.from_all(record)[0]

    def _new_record(self) -> Record:
        model = self.model
        record = Record(
            **self.card.model_dump(),
            schema_version=SCHEMA_VERSION,
            backbone=self.card.recipe.get("backbone"),
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            supervision=model.supervision,
            train_fingerprint=self.train_fingerprint,
            source_weights=self.source_weights,
            precision=model.active_precision,
            versions={"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
            hardware=hardware.describe(),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            training_s=self.training_s,
            results=[],
        )
        if self.writes:
            record.save(self.folder)
        return record

    @cached_property
    def model(self) -> Method:
        """The run's finished model: read from its folder, or else made and saved there."""
        plan, path, scratch = self.plan, self.folder / MODEL_FILE, self.folder / "unfinished"
        finished = hardware.from_all(path.exists())[0]
        torch.manual_seed(plan.job.seed)
        weights = path if finished else plan.source
        model = restore(plan.method, plan.recipe, weights) if weights else plan.method(plan.recipe)
        model.precision = None if plan.job.precision == "auto" else plan.job.precision
        model.to(hardware.default_device())
        self.training_s = self._train(model, scratch) if plan.trains and not finished else None
        hardware.from_all(None)
        if self.writes:
            if not finished or (self.card.train_complete and read_card(path) != self.card):
                save_model(model, self.card, path)
            shutil.rmtree(scratch, ignore_errors=True)
        return model

    def _train(self, model: Method, scratch: Path) -> float:
        assert isinstance(model, Trainable)
        table = self.train_table
        if table.empty:
            raise UsageError(f"{self.dataset.root} has no training samples for {self.card.trained_on[-1]}.")
        if isinstance(model, RetrievalMethod) and "map" in self.dataset.offers:
            table = training_tiles(table, model.recipe.image_size, scratch / "tiles", model.supervision == "supervised")
        if model.supervision == "unsupervised":
            table = table.drop(columns=["place", "lat", "lon", "x_m", "y_m"], errors="ignore")
        say(f"Training {self.plan.method_name} on {self.card.trained_on[-1]} ({len(table):,} images) in {self.folder}")
        return fit(
            model,
            table,
            seed=self.plan.job.seed,
            checkpoint=scratch / "state.ckpt",
            loggers=[CSVLogger(self.folder, "logs"), *self.loggers],
            validate=partial(validation_error, model, self.validation) if self.validation else None,
        )

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.model)

    def _result(self, record: Record, task: Task) -> Result:
        plan = self.plan
        conditions = {
            "dataset": self.dataset.name,
            "task": task.name,
            "subset": task.subset,
            "protocol": plan.job.protocol,
            "split": task.split,
            "search_radius_m": task.search_radius_m,
            "perturbation": plan.perturbation and str(plan.perturbation),
            "data_fingerprint": fingerprint(task.tables),
        }
        file = f"{task.label.replace(' ', '-')}-{digest(conditions)[:10]}.npz"
        stored = next((result for result in record.results if result.predictions == file), None)
        if stored and hardware.from_all((self.folder / file).exists())[0]:
            say(f"Reusing {task.label} from {self.folder}")
            return stored

        evaluate, started = self.evaluator, time.perf_counter()
        predictions = evaluate(task, plan.job.protocol, plan.perturbation)
        placed = predictions.details.get("placed")
        result = Result(
            **conditions,
            method=plan.method_name,
            metrics=summarize(predictions.outcomes),
            intervals=intervals(predictions.outcomes, predictions.details["place"]),
            transfer=self.transfer,
            complete=not self.data.gaps,
            gaps=self.data.gaps,
            leaks=self.leaks,
            queries=len(task.queries),
            gallery=None if task.gallery is None else len(task.gallery),
            unplaced=None if placed is None else int((~placed).sum()),
            root=str(self.dataset.root),
            dataset_options=self.dataset.options.model_dump(mode="json"),
            precision=self.model.active_precision,
            hardware=hardware.describe(),
            seconds=time.perf_counter() - started,
            images_per_s=evaluate.images_per_s,
            predictions=file,
        )
        record.results = [other for other in record.results if other is not stored] + [result]
        if self.writes:
            predictions.save(self.folder / file)
            record.save(self.folder)
        return result
