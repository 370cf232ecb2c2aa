"""A run is named by all that its weights depend on and by nothing else, and a row is one thing."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import fabricate
import pandas as pd
import pytest
import timm
import torch
from fabricate import forbid, tiny
from pydantic import create_model

import cvgl
from cvgl import UsageError, registry
from cvgl.experiments import run
from cvgl.experiments.records import read_record
from cvgl.inference import embedding
from cvgl.models import Sample4Geo
from cvgl.utils import hashes
from cvgl.utils.source import source_digest

PLUGIN = """
from cvgl.models.paired import PairedMethod
from . import helpers

class Mine(PairedMethod):
    def pair_losses(self, satellite, drone, places):
        return {"pull": helpers.WEIGHT * (satellite.pooled - drone.pooled).square().mean()}

    def describe(self, features):
        import shaping
        return shaping.shaped(features.pooled)[:, None]
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """A registered method, and a function that edits a file and forgets the modules, as a new process would."""
    (tmp_path / "mine").mkdir()
    files = {"mine/__init__.py": "", "mine/method.py": PLUGIN, "mine/helpers.py": "WEIGHT = 1\n"}
    for name, text in (files | {"shaping.py": "def shaped(x):\n    return x\n"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    entries, mine = registry.entries, registry.EntryPoint("mine", "mine.method:Mine", "cvgl.methods")
    monkeypatch.setattr(registry, "entries", lambda group: entries(group) + [mine] * (group == "method"))

    def edit(name, old, new, restart=True):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        for module in ("mine", "mine.method", "mine.helpers", "shaping") if restart else ():
            sys.modules.pop(module, None)

    yield edit
    edit("shaping.py", "", "")


def board():
    return pd.read_csv("runs/leaderboard.csv", dtype=str).fillna("").query("task == 'd2s'")


def test_edited_code_never_gets_old_runs_vectors_or_rows(plugin, town):
    def bench(**changes):
        return cvgl.bench("mine", "custom", root=town, tasks="d2s", **tiny("sample4geo", max_steps=1), **changes)[0]

    first = bench()
    plugin("mine/method.py", "\nclass Mine", "\n# Only a comment.\n\nclass Mine")
    assert bench() == first
    plugin("mine/method.py", ".square()", ".abs()")
    second = bench(seed=1)
    plugin("mine/helpers.py", "1", "2")
    third = bench()
    assert len({first["run"], second["run"], third["run"]}) == 3
    assert sorted(board().seeds) == ["0", "0", "1"] and board().notes.str.contains("code source").all()

    same = bench(checkpoint=third["run"])
    plugin("shaping.py", "return x", "return x[:, :2]")
    edited = bench(checkpoint=third["run"])
    assert same["metrics"] == third["metrics"] != edited["metrics"]
    notes = [read_record(Path(each["run"])).notes for each in (same, edited)]
    assert notes == [[], [f"trained with code {read_record(Path(third['run'])).code}"]]


def test_code_that_is_still_running_keeps_its_name_until_it_is_reloaded(plugin):
    method = registry.method_class("mine")
    before = method.code()
    plugin("mine/helpers.py", "1", "2", restart=False)
    assert method.code() == before
    importlib.reload(sys.modules["mine.helpers"])
    assert method.code() != before


def test_a_class_without_a_file_is_named_by_all_that_it_uses():
    def named(source):
        names = {"__name__": "__main__"}
        exec(source, names)
        return source_digest(names["Mine"])

    source = "SCALE = 2\nOTHER = 5\ndef helper(x): return x * SCALE\nclass Mine:\n def loss(self, x): return helper(x)"
    assert named(source) == named("\n\n" + source.replace("OTHER = 5", "OTHER = 6"))
    edits = [("SCALE = 2", "SCALE = 3"), ("x * SCALE", "x + SCALE"), ("return helper(x)", "return -helper(x)")]
    assert len({named(source), *(named(source.replace(*edit)) for edit in edits)}) == 4
    for line in (
        "import argparse; SCALE = argparse.Namespace(margin=0.2)",
        "import torch; SCALE = torch.nn.CrossEntropyLoss(label_smoothing=0.2)",
        "def SCALE(*, margin=0.2): pass",
    ):
        lines = (line, line, line.replace("0.2", "0.3"))
        first, again, edited = (named(source.replace("SCALE = 2", each)) for each in lines)
        assert first == again != edited


def test_mining_is_blind_to_test_time_options(town):
    options = tiny("sample4geo", hard_negatives=True, max_steps=8)
    runs = [
        cvgl.bench("sample4geo", "custom", root=town, tasks="d2s", out=f"runs{turns}", test_rotations=turns, **options)
        for turns in (1, 4)
    ]
    torch.testing.assert_close(*(cvgl.load_model(each[0]["run"]).state_dict() for each in runs), atol=0, rtol=0)


def test_only_network_and_training_options_train_again(town, monkeypatch):
    def bench(**changes):
        return cvgl.bench("sample4geo", "custom", root=town, tasks="d2s", **tiny("sample4geo") | changes)[0]

    first = bench()
    forbid(monkeypatch, "cvgl.experiments.run.fit")
    assert bench(micro_batch=2, grad_checkpointing=True, compile=True) == first
    others = [bench(test_rotations=4), bench(test_size=96), bench(rerank="query-expansion")]
    assert all(other["run"] == first["run"] and other["metrics"] != first["metrics"] for other in others)
    shown = set(board()[["test_time", "input_px", "rerank"]].itertuples(index=False, name=None))
    assert shown == {("none", "64", ""), ("4 turns", "64", ""), ("none", "96", ""), ("none", "64", "query-expansion")}

    wider = create_model("Wider", __base__=Sample4Geo.recipe_class(), brand_new=(float, 0.5))
    monkeypatch.setattr(Sample4Geo, "recipe_class", classmethod(lambda cls: wider))
    assert bench() == first
    with pytest.raises(pytest.fail.Exception):
        bench(brand_new=0.6)


@pytest.mark.parametrize("how", ["backbone_weights", "checkpoint_path"])
def test_a_local_backbone_counts_by_its_contents(town, how):
    def bench(name):
        given = {how: name} if how == "backbone_weights" else {"backbone_args": {how: name}}
        return cvgl.bench("zeroshot", "custom", root=town, tasks="d2s", **tiny("zeroshot", **given))[0]

    found = []
    for seed in range(2):
        torch.manual_seed(seed)
        net = timm.create_model("test_resnet", num_classes=0 if how == "checkpoint_path" else 1000)
        torch.save(net.state_dict(), "net.pth")
        found.append(bench("net.pth"))
    assert found[0]["run"] != found[1]["run"] and found[0]["metrics"] != found[1]["metrics"]
    assert bench(str(Path("net.pth").rename("moved.pth"))) == found[1]
    assert torch.equal(cvgl.load_model(found[1]["run"], "cpu").backbone.net.conv1[0].weight, net.conv1[0].weight)


@pytest.mark.parametrize(("method", "image"), [("zeroshot", "drone/18/0.png"), ("sample4geo", "tiles/0.png")])
def test_an_image_edited_during_a_run_spoils_nothing(town, tmp_path, monkeypatch, cold_cache, method, image):
    root, make = shutil.copytree(town, tmp_path / "copy"), run._model
    with monkeypatch.context() as patch, pytest.raises(UsageError, match=f"{image} changed while"):
        patch.setattr(run, "_model", lambda *given: fabricate.write_image(root / image, 99) or make(*given))
        cvgl.bench(method, "custom", root=root, **tiny(method))
    shutil.copy(town / image, root / image)
    after = cvgl.bench(method, "custom", root=root, **tiny(method))[0]
    monkeypatch.setenv("CVGL_CACHE_GB", "0")
    assert after["metrics"] == cvgl.bench(method, "custom", root=town, out="clean", **tiny(method))[0]["metrics"]


def test_each_files_hash_is_looked_up_once(town, monkeypatch):
    looked_up, look_up = [], hashes._look_up
    monkeypatch.setattr(hashes, "_look_up", lambda paths: looked_up.extend(paths) or look_up(paths))
    cvgl.bench("uniabg", "custom", root=town, **tiny("uniabg", rounds=1, stage1_lr=[], validations=1))
    assert sorted(looked_up) == sorted(map(str, town.rglob("*.png")))


def test_merged_folders_neither_mix_nor_drop(cli, town):
    def bench(out, **changes):
        return cvgl.bench("sample4geo", "custom", root=town, out=out, tasks="d2s", **changes)[0]

    full, half = (bench(name, precision=name, **tiny("sample4geo", max_steps=1)) for name in ("fp32", "bf16"))
    for source in (full, half):
        bench("tested", checkpoint=source["run"], precision="fp32")
    again = read_record(full["run"])
    again.created, again.results[0].metrics["R@1"] = "2000-01-01", 12.34
    again.save(Path("elsewhere/run"))
    cli("leaderboard", "fp32", "bf16", "tested", "elsewhere", "--output", "runs/leaderboard.csv")
    assert len(board()) == len(set(board().notes)) == 4 and (board().seeds == "0").all()
    assert board().notes.str.contains("seed 0 is left out (R@1 12.34)", regex=False).sum() == 1


def test_identical_tiles_under_different_places_are_reported(cli, town, tmp_path):
    root = shutil.copytree(town, tmp_path / "copy")
    shutil.copy(root / "tiles/18.png", root / "tiles/25.png")
    (problem,) = cli("data", "check", "--dataset", "custom", "--root", root, "--json").json["problems"]
    assert "18.png = " in problem and "25.png" in problem
    assert cvgl.bench("zeroshot", "custom", root=root, **tiny("zeroshot"))[0]["flaws"] == [problem]
    assert board().notes.tolist() == ["identical gallery images"]


def test_each_task_has_its_own_speed(town, tmp_path, cold_cache, monkeypatch):
    root, load = fabricate.university1652(tmp_path / "U"), embedding.load_input
    assert cvgl.bench("zeroshot", "custom", root=town, **tiny("zeroshot"))[1]["images_per_s"] is None

    def slow_for_streets(model, path, view, perturbation):
        embedding.time.sleep(0.2 * (view == "street"))
        return load(model, path, view, perturbation)

    monkeypatch.setattr(embedding, "load_input", slow_for_streets)
    _, streets = cvgl.bench("zeroshot", "university1652", root=root, tasks="d2s,g2s", **tiny("zeroshot"))
    assert streets["images_per_s"] <= 5


def test_a_datasets_undeclared_columns_count(town):
    data = registry.dataset_class("custom")(town).load()
    plain = data.identified().tasks[0].fingerprint()
    data.tasks[0].queries = data.tasks[0].queries.assign(heading_deg=1.0)
    assert data.identified().tasks[0].fingerprint() != plain


def steps(cli, text, *flags):
    Path("suite.yaml").write_text(text)
    return cli("bench", "--suite", "suite.yaml", "--dry-run", *flags)


def test_a_later_epochs_lifts_a_suites_max_steps(cli):
    entry = "defaults: {method: mfaf, dataset: demo-town, set: {max_steps: 5}}\nruns: [%s]"
    for found in (
        steps(cli, entry % "{}", "--set", "epochs=2", "--json"),
        steps(cli, entry % "{set: {epochs: 2}}", "--json"),
    ):
        assert found.json[0]["options"] == {"max_steps": None, "epochs": 2}


@pytest.mark.parametrize("name", ["007", "2024_05_31", "2024-05-31", "2024-13-45", "1.10", "1e3", "0x1F", "12"])
def test_a_root_is_read_as_it_is_written(cli, town, name):
    shutil.copytree(town, name)
    assert steps(cli, f"runs: [{{method: zeroshot, dataset: custom, root: {name}}}]", "--json").json[0]["root"] == name


def test_pretrain_on_and_train_on_chain_and_leave_the_split_behind(cli, town, tmp_path):
    fabricate.university1652(tmp_path / "data/university1652")
    fabricate.denseuav(tmp_path / "data/denseuav")
    entry = {"method": "sample4geo", "dataset": "custom", "root": str(town), "split": "val", "set": tiny("sample4geo")}
    Path("suite.yaml").write_text(
        json.dumps({"runs": [entry | {"pretrain_on": "denseuav", "train_on": "university1652"}]})
    )
    result = cli("bench", "--suite", "suite.yaml", "--json").json[0]
    assert read_record(result["run"]).trained_on == ["denseuav", "university1652"]
    assert set(pd.read_csv("runs/leaderboard.csv").split) == {"val"}
