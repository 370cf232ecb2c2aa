"""Indexing a large map, and searching a large index."""

from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.windows import Window

from benchmarks import inputs
from benchmarks.harness import measure, row
from cvgl.inference.nearest import Searcher, exact_top_k
from cvgl.mapping.locator import Locator


def indexing(folder: Path, full: bool) -> None:
    side_px, transform = 20_000 if full else 4000, rasterio.Affine(0.04, 0, 500_000, 0, -0.04, 5_000_000)
    block = cv2.resize(np.random.default_rng(0).integers(1, 255, (250, 250, 3), np.uint8), (2000, 2000)).transpose(
        2, 0, 1
    )
    with rasterio.open(
        folder / "map.tif", "w", "GTiff", side_px, side_px, 3, "EPSG:32632", transform, "uint8", tiled=True
    ) as file:
        for row_px, column_px in np.ndindex(side_px // 2000, side_px // 2000):
            file.write(block, window=Window(2000 * column_px, 2000 * row_px, 2000, 2000))
    for name in ("Index", "Reopen the index of"):
        timing = measure(lambda: Locator(folder / "map.tif"))
        row(f"{name} a {side_px:,} px square map", timing, note=f"{len(timing.value.aligner.pyramid.levels)} levels")


def faiss(folder: Path, full: bool) -> None:
    if not find_spec("faiss"):
        return
    labels = np.repeat(np.arange(5000 if full else 500), 50)
    gallery, queries = inputs.features(labels, 1, 1), inputs.features(labels[:: len(labels) // 50], 1, 2)
    built = measure(lambda: Searcher(gallery, folder / "index.faiss", exact_up_to=0))
    ours = measure(lambda: [built.value.top_k(query[None], 10)[0] for query in queries], 2)
    exact = measure(lambda: [exact_top_k(query[None], gallery, 10)[0] for query in queries])
    recall = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(ours.value, exact.value, strict=True)])
    row(
        f"faiss: 50 queries in turn, top 10 of {len(gallery):,}",
        ours,
        exact,
        f"recall {recall:.1%}; built in {built.seconds:.0f} s",
    )
