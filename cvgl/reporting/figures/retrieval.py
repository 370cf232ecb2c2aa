"""A retrieval result's figures. Each is drawn if what it needs is at hand: predictions, images, or the model too."""

from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import TSNE

from cvgl.datasets.overlap import NEAR
from cvgl.inference.batches import as_float
from cvgl.inference.embedding import embed_images, load_input
from cvgl.inference.perturb import for_view
from cvgl.metrics.relevance import POSITIVE
from cvgl.models.retrieval import RetrievalMethod
from cvgl.reporting.figures.curves import draw_recall
from cvgl.reporting.figures.drawing import RIGHT, WRONG, Figures, Subject, chart, in_stored_order, panels, show
from cvgl.utils.errors import UsageError
from cvgl.utils.images import load_resized, resize

FAILURES, SUCCESSES, RESULTS = 5, 2, 5
TSNE_PLACES, TSNE_VIEWS = 20, 6
SHOWN_PX = (192, 192)
READABLE_CELLS = 12


def retrieval_figures(subject: Subject) -> Figures:
    details = subject.predictions.details
    figure, axes = chart()
    draw_recall(axes, [details["first_hit"]], subject.result.gallery or 1)
    yield "recall", "Recall against the number of results considered.", figure
    if subject.task is None or "gallery_identity" not in details:
        return
    queries = in_stored_order(subject.task.queries, details["identity"])
    gallery = in_stored_order(subject.task.gallery, details["gallery_identity"])
    yield from _best_results(subject, queries, gallery)
    if subject.model is not None:
        queries, gallery = (table.assign(place=table.place.str.removeprefix(NEAR)) for table in (queries, gallery))
        places = queries.place.drop_duplicates().head(TSNE_PLACES).tolist()
        sides = [table[table.place.isin(places)].groupby("place").head(TSNE_VIEWS) for table in (queries, gallery)]
        yield from _tsne(subject, [side for side in sides if len(side)], places)
        yield from _heat_maps(subject, sides)


def _seen(subject: Subject, row: pd.Series) -> np.ndarray:
    """As the model was shown it."""
    degrade = for_view(subject.perturbation, row.view)
    if subject.model is not None:
        return load_input(subject.model, row.path, row.view, degrade)
    size_px = (subject.result.inference.get("image_size", SHOWN_PX[0]),) * 2
    return degrade.load(row.path, size_px, "area") if degrade else load_resized(row.path, SHOWN_PX)


def _shown(subject: Subject, row: pd.Series) -> np.ndarray:
    perturbed = for_view(subject.perturbation, row.view)
    return resize(_seen(subject, row), SHOWN_PX) if perturbed else load_resized(row.path, SHOWN_PX)


def _best_results(subject: Subject, queries: pd.DataFrame, gallery: pd.DataFrame) -> Figures:
    first_hit, top = (subject.predictions.details[name] for name in ("first_hit", "top"))
    worst_first = queries.place.iloc[np.argsort(-first_hit, kind="stable")].drop_duplicates().index
    chosen = list(dict.fromkeys([*worst_first[:FAILURES], *np.argsort(first_hit, kind="stable")[:SUCCESSES]]))
    right_ones = subject.task.relevance().of_grade(POSITIVE)
    identities = [table.identity.to_numpy() for table in (subject.task.asked, subject.task.gallery)]
    figure, grid = panels(len(chosen), 2 + min(RESULTS, top.shape[1]), 1.55)
    for n, (query_axes, answer_axes, *result_axes) in zip(chosen, grid, strict=True):
        query = queries.iloc[n]
        show(query_axes, _shown(subject, query), f"query {query.place}")
        answering = identities[1][right_ones.gallery[(identities[0] == query.identity)[right_ones.query]]]
        if len(answers := gallery[gallery.identity.isin(answering)]):
            show(answer_axes, _shown(subject, answers.iloc[0]), f"its place: rank {first_hit[n]:.0f}")
        for rank, (axes, index) in enumerate(zip(result_axes, top[n], strict=False), 1):
            right = index in answers.index
            show(axes, _shown(subject, gallery.iloc[index]), f"{rank}: {'right' if right else 'wrong'}")
            axes.spines[:].set(color=RIGHT if right else WRONG, linewidth=4)
    yield "top5", "The worst failures, one per place, then two of the best queries, each with its top five.", figure


def _tsne(subject: Subject, sides: list[pd.DataFrame], places: list[str]) -> Figures:
    if (count := sum(map(len, sides))) <= 3:
        return
    images = [[_seen(subject, row) for _, row in side.iterrows()] for side in sides]
    vectors = [embed_images(subject.model, some, side.view.iloc[0]) for some, side in zip(images, sides, strict=True)]
    tsne = TSNE(perplexity=min(10, (count - 1) / 3), init="random", random_state=0)
    points = np.split(tsne.fit_transform(np.concatenate(vectors)), [len(sides[0])])
    figure, axes = chart()
    for side, xy, marker in zip(sides, points, "o*", strict=False):
        colours = [f"C{places.index(place) % 10}" for place in side.place]
        edges = ["black" if places.index(place) < 10 else "white" for place in side.place]
        axes.scatter(xy[:, 0], xy[:, 1], 60, colours, marker=marker, edgecolors=edges, label=side.view.iloc[0])
    axes.set(xticks=[], yticks=[])
    figure.legend(loc="outside right upper")
    yield "tsne", f"t-SNE of both views of {len(places)} places. Each place has one colour and outline.", figure


def _heat_maps(subject: Subject, sides: list[pd.DataFrame]) -> Figures:
    firsts = [side.drop_duplicates("place").sort_values("place") for side in sides]
    rows = [side.iloc[n] for n in range(3) for side in firsts if len(side) > n]
    model, note = subject.model, ""
    try:
        maps = [_activations(subject, model, row) for row in rows]
    except AttributeError:  # a method with a `forward` of its own has no maps to show
        return
    if (cells := min(next(iter(maps[0].values())).shape[1:])) == 1:
        return
    if cells < READABLE_CELLS and subject.load_model:
        size_px = min((model.recipe.test_size or model.recipe.image_size) * -(-READABLE_CELLS // cells), 4096)
        with suppress(UsageError):  # some backbones take only one size
            larger = subject.load_model(test_size=size_px)
            maps, note = [_activations(subject, larger, row) for row in rows], f" Images are enlarged to {size_px} px."
    figure, grid = panels(1 + len(maps[0]), len(rows), 1.8)
    for column, row, by_name in zip(grid.T, rows, maps, strict=True):
        show(column[0], _shown(subject, row), f"{row.view} {row.place}")
        for axes, (name, activations) in zip(column[1:], by_name.items(), strict=True):
            show(axes, _shown(subject, row), name, (activations * activations.mean((1, 2), keepdims=True)).sum(0))
    shape = "{} x {}".format(*next(iter(maps[0].values())).shape[1:])
    yield "heat", f"What each of a branch's {shape} cells adds to its pooled feature (red is most).{note}", figure


def _activations(subject: Subject, model: RetrievalMethod, row: pd.Series) -> dict[str, np.ndarray]:
    perturbed = for_view(subject.perturbation, row.view)
    pixels = (
        resize(_seen(subject, row), model.input_size(row.view)) if perturbed else load_input(model, row.path, row.view)
    )
    with model.evaluating():
        features = model.features(as_float(torch.tensor(pixels[None], device=model.device)), row.view)
        return {name: map[0].cpu().numpy() for name, map in model.activation_maps(features).items()}
