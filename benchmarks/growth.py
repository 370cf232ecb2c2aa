"""Paths whose cost must grow in step with their input: each at its usual size, and at ten times that."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness import measure, row
from cvgl.datasets.custom import Custom
from cvgl.datasets.university1652 import University1652
from cvgl.experiments.study import open_study
from cvgl.metrics.intervals import intervals
from cvgl.models.uniabg.clustering import cluster
from cvgl.reporting.formats import html
from cvgl.reporting.leaderboard import Board
from cvgl.reporting.rows import Row
from cvgl.reporting.tables import board_table
from cvgl.utils.hashes import SETTLED_AFTER_NS, pinning


def grown(name: str, usual: int, prepare: Callable[[int], Callable[[], object]]) -> None:
    small, large = (measure(prepare(size)) for size in (usual, 10 * usual))
    row(name.format(f"{usual:,}"), small)
    note = f"{large.seconds / small.seconds:.1f} times the time, {large.peak_mb / max(small.peak_mb, 1):.1f} the memory"
    row(name.format(f"{10 * usual:,}"), large, note=note)


def collapse(folder: Path, full: bool) -> None:
    def prepare(size: int) -> Callable[[], object]:
        return partial(cluster, torch.ones(size, 1024), 30, 6, 0.77, 5)

    grown("Cluster {} identical features", 37_854 if full else 4000, prepare)


def bootstrap(folder: Path, full: bool) -> None:
    def prepare(places: int) -> Callable[[], object]:
        rng = np.random.default_rng(0)
        outcomes = {name: rng.random(3 * places) for name in ("R@1", "R@5", "R@10", "AP", "error_m")}
        return partial(intervals, outcomes, np.arange(3 * places) // 3)

    grown("Intervals over {} places", 8884 if full else 700, prepare)


def page(folder: Path, full: bool) -> None:
    def prepare(size: int) -> Callable[[], object]:
        rows = [Row(f"m{n}", "quick", "net", "supervised", "full", {"R@1": n / size, "AP": 1}) for n in range(size)]
        return lambda: html.render([board_table(Board("custom", "d2s", None, "retrieval", rows))])

    html.render([])
    grown("An HTML leaderboard of {} rows", 2000 if full else 200, prepare)


def many_files(folder: Path, full: bool) -> None:
    """From a dataset's folder to its identity and leak check; the files are a few bytes each."""

    def tree(files: int) -> Path:
        root = folder / str(files)
        if not root.exists():
            lines = ["path,view,split,place"]
            for place in range(files // 55):
                split, prefix = ("train", "train/") if place % 2 else ("test", "test/query_")
                tiles = "train/" if place % 2 else "test/gallery_"
                for view, home, count in (("drone", prefix, 54), ("satellite", tiles, 1)):
                    (root / f"{home}{view}/{place}").mkdir(parents=True)
                    for name in (f"{home}{view}/{place}/{n}.jpg" for n in range(count)):
                        (root / name).write_text(name)
                        lines.append(f"{name},{view},{split},{place}")
            (root / "manifest.csv").write_text("\n".join(lines))
            os.sync()
            time.sleep(SETTLED_AFTER_NS / 1e9)
        return root

    @pinning()
    def identify(dataset: Custom | University1652) -> list[str]:
        return [task.fingerprint() for task in open_study(dataset, "test", True, None).tasks]

    usual = 129_000 if full else 5500
    grown("Identify {} files in folders, first time", usual, lambda n: partial(identify, University1652(tree(n))))
    grown("Identify {} files of a manifest, again", usual, lambda n: partial(identify, Custom(tree(n))))
