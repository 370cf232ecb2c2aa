"""A rendered town, made on first use: oblique drone views against top-down tiles of another season."""

import itertools
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from cvgl.datasets.custom import Custom
from cvgl.datasets.demo.render import Terrain, camera_rotation, develop, noise, rendered_once
from cvgl.geometry import centred_intrinsics
from cvgl.metrics.geo import EARTH_RADIUS_M
from cvgl.utils.parallel import prefetched

IMAGE_PX, M_PER_PX = 128, 0.5
BLOCKS = 12  # a side; each is one place, and one tile
SPLIT_OF_ROW = ["train"] * 6 + ["val"] * 2 + ["test"] * 4
VIEWS = {"train": 8, "val": 3, "test": 4}
CENTRE_LAT_DEG, CENTRE_LON_DEG = 45.0, 7.0
ROOFS = np.array([[0.62, 0.3, 0.22], [0.4, 0.4, 0.43], [0.75, 0.73, 0.68], [0.27, 0.36, 0.5], [0.5, 0.4, 0.3]])


class DemoTown(Custom):
    default_preset = "quick"

    def find_root(self, given: Path | None) -> Path:
        return super().find_root(given) if given else rendered_once("demo-town-1", write_town)


def build_town(rng: np.random.Generator) -> tuple[Terrain, np.ndarray, np.ndarray]:
    """The terrain, its colours, and where plants grow."""
    size_px = (BLOCKS + 2) * IMAGE_PX
    green = (noise(rng, size_px, 50) + 0.5 * noise(rng, size_px, 12)).clip(-1, 1)[..., None] / 2 + 0.5
    colour = ((1 - green) * (0.5, 0.45, 0.33) + green * (0.27, 0.42, 0.2)).astype(np.float32)
    height_m, built = np.zeros((2, size_px, size_px), np.float32)
    for _ in range(3 * BLOCKS):
        through, angle = rng.uniform(0, size_px, 2), rng.integers(2) * np.pi / 2 + rng.normal(0, 0.2)
        along = size_px * np.array([np.cos(angle), np.sin(angle)])
        start, end = np.array([through - along, through + along], int).tolist()
        for layer, value, width_px in (
            (built, 1, 12),
            (colour, (0.3, 0.3, 0.32), 12),
            (colour, (0.7, 0.7, 0.6), 1),
        ):
            cv2.line(layer, start, end, value, width_px)
    for _ in range(22 * BLOCKS**2):
        centre = rng.uniform(40, size_px - 40, 2)
        corners = cv2.boxPoints((centre.tolist(), rng.uniform(14, 44, 2).tolist(), rng.uniform(0, 90))).astype(int)
        (left, top), (right, bottom) = corners.min(0), corners.max(0)
        if not built[top:bottom, left:right].any():
            roof = (rng.choice(ROOFS) + rng.normal(0, 0.04, 3)).tolist()
            for layer, paint in ((built, 1), (colour, roof), (height_m, rng.uniform(4, 20))):
                cv2.fillConvexPoly(layer, corners, paint)
    for column, row in rng.integers(0, size_px, (30 * BLOCKS**2, 2)).tolist():
        if not built[row, column]:
            radius_px = int(rng.integers(3, 8))
            cv2.circle(colour, (column, row), radius_px, (0.13, rng.uniform(0.25, 0.36), 0.12), -1)
            cv2.circle(height_m, (column, row), radius_px, radius_px, -1)
    colour *= 1 + 0.05 * noise(rng, size_px, 2)[..., None]
    return Terrain(height_m, M_PER_PX), colour, 1 - built[..., None]


def seasons(terrain: Terrain, colour: np.ndarray, plants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The town's radiance in summer, and in autumn."""
    faded = colour * (1 + plants * np.array([0.25, -0.03, 0], np.float32))
    summer = colour * (0.55 + 0.5 * terrain.sunlight(150, 60, 16))[..., None]
    return summer, faded * (0.55 + 0.5 * terrain.sunlight(240, 45, 24))[..., None]


def seen_from(terrain: Terrain, radiance: np.ndarray, points_m: np.ndarray, along: np.ndarray) -> np.ndarray:
    """The colour at the end of each ray. One that ends on a step in height has met a wall, which no tile shows."""
    x_m, y_m, z_m = points_m.transpose(2, 0, 1)
    wall = terrain.sample(terrain.height_m, x_m + along[..., 0], y_m + along[..., 1]) + z_m > 1
    storeys = np.where(z_m % 3 < 1.2, 0.22, 0.42)[..., None] * (1, 0.95, 0.85)
    seen = terrain.sample(radiance, x_m, y_m)
    return np.where(wall[..., None], 0.6 * storeys + 0.4 * seen, seen)


def degrees_of(position_m: np.ndarray) -> dict[str, float]:
    north_deg, east_deg = np.degrees(position_m / EARTH_RADIUS_M)
    return {"lat": CENTRE_LAT_DEG + north_deg, "lon": CENTRE_LON_DEG + east_deg / np.cos(np.radians(CENTRE_LAT_DEG))}


def drone_view(terrain: Terrain, radiance: np.ndarray, target_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rotation = camera_rotation(rng.uniform(0, 360), rng.uniform(52, 68))
    position_m = np.append(target_m + rng.normal(0, 3, 2), 0) - rng.uniform(75, 95) * rotation[:, 2]
    intrinsics = centred_intrinsics(IMAGE_PX, IMAGE_PX, 36)
    points_m, _ = terrain.trace(position_m, rotation, intrinsics, np.arange(1, 130, 0.35))
    haze = rng.uniform(0, 0.15)
    lit = seen_from(terrain, radiance, points_m, rotation[:, 2]) * rng.uniform(0.85, 1.15)
    return develop((1 - haze) * lit + 0.7 * haze, rng)


def write_town(folder: Path) -> None:
    terrain, colour, plants = build_town(np.random.default_rng(0))
    summer, autumn = seasons(terrain, colour, plants)

    def write_place(block: tuple[int, int]) -> list[dict[str, object]]:
        row, column = block
        rng, split, place = np.random.default_rng(block), SPLIT_OF_ROW[row], f"{row:02}-{column:02}"
        centre_m = (np.array(block) - (BLOCKS - 1) / 2) * (-1, 1) * IMAGE_PX * M_PER_PX
        tile = summer[(row + 1) * IMAGE_PX :, (column + 1) * IMAGE_PX :][:IMAGE_PX, :IMAGE_PX]
        views = 0 if split != "train" and column % 6 == 5 else VIEWS[split]  # some tiles are distractors
        images = {f"satellite/{place}.jpg": develop(tile, rng)}
        images |= {f"drone/{place}-{n}.jpg": drone_view(terrain, autumn, centre_m, rng) for n in range(views)}
        for path, image in images.items():
            Image.fromarray(image).save(folder / path, quality=92)
        position = degrees_of(centre_m)
        return [
            {"path": path, "view": path.split("/")[0], "split": split, "place": place, **position} for path in images
        ]

    for view in ("drone", "satellite"):
        (folder / view).mkdir()
    places = prefetched(write_place, itertools.product(range(BLOCKS), range(BLOCKS)))
    pd.DataFrame(itertools.chain(*places)).to_csv(folder / "manifest.csv", index=False, float_format="%.7f")
