"""Starting up, scanning, decoding, evaluating, scoring and searching."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.metrics import adjusted_rand_score
from torchvision.datasets import ImageFolder

import cvgl
from benchmarks import inputs, plain
from benchmarks.harness import count_flops, measure, row
from cvgl.datasets.university1652 import University1652
from cvgl.evaluation.retrieval import RetrievalEvaluator
from cvgl.experiments.records import read_record
from cvgl.models.uniabg.clustering import cluster
from cvgl.utils.images import load_resized
from cvgl.utils.parallel import prefetched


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


def decoding(folder: Path, full: bool) -> None:
    paths = list(inputs.university(folder / "set", 12 if full else 2, 27).rglob("*.jpeg"))
    ours = measure(
        lambda: sum(1 for _ in prefetched(partial(load_resized, size_px=(384, 384), resampling="bicubic"), paths)), 2
    )
    transform = plain.preprocessing(384)
    baseline = measure(lambda: sum(1 for path in paths if len(transform(Image.open(path).convert("RGB")))), 2)
    row(f"Decode {len(paths)} JPEGs of 512 px to 384 px", ours, baseline)


def evaluation(folder: Path, full: bool) -> None:
    on_gpu = plain.DEVICE.type == "cuda"
    cases = [("sample4geo", "ConvNeXt-B", 4, 5), ("mfaf", "EVA02-L", 4, 1)] if full else [("mccg", "ConvNeXt-T", 4, 8)]
    for method, name, places, views in cases:
        root = inputs.university(folder / method, *((80, 54) if on_gpu else (places, views)))
        model = cvgl.create_model(method, pretrained=False).to(plain.DEVICE)
        size_px, mirror = model.recipe.image_size, model.recipe.test_mirror
        evaluate = RetrievalEvaluator(model)
        ours = measure(
            lambda evaluate=evaluate, root=root: [
                evaluate(task) for task in University1652(root).load().identified().tasks
            ]
        )
        net = timm.create_model(model.recipe.backbone, num_classes=0).to(plain.DEVICE).eval()
        baseline = measure(partial(plain.evaluate, net, root, size_px, mirror))
        flops = count_flops(partial(net.to("meta"), torch.zeros(1, 3, size_px, size_px, device="meta"))) * (1 + mirror)
        note = f"{len(list(root.rglob('*.jpeg')))} files, {evaluate.embedder.computed} distinct"
        row(f"Evaluate {method}: {name} at {size_px} px", ours, baseline, note, flops * evaluate.embedder.computed)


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


def clustering(folder: Path, full: bool) -> None:
    for places in (175, 701) if full else (70,):
        # As long as ConvNeXt's features, and in no helpful order.
        labels = np.random.default_rng(0).permutation(np.repeat(np.arange(places), 54))
        features = 31 * torch.from_numpy(inputs.features(labels, 1, 1))
        ours = measure(partial(cluster, features.to(plain.DEVICE), 30, 6, 0.77, 5))
        baseline = measure(partial(plain.cluster, features))
        note = f"{ours.value.max() + 1} clusters, Rand index {adjusted_rand_score(ours.value, baseline.value):.4f}"
        row(f"Cluster {len(features):,} x 1024", ours, baseline, note)
