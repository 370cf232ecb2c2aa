"""A dataset as a LightningDataModule, for cvgl's Trainer and for anyone's."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pytorch_lightning import Callback

from cvgl.datasets.base import Dataset
from cvgl.evaluation.tiles import training_tiles
from cvgl.evaluation.validation import Validation
from cvgl.experiments.study import Study, Training, extra_views, open_study, training_of
from cvgl.models.card import with_hashes
from cvgl.models.retrieval import RetrievalMethod
from cvgl.registry import dataset_class
from cvgl.training import Samples
from cvgl.utils.files import StrPath


class StudySamples(Samples):
    """A study's training samples as a method may see them, and its validation."""

    def __init__(self, study: Study, training: Training, seed: int, scratch: Path) -> None:
        super().__init__(training.table, seed, training.name)
        self.study, self.training, self.scratch = study, training, scratch

    def training_table(self) -> pd.DataFrame:
        model, table, supervised = self.model, self.training.table, self.model.supervision == "supervised"
        if isinstance(model, RetrievalMethod) and "map" in self.study.dataset.offers:
            table = training_tiles(
                table, model.recipe.training_size("satellite")[0], self.scratch / "tiles", supervised
            )
        if supervised:
            return table
        # A view is listed once for each tile that it overlaps, so even that count is part of the truth.
        return table.drop(columns=self.study.data.columns.truth, errors="ignore").drop_duplicates("path")

    def callbacks(self) -> Sequence[Callback]:
        has_stops = any(getattr(task, "by_stop", False) for task in self.study.data.tasks)
        return [Validation(self.training.validation, has_stops)] if self.training.validation else []

    def setup(self, stage: str) -> None:
        super().setup(stage)
        card = self.model.card
        card.tainted_images = with_hashes(card.tainted_images, self.study.leaks_of(self.training.subset).tainted)
        card.train_complete &= not self.study.data.gaps


class DataModule(StudySamples):
    """`Trainer().fit(model, DataModule("sues200", subset="150m"))`. Further keywords are the dataset's options."""

    def __init__(
        self,
        dataset: str | Dataset,
        root: StrPath | None = None,
        *,
        seed: int = 0,
        subset: str | None = None,
        **options: Any,
    ) -> None:
        Samples.__init__(self, pd.DataFrame(), seed)
        self.dataset = dataset_class(dataset)(root, **options) if isinstance(dataset, str) else dataset
        self.subset = subset

    def setup(self, stage: str) -> None:
        self.study = open_study(
            self.dataset, None, trains=True, earlier=self.model.card, extra_views=extra_views(self.model.recipe)
        )
        self.training = training_of(
            self.dataset, self.study.data, self.model.recipe, self.subset, self.model.calibrates
        )
        self.temporary = tempfile.TemporaryDirectory()
        self.data_name, self.scratch = self.training.name, Path(self.temporary.name)
        super().setup(stage)

    def teardown(self, stage: str) -> None:
        self.temporary.cleanup()
