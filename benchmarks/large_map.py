"""Flights' maps pasted into one of 25 square kilometres, whose other ground is a dataset's tiles."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import rasterio
from PIL import Image

from cvgl.geometry.raster import Raster

SIDE_M, M_PER_PX, TILE_PX = 5000, 0.6, 256
CRS = "+proj=tmerc +lat_0=34 +lon_0=-117 +datum=WGS84"


def paste_flights(flights: list[Path], tiles: list[Path], folder: Path) -> list[Path]:
    """A `flight` dataset for each, and all share one map."""
    side_px, rng = round(SIDE_M / M_PER_PX), np.random.default_rng(0)
    rgb, across = np.zeros((side_px + TILE_PX, side_px + TILE_PX, 3), np.uint8), side_px // TILE_PX + 1
    for n, pick in enumerate(np.resize(rng.permutation(8 * len(tiles)), across**2)):
        tile = np.array(Image.open(tiles[pick // 8]).convert("RGB").resize((TILE_PX, TILE_PX), Image.BICUBIC))
        top, left = (TILE_PX * index for index in divmod(n, across))
        rgb[top : top + TILE_PX, left : left + TILE_PX] = np.rot90(tile[:, :: 1 if pick % 8 < 4 else -1], pick % 4)

    for n, flight in enumerate(flights):
        raster, corner_px = Raster(flight / "map.tif"), 500 + n * side_px // len(flights)
        size_px = round(2 * abs(raster.corners_m).max() / M_PER_PX)
        view = raster.view((0, 0), size_px * M_PER_PX, size_px)
        window = rgb[corner_px : corner_px + size_px, corner_px : corner_px + size_px]
        np.copyto(window, view[..., :3], where=view[..., 3:] == 255)

        truth, middle_m = pd.read_csv(flight / "truth.csv"), (corner_px + size_px / 2) * M_PER_PX
        north_m, east_m = raster.from_lonlat(truth[["lon", "lat"]]).T
        truth["lon"], truth["lat"] = pyproj.Proj(CRS)(middle_m + east_m, north_m - middle_m, inverse=True)
        (folder / flight.name).mkdir(parents=True)
        truth.to_csv(folder / flight.name / "truth.csv", index=False)
        (folder / flight.name / "photos").symlink_to(flight.resolve() / "photos")
        (folder / flight.name / "map.tif").symlink_to(folder.resolve() / "map.tif")

    placing = rasterio.Affine.scale(M_PER_PX, -M_PER_PX)
    with rasterio.open(
        folder / "map.tif", "w", "GTiff", side_px, side_px, 3, CRS, placing, "uint8", tiled=True
    ) as file:
        file.write(rgb[:side_px, :side_px].transpose(2, 0, 1))
    return [folder / flight.name for flight in flights]
