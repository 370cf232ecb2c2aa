"""Locations as a table, CSV, GeoJSON, GPX, KML and a picture."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from cvgl.geometry.raster import Maps, Raster
from cvgl.mapping.locator import Location
from cvgl.reporting.figures.drawing import show_map
from cvgl.reporting.terminal import print_table
from cvgl.utils.errors import UsageError, listing, unknown
from cvgl.utils.files import atomic, csv_text, write_text

MOST_OUTLINES = 24  # that a picture shows and names


def print_locations(locations: Sequence[Location]) -> None:
    def shown(value: float | None, decimals: int) -> str:
        return "" if value is None else f"{value:.{decimals}f}"

    rows = [
        [
            _label(found),
            *map(
                shown,
                (found.lat, found.lon, found.error_m, found.heading_deg, found.confidence, found.gps_error_m),
                (6, 6, 1, 0, 2, 1),
            ),
            found.position_of + " (bridged)" * found.bridged if found.position_of else f"not placed: {found.reason}",
        ]
        for found in locations
    ]
    print_table("", ["Photo", "Lat", "Lon", "Within (m)", "Heading", "Confidence", "Off GPS (m)", "Position of"], rows)


def _label(found: Location) -> str:
    return Path(found.photo).name + ("" if found.time_s is None else f" {found.time_s:g} s")


def _properties(location: Location) -> dict[str, object]:
    return {name: value for name, value in asdict(location).items() if name != "footprint"}


def write_csv(path: Path, locations: Sequence[Location], map: Maps) -> None:
    write_text(path, csv_text([_properties(location) for location in locations]))


def write_geojson(path: Path, locations: Sequence[Location], map: Maps) -> None:
    features = [
        {
            "type": "Feature",
            "geometry": None if found.reason else {"type": "Point", "coordinates": [found.lon, found.lat]},
            "properties": asdict(found),
        }
        for found in locations
    ]
    write_text(path, json.dumps({"type": "FeatureCollection", "features": features}, indent=1))


def write_gpx(path: Path, locations: Sequence[Location], map: Maps) -> None:
    root = Element("gpx", xmlns="http://www.topografix.com/GPX/1/1", version="1.1", creator="cvgl")
    track = SubElement(SubElement(root, "trk"), "trkseg")
    for found in (found for found in locations if not found.reason):
        _named(track, "trkpt", found, lat=f"{found.lat:.8f}", lon=f"{found.lon:.8f}")
    write_text(path, tostring(root, "unicode"))


def write_kml(path: Path, locations: Sequence[Location], map: Maps) -> None:
    root = Element("kml", xmlns="http://www.opengis.net/kml/2.2")
    document, points = SubElement(root, "Document"), []
    for found in (found for found in locations if not found.reason):
        points.append(f"{found.lon:.8f},{found.lat:.8f}")
        SubElement(SubElement(_named(document, "Placemark", found), "Point"), "coordinates").text = points[-1]
    if len(points) > 1:
        SubElement(SubElement(SubElement(document, "Placemark"), "LineString"), "coordinates").text = " ".join(points)
    write_text(path, tostring(root, "unicode"))


def _named(parent: Element, tag: str, found: Location, **attributes: str) -> Element:
    element = SubElement(parent, tag, attributes)
    SubElement(element, "name").text = "".join(filter(str.isprintable, _label(found)))  # XML takes no others
    return element


def write_picture(path: Path, locations: Sequence[Location], map: Maps) -> None:
    raster = Raster(map)
    outlines = [(found, raster.from_lonlat(found.footprint)) for found in locations if found.footprint]
    points_m = np.vstack([corners_m for _, corners_m in outlines] or [raster.corners_m])
    figure, axes = show_map(raster, points_m, 11)
    track_m = np.array([raster.from_lonlat([found.lon or 0, found.lat or 0]) for found, _ in outlines]).reshape(-1, 2)
    axes.plot(*track_m[:, ::-1].T, ".-", color="white", linewidth=1)
    for found, corners_m in outlines[:: len(outlines) // MOST_OUTLINES + 1]:
        (line,) = axes.plot(*corners_m[[*range(len(corners_m)), 0], ::-1].T, linewidth=1.2)
        at_m = tuple(raster.from_lonlat([found.lon or 0, found.lat or 0])[::-1])
        axes.plot(*at_m, "o", color=line.get_color(), markeredgecolor="white")
        box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
        axes.annotate(
            listing([Path(found.photo).stem if found.time_s is None else f"{found.time_s:.1f} s"]),
            at_m,
            (6, 4),
            textcoords="offset points",
            fontsize=8,
            bbox=box,
            parse_math=False,
        )
    axes.set_title(f"{len(outlines)} of {len(locations)} photos placed")
    with atomic(path) as partial_path:
        figure.savefig(partial_path, dpi=120)


FORMATS = {".csv": write_csv, ".geojson": write_geojson, ".gpx": write_gpx, ".kml": write_kml, ".png": write_picture}


def writer(path: Path, inputs: Sequence[str]) -> Callable[[Sequence[Location], Maps], None]:
    """Refuses a bad output now, before any work."""
    if path.suffix.lower() not in FORMATS:
        raise unknown("output format", path.suffix, FORMATS)
    if path.resolve() in (Path(given).resolve() for given in inputs):
        raise UsageError(f"--output {path} would overwrite an input. Choose another name.")
    return partial(FORMATS[path.suffix.lower()], path)
