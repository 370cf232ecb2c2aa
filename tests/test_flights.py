"""Flights as a benchmark, and re-ranking by alignment."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pyproj
import pytest
from fabricate import tiny, write_map
from PIL import ExifTags, Image
from test_locate import CRS, NORTH_UP

import cvgl
from cvgl import UsageError
from cvgl.datasets.demo.town import build_town
from cvgl.datasets.flight import Flight
from cvgl.evaluation.predictions import Predictions
from cvgl.metrics.intervals import intervals
from cvgl.metrics.summary import placing_outcomes, summarize

CENTRES_PX = [(120, 130), (250, 270), (900, 900)]  # the last is beyond the map


@pytest.fixture(scope="module")
def ground():
    return (255 * build_town(np.random.default_rng(3))[1]).clip(1, 255).astype(np.uint8)


def view(ground, row, column, turn_deg):
    matrix = cv2.getRotationMatrix2D((column - 0.5, row - 0.5), turn_deg, 1.3)
    matrix[:, 2] += (100 - column, 100 - row)
    return Image.fromarray(cv2.warpAffine(ground, matrix, (200, 200)) // 4 * 3 + 30)


@pytest.fixture(scope="module")
def flight(tmp_path_factory, ground):
    root, rows = tmp_path_factory.mktemp("flight"), []
    write_map(root / "map.tif", ground[:400, :400].transpose(2, 0, 1), NORTH_UP, CRS)
    (root / "photos").mkdir()
    for n, (row, column) in enumerate(CENTRES_PX):
        lon, lat = pyproj.Proj(CRS)(column / 2, -row / 2, inverse=True)
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "N", 2: (lat, 0.0, 0.0), 3: "E", 4: (lon, 0.0, 0.0)})
        view(ground, row, column, 70 * n + 20).save(root / f"photos/{n}.jpg", exif=exif, quality=95)
        rows.append((f"{n}.jpg", lat, lon))
    pd.DataFrame(rows, columns=["photo", "lat", "lon"]).to_csv(root / "truth.csv", index=False)
    return root


def test_align_is_scored_ranked_and_reported_beside_a_retrieval_method(cli, flight):
    flags = ["--dataset", "flight", "--root", flight, "--json"]
    (aligned,) = cli("bench", "--method", "align", *flags, keypoints=False).json
    metrics = aligned["metrics"]
    assert [metrics[name] for name in ("MA@3m", "MA@100m", "placed", "coverage")] == pytest.approx(
        [200 / 3] * 3 + [100]
    )
    assert aligned["unplaced"] == 1 and metrics["mean_m"] < 1 and "off the map" in aligned["flaws"][0]

    (retrieved,) = cli("bench", "--method", "zeroshot", *flags, **tiny("zeroshot")).json
    assert retrieved["metrics"]["placed"] == 100 and "coverage" not in retrieved["metrics"]
    board = pd.read_csv("runs/leaderboard.csv")
    assert set(board.method) == {"align", "zeroshot"} and sorted(board["rank"]) == [1, 2]
    assert (
        cli("compare", retrieved["run"], aligned["run"], "--metric", "MA@3m", "--json").json[0]["b"] == metrics["MA@3m"]
    )
    cli("report", aligned["run"])
    cli("plot", "--output", "errors.png")
    assert len(list(Path(aligned["run"]).glob("figures/*-overlay.png"))) == 1


def test_a_retrieval_methods_tiles_can_be_aligned_and_photos_taken_in_sequence(flight):
    root = shutil.copytree(flight, "short")
    pd.read_csv(flight / "truth.csv")[:2].to_csv("short/truth.csv")
    (result,) = cvgl.bench("zeroshot", "flight", root=root, rerank="align", tasks="sequence", **tiny("zeroshot"))
    assert result["task"] == "sequence" and result["metrics"]["MA@1m"] == 100 and "2.jpg" in result["gaps"][0]
    stored = Predictions.load(Path(result["run"], result["predictions"])).details["lonlat"]
    np.testing.assert_allclose(stored, pd.read_csv("short/truth.csv")[["lon", "lat"]], atol=2e-5)


def test_the_photos_own_gps_is_the_truth_and_guides_only_on_request(flight):
    root = Path(shutil.copytree(flight, "bare", ignore=shutil.ignore_patterns("truth.csv")))
    (root / "map").mkdir()
    (root / "map.tif").rename(root / "map/sheet.tif")
    own, given = (Flight(each).load().tasks[0] for each in (root, flight))
    np.testing.assert_allclose(own.truth_m, given.truth_m, atol=0.1)
    exif = Image.open(flight / "photos/1.jpg").getexif()
    Image.open(flight / "photos/0.jpg").save("misled.jpg", exif=exif, quality=95)
    right, misled = cvgl.locate([flight / "photos/0.jpg", "misled.jpg"], flight / "map.tif", use_gps_m=30)
    assert right.gps_error_m < right.error_m < 20 and misled.lat is None


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("warg", {}, "depth"),
        ("mfaf", {}, "--checkpoint"),
        ("align", {"rerank": "k-reciprocal"}, "no gallery"),
        ("align", {"perturb": "map-resolution:0.5"}, "its map"),
    ],
)
def test_what_a_flight_cannot_serve_is_refused(flight, method, options, cause):
    with pytest.raises(UsageError, match=cause):
        cvgl.bench(method, "flight", root=flight, **options)


def test_an_unplaced_photo_is_a_miss_and_has_no_error():
    outcomes = placing_outcomes(np.array([1, 2, 3, 4, 30, np.nan, np.nan, np.nan]), np.array([5] * 5 + [np.nan] * 3))
    metrics, bounds = summarize(outcomes), intervals(outcomes, np.arange(8))
    assert [metrics[name] for name in ("MA@5m", "placed", "mean_m", "median_m", "coverage")] == [50, 62.5, 8, 3, 80]
    assert np.isfinite(list(bounds.values())).all() and bounds.keys() >= {"median_m", "coverage", "placed"}
    assert summarize(placing_outcomes(np.full(2, np.nan), np.full(2, np.nan))).keys() & {"placed", "mean_m"} == {
        "placed"
    }


def test_alignment_mends_a_poor_models_ranking_and_copies_still_tie(ground):
    rows = []
    for place, (row, column) in enumerate([(200, 200), (200, 600), (600, 200), (600, 600), (900, 300), (900, 300)]):
        Image.fromarray(ground[row - 100 : row + 100, column - 100 : column + 100]).save(f"{place}.png")
        view(ground, row + 8, column - 5, 50 * place + 40).save(f"{place}-view.png")
        rows += [(f"{place}.png", "satellite", "test", place), (f"{place}-view.png", "drone", "test", place)]
    pd.DataFrame(rows[:-1], columns=["path", "view", "split", "place"]).to_csv("manifest.csv")
    plain, aligned = (
        cvgl.bench("zeroshot", "custom", root=".", rerank=name, **tiny("zeroshot")) for name in (None, "align")
    )
    assert [each["metrics"]["R@1"] for each in aligned] == [80, 100] and plain[1]["metrics"]["R@1"] < 100
    assert aligned[0]["run"] == plain[0]["run"] and set(pd.read_csv("runs/leaderboard.csv").rerank.dropna()) == {
        "align"
    }
    with pytest.raises(UsageError, match="images themselves"):
        cvgl.score(np.eye(3), np.eye(3), range(3), range(3), rerank="align")
