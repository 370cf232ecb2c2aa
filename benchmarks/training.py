"""Training steps, loading and augmentation included. The baselines borrow cvgl's heads and losses."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision import transforms

import cvgl
from benchmarks import inputs, plain
from benchmarks.harness import Timing, measure, row
from cvgl.datasets.demo.moon import DemoMoon
from cvgl.datasets.university1652 import University1652
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.depthwise import DepthwiseConv2d
from cvgl.models.trainable import Trainable
from cvgl.training import fit

STEPS = 5


def per_step(train: Callable[[], object], model: Trainable, hook: str) -> Timing:
    """The mean time between calls of the loss, which leaves out start-up and the first step."""
    times, original = [], getattr(model, hook)
    with patch.object(model, hook, lambda *arguments: times.append(time.perf_counter()) or original(*arguments)):
        timing = measure(train)
    return replace(timing, seconds=float(np.diff(times[1:]).mean()))


def plain_retrieval(model: Trainable) -> None:
    for layer in model.modules():
        if isinstance(layer, DepthwiseConv2d):
            layer.__class__ = torch.nn.Conv2d
    size_px, net, rng = model.recipe.image_size, model.backbone.net, np.random.default_rng(0)
    if model.recipe.optimizer == "sgd":
        augment = [transforms.Pad(10, padding_mode="edge"), transforms.RandomAffine(90), transforms.RandomCrop(size_px)]
    else:
        jitter, blur = transforms.ColorJitter(0.15, 0.3, 0.3, 0.3), transforms.GaussianBlur(7)
        augment = [transforms.RandomApply([jitter], 0.5), transforms.RandomApply([blur], 0.3)]
    resize, *to_tensor = plain.preprocessing(size_px).transforms
    transform = transforms.Compose(
        [resize, *augment, transforms.RandomHorizontalFlip(), *to_tensor, transforms.RandomErasing()]
    )

    def load(rows: np.ndarray) -> list[Tensor]:
        views = [torch.stack([transform(Image.open(model.paths[row]).convert("RGB")) for row in view]) for view in rows]
        return [*views, torch.from_numpy(model.places[rows[0]])]

    def features(images: Tensor) -> Features:
        last = net.forward_features(images.to(plain.DEVICE))
        return Features(last, net.forward_head(last))

    def loss(batch: list[Tensor]) -> Tensor:
        return sum(model.pair_losses(features(batch[0]), features(batch[1]), batch[2].to(plain.DEVICE)).values())

    plan = list(np.concatenate([model.plan_epoch(rng) for _ in range(STEPS)])[:STEPS])
    loader = DataLoader(plan, None, collate_fn=load, num_workers=1 if plain.DEVICE.type == "cpu" else 8)
    plain.train(loss, list(model.parameters()), loader, model.recipe.optimizer == "sgd")


def plain_warg(model: Trainable) -> None:
    def loss(batch: dict[str, Tensor]) -> Tensor:
        return sum(model.losses({name: tensor.to(plain.DEVICE) for name, tensor in batch.items()}).values())

    def levels(images: Tensor) -> list[Tensor]:
        with plain.autocast():
            return model.backbone.levels(images.contiguous(), model.levels)

    plan = torch.from_numpy(model.plan_epoch(np.random.default_rng(0))[:STEPS])
    loader = DataLoader(plan, None, collate_fn=model.load_batch, num_workers=1)
    with (
        patch("cvgl.models.warg.graph.sliding_max", plain.square_max_pool),
        patch.object(model, "frozen_levels", levels),
    ):
        plain.train(loss, [p for p in model.parameters() if p.requires_grad], loader, sgd=False)


def training(folder: Path, full: bool) -> None:
    on_gpu = plain.DEVICE.type == "cuda"
    size_px, batch_size = (384, 24) if on_gpu else (224, 4) if full else (128, 2)
    table = University1652(inputs.university(folder / "set", 2 * batch_size, 6, "train")).load().train
    shared = {"pretrained": False, "max_steps": STEPS, "image_size": size_px, "batch_size": batch_size}
    convnext = {"backbone": "convnext_base" if on_gpu else "convnext_tiny"}
    stage_2 = {"stage1_lr": [], "rounds": 1, "hgfc": False, "center_views": True}
    for method, options in {"mfaf": convnext, "uniabg": convnext | stage_2, "sample4geo": convnext}.items():
        model = cvgl.create_model(method, **shared, **options)
        ours = per_step(partial(fit, model, table), model, "pair_losses")
        model.to(memory_format=torch.contiguous_format).train()
        baseline = per_step(partial(plain_retrieval, model), model, "pair_losses")
        row(f"Train {method}: a step of {batch_size} pairs, {options['backbone']} at {size_px} px", ours, baseline)

    model = cvgl.create_model("warg", **shared | {"batch_size": 2}, backbone="vit_small_patch16_dinov3", min_size=None)
    ours = per_step(partial(fit, model, DemoMoon().load().train), model, "losses")
    model.to(memory_format=torch.contiguous_format).train()
    baseline = per_step(partial(plain_warg, model), model, "losses")
    row(f"Train warg: a step of 2 frames, DINOv3-S at {size_px} px", ours, baseline)
