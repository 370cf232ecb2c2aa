"""Verify a candidate with local features: a homography from a photo to the ground, if one holds."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from cvgl.geometry.tiling import UNIT_SQUARE
from cvgl.inference.dense.poses import transform

MAX_KEYPOINTS = 4000
RATIO = 0.9
TOLERANCE_PX = 4.0
MIN_INLIERS = 12
MAX_STRETCH = 3.0  # between the directions, and between the sides, of a plausible footprint


class Keypoints(NamedTuple):
    xy_px: np.ndarray
    angle_deg: np.ndarray
    size_px: np.ndarray
    descriptors: np.ndarray


@dataclass(frozen=True)
class Match:
    homography: np.ndarray  # from the photo's pixels to the target's coordinates
    photo_px: np.ndarray  # the inliers
    target: np.ndarray

    def moved(self, matrix: np.ndarray) -> "Match":
        return Match(matrix @ self.homography, self.photo_px, transform(matrix, self.target))


def keypoints(rgb: np.ndarray, valid: np.ndarray | None = None, scale: float = 1) -> Keypoints:
    """RootSIFT on locally equalised brightness, which bears a change of date better than plain SIFT."""
    rgb = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    grey = cv2.createCLAHE(2.0, (4, 4)).apply(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    mask = None if valid is None else cv2.erode(valid.astype(np.uint8), np.ones((7, 7), np.uint8))
    found, descriptors = cv2.SIFT.create(MAX_KEYPOINTS, contrastThreshold=0.015).detectAndCompute(grey, mask)
    values = np.array([(*point.pt, point.angle, point.size) for point in found], np.float32).reshape(-1, 4)
    descriptors = descriptors if found else np.zeros((0, 128), np.float32)
    rooted = np.sqrt(descriptors / descriptors.sum(1, keepdims=True).clip(1))
    return Keypoints((values[:, :2] + 0.5) / scale, values[:, 2], values[:, 3], rooted)


def match(photo: Keypoints, view: Keypoints, photo_size_px: np.ndarray) -> Match | None:
    if min(len(photo.xy_px), len(view.xy_px)) < MIN_INLIERS:
        return None
    similarity = photo.descriptors @ view.descriptors.T
    rows, nearest = np.arange(len(similarity)), similarity.argmax(1)
    best = similarity[rows, nearest]
    mutual = best >= similarity.max(0)[nearest]
    similarity[rows, nearest] = -1
    a = np.flatnonzero(mutual & (1 - best < RATIO**2 * (1 - similarity.max(1))))
    # SIFT gives one spot several orientations, which must not count as several matches.
    a = a[np.unique(photo.xy_px[a].round(), axis=0, return_index=True)[1]]
    if len(a) < MIN_INLIERS:
        return None

    # True matches agree on the turn and the scale between the images; keeping those makes RANSAC's job easy.
    turn_deg, octaves = (
        view.angle_deg[nearest[a]] - photo.angle_deg[a],
        np.log2(view.size_px[nearest[a]] / photo.size_px[a]),
    )
    agree = (abs((turn_deg[:, None] - turn_deg + 180) % 360 - 180) < 30) & (abs(octaves[:, None] - octaves) < 0.7)
    a = a[agree[agree.sum(1).argmax()]]
    if len(a) < MIN_INLIERS:
        return None
    photo_px, view_px = photo.xy_px[a], view.xy_px[nearest[a]]
    homography, inliers = cv2.findHomography(photo_px, view_px, cv2.USAC_MAGSAC, TOLERANCE_PX, maxIters=3000)
    if homography is None or inliers.sum() < MIN_INLIERS or not _plausible(homography, photo_size_px):
        return None
    return Match(homography, photo_px[inliers[:, 0] > 0], view_px[inliers[:, 0] > 0])


def _plausible(homography: np.ndarray, photo_size_px: np.ndarray) -> bool:
    """Whether a camera above the ground could give this footprint: convex, unmirrored, not too skewed."""
    corners = transform(homography, UNIT_SQUARE * photo_size_px)
    edges = np.roll(corners, -1, axis=0) - corners
    turns = np.linalg.det(np.stack([edges, np.roll(edges, -1, axis=0)], axis=1))
    scales = np.linalg.norm(edges, axis=1) / np.tile(photo_size_px, 2)
    return bool((turns > 0).all() and scales.max() < MAX_STRETCH * scales.min())
