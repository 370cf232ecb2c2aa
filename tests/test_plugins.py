import json
import os
import subprocess
import sys

import pytest

from cvgl import UsageError, registry

PYPROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "colours"
version = "1"
entry-points."cvgl.methods".mean-colour = "colours:MeanColour"
entry-points."cvgl.datasets".swatches = "colours:Swatches"
"""
MODULE = """
import pandas as pd
import torch.nn.functional as F
from cvgl.datasets.base import Data, Dataset, Task
from cvgl.models.retrieval import RetrievalMethod, RetrievalRecipe

class Recipe(RetrievalRecipe):
    cells: int = 1

class MeanColour(RetrievalMethod):
    recipe: Recipe
    presets = {"paper": {"image_size": 16}}

    def build(self):
        pass

    def forward(self, images):
        cells = F.adaptive_avg_pool2d(images, self.recipe.cells)
        return F.normalize((cells - cells.mean((2, 3), keepdim=True)).flatten(1))

class Swatches(Dataset):
    def read(self):
        def table(pattern, view):
            paths = [str(self.root / pattern.format(n)) for n in range(9)]
            return pd.DataFrame({"path": paths, "view": view, "place": list("abcdefghi")})

        return Data(pd.DataFrame(), [Task("d2s", table("drone/{}/0.png", "drone"), table("tiles/{}.png", "satellite"))])
"""


def test_another_package_adds_a_method_and_a_dataset(town, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/pyproject.toml").write_text(PYPROJECT)
    (tmp_path / "source/colours.py").write_text(MODULE)
    install = ["install", "-q", "--no-index", "--no-deps", "--no-build-isolation", "--target", "site", "./source"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)

    def cvgl(*arguments):
        return subprocess.check_output(
            [sys.executable, "-m", "cvgl", *arguments], env=os.environ | {"PYTHONPATH": "site"}, text=True
        )

    assert "mean-colour" in cvgl("list")
    (result,) = json.loads(
        cvgl("bench", "--method", "Mean_Colour", "--dataset", "swatches", "--root", town, "--set", "cells=4", "--json")
    )
    assert (result["method"], result["dataset"], result["metrics"]["R@1"]) == ("mean-colour", "swatches", 100)


def test_a_name_that_two_packages_claim_is_refused(monkeypatch):
    rival = registry.EntryPoint("MFAF", "rival:Model", "cvgl.methods")
    known = [*registry.entries("method"), rival]
    monkeypatch.setattr(registry, "entries", lambda group: known)
    with pytest.raises(UsageError, match="rival:Model"):
        registry.method_class("mfaf")
