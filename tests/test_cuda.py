import numpy as np
import pytest
import torch
from fabricate import tiny

import cvgl
from cvgl.models.uniabg.clustering import cluster

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("method", ["mfaf", "uniabg", "warg"])
def test_training_and_evaluation_run_on_the_gpu(town, traverse, method, precision):
    dataset, root = ("yutu2", traverse) if method == "warg" else ("custom", town)
    result = cvgl.bench(method, dataset, root=root, precision=precision, **tiny(method))[0]
    assert torch.cuda.get_device_name() in result["hardware"] and result["precision"] != "fp32"


def test_gpu_vectors_match_the_cpus(town):
    model, paths = cvgl.create_model("mfaf", **tiny("mfaf")), sorted(town.glob("tiles/*"))
    assert (model.embed(paths) * model.cuda().embed(paths)).sum(1).min() > 0.99


def test_gpu_clusters_match_the_cpus():
    torch.manual_seed(0)
    features = 4 * torch.randn(100, 64).repeat(30, 1) + torch.randn(3000, 64)
    np.testing.assert_array_equal(*(cluster(x, 30, 6, 0.77, 5) for x in (features, features.cuda())))
