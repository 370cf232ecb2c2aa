"""Taking over the finished runs of format 1, which was written before a run's identity was."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import safe_open

from cvgl.datasets.tasks import BaseTask, Retrieval
from cvgl.evaluation.predictions import Predictions
from cvgl.experiments.identity import Identity
from cvgl.experiments.jobs import Plan
from cvgl.experiments.records import SCHEMA_VERSION, SCORING_REVISION, Record, Result
from cvgl.experiments.study import Training
from cvgl.models.base import storable, weight_options
from cvgl.models.card import MODEL_FILE, UNCHANGED_CODE
from cvgl.utils.errors import UsageError
from cvgl.utils.images import is_deep
from cvgl.utils.options import Role


def is_same_run(folder: Path, record: Record, plan: Plan, identity: Identity, training: Training | None) -> bool:
    """Whether today's code, given this job, would make that model again, up to its random draws."""
    card = identity.card
    if card.code != UNCHANGED_CODE or not (folder / MODEL_FILE).exists():
        return False
    try:
        recipe = plan.method.recipe_class().parse(record.recipe)
    except UsageError:
        return False
    options = recipe.departures(Role.NETWORK, Role.TRAINING)
    stored = (record.method, options, record.seed, record.source_weights, record.train_fingerprint)
    # An option that names a file never matches: nothing says what that file held then.
    wanted = (card.method, weight_options(plan.recipe), card.seed, identity.source_weights, identity.train_fingerprint)
    if stored != wanted:
        return False
    if training is None:
        return True
    was_split = record.recipe.get("micro_batch") or record.recipe.get("grad_checkpointing") or " x " in record.hardware
    chosen_by_test_options = record.recipe["keep_best"] and recipe.departures(Role.INFERENCE)
    return (
        record.precision == plan.precision
        and not chosen_by_test_options
        and not (was_split and _has_batch_norm(folder / MODEL_FILE))
        and not _has_deep_images([training.table])
    )


def upgraded(record: Record, plan: Plan, identity: Identity) -> Record:
    """Its results stay at revision 1 until `still_holds` has passed them."""
    recipe = plan.method.recipe_class().parse(record.recipe)
    inference = recipe.of_role(Role.INFERENCE)
    return record.model_copy(
        update={
            "schema_version": SCHEMA_VERSION,
            "identity": identity.key,
            "code": identity.card.code,
            "lineage": identity.card.lineage,
            "notes": plan.method.notes(recipe),
            "recipe": storable(recipe),
            "changes": {name: value for name, value in record.changes.items() if name in storable(recipe)},
            "results": [result.model_copy(update={"inference": inference}) for result in record.results],
        }
    )


def still_holds(result: Result, task: BaseTask, predictions: Predictions) -> bool:
    """Whether no later fix can have changed a result of an earlier revision."""
    if result.revision == SCORING_REVISION:
        return True
    if isinstance(task, Retrieval):
        # Identical vectors were ranked by rounding. They come from identical images, or from a collapsed model.
        no_better_than_chance = np.median(predictions.details["first_hit"]) >= 0.9 * len(task.gallery) / 2
        all_tied = len(np.unique(predictions.details["top"][:, 0])) <= 2
        if task.flaws() or no_better_than_chance or all_tied:
            return False
    return not _has_deep_images(task.tables)


def _has_deep_images(tables: Iterable[pd.DataFrame]) -> bool:
    """Those were read by their type's range."""
    paths = {path for table in tables for name in ("path", "right", "map_path") for path in table.get(name, ()) if path}
    return any(map(is_deep, paths))


def _has_batch_norm(path: Path) -> bool:
    with safe_open(path, "pt") as file:
        return any(name.startswith("backbone.") and name.endswith("running_mean") for name in file.keys())  # noqa: SIM118
