"""A rover's frame, an overhead map, and the answer that places one on the other.

The world has x north, y east and z down, in metres. Cameras have x right, y down and z forward.
An image's corner is at pixel (0, 0), so the centre of its first pixel is at (0.5, 0.5).
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cvgl.errors import UsageError
from cvgl.images import ImageSource, read_rgb

MAX_DEPTH_M = 10_000  # sensors and simulators mark the sky with huge depths


class Frame:
    """One rover view and what is known before localizing it. It has no room for the true position.

    `depth_m` is measured along the optical axis, at any resolution; zero, NaN and huge values mean unknown.
    `rotation` takes camera axes to world axes. The camera is within `search_radius_m` of `prior_m` in x and
    in y, and at the prior's z.
    """

    def __init__(
        self,
        image: ImageSource,
        depth_m: ArrayLike,
        intrinsics_px: ArrayLike,
        rotation: ArrayLike,
        prior_m: ArrayLike,
        search_radius_m: float = 50.0,
    ) -> None:
        self.image = read_rgb(image)
        depth = np.asarray(depth_m, np.float32)
        if depth.ndim != 2 or not depth.size:
            raise UsageError(f"depth_m must be an (H, W) array; got shape {depth.shape}.")
        self.depth_m = np.where((depth > 0) & (depth < MAX_DEPTH_M), depth, 0)
        self.intrinsics_px = _checked("intrinsics_px", intrinsics_px, (3, 3))
        self.rotation = _checked("rotation", rotation, (3, 3))
        self.prior_m = _checked("prior_m", prior_m, (3,))
        if not np.allclose(self.rotation @ self.rotation.T, np.eye(3), atol=1e-3):
            raise UsageError("rotation must be an orthonormal camera-to-world matrix.")
        if not 0 < search_radius_m < np.inf:
            raise UsageError(f"search_radius_m must be positive; got {search_radius_m}.")
        self.search_radius_m = search_radius_m

    @property
    def unit_to_ray(self) -> np.ndarray:
        """From (u, v, 1) in unit coordinates to the world offset at a depth of 1 m."""
        return self.rotation @ np.linalg.inv(pixel_to_unit(self.image) @ self.intrinsics_px)

    def depth_at(self, size_px: int) -> np.ndarray:
        """Resampled by nearest pixel: interpolation would blend sky with ground."""
        return cv2.resize(self.depth_m, (size_px, size_px), interpolation=cv2.INTER_NEAREST_EXACT)


class Map:
    """An overhead image, and the (3, 4) matrix that takes world points to its pixels."""

    def __init__(self, image: ImageSource, projection: ArrayLike) -> None:
        self.image = read_rgb(image).copy()
        self.projection = _checked("projection", projection, (3, 4))
        # Models remember a map's features by its identity.
        self.image.flags.writeable = self.projection.flags.writeable = False

    @classmethod
    def orthophoto(cls, image: ImageSource, m_per_px: float, top_left_m: ArrayLike = (0, 0)) -> "Map":
        """A north-up image whose top left corner is at the world's (x, y) `top_left_m`."""
        north_px, east_px = np.asarray(top_left_m) / m_per_px
        return cls(image, np.array([[0, 1 / m_per_px, 0, -east_px], [-1 / m_per_px, 0, 0, north_px], [0, 0, 0, 1]]))

    @classmethod
    def perspective(
        cls, image: ImageSource, intrinsics_px: ArrayLike, rotation: ArrayLike, position_m: ArrayLike
    ) -> "Map":
        """A photo from a camera with the given camera-to-world pose."""
        world_to_camera = np.asarray(rotation).T @ np.column_stack([np.eye(3), -np.asarray(position_m)])
        return cls(image, np.asarray(intrinsics_px) @ world_to_camera)

    def to_pixels(self, points_m: ArrayLike) -> np.ndarray:
        projected = np.asarray(points_m) @ self.projection[:, :3].T + self.projection[:, 3]
        return projected[..., :2] / projected[..., 2:]

    def to_ground(self, pixels: ArrayLike, z_m: float = 0) -> np.ndarray:
        """The world (x, y) at which pixels meet the level plane at `z_m`."""
        inverse = np.linalg.inv(self.plane_to_pixels(z_m))
        ground = np.asarray(pixels) @ inverse[:, :2].T + inverse[:, 2]
        return ground[..., :2] / ground[..., 2:]

    def plane_to_pixels(self, z_m: float = 0) -> np.ndarray:
        return np.column_stack([self.projection[:, :2], self.projection[:, 2:] @ (z_m, 1)])

    def side_m(self, z_m: float = 0) -> float:
        """The map's width on the level plane at `z_m`."""
        left, right = self.to_ground([[0, 0], [self.image.shape[1], 0]], z_m)
        return float(np.linalg.norm(right - left))

    def unit_projection(self, origin_m: ArrayLike) -> np.ndarray:
        """From offsets about `origin_m` to unit coordinates. Small offsets keep float32 accurate."""
        moved = np.column_stack([self.projection[:, :3], self.projection @ np.append(origin_m, 1)])
        return pixel_to_unit(self.image) @ moved


@dataclass(frozen=True)
class Fix:
    """Where the camera is. `position_m` is None when the frame cannot be placed, and `reason` says why."""

    position_m: np.ndarray | None  # (x, y)
    uncertainty_m: float | None = None  # root mean square distance from it, under `probability`
    probability: np.ndarray | None = None  # [i, j] belongs to the position (x_m[i], y_m[j])
    x_m: np.ndarray | None = None
    y_m: np.ndarray | None = None
    reason: str | None = None

    @property
    def placed(self) -> bool:
        return self.position_m is not None


def pixel_to_unit(image: np.ndarray) -> np.ndarray:
    """Unit coordinates run from -1 to 1 between an image's edges, whatever its resolution."""
    height, width = image.shape[:2]
    return np.array([[2 / width, 0, -1], [0, 2 / height, -1], [0, 0, 1]])


def centred_intrinsics(width_px: int, height_px: int, horizontal_fov_deg: float) -> np.ndarray:
    focal_px = width_px / 2 / np.tan(np.radians(horizontal_fov_deg) / 2)
    return np.array([[focal_px, 0, width_px / 2], [0, focal_px, height_px / 2], [0, 0, 1]])


def _checked(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(value, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise UsageError(f"{name} must be finite numbers of shape {shape}; got {array.tolist()}.")
    return array
