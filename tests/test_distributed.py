"""Two CPU processes against one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from fabricate import assignments, tiny

import cvgl

ON_CPU = {
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
}
SCRIPT = """
import json, os, sys, torch, cvgl, cvgl.experiments.run

def fit_and_dump(model, *arguments, fit=cvgl.experiments.run.fit, **keywords):
    seconds = fit(model, *arguments, **keywords)
    state = model.state_dict() | {name: value for name, value in model.progress.extra.items()}
    torch.save(state, f"{type(model).__name__}-{os.environ['RANK']}.pt")
    return seconds

cvgl.experiments.run.fit = fit_and_dump
results = [cvgl.bench(**job) for job in json.loads(sys.argv[1])]
if os.environ["RANK"] == "0":
    json.dump(results, open("results.json", "w"))
"""


def test_torchrun_trains_every_method_to_one_model(town, traverse, cold_cache):
    drone, rover = {"dataset": "custom", "root": str(town)}, {"dataset": "yutu2", "root": str(traverse)}
    plain = tiny(
        "sample4geo",
        backbone="test_convnext",
        augmentation="none",
        optimizer="sgd",
        lr=0.01,
        precision="fp32",
    )
    jobs = [
        {"method": "mfaf"} | drone | tiny("mfaf", micro_batch=2),
        {"method": "uniabg"} | drone | tiny("uniabg"),
        {"method": "warg"} | rover | tiny("warg", keep_best=True),
        {"method": "sample4geo"} | drone | plain,
    ]
    Path("script.py").write_text(SCRIPT)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*launcher, "script.py", json.dumps(jobs)], check=True, env=os.environ | ON_CPU, timeout=300)
    for name in ("MFAF", "UniABG", "WARG"):
        torch.testing.assert_close(*(torch.load(f"{name}-{rank}.pt") for rank in (0, 1)), atol=0, rtol=0)

    together = json.loads(Path("results.json").read_text())
    assert together[0][0]["queries"] % 2 == 1
    os.environ["CVGL_CACHE"] += "-alone"
    for job, results in zip(jobs[:3], together, strict=False):
        checkpoint = Path(results[0]["run"]) / "model.safetensors"
        alone = cvgl.bench(job["method"], job["dataset"], root=job["root"], checkpoint=checkpoint, out="alone")
        for one, two in zip(alone, results, strict=True):
            assert one["metrics"] == pytest.approx(two["metrics"])

    # Gathered features give the gradient of the whole batch, not of two halves.
    one, two = (cvgl.load_model(run[0]["run"], "cpu") for run in (cvgl.bench(**jobs[3], out="alone"), together[3]))
    torch.testing.assert_close(one.state_dict(), two.state_dict(), atol=1e-5, rtol=1e-3)


def test_devices_starts_its_own_processes_and_prints_once(town, cold_cache):
    command = [
        "bench",
        "--method",
        "sample4geo",
        "--dataset",
        "custom",
        "--root",
        town,
        "--devices",
        "2",
        "--json",
    ]
    output = subprocess.check_output(
        [sys.executable, "-m", "cvgl", *command, *assignments(tiny("sample4geo"))],
        env=os.environ | ON_CPU,
        timeout=300,
    )
    results = json.loads(output)
    assert len(results) == 2 and results[0]["hardware"].startswith("2 x ")
    assert len(list(Path("runs").rglob("record.json"))) == 1


def test_two_nodes_under_slurm(town, cold_cache):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    job = {
        "JOB_ID": "1",
        "JOB_NAME": "cvgl",
        "NTASKS": "2",
        "NTASKS_PER_NODE": "1",
        "NNODES": "2",
        "NODELIST": "127.0.0.1",
        "LOCALID": "0",
    }
    command = ["bench", "--method", "dac", "--dataset", "custom", "--root", town, "--nodes", "2", "--json"]

    def start(node):
        slurm = {f"SLURM_{name}": value for name, value in (job | {"PROCID": node, "NODEID": node}).items()}
        environment = os.environ | ON_CPU | slurm | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        arguments = [sys.executable, "-m", "cvgl", *command, *assignments(tiny("dac"))]
        return subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE)

    nodes = [start("0"), start("1")]
    first, second = (node.communicate(timeout=300)[0] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0]
    assert json.loads(first)[0]["hardware"].startswith("2 x ") and second == b""
