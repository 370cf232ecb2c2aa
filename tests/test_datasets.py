import json
import shutil

import fabricate
import numpy as np
import pytest
from PIL import Image

from cvgl import UsageError
from cvgl.datasets import sues200
from cvgl.datasets.custom import Custom
from cvgl.datasets.denseuav import DenseUAV
from cvgl.datasets.university1652 import University1652
from cvgl.utils.images import read_rgb


def counts(found):
    return {(task["task"], task["subset"]): (task["queries"], task["gallery"]) for task in found["tasks"]}


def identity(dataset):
    data = dataset.load()
    assert not data.errors
    data = data.identified()
    return [sorted(data.train.identity), *(task.fingerprint() for task in data.tasks)]


def test_university1652_passes_over_junk_and_reports_its_counts(cli, tmp_path):
    root = fabricate.university1652(tmp_path / "U")
    found = cli("data", "check", "--dataset", "University-1652", "--root", root, "--json").json
    assert counts(found) == {("d2s", None): (10, 4), ("s2d", None): (3, 13)}
    assert "images in test/query_drone: found 10, officially 37,855" in found["problems"]


def test_street_labels_come_from_folder_names_despite_empty_folders(tmp_path):
    (task,) = University1652(fabricate.university1652(tmp_path / "U"), tasks="s2g").load().tasks
    assert (task.queries.place.tolist(), task.gallery.place.tolist()) == (["0", "1", "3"], ["0", "2", "3"])


@pytest.mark.parametrize("given", ["a", "a/b", "a/b/University-Release/test"])
def test_the_root_is_found_when_a_folder_off(tmp_path, given):
    root = fabricate.university1652(tmp_path / "a/b/University-Release")
    assert University1652(given).root == root


def test_the_default_root_may_keep_the_name_of_the_download(tmp_path, monkeypatch):
    root = fabricate.sues200(tmp_path / "sets/SUES-200-512x512")
    monkeypatch.setenv("CVGL_DATA", str(tmp_path / "sets"))
    assert sues200.SUES200().root == root


def test_two_possible_roots_are_not_guessed_between(tmp_path):
    for name in "ab":
        fabricate.custom(tmp_path / "sets" / name)
    with pytest.raises(UsageError, match="Several folders"):
        Custom("sets")


def test_missing_data_says_where_it_looked_and_how_to_get_it(cli, tmp_path):
    error = cli("bench", "--method", "mfaf", "--dataset", "sues200", status=2).err
    assert str(tmp_path / "data/sues200") in error and "github.com/Reza-Zhu" in error


def test_sues200_has_the_official_split():
    official = json.loads((fabricate.GOLDENS / "sues200-split.json").read_text())
    assert {str(int(place)) for place in official["test"]} == sues200.TEST_PLACES


def test_sues200_reads_the_same_raw_and_split(cli, tmp_path):
    raw, split = fabricate.sues200(tmp_path / "raw"), fabricate.sues200(tmp_path / "split", raw=False)
    assert identity(sues200.SUES200(raw)) == identity(sues200.SUES200(split))
    found = counts(cli("data", "check", "--dataset", "SUES_200", "--root", raw, "--json").json)
    assert len(found) == 8 and found["d2s", "150m"] == (6, 7) and found["s2d", "300m"] == (3, 14)


def test_sues200_with_mixed_heights_is_refused(cli, tmp_path):
    root = fabricate.sues200(tmp_path / "split", raw=False)
    fabricate.write_image(root / "Testing/150/query_drone/0008/300/0.jpg", 8, 0)
    assert "mixes heights" in cli("bench", "--method", "zeroshot", "--dataset", "sues200", "--root", root, status=2).err


def test_denseuav_assembles_both_directions_with_longitude_first(cli, tmp_path):
    root = fabricate.denseuav(tmp_path / "D")
    found = cli("data", "check", "--dataset", "Dense-UAV", "--root", root, "--json").json
    assert counts(found) == {("d2s", None): (9, 66), ("s2d", None): (18, 33)}
    first = DenseUAV(root).load().tasks[0].queries.iloc[0]
    assert (first.place, first.lon, first.lat) == ("8", 120.3316, 30.32413)


RESAVED = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n,,\n\n", 3),
    "backslashes": lambda text: text.replace("/", "\\"),
}
RESAVED_CSV = RESAVED | {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(";45.", ";45,").replace(";7.5", ";7,5"),
    "title": lambda text: "My survey,,\n\n" + text,
    "tabs": lambda text: text.replace(",", "\t"),
    "header case": lambda text: text.replace("path,view,split", "Path, VIEW ,Split").replace("drone,", "Drone,"),
}


@pytest.mark.parametrize("form", RESAVED_CSV)
def test_a_resaved_manifest_reads_the_same(town, tmp_path, form):
    root = shutil.copytree(town, tmp_path / "мой город 1")
    (root / "manifest.csv").write_bytes(RESAVED_CSV[form]((town / "manifest.csv").read_text()).encode())
    assert identity(Custom(root)) == identity(Custom(town))


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_gps_file_reads_the_same(tmp_path, form):
    root = fabricate.denseuav(tmp_path / "D", 2, 1)
    expected, path = identity(DenseUAV(root)), root / "Dense_GPS_ALL.txt"
    path.write_bytes(RESAVED[form](path.read_text()).encode())
    assert identity(DenseUAV(root)) == expected


def test_a_gps_latitude_out_of_range_is_refused(tmp_path):
    root = fabricate.denseuav(tmp_path / "D", 2, 1)
    (root / "Dense_GPS_ALL.txt").write_text("train/satellite/000000/H80.tif E30.3 N120.3 90\n")
    assert "line 1" in DenseUAV(root).load().errors[0]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("45.018", "145.018", "beyond 90 degrees"),
        ("45.018", "north", "not a plain number"),
        ("drone,test,018", "drone,test,18", "only in case or zeros"),
        ("drone,test,018", "drone,test,", "may be blank only"),
        ("drone,test", "aerial,test", "must be one of drone, ground, satellite"),
        ("tiles/18.png", "tiles/gone.png", "is not a file"),
        ("drone/18/1.png", "drone/18/0.png", "listed twice"),
        ("path,view", "file,view", "lacks the columns path"),
        ("drone/18/1.png", '"drone/18/1.png', "line 76: an unclosed quote"),
    ],
)
def test_a_faulty_manifest_names_the_fault(cli, town, tmp_path, old, new, cause):
    root = shutil.copytree(town, tmp_path / "copy")
    (root / "manifest.csv").write_text((town / "manifest.csv").read_text().replace(old, new))
    assert cause in cli("bench", "--method", "zeroshot", "--dataset", "custom", "--root", root, status=2).err


def test_check_lists_every_problem_in_one_pass(cli, town, tmp_path):
    root = shutil.copytree(town, tmp_path / "copy")
    (root / "drone/18/0.png").write_bytes((town / "drone/18/0.png").read_bytes()[:200])
    (root / "tiles/2.png").write_text("no image")
    (root / "drone/19/0.png").unlink()
    shutil.copy(root / "drone/0/0.png", root / "drone/20/1.png")
    problems = cli("data", "check", "--dataset", "custom", "--root", root, "--json", status=2).json["problems"]
    assert len(problems) == 4
    for name in ("18/0.png", "tiles/2.png", "19/0.png", "20/1.png = "):
        assert any(name in problem for problem in problems)


def test_images_of_every_kind_read_as_the_same_picture():
    grey = np.add.outer(np.arange(0, 120, 5), np.arange(0, 128, 4)).astype(np.uint8)
    image, turned = Image.fromarray(grey), Image.Exif()
    turned[0x0112] = 6
    image.save("grey.png")
    image.convert("RGBA").save("rgba.png")
    image.convert("CMYK").save("cmyk.jpg", quality=100)
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.tif")
    image.rotate(90, expand=True).save("turned 图.jpg", exif=turned, quality=100)
    for name in ("grey.png", "rgba.png", "cmyk.jpg", "deep.png", "deep.tif", "turned 图.jpg"):
        np.testing.assert_allclose(read_rgb(name).astype(int), np.dstack([grey] * 3), atol=2, err_msg=name)


def test_an_oversized_image_is_refused():
    Image.new("1", (12_000, 12_000)).save("huge.png")
    with pytest.raises(UsageError, match=r"huge\.png.*over the limit"):
        read_rgb("huge.png")
