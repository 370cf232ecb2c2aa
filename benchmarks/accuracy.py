"""python -m benchmarks.accuracy CASE: trainings and checks that take too long for the tests.

lunar           WARG's quick preset through each rover adapter, and its search against the exhaustive one
locate DIR...   `cvgl locate` on flights: each has map.tif, photos/, and truth.csv (photo, lat, lon) or GPS tags
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import torch

import cvgl
from cvgl.datasets.demo.moon import STOPS
from cvgl.mapping.locator import Locator
from cvgl.registry import dataset_class

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import fabricate

GEOD = pyproj.Geod(ellps="WGS84")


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


def locate(flights: list[Path]) -> None:
    for flight in flights:
        started = time.perf_counter()
        locator, truth_file = Locator(flight / "map.tif"), flight / "truth.csv"
        index_s, started = time.perf_counter() - started, time.perf_counter()
        found = [locator.locate(path) for path in sorted(flight.glob("photos/*"))]
        each_s, placed = (time.perf_counter() - started) / len(found), [each for each in found if each.lat]
        errors_m = np.array([each.gps_error_m for each in placed])
        if truth_file.exists():
            truth = pd.read_csv(truth_file, index_col="photo").loc[[Path(each.photo).name for each in placed]]
            errors_m = GEOD.inv(truth.lon, truth.lat, *np.array([(each.lon, each.lat) for each in placed]).T)[2]
        print(
            f"{flight.name}: {len(placed)} of {len(found)} placed, {(errors_m <= 40).sum()} within 40 m, median "
            f"{np.median(errors_m):.2f} m, worst {errors_m.max():.1f} m; {each_s:.2f} s each, index {index_s:.0f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["lunar", "locate"])
    parser.add_argument("flights", nargs="*", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        lunar(Path(scratch)) if arguments.case == "lunar" else locate(arguments.flights)
