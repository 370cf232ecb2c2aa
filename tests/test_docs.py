"""The manual's commands and snippets run, on small data and with small networks.

In `bash` blocks every line runs. `sh` blocks install or need a cluster: their cvgl commands get a dry run.
A block that opens with `# file: NAME` is saved under that name.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import fabricate
import fabricate_field
import numpy as np
import pytest
import timm
import torch
from fabricate import GOLDENS, REPOSITORY, tiny
from PIL import Image
from test_weights import released_dac, released_sample4geo

from cvgl import registry
from cvgl.models.base import Method

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]


@pytest.fixture(scope="module")
def users_files(tmp_path_factory, town, traverse):
    home = tmp_path_factory.mktemp("user")
    for name in ("university1652", "sues200", "denseuav"):
        getattr(fabricate, name)(home / "data" / name)
    fabricate_field.vigor(home / "data/vigor")
    fabricate.lusnar_tree(home / "data/lusnar", {1: 2, 7: 1, 8: 1})
    fabricate.lusnar_tree(home / "data/south", {10: 1}, pose_file="left_camera_poses.txt")
    shutil.copytree(traverse, home / "data/yutu2")
    shutil.copytree(town, home / "flights")
    shutil.copy(GOLDENS / "retrieval/geo_d2s.npz", home / "features.npz")
    (home / "photos").mkdir()
    for name in ("a.jpg", "b.jpg", "rover.png", "photos/DJI_0001.JPG"):
        Image.open(traverse / "map.tif").crop((60, 60, 220, 180)).save(home / name)
    shutil.copy(traverse / "map.tif", home)
    np.save(home / "depth.npy", np.load(traverse / "1-0.npy"))
    net = timm.create_model("test_convnext", num_classes=0)
    torch.save(released_sample4geo(net), home / "weights_e1_0.9515.pth")
    torch.save(released_dac(net), home / "weights_end.pth")
    return home


@pytest.fixture
def small_presets(monkeypatch):
    preset_options = Method.preset_options.__func__

    def shrunk(cls, preset, dataset=None):
        name, fields = registry.name_of("method", cls), cls.recipe_class().model_fields
        options = preset_options(cls, preset, dataset)
        if name == "align" or name not in (entry.name for entry in registry.entries("method")):
            return options
        small = {"backbone": "test_convnext", "backbone_levels": None, "frozen_groups": 0, "test_rotations": 1}
        small |= {"max_steps": 1, "batch_size": 2, "rings": 1, "rounds": 1, "stage1_lr": [], "map_size": None}
        return options | {key: value for key, value in (tiny(name) | small).items() if key in fields}

    monkeypatch.setattr(Method, "preset_options", classmethod(shrunk))


def words(line):
    """As a shell would split and expand it. Of several runs that match, the first stands in."""
    return [str(min(Path().glob(word))) if "*" in word else word for word in shlex.split(line, comments=True)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.usefixtures("small_presets")
def test_page(page, cli, users_files, tmp_path, monkeypatch):
    text, names = page.read_text(), {}
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for target in re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```", "", text)):
        assert (page.parent / target).exists(), target
    shutil.copytree(users_files, tmp_path, dirs_exist_ok=True)
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        lines = block.replace("\\\n", "").splitlines()
        if file := re.match(r"# file: (\S+)", block):
            Path(file[1]).write_text(block)
        if language == "python":
            exec(block, names)
        elif language == "bash":
            for line in lines:
                program, *arguments = words(line)
                assert program == "cvgl", line
                cli(*arguments)
        elif language == "sh":
            subprocess.run(["bash", "-n"], input=block, text=True, check=True)
            for command in re.findall(r"cvgl (bench .*)", "\n".join(lines)):
                cli(*words(re.sub(r"--(devices|nodes) \d+", "", command)), "--dry-run")  # the batches are tiny
