import json
import shutil

import fabricate
import numpy as np
import pandas as pd
import pytest
import rasterio
from fabricate import GOLDENS
from PIL import Image
from scipy.spatial.transform import Rotation

import cvgl
from cvgl import Frame, Map, UsageError
from cvgl.datasets import lusnar
from cvgl.datasets.yutu2 import YuTu2
from cvgl.evaluation.tiles import training_tiles
from cvgl.geometry import centred_intrinsics
from cvgl.geometry.raster import Raster
from cvgl.models.pose import PoseMethod


def untrained_error_m(dataset, root, **options):
    """bev-ncc has nothing to learn, so it finds the camera only if all the geometry is right."""
    results = cvgl.bench("bev-ncc", dataset, root=root, search_radius=12.5, grid_size=128, image_size=128, **options)
    return results[0]["metrics"]["median_m"]


def test_the_real_annotations_give_the_official_frames_and_prior(real_data):
    data = lusnar.LuSNAR(real_data / "lusnar-annotations").load()
    test, val = (task.queries for task in data.tasks)
    assert (len(data.train), len(val), len(test)) == (10_020, 1_625, 1_350)
    assert np.hypot(test.prior_x_m - test.x_m, test.prior_y_m - test.y_m).mean() == pytest.approx(38.95, abs=0.005)


@pytest.mark.parametrize("golden", json.loads((GOLDENS / "warg/geometry.json").read_text()))
def test_geometry_golden(real_data, tmp_path, golden):
    scene = tmp_path / "raw_data" / golden["scene"]
    for path in (
        f"left_images/{golden['timestamp']}.png",
        f"sat_images/{golden['map']}",
        f"depths/{golden['timestamp']}.pfm",
    ):
        (scene / path).parent.mkdir(parents=True)
        Image.new("F" if path.endswith("pfm") else "L", (1024, 1024), 5).save(scene / path)
    data = lusnar.LuSNAR(scene.parent, annotations=real_data / "lusnar-annotations", depth_rows="top-first").load()
    (row,) = pd.concat([data.train, *(task.queries for task in data.tasks)]).itertuples()
    frame = row.frame()
    position_m = np.array([row.x_m, row.y_m, frame.prior_m[2]])
    rays = np.column_stack([np.array(golden["rover_pixels"]) / 512 - 1, np.ones(3)]) @ frame.unit_to_ray.T
    pixels = row.map().to_pixels(position_m + rays * np.array(golden["depths"])[:, None])
    found = {
        "camera_rotation": frame.rotation,
        "camera_position": position_m,
        "prior_position": frame.prior_m,
        "map_pixels": pixels,
    }
    for name, value in found.items():
        np.testing.assert_allclose(value, golden[name], atol=1e-3, rtol=0, err_msg=name)


@pytest.mark.parametrize(("downloaded", "top_first"), [(False, True), (True, False)])
def test_lusnar_in_both_layouts_and_depth_orders(tmp_path, downloaded, top_first):
    notes = tmp_path / "elsewhere/warg" if downloaded else None
    root = fabricate.lusnar_tree(tmp_path / "sets/raw_data", {8: 2}, downloaded, notes, top_first)
    options = {"annotations": notes} if notes else {}
    assert untrained_error_m("lusnar", root, **options) < 0.17
    assert untrained_error_m("lusnar", root, depth_rows="bottom-first" if top_first else "top-first", **options) > 2


def test_south_is_for_testing_only(cli, tmp_path):
    root = fabricate.lusnar_tree(tmp_path / "south", {10: 1}, pose_file="left_camera_poses.txt")
    assert untrained_error_m("south", root) < 0.17
    assert "--checkpoint" in cli("bench", "--method", "warg", "--dataset", "south", "--root", root, status=2).err


def test_frames_without_images_are_named_and_mark_the_result(tmp_path):
    root = fabricate.lusnar_tree(tmp_path / "raw_data", {8: 1})
    lost = next(root.glob("Moon_8/depths/*"))
    lost.unlink()
    (result,) = cvgl.bench("bev-ncc", "lusnar", root=root, grid_size=32)
    assert result["queries"] == 3 and not result["complete"] and lost.name in result["gaps"][0]


def test_a_traverse_holds_out_its_last_stops(traverse):
    data = YuTu2(traverse, search_radius=12.5).load()
    stops = {task.split: set(task.queries.place) for task in data.tasks} | {"train": set(data.train.place)}
    assert stops == {"train": {"1", "2", "3"}, "val": {"4"}, "test": {"5", "6"}}
    assert untrained_error_m("yutu2", traverse) < 0.17


def test_depth_from_a_stereo_pair_finds_the_camera(tmp_path):
    assert untrained_error_m("yutu2", fabricate.traverse(tmp_path / "stereo", stops=3, baseline_m=0.27)) < 0.5


def test_a_resaved_frames_file_reads_the_same(traverse, tmp_path):
    root = shutil.copytree(traverse, tmp_path / "copy")
    table = pd.read_csv(root / "frames.csv", dtype={"stop": str}).rename(columns=str.upper)
    table.assign(STOP="0" + table.STOP + ".0").to_csv(
        root / "frames.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    )
    columns = ["x_m", "y_m", "prior_x_m", "prior_y_m", "geometry"]
    pd.testing.assert_frame_equal(*(YuTu2(folder).load().tasks[0].queries[columns] for folder in (root, traverse)))


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("lat", 95, "beyond 90"),
        ("lat", 1, "outside map.tif"),
        ("qw", 3, "unit quaternion"),
        ("depth", "", "is needed"),
    ],
)
def test_a_faulty_frames_file_names_the_fault(cli, traverse, tmp_path, column, value, cause):
    root = shutil.copytree(traverse, tmp_path / "copy")
    pd.read_csv(root / "frames.csv").assign(**{column: value}).to_csv(root / "frames.csv", index=False)
    assert cause in cli("bench", "--method", "bev-ncc", "--dataset", "yutu2", "--root", root, status=2).err
    assert cause in cli("data", "check", "--dataset", "yutu2", "--root", root, status=2).out


def test_the_true_position_cannot_reach_the_model(traverse, tmp_path, monkeypatch):
    """With the priors held still, moving the truth must change the errors and nothing that the model is given."""
    given, localize = [], PoseMethod._weigh_all

    def spy(self, frames, map):
        given[-1].append(
            [{name: np.asarray(value).tobytes() for name, value in vars(item).items()} for item in (*frames, map)]
        )
        return localize(self, frames, map)

    monkeypatch.setattr(PoseMethod, "_weigh_all", spy)
    root = shutil.copytree(traverse, tmp_path / "copy")
    table = pd.read_csv(root / "frames.csv")
    table = table.assign(prior_lat=table.lat + 1e-4, prior_lon=table.lon)
    errors_m = []
    for shift_deg in (0, 1.5e-4):
        table.assign(lon=table.lon + shift_deg).to_csv(root / "frames.csv", index=False)
        given.append([])
        errors_m.append(untrained_error_m("yutu2", root, map_side=30))
    assert given[0] and given[0] == given[1]
    assert errors_m[0] < 0.5 and errors_m[1] > 4


def test_a_frame_of_sky_counts_at_the_priors_error(traverse, tmp_path):
    root = shutil.copytree(traverse, tmp_path / "copy")
    for path in root.glob("*.npy"):
        np.save(path, np.full((8, 8), 65504.0))
    queries = YuTu2(root, search_radius=12.5).load().tasks[0].queries
    result = cvgl.bench("bev-ncc", "yutu2", root=root, search_radius=12.5)[0]
    assert result["unplaced"] == result["queries"] == 8
    assert result["metrics"]["mean_m"] == pytest.approx(
        np.hypot(queries.prior_x_m - queries.x_m, queries.prior_y_m - queries.y_m).mean()
    )


@pytest.mark.parametrize("seed", range(5))
def test_map_projections_round_trip(seed):
    rng, image = np.random.default_rng(seed), np.zeros((60, 80), np.uint8)
    tilt = Rotation.from_rotvec(rng.normal(0, (0.1, 0.1, 2))).as_matrix()
    points_m = np.column_stack([rng.uniform(-40, 40, (20, 2)), np.full(20, rng.normal())])
    for map in (
        Map.orthophoto(image, 0.7, rng.normal(0, 30, 2)),
        Map.perspective(image, centred_intrinsics(80, 60, 80), tilt, (3, 4, -100)),
    ):
        np.testing.assert_allclose(map.to_ground(map.to_pixels(points_m), points_m[0, 2]), points_m[:, :2], atol=1e-8)


@pytest.mark.parametrize(
    ("crs", "transform", "m_per_px"),
    [
        ("IAU_2015:30100", rasterio.Affine(1e-4, 0, 177.59, 0, -1e-4, -45.44), 2.540),
        ("IAU_2015:30135", rasterio.Affine(2, 0, 5000, 0, -2, 3000), 2),
        ("EPSG:4326", rasterio.Affine(1e-5, 0, 179.9995, 0, -1e-5, 0), 1.1095),
        ("EPSG:3857", rasterio.Affine(1, 0, 1e6, 0, -1, 8399737.89) * rasterio.Affine.rotation(30), 0.5008),
    ],
)
def test_raster_projections_round_trip_in_true_metres(crs, transform, m_per_px):
    with rasterio.open("map.tif", "w", "GTiff", 100, 80, 1, crs, transform, "uint8") as file:
        file.write(np.ones((1, 80, 100), np.uint8))
    raster, pixels = Raster("map.tif"), np.random.default_rng(0).uniform(0, 80, (20, 2))
    lonlat = raster.sheets[0].crs_to_lonlat(np.transpose(transform * tuple(pixels.T)))
    np.testing.assert_allclose(
        raster.sheets[0].lonlat_to_pixels(raster.to_lonlat(raster.from_lonlat(lonlat))), pixels, atol=1e-3
    )
    assert raster.m_per_px == pytest.approx(m_per_px, rel=1e-3)


def test_a_frame_refuses_a_matrix_that_is_no_rotation():
    with pytest.raises(UsageError, match="orthonormal"):
        Frame(np.zeros((8, 8), np.uint8), np.ones((8, 8)), np.eye(3), 2 * np.eye(3), (0, 0, 0))


def test_views_whose_priors_err_differently_make_no_panorama(traverse, tmp_path):
    root, table = shutil.copytree(traverse, tmp_path / "copy"), pd.read_csv(traverse / "frames.csv")
    table.assign(prior_lat=table.lat + table.index % 4 * 1e-4, prior_lon=table.lon).to_csv(root / "frames.csv")
    assert [task.subset for task in YuTu2(root).load().tasks] == [None, None]


def test_an_unsupervised_methods_tiles_do_not_depend_on_the_truth(traverse, tmp_path):
    frames = YuTu2(traverse).load().train
    tables = [training_tiles(table, 16, tmp_path, supervised=False) for table in (frames, frames.assign(x_m=0.0))]
    pd.testing.assert_frame_equal(*tables)
    assert (tables[0].view == "satellite").sum() == 21**2


def test_lusnar_without_its_maps_says_that_they_are_a_separate_download(cli, tmp_path):
    root = fabricate.lusnar_tree(tmp_path / "raw_data", {8: 1})
    shutil.rmtree(root / "Moon_8/sat_images")
    assert (
        "separate download" in cli("bench", "--method", "bev-ncc", "--dataset", "lusnar", "--root", root, status=2).err
    )
