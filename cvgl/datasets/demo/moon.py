"""Rendered lunar terrain, made on first use: craters, rocks and shadows, with four views per stop."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import rasterio
from PIL import Image
from rasterio.transform import from_origin
from scipy.spatial.transform import Rotation

from cvgl.datasets.demo.render import Terrain, camera_rotation, develop, noise, rendered_once
from cvgl.datasets.yutu2 import TraverseOptions, YuTu2
from cvgl.geometry import centred_intrinsics
from cvgl.utils.parallel import prefetched

MOON_CRS = "+proj=eqc +R=1737400 +units=m"
MAP_SIDE_M, MAP_PX = 42, 252
TERRAIN_PX, TERRAIN_M_PER_PX = 1152, MAP_SIDE_M / MAP_PX / 3
IMAGE_PX, FOV_DEG, DOWN_DEG, CAMERA_HEIGHT_M = 192, 80, 20, 1.5
INTRINSICS_PX = centred_intrinsics(IMAGE_PX, IMAGE_PX, FOV_DEG)
RANGES_M = np.geomspace(0.5, 45, 400)
POLAR_SUN_DEG = (8, 16)
STOPS = {"train": [6] * 24, "val": [6] * 10, "test": [6] * 10}  # on each terrain of a split
VIEWS_PER_STOP = 4


class DemoMoonOptions(TraverseOptions):
    search_radius: float = 12.5


class DemoMoon(YuTu2):
    default_preset = "quick"
    Options = DemoMoonOptions

    def find_root(self, given: Path | None) -> Path:
        return super().find_root(given) if given else rendered_once("demo-moon-2", write_moon)


@dataclass(frozen=True)
class Moonscape:
    terrain: Terrain
    from_orbit: np.ndarray  # radiance when the map was taken
    on_the_ground: np.ndarray  # and when the rover came by, under another sun

    @classmethod
    def make(cls, rng: np.random.Generator, polar: bool = True, relief_m: float = 0) -> "Moonscape":
        """Near a pole the two suns are low, and from unrelated directions; otherwise they are high and alike."""
        height_m = sum(m * noise(rng, TERRAIN_PX, px) for m, px in ((0.15, 200), (0.03, 40), (0.006, 8)))
        albedo = 1 + sum(share * noise(rng, TERRAIN_PX, px) for share, px in ((0.05, 60), (0.05, 12), (0.04, 2)))
        assert isinstance(height_m, np.ndarray) and isinstance(albedo, np.ndarray)
        for radius_m, area, distance in _scatter(rng, 500, 0.3, 4):
            bowl = np.minimum(distance**2 - 1, 0) + 0.25 * np.exp(-(((distance - 1) / 0.3) ** 2))
            height_m[area] += rng.uniform(0.1, 0.25) * radius_m * bowl
        for radius_m, area, distance in _scatter(rng, 1200, 0.1, 0.6):
            height_m[area] += rng.uniform(0.6, 1) * radius_m * np.sqrt((1 - distance**2).clip(0))
            albedo[area] *= 1 + rng.uniform(0, 0.5) * (distance < 1)
        if relief_m:
            hills = noise(rng, TERRAIN_PX, 400)
            height_m += relief_m * (hills - hills.mean()) / np.ptp(hills)
        terrain, azimuth_deg = Terrain(height_m, TERRAIN_M_PER_PX), rng.uniform(0, 360)
        if polar:
            suns = [(rng.uniform(0, 360), rng.uniform(*POLAR_SUN_DEG)) for _ in range(2)]
        else:
            suns = [(azimuth_deg + rng.uniform(-15, 15), rng.uniform(22, 34)) for _ in range(2)]
        reach_m = 12 if polar else 4
        return cls(terrain, *(albedo * (0.05 + 0.4 * terrain.sunlight(*sun, reach_m)) for sun in suns))

    def orthophoto(self, rng: np.random.Generator) -> np.ndarray:
        margin_px = (TERRAIN_PX - 3 * MAP_PX) // 2
        middle = self.from_orbit[margin_px:-margin_px, margin_px:-margin_px]
        return develop(cv2.resize(middle, (MAP_PX, MAP_PX), interpolation=cv2.INTER_AREA), rng)

    def stop(self, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
        """The (position, rotation) of views all round from a mast."""
        mast_m = rng.uniform(-12.5, 12.5, 2)
        z_m = -self.terrain.sample(self.terrain.height_m, *mast_m).item() - CAMERA_HEIGHT_M
        headings_deg = rng.uniform(0, 360) + np.arange(VIEWS_PER_STOP) * 360 / VIEWS_PER_STOP
        rotations = [camera_rotation(heading, DOWN_DEG + rng.normal(0, 2)) for heading in headings_deg]
        return [(np.append(mast_m, z_m) + 0.15 * rotation[:, 2], rotation) for rotation in rotations]

    def photograph(
        self, position_m: np.ndarray, rotation: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        points_m, depth_m = self.terrain.trace(position_m, rotation, INTRINSICS_PX, RANGES_M)
        radiance = self.terrain.sample(self.on_the_ground, points_m[..., 0], points_m[..., 1])
        return develop(radiance * np.isfinite(depth_m) * rng.uniform(0.8, 1.25), rng), depth_m


def _scatter(
    rng: np.random.Generator, count: int, least_m: float, most_m: float
) -> Iterator[tuple[float, tuple[slice, slice], np.ndarray]]:
    """Discs, mostly small: each one's radius, its surroundings, and their distance from it in radii."""
    for radius_m in np.minimum(least_m * (1 + rng.pareto(2, count)), most_m):
        reach_px = int(1.8 * radius_m / TERRAIN_M_PER_PX) + 1
        row, column = rng.integers(reach_px, TERRAIN_PX - reach_px - 1, 2)
        axis = np.arange(-reach_px, reach_px + 1) * TERRAIN_M_PER_PX / radius_m
        area = np.s_[row - reach_px : row + reach_px + 1, column - reach_px : column + reach_px + 1]
        yield radius_m, area, np.hypot(axis[:, None], axis)


def write_orthophoto(path: Path, pixels: np.ndarray, easting_m: float) -> None:
    transform = from_origin(easting_m - MAP_SIDE_M / 2, MAP_SIDE_M / 2, MAP_SIDE_M / MAP_PX, MAP_SIDE_M / MAP_PX)
    with rasterio.open(path, "w", "GTiff", MAP_PX, MAP_PX, 1, MOON_CRS, transform, "uint8") as file:
        file.write(pixels, 1)


def write_moon(folder: Path) -> None:
    def write_terrain(job: tuple[int, tuple[str, int]]) -> list[dict[str, object]]:
        number, (split, stops) = job
        rng, easting_m = np.random.default_rng(number), 1000 * number
        moon = Moonscape.make(rng)
        write_orthophoto(folder / f"map-{number}.tif", moon.orthophoto(rng), easting_m)
        rows = []
        for stop in range(stops):
            for view, (position_m, rotation) in enumerate(moon.stop(rng)):
                name = f"frames/{number}-{stop}-{view}"
                image, depth_m = moon.photograph(position_m, rotation, rng)
                Image.fromarray(image).save(folder / f"{name}.png", compress_level=1)
                np.save(folder / f"{name}.npy", depth_m.astype(np.float16))
                rows.append(
                    {"stop": f"{number}-{stop}", "split": split, "map": f"map-{number}.tif"}
                    | {"image": f"{name}.png", "depth": f"{name}.npy"}
                    | {"easting": easting_m + position_m[1], "northing": position_m[0]}
                    | dict(zip(("fx", "fy", "cx", "cy"), INTRINSICS_PX[[0, 1, 0, 1], [0, 1, 2, 2]], strict=True))
                    | dict(zip(("qx", "qy", "qz", "qw"), Rotation.from_matrix(rotation).as_quat(), strict=True))
                )
        return rows

    (folder / "frames").mkdir()
    terrains = enumerate((split, stops) for split in STOPS for stops in STOPS[split])
    rows = itertools.chain(*prefetched(write_terrain, terrains))
    pd.DataFrame(rows).to_csv(folder / "frames.csv", index=False, float_format="%.6f")
