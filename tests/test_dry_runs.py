"""Every job of every shipped suite, against trees with the official numbers of places. No image is opened."""

import shutil

import fabricate
import fabricate_field
import pytest

from cvgl.utils.files import CONFIGS

SUITES = sorted(path.stem for path in (CONFIGS / "suites").iterdir())


def touch(root, folder, places, name):
    for place in places:
        (root / folder.format(place)).mkdir(parents=True, exist_ok=True)
        (root / folder.format(place) / name).touch()


@pytest.fixture(scope="module")
def official(tmp_path_factory, traverse):
    home = tmp_path_factory.mktemp("official")
    for view in ("drone", "satellite", "street"):
        for prefix, places in {
            "train/": range(839, 1540),
            "test/query_": range(701),
            "test/gallery_": range(951),
        }.items():
            touch(home / "university1652", prefix + view + "/{:04}", places, "1.jpg")
    touch(home / "sues200", "satellite-view/{:04}", range(1, 201), "0.png")
    for height in (150, 200, 250, 300):
        touch(home / "sues200", f"drone_view_512/{{:04}}/{height}", range(1, 201), "0.jpg")
    train, test = range(2256), range(2256, 3033)
    for folder, places in {"train/drone": train, "train/satellite": train, "test/query_drone": test}.items():
        touch(home / "denseuav", folder + "/{:06}", places, "H80.jpg")
    touch(home / "denseuav", "test/gallery_satellite/{:06}", range(3033), "H80.tif")
    for name, layout in fabricate_field.LAYOUTS.items():
        layout(home / name)
    fabricate.lusnar_tree(home / "lusnar", {1: 2, 7: 1, 8: 1})
    fabricate.lusnar_tree(home / "south", {10: 1}, pose_file="left_camera_poses.txt")
    shutil.copytree(traverse, home / "yutu2")
    return home


@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_every_shipped_suite_would_run(cli, official, monkeypatch, preset):
    monkeypatch.setenv("CVGL_DATA", str(official))
    for suite in SUITES:
        few_pairs = {"batch_size": 4, "pretrained": False} if suite == "panoramas" else {}
        done = cli("bench", "--suite", suite, "--preset", preset, "--dry-run", "--json", **few_pairs)
        assert len(done.json) >= 5 and "could not be checked" not in done.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "batch_size=128"], "batch_size=128 needs that many training places"),
        (["--set", "batch_size=4"], "micro_batch"),
        (["--devices", "3"], "multiple of the 3 devices"),
        (["--set", "keep_best=true"], "needs a validation split"),
    ],
)
def test_a_job_that_would_fail_is_caught(cli, official, flags, cause):
    command = ["bench", "--method", "sample4geo", "--dataset", "sues200", "--root", official / "sues200", "--dry-run"]
    assert cause in cli(*command, *flags, status=2).err


def test_data_that_is_elsewhere_is_only_warned_of(cli):
    assert "could not be checked" in cli("bench", "--suite", "mfaf-main", "--dry-run").err
