"""Benchmarks each job of argv[1] on the stand-in GPU, and writes what came of it to outcomes.json."""

import json
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import fake_gpu
import torch

import cvgl

BUGS = {
    "a tensor made on the CPU": lambda self, features: features.pooled[:, None] * torch.ones(features.pooled.shape[1]),
    "numpy() on the device": lambda self, features: torch.tensor(features.pooled.numpy())[:, None],
}

if __name__ == "__main__":
    placing, library = fake_gpu.install()
    outcomes = {}
    for name, job in json.loads(sys.argv[1]).items():
        bug = patch("cvgl.models.retrieval.RetrievalMethod.describe", BUGS[name]) if name in BUGS else nullcontext()
        try:
            with placing, bug:
                outcomes[name] = cvgl.bench(**job, device=fake_gpu.NAME)[0]
        except Exception:
            outcomes[name] = traceback.format_exc()
    Path("outcomes.json").write_text(json.dumps(outcomes))
