"""Placing a photo by keypoints: about a known footprint, or on the tiles that a retrieval model proposes."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from cvgl.geometry.raster import Raster
from cvgl.geometry.tiling import view_to_ground
from cvgl.inference.dense.poses import area, footprint, usable_outline
from cvgl.inference.embedder import Embedder
from cvgl.mapping.candidates import Area
from cvgl.mapping.index import MapIndex
from cvgl.mapping.matching import Keypoints, Match, keypoints, match
from cvgl.mapping.photo import Photo
from cvgl.models.zeroshot import ZeroShot
from cvgl.utils.hardware import default_device

CANDIDATES = 12
MOST_UNASKED_M2 = 3e6  # on a larger map, one stray photo would stall a flight for a second index
SURE_INLIERS = 40  # no further candidate is tried
CONTEXT = 1.75  # a candidate is verified on this much more ground than its tile
VIEW_PX = (384, 900)


class KeypointSearch:
    """Its matches lead from a photo's pixels to the ground's (x, y)."""

    def __init__(self, raster: Raster, model: Embedder | None, tile_sizes_m: Sequence[float] | None) -> None:
        self.raster, self.given_model, self.tile_sizes_m = raster, model, tile_sizes_m
        self._view_keypoints = lru_cache(64)(self._detect_on_map)
        asked = model is not None or bool(tile_sizes_m)
        self.tries_tiles = asked or np.ptp(raster.corners_m, axis=0).prod() <= MOST_UNASKED_M2
        if asked:
            _ = self.index  # otherwise it waits for a photo that needs it

    @cached_property
    def model(self) -> Embedder:
        return self.given_model or ZeroShot("locate").to(default_device())

    @cached_property
    def index(self) -> MapIndex:
        return MapIndex(self.raster, self.model, self.tile_sizes_m)

    def about(self, photo: Photo, to_ground: np.ndarray) -> Match | None:
        """On a view that is centred on the footprint and fits it."""
        outline_m = footprint(to_ground, photo.size_px)
        m_per_px = np.sqrt(area(outline_m) / area(usable_outline(to_ground, photo.size_px)))
        return self._on_view(photo, outline_m.mean(0), 1.1 * np.ptp(outline_m, axis=0).max(), m_per_px, {})

    def anywhere(self, photo: Photo, within: Area | None, guesses: Sequence[np.ndarray]) -> Match | None:
        """About some guessed poses, and then on the likeliest tiles."""
        best, detected = _better(*(self.about(photo, pose) for pose in guesses)), dict[float, Keypoints]()
        for tile in self.index.likely_tiles(photo, CANDIDATES, within) if self.tries_tiles and not best else ():
            best = _better(best, self._on_view(photo, tile[:2], CONTEXT * tile[2], photo.m_per_px, detected))
            if best and len(best.photo_px) >= SURE_INLIERS:
                break
        return best and _better(best, self.about(photo, best.homography))

    def likely_area(self, photo: Photo) -> Area:
        tiles = self.index.likely_tiles(photo, CANDIDATES)
        return Area(tiles[:, :2], tiles[:, 2])

    def _on_view(
        self,
        photo: Photo,
        centre_m: np.ndarray,
        side_m: float,
        photo_m_per_px: float | None,
        detected: dict[float, Keypoints],
    ) -> Match | None:
        """`detected` keeps the photo's keypoints at each scale."""
        size_px, side = int(np.clip(2 * side_m / self.raster.m_per_px, *VIEW_PX)), photo.size_px.min()
        m_per_px = side_m / size_px
        # Features repeat best when both images have about the same resolution.
        scale = np.clip((photo_m_per_px or side_m / CONTEXT / side) / m_per_px, 200 / side, max(1, 300 / side))
        scale = 2 ** (round(2 * np.log2(scale)) / 2)
        if scale not in detected:
            detected[scale] = keypoints(photo.rgb, scale=scale)
        found = match(detected[scale], self._view_keypoints(*centre_m, side_m, size_px), photo.size_px)
        return found and found.moved(view_to_ground(centre_m, side_m, size_px))

    def _detect_on_map(self, x_m: float, y_m: float, side_m: float, size_px: int) -> Keypoints:
        view = self.raster.view((x_m, y_m), side_m, size_px)
        return keypoints(np.ascontiguousarray(view[..., :3]), view[..., 3] == 255)


def _better(*found: Match | None) -> Match | None:
    return max(filter(None, found), key=lambda each: len(each.photo_px), default=None)
