from pathlib import Path

import fabricate
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from fabricate import RETRIEVAL_METHODS, tiny
from timm.models import VisionTransformer
from torch import nn

import cvgl
from cvgl import UsageError
from cvgl.datasets.custom import Custom
from cvgl.models import MFAF, Sample4Geo
from cvgl.models.mfaf import SOBEL_KERNELS, HighFrequency, LowFrequency
from cvgl.models.parts.augment import PER_VIEW
from cvgl.models.parts.backbone import Backbone, Features
from cvgl.models.parts.depthwise import use_fast_depthwise
from cvgl.models.parts.heads import AxisGates
from cvgl.models.parts.losses import cross_view_triplet
from cvgl.models.parts.samplers import sample_pairs
from cvgl.training import fit


def test_mfaf_trains_a_step_on_the_papers_architecture(town):
    model = cvgl.create_model("mfaf", pretrained=False, image_size=28, batch_size=2, max_steps=1)
    assert round(sum(p.numel() for p in model.backbone.parameters()) / 1e6) == 303
    watched = [
        model.backbone.net.blocks[0].mlp.fc2.weight,
        model.filters["low"][0].weight,
        model.filters["high"][1].gate[2].weight,
    ]
    before = [weight.detach().clone() for weight in watched]
    fit(model, Custom(town).load().train)
    assert not any(torch.equal(old, new.cpu()) for old, new in zip(before, watched, strict=True))
    assert model.embed(town / "tiles/0.png").shape == (1, 1536)


@pytest.mark.parametrize("method", RETRIEVAL_METHODS)
def test_training_learns(town, method):
    """The drone views' colour cast defeats a random network."""
    quick = {
        "optimizer": "adamw",
        "lr": 3e-3,
        "backbone_lr": None,
        "milestones": None,
        "augmentation": "none",
    }
    options = tiny(method, **quick, batch_size=6, image_size=64 if method in ("mfaf", "mccg", "fsra", "lpn") else 32)
    if method == "uniabg":
        options |= {"restart": False, "batch_size": 4}
    data, scores = Custom(town).load(), []
    for learns in (False, True):
        torch.manual_seed(0)
        model = cvgl.create_model(method, **options | {"max_steps": 40})
        if not learns:  # BatchNorm's statistics alone improve a random network, so the control takes its steps too
            model.lr_factor = lambda step, steps: 0
        fit(model, data.train)
        drones, tiles = (data.train[data.train.view == view] for view in ("drone", "satellite"))
        vectors = [model.embed(table.path.tolist()) for table in (drones, tiles)]
        scores.append(cvgl.score(*vectors, drones.place.astype(int), tiles.place.astype(int))["AP"])
    assert scores[0] < 95 and 100 - scores[1] < 0.6 * (100 - scores[0]), scores


@pytest.mark.parametrize("backbone", ["test_convnext", "test_vit", "test_efficientnet", "swin_tiny_patch4_window7_224"])
def test_any_backbone_stands_behind_mfaf(backbone):
    model = MFAF(backbone=backbone, pretrained=False, image_size=64)
    vectors = model(torch.rand(2, 3, 64, 64))
    assert vectors.shape == (2, 1536)
    torch.testing.assert_close(vectors.unflatten(1, (3, 512)).norm(dim=2), torch.full((2, 3), 3**-0.5))


def test_each_mfaf_ablation_is_another_network():
    variants = [
        {},
        {"fsa": False},
        {"edge_gate": "pixel"},
        {"branches": "original"},
        {"branches": ["original", "low"]},
    ]
    variants += [{"fsa_pooling": pooling} for pooling in ("aap", "ap", "mp")]
    outputs = set()
    for options in variants:
        torch.manual_seed(0)
        outputs.add(MFAF(**tiny("mfaf"), **options)(torch.linspace(0, 1, 3 * 64 * 64).view(1, 3, 64, 64)).sum().item())
    assert len(outputs) == len(variants)


def test_mfaf_branches_follow_their_equations():
    x, low, high = torch.randn(2, 32, 9, 9), LowFrequency(32), HighFrequency(32, 16, per_pixel=False)
    nn.init.normal_(low.weight)
    pooled = [F.avg_pool2d(x, k, 1, k // 2) * low.weight[:, n, None, None] for n, k in enumerate((3, 5, 7))]
    torch.testing.assert_close(low(x), sum(pooled))
    windows = F.unfold(x.view(64, 1, 9, 9), 3, padding=1)
    edges = torch.stack([(torch.tensor(k).float().flatten() @ windows).abs().view_as(x) for k in SOBEL_KERNELS])
    torch.testing.assert_close(high(x), high.gate(torch.cat(list(edges), 1).mean((2, 3), keepdim=True)) * edges.mean(0))


def test_axis_gates_equal_gating_the_whole_map():
    x, gates = torch.randn(3, 12, 5, 6), AxisGates().eval()

    def gated(gate, order):
        turned = x.permute(order)
        return (turned * gate(torch.stack([turned.amax(1), turned.mean(1)], 1))).permute(order).mean((2, 3))

    _, cw, hc = gates(Features(x, x.mean((2, 3))))
    torch.testing.assert_close([cw, hc], [gated(gates.cw, (0, 2, 1, 3)), gated(gates.hc, (0, 3, 2, 1))])


def test_lpn_rings_and_fsra_regions():
    ones = torch.ones(1, 1, 16, 16)
    rings = cvgl.create_model("lpn", **tiny("lpn", rings=4)).branches(Features(ones, ones))
    assert [ring.item() for ring in rings] == pytest.approx([1, 48 / 64, 80 / 144, 112 / 256])
    ramp = torch.randperm(256).float().view(1, 1, 16, 16)
    regions = cvgl.create_model("fsra", **tiny("fsra")).branches(Features(ramp, ones))[1:]
    assert [region.item() for region in regions] == [213, 128, 42.5]


def test_the_triplet_loss_equals_a_plain_loop():
    views, places = F.normalize(torch.randn(2, 6, 4), dim=2), torch.tensor([0, 1, 1, 2, 3, 0])
    terms = []
    for anchors, others in (views, views.flip(0)):
        for anchor, place in zip(anchors, places, strict=True):
            distance = (others - anchor).norm(dim=1)
            terms.append((distance[places == place].max() - distance[places != place].min() + 0.3).relu())
    torch.testing.assert_close(cross_view_triplet(*views, places, 0.3), torch.stack(terms).mean())


@pytest.mark.parametrize(("once_per_place", "steps"), [(True, [87]), (False, range(4700, 4732))])
def test_samplers_at_university1652s_size(once_per_place, steps):
    places, is_drone = np.repeat(np.arange(701), 55), np.tile(np.arange(55) > 0, 701)
    plan = sample_pairs(places, is_drone, 8, np.random.default_rng(0), once_per_place)
    assert len(plan) in steps
    assert not is_drone[plan[:, 0]].any() and is_drone[plan[:, 1]].all()
    assert (places[plan[:, 0]] == places[plan[:, 1]]).all()
    assert all(len(set(batch)) == 8 for batch in places[plan[:, 0]])
    assert len(np.unique(plan[:, 1])) == plan[:, 1].size


def test_the_papers_schedules():
    mfaf, sample4geo = (cvgl.create_model(name, **tiny(name)) for name in ("mfaf", "sample4geo"))
    assert [mfaf.lr_factor(87 * epoch, 17_400) for epoch in (0, 79, 80, 120)] == pytest.approx([1, 1, 0.1, 0.01])
    assert [sample4geo.lr_factor(step, 1000) for step in (49, 100, 550)] == pytest.approx([0.5, 1, 0.5])
    assert [group["peak_lr"] for group in mfaf.configure_optimizers().param_groups] == [0.003, 0.01]


@pytest.mark.parametrize("name", [name for name in PER_VIEW if name != "none"])
@pytest.mark.parametrize("satellite", [False, True])
def test_augmentations_treat_each_image_on_its_own(name, satellite):
    torch.manual_seed(0)
    images = torch.rand(1, 3, 40, 40).repeat(24, 1, 1, 1)
    augmented = PER_VIEW[name](images, satellite)
    assert augmented.shape == images.shape and -1e-6 <= augmented.min() <= augmented.max() <= 1 + 1e-6
    assert len(images.unique(dim=0)) == 1
    # A mirror alone makes two kinds of image, and that is all that FSRA does to a drone view.
    assert len(augmented.unique(dim=0)) >= (2 if (name, satellite) == ("fsra", False) else 12)
    assert not torch.equal(augmented, PER_VIEW[name](images, satellite))


def test_weights_that_cannot_be_downloaded_are_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UsageError, match="pretrained weights must download"):
        cvgl.create_model("zeroshot", backbone="test_resnet.r160_in1k")


def test_the_fast_depthwise_gradient_is_torchs():
    layer, x, gradients = nn.Conv2d(6, 6, 7, padding=3, groups=6), torch.randn(3, 6, 5, 9, requires_grad=True), []
    for _ in ("plain", "fast"):
        gradients.append(torch.autograd.grad(layer(x).sin().sum(), [x, layer.weight, layer.bias]))
        use_fast_depthwise(layer)
    assert type(layer) is not nn.Conv2d
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_only_a_wrong_size_is_blamed_on_the_size(monkeypatch):
    model = cvgl.create_model("zeroshot", **tiny("zeroshot", backbone="test_vit"))
    with pytest.raises(UsageError, match="70 x 70 px; try another image_size"):
        model(torch.rand(1, 3, 70, 70))
    with pytest.raises(RuntimeError, match="must match"):
        model(torch.rand(1, 5, 64, 64))
    monkeypatch.setattr(model.backbone.net.blocks[0], "forward", lambda x: x @ x)
    with pytest.raises(RuntimeError):
        model(torch.rand(1, 3, 64, 64))
    with pytest.raises(UsageError, match=r"no_such.*Check backbone_args"):
        cvgl.create_model("zeroshot", backbone="resnet18.a1_in1k", backbone_args={"no_such": 1})


@pytest.mark.parametrize("backbone", ["test_convnext", "test_vit"])
def test_each_view_has_its_own_size_and_is_named_to_the_method(town, backbone):
    seen = set()

    class Watching(Sample4Geo):
        def describe(self, features):
            seen.add((features.view, features.map.shape[3] // features.map.shape[2]))
            return super().describe(features)

        def pair_losses(self, satellite, drone, places):
            self.describe(satellite), self.describe(drone)
            return super().pair_losses(satellite, drone, places)

    model = Watching(**tiny("sample4geo", backbone=backbone, view_sizes={"drone": [32, 128]}, test_rotations=4))
    fit(model, Custom(town).load().train)
    assert seen == {("satellite", 1), ("drone", 4)}
    seen.clear()
    assert model.embed(town / "tiles/0.png", "satellite").shape == model.embed(town / "drone/0/0.png").shape
    assert seen == {("satellite", 1), ("drone", 4)}


def test_an_epoch_is_planned_when_it_starts_and_may_use_the_current_model(town):
    planned = []

    class Mining(Sample4Geo):
        def plan_epoch(self, rng):
            planned.append((self.progress.steps_done, self.embed_rows(np.flatnonzero(~self.is_drone))))
            return super().plan_epoch(rng)

    fit(Mining(**tiny("sample4geo", sampler="places", max_steps=None, epochs=3)), Custom(town).load().train)
    assert [steps for steps, _ in planned] == [0, 3, 6] and len(planned[0][1]) == 12
    assert not torch.allclose(planned[0][1], planned[2][1], atol=1e-3)


def test_lpn_keeps_its_views_apart_and_gives_ground_views_a_backbone_of_their_own(tmp_path, monkeypatch):
    passes, extract = [], Backbone.forward
    monkeypatch.setattr(Backbone, "forward", lambda self, x: passes.append((self, len(x))) or extract(self, x))
    root = fabricate.university1652(tmp_path / "U")
    run = cvgl.bench("lpn", "university1652", root=root, **tiny("lpn", max_steps=1, micro_batch=None))[0]["run"]
    (aerial, ground), sizes = dict.fromkeys(net for net, _ in passes[:4]), [size for _, size in passes[:4]]
    assert sizes == [4] * 4 and [net for net, _ in passes[:4]] == [aerial, aerial, ground, ground]
    assert {"satellite", "drone", "street", "google"} <= set(pd.read_csv(next(Path(run).rglob("metrics.csv"))))
    model, image = cvgl.load_model(run), root / "train/street/0839/1.jpg"
    assert not np.allclose(model.embed(image, "street"), model.embed(image, "drone"), atol=1e-4)


def test_fsra_builds_the_old_vit_for_its_weights_and_otherwise_owns_up():
    old = VisionTransformer(embed_dim=768, depth=8, num_heads=8, mlp_ratio=3, qkv_bias=False).eval()
    for block in old.blocks:
        block.attn.scale, block.attn.fused_attn = 768**-0.5, False
    torch.save(old.state_dict(), "old.pth")
    model, images = cvgl.create_model("fsra", backbone_weights="old.pth", image_size=224), torch.rand(1, 3, 224, 224)
    assert round(sum(p.numel() for p in model.backbone.parameters()) / 1e6) == 48 and not model.notes(model.recipe)
    torch.testing.assert_close(
        model.backbone.net.forward_features(images), old.forward_features(images), atol=1e-4, rtol=0
    )
    assert "substitute" in model.notes(model.recipe_class().parse(model.preset_options("paper")))[0]


def test_uniabg_cuts_one_or_two_holes_where_dac_cuts_many():
    torch.manual_seed(0)
    hidden = {
        name: (PER_VIEW[name](torch.ones(200, 3, 40, 40), False) == 0).float().mean((1, 2, 3)) for name in PER_VIEW
    }
    assert hidden["uniabg"].max() < 0.27 < 0.33 < hidden["dac"].max()  # the grid alone hides a quarter
