"""Three ways in: features, a network, a method. All end on one leaderboard."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import fabricate
import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from fabricate import RETRIEVAL_METHODS, assignments, tiny
from scipy.io import savemat
from torch import nn

import cvgl
from cvgl import UsageError
from cvgl.datasets.custom import Custom
from cvgl.evaluation.predictions import Predictions
from cvgl.inference.cost import gflops
from cvgl.models.parts.samplers import hard_batches
from cvgl.training import fit

OWN = """
import pandas as pd
import torch.nn.functional as F
from torch import nn

from cvgl.datasets.custom import Custom
from cvgl.models.paired import PairedMethod
from widths import WIDTH

class Mine(PairedMethod):
    presets = {"paper": {"image_size": 16, "batch_size": 4, "epochs": 2, "sampler": "places", "hard_negatives": True}}

    def build(self):
        self.net = nn.Conv2d(3, WIDTH, 8, 8)
        self.heads = nn.ModuleDict({view: nn.Linear(4 * WIDTH, 8) for view in ("drone", "satellite")})

    def extract(self, images, view):
        return self.heads[view](self.net(images).flatten(1))

    def pair_losses(self, satellite, drone, places):
        return {"pull": 1 - F.cosine_similarity(satellite.pooled, drone.pooled).mean()}

class Town(Custom):
    pass
"""


class Colours(nn.Module):
    def __init__(self, cells=4):
        super().__init__()
        self.cells, self.mix = cells, nn.Conv2d(3, 3, 1)

    def forward(self, images):
        return nn.functional.adaptive_avg_pool2d(self.mix(images), self.cells).flatten(1) - 0.3


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(cvgl.registry, "_IN_USE", {})
    (tmp_path / "study").mkdir()
    (tmp_path / "study/my.py").write_text(OWN)
    (tmp_path / "study/widths.py").write_text("WIDTH = 4\n")
    yield tmp_path / "study"
    for name in ("my", "widths"):
        sys.modules.pop(name, None)


def board():
    return pd.read_csv("runs/leaderboard.csv").query("task == 'd2s'")


def features_of(model, town):
    rows = pd.read_csv(town / "manifest.csv").query("split == 'test'").sample(frac=1, random_state=0)
    arrays = {}
    for side, view in (("query", "drone"), ("gallery", "satellite")):
        some = rows[rows.view == view]
        arrays[f"{side}_features"] = model.embed([town / path for path in some.path], view)
        arrays |= {f"{side}_labels": some.place.to_numpy(), f"{side}_paths": some.path.to_numpy(str)}
    return arrays


def test_evaluate_score_and_bench_agree_and_share_a_board(cli, town):
    benched = cvgl.bench("mfaf", "custom", root=town, **tiny("mfaf"))[0]
    model = cvgl.load_model(benched["run"])
    whole = cvgl.evaluate(model, "custom", root=town, name="whole")[0]
    wrapped = cvgl.evaluate(nn.Sequential(model), "custom", root=town, name="wrapped", image_size=64, precision="fp32")[
        0
    ]
    arrays = features_of(model, town)
    np.savez("features.npz", **arrays)
    short = {"query_f": "query_features", "gallery_f": "gallery_features"}
    short |= {"query_label": "query_labels", "gallery_label": "gallery_labels"}
    savemat("features.mat", {name: arrays[full] for name, full in short.items()})
    flags = ["--dataset", "custom", "--root", town, "--json"]
    scored = [cli("score", f"features.{kind}", "--name", kind, *flags).json for kind in ("npz", "mat")]
    for found in (whole, wrapped, *scored):
        assert found["metrics"] == pytest.approx(benched["metrics"])
        (paired,) = [
            each for each in cli("compare", benched["run"], found["run"], "--json").json if each["task"] == "d2s"
        ]
        assert paired["interval"] == pytest.approx([0, 0])
    assert sorted(board()["rank"]) == [1, 2, 3, 4, 5]
    assert set(board().method[board().notes == "self-reported"]) == {"npz", "mat"}
    for found in (wrapped, scored[0]):
        cli("report", found["run"])
        assert len(list(Path(found["run"]).glob("figures/*-top5.png"))) >= 1


def test_features_are_checked_against_their_task(cli, town):
    arrays = features_of(cvgl.create_model("zeroshot", **tiny("zeroshot")), town)
    flags = ["--name", "mine", "--dataset", "custom", "--root", town]
    junk = np.where(np.isin(arrays["gallery_labels"], arrays["query_labels"]), arrays["gallery_labels"], -1)
    for changes, cause in (
        ({name: arrays[name][1:] for name in arrays if name.startswith("query")}, "has 20 queries and 9 gallery items"),
        ({"query_labels": np.sort(arrays["query_labels"]).clip(18)}, "do not divide the rows"),
        ({"gallery_labels": junk}, "--protocol no-distractors"),
        ({"query_paths": np.char.add(arrays["query_paths"], "x")}, "paths lack 21"),
    ):
        np.savez("bad.npz", **arrays | changes)
        assert cause in cli("score", "bad.npz", *flags, status=2).err
    assert not Path("runs").exists()


def test_without_the_data_features_are_checked_against_official_counts(cli):
    rng = np.random.default_rng(0)
    labels = {"query_labels": np.repeat(np.arange(80), 50), "gallery_labels": np.arange(200)}
    for seed in (0, 1):
        np.savez(
            "f.npz", query_features=rng.normal(size=(4000, 4)), gallery_features=rng.normal(size=(200, 4)), **labels
        )
        cli("score", "f.npz", "--name", "mine", "--dataset", "sues200", "--subset", "150m", "--seed", seed)
    assert board().seeds.tolist() == ["0 1"]
    assert "--subset 150m or" in cli("score", "f.npz", "--dataset", "sues200", status=2).err
    assert "d2s has 37,855 and 951" in cli("score", "f.npz", "--dataset", "university1652", status=2).err
    cli("report", cli("score", "f.npz", "--name", "loose", "--json").json["run"])


def test_a_network_that_changes_in_memory_is_never_served_old_vectors(town, monkeypatch):
    torch.manual_seed(0)
    network = Colours().train()

    def evaluate(**options):
        return cvgl.evaluate(network, "custom", root=town, name="mine", image_size=16, tasks="d2s", **options)[0]

    first = evaluate()
    assert evaluate() == first and network.training
    assert evaluate(out="elsewhere")["images_per_s"] is None  # from the cache
    changes = [
        lambda: network.mix.weight.data.mul_(-1),
        lambda: setattr(network, "cells", 2),
        lambda: network.mix.register_forward_hook(lambda layer, x, y: y.abs()),
        lambda: monkeypatch.setattr(Colours, "forward", lambda self, x: x.mean(3).flatten(1)),
    ]
    for change in changes:
        change()
        assert evaluate()["images_per_s"] is not None
    for options in ({"perturb": "black-pad:6"}, {"rerank": "query-expansion"}, {"test_rotations": 4}):
        found, plain = (Predictions.load(Path(r["run"], r["predictions"])) for r in (evaluate(**options), evaluate()))
        assert not np.array_equal(found.details["top"], plain.details["top"]), options


def test_each_view_may_have_its_own_network(town):
    same, other = Colours(), Colours()
    shared, apart, alone = (
        cvgl.evaluate(networks, "custom", root=town, name="mine", image_size=16)[0]["metrics"]
        for networks in ({"drone": same, "satellite": same}, {"drone": same, "satellite": other}, same)
    )
    assert shared == alone != apart
    with pytest.raises(UsageError, match="networks only for drone"):
        cvgl.evaluate({"drone": same}, "custom", root=town, name="mine")
    with pytest.raises(UsageError, match=r"\(B, D\) vectors; it gave \(2, 3, 224, 224\)"):
        cvgl.evaluate(same.mix, "custom", root=town, name="mine")


def test_only_networks_that_are_given_seeds_are_averaged(town):
    for name, seed in (("seeded", 0), ("seeded", 1), ("plain", None), ("plain", None)):
        cvgl.evaluate(Colours(), "custom", root=town, name=name, seed=seed, image_size=16)
    assert sorted(zip(board().method, board().seeds, strict=True)) == [
        ("plain", "0"),
        ("plain", "0"),
        ("seeded", "0 1"),
    ]


def test_flops_count_products_and_attention():
    model = cvgl.create_model("zeroshot", backbone="vit_small_patch16_224", pretrained=False, test_mirror=True)
    assert gflops(model, "drone") == pytest.approx(2 * 2 * 4.6, rel=0.01)  # timm lists 4.6 GMACs


def test_a_method_and_a_dataset_in_a_file_work_in_a_suite_and_follow_their_edits(cli, own, town):
    (own / "suite.yaml").write_text(
        json.dumps({"runs": [{"method": "my.py:Mine", "dataset": "my.py:Town", "root": str(town)}]})
    )
    first = cli("bench", "--suite", own / "suite.yaml", "--json").json[0]
    assert (first["method"], first["dataset"]) == ("mine", "town") and board().backbone.isna().all()
    (own / "widths.py").write_text("WIDTH = 16\n")
    second = cli("bench", "--suite", own / "suite.yaml", "--json").json[0]
    model = cvgl.load_model(second["run"])
    assert model.net.out_channels == 16 and len(board()) == 2
    assert not np.allclose(*(model.embed(town / "tiles/0.png", view) for view in ("drone", "satellite")), atol=0.01)

    cvgl.registry._IN_USE.clear()  # as in a new process
    assert "--dataset FILE.py:Class" in cli("report", second["run"]).err
    assert "FILE.py:Class" in cli("export", second["run"], status=2).err
    cli("report", second["run"], "--method", own / "my.py:Mine", "--dataset", own / "my.py:Town", "--format", "pdf")
    drawn = {path.stem.rpartition("-")[2] for path in Path(second["run"]).glob("figures/*.pdf")}
    assert drawn == {"losses", "validation", "recall", "top5", "tsne"}


def test_it_trains_on_several_devices(own, town):
    command = [
        "bench",
        "--method",
        own / "my.py:Mine",
        "--dataset",
        "custom",
        "--root",
        town,
        "--devices",
        "2",
        "--json",
    ]
    output = subprocess.check_output(
        [sys.executable, "-m", "cvgl", *command, *assignments({"validations": 1})], env=fabricate.on_cpu()
    )
    together, alone = (
        json.loads(output)[0],
        cvgl.bench(f"{own}/my.py:Mine", "custom", root=town, out="alone", device="cpu")[0],
    )
    assert together["hardware"].startswith("2 x ") and together["metrics"] == pytest.approx(alone["metrics"])


@pytest.mark.parametrize("fault", ["1 / 0", "open('gone.txt')"])
def test_an_error_in_the_users_code_shows_their_traceback(cli, own, town, fault):
    (own / "my.py").write_text(OWN.replace('return {"pull"', f'{fault}\n        return {{"pull"'))
    command = ["bench", "--method", own / "my.py:Mine", "--dataset", "custom", "--root", town]
    with pytest.raises((ZeroDivisionError, FileNotFoundError)) as raised:
        cli(*command)
    assert raised.traceback[-1].path.name == "my.py"
    assert 'my.py", line' in cli(*command, "--seed", 0, "--seed", 1, status=2).err
    assert "Did you mean 'Mine'" in cli("bench", "--method", own / "my.py:Mime", "--dataset", "custom", status=2).err


def test_hard_batches_hold_the_places_that_are_confused():
    places = np.random.default_rng(0).permutation(np.repeat(np.arange(40), 3))
    confused = (places[:, None] // 4) * 4 + np.arange(4)  # places come in fours that look alike
    batches = hard_batches(places, confused, 8, np.random.default_rng(0))
    assert len(np.unique(batches)) == batches.size >= 104 and all(len(set(row)) == 8 for row in places[batches])
    assert np.median([len(set(row // 4)) for row in places[batches]]) <= 3


@pytest.mark.parametrize("method", ["mfaf", "uniabg", "warg"])
def test_a_plain_trainer_reaches_the_weights_of_fit_and_of_bench(town, traverse, method):
    dataset, root = ("yutu2", traverse) if method == "warg" else ("custom", town)
    options = tiny(
        method, max_steps=4, validations=1, **{"rounds": 1, "stage1_lr": [1e-4]} if method == "uniabg" else {}
    )
    seen = []

    class Watcher(pl.Callback):
        def on_train_batch_end(self, trainer, *_):
            seen.append(set(trainer.callback_metrics))

    def made():
        torch.manual_seed(3)
        return cvgl.create_model(method, **options)

    model, twin, saver = made(), made(), pl.callbacks.ModelCheckpoint(save_last=True)
    trainer = pl.Trainer(callbacks=[Watcher(), saver], logger=pl.loggers.CSVLogger("logs"), accelerator="cpu")
    trainer.fit(model, cvgl.DataModule(dataset, root, seed=3))
    fit(twin, cvgl.DataModule(dataset, root, seed=3))
    benched = cvgl.load_model(cvgl.bench(method, dataset, root=root, seed=3, **options)[0]["run"])
    for other in (twin, benched):
        torch.testing.assert_close(model.state_dict(), other.state_dict(), atol=0, rtol=0)
    assert "loss" in seen[0] and any(name.startswith("val/") for name in seen[-1])
    assert pd.read_csv(next(Path("logs").rglob("metrics.csv"))).loss.count() == len(seen)

    torch.save(model, "whole.pt")
    model.save("mine.safetensors")
    loaded = type(model).load_from_checkpoint(saver.last_model_path)
    for other in (
        loaded,
        copy.deepcopy(model),
        torch.load("whole.pt", weights_only=False),
        cvgl.load_model("mine.safetensors"),
    ):
        torch.testing.assert_close(dict(model.named_parameters()), dict(other.named_parameters()), atol=0, rtol=0)
        assert other.recipe.max_steps == 4 and not other.training
    assert cvgl.bench(method, dataset, root=root, checkpoint="mine.safetensors")[0]["transfer"] is None


def test_a_plain_trainer_may_use_ddp_and_a_model_that_it_stops_early_says_so(town):
    script = f"""
import cvgl, pytorch_lightning as pl
model = cvgl.create_model("mfaf", **{tiny("mfaf", max_steps=50)!r})
pl.Trainer(max_steps=2, strategy="ddp", accelerator="cpu").fit(model, cvgl.DataModule("custom", {str(town)!r}))
model.save("early.safetensors")
"""
    Path("train.py").write_text(script)
    subprocess.run([sys.executable, "train.py"], check=True)
    cvgl.bench("mfaf", "custom", root=town, checkpoint="early.safetensors")
    assert pd.read_csv("runs/leaderboard.csv").notes.str.contains("stopped after 2 steps").all()


def test_a_copy_of_a_compiled_model_runs_its_own_weights():
    model, images = cvgl.create_model("sample4geo", **tiny("sample4geo")), torch.rand(2, 3, 32, 32)
    model.backbone.compile(backend="eager")
    twin = copy.deepcopy(model)
    nn.init.normal_(next(twin.backbone.parameters()))
    assert not torch.allclose(model(images), twin(images))


def test_a_model_saved_after_fit_remembers_what_it_saw(town):
    model, data = cvgl.create_model("sample4geo", **tiny("sample4geo")), Custom(town).load()
    fit(model, pd.concat([data.train, *data.tasks[0].tables]))
    model.save("mine.safetensors")
    with pytest.raises(UsageError, match="weights have seen"):
        cvgl.bench("sample4geo", "custom", root=town, checkpoint="mine.safetensors")
    with pytest.raises(UsageError, match="weights have seen"):
        cvgl.evaluate(model, "custom", root=town, name="mine")


@pytest.mark.parametrize("method", ["zeroshot", *RETRIEVAL_METHODS])
def test_an_exported_model_gives_the_same_vectors_at_any_batch_size(cli, town, method):
    onnxruntime = pytest.importorskip("onnxruntime")
    network = {"fsra": {"backbone": "test_vit"}, "zeroshot": {"backbone": "test_convnext", "test_rotations": 4}}
    model = cvgl.create_model(method, **tiny(method, **network.get(method, {"backbone_levels": 2})))
    model.precision = "fp32"
    if method == "fsra":  # it sorts patches by their mean, which an untrained LayerNorm makes zero for all
        nn.init.normal_(model.backbone.net.norm.weight)
    model.save("model.safetensors")
    cli("export", "model.safetensors", "--output", "out/model.onnx")
    session = onnxruntime.InferenceSession("out/model.onnx")
    for size in (1, 5):
        images = nn.functional.interpolate(torch.rand(size, 3, 6, 6), 64, mode="bilinear")
        (found,) = session.run(None, {"images": images.numpy()})
        np.testing.assert_allclose(found, model(images).detach(), atol=1e-4)
