"""Choosing a device, and keeping tensors on it."""

import gc
import json
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from fabricate import REPOSITORY, tiny
from fabricate_field import uav_visloc
from on_fake_gpu import BUGS

import cvgl
from cvgl import registry
from cvgl.datasets.custom import Custom
from cvgl.experiments import run
from cvgl.training import fit
from cvgl.utils import hardware


def test_every_method_trains_and_is_scored_on_a_stand_in_gpu_and_planted_bugs_are_caught(town, traverse, cold_cache):
    drone = {"dataset": "custom", "root": str(town)}
    rover = {"dataset": "yutu2", "root": str(traverse), "search_radius": 12.5}
    short = {"max_steps": 1, "rounds": 1, "stage1_lr": [1e-4], "adversarial_from": 0, "tile_steps": 1}
    jobs = {}
    for entry in registry.entries("method"):
        fields = entry.load().recipe_class().model_fields
        options = tiny(entry.name, **{key: short[key] for key in short.keys() & fields})
        jobs[entry.name] = {"method": entry.name, **(rover if entry.load().needs else drone), **options}
    flight = {"dataset": "uav-visloc", "root": str(uav_visloc(Path("flights"))), "subsets": "07"}
    jobs["align"] |= flight | {"backbone": "test_vit", "keypoints": False}
    jobs["in parts"] = jobs["fsra"] | {"backbone": "test_vit", "micro_batch": 3, "keep_best": True, "seed": 1}
    jobs["warg, quick"] = jobs["warg"] | {"preset": "quick"}
    jobs["tiles"] = jobs["zeroshot"] | rover
    methods = list(jobs)
    jobs |= {bug: jobs["zeroshot"] | {"seed": 1 + n} for n, bug in enumerate(BUGS)}
    subprocess.run([sys.executable, REPOSITORY / "tests/on_fake_gpu.py", json.dumps(jobs)], check=True)
    outcomes = json.loads(Path("outcomes.json").read_text())
    for name in methods:
        assert isinstance(outcomes[name], dict) and outcomes[name]["hardware"] == "fakegpu", outcomes[name]
    mixed, converted = (outcomes[bug] for bug in BUGS)
    assert "on the same device" in mixed and "to numpy" in converted


def test_a_run_says_where_and_how_it_computes(cli, town):
    command = ["bench", "--method", "zeroshot", "--dataset", "custom", "--root", town, "--precision", "fp32"]
    assert "threads, in fp32." in cli(*command, "--device", "cpu", **tiny("zeroshot")).err
    assert "takes a GPU's index" in cli(*command, "--device", "gpu", status=2).err
    assert "cuda" in cli(*command, "--device", "99", status=2).err
    assert not os.environ.get(hardware.DEVICE_SETTING)


@pytest.mark.parametrize(("built_for", "cause"), [(None, "built without CUDA"), ("13.0", "driver supports CUDA 13.0")])
def test_a_gpu_that_torch_cannot_use_is_named(monkeypatch, tmp_path, capsys, built_for, cause):
    (tmp_path / "0000:01:00.0").mkdir()
    monkeypatch.setattr(hardware, "NVIDIA_GPUS", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    hardware._warn_of_idle_gpu.cache_clear()
    assert hardware.default_device().type == "cpu" and cause in capsys.readouterr().err


def test_fp32_is_not_tf32_in_either_pass(town):
    model, allowed = cvgl.create_model("sample4geo", **tiny("sample4geo", max_steps=1, micro_batch=None)), []
    model.precision = "fp32"
    layer = model.backbone.net.layer1
    layer.register_forward_hook(lambda *_: allowed.append(torch.backends.cudnn.allow_tf32))
    layer.register_full_backward_hook(lambda *_: allowed.append(torch.backends.cudnn.allow_tf32))
    fit(model, Custom(town).load().train)
    model.embed(town / "tiles/0.png")
    assert allowed == [False] * 3 and torch.backends.cudnn.allow_tf32


def test_an_optimiser_that_cannot_be_fused_still_takes_all_tensors_at_once():
    model = cvgl.create_model("sample4geo", **tiny("sample4geo"))
    model.precision = "fp16"
    assert model.configure_optimizers().defaults["foreach"]


def test_evaluation_shrinks_its_batches_when_memory_runs_out(town):
    model, paths = cvgl.create_model("zeroshot", **tiny("zeroshot")), sorted(town.glob("tiles/*"))
    expected = model.embed(paths)

    def overflow(layer, inputs):
        if len(inputs[0]) > 5:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    model.backbone.net.layer1.register_forward_pre_hook(overflow)
    np.testing.assert_allclose(model.embed(paths), expected, atol=1e-2)


def test_a_suite_frees_each_model_before_the_next(cli, town, monkeypatch):
    made, alive, make = weakref.WeakSet(), [], run._model

    def watched(*given):
        alive.append(len(made))
        made.add(model := make(*given))
        return model

    monkeypatch.setattr(run, "_model", watched)
    gc.disable()
    try:
        command = ["bench", "--method", "dac", "--dataset", "custom", "--root", town, "--seed", 0, "--seed", 1]
        cli(*command, **tiny("dac", max_steps=1))
    finally:
        gc.enable()
    assert alive == [0, 0]
