import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import fabricate
import numpy as np
import pandas as pd
import pytest
from fabricate import forbid, tiny

import cvgl
from cvgl import UsageError
from cvgl.datasets.yutu2 import YuTu2
from cvgl.evaluation.tiles import TileLocalizer, cut_tile
from cvgl.experiments.records import read_record


def test_sues200_gives_the_papers_table_with_one_model_per_height(cli, tmp_path):
    command = [
        "bench",
        "--method",
        "mfaf",
        "--dataset",
        "sues200",
        "--root",
        fabricate.sues200(tmp_path / "S"),
    ]
    results = cli(*command, "--json", **tiny("mfaf", max_steps=1)).json
    assert [(r["task"], r["subset"]) for r in results] == [
        (t, f"{h}m") for t in ("d2s", "s2d") for h in (150, 200, 250, 300)
    ]
    assert all(read_record(r["run"]).trained_on == [f"sues200/{r['subset']}"] and not r["complete"] for r in results)
    assert len(list(Path("runs").glob("*/model.safetensors"))) == 4 and "SDM@1" not in results[0]["metrics"]

    table = cli(*command, **tiny("mfaf", max_steps=1, joint_training=True)).out
    assert "INCOMPLETE DATA" in table and "s2d 300m" in table
    board = pd.read_csv("runs/leaderboard.csv")
    assert len(board) == 16 and (board.trained_on == "sues200/joint").sum() == 8


@pytest.mark.parametrize("dataset", ["university1652", "denseuav"])
def test_the_other_layouts_run(tmp_path, dataset):
    results = cvgl.bench("mfaf", dataset, root=getattr(fabricate, dataset)(tmp_path / "set"), **tiny("mfaf"))
    assert [result["task"] for result in results] == ["d2s", "s2d"]
    assert ("SDM@1" in results[0]["metrics"]) == (dataset == "denseuav")


def test_bench_scores_what_embed_and_score_give(town):
    table = pd.read_csv(town / "manifest.csv").query("split == 'test'")
    drones, tiles = (table[table.view == view] for view in ("drone", "satellite"))
    for protocol in ("full", "no-distractors"):
        result = cvgl.bench("zeroshot", "custom", root=town, protocol=protocol, **tiny("zeroshot"))[0]
        vectors = [
            cvgl.load_model(result["run"]).embed([town / path for path in side.path]) for side in (drones, tiles)
        ]
        lonlat = [side[["lon", "lat"]] for side in (drones, tiles)]
        assert result["metrics"] == pytest.approx(
            cvgl.score(*vectors, drones.place, tiles.place, *lonlat, protocol=protocol)
        )


def test_a_finished_run_is_reused_and_new_conditions_do_not_retrain(town, monkeypatch):
    def bench(**conditions):
        return cvgl.bench("sample4geo", "custom", root=town, **tiny("sample4geo"), **conditions)

    first = bench()
    forbid(monkeypatch, "cvgl.experiments.run.fit")
    others = [bench(protocol="no-distractors"), bench(split="val"), bench(perturb="occlusion:0.7")]
    assert others[2][0]["metrics"] != first[0]["metrics"]
    forbid(monkeypatch, "cvgl.experiments.run.restore")
    assert bench() == first
    board = pd.read_csv("runs/leaderboard.csv")
    assert len(board) == 8 and (board["rank"] == 1).all()  # none is ranked against another


def test_a_changed_recipe_seed_or_dataset_never_reuses_a_result(town, tmp_path):
    root = shutil.copytree(town, tmp_path / "copy")

    def bench(**changes):
        result = cvgl.bench("sample4geo", "custom", root=root, **tiny("sample4geo", max_steps=1, **changes))[0]
        return result["run"], result["data_fingerprint"]

    seen = [bench(), bench(lr=2e-3), bench(seed=1)]
    for n, path in enumerate(("drone/0/0.png", "drone/18/0.png")):
        fabricate.write_image(root / path, 99 + n)
        seen.append(bench())
    (root / "manifest.csv").write_text(
        (root / "manifest.csv").read_text().replace("0.png,drone,train,000", "0.png,drone,train,001")
    )
    assert len({*seen, bench()}) == 6


def test_a_leak_is_refused_in_ones_own_split_and_marked_in_an_official_one(town, tmp_path):
    root = shutil.copytree(town, tmp_path / "copy")
    shutil.copy(root / "drone/0/0.png", root / "drone/18/0.png")
    with pytest.raises(UsageError, match="identical to training images"):
        cvgl.bench("sample4geo", "custom", root=root, **tiny("sample4geo"))
    root = fabricate.university1652(tmp_path / "U")
    shutil.copy(root / "train/drone/0839/image-01.jpeg", root / "test/query_drone/0001")
    cvgl.bench("sample4geo", "university1652", root=root, **tiny("sample4geo"))
    assert pd.read_csv("runs/leaderboard.csv").notes.str.contains("seen in training").all()


@pytest.mark.parametrize("method", ["zeroshot", "sample4geo"])
def test_a_retrieval_method_is_scored_in_metres_on_rover_data(traverse, method, monkeypatch):
    """Whatever the network, each answer is a tile's centre, and the score is the distance from there."""
    answers, localize = [], TileLocalizer.__call__
    monkeypatch.setattr(TileLocalizer, "__call__", lambda *given: answers.append(localize(*given)) or answers[-1])
    results = cvgl.bench(
        method,
        "yutu2",
        root=traverse,
        search_radius=12.5,
        **tiny(method, **{"batch_size": 2} if method != "zeroshot" else {}),
    )
    assert [result["subset"] for result in results] == [None, "panorama"]
    truth_m = YuTu2(traverse).load().tasks[0].queries[["x_m", "y_m"]].to_numpy()
    found_m = np.array([fix.position_m for fix in answers[: len(truth_m)]])
    assert results[0]["metrics"]["mean_m"] == pytest.approx(np.linalg.norm(found_m - truth_m, axis=1).mean())
    assert np.isclose(found_m / 2.1, (found_m / 2.1).round(), atol=0.01).mean() > 0.5  # the rest lie on the edge
    assert results[0]["unplaced"] == 0 and "R@1" not in results[0]["metrics"]


def test_tile_retrieval_finds_a_tile_shown_as_the_frame(traverse):
    row = YuTu2(traverse, search_radius=12.5).load().train.iloc[0]
    frame, map = row.frame(), row["map"]()
    centre_m = (row[["x_m", "y_m"]].to_numpy(float) / 2.1).round() * 2.1
    frame.image = cut_tile(map, centre_m, 64)
    model = cvgl.create_model("zeroshot", backbone="resnet18.a1_in1k", image_size=64)
    assert TileLocalizer(model)([frame], map).position_m == pytest.approx(centre_m, abs=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"imagesize": 64}, "Did you mean 'image_size'"),
        ({"lr": "fast"}, "lr: Input should be a valid number"),
        ({"batch_size": 1}, "at least 2 pairs"),
        ({"batch_size": 13}, "there are 12"),
        ({"backbone": "resnet19"}, "nearest are"),
        ({"lr": 1e30, "clip_value": None, "optimizer": "sgd"}, "info_nce loss is not finite at step"),
        ({"backbone": "test_convnext", "image_size": 16}, "another image_size"),
        ({"tasks": "d2x"}, "Did you mean 'd2s'"),
    ],
)
def test_mistakes_exit_with_their_cause(cli, town, options, cause):
    command = ["bench", "--method", "sample4geo", "--dataset", "custom", "--root", town]
    assert cause in cli(*command, status=2, **tiny("sample4geo", **options)).err
    assert not list(Path("runs").rglob("record.json"))


def test_an_oversized_search_grid_is_refused():
    with pytest.raises(UsageError, match="2048"):
        cvgl.bench("bev-ncc", "demo-moon", grid_size=100_000)


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["leaderboard", "--published"]])
def test_light_commands_import_nothing_heavy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cvgl", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "pandas", "numpy"}


def test_a_suite_outlives_a_failure_and_resumes(cli, town, tmp_path, monkeypatch):
    shutil.copytree(town, tmp_path / "study/town")
    options = json.dumps(tiny("sample4geo", batch_size=[99, 4], lr="LR")).replace('"LR"', "1e-4")
    lines = ["dataset: custom", "root: .\\town", "seed: [0, 1]", f"set: {options}"]
    text = "\ufeffruns:\r\n  - method: sample4geo\r\n" + "".join(f"    {line}\r\n" for line in lines)
    (tmp_path / "study/suite.yaml").write_bytes(text.encode())
    command = ["bench", "--suite", "study/suite.yaml"]
    assert len(cli(*command, "--dry-run", status=2).out.splitlines()) == 4 and not Path("runs").exists()
    done = cli(*command, "--json", status=2)
    assert len(done.json) == 4 and "2 of 4 jobs failed" in done.err
    assert pd.read_csv("runs/leaderboard.csv").seeds.tolist() == ["0 1", "0 1"]
    forbid(monkeypatch, "cvgl.experiments.run.fit")
    assert cli(*command, "--json", batch_size=4).json == done.json


def test_a_suite_trains_on_one_dataset_to_test_on_another(cli, town, tmp_path):
    fabricate.university1652(tmp_path / "data/university1652")
    run = {
        "method": "sample4geo",
        "dataset": "custom",
        "root": str(town),
        "train_on": "university1652",
        "set": tiny("sample4geo"),
    }
    Path("suite.yaml").write_text(json.dumps({"runs": [run]}))
    result = cli("bench", "--suite", "suite.yaml", "--json").json[0]
    assert result["dataset"] == "custom" and read_record(result["run"]).trained_on == ["university1652"]

    cli("bench", "--suite", "suite.yaml", "--seed", 1)
    cvgl.bench("sample4geo", "custom", root=town, **tiny("sample4geo"))
    board = pd.read_csv("runs/leaderboard.csv", dtype=str).query("dataset == 'custom' and task == 'd2s'").fillna("")
    assert board[["transfer", "seeds", "rank"]].to_numpy().tolist() == [["", "0", "1"], ["university1652", "0 1", "1"]]


def test_a_result_stops_being_incomplete_once_its_data_is_whole(town, tmp_path):
    root = shutil.copytree(town, tmp_path / "copy")
    whole = (root / "manifest.csv").read_text()
    for text in (whole.replace("tiles/18.png,satellite,test,018,45.018,7.5\n", ""), whole):
        (root / "manifest.csv").write_text(text)
        cvgl.bench("sample4geo", "custom", root=root, tasks="d2s", **tiny("sample4geo"))
    assert sorted(pd.read_csv("runs/leaderboard.csv").complete) == [False, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            f"runs: [{{method: mfaf, seed: {list(range(999))}, set: {{epochs: {list(range(1, 999))}}}}}]",
            "over the limit",
        ),
        ("runs: [{method: mfaf, dataset: custom, seeds: [1]}]", "Did you mean 'seed'"),
        ("runs: [{method: mfaf, method: dac, dataset: custom}]", "duplicate key"),
        ("runs:\n\t- method: mfaf", "not valid YAML"),
        ("", "valid dictionary"),
    ],
    ids=["oversized", "typo", "repeated", "tab", "empty"],
)
def test_a_faulty_suite_is_refused_before_any_work(cli, text, cause):
    Path("suite.yaml").write_text(text)
    assert cause in cli("bench", "--suite", "suite.yaml", status=2).err


def test_wandb_gets_the_recipe_losses_and_results(town, tmp_path):
    pytest.importorskip("wandb")
    command = ["bench", "--method", "dac", "--dataset", "custom", "--root", town, "--wandb", "--json"]
    environment = os.environ | {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DATA_DIR": str(tmp_path),
    }
    output = subprocess.check_output(
        [sys.executable, "-m", "cvgl", *command, *fabricate.assignments(tiny("dac", validations=1))], env=environment
    )
    run = Path(json.loads(output)[0]["run"])
    logged = next(run.glob("wandb/offline-run-*/*.wandb")).read_bytes()
    assert all(word in logged for word in (b"test_resnet", b"info_nce", b"d2s/R@1", b"val/R@1"))
    assert "R@1" in next(run.rglob("results*.table.json")).read_text()
