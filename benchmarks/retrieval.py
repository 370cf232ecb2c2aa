"""Starting up, scanning, scoring and searching."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import adjusted_rand_score
from torchvision.datasets import ImageFolder

import cvgl
from benchmarks import inputs, plain
from benchmarks.harness import Timing, measure, row
from cvgl.datasets.university1652 import University1652
from cvgl.experiments.records import read_record
from cvgl.models.parts.mining import nearest_by_similarity
from cvgl.models.parts.samplers import hard_batches
from cvgl.models.uniabg.clustering import cluster


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def commands(folder: Path, full: bool) -> None:
    root, runs = inputs.university(folder / "set", 40 if full else 8, 27), 200 if full else 10
    options = ["--set=backbone=resnet18", "--set=pretrained=false", "--set=image_size=256", "--out", folder / "run"]
    ours = measure(
        lambda: python("-m", "cvgl", "bench", "--method=zeroshot", "--dataset=university1652", "--root", root, *options)
    )
    baseline = measure(lambda: python(plain.__file__, "resnet18", root, 256))
    row(
        f"`cvgl bench`, ResNet-18 at 256 px, {len(list(root.rglob('*.jpeg'))):,} files",
        ours,
        baseline,
        "whole process",
        memory=False,
    )

    record = read_record(next(folder.glob("run/zeroshot*")))
    for n in range(runs):
        record.model_copy(update={"seed": n % 4, "method": f"method {n // 4}"}).save(folder / f"runs/{n}")
    for name, arguments in {"--help": [], "list": [], "leaderboard": [folder / "runs"]}.items():
        timing = measure(partial(python, "-m", "cvgl", name, *arguments), 3)
        row(f"`cvgl {name}`", timing, note=f"{runs} runs" if arguments else "", memory=False)


def scanning(folder: Path, full: bool) -> None:
    root = inputs.university(folder / "set", 951 if full else 50, 54, empty=True)
    baseline = measure(lambda: sum(len(ImageFolder(path)) for path in root.glob("test/*")), 2)
    row(f"Scan {baseline.value:,} files", measure(lambda: University1652(root).load(), 2), baseline)


def scoring(folder: Path, full: bool) -> None:
    places, queried = (951, 701) if full else (200, 80)
    drone_labels, tile_labels = np.repeat(np.arange(places), 54), np.arange(places)
    drones, tiles = inputs.features(drone_labels, 3, 1), inputs.features(tile_labels, 3, 2)
    tasks = [
        (drones[: 54 * queried], tiles, drone_labels[: 54 * queried], tile_labels),
        (tiles[:queried], drones, tile_labels[:queried], drone_labels),
    ]
    ours = measure(lambda: [cvgl.score(*task) for task in tasks], 3)
    baseline = measure(lambda: [plain.score(*task) for task in tasks])
    np.testing.assert_allclose([(m["R@1"], m["AP"]) for m in ours.value], baseline.value, atol=0.01)
    flops = 2 * 1024 * sum(len(task[0]) * len(task[1]) for task in tasks)
    row(f"Score {54 * queried:,} x {places} and {queried} x {54 * places:,}", ours, baseline, flops=flops)
    np.savez(
        folder / "features.npz",
        **dict(zip(("query_features", "gallery_features", "query_labels", "gallery_labels"), tasks[0], strict=True)),
    )
    row(
        "`cvgl score`, the first of those",
        measure(lambda: python("-m", "cvgl", "score", folder / "features.npz"), 2),
        memory=False,
    )
    for times in (1, 10):
        labels = np.repeat(np.arange(times * places), 54)
        timing = measure(
            partial(cvgl.score, tiles[:queried], inputs.features(labels, 3, 1), tile_labels[:queried], labels), 2
        )
        row(f"Score {queried} x {len(labels):,}", timing, flops=2 * 1024 * queried * len(labels))


def vigor(folder: Path, full: bool) -> None:
    """The baselines hold a whole matrix, 19 GB at full size, so they get a tenth of the queries."""
    count, tiles = (52_605, 90_618) if full else (5000, 9000)
    rng, share = np.random.default_rng(0), count // 10
    four = (rng.integers(tiles - 3, size=(count, 1)) + np.arange(4)).astype(np.int64)
    gallery = inputs.features(np.arange(tiles), 1, 1)
    queries = gallery[four[:, 0]] + 0.8 * gallery[four[:, 1]] + rng.standard_normal((count, 1024), np.float32) / 5
    pairs = np.column_stack([np.arange(count).repeat(4), four.ravel(), np.tile([1, 2, 2, 2], count)])
    views, every_tile = torch.from_numpy(queries), torch.from_numpy(gallery)

    ours = measure(lambda: cvgl.score(queries, gallery, pairs=pairs, dataset="vigor"))
    baseline = measure(lambda: plain.score_with_semi_positives(views[:share], every_tile, four[:share]))
    part = cvgl.score(queries[:share], gallery, pairs=pairs[: 4 * share], dataset="vigor")
    np.testing.assert_allclose((part["R@1"], part["hit_rate"]), baseline.value, atol=0.1)
    note, tenfold = "plain: ten times a tenth", partial(_times, factor=count / share)
    row(f"Score {count:,} x {tiles:,} with semi-positives", ours, tenfold(baseline), note, 2 * 1024 * count * tiles)

    trained = every_tile[: round(0.76 * count)]  # about the tiles that are some panorama's positive
    ours = measure(lambda: nearest_by_similarity(views, trained, 129))
    baseline = tenfold(measure(lambda: plain.mine(views[:share], trained, 128)))
    row(f"Mine {count:,} x {len(trained):,}", ours, baseline, note, 2 * 1024 * count * len(trained))
    places = rng.integers(len(trained), size=count)
    row("Form an epoch's hard batches from those", measure(lambda: hard_batches(places, ours.value, 128, rng)))


def _times(timing: Timing, factor: float) -> Timing:
    return replace(timing, seconds=factor * timing.seconds, peak_mb=factor * timing.peak_mb)


def reranking(folder: Path, full: bool) -> None:
    labels, tiles = np.repeat(np.arange(200 if full else 40), 50), np.arange(200)
    task = (inputs.features(labels, 3, 1), inputs.features(tiles, 3, 2), labels, tiles)
    for name in ("query-expansion", "k-reciprocal"):
        row(f"`{name}`, {len(labels):,} x 200", measure(partial(cvgl.score, *task, rerank=name)))


def clustering(folder: Path, full: bool) -> None:
    for places in (175, 701) if full else (70,):
        # As long as ConvNeXt's features, and in no helpful order.
        labels = np.random.default_rng(0).permutation(np.repeat(np.arange(places), 54))
        features = 31 * torch.from_numpy(inputs.features(labels, 1, 1))
        ours = measure(partial(cluster, features.to(plain.DEVICE), 30, 6, 0.77, 5))
        baseline = measure(partial(plain.cluster, features))
        note = f"{ours.value.max() + 1} clusters, Rand index {adjusted_rand_score(ours.value, baseline.value):.4f}"
        row(f"Cluster {len(features):,} x 1024", ours, baseline, note)
