"""Retrieval methods on rover data: the map is cut into tiles, and the best tile's centre is the answer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cvgl.datasets.columns import in_content_order
from cvgl.geometry import Fix, Frame, Map
from cvgl.geometry.fix import radius_holding
from cvgl.geometry.tiling import UNIT_SQUARE, cut, tile_centres, tile_corners
from cvgl.inference.embedder import Embedder
from cvgl.inference.embedding import embed_images
from cvgl.utils.files import atomic

TILES_PER_MAP_SIDE = 5
STRIDES_PER_TILE = 4
TEMPERATURE = 0.07


def tile_side_m(map: Map) -> float:
    return map.side_m() / TILES_PER_MAP_SIDE


def cut_tile(map: Map, centre_m: np.ndarray, size_px: int) -> np.ndarray:
    corners_m = np.column_stack([tile_corners(centre_m, tile_side_m(map)), np.zeros(4)])
    return cut(map.image, map.to_pixels(corners_m), size_px)


def training_tiles(frames: pd.DataFrame, size_px: int, folder: Path, supervised: bool) -> pd.DataFrame:
    """A table of the frames and of tiles, which are written to `folder`.

    A supervised method gets the tile nearest each frame's true position. Any other gets the whole map's,
    since even the choice of tiles would tell it where the rover was.
    """
    rows = []
    for number, (_, on_map) in enumerate(in_content_order(frames).groupby("map_id", sort=False)):
        map = on_map["map"].iloc[0]()
        stride_m = tile_side_m(map) / STRIDES_PER_TILE
        if supervised:
            cells = (on_map[["x_m", "y_m"]].to_numpy() / stride_m).round().astype(int)
            rows += [(path, "rover", f"{number}_{i}_{j}") for path, (i, j) in zip(on_map.path, cells, strict=True)]
        else:
            corners_m = map.to_ground(UNIT_SQUARE * map.image.shape[1::-1])
            cells = (tile_centres(corners_m.min(0), corners_m.max(0), stride_m) / stride_m).round().astype(int)
            rows += [(path, "rover", "") for path in on_map.path]
        for i, j in np.unique(cells, axis=0):
            path = folder / f"{number}_{i}_{j}.png"
            with atomic(path) as partial:
                Image.fromarray(cut_tile(map, np.array([i, j]) * stride_m, size_px)).save(partial)
            rows.append((str(path), "satellite", path.stem))
    return pd.DataFrame(rows, columns=["path", "view", "place"])


class TileLocalizer:
    def __init__(self, model: Embedder) -> None:
        self.model = model
        self.map: Map | None = None
        self.vectors: dict[tuple[float, float], np.ndarray] = {}  # of the current map's tiles

    def __call__(self, frames: Sequence[Frame], map: Map) -> Fix:
        if map is not self.map:
            self.map, self.vectors = map, {}
        prior_m, radius_m = frames[0].prior_m[:2], frames[0].search_radius_m
        centres_m = tile_centres(prior_m - radius_m, prior_m + radius_m, tile_side_m(map) / STRIDES_PER_TILE)
        keys = [(x_m, y_m) for x_m, y_m in centres_m.tolist()]
        if new := [key for key in keys if key not in self.vectors]:
            tiles = [cut_tile(map, np.array(key), self.model.input_size("satellite")[0]) for key in new]
            self.vectors |= dict(zip(new, embed_images(self.model, tiles, "satellite"), strict=True))
        query = embed_images(self.model, [frame.image for frame in frames], "rover").sum(0)
        logits = np.einsum("ij,j->i", np.stack([self.vectors[key] for key in keys]), query)
        probability = np.exp((logits - logits.max()) / TEMPERATURE)
        probability /= probability.sum()
        position_m = centres_m[logits.argmax()].clip(prior_m - radius_m, prior_m + radius_m)
        x_m, y_m = (np.unique(axis) for axis in centres_m.T)
        probability = probability.reshape(len(x_m), len(y_m))
        fix = Fix(position_m, None, probability, x_m, y_m)
        return replace(fix, uncertainty_m=radius_holding(fix, probability))
