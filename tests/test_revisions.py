"""A shipped method computes what its revision says. After raising one, run this file to record the new values."""

import json
import shutil
import tempfile
import zlib
from pathlib import Path

import fabricate
import numpy as np
import pytest
import torch
from fabricate import GOLDENS, tiny

import cvgl
from cvgl import registry
from cvgl.datasets.custom import Custom
from cvgl.datasets.yutu2 import YuTu2
from cvgl.training import fit

FILE = GOLDENS / "revisions.json"
METHODS = [entry.name for entry in registry.entries("method") if entry.module.startswith("cvgl.")]


def behaviour(method, folder, traverse):
    """First losses and answers, from weights and draws that no library's choices enter."""
    cls = registry.method_class(method)
    fields = cls.recipe_class().model_fields
    options = {"augmentation": "light" if cls.needs else "flight", "optimizer": "sgd", "lr": 1e-3, "tile_steps": 1}
    options |= {"max_steps": 2, "stage1_lr": [1e-4], "adversarial_from": 0, "rounds": 1, "batch_size": 2}
    options |= {"backbone": "test_vit"} if cls.kinds else {}
    model = cvgl.create_model(method, **tiny(method, **{key: options[key] for key in options.keys() & fields}))
    model.precision = "fp32"
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        parameter.data.copy_(noise * parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.5 + 0.1 * noise)
    if cls.kinds:  # `align` holds only a network; what is done with it is covered on flights
        model.network.precision, pixels = "fp32", np.arange(32 * 32 * 3).astype(np.uint8).reshape(32, 32, 3)
        return model.network(pixels, np.ones((2, 2), bool))[:, :2].ravel().tolist()
    if cls.needs:
        table = YuTu2(traverse, search_radius=12.5).load().train
        table = table.assign(content=[f"{n:03}" for n in range(len(table))])  # a PNG's bytes depend on its encoder
    else:
        shutil.unpack_archive(GOLDENS / "formats/1-study.zip", folder)
        table = Custom(folder / "town").load().train
    losses = []
    if "max_steps" in fields:
        model.record = lambda loss=None, **_: losses.extend([loss] if loss else [])
        fit(model, table)
    if not cls.needs:
        return losses + model.embed(table.path[:2])[:, :4].ravel().tolist()
    fix = model.localize(table.frame.iloc[0](), table["map"].iloc[0]())
    return [*losses, *np.log(fix.probability[::11, ::11]).ravel().tolist()]


@pytest.mark.parametrize("method", METHODS)
def test_a_method_behaves_as_its_revision_did(method, tmp_path, traverse):
    recorded = json.loads(FILE.read_text())[method][str(registry.method_class(method).revision)]
    assert behaviour(method, tmp_path, traverse) == pytest.approx(recorded, rel=2e-3, abs=2e-4), "raise its revision"


if __name__ == "__main__":
    values = json.loads(FILE.read_text())
    with tempfile.TemporaryDirectory() as scratch:
        frames = fabricate.traverse(Path(scratch, "traverse"))
        for name in METHODS:
            revision = str(registry.method_class(name).revision)
            if revision not in values.get(name, {}):
                values[name] = {revision: [round(value, 6) for value in behaviour(name, Path(scratch), frames)]}
    FILE.write_text("{\n" + ",\n".join(f' "{name}": {json.dumps(values[name])}' for name in values) + "\n}\n")
