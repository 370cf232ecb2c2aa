"""A photo on the ground: where its camera was, and how sure that is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvgl.geometry import Camera
from cvgl.inference.dense.poses import area, footprint, transform, usable_outline
from cvgl.mapping.aligner import LEAST_SCORE
from cvgl.mapping.matching import MIN_INLIERS, Match
from cvgl.mapping.photo import Photo

# Errors grow with the footprint's side. These shares of it are conformal 90 % quantiles on the tuning flights.
CENTRE_SHARE, CAMERA_SHARE, MATCHED_CAMERA_SHARE = 0.15, 0.17, 0.11
GEOREFERENCE_ERROR_M = 2.0


@dataclass(frozen=True)
class Placement:
    photo: Photo
    to_ground: np.ndarray  # from its pixels
    match: Match | None = None  # if keypoints gave the pose
    score: float = 0  # of its alignment
    drift_m: float = 0  # since the map last confirmed the track

    @property
    def inliers(self) -> int:
        return len(self.match.photo_px) if self.match else 0

    @property
    def evidence(self) -> float:
        """1 is the least that places a photo on its own, and 0 is a bridge."""
        return max(self.inliers / MIN_INLIERS, self.score / LEAST_SCORE)

    @cached_property
    def outline_m(self) -> np.ndarray:
        return footprint(self.to_ground, self.photo.size_px)

    @property
    def side_m(self) -> float:
        return float(np.sqrt(area(self.outline_m)))

    @property
    def azimuth_rad(self) -> float:
        """Of the image's top, clockwise from the ground's x."""
        centre_m, above_m = transform(self.to_ground, self.photo.size_px / 2 - np.array([(0, 0), (0, 1)]))
        return float(np.arctan2(*(above_m - centre_m)[::-1]))

    @cached_property
    def camera(self) -> Camera | None:
        """Over level ground. It needs the focal length."""
        if self.photo.focal_px is None:
            return None
        intrinsics = np.diag([self.photo.focal_px, self.photo.focal_px, 1])
        intrinsics[:2, 2] = self.photo.size_px / 2
        if self.match:
            return Camera.over_level_ground(intrinsics, self.match.photo_px, self.match.target)
        outline_px = usable_outline(self.to_ground, self.photo.size_px)
        points_px = np.vstack([outline_px.mean(0), (outline_px + outline_px.mean(0)) / 2])
        return Camera.over_level_ground(intrinsics, points_px, transform(self.to_ground, points_px))

    @property
    def position_m(self) -> np.ndarray:
        """The camera's, or failing that the image centre's."""
        return self.camera.position_m[:2] if self.camera else transform(self.to_ground, self.photo.size_px[None] / 2)[0]

    @property
    def error_m(self) -> float:
        """The radius about the position that holds the truth nine times in ten."""
        share = (MATCHED_CAMERA_SHARE if self.match else CAMERA_SHARE) if self.camera else CENTRE_SHARE
        return float(np.hypot(share * self.side_m, GEOREFERENCE_ERROR_M) + self.drift_m)
