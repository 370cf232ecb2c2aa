"""Tiles that overlap, so that a view has several answers, and tiles that are nearly right.

Links are a table with a row for each such pair: `query` and `tile`, as row numbers, their `grade`, and perhaps their
`overlap`, as intersection over union.
"""

from typing import Any

import cv2
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from cvgl.datasets.tasks import Retrieval
from cvgl.metrics.geo import in_space_m
from cvgl.metrics.relevance import POSITIVE, SEMI_POSITIVE
from cvgl.utils.errors import UsageError

POSITIVE_OVERLAP, SEMI_POSITIVE_OVERLAP = 0.39, 0.14  # as GTA-UAV has them
NEAR = "near "  # and a tile's place make that of a query
MAX_LINKS = 20_000_000


def linked_task(name: str, queries: pd.DataFrame, gallery: pd.DataFrame, links: pd.DataFrame, **rest: Any) -> Retrieval:
    return Retrieval(name, queries, gallery, pairs=links[["query", "tile", "grade"]].to_numpy(np.int64), **rest)


def linked_rows(views: pd.DataFrame, tiles: pd.DataFrame, links: pd.DataFrame) -> pd.DataFrame:
    """A training table, with a view's row once for each of its links. The place is that link's tile."""
    about = {name: links[name].to_numpy() for name in ("grade", "overlap") if name in links}
    linked = views.iloc[links["query"]].assign(place=tiles.place.iloc[links.tile].to_numpy(), **about)
    return pd.concat([linked, tiles.iloc[links.tile.unique()]], ignore_index=True)


def near_place(queries: pd.DataFrame, tiles: pd.DataFrame, links: pd.DataFrame) -> np.ndarray:
    """A name that the queries of one tile share, for intervals. It is no tile's own, since areas may be shared."""
    best = links.assign(name=tiles.place.iloc[links.tile].to_numpy()).sort_values(["grade", "name"])
    names = best.drop_duplicates("query").set_index("query").name.reindex(range(len(queries)))
    return (NEAR + names.fillna("no tile")).to_numpy(object)


def links_within(queries_m: np.ndarray, tiles_m: np.ndarray, radius_m: float) -> pd.DataFrame:
    """The radius is inclusive."""
    queries, tiles = KDTree(queries_m), KDTree(tiles_m)
    if (count := queries.count_neighbors(tiles, radius_m)) > MAX_LINKS:
        raise UsageError(f"{count:,} pairs of images are within {radius_m:g} m, over the limit of {MAX_LINKS:,}.")
    near = queries.sparse_distance_matrix(tiles, radius_m, output_type="ndarray")
    links = pd.DataFrame({"query": near["i"], "tile": near["j"], "grade": POSITIVE})
    return links.sort_values(["query", "tile"], ignore_index=True)


def links_by_overlap(queries: pd.DataFrame, tiles: pd.DataFrame, least: float) -> pd.DataFrame:
    """Footprints are squares of `size_m` about `lat` and `lon`, turned by `heading_deg`."""
    queries_m, tiles_m = (in_space_m(table[["lon", "lat"]].to_numpy()) for table in (queries, tiles))
    links = links_within(queries_m, tiles_m, (queries.size_m.max() + tiles.size_m.max()) / 2**0.5)
    query, tile = queries.iloc[links["query"]], tiles.iloc[links.tile]
    lon, lat = np.radians(query[["lon", "lat"]].to_numpy().T)
    x_m, y_m, z_m = (tiles_m[links.tile] - queries_m[links["query"]]).T
    east_m = y_m * np.cos(lon) - x_m * np.sin(lon)
    south_m = (x_m * np.cos(lon) + y_m * np.sin(lon)) * np.sin(lat) - z_m * np.cos(lat)
    squares = zip(query.size_m, query.heading_deg, east_m, south_m, tile.size_m, tile.heading_deg, strict=True)
    links["overlap"] = np.round([_overlap(*each) for each in squares], 4)
    links["grade"] = np.where(links.overlap > least, POSITIVE, SEMI_POSITIVE)
    return links[links.overlap > min(least, SEMI_POSITIVE_OVERLAP)]


def _overlap(
    side_m: float, turn_deg: float, x_m: float, y_m: float, other_side_m: float, other_turn_deg: float
) -> float:
    first = cv2.boxPoints(((0, 0), (side_m, side_m), turn_deg))
    second = cv2.boxPoints(((x_m, y_m), (other_side_m, other_side_m), other_turn_deg))
    shared = cv2.intersectConvexConvex(first, second)[0]
    return shared / (side_m**2 + other_side_m**2 - shared)
