"""Files of every released format version open. Add a folder for a new version; never rewrite an old one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fabricate import GOLDENS, forbid

import cvgl
from cvgl.evaluation.predictions import Predictions
from cvgl.experiments.records import read_record
from cvgl.metrics.summary import summarize


@pytest.mark.parametrize("folder", sorted((GOLDENS / "formats").glob("[0-9]")), ids=lambda folder: folder.name)
def test_a_released_run_opens(cli, folder):
    (result,) = read_record(folder).results
    assert summarize(Predictions.load(folder / result.predictions).outcomes) == pytest.approx(result.metrics)
    shutil.copytree(folder, "runs/old")
    cli("leaderboard", "--output", "board.csv")
    assert pd.read_csv("board.csv").AP[0] == pytest.approx(result.metrics["AP"], abs=1e-3)

    model, probe = cvgl.load_model(folder, "cpu"), np.load(folder / "probe.npz")
    model.precision = "fp32"
    np.testing.assert_allclose(model.embed(probe["image"]), probe["vector"], atol=1e-4)


NETWORK = {"backbone": "test_convnext", "pretrained": False, "image_size": 64, "backbone_levels": 1}
NETWORK |= {"root": "town", "precision": "fp32"}
TRAINED = NETWORK | {"batch_size": 4, "max_steps": 3}


@pytest.fixture
def released():
    """The runs that 0.1.0 made on the town beside them: trained, untrained, and a --checkpoint of the first."""
    shutil.unpack_archive(GOLDENS / "formats/1-study.zip")
    records = {path.parent: read_record(path) for path in Path("runs").glob("*/record.json")}
    kinds = {"checkpoint" if record.source_weights else record.method: run for run, record in records.items()}
    return kinds, {run: [result.metrics for result in record.results] for run, record in records.items()}


def test_format_1_passes_through_every_command(cli, released):
    runs, metrics = released
    cli("leaderboard", "--output", "board.csv")
    assert sorted(pd.read_csv("board.csv").AP) == pytest.approx(
        sorted(each["AP"] for run in metrics.values() for each in run), abs=1e-3
    )
    difference = cli("compare", runs["zeroshot"], runs["sample4geo"], "--metric", "AP", "--json").json[0]["difference"]
    assert difference == pytest.approx(metrics[runs["sample4geo"]][0]["AP"] - metrics[runs["zeroshot"]][0]["AP"])
    assert "data:image/png" in Path(cli("report", runs["zeroshot"]).out.strip()).read_text()
    again = cvgl.bench("sample4geo", "custom", root="town", checkpoint=runs["sample4geo"], out="new", precision="fp32")
    assert again[0]["metrics"] == pytest.approx(metrics[runs["sample4geo"]][0])


def test_the_same_command_reuses_a_run_of_format_1(released, monkeypatch):
    runs, metrics = released
    weights = runs["sample4geo"] / "model.safetensors"
    before = weights.read_bytes()
    jobs = {
        "sample4geo": ("sample4geo", TRAINED),
        "zeroshot": ("zeroshot", NETWORK),
        "checkpoint": ("sample4geo", {"root": "town", "precision": "fp32", "checkpoint": weights, "test_rotations": 2}),
    }
    with monkeypatch.context() as patch:
        forbid(patch, "cvgl.experiments.run._model")
        for name, (method, options) in jobs.items():
            results = cvgl.bench(method, "custom", **options)
            assert [(Path(r["run"]), r["metrics"]) for r in results] == [(runs[name], m) for m in metrics[runs[name]]]
    assert weights.read_bytes() == before

    cvgl.bench("sample4geo", "custom", seed=1, **TRAINED)
    assert "0 1" in set(pd.read_csv("runs/leaderboard.csv", dtype=str).seeds)


@pytest.mark.parametrize("changes", [{"lr": 0.002}, {"precision": "bf16"}, {"seed": 1}])
def test_another_command_does_not(released, changes):
    assert Path(cvgl.bench("sample4geo", "custom", **TRAINED | changes)[0]["run"]) not in released[1]


def test_a_method_whose_revision_has_risen_does_not(released, monkeypatch):
    monkeypatch.setattr(cvgl.registry.method_class("sample4geo"), "revision", 2)
    assert Path(cvgl.bench("sample4geo", "custom", **TRAINED)[0]["run"]) not in released[1]
    assert pd.read_csv("runs/leaderboard.csv").notes.str.contains("code revision 2").sum() == 2


def test_a_result_that_rounding_may_have_ranked_is_scored_again(released, capsys):
    runs, metrics = released
    record = json.loads((runs["zeroshot"] / "record.json").read_text())
    stored = runs["zeroshot"] / record["results"][0]["predictions"]
    collapsed = Predictions.load(stored)
    collapsed.details["top"][:] = 0
    collapsed.save(stored)
    record["results"][0]["metrics"]["R@1"] = 99
    (runs["zeroshot"] / "record.json").write_text(json.dumps(record))
    assert cvgl.bench("zeroshot", "custom", **NETWORK)[0]["metrics"] == pytest.approx(metrics[runs["zeroshot"]][0])
    assert "Scoring d2s again" in capsys.readouterr().err


def test_shifts_of_format_1_keep_their_own_meaning(released):
    path = released[0]["zeroshot"] / "record.json"
    path.write_text(path.read_text().replace('"perturbation": null', '"perturbation": "black-pad:10"'))
    cvgl.bench("zeroshot", "custom", perturb="black-pad:10", **NETWORK)
    assert {result.perturbation for result in read_record(path).results} == {"black-pad:10", "black-pad-file:10"}
