"""A rendered town, made on first use: street panoramas against top-down tiles of another season."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from cvgl.datasets.custom import Custom
from cvgl.datasets.demo.render import Terrain, develop, rendered_once
from cvgl.datasets.demo.town import IMAGE_PX, M_PER_PX, build_town, degrees_of, seasons, seen_from
from cvgl.utils.parallel import prefetched

PANORAMA_PX = (64, 256)
UP_DEG, DOWN_DEG = 25, 50
CAMERA_HEIGHT_M = 4
CLEARANCE_PX = 9
SKY = (0.62, 0.74, 0.9)
# Places, and the rows of the town's map in which they lie. No tile reaches into another split's rows.
SPLITS = {"train": (1600, 64, 960), "val": (100, 1088, 1216), "test": (200, 1344, 1728)}


class DemoStreet(Custom):
    default_preset = "quick"

    def find_root(self, given: Path | None) -> Path:
        return super().find_root(given) if given else rendered_once("demo-street-1", write_street)


def panorama(terrain: Terrain, radiance: np.ndarray, at_m: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """North is in the middle, and east to its right."""
    rows, columns = PANORAMA_PX
    azimuth, dip = np.meshgrid(
        ((np.arange(columns) + 0.5) / columns - 0.5) * 2 * np.pi, np.radians(np.linspace(-UP_DEG, DOWN_DEG, rows))
    )
    rays = np.dstack([np.cos(azimuth), np.sin(azimuth), np.tan(dip)])
    position_m, ranges_m = np.append(at_m, -CAMERA_HEIGHT_M), np.arange(1, 60, 0.3)
    points_m, depth_m = terrain.cast(position_m, rays, 0, 2 * np.pi / columns, ranges_m)
    lit = np.where(np.isfinite(depth_m)[..., None], seen_from(terrain, radiance, points_m, rays), SKY)
    return develop(lit * rng.uniform(0.85, 1.15), rng)


def write_street(folder: Path) -> None:
    rng = np.random.default_rng(1)
    terrain, colour, plants = build_town(rng)
    summer, autumn = seasons(terrain, colour, plants)
    clear, half_px = cv2.dilate(terrain.height_m, np.ones((CLEARANCE_PX,) * 2, np.uint8)) == 0, IMAGE_PX // 2
    places = []
    for split, (count, top, bottom) in SPLITS.items():
        spots = np.argwhere(clear[top:bottom, half_px:-half_px]) + np.array([top, half_px])
        places += [(split, row, column) for row, column in rng.choice(spots, count, replace=False).tolist()]

    def write_place(place: tuple[str, int, int]) -> list[dict[str, object]]:
        split, row, column = place
        rng, name = np.random.default_rng([row, column]), f"{row:04}-{column:04}"
        at_m = (np.array([row, column]) - len(clear) / 2) * (-1, 1) * M_PER_PX
        tile = summer[row - half_px : row + half_px, column - half_px : column + half_px]
        images = {"satellite": develop(tile, rng), "ground": panorama(terrain, autumn, at_m, rng)}
        for view, image in images.items():
            Image.fromarray(image).save(folder / view / f"{name}.jpg", quality=92)
        shared = {"split": split, "place": name, **degrees_of(at_m)}
        return [{"path": f"{view}/{name}.jpg", "view": view, **shared} for view in images]

    for view in ("ground", "satellite"):
        (folder / view).mkdir()
    rows = [row for pair in prefetched(write_place, places) for row in pair]
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False, float_format="%.7f")
