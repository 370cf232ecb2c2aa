"""Files of every released format version open. Add a folder for a new version; never rewrite an old one."""

import shutil

import numpy as np
import pandas as pd
import pytest
from fabricate import GOLDENS

import cvgl
from cvgl.evaluation.predictions import Predictions
from cvgl.metrics.summary import summarize
from cvgl.records import read_record


@pytest.mark.parametrize("folder", sorted((GOLDENS / "formats").iterdir()), ids=lambda folder: folder.name)
def test_a_released_run_opens(cli, folder):
    (result,) = read_record(folder).results
    assert summarize(Predictions.load(folder / result.predictions).outcomes) == result.metrics
    shutil.copytree(folder, "runs/old")
    cli("leaderboard", "--output", "board.csv")
    assert pd.read_csv("board.csv").AP[0] == pytest.approx(result.metrics["AP"], abs=1e-3)

    model, probe = cvgl.load_model(folder, "cpu"), np.load(folder / "probe.npz")
    model.precision = "fp32"
    np.testing.assert_allclose(model.embed(probe["image"]), probe["vector"], atol=1e-4)
