"""Evaluate any `Embedder` on queries and a gallery."""

from typing import Any

import numpy as np
import pandas as pd

from cvgl.datasets.tasks import Retrieval
from cvgl.evaluation.base import Conditions, Evaluator, sample_details
from cvgl.evaluation.predictions import Predictions
from cvgl.evaluation.vectors import Truth, check_protocol, predict
from cvgl.inference.cost import gflops
from cvgl.inference.embedder import Embedder
from cvgl.inference.embedding import FileEmbedder
from cvgl.inference.perturb import Perturbation, for_view
from cvgl.inference.rerank import Images, Search, check_alignable, reranker
from cvgl.metrics.geo import Positions
from cvgl.metrics.retrieval import DEEPEST_K
from cvgl.utils.errors import UsageError


class RetrievalEvaluator(Evaluator):
    error = "R@1"

    def __init__(self, model: Embedder, cached: bool = True) -> None:
        super().__init__(model, cached)
        self.embedder = FileEmbedder(model, cached)

    @classmethod
    def check(cls, dataset: str, conditions: Conditions) -> None:
        check_protocol(conditions.protocol)
        reranker(conditions.rerank)

    @classmethod
    def check_task(cls, task: Retrieval, conditions: Conditions) -> None:
        super().check_task(task, conditions)
        if task.pairs is not None and conditions.protocol != "full":
            raise UsageError(f"In {task.label}, tiles overlap and none is a distractor: only protocol full applies.")
        if conditions.rerank == "align":
            check_alignable(_images(task, conditions))

    def predict(self, task: Retrieval, conditions: Conditions) -> Predictions:
        computed, computing_s = self.embedder.computed, self.embedder.computing_s
        queries, gallery = (self.embed(table, conditions.perturbation) for table in task.tables)
        if task.multi_query:
            queries = (
                pd.DataFrame(queries).groupby(task.queries.place.to_numpy()).mean().loc[task.asked.place].to_numpy()
            )
        search = Search(queries, gallery, _images(task, conditions), self.precision)
        predictions = predict(search, truth_of(task), conditions.protocol, conditions.rerank, DEEPEST_K)
        predictions.details |= sample_details(task.gallery, "gallery_")
        if images := self.embedder.computed - computed:
            predictions.images_per_s = images / (self.embedder.computing_s - computing_s)
        return predictions

    def cost(self, task: Retrieval) -> dict[str, Any]:
        view = task.queries.view.iloc[0]
        dimensions = len(next(iter(self.embedder.vectors.values()))) // np.float32().nbytes
        return {"gflops": gflops(self.model, view), "dimensions": dimensions}

    def embed(self, table: pd.DataFrame, perturbation: Perturbation | None) -> np.ndarray:
        rows_of = table.groupby("view").indices
        parts = [
            self.embedder(table.path.iloc[rows].tolist(), view, for_view(perturbation, view))
            for view, rows in rows_of.items()
        ]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts)[np.argsort(np.concatenate(list(rows_of.values())))]


def _images(task: Retrieval, conditions: Conditions) -> tuple[Images, Images] | None:
    def of(table: pd.DataFrame) -> Images:
        view = " and ".join(table.view.unique())
        return Images(table.path.to_numpy(), view, for_view(conditions.perturbation, view))

    return None if task.multi_query else (of(task.queries), of(task.gallery))


def truth_of(task: Retrieval) -> Truth:
    for columns, in_degrees in ((["lon", "lat"], True), (["x_m", "y_m"], False)):
        if all(columns[0] in table and table[columns].notna().all(axis=None) for table in task.tables):
            queries, gallery = (table[columns].to_numpy(float) for table in (task.asked, task.gallery))
            return Truth(task.relevance(), Positions(queries, gallery, in_degrees), rules=task.rules)
    return Truth(task.relevance(), rules=task.rules)
