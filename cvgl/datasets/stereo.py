"""Depth from a rectified stereo pair."""

import cv2
import numpy as np

from cvgl.utils.errors import UsageError

BLOCK_PX = 5


def stereo_depth_m(left: np.ndarray, right: np.ndarray, focal_px: float, baseline_m: float) -> np.ndarray:
    """The left view's depth by semi-global matching; 0 where no match is sure."""
    if left.shape != right.shape:
        raise UsageError(f"The images of a stereo pair must have one size; got {left.shape} and {right.shape}.")
    reach_px = 16 * -(-left.shape[1] // 80)  # a fifth of the width
    matcher = cv2.StereoSGBM.create(
        numDisparities=reach_px,
        blockSize=BLOCK_PX,
        P1=8 * BLOCK_PX**2,
        P2=32 * BLOCK_PX**2,
        disp12MaxDiff=1,
        uniquenessRatio=10,
        speckleWindowSize=50,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_HH,
    )
    # The matcher skips a band as wide as its reach; padding moves that band off the image.
    padded = [np.pad(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), ((0, 0), (reach_px, 0))) for rgb in (left, right)]
    disparity_px = matcher.compute(*padded)[:, reach_px:] / 16
    return np.where(disparity_px >= 1, focal_px * baseline_m / disparity_px.clip(1), 0)
