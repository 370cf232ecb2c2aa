"""A table of training samples, as any Lightning Trainer takes it."""

from collections.abc import Sequence

import pandas as pd
import torch
from pytorch_lightning import Callback, LightningDataModule
from pytorch_lightning.strategies import DDPStrategy

from cvgl.models.card import OWN_DATA
from cvgl.models.trainable import Batches, Trainable

LIGHTNINGS_DEFAULT_EPOCHS = 1000


class Samples(LightningDataModule):
    """The method plans each epoch, and stops the Trainer when its recipe is done."""

    def __init__(self, table: pd.DataFrame, seed: int = 0, name: str = OWN_DATA) -> None:
        super().__init__()
        self.table, self.seed, self.data_name = table, seed, name

    @property
    def model(self) -> Trainable:
        assert self.trainer is not None and isinstance(self.trainer.lightning_module, Trainable)
        return self.trainer.lightning_module

    def training_table(self) -> pd.DataFrame:
        return self.table

    def callbacks(self) -> Sequence[Callback]:
        """To run before the Trainer's own."""
        return []

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
        if self.trainer.max_epochs == LIGHTNINGS_DEFAULT_EPOCHS:
            self.trainer.fit_loop.max_epochs = -1
        self.trainer.callbacks[:0] = self.callbacks()  # type: ignore[attr-defined]
        if isinstance(self.trainer.strategy, DDPStrategy):  # few methods use every layer of their backbone
            self.trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
        table = self.training_table()
        torch.manual_seed(self.seed)
        self.model.attach(table, self.seed)
        self.model.card.trained_on = [*self.model.card.trained_on, self.data_name]

    def train_dataloader(self) -> Batches:
        return self.model.next_batches()
