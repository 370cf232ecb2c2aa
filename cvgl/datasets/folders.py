"""What the official layouts share: `<view folder>/<place id>/<image>` trees, and lists of files."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from cvgl.datasets.base import count_gap
from cvgl.datasets.roots import subfolders
from cvgl.utils.images import image_files


def place_folders(folder: Path) -> list[Path]:
    return [place for place in subfolders(folder) if place.name.isdecimal()]


def scan(folder: Path, view: str, inside: str = "") -> pd.DataFrame:
    """A place is the number that names its folder, never the folder's position in a listing."""
    paths: list[str] = []
    places: list[str] = []
    for place in place_folders(folder):
        files = image_files(place / inside)
        paths += files
        places += [str(int(place.name))] * len(files)
    return pd.DataFrame({"path": paths, "view": [view] * len(paths), "place": places}, dtype=object)


def scan_official(root: Path, official: dict[str, int]) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Scan folders such as `test/query_drone`, and report those whose counts are not the official ones."""
    tables = {name: scan(root / name, name.replace("_", "/").split("/")[-1]) for name in official}
    gaps = [gap for name in tables for gap in count_gap(f"images in {name}", len(tables[name]), official[name])]
    return tables, gaps


def joined(*tables: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(tables, ignore_index=True)


def present(table: pd.DataFrame, what: str, gaps: list[str]) -> pd.DataFrame:
    """The rows whose files exist. The others are counted in `gaps`."""
    return table[_found(table.path.tolist(), what, gaps)].reset_index(drop=True)


def whole_pairs(
    panoramas: list[str], tiles: list[str], places: list[str], what: str, gaps: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The two sides of those pairs that have both files."""
    whole = _found(panoramas, f"panoramas of {what}", gaps) & _found(tiles, f"tiles of {what}", gaps)
    ground, satellite = (
        pd.DataFrame({"path": paths, "view": view, "place": places}, dtype=object)[whole].reset_index(drop=True)
        for paths, view in ((panoramas, "ground"), (tiles, "satellite"))
    )
    return ground, satellite


def _found(paths: list[str], what: str, gaps: list[str]) -> np.ndarray:
    found = np.fromiter(map(os.path.isfile, paths), bool, len(paths))
    if not found.all():
        example = paths[found.argmin()]
        gaps.append(f"{(~found).sum():,} listed {what} have no file, such as {example}; was an archive cut short?")
    return found
