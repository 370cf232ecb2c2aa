from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from fabricate import GOLDENS, tiny

import cvgl
from cvgl import Frame, Map
from cvgl.datasets.demo.moon import DemoMoon
from cvgl.datasets.yutu2 import YuTu2
from cvgl.evaluation.rover import localizer
from cvgl.models import WARG
from cvgl.models.parts.backbone import Backbone
from cvgl.models.parts.search import project, sliding_max
from cvgl.models.parts.terrain import back_project
from cvgl.models.warg.alignment import agreement
from cvgl.models.warg.augment import degrade, move_maps
from cvgl.models.warg.graph import Graph, build_graph
from cvgl.training import fit


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The `quick` preset, cut short."""
    results = cvgl.bench(
        "warg", "demo-moon", split="val", max_steps=200, validations=0, out=tmp_path_factory.mktemp("runs")
    )
    return cvgl.load_model(results[0]["run"]), results


@pytest.fixture(scope="module")
def unseen():
    queries = next(task for task in DemoMoon().load().tasks if task.split == "val").queries.head(24)
    return queries, queries["map"].iloc[0]()


def test_alignment_golden():
    golden = {name: torch.from_numpy(array) for name, array in np.load(GOLDENS / "warg/alignment.npz").items()}
    map = Map.perspective(
        np.zeros((64, 64), np.uint8), golden["map_intrinsics"], golden["map_rotation"], golden["map_position"]
    )
    frame = Frame(
        np.zeros((1024, 1024), np.uint8),
        np.ones((1, 1)),
        golden["rover_intrinsics"],
        golden["rover_rotation"],
        (0, 0, 0),
    )
    unit = golden["node_pixels"] / 512 - 1
    offsets_m = back_project(unit, golden["node_depths"], torch.tensor(frame.unit_to_ray).float())
    graph = Graph(
        F.normalize(golden["node_features"])[None], golden["node_saliency"][None], offsets_m[None], unit[None]
    )
    pyramid = [torch.cat([golden[f"map_features_{s}"], golden[f"map_saliency_{s}"][None]])[None] for s in (8, 4, 2, 1)]
    score, _ = agreement(
        graph, pyramid, torch.tensor(map.unit_projection((0, 0, 0))).float()[None], golden["candidates"][None]
    )
    torch.testing.assert_close((score[0] / 0.07).log_softmax(0), golden["log_probability"], atol=1e-4, rtol=0)


def test_the_papers_architecture_takes_a_step(traverse):
    model = WARG(pretrained=False, image_size=64, min_size=32, batch_size=1, max_steps=1, nodes_per_scale=8)
    trainable = {name: p.detach().clone() for name, p in model.named_parameters() if p.requires_grad}
    # The reference counts a stride-16 head (41,120) and a residual unit (73,856) that it never uses.
    assert sum(p.numel() for p in trainable.values()) == 1_557_088 - 41_120 - 73_856 + 1_121 + 1
    assert model.levels == [4, 11, 17, 23] and model.backbone.channels == 1024
    assert [level.shape[1:] for level in model(torch.rand(1, 3, 64, 64), "map")] == [(9, s, s) for s in (8, 16, 32, 64)]
    fit(model, YuTu2(traverse).load().train)
    assert all(
        not torch.equal(old, model.get_parameter(name).cpu()) for name, old in trainable.items() if "weight" in name
    )


def test_it_learns_to_place_frames_on_unseen_terrain_and_panoramas_help(trained):
    single, panorama = (result["metrics"] for result in trained[1])
    assert single["median_m"] < 0.5 and single["MA@1m"] > 70
    assert panorama["mean_m"] < single["mean_m"] and panorama["median_m"] < single["median_m"]


def test_the_fast_search_matches_the_exhaustive_one(trained, unseen):
    queries, map = unseen
    model = cvgl.load_model(trained[1][0]["run"], "cpu", refine=False, grid_size=96)
    axis_m = torch.linspace(-12.5, 12.5, 96)
    grid_m = torch.cartesian_prod(axis_m, axis_m)
    for frame in (load() for load in queries.frame):
        with torch.no_grad():
            exact = model.weigh(frame, map, model.encoded(map), axis_m).exact
            best_m = grid_m[torch.cat([exact(part) for part in grid_m.split(1024)]).argmax()]
        np.testing.assert_allclose(model.localize(frame, map).position_m - frame.prior_m[:2], best_m, atol=1e-4)


def test_a_fix_is_refined_and_carries_its_uncertainty(trained, unseen):
    (queries, map), errors_m = unseen, {}
    for refine in (False, True):
        model = cvgl.load_model(trained[1][0]["run"], refine=refine, grid_size=40)
        fixes = [model.localize(load(), map) for load in queries.frame]
        errors_m[refine] = np.median(
            np.linalg.norm([fix.position_m for fix in fixes] - queries[["x_m", "y_m"]].to_numpy(), axis=1)
        )
    assert errors_m[True] < errors_m[False]
    fix = fixes[0]
    i, j = np.unravel_index(fix.probability.argmax(), fix.probability.shape)
    assert fix.probability.sum() == pytest.approx(1) and np.hypot(*(fix.position_m - (fix.x_m[i], fix.y_m[j]))) < 1
    blank = model.localize(queries.frame.iloc[0](), Map(np.full_like(map.image, 110), map.projection))
    assert blank.uncertainty_m > 2 * np.median([fix.uncertainty_m for fix in fixes])


def test_sky_or_a_far_away_map_cannot_be_placed(trained, unseen):
    model, (queries, map) = trained[0], unseen
    sky, far = queries.frame.iloc[0](), queries.frame.iloc[0]()
    sky.depth_m[:] = 0
    far.prior_m += (500, 0, 0)
    for frame in (sky, far):
        fix = model.localize(frame, map)
        assert fix.position_m is None and "cannot place" in fix.reason


def test_a_map_is_encoded_once_until_the_weights_change(unseen, monkeypatch):
    model, (queries, map), encoded = WARG(**tiny("warg")), unseen, []
    encode = model.encode_map
    monkeypatch.setattr(model, "encode_map", lambda map: encoded.append(map) or encode(map))
    for load in queries.frame[:3]:
        model.localize(load(), map)
    assert len(encoded) == 1
    model.load_state_dict(WARG(**tiny("warg")).state_dict())
    model.localize(load(), map)
    assert len(encoded) == 2


@pytest.mark.parametrize("selection", ["salient", "area"])
def test_nodes_sit_only_on_known_depth(selection):
    depth_m = torch.zeros(2, 32, 32)
    depth_m[0, 20:26, 8:14] = 3
    graph = build_graph([torch.randn(2, 9, 32, 32)], depth_m, torch.eye(3).expand(2, 3, 3), 64, selection, [0, 1])
    assert 0 < graph.present[0].sum() <= 36 and not graph.present[1].any()
    assert (graph.offsets_m[graph.present][:, 2] == 3).all() and graph.saliency.isfinite().all()


@pytest.mark.parametrize("radius", [1, 2, 5, 16])
def test_sliding_max_equals_max_pooling(radius):
    x = torch.randn(2, 20, 37)
    assert torch.equal(sliding_max(x, radius), F.max_pool2d(x, 2 * radius + 1, 1, radius))


def test_a_moved_map_keeps_its_landmarks():
    torch.manual_seed(0)
    maps = torch.zeros(4, 3, 128, 128)
    maps[:, :, 49:52, 69:72] = 1
    map = Map.orthophoto(np.zeros((128, 128), np.uint8), 1.0)
    moved, projections = move_maps(maps, torch.tensor(map.unit_projection((0, 0, 0))).float().expand(4, 3, 4), 0.1)
    landmark = project(projections, torch.tensor([[-50.5, 70.5, 0]]))
    assert (F.grid_sample(moved, landmark[:, None], align_corners=False) > 0.9).all()
    assert not torch.equal(moved[0], moved[1])


@pytest.mark.parametrize("options", [{"share_weights": False}, {"backbone": "test_vit", "decoder": "light"}])
def test_the_best_validation_epoch_is_the_one_kept(traverse, options):
    options = tiny("warg", keep_best=True, max_steps=None, epochs=3, lr=1e-2, warmup_steps=0, grid_size=256, **options)
    result = cvgl.bench("warg", "yutu2", root=traverse, split="val", search_radius=12.5, **options)[0]
    errors_m = pd.read_csv(next(Path(result["run"]).rglob("metrics.csv")))["val/median_m"].dropna()
    assert len(errors_m) == 3 and result["metrics"]["median_m"] == pytest.approx(errors_m.min())


def test_a_dataset_without_depth_is_refused_before_any_work(cli):
    assert "attitude, depth" in cli("bench", "--method", "warg", "--dataset", "sues200", status=2).err


def test_nodes_keep_their_distance_in_half_precision(unseen):
    torch.manual_seed(0)
    model, (queries, map) = WARG(**tiny("warg", image_size=128, nodes_per_scale=32)), unseen
    model.precision = "bf16"
    with model.evaluating():
        finest_px = model.graph(queries.frame.iloc[0](), map).unit[0, -32:] * 64
    assert torch.pdist(finest_px, torch.inf).min() > 2.5


@pytest.mark.parametrize("method", ["warg", "zeroshot"])
def test_a_model_that_gives_nan_is_an_error_not_a_score(unseen, method):
    model, (queries, map) = cvgl.create_model(method, **tiny(method)), unseen
    model.backbone.net.bn1.running_mean[0] = torch.nan
    with pytest.raises(cvgl.UsageError, match="NaN"):
        localizer(model)([queries.frame.iloc[0]()], map)


def test_its_radius_is_calibrated_on_the_validation_split(trained):
    assert 80 <= trained[1][0]["metrics"]["coverage"] <= 97 and (trained[0].calibration != 1).any()


def test_degrading_comes_at_full_size_and_as_strongly_as_the_authors_library_makes_it(traverse, monkeypatch):
    sizes = []
    monkeypatch.setattr("cvgl.models.warg.model.degrade", lambda x, **_: sizes.append(x.shape[-1]) or x)
    fit(WARG(**tiny("warg", image_size=128, max_steps=2)), YuTu2(traverse).load().train)
    assert sizes == [128] * 4
    torch.manual_seed(0)
    grain = [
        degrade(torch.full((64, 3, 64, 64), 0.5), written).diff().abs().flatten(1).median(1)[0]
        for written in (False, True)
    ]
    assert grain[0].max() > 0.15 > 0.06 > grain[1].max()


def test_panoramas_reuse_the_single_frames_work_and_validations_the_frozen_backbones(traverse, monkeypatch):
    passes, levels = [], Backbone.levels
    monkeypatch.setattr(
        Backbone, "levels", lambda self, images, *rest: passes.append(len(images)) or levels(self, images, *rest)
    )

    def bench(out, **changes):
        passes.clear()
        options = tiny("warg", search_radius=12.5, max_steps=2, batch_size=2, **changes)
        return [each["metrics"] for each in cvgl.bench("warg", "yutu2", root=traverse, out=out, **options)], sum(passes)

    (single, panorama), images = bench("both")
    assert bench("validated", validations=2) == ([single, panorama], images)
    monkeypatch.setattr("cvgl.evaluation.rover.shares_evidence", lambda _: False)
    apart, more_images = bench("apart")
    assert apart == [single, panorama] and more_images >= images + 8
