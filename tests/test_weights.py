import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from fabricate import tiny

import cvgl
from cvgl import UsageError

SMALL_CONVNEXT = {"backbone": "test_convnext", "image_size": 64}


@pytest.fixture(scope="module")
def trained(town, tmp_path_factory):
    results = cvgl.bench("mfaf", "custom", root=town, out=tmp_path_factory.mktemp("runs"), **tiny("mfaf"))
    return Path(results[0]["run"]) / "model.safetensors", results


def test_a_saved_model_scores_the_same_in_a_new_offline_process(trained, town, cold_cache, monkeypatch):
    path, results = trained
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [
        "bench",
        "--method",
        "mfaf",
        "--dataset",
        "custom",
        "--root",
        town,
        "--checkpoint",
        path,
        "--json",
    ]
    again = json.loads(subprocess.check_output([sys.executable, "-m", "cvgl", *command]))
    assert [result["metrics"] for result in again] == [result["metrics"] for result in results]


def test_init_starts_from_the_weights_and_says_so(trained, town):
    result = cvgl.bench("mfaf", "custom", root=town, init=trained[0], max_steps=1, backbone_lr=0)[0]
    first, tuned = cvgl.load_model(trained[0]), cvgl.load_model(result["run"])
    assert all(map(torch.equal, first.backbone.parameters(), tuned.backbone.parameters()))
    assert not torch.equal(first.heads[0].embed[0].weight, tuned.heads[0].embed[0].weight)
    assert json.loads((Path(result["run"]) / "record.json").read_text())["trained_on"] == ["custom", "custom"]


def test_a_checkpoint_of_another_method_or_shape_is_refused(trained, town):
    with pytest.raises(UsageError, match="holds a mfaf model"):
        cvgl.bench("mccg", "custom", root=town, checkpoint=trained[0])
    with pytest.raises(UsageError, match="cannot change reduction"):
        cvgl.bench("mfaf", "custom", root=town, checkpoint=trained[0], reduction=4)
    with pytest.raises(UsageError, match="size mismatch"):
        cvgl.load_model(trained[0], reduction=4)
    Path("cut.safetensors").write_bytes(trained[0].read_bytes()[:-100])
    with pytest.raises(UsageError, match="damaged"):
        cvgl.load_model("cut.safetensors")


def test_a_pickle_is_never_run(town, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"logit_scale": Touches()}, "weights.pth")
    with pytest.raises(UsageError, match="never runs pickled code"):
        cvgl.bench("sample4geo", "custom", root=town, checkpoint="weights.pth")
    assert not (tmp_path / "ran").exists()


def released_sample4geo(net):
    return {"logit_scale": torch.tensor(2.0)} | {f"model.{key}": value for key, value in net.state_dict().items()}


def released_dac(net, classes=701):
    """The authors' layout, written out layer by layer."""
    width, nn = net.num_features, torch.nn
    layers = {
        "convnext.downsample_layers.0": net.stem,
        "convnext.norm": net.head.norm,
        "convnext.head": nn.Linear(width, 1000),
    }
    state = {
        name: torch.tensor(1.0) for name in ("logit_scale", "logit_scale_blocks", "w_blocks1", "w_blocks2", "w_blocks3")
    }
    for i, stage in enumerate(net.stages):
        if i:
            layers[f"convnext.downsample_layers.{i}"] = stage.downsample
        for j, block in enumerate(stage.blocks):
            parts = {
                "dwconv": block.conv_dw,
                "norm": block.norm,
                "pwconv1": block.mlp.fc1,
                "pwconv2": block.mlp.fc2,
            }
            layers |= {f"convnext.stages.{i}.{j}.{name}": layer for name, layer in parts.items()}
            state[f"model_1.convnext.stages.{i}.{j}.gamma"] = block.gamma.data
    for head in ("classifier1", "classifier_mcb1", "classifier_mcb2"):
        layers[f"{head}.add_block"] = nn.Sequential(nn.Linear(width, 512), nn.BatchNorm1d(512))
        layers[f"{head}.classifier.0"] = nn.Linear(512, classes)
    for gate in ("cw", "hc"):
        layers |= {
            f"tri_layer.{gate}.conv.conv": nn.Conv2d(2, 1, 7, bias=False),
            f"tri_layer.{gate}.conv.bn": nn.BatchNorm2d(1),
        }
    for name in ("proj", "proj_obj"):
        layers[f"{name}.mlp"] = nn.Sequential(
            nn.Conv1d(width, 2 * width, 1, bias=False),
            nn.BatchNorm1d(2 * width),
            nn.ReLU(),
            nn.Conv1d(2 * width, 256, 1, bias=False),
        )
    for name, layer in layers.items():
        state |= layer.state_dict(prefix=f"model_1.{name}.")
    return state


@pytest.mark.parametrize(
    ("method", "layout", "tensors"), [("sample4geo", released_sample4geo, 343), ("dac", released_dac, 402)]
)
def test_released_layouts_fit_the_papers_presets(method, layout, tensors):
    with torch.device("meta"):
        state = layout(timm.create_model("convnext_base", num_classes=0))
        model = cvgl.create_model(method, pretrained=False)
    assert len(state) == tensors  # as in the authors' files
    shapes = [
        {name: x.shape for name, x in each.items()} for each in (model.rename_released(state), model.state_dict())
    ]
    assert shapes[0].keys() == shapes[1].keys()
    assert {name for name in shapes[0] if shapes[0][name] != shapes[1][name]} == {
        n for n in shapes[0] if "classify" in n
    }


def test_every_released_tensor_reaches_its_own_layer():
    state = {name: torch.tensor(n) for n, name in enumerate(released_dac(timm.create_model("test_convnext")))}
    renamed = cvgl.registry.method_class("dac").rename_released(state)
    for ours, theirs in {
        "heads.0.embed.0.weight": "classifier1.add_block.0.weight",
        "heads.1.classify.bias": "classifier_mcb1.classifier.0.bias",
        "heads.2.embed.1.running_var": "classifier_mcb2.add_block.1.running_var",
        "gates.cw.0.weight": "tri_layer.cw.conv.conv.weight",
        "gates.hc.1.bias": "tri_layer.hc.conv.bn.bias",
        "projector.mlp.3.weight": "proj.mlp.3.weight",
    }.items():
        assert renamed[ours] == state[f"model_1.{theirs}"], ours


@pytest.mark.parametrize(
    ("method", "layout"),
    [("sample4geo", released_sample4geo), ("dac", released_dac), ("uniabg", released_dac)],
)
def test_released_weights_give_their_networks_features(town, method, layout):
    net = timm.create_model("test_convnext", num_classes=0, ls_init_value=0.5).eval()
    torch.save(layout(net), "weights.pth")
    result = cvgl.bench(method, "custom", root=town, checkpoint="weights.pth", **SMALL_CONVNEXT)[0]
    model, images = cvgl.load_model(result["run"], "cpu"), torch.rand(2, 3, 64, 64)
    model.precision = "fp32"
    expected = torch.nn.functional.normalize(net((images - model.backbone.mean) / model.backbone.std))
    np.testing.assert_allclose(model(images).detach(), expected.detach(), atol=1e-5)

    torch.save(layout(net) | {"stray": torch.zeros(1)}, "more.pth")
    with pytest.raises(UsageError, match="unmatched: stray"):
        cvgl.bench(method, "custom", root=town, checkpoint="more.pth", **SMALL_CONVNEXT)


def test_weights_are_not_tested_on_their_own_training_images(trained, town, tmp_path):
    root = shutil.copytree(town, tmp_path / "resplit")
    (root / "manifest.csv").write_text((town / "manifest.csv").read_text().replace("train", "test"))
    with pytest.raises(UsageError, match="the weights have seen"):
        cvgl.bench("mfaf", "custom", root=root, checkpoint=trained[0])


@pytest.mark.parametrize("option", [{"triplet_weight": 7}, {"lr": 0.5}, {"epochs": 3}, {"fsa_pooling": "mp"}])
def test_a_checkpoint_cannot_claim_options_that_did_not_make_it(trained, town, option):
    with pytest.raises(UsageError, match=f"cannot change.*{next(iter(option))}"):
        cvgl.bench("mfaf", "custom", root=town, checkpoint=trained[0], **option)


def test_nor_can_a_released_file(town):
    torch.save(released_dac(timm.create_model("test_convnext")), "weights.pth")
    with pytest.raises(UsageError, match="cannot change triplet_weight"):
        cvgl.bench("dac", "custom", root=town, checkpoint="weights.pth", triplet_weight=7, **SMALL_CONVNEXT)


def test_a_checkpoint_takes_inference_and_execution_options(trained, town):
    cvgl.bench("mfaf", "custom", root=town, checkpoint=trained[0], test_size=96, micro_batch=2, batch_size=4)
    (recipe,) = set(pd.read_csv("runs/leaderboard.csv").recipe)
    assert "test_size=96" in recipe and "micro_batch" not in recipe


def test_a_leak_follows_the_weights_even_without_the_training_rows(town, tmp_path):
    root = shutil.copytree(town, tmp_path / "leaky")
    rows = pd.read_csv(root / "manifest.csv", dtype=str).replace({"place": {"000": "018"}})
    rows.to_csv(root / "manifest.csv", index=False)
    source = cvgl.bench("sample4geo", "custom", root=root, **tiny("sample4geo"))[0]
    assert source["leaks"] == ["test places are also training places: 018"]
    for kept in (rows, rows[rows.split == "test"]):
        kept.to_csv(root / "manifest.csv", index=False)
        assert cvgl.bench("sample4geo", "custom", root=root, checkpoint=source["run"])[0]["leaks"] == source["leaks"]
