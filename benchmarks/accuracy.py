"""python -m benchmarks.accuracy CASE: trainings and checks that take too long for the tests.

lunar           WARG's quick preset through each rover adapter, and its search against the exhaustive one
locate DIR...   `align` on `flight` datasets
large SET DIR...  the same, on 25 square kilometres that are filled with the tiles of the `custom` dataset SET
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import cvgl
from benchmarks.large_map import paste_flights
from cvgl.datasets.demo.moon import STOPS
from cvgl.evaluation.predictions import Predictions
from cvgl.registry import dataset_class

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import fabricate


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


def locate(flights: list[Path], out: Path) -> None:
    for flight in flights:
        (result,) = cvgl.bench("align", "flight", root=flight, out=out)
        stored = Predictions.load(Path(result["run"], result["predictions"]))
        metrics = {name: round(result["metrics"][name], 2) for name in ("placed", "MA@40m", "median_m", "coverage")}
        worst_m, radius_m = np.nanmax(stored.outcomes["error_m"]), np.nanmedian(stored.details["uncertainty_m"])
        print(
            f"{flight.name}, {result['queries']} photos: {metrics}, worst {worst_m:.1f} m, "
            f"median radius {radius_m:.1f} m, {1 / result['images_per_s']:.2f} s each"
        )


def large(tiles: Path, flights: list[Path], folder: Path) -> None:
    manifest = pd.read_csv(tiles / "manifest.csv").query("view == 'satellite' and split != 'test'")
    locate(paste_flights(flights, [tiles / path for path in manifest.path], folder), folder / "runs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=["lunar", "locate", "large"])
    parser.add_argument("folders", nargs="*", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.case == "lunar":
            lunar(Path(scratch))
        elif arguments.case == "locate":
            locate(arguments.folders, Path(scratch))
        else:
            large(arguments.folders[0], arguments.folders[1:], Path(scratch))
