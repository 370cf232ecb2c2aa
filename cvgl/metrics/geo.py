"""Distances on the Earth, as DenseUAV's evaluator defines them. Coordinates are longitude first."""

import numpy as np

EARTH_RADIUS_M = 6_378_137.0
SDM_SCALE_PER_DEG = 5000


def haversine_m(a_lonlat_deg: np.ndarray, b_lonlat_deg: np.ndarray) -> np.ndarray:
    a, b = np.radians(a_lonlat_deg), np.radians(b_lonlat_deg)
    half = np.sin((a - b) / 2) ** 2
    chord = half[..., 1] + np.cos(a[..., 1]) * np.cos(b[..., 1]) * half[..., 0]
    return 2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(chord, 1)))


def sdm(query_lonlat_deg: np.ndarray, ranked_lonlat_deg: np.ndarray) -> np.ndarray:
    """Each query's SDM@K as a fraction, from (Q, 2) positions and those of its (Q, K, 2) best results."""
    # The official code rounds to float32 before it subtracts, and ignores cos(latitude).
    offsets = ranked_lonlat_deg.astype(np.float32) - query_lonlat_deg.astype(np.float32)[:, None]
    distance_deg = np.linalg.norm(offsets.astype(np.float64), axis=-1)
    weights = np.arange(distance_deg.shape[1], 0, -1)
    return np.exp(-SDM_SCALE_PER_DEG * distance_deg) @ weights / weights.sum()
