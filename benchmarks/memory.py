"""What a step of each `paper` preset takes on a small card, traced with tensors that hold no data."""

import weakref
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import cvgl
from benchmarks.harness import Timing, row
from cvgl.models.parts import footprint, splitting
from cvgl.models.parts.heads import ClassHead

CARD_BYTES, CONTEXT_BYTES = 12 * 2**30, 2**30  # CUDA and its libraries take their share first
METHODS = ("sample4geo", "dac", "uniabg", "mfaf", "mccg", "fsra", "lpn", "warg")


class Peak(TorchDispatchMode):
    """The most bytes that the tensors made inside hold at once."""

    def __init__(self) -> None:
        super().__init__()
        self.now, self.most, self.known = 0, 0, weakref.WeakSet()

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = operator(*arguments, **keywords or {})
        for storage in (x.untyped_storage() for x in tree_leaves(result) if isinstance(x, torch.Tensor)):
            if storage not in self.known:
                self.known.add(storage)
                self.now += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        self.most = max(self.most, self.now)
        return result

    def _free(self, size: int) -> None:
        self.now -= size


def step_loss(model: Any) -> torch.Tensor:
    size_px, count = model.recipe.image_size, model.recipe.batch_size
    images = torch.zeros(count, size_px, size_px, 3, dtype=torch.uint8)
    if model.needs:
        shapes = {"depth_m": (size_px, size_px), "unit_to_ray": (3, 3), "projection": (3, 4), "map_side_m": ()}
        batch = {"images": images, "maps": images.clone()} | {
            name: torch.ones(count, *shape) for name, shape in shapes.items()
        }
        return sum(model.losses(batch).values())
    extra = {"uniabg": ["drone"], "lpn": ["street", "google"]}.get(model.card.method, [])  # their largest steps
    views = ["satellite", "drone", *extra]
    features = model.extract_views([images.movedim(-1, 1) / 255 for _ in views], views)
    losses = model.pair_losses(*features[:2], torch.zeros(count, dtype=torch.long))
    return sum(losses.values()) + sum(each.pooled.sum() for each in features[2:])


def traced_bytes(method: str, micro_batch: str | None) -> tuple[int, splitting.Splitter]:
    """In fp32, which takes more than the half precision that a GPU would use."""
    options = (
        {"min_size": None} if method == "warg" else {"extra_views": ["street", "google"]} if method == "lpn" else {}
    )
    with torch.device("meta"):
        model = cvgl.create_model(method, pretrained=False, augmentation="none", **options)
        for head in model.modules():
            if isinstance(head, ClassHead):
                head.set_classes(701)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    moments = {"adamw": 2, "sgd": 1}[model.recipe.optimizer] * sum(
        p.nbytes for p in model.parameters() if p.requires_grad
    )
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        patch.object(splitting, "free_memory_bytes", lambda _: CARD_BYTES - CONTEXT_BYTES - weights),
        patch.object(splitting, "keeping_random_state", lambda _: nullcontext()),
        patch.object(footprint, "keeping_random_state", lambda _: nullcontext()),
        patch.object(FakeTensor, "tolist", lambda _: []),
        patch.object(torch, "equal", lambda *_: True),
    ):
        for layer in model.modules():
            for name, value in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
                fake = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype)
                setattr(
                    layer, name, torch.nn.Parameter(fake, value.requires_grad) if name in layer._parameters else fake
                )
        model._device, model.precision = torch.device("cpu"), "fp32"
        model.splitter = splitting.Splitter(model.train(), micro_batch, False)
        with Peak() as peak:
            peak.known.update(parameter.untyped_storage() for parameter in model.parameters())
            step_loss(model).backward()
    return CONTEXT_BYTES + weights + moments + peak.most, model.splitter


def card(folder: Path, full: bool) -> None:
    for method in METHODS if full else METHODS[-3:-1]:
        (whole, _), (auto, splitter) = (traced_bytes(method, micro_batch) for micro_batch in (None, "auto"))
        parts = f"{splitter.part_size} images at a time" if splitter.part_size else "the whole batch"
        note = f"{parts}; {'fits' if auto <= CARD_BYTES else 'DOES NOT FIT'}"
        row(
            f"Traced step of {method} on a 12 GiB card", Timing(0, auto / 1e6, None), Timing(0, whole / 1e6, None), note
        )
