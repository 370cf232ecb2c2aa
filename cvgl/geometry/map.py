"""An overhead image whose pixels have known places in the world."""

import numpy as np
from numpy.typing import ArrayLike

from cvgl.geometry.camera import Camera, finite, pixel_to_unit
from cvgl.utils.images import ImageSource, read_rgb


class Map:
    """An overhead image, and the (3, 4) matrix that takes world points to its pixels."""

    def __init__(self, image: ImageSource, projection: ArrayLike) -> None:
        self.image = read_rgb(image).copy()
        self.projection = finite("projection", projection, (3, 4))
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
        return cls(image, Camera.checked(intrinsics_px, rotation, position_m).projection)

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
