"""Dead reckoning over a flight: each photo's pose from its overlap with the one before."""

import cv2
import numpy as np

from cvgl.inference.dense.poses import area, footprint, is_plausible
from cvgl.mapping.matching import Keypoints, keypoints, match
from cvgl.mapping.photo import Photo

SIDE_PX = 480
LEAST_INLIERS = 30
MOST_BRIDGED, LONGEST_BRIDGE = 15, 1.5  # in photos, and in footprints; errors add up along a bridge


class Tracker:
    """Call `predict`, then `update`, for every photo. Poses lead from a photo's pixels to the ground."""

    def __init__(self) -> None:
        self.points: Keypoints | None = None
        self.pose: np.ndarray | None = None
        self.anchor_m = np.zeros((0, 2))  # the last footprint that the map confirmed
        self.bridged = 0

    def predict(self, photo: Photo) -> np.ndarray | None:
        scale = min(SIDE_PX / photo.size_px.max(), 1)
        points = keypoints(cv2.resize(photo.rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        before, self.points = self.points, points._replace(xy_px=points.xy_px / scale)
        if before is None or self.pose is None:
            return None
        step = match(self.points, before, photo.size_px)
        if step is None or len(step.photo_px) < LEAST_INLIERS:
            return None
        pose = self.pose @ step.homography
        return pose if is_plausible(pose, photo.size_px) else None

    def may_bridge(self, photo: Photo, pose: np.ndarray) -> bool:
        gone_m = np.linalg.norm(footprint(pose, photo.size_px).mean(0) - self.anchor_m.mean(0))
        return bool(self.bridged < MOST_BRIDGED and gone_m < LONGEST_BRIDGE * np.sqrt(area(self.anchor_m)))

    def update(self, photo: Photo, pose: np.ndarray | None, bridged: bool) -> None:
        self.pose, self.bridged = pose, self.bridged + 1 if bridged else 0
        if pose is not None and not bridged:
            self.anchor_m = footprint(pose, photo.size_px)
