"""Panoramas, overlapping tiles and published flights: their layouts and their rules."""

import shutil
from pathlib import Path

import fabricate_field as field
import numpy as np
import pandas as pd
import pytest
import torch
from fabricate import GOLDENS, tiny, write_image
from test_datasets import counts, identity

import cvgl
from cvgl import UsageError
from cvgl.datasets.custom import Custom
from cvgl.datasets.cvact import CVACT
from cvgl.datasets.cvusa import CVUSA
from cvgl.datasets.gta_uav import GTAUAV
from cvgl.datasets.vigor import VIGOR
from cvgl.metrics.geo import EARTH_RADIUS_M

COUNTS = {
    "cvusa": {("g2s", None): (3, 3)},
    "cvact": {("g2s", "val"): (3, 3), ("g2s", "test"): (4, 4), ("g2s", "test-5m"): (4, 4)},
    "vigor": {("g2s", "same-area"): (8, 20), ("g2s", "cross-area"): (8, 10)},
    "gta-uav": {("d2s", "same-area"): (8, 21), ("d2s", "cross-area"): (5, 21)},
    "uav-visloc": {("locate", "07"): (2, 1), ("locate", "09"): (3, 4)},
}
METHODS = {"gta-uav": "game4loc", "uav-visloc": "zeroshot", "vigor": "camp"}
OWN_METRICS = {"vigor": "hit_rate", "gta-uav": "Dis@3", "uav-visloc": "placed"}


@pytest.mark.parametrize("name", field.LAYOUTS)
def test_each_layout_is_checked_benched_and_reported(cli, tmp_path, name):
    flags, method = (
        ["--dataset", name, "--root", field.LAYOUTS[name](tmp_path / "d"), "--json"],
        METHODS.get(name, "sample4geo"),
    )
    found = cli("data", "check", *flags).json
    assert counts(found) == COUNTS[name] and any("officially" in line for line in found["problems"])
    options = tiny(method, image_size=32, **({"view_sizes": {"ground": [16, 64]}} if name[:2] in "cv vi" else {}))
    results = cli("bench", "--method", method, *flags, **options).json
    assert {(each["task"], each["subset"]): each["queries"] for each in results} == {
        k: n for k, (n, _) in COUNTS[name].items()
    }
    assert all(OWN_METRICS.get(name, "R@1") in each["metrics"] and not each["leaks"] for each in results)
    assert len({each["run"] for each in results}) == 1 + (name in ("vigor", "gta-uav"))
    cli("report", results[-1]["run"])
    assert Path(results[-1]["run"], "report.html").read_text().count("<img") >= 3


@pytest.mark.parametrize(
    ("name", "lost", "remedy"),
    [
        ("cvusa", "splits", "archive of its own"),
        ("cvact", "ANU_data_small/ACT_data.mat", "separate"),
        ("vigor", "splits", "questionnaire"),
    ],
)
def test_a_missing_part_says_how_to_get_it(cli, tmp_path, name, lost, remedy):
    root = field.LAYOUTS[name](tmp_path / "d")
    shutil.move(root / lost, tmp_path / "gone")
    assert remedy in cli("data", "check", "--dataset", name, "--root", root, status=2).err


def test_cvusa_takes_a_position_from_the_line_of_its_id(tmp_path):
    train = CVUSA(field.cvusa(tmp_path / "d")).load().train
    assert (train.lat == 30 + train.place.astype(int)).all() and len(train) == 12


def test_cvact_counts_from_one_skips_broken_pairs_and_includes_five_metres(tmp_path):
    data = CVACT(field.cvact(tmp_path / "d")).load()
    assert sorted(set(data.train.place)) == [f"_a_{n:02}-b_" for n in (0, 2, 3, 4, 5)]
    assert any("1 listed tiles of train" in gap for gap in data.gaps)
    assert [len(task.relevance().query) for task in data.tasks] == [3, 4, 6]
    shutil.rmtree(tmp_path / "d/ANU_data_test")
    assert any("subsets=val" in gap for gap in CVACT(tmp_path / "d").load().gaps)
    assert not any("test" in gap.replace(str(tmp_path), "") for gap in CVACT(tmp_path / "d", subsets="val").load().gaps)


def test_vigor_reads_the_same_rearranged_and_grades_its_tiles(tmp_path):
    usual, other = VIGOR(field.vigor(tmp_path / "a")), VIGOR(field.vigor(tmp_path / "b", rearranged=True))
    assert identity(usual) == identity(other)
    task = usual.load().tasks[1]
    assert task.pairs[4:8].tolist() == [[1, 1, 1], [1, 2, 2], [1, 3, 2], [1, 4, 2]]
    assert task.queries.loc[1, ["lat", "lon"]].tolist() == [42.00011, -74.5]


def test_one_areas_model_is_marked_on_the_others_test_and_none_trains_on_both(tmp_path):
    root = field.vigor(tmp_path / "d")
    (trained,) = cvgl.bench("sample4geo", "vigor", root=root, subsets="same-area", **tiny("sample4geo"))
    same, cross = cvgl.bench("sample4geo", "vigor", root=root, checkpoint=trained["run"])
    assert not same["leaks"] and "identical to training images" in cross["leaks"][0]
    torch.save({}, "released.pth")
    with pytest.raises(UsageError, match="subsets=same-area or cross-area"):
        cvgl.bench("sample4geo", "vigor", root=root, checkpoint="released.pth")
    with pytest.raises(UsageError, match="subsets="):
        cvgl.evaluate(torch.nn.Flatten(), "vigor", root=root, name="mine", trained_on="vigor")
    for options, cause in (
        ({"joint_training": True}, "its own model"),
        ({"protocol": "no-distractors"}, "overlap"),
        ({"subsets": "same"}, "same-area"),
    ):
        with pytest.raises(UsageError, match=cause):
            cvgl.bench("sample4geo", "vigor", root=root, **tiny("sample4geo", **options))


def test_gta_uav_places_tiles_by_name_and_game4loc_has_a_recipe_for_each_area(cli, tmp_path):
    root = field.gta_uav(tmp_path / "d")
    tiles = GTAUAV(root).load().tasks[0].gallery.set_index("place")
    assert tiles.loc["4_0_6_13", ["y_m", "x_m"]].tolist() == pytest.approx([4492.8, -9331.2])
    same, cross = cvgl.bench("game4loc", "gta-uav", root=root, **tiny("game4loc", max_steps=0))
    assert [cvgl.load_model(each["run"]).recipe.epochs for each in (same, cross)] == [20, 5]


def test_features_are_matched_with_an_area_by_the_official_counts(cli, monkeypatch):
    arrays = dict(np.load(GOLDENS / "overlap/vigor_cross.npz"))
    sizes = len(arrays["query_features"]), len(arrays["gallery_features"])
    monkeypatch.setitem(VIGOR.official_counts, "g2s cross-area", sizes)
    np.savez("f.npz", **{name: array for name, array in arrays.items() if name != "dataset"})
    assert "hit_rate" in cli("score", "f.npz", "--dataset", "vigor", "--name", "mine", "--json").json["metrics"]
    assert pd.read_csv("runs/leaderboard.csv").subset.tolist() == ["cross-area"]


@pytest.fixture
def overlapping(tmp_path):
    """Tiles of 100 m every 50 m eastwards, far north, and a ground view 10 m east of each of the first few."""
    rows = []
    for split, lat in (("train", 70), ("test", 70.1)):
        for n, (view, east_m) in enumerate(
            [*(("satellite", 50 * k) for k in range(12)), *(("ground", 50 * k + 10) for k in range(10))]
        ):
            write_image(tmp_path / f"{split}/{n}.png", n + 100 * (split == "test"))
            lon = np.degrees(east_m / EARTH_RADIUS_M / np.cos(np.radians(lat)))
            rows.append((f"{split}/{n}.png", view, split, lat, lon, 100))
    pd.DataFrame(rows, columns=["path", "view", "split", "lat", "lon", "size_m"]).to_csv(tmp_path / "manifest.csv")
    return tmp_path


def test_ones_own_tiles_answer_by_distance_or_by_overlap(overlapping):
    def grades(**options):
        data = Custom(overlapping, **options).load()
        assert [task.name for task in data.tasks] == ["g2s", "s2g"]
        return {tile: grade for query, tile, grade in data.tasks[0].pairs.tolist() if query == 2}, data.train

    assert grades(relevance="distance")[0] == {2: 1} and grades(relevance="distance", match_radius=45)[0] == {
        2: 1,
        3: 1,
    }
    found, train = grades(relevance="overlap")
    assert found == {1: 2, 2: 1, 3: 1}
    assert train.overlap[train.path.str.endswith("train/14.png")].tolist() == pytest.approx(
        [40 / 160, 90 / 110, 60 / 140], abs=1e-3
    )
    with pytest.raises(UsageError, match="lacks the columns place"):
        Custom(overlapping).load()


def test_a_test_view_on_a_training_tile_is_a_leak_and_unmatched_training_rows_are_kept(cli, overlapping):
    table = pd.read_csv(overlapping / "manifest.csv")
    table.loc[table.path == "test/14.png", ["lat", "lon"]] = 70, 0.0001
    table.to_csv(overlapping / "manifest.csv")
    found = cli(
        "data", "check", "--dataset", "custom", "--root", overlapping, "--json", relevance="distance", match_radius=5
    ).json
    assert found["train"] == 22 and any(
        "also training places: 70.000000 0.000000" in line for line in found["problems"]
    )


@pytest.mark.parametrize("method", ["game4loc", "mfaf", "uniabg"])
def test_any_method_trains_on_overlapping_tiles(overlapping, method):
    options = tiny(method, batch_size=2, max_steps=1, relevance="overlap", tasks="g2s")
    options |= {"stage1_lr": [], "hgfc": False, "rounds": 1, "tile_steps": 1} if method == "uniabg" else {}
    (result,) = cvgl.bench(method, "custom", root=overlapping, **options)
    assert result["queries"] == 10 and result["metrics"]["Dis@1"] >= 10 and not result["leaks"]


def test_multi_query_asks_with_the_mean_of_each_places_vectors(town):
    result = cvgl.bench("zeroshot", "custom", root=town, tasks="d2s-multi", **tiny("zeroshot"))[0]
    model, task = cvgl.load_model(result["run"]), Custom(town).load().tasks[0]
    means = [model.embed(rows.path).mean(0) for _, rows in task.queries.groupby("place")]
    expected = cvgl.score(means, model.embed(task.gallery.path, "satellite"), range(7), range(9))
    assert result["queries"] == 7 and result["metrics"]["AP"] == pytest.approx(expected["AP"])
