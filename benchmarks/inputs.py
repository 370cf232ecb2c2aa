"""Made-up inputs of realistic size."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image


def photo(path: Path, rng: np.random.Generator, size_px: tuple[int, int] = (512, 512)) -> None:
    layers = [cv2.resize(rng.random((n, n, 3), np.float32), size_px) for n in (8, 48, 256)]
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((85 * sum(layers)).astype(np.uint8)).save(path, quality=90)


def university(root: Path, places: int, views: int, split: str = "test", empty: bool = False) -> Path:
    """In the real proportions: 701 of 951 gallery places have queries, which are copies of gallery files."""
    rng = np.random.default_rng(0)
    for place in range(places):
        for view, count in (("drone", views), ("satellite", 1)):
            folder = root / (f"test/gallery_{view}" if split == "test" else f"train/{view}") / f"{place:04}"
            copies = (
                root / f"test/query_{view}/{place:04}"
                if split == "test" and place < round(places * 701 / 951)
                else None
            )
            for each in filter(None, (folder, copies)):
                each.mkdir(parents=True)
            for name in (f"{n}.jpeg" for n in range(count)):
                (folder / name).touch() if empty else photo(folder / name, rng)
                if copies:
                    (copies / name).write_bytes((folder / name).read_bytes())
    return root


def features(labels: np.ndarray, spread: float, seed: int) -> np.ndarray:
    """1024-d unit vectors, scattered about one direction for each label."""
    centres = np.random.default_rng(0).standard_normal((labels.max() + 1, 1024), np.float32)
    vectors = np.random.default_rng(seed).standard_normal((len(labels), 1024), np.float32)
    for start in range(0, len(labels), 8192):
        some = vectors[start : start + 8192]
        some += centres[labels[start : start + 8192]] / spread
        some /= np.linalg.norm(some, axis=1, keepdims=True)
    return vectors
