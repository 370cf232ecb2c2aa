"""A height-field renderer for the demo datasets: sunlight, cast shadows and pinhole cameras."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock
from scipy.spatial.transform import Rotation

from cvgl.utils.console import say
from cvgl.utils.files import cache_dir

LEVEL_CAMERA = np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]])  # looking north


def rendered_once(name: str, write: Callable[[Path], None]) -> Path:
    """The cache's folder of that name, which appears whole or not at all."""
    folder = cache_dir() / "demo" / name
    folder.parent.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            say(f"Rendering {name}")
            partial = folder.with_name(f"{name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            write(partial)
            partial.rename(folder)
    return folder


def camera_rotation(heading_deg: float, down_deg: float) -> np.ndarray:
    return Rotation.from_euler("ZY", [heading_deg, -down_deg], degrees=True).as_matrix() @ LEVEL_CAMERA


def noise(rng: np.random.Generator, size_px: int, grain_px: float) -> np.ndarray:
    """Smooth noise of about unit deviation."""
    coarse = rng.standard_normal((round(size_px / grain_px) + 1,) * 2, np.float32)
    return cv2.resize(coarse, (size_px, size_px), interpolation=cv2.INTER_CUBIC)


def develop(radiance: np.ndarray, rng: np.random.Generator, grain: float = 2) -> np.ndarray:
    """8-bit pixels with sensor noise."""
    return (255 * radiance + grain * rng.standard_normal(radiance.shape, np.float32)).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Terrain:
    """A north-up square of heights, centred on the world's origin."""

    height_m: np.ndarray
    m_per_px: float

    def sample(self, layer: np.ndarray, x_m: np.ndarray, y_m: np.ndarray) -> np.ndarray:
        middle = (len(self.height_m) - 1) / 2
        columns, rows = (np.atleast_2d(middle + v / self.m_per_px).astype(np.float32) for v in (y_m, -x_m))
        return cv2.remap(layer, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

    def sunlight(self, azimuth_deg: float, elevation_deg: float, reach_m: float) -> np.ndarray:
        """Direct light on every cell, with shadows up to `reach_m` long; 1 on open level ground."""
        azimuth, elevation = np.radians([azimuth_deg, elevation_deg])
        to_sun = np.array([np.sin(azimuth), -np.cos(azimuth)])  # in columns and rows
        shadow_top_m, step_px = self.height_m, 1
        while step_px * self.m_per_px < reach_m:  # each pass doubles how far shadows have been carried
            shift = np.column_stack([np.eye(2), -step_px * to_sun])
            sunward_m = cv2.warpAffine(shadow_top_m, shift, self.height_m.shape, borderMode=cv2.BORDER_REPLICATE)
            shadow_top_m = np.maximum(shadow_top_m, sunward_m - float(step_px * self.m_per_px * np.tan(elevation)))
            step_px *= 2
        lit = np.clip(1 - (shadow_top_m - self.height_m) / (0.3 * self.m_per_px), 0, 1)
        d_row, d_column = np.gradient(self.height_m, self.m_per_px)
        facing = 1 - (d_column * to_sun[0] + d_row * to_sun[1]) / np.tan(elevation)
        return (lit * facing.clip(0) / np.sqrt(1 + d_row**2 + d_column**2)).astype(np.float32)

    def trace(
        self, position_m: np.ndarray, rotation: np.ndarray, intrinsics_px: np.ndarray, ranges_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's world point and depth, which is infinite for the sky."""
        width, height = (2 * intrinsics_px[:2, 2]).round().astype(int)
        pixels = np.dstack([*np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5), np.ones((height, width))])
        rays = pixels @ (rotation @ np.linalg.inv(intrinsics_px)).T
        heading = np.arctan2(rotation[1, 2], rotation[0, 2])
        return self.cast(position_m, rays, heading, 0.75 / intrinsics_px[0, 0], ranges_m)

    def cast(
        self, position_m: np.ndarray, rays: np.ndarray, heading: float, spacing: float, ranges_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ground is sampled along spokes from below the camera, `spacing` radians apart, at `ranges_m`.

        A ray ends where the running horizon of its spoke first rises above it, so no ray has to be marched.
        """
        level = np.hypot(rays[..., 0], rays[..., 1]).clip(1e-9)
        bearing = (np.arctan2(rays[..., 1], rays[..., 0]) - heading + np.pi) % (2 * np.pi) - np.pi
        spoke = np.round((bearing - bearing.min()) / spacing).astype(int)
        azimuths = heading + bearing.min() + spacing * np.arange(spoke.max() + 1)[:, None]
        ground_m = self.sample(
            self.height_m,
            position_m[0] + ranges_m * np.cos(azimuths),
            position_m[1] + ranges_m * np.sin(azimuths),
        )
        horizon = np.maximum.accumulate(np.arctan((ground_m + position_m[2]) / ranges_m), axis=1)
        # Offsets of more than pi per spoke make all horizons one sorted array.
        horizons = (horizon + 4 * np.arange(len(horizon))[:, None]).ravel()
        elevation = np.arctan2(-rays[..., 2], level) + 4 * spoke
        first = spoke * len(ranges_m)
        hit = np.searchsorted(horizons, elevation) - first
        far = hit.clip(1, len(ranges_m) - 1)
        below, above = horizons[first + far - 1], horizons[first + far]
        between = ((elevation - below) / (above - below).clip(1e-12)).clip(0, 1)
        depth_m = (ranges_m[far - 1] + between * (ranges_m[far] - ranges_m[far - 1])) / level
        return position_m + rays * depth_m[..., None], np.where(hit < len(ranges_m), depth_m, np.inf)
