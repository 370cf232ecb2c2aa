"""Execution options change nothing: a step in parts is the step of the whole batch."""

import pytest
import torch
from fabricate import RETRIEVAL_METHODS, tiny

import cvgl
from cvgl.datasets.custom import Custom
from cvgl.datasets.yutu2 import YuTu2
from cvgl.models.parts import splitting
from cvgl.training import fit

STOCHASTIC_DEPTH = {"backbone": "test_convnext", "backbone_args": {"drop_path_rate": 0.5, "ls_init_value": 1.0}}


@pytest.fixture
def train(town, traverse):
    def run(method, prepare=None, **options):
        torch.manual_seed(0)
        short = {"rounds": 1, "stage1_lr": [1e-3], "adversarial_from": 0} if method == "uniabg" else {}
        model = cvgl.create_model(method, **tiny(method, optimizer="sgd", lr=0.01, max_steps=2) | short | options)
        model.precision = "fp32"
        if prepare:
            prepare(model)
        fit(model, (YuTu2(traverse) if method == "warg" else Custom(town)).load().train)
        return model

    return run


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("method", [*RETRIEVAL_METHODS, "warg"])
def test_auto_takes_the_whole_batchs_step_when_memory_is_short(train, monkeypatch, method):
    options = (
        {"node_selection": "area"}
        if method == "warg"
        else STOCHASTIC_DEPTH | {"image_size": 128 if method == "lpn" else 64}
    )
    whole = train(method, micro_batch=None, **options)
    monkeypatch.setattr(splitting, "free_memory_bytes", lambda device: 0)
    split = train(method, **options)
    assert split.splitter.part_size == 1
    assert_same(whole, split)


@pytest.mark.parametrize("saving", [{"micro_batch": 3}, {"grad_checkpointing": True}])
@pytest.mark.parametrize("network", [STOCHASTIC_DEPTH, {}], ids=["stochastic depth", "batch norm"])
def test_memory_savers_keep_weights_and_statistics(train, saving, network):
    saved = train("sample4geo", **network, **saving)
    assert saved.splitter.part_size == (saving.get("micro_batch") if network else None)
    assert_same(train("sample4geo", micro_batch=None, **network), saved)


@pytest.mark.parametrize("method", ["mfaf", "uniabg"])
def test_a_step_that_runs_out_of_memory_is_taken_again_in_parts(train, method):
    def overflow_above_three(model):
        def check(layer, gradients):
            if len(gradients[0]) > 3:
                raise torch.OutOfMemoryError

        model.backbone.net.stages[0].register_full_backward_pre_hook(check)

    shrunk = train(method, overflow_above_three, **STOCHASTIC_DEPTH)
    assert shrunk.splitter.part_size <= 3
    assert_same(train(method, **STOCHASTIC_DEPTH), shrunk)


def test_a_batch_that_must_stay_whole_is_never_split():
    splitter = splitting.Splitter(torch.nn.Linear(2, 2), None, False)
    splitter([(lambda x: (x,), [torch.ones(8, 2)])])
    splitter.shrink()
    assert splitter.batch_size == 8 and splitter.part_size is None
