"""A user's own network as a run. Its weights stay with the user; the folder has only its record and predictions."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cvgl.datasets.base import Dataset
from cvgl.evaluation.base import Conditions
from cvgl.experiments.identity import Identity
from cvgl.experiments.results import Question, answer_all
from cvgl.experiments.run import Run, new_record
from cvgl.experiments.store import RunFolder, folder_for
from cvgl.experiments.study import NOTHING, open_study, require_one_subset, stated_card, stated_transfer
from cvgl.inference.network import NetworkEmbedder, NetworkOptions, Networks
from cvgl.models.card import Card
from cvgl.models.retrieval import RetrievalMethod
from cvgl.utils import hardware
from cvgl.utils.console import say
from cvgl.utils.hardware import Precision
from cvgl.utils.hashes import digest, pinning


def embedder_of(networks: Networks, options: dict[str, Any], precision: Precision) -> NetworkEmbedder:
    if isinstance(networks, RetrievalMethod):  # it brings its own preprocessing and test-time copies
        recipe = networks.recipe
        own = {"image_size": recipe.test_size or recipe.image_size}
        own |= recipe.model_dump(include={"resampling", "test_mirror", "test_rotations"})
        options = (
            own
            | {"view_sizes": {view: networks.input_size(view) for view in recipe.view_sizes | recipe.test_view_sizes}}
            | options
        )
        networks = copy.copy(networks)  # it shares the layers, and leaves the user's recipe as it is
        networks.recipe = recipe.model_copy(update={name: options[name] for name in ("test_mirror", "test_rotations")})
        networks.precision = precision
    return NetworkEmbedder(networks, NetworkOptions.parse(options), precision, hardware.default_device())


@pinning()
def run_network(
    embedder: NetworkEmbedder,
    dataset: Dataset,
    split: str,
    conditions: Conditions,
    out: Path,
    *,
    name: str,
    trained_on: str | None,
    seed: int | None,
    ablation: Mapping[str, Any],
) -> Run:
    """Networks are averaged as seeds only if they are given seeds, and differ in nothing but their weights."""
    known = getattr(embedder.all[0], "card", None)  # one of cvgl's own models knows what it has seen
    if not isinstance(known, Card) and trained_on != NOTHING and stated_transfer(trained_on, dataset.name) is None:
        require_one_subset(dataset)
    study = open_study(dataset, split, False, known if isinstance(known, Card) else None)
    if trained_on or not isinstance(known, Card):
        study.transfer = stated_transfer(trained_on, dataset.name)
    elif known.trained_on:
        trained_on = " + ".join(known.trained_on)
    embedder.views = sorted({view for task in study.tasks for table in task.tables for view in table.view.unique()})
    say(f"{name} runs on {hardware.describe()}, in {embedder.active_precision}.")
    with embedder.borrowed():
        card = stated_card(name, "network", trained_on, seed, ablation, f"source {embedder.structure()[:12]}")
        card.lineage = digest(card.lineage, embedder.weights() if seed is None else None)
        identity = Identity(card, f"{name}-{dataset.name}", contents=embedder.identity())
        folder = RunFolder(folder_for(out, identity.prefix, identity.key))
        with folder.locked():
            parameters = sum(parameter.numel() for parameter in embedder.all.parameters())
            record = folder.read_record() or new_record(identity, embedder.active_precision, parameters=parameters)
            questions = [
                Question.of(study, task, conditions, embedder.options, embedder.active_precision)
                for task in study.tasks
            ]
            return Run(folder.path, answer_all(questions, conditions, study, folder, record, lambda: embedder))
