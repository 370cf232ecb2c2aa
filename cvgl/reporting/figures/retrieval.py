"""A retrieval result's figures."""

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import TSNE

from cvgl.inference.batches import as_float
from cvgl.inference.perturb import for_view
from cvgl.reporting.figures.drawing import RIGHT, WRONG, Figures, Subject, chart, in_stored_order, panels, show
from cvgl.utils.images import read_rgb, resize

FAILURES, SUCCESSES, RESULTS = 5, 2, 5
TSNE_PLACES, TSNE_VIEWS = 20, 6


def retrieval_figures(subject: Subject) -> Figures:
    model, task, predictions, perturbation = subject.model, subject.task, subject.predictions, subject.perturbation
    details = predictions.details
    queries = in_stored_order(task.queries, details["identity"])
    gallery = in_stored_order(task.gallery, details["gallery_identity"])

    def seen(row: pd.Series, size_px: int = 192) -> np.ndarray:
        rgb, degrade = read_rgb(row.path), for_view(perturbation, row.view)
        return resize(degrade(rgb) if degrade else rgb, size_px)

    first_hit = details["first_hit"]
    figure, axes = chart()
    ks = np.unique(np.geomspace(1, len(gallery), 200).round())
    axes.step(ks, 100 * np.searchsorted(np.sort(first_hit), ks, "right") / len(first_hit), where="post")
    axes.set(xscale="log", xlabel="K", ylabel="R@K (%)", ylim=(0, 101), xlim=(1, max(len(gallery), 2)))
    yield "recall", "Recall against the number of results considered.", figure

    worst_first = (
        pd.Series(queries.place.to_numpy()).iloc[np.argsort(-first_hit, kind="stable")].drop_duplicates().index
    )
    shown = list(dict.fromkeys([*worst_first[:FAILURES], *np.argsort(first_hit, kind="stable")[:SUCCESSES]]))
    figure, grid = panels(len(shown), 2 + min(RESULTS, details["top"].shape[1]), 1.55)
    for n, (query_axes, answer_axes, *result_axes) in zip(shown, grid, strict=True):
        query = queries.iloc[n]
        show(query_axes, seen(query), f"query {query.place}")
        if len(answers := gallery[gallery.place == query.place]):
            show(answer_axes, seen(answers.iloc[0]), f"its place: rank {first_hit[n]:.0f}")
        for rank, (axes, index) in enumerate(zip(result_axes, details["top"][n], strict=False), 1):
            right = gallery.place.iloc[index] == query.place
            show(axes, seen(gallery.iloc[index]), f"{rank}: {'right' if right else 'wrong'}")
            axes.spines[:].set(color=RIGHT if right else WRONG, linewidth=4)
    yield (
        "top5",
        "The worst failures, one per place, then two of the best queries, each with its top five.",
        figure,
    )

    places = queries.place.drop_duplicates().head(TSNE_PLACES).tolist()
    sides = [table[table.place.isin(places)].groupby("place").head(TSNE_VIEWS) for table in (queries, gallery)]
    if (count := sum(map(len, sides))) > 3:
        vectors = model.embed([seen(row, model.recipe.image_size) for side in sides for _, row in side.iterrows()])
        points = TSNE(perplexity=min(10, (count - 1) / 3), init="random", random_state=0).fit_transform(vectors)
        figure, axes = chart()
        for side, xy, marker in zip(sides, np.split(points, [len(sides[0])]), "o*", strict=True):
            colours = [places.index(place) for place in side.place]
            label = side.view.iloc[0] if len(side) else None
            axes.scatter(
                xy[:, 0],
                xy[:, 1],
                60,
                colours,
                marker=marker,
                cmap="tab20",
                vmin=0,
                vmax=19,
                edgecolors="k",
                linewidths=0.4,
                label=label,
            )
        axes.set(xticks=[], yticks=[])
        figure.legend(loc="outside right upper")
        yield "tsne", f"t-SNE of both views of {len(places)} places. Each place has one colour.", figure

    rows = [
        side.drop_duplicates("place").sort_values("place").iloc[n]
        for n in range(3)
        for side in sides
        if side.place.nunique() > n
    ]
    with model.evaluating():
        images = torch.from_numpy(np.stack([seen(row, model.recipe.image_size) for row in rows]))
        maps = model.activation_maps(model.extract(as_float(images.to(model.device))))
    cells = "{} x {}".format(*next(iter(maps.values())).shape[2:])
    figure, grid = panels(1 + len(maps), len(rows), 1.8)
    for n, row in enumerate(rows):
        show(grid[0, n], seen(row), f"{row.view} {row.place}")
        for axes, (name, activations) in zip(grid[1:, n], maps.items(), strict=True):
            show(
                axes,
                seen(row),
                name,
                (activations[n] * activations[n].mean((1, 2), keepdim=True)).sum(0).cpu().numpy(),
            )
    yield (
        "heat",
        f"What each of a branch's {cells} cells adds to its pooled feature (red is most).",
        figure,
    )
