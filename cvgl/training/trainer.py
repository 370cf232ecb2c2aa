"""The Trainer that cvgl itself uses: a plain one, with resuming and a quieter display."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.strategies import DDPStrategy

from cvgl.models.trainable import Trainable
from cvgl.training.checkpoints import AtomicCheckpointIO, Resumable
from cvgl.training.display import Display
from cvgl.training.samples import Samples
from cvgl.utils import hardware
from cvgl.utils.distributed import devices_per_node, world_size
from cvgl.utils.memory import reuse_freed_memory
from cvgl.utils.processes import Launched


def fit(
    model: Trainable,
    samples: pd.DataFrame | Samples,
    *,
    seed: int = 0,
    checkpoint: Path | None = None,
    loggers: Sequence[Logger] = (),
) -> float:
    """Train on a table or a data module, going on from `checkpoint` if it exists. Returns the seconds spent."""
    device, resumable, display = hardware.default_device(), Resumable(checkpoint), Display()
    model.to(device)
    reuse_freed_memory()
    if model.recipe.compile is True:
        getattr(model, "backbone", model).compile()
    several = world_size() > 1
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    with warnings.catch_warnings(), display.bar, resumable.heeding_sigterm():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.index else 1,
            num_nodes=world_size() // devices_per_node(),
            strategy=_across_devices(device) if several else "auto",
            # Methods choose what runs in half precision; only fp16 needs Lightning's loss scaling.
            precision="16-mixed" if model.active_precision == "fp16" else "32-true",
            plugins=[AtomicCheckpointIO(), Launched()],
            callbacks=[display, resumable],
            logger=list(loggers) or False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(
            model,
            Samples(samples, seed) if isinstance(samples, pd.DataFrame) else samples,
            ckpt_path=checkpoint if checkpoint and checkpoint.exists() else None,
        )
    model.to(device)
    return resumable.elapsed_s


def _across_devices(mine: torch.device) -> DDPStrategy:
    """A process may see only its own GPU, and it needs to know no other."""
    return DDPStrategy(parallel_devices=[mine] * devices_per_node())
