"""Maps as they are delivered show the same ground."""

import zipfile
from pathlib import Path

import cv2
import numpy as np
import pyproj
import pytest
import rasterio
from fabricate import write_map
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.vrt import WarpedVRT

from cvgl import UsageError
from cvgl.geometry.raster import Raster

BANDS = cv2.resize(np.random.default_rng(0).integers(10, 245, (20, 20, 3), np.uint8), (240, 240)).transpose(2, 0, 1)
CRS, GRID = "EPSG:32632", Affine(0.5, 0, 400_000, 0, -0.5, 5_200_000)


def placed_by_points(bend_px):
    """With `bend_px`, the pixels are bowed, and the points say how."""
    rows, columns = np.indices((240, 240), np.float32)
    bowed = [cv2.remap(band, columns + bend_px * (rows / 120 - 1) ** 2, rows, cv2.INTER_LINEAR) for band in BANDS]
    cells = [(row, column) for row in range(0, 241, 60) for column in range(0, 241, 60)]
    points = [GroundControlPoint(r, c, *GRID * (c + bend_px * (r / 120 - 1) ** 2, r)) for r, c in cells]
    return write_map("map.tif", np.stack(bowed), None, CRS, gcps=points)


def with_world_file():
    Image.fromarray(BANDS.transpose(1, 2, 0)).save("map.png")
    Path("map.pgw").write_text("\n".join(map(str, (0.5, 0, 0, -0.5, *GRID * (0.5, 0.5)))))
    Path("map.PRJ").write_text(pyproj.CRS(CRS).to_wkt("WKT1_ESRI"))
    return "map.png"


def zipped(*names):
    with zipfile.ZipFile("delivery.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.write(name, f"inner folder/{name}")
            Path(name).unlink()
    return "delivery.zip"


def sheets(scale=1, other_crs=None):
    Path("sheets").mkdir()
    Image.new("RGB", (9, 9)).save("sheets/preview.png")
    write_map("sheets/a.tif", BANDS[..., :100] * scale, GRID, CRS)
    write_map("sheets/b.tif", BANDS[..., 100:] * scale, GRID * Affine.translation(100, 0), CRS)
    if other_crs:
        with rasterio.open("sheets/b.tif") as file, WarpedVRT(file, crs=other_crs, nodata=0, resampling=1) as warped:
            write_map("sheets/c.tif", warped.read(), warped.transform, other_crs, nodata=0)
        Path("sheets/b.tif").unlink()
    return "sheets"


def filled(dtype, white, fill):
    pixels = (BANDS / 255 * white).astype(dtype)
    pixels[:, :25] = fill
    return write_map("map.tif", pixels, GRID, CRS)


KINDS = {
    "control points": lambda: placed_by_points(0),
    "control points that bend": lambda: placed_by_points(12),
    "world file": with_world_file,
    "zip": lambda: zipped(write_map("map.tif", BANDS, GRID, CRS)),
    "world file in a zip": lambda: zipped(with_world_file(), "map.pgw", "map.PRJ"),
    "GDAL's name": lambda: (
        f"/vsizip/{Path(zipped(write_map('map.tif', BANDS, GRID, CRS))).absolute()}/inner folder/map.tif"
    ),
    "sheets": sheets,
    "deep sheets": lambda: sheets(np.uint16(257)),
    "sheets in two systems": lambda: sheets(other_crs="EPSG:4326"),
    "fill 65535": lambda: filled("uint16", 1023, 65535),
    "fill -9999": lambda: filled("float32", 1, -9999),
    "fill 3.4e38": lambda: filled("float32", 255, 3.4e38),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size_px", [160, 40])
def test_it_shows_the_same_ground(kind, size_px):
    plain, other = Raster(write_map("plain.tif", BANDS, GRID, CRS)), Raster(KINDS[kind]())
    centre_deg = plain.to_lonlat((0, 0))
    expected, found = (raster.view(raster.from_lonlat(centre_deg), 80, size_px) for raster in (plain, other))
    assert abs(found.astype(int) - expected).mean() < 2.5 and (found[..., 3] == 255).mean() > 0.99
    if kind.startswith("fill"):
        assert not other.view((54, 0), 8, 8).any()


@pytest.mark.parametrize("seed", range(40))
def test_pixels_and_coordinates_round_trip_anywhere(seed):
    rng = np.random.default_rng(seed)
    lon_deg = [rng.uniform(-180, 180), 180, -180, 0][seed % 4]
    lat_deg, zone = rng.uniform(-75, 75), int((lon_deg + 179.999) % 360 // 6) + 1
    crs = str(
        rng.choice(["EPSG:4326", "EPSG:3857", f"EPSG:{(32600 if lat_deg > 0 else 32700) + zone}", "IAU_2015:30110"])
    )
    to_map = pyproj.Transformer.from_crs(pyproj.CRS(crs).geodetic_crs, crs, always_xy=True)
    step = rng.uniform(0.1, 5) * (1e-5 if crs == "EPSG:4326" else 1)
    turned = Affine.rotation(rng.uniform(0, 360)) * Affine.scale(step, rng.choice([-1, 1]) * step)
    grid = Affine.translation(*to_map.transform(lon_deg, lat_deg)) * turned * Affine.translation(-120, -120)
    raster, pixels = Raster(write_map("map.tif", BANDS, grid, crs)), rng.uniform(20, 220, (30, 2))
    (sheet,) = raster.sheets
    xy_m = raster.from_lonlat(sheet.pixels_to_lonlat(pixels))
    np.testing.assert_allclose(sheet.lonlat_to_pixels(raster.to_lonlat(xy_m)), pixels, atol=1e-2)
    assert (abs(raster.to_lonlat(xy_m)[:, 0]) <= 180).all() and abs(xy_m).max() < 400 * raster.m_per_px
    seen = [raster.view(point_m, raster.m_per_px, 1)[0, 0, :3] for point_m in xy_m]
    assert abs(np.array(seen, int) - BANDS[:, pixels[:, 1].astype(int), pixels[:, 0].astype(int)].T).mean() < 6


def test_control_points_may_lie_across_180_degrees():
    sides = [(0, 179.999), (240, -179.999)]
    points = [GroundControlPoint(row, column, lon, 10 - row / 1.2e5) for row in (0, 240) for column, lon in sides]
    raster = Raster(write_map("map.tif", BANDS, None, "EPSG:4326", gcps=points))
    assert abs(raster.to_lonlat((0, 0))) == pytest.approx((180, 9.999)) and 0.8 < raster.m_per_px < 1


def test_what_is_no_map_says_why():
    with_world_file()
    Path("map.PRJ").unlink()
    Path("notes.txt").touch()
    for name, cause in {
        "map.png": r"in a \.prj",
        zipped("notes.txt"): "holds no map",
        "gone.tif": "Cannot read",
    }.items():
        with pytest.raises(UsageError, match=cause):
            Raster(name)
