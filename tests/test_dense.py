"""The parts of dense alignment, against plain implementations and known warps."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fabricate import write_map
from rasterio import Affine

from cvgl import UsageError
from cvgl.geometry.raster import Raster
from cvgl.inference.dense.layout import agreement, layout, resampled, settle
from cvgl.inference.dense.patches import PatchNetwork
from cvgl.inference.dense.poses import similarity, transform
from cvgl.inference.dense.search import correlate, spectra_of
from cvgl.mapping import pyramid


def features(seed, side=32):
    torch.manual_seed(seed)
    return F.normalize(F.avg_pool2d(torch.randn(2, 16, side + 1, side + 1), 2, 1), dim=1)


def test_correlation_equals_a_convolution():
    tiles, kernels = torch.randn(3, 8, 16, 16), torch.randn(5, 8, 7, 7)
    peaks, plain = correlate(spectra_of(tiles), kernels, 16), F.conv2d(tiles, kernels).flatten(2)
    torch.testing.assert_close(peaks.height, plain.amax(2), atol=1e-3, rtol=0)
    assert torch.equal(peaks.cell, plain.argmax(2))


def test_a_tile_with_little_data_does_not_make_a_high_peak():
    tiles = F.pad(torch.ones(1, 4, 3, 3), (14, 15, 14, 15))
    assert correlate(spectra_of(tiles), torch.ones(1, 4, 9, 9), 32).z_scores(slice(None), 9).item() < 1


def test_a_rough_pose_settles_on_the_true_one_and_other_ground_does_not_agree():
    ground, true = features(0), similarity(1.1, 0.4, (11, 3))
    photo, corners = resampled(ground, np.linalg.inv(true), (16, 16)), np.array([[2, 2], [14, 2], [14, 14]])
    found, fit = settle(photo, true @ similarity(1.05, 0.05, (0.6, -0.9)), layout(ground), 3)
    assert abs(transform(found, corners) - transform(true, corners)).max() < 0.3 and fit.lead > 10
    assert settle(photo, true, layout(features(1)), 3)[1].lead < 4


def test_a_bare_road_agrees_with_itself_but_has_no_lead():
    road = layout(features(0)[..., :1].expand(-1, -1, -1, 32))
    assert agreement(F.pad(road[..., 6:26, 6:26], [6] * 4), road).lead < 0.1


def test_patches_equal_timms_own():
    network = PatchNetwork("test_vit", pretrained=False)
    network.precision, rgb = "fp32", np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
    image = (torch.from_numpy(rgb).permute(2, 0, 1)[None] / 255 - network.mean) / network.std
    plain = network.net.forward_intermediates(image, 1, norm=True, intermediates_only=True)[0][0]
    torch.testing.assert_close(network(rgb, np.ones((3, 4), bool))[1], plain, atol=1e-4, rtol=0)


def test_an_index_is_built_once_and_mends_only_what_is_damaged(cold_cache, monkeypatch):
    bands = cv2.resize(np.random.default_rng(0).integers(10, 245, (40, 40, 3), np.uint8), (400, 400)).transpose(2, 0, 1)
    raster = Raster(write_map("map.tif", bands, Affine(1, 0, 400_000, 0, -1, 5_200_000), "EPSG:32632"))
    network, windows = PatchNetwork("test_vit", pretrained=False), []
    network.register_forward_hook(lambda *_: windows.append(1))

    def opened():
        windows.clear()
        index = pyramid.Pyramid(raster, network)
        return index.folder, index.level(5).window(-40, -40, 80, 80)

    folder, first = opened()
    assert len(windows) > 16 and first[0, 0].count_nonzero() > 6000
    assert torch.equal(opened()[1], first) and not windows
    (folder / "5m.bin").write_bytes((folder / "5m.bin").read_bytes()[:-1000])
    torch.testing.assert_close(opened()[1], first, atol=2e-3, rtol=0)
    assert len(windows) == 1
    monkeypatch.setattr(pyramid, "MAX_CELLS", 100)
    with pytest.raises(UsageError, match="over the limit"):
        opened()
