"""Two CPU processes against one."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from fabricate import assignments, on_cpu, tiny

import cvgl
from cvgl.utils import processes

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
    plain = {"optimizer": "sgd", "lr": 0.003, "precision": "fp32", "max_steps": 2}
    stochastic_depth = {"backbone": "test_convnext", "backbone_args": {"drop_path_rate": 0.5, "ls_init_value": 1.0}}
    jobs = [
        {"method": "mfaf"} | drone | tiny("mfaf", micro_batch=2, **plain),
        {"method": "uniabg"} | drone | tiny("uniabg"),
        {"method": "warg"} | rover | tiny("warg", keep_best=True, **plain),
        {"method": "sample4geo"} | drone | tiny("sample4geo", micro_batch=3, **plain, **stochastic_depth),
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
    subprocess.run([*launcher, "script.py", json.dumps(jobs)], check=True, env=on_cpu(), timeout=300)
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

    # The same draws, BatchNorm's statistics of the whole batch, and its gradient: not those of two halves.
    for n in (0, 2, 3):
        one, two = (cvgl.load_model(run[0]["run"], "cpu") for run in (cvgl.bench(**jobs[n], out="alone"), together[n]))
        torch.testing.assert_close(one.state_dict(), two.state_dict(), atol=1e-4, rtol=1e-2)


def test_devices_starts_its_own_processes_even_in_a_slurm_job_of_one_task(town, cold_cache):
    slurm = {"JOB_ID": "7", "JOB_NAME": "cvgl", "NTASKS": "1", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}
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
        env=on_cpu() | {f"SLURM_{name}": value for name, value in slurm.items()},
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
        environment = on_cpu() | slurm | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        arguments = [sys.executable, "-m", "cvgl", *command, *assignments(tiny("dac"))]
        return subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE)

    nodes = [start("0"), start("1")]
    first, second = (node.communicate(timeout=300)[0] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0]
    assert json.loads(first)[0]["hardware"].startswith("2 x ") and second == b""


def test_tasks_that_fit_neither_devices_nor_nodes_are_refused(monkeypatch):
    monkeypatch.setattr(os, "environ", on_cpu() | {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "3"})
    with pytest.raises(cvgl.UsageError, match="SLURM started 3 tasks"):
        processes.launch(devices=4)


def test_the_launcher_makes_one_job_for_each_run_and_requeues_one_that_is_pre_empted(town, cold_cache):
    pytest.importorskip("submitit")
    entry = {"method": "sample4geo", "dataset": "custom", "root": str(town), "protocol": ["full", "no-distractors"]}
    Path("suite.yaml").write_text(json.dumps({"runs": [entry | {"set": tiny("sample4geo", max_steps=[2, 150])}]}))
    command = [sys.executable, "-m", "cvgl", "bench", "--suite", "suite.yaml", "--launcher", "local", "--json"]
    launcher = subprocess.Popen(command, env=on_cpu(), stdout=subprocess.PIPE)
    while not (logs := [log for log in Path("runs").glob("*/logs/*/metrics.csv") if log.stat().st_size > 2000]):
        assert launcher.poll() is None
        time.sleep(0.05)
    (job,) = [log for log in Path("runs/.jobs").glob("*.err") if logs[0].parents[2].name in log.read_text()]
    (task,) = psutil.Process(int(job.name.partition("_")[0])).children()
    for pre_emption in (signal.SIGTERM, signal.SIGUSR2):  # in the order that SLURM sends them
        task.send_signal(pre_emption)
        time.sleep(0.7)
    results = json.loads(launcher.communicate(timeout=300)[0])
    assert len(results) == 8 and len(list(Path("runs/.jobs").glob("*.err"))) == 2
    assert "Resuming after step" in job.read_text()
