"""A pinhole camera, whether it stands on a rover, hangs from a drone or took the map."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cvgl.utils.errors import UsageError


@dataclass(frozen=True)
class Camera:
    intrinsics_px: np.ndarray
    rotation: np.ndarray  # from camera axes to world axes
    position_m: np.ndarray

    @classmethod
    def checked(cls, intrinsics_px: ArrayLike, rotation: ArrayLike, position_m: ArrayLike) -> "Camera":
        turn = finite("rotation", rotation, (3, 3))
        if not np.allclose(turn @ turn.T, np.eye(3), atol=1e-3):
            raise UsageError("rotation must be an orthonormal camera-to-world matrix.")
        return cls(finite("intrinsics_px", intrinsics_px, (3, 3)), turn, finite("position_m", position_m, (3,)))

    @classmethod
    def over_level_ground(cls, intrinsics_px: np.ndarray, pixels: np.ndarray, ground_m: np.ndarray) -> "Camera | None":
        """The camera above the plane z = 0 that sees those (x, y) at those pixels, if there is one."""
        origin_m = np.append(ground_m.mean(0), 0)
        points_m = np.column_stack([ground_m, np.zeros(len(ground_m))]) - origin_m
        solved, turn, shift = cv2.solvePnP(
            points_m, pixels.astype(float), intrinsics_px, np.zeros(4), flags=cv2.SOLVEPNP_SQPNP
        )
        if not solved:
            return None
        rotation = cv2.Rodrigues(turn)[0].T
        position_m = origin_m - rotation @ shift[:, 0]
        return cls(intrinsics_px, rotation, position_m) if position_m[2] < 0 else None

    @property
    def projection(self) -> np.ndarray:
        """(3, 4), from world points to pixels."""
        return self.intrinsics_px @ (self.rotation.T @ np.column_stack([np.eye(3), -self.position_m]))


def centred_intrinsics(width_px: int, height_px: int, horizontal_fov_deg: float) -> np.ndarray:
    focal_px = width_px / 2 / np.tan(np.radians(horizontal_fov_deg) / 2)
    return np.array([[focal_px, 0, width_px / 2], [0, focal_px, height_px / 2], [0, 0, 1]])


def pixel_to_unit(image: np.ndarray) -> np.ndarray:
    """Unit coordinates run from -1 to 1 between an image's edges, whatever its resolution."""
    height, width = image.shape[:2]
    return np.array([[2 / width, 0, -1], [0, 2 / height, -1], [0, 0, 1]])


def finite(name: str, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(value, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise UsageError(f"{name} must be finite numbers of shape {shape}; got {array.tolist()}.")
    return array
