"""What a rover knows before it is localized."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from cvgl.geometry.camera import Camera, finite, pixel_to_unit
from cvgl.utils.errors import UsageError
from cvgl.utils.images import ImageSource, read_rgb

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
        camera = Camera.checked(intrinsics_px, rotation, finite("prior_m", prior_m, (3,)))
        self.intrinsics_px, self.rotation, self.prior_m = camera.intrinsics_px, camera.rotation, camera.position_m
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
