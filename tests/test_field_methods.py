"""Training and testing on panoramas, overlapping tiles and weather."""

import itertools
from pathlib import Path

import fabricate_field as field
import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torch.nn.functional as F
from fabricate import GOLDENS, REPOSITORY, tiny
from test_weights import released_dac

import cvgl
from cvgl import UsageError, registry
from cvgl.datasets.custom import Custom
from cvgl.datasets.cvusa import CVUSA
from cvgl.datasets.demo import street
from cvgl.datasets.demo.render import Terrain
from cvgl.datasets.gta_uav import GTAUAV
from cvgl.experiments.jobs import why_unsuited
from cvgl.inference.perturb import Perturbation, for_view
from cvgl.inference.weather import STEPS
from cvgl.metrics.names import WEATHERS
from cvgl.models.parts import augment, mining
from cvgl.models.parts.backbone import Features
from cvgl.models.parts.losses import symmetric_info_nce
from cvgl.models.trainable import Trainable
from cvgl.training import fit


def test_weighted_info_nce_equals_game4locs():
    golden = {
        name: torch.from_numpy(array) for name, array in np.load(GOLDENS / "overlap/weighted_infonce.npz").items()
    }
    model = cvgl.create_model("game4loc", **tiny("game4loc", overlap_slope=float(golden["k"])))
    model.logit_scale, drone = torch.nn.Parameter(golden["logit_scale"]), golden["drone_features"].requires_grad_()
    model.pair_features = lambda _: [Features(None, golden["satellite_features"]), Features(None, drone)]
    loss = model.losses({"overlap": golden["iou"]})["info_nce"]
    loss.backward()
    for found, name in ((loss, "loss"), (drone.grad, "drone_grad"), (model.logit_scale.grad, "logit_scale_grad")):
        torch.testing.assert_close(found, golden[name], atol=1e-9, rtol=0)


@pytest.mark.parametrize(("semi_positives", "hard"), [(False, False), (True, False), (True, True)])
def test_no_pair_in_a_batch_overlaps_another(tmp_path, semi_positives, hard):
    train = GTAUAV(field.gta_uav(tmp_path / "d"), subsets="cross-area").load().train
    model = cvgl.create_model(
        "game4loc", **tiny("game4loc", batch_size=3, semi_positives=semi_positives, hard_negatives=hard)
    )
    model.attach(train)
    plan, table = model.plan_epoch(np.random.default_rng(0)), model.table
    listed = set(zip(table.path, table.place, strict=True))
    for tiles, photos in plan:
        overlap = [[(table.path[photo], table.place[tile]) in listed for tile in tiles] for photo in photos]
        assert np.array_equal(overlap, np.eye(3))
    assert (table.overlap[plan[:, 1].ravel()].min() < 0.39) == semi_positives and len(plan) >= 3
    model.recipe = model.recipe.model_copy(update={"batch_size": 10})
    with pytest.raises(UsageError, match="batch_size"):
        model.plan_epoch(np.random.default_rng(0))


def test_batches_are_hard_by_position_and_then_by_similarity_every_so_many_epochs(tmp_path, monkeypatch):
    model, mined = (
        cvgl.create_model(
            "sample4geo", **tiny("sample4geo", hard_negatives=True, mine_every=2, batch_size=2, max_steps=15)
        ),
        [],
    )
    for name in ("nearest_by_position", "nearest_by_similarity"):

        def noting(*given, name=name):
            mined.append((model.progress.epoch, name[11:]))
            return getattr(mining, name)(*given)

        monkeypatch.setattr(f"cvgl.models.paired.{name}", noting)
    fit(model, CVUSA(field.cvusa(tmp_path / "d")).load().train)
    assert mined[:3] == [(0, "position"), (2, "similarity"), (4, "similarity")]


def test_neighbours_are_near_in_metres_not_in_degrees():
    tiles = pd.DataFrame({"lat": [80, 80.01, 80], "lon": [179.99, 179.99, -179.99]})
    assert mining.nearest_by_position(tiles[:1], tiles, 3).tolist() == [[0, 2, 1]]


def test_a_panorama_stays_true_to_its_tile_when_rendered_mirrored_and_turned(monkeypatch):
    ground = np.zeros((128, 128, 3), np.float32)
    ground[38:48, 72:80] = 1  # to the north-north-east
    panorama = street.panorama(Terrain(ground[..., 0] * 0, 0.5), ground, np.zeros(2), np.random.default_rng(0))[26:]
    monkeypatch.setattr(augment, "_another_day", lambda images: images)
    torch.manual_seed(0)
    pair = [torch.tensor(each).permute(2, 0, 1).float().expand(32, -1, -1, -1) for each in (ground, panorama > 128)]
    bearings = set()
    for tile, view in zip(*augment.augment_ground_pair("flight", *pair), strict=True):
        row, column = tile[0].nonzero().float().mean(0) - 63.5
        bearings.add(bearing := round(np.degrees(np.arctan2(float(column), -float(row)))))
        assert (view[0].nonzero()[:, 1].float().median() / 256 - 0.5) * 360 == pytest.approx(bearing, abs=5)
    assert len(bearings) == 8


def test_camps_loss_equals_its_equations():
    model = cvgl.create_model("camp", **tiny("camp", image_size=96, alignment_weight=1))
    maps = torch.randn(2, 4, model.backbone.channels, 3, 3)

    def parts(map):
        cells = sorted((map + 0.6 * model.positions[0]).flatten(1).T, key=lambda cell: -cell.mean())
        return F.normalize(torch.cat([sum(cells[n : n + 3]) / 3 for n in (0, 3, 6)]), dim=0)

    satellite, drone = (torch.stack([parts(map) for map in view]) for view in maps)
    own = [symmetric_info_nce(view, view, model.part_logit_scale) for view in (satellite, drone)]
    found = model.pair_losses(*(Features(view, view.mean((2, 3))) for view in maps), None)
    torch.testing.assert_close(found["same_view"], 0.25 * own[0] + own[1])
    torch.testing.assert_close(found["alignment"], (satellite - drone).square().mean())


def test_camps_released_layout_fits_its_preset():
    with torch.device("meta"):
        state = {
            k: x for k, x in released_dac(timm.create_model("convnext_base", num_classes=0)).items() if ".proj" not in k
        }
        state |= {"model_1.pos_embed": torch.zeros(1, 1024, 12, 12), "model_1.pos_scale": torch.zeros(1)}
        state |= {
            f"ECE_weight_{name}": torch.zeros(())
            for name in ("D_D", "S_S", "D_fine_D_fine", "D_fine_S_fine", "S_fine_S_fine")
        }
        model = cvgl.create_model("camp", pretrained=False)
    found, wanted = (
        {name: x.shape for name, x in each.items()} for each in (model.rename_released(state), model.state_dict())
    )
    assert found == wanted and len(state) == 395


def test_a_limited_view_is_a_slice_at_a_heading_that_no_input_size_changes(town):
    ramps = [
        np.dstack([np.tile(np.arange(256, dtype=np.uint8), (8, 1))] * 2 + [np.full((8, 256), n, np.uint8)])
        for n in range(9)
    ]
    fov = Perturbation.parse("fov:90")
    wide, narrow = (
        np.array([fov.load(ramp, (8, width), "area")[0, :, 0] for ramp in ramps], int) for width in (256, 128)
    )
    assert wide.shape == (9, 64) and (np.diff(wide) % 256 == 1).all() and np.ptp(wide[:, 0]) > 100
    assert abs(wide[:, 0] - narrow[:, 0]).max() <= 2 and for_view(fov, "satellite") is None
    with pytest.raises(UsageError, match="ground views"):
        cvgl.bench("zeroshot", "custom", root=town, perturb="fov:90", **tiny("zeroshot"))


def test_each_weather_is_repeatable_and_does_what_its_name_says():
    photo = np.random.default_rng(0).integers(40, 160, (96, 128, 3), np.uint8)
    seen = {name: Perturbation.parse(f"weather:{name}")(photo) for name in STEPS}
    assert tuple(STEPS) == WEATHERS and np.array_equal(seen["normal"], photo)
    assert all(not np.array_equal(a, b) for a, b in itertools.combinations(seen.values(), 2))
    assert np.array_equal(seen["rain+snow"], Perturbation.parse("weather:rain+snow")(photo))
    assert seen["dark"].mean() < 40 and seen["over-exposure"].mean() > 130 and seen["snow"].max() == 255
    assert all(seen[name].mean() > 140 and seen[name].std() < photo.std() for name in ("fog", "rain", "fog+rain"))
    assert seen["wind"].std() < photo.std() / 2 and seen["wind"].mean() == pytest.approx(photo.mean(), abs=1)


def test_weather_in_training_spares_tiles_and_changes_with_the_epoch(town):
    plain, weathered = (cvgl.create_model("mfaf", **tiny("mfaf", weather=weather)) for weather in (False, True))
    for model in (plain, weathered):
        model.attach(Custom(town).load().train)
    rows = torch.tensor(plain.plan_epoch(np.random.default_rng(0))[0])
    clean, first, again = plain.load_batch(rows), weathered.load_batch(rows), weathered.load_batch(rows)
    weathered.progress.epoch = 1
    assert torch.equal(clean["satellite"], first["satellite"]) and torch.equal(first["drone"], again["drone"])
    assert not any(torch.equal(first["drone"], other["drone"]) for other in (clean, weathered.load_batch(rows)))


def test_the_weather_suite_prints_each_condition_and_their_mean(cli, town):
    flags = ["--suite", "weather", "--method", "lpn", "--dataset", "custom", "--root", town]
    printed = cli("bench", *flags, **tiny("lpn", tasks="d2s", max_steps=1)).out
    header, _, row = printed.partition("AP by weather")[2].splitlines()[1:4]
    assert header.split()[1:12] == [*WEATHERS, "mean"]
    board = pd.read_csv("runs/leaderboard.csv").set_index("perturbation")
    mean = board.AP.drop("weather:mean").mean()
    assert board.AP["weather:mean"] == pytest.approx(mean, abs=1e-3) and f"{mean:.2f}" in row
    cli("table", "--perturbed", "--output", "table.md")
    assert "weather:fog+rain" in Path("table.md").read_text()
    cli("plot", "--robustness", "--output", "weather.png")


def test_the_manuals_table_says_which_method_runs_on_which_dataset():
    def cell(method, dataset):
        if why_unsuited(method, dataset):
            return "no"
        return "with `--checkpoint`" if issubclass(method, Trainable) and not dataset.trains else "yes"

    methods, datasets = (
        {entry.name: entry.load() for entry in registry.entries(group)} for group in ("method", "dataset")
    )
    rows, columns = {}, {}
    for name, method in methods.items():
        rows.setdefault(tuple(cell(method, each) for each in datasets.values()), []).append(name)
    for name, dataset in datasets.items():
        columns.setdefault(tuple(cell(each, dataset) for each in methods.values()), []).append(name)
    lines = [
        ["", *(", ".join(f"`{name}`" for name in names) for names in columns.values())],
        ["---"] * (len(columns) + 1),
    ]
    for names in rows.values():
        cells = [cell(methods[names[0]], datasets[some[0]]) for some in columns.values()]
        lines.append([", ".join(f"`{name}`" for name in names), *cells])
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    assert table in (REPOSITORY / "docs/datasets.md").read_text(), f"Put this in docs/datasets.md:\n{table}"
