"""python -m benchmarks.accuracy CASE: trainings and checks that take too long for the tests.

lunar        WARG's quick preset through each rover adapter, and its search against the exhaustive one
locate DIR   `cvgl locate` on DIR/brighton, and across dates on DIR/naip
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import rasterio
import torch
from PIL import Image

import cvgl
from cvgl.datasets.demo.moon import STOPS
from cvgl.mapping.locator import Locator
from cvgl.registry import dataset_class

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import fabricate

NAIP_TILE_PX, NAIP_M_PER_PX = 128, 1.2


def lunar(folder: Path) -> None:
    scenes = dict.fromkeys((1, 2, 3, 4, 5, 6, 9), STOPS["train"][0] + 2) | {7: 5, 8: 30}
    # demo-moon's files are in yutu2's layout.
    roots = {"yutu2": dataset_class("demo-moon")().root, "lusnar": fabricate.lusnar_tree(folder / "lusnar", scenes)}
    for dataset, root in roots.items():
        results = cvgl.bench("warg", dataset, root=root, preset="quick", search_radius=12.5, out=folder / "runs")
        for result in results:
            print(
                dataset,
                result["subset"] or "single",
                {k: round(result["metrics"][k], 3) for k in ("mean_m", "median_m", "MA@1m")},
            )
        model, agreed = cvgl.load_model(results[0]["run"], "cpu", refine=False), []
        axis_m = torch.linspace(-12.5, 12.5, model.recipe.grid_size)
        for _, on_map in dataset_class(dataset)(root, search_radius=12.5).load().tasks[0].queries.groupby("map_id"):
            map = on_map["map"].iloc[0]()
            for frame in (load() for load in on_map.frame):
                found_m = model.localize(frame, map).position_m - frame.prior_m[:2]
                with torch.no_grad():
                    exact = model.weigh(frame, map, model.encoded(map), axis_m).exact
                    best = max(exact(part).max() for part in torch.cartesian_prod(axis_m, axis_m).split(1024))
                    agreed.append(bool(exact(torch.tensor(found_m).float()[None]) >= best - 1e-4))
        print(f"{dataset}: the search found the exhaustive search's best on {sum(agreed)} of {len(agreed)} frames")


def locate(folder: Path, data: Path, split: str) -> None:
    locator, started = Locator(data / "brighton/map.tif"), time.perf_counter()
    found = [locator.locate(path) for path in sorted(data.glob("brighton/photos/*"))]
    errors_m, each_s = [f.gps_error_m for f in found if f.lat], (time.perf_counter() - started) / len(found)
    print(f"brighton: {len(errors_m)} of {len(found)} placed, median {np.median(errors_m):.2f} m, {each_s:.2f} s each")

    # One split's tiles, side by side, make a map of another year than its drone views.
    table = pd.read_csv(data / "naip/manifest.csv").query("split == @split")
    tiles, drones = (table[table.view == view] for view in ("satellite", "drone"))
    cell = {place: divmod(n, 10) for n, place in enumerate(tiles.place)}
    mosaic = Image.new("RGB", (10 * NAIP_TILE_PX, -(-len(tiles) // 10) * NAIP_TILE_PX))
    for path, (row, column) in zip(tiles.path, cell.values(), strict=True):
        mosaic.paste(Image.open(data / "naip" / path), (column * NAIP_TILE_PX, row * NAIP_TILE_PX))
    crs, transform = (
        "+proj=tmerc +lat_0=34 +lon_0=-117 +datum=WGS84",
        rasterio.Affine.scale(NAIP_M_PER_PX, -NAIP_M_PER_PX),
    )
    with rasterio.open(folder / "naip.tif", "w", "GTiff", *mosaic.size, 3, crs, transform, "uint8", nodata=0) as file:
        file.write(np.array(mosaic).transpose(2, 0, 1))
    locator, drones, right = Locator(folder / "naip.tif"), drones.drop_duplicates("place"), []
    started = time.perf_counter()
    for path, place in zip(drones.path, drones.place, strict=True):
        if (location := locator.locate(data / "naip" / path)).lat:
            east_m, north_m = pyproj.Proj(crs)(location.lon, location.lat)
            right.append(tuple(np.array([-north_m, east_m]) // (NAIP_TILE_PX * NAIP_M_PER_PX)) == cell[place])
    each_s = (time.perf_counter() - started) / len(drones)
    print(f"naip {split}: {len(right)} of {len(drones)} placed, {sum(right)} on the right tile, {each_s:.2f} s each")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["lunar", "locate"])
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--split", default="test", help="of naip; tune on val")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        lunar(Path(scratch)) if arguments.case == "lunar" else locate(Path(scratch), arguments.data, arguments.split)
