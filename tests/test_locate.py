import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import cv2
import fabricate
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
from fabricate import tiny
from PIL import ExifTags, Image
from rasterio import Affine
from rasterio.vrt import WarpedVRT

import cvgl
from cvgl import UsageError
from cvgl.datasets.demo.render import camera_rotation
from cvgl.datasets.demo.town import build_town
from cvgl.geometry.raster import Raster
from cvgl.inference import nearest as search
from cvgl.inference.dense.patches import Whitening
from cvgl.mapping import index
from cvgl.mapping.locator import Location, Locator
from cvgl.mapping.photo import read_photo
from cvgl.utils.cache import index_dir

GEOD = pyproj.Geod(ellps="WGS84")
CRS, M_PER_PX, SIDE_PX = "+proj=tmerc +lat_0=47 +lon_0=8 +datum=WGS84", 0.5, 640
NORTH_UP = Affine(M_PER_PX, 0, 0, 0, -M_PER_PX, 0)
CAMERA_M, HEADING_DEG, DOWN_DEG = np.array([-200.0, 110.0, -70.0]), 130, 75


def write_map(path, bands, transform=NORTH_UP, crs=CRS, **profile):
    return fabricate.write_map(path, bands, transform, crs, **profile)


def off_m(location, xy_m):
    lon, lat = pyproj.Proj(CRS)(xy_m[1], xy_m[0], inverse=True)
    return GEOD.inv(lon, lat, location.lon, location.lat)[2]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A map, and a tilted photo of its ground from a known camera."""
    folder, (terrain, colour, _) = tmp_path_factory.mktemp("scene"), build_town(np.random.default_rng(3))
    rgb = (255 * colour * (0.6 + 0.4 * terrain.sunlight(150, 60, 16))[..., None]).clip(1, 255).astype(np.uint8)
    focal_px = 36 / np.hypot(36, 24) * 800
    world_to_camera = camera_rotation(HEADING_DEG, DOWN_DEG).T @ np.column_stack([np.eye(3)[:, :2], -CAMERA_M])
    pixel_to_world = np.array([[0, -M_PER_PX, -M_PER_PX / 2], [M_PER_PX, 0, M_PER_PX / 2], [0, 0, 1]])
    homography = np.array([[focal_px, 0, 319.5], [0, focal_px, 239.5], [0, 0, 1]]) @ world_to_camera @ pixel_to_world
    photo, exif = Image.fromarray(cv2.warpPerspective(rgb, homography, (640, 480))), Image.Exif()
    photo.save(folder / "plain.jpg")
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 36
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (48.0, 0.0, 0.0), 3: "E", 4: (8.0, 0.0, 0.0)})  # far off
    photo.rotate(90, expand=True).save(folder / "tagged.jpg", exif=exif, xmp=b'drone-dji:RelativeAltitude="+70.0"')
    Image.fromarray(rgb[-300:, -400:]).save(folder / "elsewhere.jpg")
    write_map(folder / "map.tif", rgb[:SIDE_PX, :SIDE_PX].transpose(2, 0, 1))
    return folder


@pytest.fixture(scope="module")
def locator(scene):
    return Locator(scene / "map.tif")


def test_a_photo_gives_its_centre_or_with_a_focal_length_its_camera(scene, locator):
    plain, tagged = (locator.locate(scene / name) for name in ("plain.jpg", "tagged.jpg"))
    axis = camera_rotation(HEADING_DEG, DOWN_DEG)[:, 2]
    assert plain.position_of == "image centre" and off_m(plain, CAMERA_M + axis * 70 / axis[2]) < 0.3
    assert tagged.position_of == "camera" and off_m(tagged, CAMERA_M) < 1.5
    assert [plain.heading_deg, tagged.heading_deg] == pytest.approx([HEADING_DEG] * 2, abs=1)
    assert plain.gps_error_m is None and tagged.gps_error_m > 100_000  # its false GPS was reported, not followed


def test_alignment_and_keypoints_each_place_a_photo_alone(scene, locator, monkeypatch):
    both = locator.locate(scene / "plain.jpg")
    with monkeypatch.context() as patch:
        patch.setattr("cvgl.mapping.keypoint_search.match", lambda *_: None)
        aligned = locator.locate(scene / "plain.jpg")
    monkeypatch.setattr(locator.aligner, "find", lambda *_: ([], []))
    matched = locator.locate(scene / "plain.jpg")
    assert aligned.inliers == 0 and GEOD.inv(both.lon, both.lat, aligned.lon, aligned.lat)[2] < 2
    assert matched.inliers > 40 and GEOD.inv(both.lon, both.lat, matched.lon, matched.lat)[2] < 0.3


def test_ground_that_is_on_the_map_twice_is_not_placed(scene):
    with rasterio.open(scene / "map.tif") as file:
        part = file.read()[:, 240:560, 80:400]
    Image.fromarray(part[:, 60:260, 40:280].transpose(1, 2, 0)).save("photo.png")
    (found,) = cvgl.locate("photo.png", write_map("twice.tif", np.dstack([part, part])))
    assert found.lat is None and "several" in found.reason


def test_a_video_is_tracked_bridged_over_a_gap_in_the_map_and_found_again_after_a_jump(cli, scene):
    with rasterio.open(scene / "map.tif") as file:
        bands = file.read()
    corners_px = [(60, left) for left in range(20, 400, 45)] + [(440, 40), (440, 70)]
    video = cv2.VideoWriter("flight.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 2, (480, 360))
    for top, left in np.repeat(corners_px, 2, axis=0):
        video.write(cv2.resize(bands[::-1, top : top + 120, left : left + 160].transpose(1, 2, 0), (480, 360)))
    video.release()
    bands[:, :300, 190:400] = 0
    Path("cut.mp4").write_bytes(Path("flight.mp4").read_bytes()[:3000])
    flags = ["--map", write_map("gap.tif", bands, nodata=0), "--output", "track.png", "--json"]
    *frames, cut = cli("locate", "flight.mp4", "cut.mp4", *flags).json
    assert [frame["time_s"] for frame in frames] == list(range(11)) and "cut.mp4" in cut["reason"]
    for frame, (top, left) in zip(frames, corners_px, strict=True):
        assert off_m(Location(**frame), M_PER_PX * np.array([-top - 60, left + 80])) < 2.5
    assert [frames[n]["bridged"] for n in (0, 4, 8, 9, 10)] == [False, True, False, False, False]


def test_near_restricts_the_search(scene, locator):
    found = locator.locate(scene / "plain.jpg")
    assert locator.locate(scene / "plain.jpg", (found.lat, found.lon), 30).lat == pytest.approx(found.lat, abs=1e-5)
    assert locator.locate(scene / "plain.jpg", (found.lat + 0.0015, found.lon), 30).lat is None
    with pytest.raises(UsageError, match="No part of"):
        locator.locate(scene / "plain.jpg", (8, 47), 500)


def test_the_command_outlives_a_bad_photo_and_writes_every_format(cli, scene, locator, monkeypatch):
    Path("=cut.jpg").write_bytes((scene / "plain.jpg").read_bytes()[:2000])
    monkeypatch.setattr(Whitening, "fit", None)  # the saved index serves
    outputs = [part for suffix in ("csv", "geojson", "gpx", "kml", "png") for part in ("--output", f"out.{suffix}")]
    photos = ["=cut.jpg", scene / "elsewhere.jpg", scene / "tagged.jpg"]
    cut, elsewhere, tagged = cli("locate", *photos, "--map", scene / "map.tif", *outputs, "--json").json
    assert cut["lat"] is None and "=cut.jpg" in cut["reason"]
    assert elsewhere["lon"] is None and elsewhere["confidence"] == 0 and tagged["confidence"] > 0.7
    assert pd.read_csv("out.csv").photo[0] == "'=cut.jpg" and Image.open("out.png").width > 1000
    geometries = [feature["geometry"] for feature in json.loads(Path("out.geojson").read_text())["features"]]
    assert geometries == [None, None, {"type": "Point", "coordinates": [tagged["lon"], tagged["lat"]]}]
    (point,) = ElementTree.parse("out.gpx").findall(".//{*}trkpt")
    lon_lat = ElementTree.parse("out.kml").findtext(".//{*}Point/{*}coordinates").split(",")
    for written in ([point.get("lon"), point.get("lat")], lon_lat):
        assert [*map(float, written)] == pytest.approx([tagged["lon"], tagged["lat"]], abs=1e-7)


def test_a_changed_map_or_model_or_a_damaged_index_is_indexed_anew(scene, capsys, cold_cache):
    model, other = (cvgl.create_model("zeroshot", **tiny("zeroshot")) for _ in range(2))
    path = shutil.copy(scene / "map.tif", ".")

    def indexes(model):
        index.MapIndex(Raster(path), model, [128])
        return "Indexing" in capsys.readouterr().err

    assert [indexes(model), indexes(model), indexes(other)] == [True, False, True]
    with rasterio.open(path, "r+") as file:
        file.write(np.zeros((3, 9, 9), np.uint8), window=((0, 9), (0, 9)))
    assert indexes(model)
    for file in index_dir().glob("*-vectors.npy"):
        file.write_bytes(file.read_bytes()[:-4] + b"junk")
    assert [indexes(model), indexes(model)] == [True, False]


@pytest.mark.parametrize("kind", ["rotated", "16-bit with an extra band", "alpha", "no-data", "geographic"])
def test_maps_of_every_kind_show_the_same_ground(scene, kind):
    plain = Raster(scene / "map.tif")
    file = plain.sheets[0].open()
    bands = file.read()
    hole = np.s_[:, : SIDE_PX // 2]
    if kind == "rotated":
        write_map("map.tif", np.rot90(bands, axes=(1, 2)), NORTH_UP * Affine(0, -1, SIDE_PX, 1, 0, 0))
    elif kind == "alpha":
        alpha = np.full_like(bands[:1], 255)
        alpha[hole] = 0
        write_map("map.tif", np.vstack([bands, alpha]), photometric="RGB", alpha="YES")
    elif kind == "no-data":
        bands[hole] = 0
        write_map("map.tif", bands, nodata=0)
    elif kind == "geographic":
        with WarpedVRT(file, crs="EPSG:4326", resampling=1) as warped:
            write_map("map.tif", warped.read(), warped.transform, warped.crs)
    else:
        write_map("map.tif", np.vstack([bands, bands[:1] * 0]).astype(np.uint16) * 12)
    other = Raster("map.tif")
    expected, found = (raster.view(raster.from_lonlat(plain.to_lonlat((0, 0))), 128, 64) for raster in (plain, other))
    assert np.corrcoef(expected[34:, :, :3].ravel(), found[34:, :, :3].ravel())[0, 1] > 0.98
    assert (found[34:, :, 3] == 255).all() and found[34:].max() > 150
    assert (found[:30] == 0).all() == (kind in ("alpha", "no-data"))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("transform", "crs", "cause"),
    [
        (None, None, "no georeference"),
        (Affine(0.1, 0, 576636, 0, -0.1, 5188204), "EPSG:4326", "impossible"),
        (Affine(1e-6, 0, -91.99, 0, -1e-6, 46.84), "EPSG:32615", "impossible"),
        (Affine(0.1, 0, -10240000, 0, -0.1, 5916000), "EPSG:32615", "impossible"),
    ],
)
def test_a_map_without_a_sound_georeference_is_refused(cli, scene, transform, crs, cause):
    write_map("map.tif", np.ones((3, 50, 50), np.uint8), transform, crs)
    assert cause in cli("locate", scene / "plain.jpg", "--map", "map.tif", status=2).err


def test_faiss_finds_nearly_all_exact_neighbours(tmp_path, monkeypatch):
    pytest.importorskip("faiss")
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(300, 32)).repeat(30, 0) + 0.6 * rng.normal(size=(9000, 32))).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    queries = vectors[::90] + 0.05
    exact = search.exact_top_k(queries, vectors, 10)
    assert np.array_equal(exact, np.argsort(-queries @ vectors.T)[:, :10])
    exact_top_k, searched = search.exact_top_k, []
    monkeypatch.setattr(search, "exact_top_k", lambda *given: searched.append(given[3]) or exact_top_k(*given))
    for _ in ("built", "read back"):
        found = search.Searcher(vectors, tmp_path / "index.faiss", exact_up_to=100).top_k(queries, 10)
        assert all(rows is not None and len(rows) <= 40 for rows in searched)  # only faiss's shortlists
        monkeypatch.setattr("faiss.index_factory", None)
        assert np.mean([len(set(a) & set(b)) for a, b in zip(found, exact, strict=True)]) >= 9.5
        assert (tmp_path / "index.faiss").exists()


@pytest.mark.parametrize("crs", [None, "EPSG:4326"])
def test_real_photos_without_their_gps_are_placed(real_data, crs):
    map, errors_m = real_data / "brighton/map.tif", []
    if crs:
        with rasterio.open(map) as file, WarpedVRT(file, crs=crs, resampling=1) as warped:
            map = write_map("map.tif", warped.read(), warped.transform, crs)
    locator = Locator(map)
    for path in sorted(real_data.glob("brighton/photos/*"))[bool(crs) :: 3]:
        with Image.open(path) as image:
            exif = image.getexif()
            del exif[ExifTags.IFD.GPSInfo]
            image.save(path.name, exif=exif, xmp=image.info["xmp"], quality="keep")
        if (found := locator.locate(path.name)).lat is not None:
            assert found.gps_error_m is None
            errors_m.append(GEOD.inv(found.lon, found.lat, *read_photo(path)[1])[2])
    print(f"{len(errors_m)} placed, median {np.median(errors_m):.2f} m")
    assert len(errors_m) == 6 and np.median(errors_m) <= 3


def test_a_real_flight_is_placed_on_a_satellite_map_and_strangers_are_not(real_data):
    flight = real_data / "fengyuan"
    locator = Locator(flight / "map.tif")
    for truth in pd.read_csv(flight / "truth.csv")[::5].itertuples():
        Image.open(flight / "photos" / truth.photo).save("untagged.png")
        found = locator.locate("untagged.png")
        assert GEOD.inv(found.lon, found.lat, truth.lon, truth.lat)[2] < 40
    for path in sorted(real_data.glob("naip/satellite/*"))[::200]:
        assert locator.aligner.find(read_photo(path)[0]).fitting == []
