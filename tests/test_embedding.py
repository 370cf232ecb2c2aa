import os
import platform
import shutil

import numpy as np
import pytest
import torch
from fabricate import tiny
from PIL import Image

import cvgl
from cvgl import UsageError
from cvgl.datasets.custom import Custom
from cvgl.inference import batches
from cvgl.inference.decoded import DecodedImages
from cvgl.inference.embedding import FileEmbedder, load_input
from cvgl.inference.perturb import Perturbation
from cvgl.training import fit
from cvgl.utils import cache, hardware, hashes
from cvgl.utils.cache import images_dir
from cvgl.utils.hashes import file_digests
from cvgl.utils.images import load_resized

pytestmark = pytest.mark.usefixtures("cold_cache")


@pytest.fixture
def model():
    return cvgl.create_model("zeroshot", **tiny("zeroshot"))


@pytest.fixture
def paths(town, tmp_path):
    return sorted(map(str, shutil.copytree(town / "tiles", tmp_path / "tiles").iterdir()))


def computed(model, paths, perturbation=None):
    embed = FileEmbedder(model)
    embed(paths, "drone", perturbation)
    return embed.computed


def test_embed_takes_paths_images_and_arrays_and_equals_a_plain_loop(model, paths):
    model.precision, image = "fp32", Image.open(paths[0])
    pixels = torch.tensor(np.array(image.resize((64, 64), Image.Resampling.BICUBIC))).permute(2, 0, 1)[None] / 255
    expected = torch.nn.functional.normalize(model.backbone.net((pixels - model.backbone.mean) / model.backbone.std))
    model.train()
    vectors = model.embed([paths[0], image, np.array(image), paths[1], paths[0]])
    np.testing.assert_allclose(vectors[[0, 1, 2, 4]], expected.detach().expand(4, -1), atol=1e-5)
    assert model.training and not np.allclose(vectors[0], vectors[3])


def test_turning_an_image_does_not_move_a_vector_that_sums_turns(paths):
    model, pixels = (
        cvgl.create_model("zeroshot", **tiny("zeroshot", test_rotations=4, image_size=32)),
        np.array(Image.open(paths[0])),
    )
    np.testing.assert_allclose(*model.embed([pixels, np.rot90(pixels)]), atol=1e-3)


def test_copies_are_embedded_once_and_remembered(model, paths, tmp_path):
    copies = [str(shutil.copy(path, tmp_path)) for path in paths]
    embed = FileEmbedder(model)
    np.testing.assert_array_equal(embed(paths, "drone"), embed(copies, "drone"))
    assert embed.computed == len(paths) and computed(model, copies) == 0
    np.testing.assert_array_equal(FileEmbedder(model)(paths, "drone"), embed(paths, "drone"))


def test_a_changed_file_is_noticed_even_with_its_old_size_and_date(model, tmp_path, monkeypatch):
    monkeypatch.setattr(hashes, "SETTLED_AFTER_NS", 0)
    path = str(tmp_path / "a.bmp")
    Image.new("RGB", (8, 8), "red").save(path)
    red, before = FileEmbedder(model)([path], "drone"), (tmp_path / "a.bmp").stat()
    Image.new("RGB", (8, 8), "blue").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not np.allclose(FileEmbedder(model)([path], "drone"), red)


def test_other_weights_preprocessing_or_precision_never_get_old_vectors(model, paths):
    model.precision, paths = "fp32", paths[:2]
    assert computed(model, paths) == 2
    assert computed(model, paths, Perturbation.parse("blur:5")) == 2
    model.precision = "bf16"
    assert computed(model, paths) == 2
    model.recipe = model.recipe.model_copy(update={"resampling": "bilinear"})
    assert computed(model, paths) == 2
    model.backbone.net.bn1.running_mean[0] += 1e-3
    assert computed(model, paths) == 2
    assert computed(model, paths) == 0


def test_a_bad_image_is_named_and_the_work_before_it_is_kept(model, paths, monkeypatch, tmp_path):
    monkeypatch.setitem(batches.BATCH_PIXELS, "cpu", 4 * 64**2)
    (tmp_path / "cut.png").write_bytes((tmp_path / "tiles/0.png").read_bytes()[:150])
    with pytest.raises(UsageError, match=r"cut\.png"):
        FileEmbedder(model)([*paths[:20], str(tmp_path / "cut.png")], "drone")
    assert computed(model, paths) == len(paths) - 20


def test_nan_features_are_an_error(model, paths):
    model.backbone.net.bn1.running_mean[0] = torch.nan
    with pytest.raises(UsageError, match="NaN"):
        computed(model, paths)


def test_the_cache_keeps_to_its_limit_and_can_be_cleared(cli, monkeypatch):
    monkeypatch.setenv("CVGL_CACHE_GB", "0.001")
    for batch in range(30):
        cache.Cache().put({f"{batch}-{n}": bytes(4096) for n in range(25)})
    assert cache.cache_file().stat().st_size < 1.2e6
    assert list(cache.Cache().get(["0-0", "29-0"])) == ["29-0"]
    cli("cache", "clear")
    assert not cache.Cache().get(["29-0"])


def test_a_damaged_cache_costs_only_time(model, paths, capsys):
    cache.cache_file().write_bytes(b"not a database" * 100)
    np.testing.assert_allclose(FileEmbedder(model)(paths, "drone"), model.embed(paths), atol=1e-6)
    assert "without the cache" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("features", "precision"),
    [({"avx2": True}, "fp32"), ({"amx_bf16": True}, "bf16"), ({"avx512_bf16": True}, "bf16")],
)
def test_half_precision_only_where_it_is_native(monkeypatch, features, precision):
    assert set(features) <= set(torch.cpu.get_capabilities()) or "neon" in torch.cpu.get_capabilities()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert hardware.native_precision(torch.device("cpu")) == precision


@pytest.mark.parametrize(("text", "black_px"), [("black-pad:8", 8), ("black-pad-file:8", 16)])
def test_a_shift_is_in_pixels_of_the_networks_input(model, paths, text, black_px):
    shown = load_input(model, paths[0], "drone", Perturbation.parse(text))
    assert (shown[32].max(1) < 12).sum() == pytest.approx(black_px, abs=1)


def test_perturbations():
    row = np.arange(10, 110, 10, dtype=np.uint8)
    image = np.dstack([np.tile(row, (10, 1))] * 3)

    def first_row(text):
        return Perturbation.parse(text)(image)[0, :, 0].tolist()

    assert first_row("black-pad:3") == [0, 0, 0, *row[:7]]
    assert first_row("flip-pad:3") == [30, 20, 10, *row[:7]]
    assert [first_row(f"illumination:{level}") for level in (0, 0.5, 1)] == [[0] * 10, list(row), [255] * 10]
    assert (Perturbation.parse("occlusion:0.3")(image) == 0).mean() == 0.3
    assert len(set(first_row("map-resolution:0.1"))) == 1
    with pytest.raises(UsageError, match="from 0 to 1"):
        Perturbation.parse("occlusion:30")


def test_damage_that_keeps_the_caches_length_is_not_served(model, paths):
    expected, stored = FileEmbedder(model)(paths, "drone"), cache.cache_file().read_bytes()
    vector = expected[3].tobytes()[:40]
    assert vector in stored
    cache.cache_file().write_bytes(stored.replace(vector, vector[::-1]))
    embed = FileEmbedder(model)
    np.testing.assert_allclose(embed(paths, "drone"), expected, atol=1e-6)
    assert embed.computed == 1


def test_anything_with_the_protocols_members_is_an_embedder(paths):
    class Corners:
        device, resampling = torch.device("cpu"), "area"

        def input_size(self, view):
            return (4, 8) if view == "street" else (4, 4)

        def embed_batch(self, images, view):
            return torch.nn.functional.normalize(images.flatten(1))

        def identity(self):
            return "corners"

    embed = FileEmbedder(Corners())
    assert (embed(paths, "street").shape[1], embed(paths, "satellite").shape[1]) == (96, 48)


def test_decoded_images_are_shared_bounded_and_mended(town, cold_cache, monkeypatch):
    paths = sorted(map(str, town.glob("tiles/*")))[:6]
    plain, decoded = [load_resized(path, (20, 30), "bicubic") for path in paths], []
    monkeypatch.setattr("cvgl.inference.decoded.load_resized", lambda *given: decoded.append(1) or load_resized(*given))

    def decodings(size_px=(20, 30), order=1):
        decoded.clear()
        load = DecodedImages(paths[::order], file_digests(paths[::order]), size_px, "bicubic")
        images = [load(path) for path in paths]
        assert size_px != (20, 30) or np.array_equal(images, plain)
        return len(decoded)

    assert [decodings(), decodings(order=-1)] == [6, 0]
    (file,) = images_dir().iterdir()
    file.write_bytes(b"junk" + file.read_bytes()[4:-9])
    assert [decodings(), decodings()] == [2, 0]
    monkeypatch.setenv("CVGL_CACHE_GB", "8e-6")  # room for four
    assert [decodings(), decodings(), decodings((30, 20))] == [6, 2, 6]
    assert sum(each.stat().st_size for each in images_dir().iterdir()) <= 8000
    monkeypatch.setattr("cvgl.utils.slots.Slots.put", lambda *_: os.write(-1, b""))
    assert decodings() == 6


def test_a_long_job_compiles_by_itself_and_changed_weights_are_never_served_stale(town, monkeypatch, capsys):
    pytest.importorskip("onnxscript")
    model, paths = cvgl.create_model("zeroshot", **tiny("zeroshot")), sorted(town.glob("tiles/*"))[:9]
    model.precision = "fp32"
    monkeypatch.setitem(batches.BATCH_PIXELS, model.device.type, 2 * 64**2)
    plain, eager = model.embed(paths), []
    assert "Compiling" not in capsys.readouterr().err
    monkeypatch.setattr("cvgl.inference.compiled.WORTHWHILE_S", 0)
    monkeypatch.setattr("cvgl.inference.compiled.WORTHWHILE_BATCHES", 0)
    monkeypatch.setattr(
        "cvgl.inference.compiled._timed", lambda compute, images, s=[2, 1]: (compute(images).cpu(), s.pop(0))
    )
    np.testing.assert_allclose(model.embed(paths), plain, atol=1e-5)
    model.backbone.register_forward_hook(lambda *_: eager.append(1))
    model.embed(paths[:4])
    assert "Compiling" in capsys.readouterr().err and not eager
    with torch.no_grad():
        next(model.parameters()).neg_()
    assert abs(model.embed(paths[:4]) - plain[:4]).max() > 1e-3 and eager


def test_a_network_that_cannot_be_compiled_runs_as_it_is_unless_compiling_was_asked_for(town, monkeypatch, capsys):
    monkeypatch.setattr(
        "cvgl.inference.compiled._compiled", lambda *_: lambda images: torch.ones(len(images), 96) / 96**0.5
    )
    monkeypatch.setattr("cvgl.inference.compiled.WORTHWHILE_S", 0)
    monkeypatch.setattr("cvgl.inference.compiled.WORTHWHILE_BATCHES", 0)
    monkeypatch.setitem(batches.BATCH_PIXELS, "cpu", 1)
    path = sorted(town.glob("tiles/*"))[:5]
    assert cvgl.create_model("zeroshot", **tiny("zeroshot")).embed(path)[-1].std() > 1e-3
    assert "compiling failed" in capsys.readouterr().err
    with pytest.raises(UsageError, match="vectors differ"):
        cvgl.create_model("zeroshot", **tiny("zeroshot", compile=True)).embed(path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="int8 is for x86")
def test_int8_is_close_independent_of_the_batch_and_a_precision_of_its_own(town):
    options = tiny("zeroshot", backbone="test_vit3", device="cpu")
    exact, rough = (
        cvgl.bench("zeroshot", "custom", root=town, precision=name, **options)[0] for name in ("fp32", "int8")
    )
    assert (exact["precision"], rough["precision"]) == ("fp32", "int8") and exact["gflops"] == rough["gflops"]
    model, paths, vectors = cvgl.load_model(exact["run"], "cpu"), sorted(town.glob("tiles/*"))[:4], {}
    for model.precision in ("fp32", "int8"):
        vectors[model.precision] = model.embed(paths)
    assert 0.999 < (vectors["fp32"] * vectors["int8"]).sum(1).min() < 1 - 1e-6
    np.testing.assert_allclose(model.embed(paths[0])[0], vectors["int8"][0], atol=1e-3)
    with pytest.raises(UsageError, match="cannot train"):
        cvgl.bench("mfaf", "custom", root=town, precision="int8")


def test_a_trainings_views_share_the_image_cache_without_evicting_each_other(town, cold_cache, monkeypatch):
    monkeypatch.setenv("CVGL_CACHE_GB", "3e-4")  # for half of the images
    fit(cvgl.create_model("mfaf", **tiny("mfaf", max_steps=1)), Custom(town).load().train)
    sizes = [file.stat().st_size for file in images_dir().iterdir()]
    assert len(sizes) == 2 and 2.7e5 < sum(sizes) <= 3e5
