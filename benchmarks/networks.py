"""Images through networks: feeding them, evaluating, and int8."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image

import cvgl
from benchmarks import inputs, plain
from benchmarks.harness import Timing, count_flops, measure, row
from cvgl.datasets.university1652 import University1652
from cvgl.evaluation.retrieval import RetrievalEvaluator
from cvgl.utils.images import load_resized
from cvgl.utils.int8 import has_dot_products


def feeding(folder: Path, full: bool) -> None:
    """MFAF's loader with the network taken out, in one thread, on files of DenseUAV's sizes."""
    rng, rows = np.random.default_rng(0), []
    for place in range(96 if full else 16):
        for view, suffix, size_px in (("drone", "JPG", (1440, 1080)), ("satellite", "tif", (512, 512))):
            inputs.photo(path := folder / f"{place}.{suffix}", rng, size_px)
            rows.append((str(path), view, str(place)))
    model = cvgl.create_model("mfaf", backbone="test_resnet", pretrained=False)
    model.attach(pd.DataFrame(rows, columns=["path", "view", "place"]))
    plan, transform = torch.from_numpy(model.plan_epoch(rng)), plain.preprocessing(448)

    def plain_batch(rows: torch.Tensor) -> list[torch.Tensor]:
        return [torch.stack([transform(Image.open(model.paths[n]).convert("RGB")) for n in view]) for view in rows]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    baseline = measure(lambda: sum(len(plain_batch(rows)) for rows in plan), 2)
    for name, repeats in (("first epoch", 1), ("later epochs", 2)):
        ours = measure(lambda: sum(len(model.load_batch(rows)) for rows in plan), repeats)
        rates = f"{plan.numel() / ours.seconds:,.0f} against {plan.numel() / baseline.seconds:,.0f} images a second"
        row(f"Load {plan.numel()} images on one core, {name}", ours, baseline, rates)
    torch.set_num_threads(threads)
    decoded = [load_resized(model.paths[n], (448, 448), "bicubic") for n in plan[0, 1]]
    np.testing.assert_array_equal(model.load_batch(plan[0])["drone"], decoded)


def evaluation(folder: Path, full: bool) -> None:
    """The inputs are too few to repay compiling, so it is asked for, and its time is given apart."""
    on_gpu = plain.DEVICE.type == "cuda"
    cases = [("sample4geo", "ConvNeXt-B", 4, 5), ("mfaf", "EVA02-L", 4, 1)] if full else [("mccg", "ConvNeXt-T", 4, 8)]
    for method, name, places, views in cases:
        root = inputs.university(folder / method, *((80, 54) if on_gpu else (places, views)))
        model = cvgl.create_model(method, pretrained=False, compile=True).to(plain.DEVICE)
        size_px, mirror, started = model.recipe.image_size, model.recipe.test_mirror, time.perf_counter()
        files = {view: list(root.glob(f"test/gallery_{view}/*/*")) for view in ("drone", "satellite")}
        for view, paths in files.items():
            model.embed(paths[: 128 if on_gpu else max(2**18 // size_px**2, 1)], view)
        compiling_s, evaluate = time.perf_counter() - started, RetrievalEvaluator(model)
        ours = measure(partial(_both_directions, evaluate, root))
        distinct = evaluate.embedder.computed
        del model, evaluate

        backbone = cvgl.registry.method_class(method).preset_options("paper")["backbone"]
        net = timm.create_model(backbone, num_classes=0).to(plain.DEVICE).eval()
        baseline = measure(partial(plain.evaluate, net, root, size_px, mirror))
        flops = count_flops(partial(net.to("meta"), torch.zeros(1, 3, size_px, size_px, device="meta"))) * (1 + mirror)
        note = f"{len(list(root.rglob('*.jpeg')))} files; {compiling_s:.0f} s to compile and warm up"
        row(f"Evaluate {method}: {name} at {size_px} px", ours, baseline, note, flops * distinct)
        galleries = replace(baseline, seconds=baseline.value["gallery_drone"] + baseline.value["gallery_satellite"])
        row("The same without duplicate files", ours, galleries, f"{distinct} files", memory=False)


def _both_directions(evaluate: RetrievalEvaluator, root: Path) -> list[object]:
    return [evaluate(task) for task in University1652(root).load().identified().tasks]


def int8(folder: Path, full: bool) -> None:
    paths = list(inputs.university(folder / "set", 4, 3).glob("test/gallery_*/*/*"))
    cases = [("vit_small_patch14_dinov2", 224), ("convnext_base", 384)] if full else [("convnext_tiny", 128)]
    for backbone, size_px in cases:
        model = cvgl.create_model("zeroshot", backbone=backbone, image_size=size_px, pretrained=False)
        timings: dict[str, Timing] = {}
        for precision in ("int8", "fp32"):
            model.precision = precision
            model.embed(paths[:1])
            timings[precision] = measure(partial(model.embed, paths))
        note = f"plain is fp32; {'with' if has_dot_products() else 'no'} 8-bit dot products"
        row(f"`embed` {len(paths)} files in int8: {backbone} at {size_px} px", *timings.values(), note)
