"""Placing a photo by keypoints: about a known footprint, or on the tiles that a retrieval model proposes."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import cv2
import numpy as np

from cvgl.geometry.raster import Raster
from cvgl.inference.dense.poses import area, footprint, usable_outline
from cvgl.mapping.index import MapIndex
from cvgl.mapping.matching import Keypoints, Match, keypoints, match
from cvgl.mapping.photo import Photo
from cvgl.models.retrieval import RetrievalMethod
from cvgl.models.zeroshot import ZeroShot
from cvgl.utils.hardware import default_device

CANDIDATES = 12
SURE_INLIERS = 40  # no further candidate is tried
CONTEXT = 1.75  # a candidate is verified on this much more ground than its tile
VIEW_PX = (384, 900)


class KeypointSearch:
    """Its matches lead from a photo's pixels to the ground's (x, y)."""

    def __init__(self, raster: Raster, model: RetrievalMethod | None, tile_sizes_m: Sequence[float] | None) -> None:
        self.raster, self.given_model, self.tile_sizes_m = raster, model, tile_sizes_m
        self._view_keypoints = lru_cache(64)(self._detect_on_map)

    @cached_property
    def model(self) -> RetrievalMethod:
        return self.given_model or ZeroShot("locate").to(default_device())

    @cached_property
    def index(self) -> MapIndex:
        return MapIndex(self.raster, self.model, self.tile_sizes_m)

    def about(self, photo: Photo, to_ground: np.ndarray) -> Match | None:
        """On a view that is centred on the footprint and fits it."""
        outline_m = footprint(to_ground, photo.size_px)
        m_per_px = np.sqrt(area(outline_m) / area(usable_outline(to_ground, photo.size_px)))
        return self._on_view(photo, outline_m.mean(0), 1.1 * np.ptp(outline_m, axis=0).max(), m_per_px, {})

    def anywhere(self, photo: Photo, centre_m: np.ndarray, radius_m: float | None) -> Match | None:
        best, detected = None, dict[float, Keypoints]()
        for tile in self._likely_tiles(photo, centre_m, radius_m):
            best = _better(best, self._on_view(photo, tile[:2], CONTEXT * tile[2], photo.m_per_px, detected))
            if best and len(best.photo_px) >= SURE_INLIERS:
                break
        return best and _better(best, self.about(photo, best.homography))

    def _likely_tiles(self, photo: Photo, centre_m: np.ndarray, radius_m: float | None) -> np.ndarray:
        tiles, rows = self.index.tiles, None
        if radius_m:
            rows = np.flatnonzero(np.linalg.norm(tiles[:, :2] - centre_m, axis=1) - tiles[:, 2] / 2 <= radius_m)
            if not len(rows):
                return tiles[:0]
        height, width = photo.rgb.shape[:2]
        side = min(height, width)
        square = photo.rgb[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        # Averaged over turns, the query is near its tile whatever the heading.
        query = self.model.embed([np.rot90(square, turns) for turns in range(4)]).mean(0, keepdims=True)
        tiles = tiles[self.index.searcher.top_k(query, 4 * CANDIDATES, rows)[0]]
        if photo.m_per_px:  # tiles far from the footprint's size go last
            tiles = tiles[np.argsort(abs(np.log2(tiles[:, 2] / (side * photo.m_per_px))) > 1.5, kind="stable")]
        return tiles[:CANDIDATES]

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
            interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
            points = keypoints(cv2.resize(photo.rgb, None, fx=scale, fy=scale, interpolation=interpolation))
            detected[scale] = points._replace(xy_px=points.xy_px / scale)
        found = match(detected[scale], self._view_keypoints(*centre_m, side_m, size_px), photo.size_px)
        north_m, west_m = centre_m[0] + side_m / 2, centre_m[1] - side_m / 2
        return found and found.moved(np.array([[0, -m_per_px, north_m], [m_per_px, 0, west_m], [0, 0, 1]]))

    def _detect_on_map(self, x_m: float, y_m: float, side_m: float, size_px: int) -> Keypoints:
        view = self.raster.view((x_m, y_m), side_m, size_px)
        return keypoints(np.ascontiguousarray(view[..., :3]), view[..., 3] == 255)


def _better(*found: Match | None) -> Match | None:
    return max(filter(None, found), key=lambda each: len(each.photo_px), default=None)
