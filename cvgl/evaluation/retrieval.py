"""Evaluate a retrieval method on queries and a gallery."""

import numpy as np
import pandas as pd

from cvgl.datasets.base import Task
from cvgl.datasets.check import short_identities
from cvgl.embedding import FileEmbedder
from cvgl.evaluation.predictions import Predictions
from cvgl.metrics.ranking import Side
from cvgl.metrics.scoring import apply_protocol, retrieval_outcomes
from cvgl.perturb import Perturbation, for_view

KEPT_RESULTS = 10


def evaluate_retrieval(
    embed: FileEmbedder, task: Task, protocol: str, perturbation: Perturbation | None
) -> Predictions:
    assert task.gallery is not None
    places = pd.Index(pd.concat([task.queries.place, task.gallery.place]).unique())
    located = all("lat" in table and table.lat.notna().all() for table in task.tables)

    def side(table: pd.DataFrame) -> Side:
        features = embed(table.path.tolist(), for_view(perturbation, table.view.iloc[0]))
        return Side(
            features,
            places.get_indexer(table.place),
            table[["lon", "lat"]].to_numpy(float) if located else None,
        )

    queries, gallery = map(side, task.tables)
    outcomes, details = retrieval_outcomes(queries, apply_protocol(queries, gallery, protocol), KEPT_RESULTS)
    details |= {f"gallery_{name}": np.array(task.gallery[name].tolist(), str) for name in ("path", "place")}
    details["gallery_identity"] = short_identities(task.gallery)
    return Predictions(outcomes, details)
