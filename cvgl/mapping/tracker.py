"""Dead reckoning over a flight: each photo's pose from its overlap with the one before."""

import numpy as np

from cvgl.inference.dense.poses import footprint, is_plausible
from cvgl.mapping.matching import Keypoints, keypoints, match
from cvgl.mapping.photo import Photo
from cvgl.mapping.placement import Placement

SIDE_PX = 480
LEAST_INLIERS = 30
MOST_BRIDGED, LONGEST_BRIDGE = 15, 1.5  # in photos, and in footprints; errors add up along a bridge
DRIFT = 0.1  # of the distance bridged


class Tracker:
    """Call `predict`, then `update`, for every photo. Poses lead from a photo's pixels to the ground."""

    def __init__(self) -> None:
        self.points: Keypoints | None = None
        self.last: Placement | None = None
        self.anchor: Placement | None = None  # the last that the map confirmed
        self.bridged = 0

    def predict(self, photo: Photo) -> np.ndarray | None:
        before, self.points = self.points, keypoints(photo.rgb, scale=min(SIDE_PX / photo.size_px.max(), 1))
        if before is None or self.last is None:
            return None
        step = match(self.points, before, photo.size_px)
        if step is None or len(step.photo_px) < LEAST_INLIERS:
            return None
        pose = self.last.to_ground @ step.homography
        return pose if is_plausible(pose, photo.size_px) else None

    def bridge(self, photo: Photo, pose: np.ndarray) -> Placement | None:
        """The predicted pose as an answer, unless the map has been silent for too long."""
        assert self.anchor is not None
        gone_m = float(np.linalg.norm(footprint(pose, photo.size_px).mean(0) - self.anchor.outline_m.mean(0)))
        if self.bridged >= MOST_BRIDGED or gone_m >= LONGEST_BRIDGE * self.anchor.side_m:
            return None
        return Placement(photo, pose, drift_m=DRIFT * gone_m)

    def update(self, found: Placement | None) -> None:
        self.last, self.bridged = found, self.bridged + 1
        if found and found.evidence:
            self.anchor, self.bridged = found, 0
