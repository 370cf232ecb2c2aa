import itertools
import json

import numpy as np
import pytest
from fabricate import GOLDENS

import cvgl
from cvgl.evaluation.features import parse_features, read_features
from cvgl.evaluation.vectors import predict
from cvgl.inference import search
from cvgl.inference.rerank import RERANKERS, Search
from cvgl.metrics import ranking
from cvgl.metrics.intervals import intervals
from cvgl.metrics.summary import position_outcomes, summarize

EXPECTED = json.loads((GOLDENS / "retrieval/expected.json").read_text())
OVERLAP = json.loads((GOLDENS / "overlap/expected.json").read_text())
PROTOCOL_KEYS = {"full": "official", "no-distractors": "distractors_removed"}
LABELLED = [(case, protocol) for case in EXPECTED for protocol, key in PROTOCOL_KEYS.items() if key in EXPECTED[case]]


def predictions(case, protocol="full"):
    return predict(*parse_features(read_features(GOLDENS / f"{case}.npz")), protocol, top_k=1)


@pytest.mark.parametrize(("case", "protocol"), LABELLED)
def test_score_reproduces_the_official_evaluators(cli, case, protocol):
    expected = EXPECTED[case][PROTOCOL_KEYS[protocol]]
    metrics = cli("score", GOLDENS / f"retrieval/{case}.npz", "--protocol", protocol, "--json").json["metrics"]
    wanted = {f"R@{k}": expected["recall"][str(k)] for k in (1, 5, 10)}
    wanted |= {"R@1%": expected["recall_top1pct"], "AP": expected["ap"]}
    assert {name: metrics[name] / 100 for name in wanted} == pytest.approx(wanted, abs=1e-9)
    assert ("SDM@1" in metrics) == case.startswith("geo")

    found = predictions(f"retrieval/{case}", protocol)
    assert found.details["first_hit"].tolist() == [rank or np.inf for rank in expected["per_query_first_hit_rank"]]
    assert found.outcomes["AP"] / 100 == pytest.approx(expected["per_query_ap"], abs=1e-9)


@pytest.mark.parametrize("case", OVERLAP)
def test_score_reproduces_the_evaluators_of_panoramas_and_overlapping_tiles(cli, case):
    expected, metrics = OVERLAP[case], cli("score", GOLDENS / f"overlap/{case}.npz", "--json").json["metrics"]
    assert {name: metrics[name] for name in expected["metrics"]} == pytest.approx(expected["metrics"], abs=1e-4)
    assert ("AP" in metrics) == case.startswith("gta")
    assert predictions(f"overlap/{case}").details["first_hit"].tolist() == expected["per_query_first_hit_rank"]


@pytest.mark.parametrize("case", [case for case in EXPECTED if "geo" in EXPECTED[case]])
def test_score_reproduces_the_official_distances(cli, case):
    expected, derived = EXPECTED[case]["geo"], EXPECTED[case]["derived"]
    metrics = cli("score", GOLDENS / f"retrieval/{case}.npz", "--json").json["metrics"]
    for k in (1, 3, 5, 10) if "sdm" in expected else ():
        assert metrics[f"SDM@{k}"] / 100 == pytest.approx(expected["sdm"][str(k)], abs=1e-6)
    for metres in (1, 3, 5, 10, 20, 50, 100):
        assert metrics[f"MA@{metres}m"] / 100 == pytest.approx(expected["ma"][str(metres)], abs=1e-9)
    assert metrics["mean_m"] == pytest.approx(derived["mean_error_m"], abs=1e-6)
    assert metrics["median_m"] == pytest.approx(derived["median_error_m"], abs=1e-6)
    assert ("R@1" in metrics) == (case != "geo_free")

    found = predictions(f"retrieval/{case}")
    assert found.details["top"][:, 0].tolist() == expected["per_query_top1_index"]
    assert found.outcomes["error_m"] == pytest.approx(expected["per_query_error_m"], abs=1e-6)


@pytest.mark.parametrize("positives", [1, 12])
def test_constant_features_rank_the_right_answer_last(positives):
    labels = np.repeat(np.arange(30), positives)
    lonlat = np.column_stack([labels * 0.01, np.zeros(len(labels))])
    ones = np.ones((len(labels), 7))
    metrics = cvgl.score(ones[::positives], ones, labels[::positives], labels, lonlat[::positives], lonlat)
    assert metrics["R@10"] == metrics["MA@100m"] == 0
    assert metrics["AP"] < 2 and metrics["SDM@10"] < 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_metrics_ignore_gallery_order_chunking_and_length(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    # Features of +-1 tie often, and their products are exact.
    queries, gallery = rng.choice([-1.0, 1.0], (41, 16)), rng.choice([-1.0, 1.0], (233, 16))
    labels = rng.integers(0, 8 + 20 * seed, 41), rng.integers(-1, 8 + 20 * seed, 233)
    lonlat = rng.uniform(0, 1e-3, (41, 2)), rng.uniform(0, 1e-3, (233, 2))
    expected = cvgl.score(queries, gallery, *labels, *lonlat)

    order, lengths = rng.permutation(233), 2.0 ** rng.integers(-3, 3, (233, 1))
    monkeypatch.setattr(search, "PRODUCT_SCORES", 1)
    monkeypatch.setattr(search, "MIN_PRODUCT_ROWS", 7)
    monkeypatch.setattr(ranking, "BLOCK_SCORES", 233 * (seed + 1))
    assert (
        cvgl.score(queries, (gallery * lengths)[order], labels[0], labels[1][order], lonlat[0], lonlat[1][order])
        == expected
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"query_features": np.full((3, 4), np.nan)}, "NaN"),
        ({"gallery_features": np.zeros((3, 4))}, "zero"),
        ({"gallery_features": np.ones((3, 5))}, "dimensions"),
        ({"gallery_labels": np.arange(2)}, "3 integers"),
        ({"gallery_labels": np.full(3, -1)}, "junk"),
        ({"query_labels": np.array([{}, {}, {}])}, "plain arrays"),
        ({"query_lonlat": np.zeros((3, 2))}, "both"),
        ({"query_lonlat": [[30, 120]] * 3, "gallery_lonlat": [[30, 120]] * 3}, "longitude first"),
    ],
)
def test_bad_arrays_are_refused(cli, changes, cause):
    good = {
        "query_features": np.eye(3, 4),
        "gallery_features": np.eye(3, 4),
        "query_labels": range(3),
        "gallery_labels": range(3),
    }
    np.savez("features.npz", **good | changes)
    assert cause in cli("score", "features.npz", status=2).err


def test_position_thresholds_are_strict_and_in_map_pixels():
    metrics = summarize(position_outcomes(np.array([0.4, 0.5, 1.0, 4.1]), np.full(4, 0.5)))
    assert (metrics["acc@1px"], metrics["acc@3px"], metrics["MA@1m"]) == (25, 75, 50)
    assert (metrics["mean_m"], metrics["median_m"]) == pytest.approx((1.5, 0.75))
    assert metrics["std_m"] == pytest.approx(np.sqrt(9.22 / 3))


@pytest.mark.parametrize("places", [12, 60])
def test_intervals_cover_the_truth_when_views_of_a_place_are_alike(places):
    rng, groups, covered = np.random.default_rng(0), np.repeat(np.arange(places), 8), []
    for _ in range(250):
        hits = 100.0 * (rng.random(len(groups)) < rng.beta(1.2, 0.8, places)[groups])  # the mean is 60
        bounds = (intervals({"R@1": hits}, units)["R@1"] for units in (groups, np.arange(len(groups))))
        covered.append([low <= 60 <= high for low, high in bounds])
    by_place, by_view = np.mean(covered, axis=0)
    assert 0.91 <= by_place <= 0.985
    assert by_view < 0.85


def test_the_median_interval_covers_the_truth():
    rng, groups, covered = np.random.default_rng(1), np.repeat(np.arange(30), 4), []
    for _ in range(150):
        error_m = np.exp(rng.normal(size=30)[groups] + rng.normal(0, 0.3, len(groups)))  # the median is 1
        low, high = intervals({"error_m": error_m}, groups)["median_m"]
        covered.append(low <= 1 <= high)
    assert 0.9 <= np.mean(covered) <= 0.995
    assert intervals({"error_m": error_m}, groups % 2) == {}


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("rerank", [None, *sorted(RERANKERS.keys() - {"align"})])
def test_a_collapsed_gallery_scores_nothing_at_any_shape(scaled, rerank):
    rng = np.random.default_rng(0)
    for queries, size, width in itertools.product((1, 3, 37), (5, 18, 67, 131), (7, 96, 515)):
        gallery = np.tile(rng.normal(size=width), (size, 1)) * (rng.uniform(0.5, 2, (size, 1)) if scaled else 1)
        labels = size - 1 - np.arange(queries) % size
        metrics = cvgl.score(rng.normal(size=(queries, width)), gallery, labels, np.arange(size), rerank=rerank)
        assert metrics["R@1"] == 0, (queries, size, width)


def test_a_twin_of_the_right_answer_beats_it_wherever_it_stands():
    rng = np.random.default_rng(1)
    for size in range(20, 60, 3):
        gallery = rng.normal(size=(size, 200))
        gallery[-1] = gallery[0]
        queries = gallery[0] + rng.normal(0, 0.3, (9, 200))
        for label in (0, size - 1):
            metrics = cvgl.score(queries, gallery, [label] * 9, range(size))
            assert (metrics["R@1"], metrics["R@5"]) == (0, 100)


def test_a_semi_positive_that_ties_is_struck_out_and_a_wrong_tile_is_not():
    gallery, pairs = np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]]), [[0, 0, 1], [0, 1, 2], [1, 2, 1]]
    metrics = cvgl.score(np.eye(2), gallery, pairs=pairs, dataset="vigor")
    assert (metrics["R@1"], metrics["hit_rate"]) == (0, 50)


def test_query_expansion_equals_a_plain_loop():
    rng = np.random.default_rng(0)
    queries, gallery = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in rng.normal(size=(2, 30, 8)).astype("f"))
    found = np.concatenate(list(RERANKERS["query-expansion"](Search(queries, 3 * gallery))))
    for query, scores in zip(queries, found, strict=True):
        moved = query + sum((query @ gallery[n]) ** 3 * gallery[n] for n in np.argsort(-gallery @ query)[:3])
        np.testing.assert_allclose(scores, gallery @ moved / np.linalg.norm(moved), atol=1e-5)


def test_k_reciprocal_equals_a_plain_loop():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(8, 16)).repeat(10, 0) + 0.7 * rng.normal(size=(80, 16))
    points = rng.permutation(points / np.linalg.norm(points, axis=1, keepdims=True)).astype("f")
    cosines, weights = points @ points.T, np.zeros((80, 80))
    order = np.argsort(-cosines)

    def mutual(n, k):
        return {m for m in order[n, :k] if n in order[m, :k]}

    for n in range(80):
        near = mutual(n, 20)
        grown = list(near.union(*(half for m in near if len((half := mutual(m, 11)) & near) > 2 / 3 * len(half))))
        weights[n, grown] = np.exp(2 * cosines[n, grown]) / np.exp(2 * cosines[n, grown]).sum()
    weights = weights[order[:, :6]].mean(1)
    shared = np.minimum(weights[:30, None], weights[30:]).sum(2)
    found = np.concatenate(list(RERANKERS["k-reciprocal"](Search(points[:30], points[30:]))))
    np.testing.assert_allclose(found, 0.7 * shared / (2 - shared) + 0.15 * cosines[:30, 30:], atol=1e-5)
