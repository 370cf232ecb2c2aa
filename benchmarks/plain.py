"""Baselines: each job as the papers' code goes about it, written plainly and not slowed down."""

import ctypes
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from sklearn.cluster import DBSCAN
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
if DEVICE.type == "cuda":
    DTYPE = torch.bfloat16 if torch.cuda.get_device_capability()[0] >= 8 else torch.float16
else:
    DTYPE = torch.bfloat16 if any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16"))) else torch.float32
NORMALIZE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def autocast() -> AbstractContextManager:
    """The precision that cvgl takes on this device."""
    return torch.autocast(DEVICE.type, DTYPE) if torch.float32 != DTYPE else nullcontext()


def usual_allocator() -> None:
    """Undo cvgl's setting of glibc's M_TRIM_THRESHOLD, which the papers' code does not have."""
    ctypes.CDLL(None).mallopt(-1, 2**26)


def preprocessing(size_px: int) -> transforms.Compose:
    resize = transforms.Resize((size_px, size_px), transforms.InterpolationMode.BICUBIC)
    return transforms.Compose([resize, transforms.ToTensor(), NORMALIZE])


def score(
    queries: np.ndarray, gallery: np.ndarray, query_labels: np.ndarray, gallery_labels: np.ndarray
) -> tuple[float, float]:
    """R@1 and AP, by sorting the gallery once for each query."""
    gallery_tensor, hits, areas = torch.from_numpy(gallery), [], []
    for query, label in zip(torch.from_numpy(queries), query_labels, strict=True):
        order = np.argsort((gallery_tensor @ query).numpy())[::-1]
        ranks = np.flatnonzero(gallery_labels[order] == label)
        hits.append(ranks[0] == 0)
        areas.append(sum((n + 1) / (r + 1) + (n / r if r else 1) for n, r in enumerate(ranks)) / 2 / len(ranks))
    return 100 * np.mean(hits), 100 * np.mean(areas)


@torch.no_grad()
def evaluate(net: nn.Module, root: Path, size_px: int, mirror: bool) -> dict[str, float]:
    """Both directions of a University-1652 tree: embed all four folders, then score. Returns each folder's seconds."""
    usual_allocator()
    seconds = {}

    def embed(name: str) -> tuple[np.ndarray, np.ndarray]:
        folder, features, started = ImageFolder(root / "test" / name, preprocessing(size_px)), [], time.perf_counter()
        on_gpu = DEVICE.type == "cuda"
        for images, _ in DataLoader(folder, 128 if on_gpu else 8, num_workers=8 if on_gpu else 1, pin_memory=on_gpu):
            images = images.to(DEVICE)
            with autocast():
                features.append(F.normalize(net(images) + net(images.flip(3)) if mirror else net(images)).float().cpu())
        seconds[name] = time.perf_counter() - started
        return torch.cat(features).numpy(), np.array([int(folder.classes[target]) for target in folder.targets])

    for query_view, gallery_view in (("drone", "satellite"), ("satellite", "drone")):
        (queries, query_labels), (gallery, gallery_labels) = (
            embed(f"query_{query_view}"),
            embed(f"gallery_{gallery_view}"),
        )
        score(queries, gallery, query_labels, gallery_labels)
    return seconds


def score_with_semi_positives(queries: Tensor, gallery: Tensor, tiles: np.ndarray) -> tuple[float, float]:
    """R@1 and hit rate, from the whole matrix. `tiles` has each query's positive, and then its semi-positives."""
    scores, hits = torch.cat([some @ gallery.T for some in queries.split(1000)]), []
    for row, (positive, *semis) in zip(scores, tiles, strict=True):
        ahead = row > row[positive]
        hits.append((ahead.sum() == 0, ahead.sum() - ahead[semis].sum() == 0))
    return tuple(100 * np.mean(hits, axis=0))


def mine(views: Tensor, tiles: Tensor, count: int) -> dict[int, list[int]]:
    """Each view's nearest wrong tiles, from the whole matrix."""
    nearest = torch.cat([some @ tiles.T for some in views.split(1000)]).topk(count + 1).indices
    return {n: row[row != n][:count].tolist() for n, row in enumerate(nearest)}


def train(step_loss: Callable[..., Tensor], parameters: Sequence[Tensor], loader: DataLoader, sgd: bool) -> None:
    usual_allocator()
    optimizer = torch.optim.SGD(parameters, 1e-4, 0.9, nesterov=True) if sgd else torch.optim.AdamW(parameters, 1e-4)
    scaler = torch.amp.GradScaler(enabled=torch.float16 == DTYPE)
    for batch in loader:
        with autocast():
            loss = step_loss(batch)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


def cluster(features: Tensor, k1: int = 30, k2: int = 6) -> np.ndarray:
    """UniABG's clustering, with dense N x N arrays and a loop over images for every step."""
    n, squares = len(features), features.square().sum(1)
    near = torch.cat([(2 * some @ features.T - squares).topk(k1).indices for some in features.split(1024)]).numpy()

    def reciprocal(i: int, k: int) -> np.ndarray:
        return near[i, :k][(near[near[i, :k], :k] == i).any(1)]

    wide, narrow = ([reciprocal(i, k) for i in range(n)] for k in (k1, round(k1 / 2) + 1))
    weights = np.zeros((n, n), np.float32)
    for i in range(n):
        added = [narrow[j] for j in wide[i] if len(np.intersect1d(narrow[j], wide[i])) > 2 / 3 * len(narrow[j])]
        members = np.unique(np.concatenate([wide[i], *added]))
        weights[i, members] = (2 * features[members] @ features[i]).softmax(0).numpy()
    smoothed = np.empty_like(weights)
    for i in range(n):
        smoothed[i] = weights[near[i, :k2]].mean(0)
    del weights
    sharers = [np.flatnonzero(smoothed[:, column]) for column in range(n)]
    distance = np.empty_like(smoothed)
    for i in range(n):
        overlap = np.zeros(n, np.float32)
        for column in np.flatnonzero(smoothed[i]):
            overlap[sharers[column]] += np.minimum(smoothed[i, column], smoothed[sharers[column], column])
        distance[i] = np.maximum(1 - overlap / (2 - overlap), 0)
    del smoothed
    return DBSCAN(0.77, min_samples=5, metric="precomputed").fit_predict(distance)


def square_max_pool(x: Tensor, radius: int) -> Tensor:
    return F.max_pool2d(x, 2 * radius + 1, 1, radius)


def score_all_positions(
    graph: Sequence[Tensor], pyramid: Sequence[Tensor], projection: Tensor, positions_m: Tensor
) -> Tensor:
    """WARG's score of every (T, 3) position in one batch."""
    features, saliency, offsets_m = (column[0] for column in graph[:3])
    homogeneous = (positions_m[:, None] + offsets_m) @ projection[:, :3].T + projection[:, 3]
    unit = (homogeneous[..., :2] / homogeneous[..., 2:])[None]
    cosines, weights = [], []
    for level in pyramid:
        sampled = F.grid_sample(level, unit, align_corners=False)[0]
        cosines.append((F.normalize(sampled[:-1], dim=0) * features.T[:, None]).sum(0))
        weights.append(sampled[-1] + saliency)
    return (torch.cat(weights, 1).softmax(1) * torch.cat(cosines, 1)).sum(1)


if __name__ == "__main__":  # a whole evaluation script, to time against the command line
    backbone, root, size = sys.argv[1:]
    print(evaluate(timm.create_model(backbone, num_classes=0).to(DEVICE).eval(), Path(root), int(size), mirror=False))
