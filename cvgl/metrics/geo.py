"""Distances on the Earth, as DenseUAV's evaluator defines them, or on a plane. Degrees are longitude first."""

from dataclasses import dataclass

import numpy as np

EARTH_RADIUS_M = 6_378_137.0


def haversine_m(a_lonlat_deg: np.ndarray, b_lonlat_deg: np.ndarray) -> np.ndarray:
    a, b = np.radians(a_lonlat_deg), np.radians(b_lonlat_deg)
    half = np.sin((a - b) / 2) ** 2
    chord = half[..., 1] + np.cos(a[..., 1]) * np.cos(b[..., 1]) * half[..., 0]
    return 2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(chord, 1)))


def in_space_m(lonlat_deg: np.ndarray) -> np.ndarray:
    """(N, 3) points on the sphere. Between near ones, the straight line is as long as the way over the ground."""
    lon, lat = np.radians(lonlat_deg).T
    return EARTH_RADIUS_M * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


@dataclass(frozen=True)
class Positions:
    """Of a retrieval task's queries and gallery: (N, 2) degrees, or else metres."""

    queries: np.ndarray
    gallery: np.ndarray
    in_degrees: bool = True

    def distance_m(self, query: np.ndarray, gallery: np.ndarray) -> np.ndarray:
        a, b = self.queries[query], self.gallery[gallery]
        return haversine_m(a, b) if self.in_degrees else np.linalg.norm(a - b, axis=-1)
