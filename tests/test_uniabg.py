import itertools
import shutil
from pathlib import Path

import fabricate
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from fabricate import GOLDENS, tiny
from sklearn.metrics import adjusted_rand_score

import cvgl
from cvgl import UsageError
from cvgl.datasets.custom import Custom
from cvgl.inference import jaccard
from cvgl.models import UniABG
from cvgl.models.uniabg import clustering
from cvgl.models.uniabg.bridging import updated_memory
from cvgl.models.uniabg.colour import colour_statistics, pseudo_view
from cvgl.models.uniabg.pairing import filtered_pairs
from cvgl.training import fit
from cvgl.utils import images


@pytest.mark.parametrize("regime", ["unit", "scaled"])
def test_jaccard_golden(monkeypatch, regime):
    monkeypatch.setattr(jaccard, "BLOCK_ROWS", 128)
    golden = np.load(GOLDENS / "uniabg/jaccard.npz")
    features = torch.from_numpy(golden["features"] * (golden["scale"] if regime == "scaled" else 1)).float()
    stored, dense = jaccard.jaccard_distance(features, 30, 6).tocoo(), np.ones((300, 300))
    dense[stored.row, stored.col] = stored.data
    np.testing.assert_allclose(dense, golden[f"jaccard_{regime}"], atol=1e-5, rtol=0)
    labels, expected = clustering.cluster(features, 30, 6, 0.77, 5), golden[f"dbscan_{regime}"]
    assert adjusted_rand_score(labels, expected) == 1 and np.array_equal(labels < 0, expected < 0)


@pytest.mark.parametrize("shortlist", [False, True])
def test_neighbours_are_exact_even_where_bf16_cannot_tell_them_apart(monkeypatch, shortlist):
    monkeypatch.setattr(jaccard, "BLOCK_ROWS", 160)
    torch.manual_seed(0)
    features = (
        torch.randn(5, 32).repeat(90, 1)
        + torch.randn(450, 32) * torch.tensor([0.05, 0.05, 1, 1, 1]).repeat(90)[:, None]
    )
    distance = torch.cdist(features.double(), features.double())
    found = distance.gather(1, jaccard.nearest_neighbours(features, 10, shortlist))
    torch.testing.assert_close(found, distance.topk(10, largest=False).values, atol=1e-4, rtol=0)


def test_the_pseudo_view_takes_on_the_target_colours():
    torch.manual_seed(0)
    images, target = (
        0.2 + 0.6 * torch.rand(3, 3, 32, 32),
        0.3 + torch.rand(1, 3, 32, 32) * torch.tensor([0.4, 0.2, 0.1])[:, None, None],
    )
    wanted = colour_statistics(target)
    torch.testing.assert_close(
        colour_statistics(pseudo_view(images, wanted[0])), wanted.expand(3, 2, 3), atol=0.01, rtol=0
    )
    torch.testing.assert_close(pseudo_view(target, wanted[0]), target, atol=0.01, rtol=0)
    assert pseudo_view(torch.zeros(1, 3, 8, 8), wanted[0]).isfinite().all()


def test_the_memory_moves_as_if_sample_by_sample():
    memory, features, labels = (
        F.normalize(torch.randn(4, 5)),
        torch.randn(9, 5),
        torch.tensor([0, 2, 0, 0, 1, 2, 0, 1, 2]),
    )
    expected = memory.clone()
    for feature, label in zip(features, labels, strict=True):
        expected[label] = F.normalize(0.2 * expected[label] + 0.8 * F.normalize(feature, dim=0), dim=0)
    torch.testing.assert_close(updated_memory(memory, features, labels, 0.2), expected)


@pytest.mark.parametrize("tau", [None, 0, 0.5])
def test_graph_filtering_equals_a_plain_loop(tau):
    torch.manual_seed(0)
    drones, tiles, clusters = (
        F.normalize(torch.randn(60, 6)),
        F.normalize(torch.randn(15, 6)),
        torch.randint(-1, 25, (60,)),
    )
    pseudo = F.normalize(drones + 0.4 * torch.randn(60, 6))
    a, p, votes = drones @ tiles.T, pseudo @ tiles.T, {}
    for i, cluster in enumerate(clusters.tolist()):
        common = set(a[i].topk(2).indices.tolist()) & set(p[i].topk(2).indices.tolist())
        for j in common if cluster >= 0 and len(common) / 2 > (tau or 0) else ():
            tally = votes.setdefault(cluster, {})
            tally[j] = tally.get(j, 0) + a[i, j] * (p[i, j] if tau is None else len(common) / 2)
    expected = torch.tensor([max(votes[c], key=votes[c].get) if c in votes else -1 for c in clusters.tolist()])
    chosen, confidence = filtered_pairs(drones, pseudo, tiles, clusters, 2, tau)
    assert torch.equal(chosen, expected) and 0 < (chosen < 0).sum() < 60
    torch.testing.assert_close(confidence[chosen >= 0], (a * p)[range(60), chosen][chosen >= 0])


def test_pairs_do_not_depend_on_ids_names_or_order(town, tmp_path):
    table, rng = Custom(town).load().train, np.random.default_rng(0)
    disguised = table.sample(frac=1, random_state=1).assign(place=rng.permutation(table.place))
    disguised["path"] = [str(shutil.copy(path, tmp_path / f"{rng.integers(10**9)}.png")) for path in disguised.path]
    pairs = []
    for samples in (table, disguised):
        torch.manual_seed(0)
        model = UniABG(**tiny("uniabg"))
        fit(model, samples)
        content = [Path(path).read_bytes() for path in model.paths]
        pairs.append(
            {
                content[row]: content[model.tile_rows[model.places[row]]]
                for row in model.drone_rows
                if model.places[row] >= 0
            }
        )
    assert len(pairs[0]) > 10 and pairs[0] == pairs[1]


def test_training_needs_no_places_reads_no_test_image_and_logs_its_rounds(town, tmp_path, monkeypatch, cold_cache):
    root = shutil.copytree(town, tmp_path / "copy")
    table = pd.read_csv(root / "manifest.csv", dtype=str)
    table.assign(place=table.place.where(table.split != "train")).to_csv(root / "manifest.csv", index=False)
    opened, read_bytes = set(), images.read_bytes

    def spied_fit(*arguments, **keywords):
        with monkeypatch.context() as patch:
            patch.setattr(images, "read_bytes", lambda path: opened.add(path) or read_bytes(path))
            return fit(*arguments, **keywords)

    monkeypatch.setattr("cvgl.experiments.run.fit", spied_fit)
    result = cvgl.bench("uniabg", "custom", root=root, **tiny("uniabg"))[0]
    assert opened == {str(root / path) for path in table.path[table.split == "train"]}
    log = pd.read_csv(next(Path(result["run"]).rglob("metrics.csv")))
    assert (log.clusters.count(), log.noise_points.count(), log.pairs.count()) == (4, 4, 2)
    assert set(log.stage[log.adversarial.notna()]) == {1}
    with pytest.raises(UsageError, match="have no place"):
        cvgl.bench("dac", "custom", root=root, **tiny("dac"))


def test_table_1s_variants_are_different_models(town):
    vectors = set()
    for vaab, hgfc in itertools.product([False, True], repeat=2):
        torch.manual_seed(0)
        model = UniABG(**tiny("uniabg", vaab=vaab, hgfc=hgfc, rounds=1, restart=False, batch_size=2))
        fit(model, Custom(town).load().train)
        vectors.add(model.embed(town / "tiles/0.png").tobytes())
    assert len(vectors) == 4


def test_it_trains_on_denseuav_with_that_datasets_settings(tmp_path):
    options = {key: value for key, value in tiny("uniabg").items() if key not in ("k1", "k2", "eps", "min_samples")}
    results = cvgl.bench("uniabg", "denseuav", root=fabricate.denseuav(tmp_path / "D", train=16), **options)
    assert pd.read_csv(next(Path(results[0]["run"]).rglob("metrics.csv"))).clusters.min() >= 8


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"min_samples": 99}, "no clusters.*min_samples"), ({"min_confidence": 2}, "0 pairs.*min_confidence")],
)
def test_a_round_that_cannot_go_on_names_the_option(town, changes, cause):
    with pytest.raises(UsageError, match=cause):
        cvgl.bench("uniabg", "custom", root=town, **tiny("uniabg", **changes))


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_collapsed_features_make_one_cluster_from_a_sparse_graph(monkeypatch, noise):
    edges, dbscan = [], clustering.DBSCAN.fit_predict
    monkeypatch.setattr(clustering.DBSCAN, "fit_predict", lambda self, x: edges.append(x.nnz) or dbscan(self, x))
    torch.manual_seed(0)
    # The few points that lie nearest the middle are everyone's neighbours.
    spread = noise * torch.where(torch.arange(4000) < 5, 0.01, 1)[:, None]
    labels = clustering.cluster(1 + spread * torch.randn(4000, 256), 30, 6, 0.77, 5)
    assert set(labels) == {0}
    assert edges[0] < 100 * 4000
