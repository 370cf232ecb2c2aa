"""Weights & Biases, for those who ask for it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pytorch_lightning.loggers import Logger, WandbLogger

from cvgl.experiments.records import Result
from cvgl.models.card import Card


@contextmanager
def session(folder: Path, card: Card, wanted: bool) -> Iterator[list[Logger]]:
    """The loggers to add to a run. The project is `cvgl` unless WANDB_PROJECT names another."""
    if not wanted:
        yield []
        return
    logger = WandbLogger(
        folder.name,
        folder,
        project=os.environ.get("WANDB_PROJECT", "cvgl"),
        config=card.model_dump(exclude={"seen_images", "tainted_images"}),
    )
    with logger.experiment:
        yield [logger]


def log_results(loggers: Sequence[Logger], results: Sequence[Result]) -> None:
    rows = [[r.dataset, r.label, r.protocol, name, value] for r in results for name, value in r.metrics.items()]
    for logger in loggers:
        if isinstance(logger, WandbLogger):
            logger.log_table("results", ["dataset", "task", "protocol", "metric", "value"], rows)
            logger.experiment.summary.update({f"{row[1]}/{row[3]}": row[4] for row in rows})
