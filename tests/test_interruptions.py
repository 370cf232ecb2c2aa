"""Killed, out of disk, or sharing a folder: nothing finished is lost, and the scores are the same."""

import errno
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from fabricate import assignments, tiny
from safetensors.numpy import load_file

import cvgl
from cvgl import training
from cvgl.models.trainable import Trainable


class Killed(BaseException):
    pass


@pytest.fixture
def job(town, traverse):
    def make(method, out):
        data = (
            {"dataset": "yutu2", "root": traverse, "keep_best": True}
            if method == "warg"
            else {"dataset": "custom", "root": town}
        )
        stages = {"warg": {"max_steps": 6}, "uniabg": {"tile_steps": 2}}.get(method, {})
        return {"method": method, "out": out} | tiny(method, **stages) | data

    return make


def outcome(results):
    weights = load_file(Path(results[0]["run"]) / "model.safetensors")
    return [result["metrics"] for result in results], {name: array.tobytes() for name, array in weights.items()}


@pytest.mark.parametrize("method", ["mfaf", "uniabg", "warg"])
def test_a_run_killed_at_every_step_ends_as_if_it_never_was(job, monkeypatch, method):
    expected = outcome(cvgl.bench(**job(method, "straight")))
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(training, "CHECKPOINT_COST_RATIO", 0)
    training_step, killed_at, finished = Trainable.training_step, set(), []

    def dying_step(self, *arguments):
        if self.progress.steps_done not in killed_at:
            killed_at.add(self.progress.steps_done)
            raise Killed
        finished.append(self.progress.steps_done)
        return training_step(self, *arguments)

    monkeypatch.setattr(Trainable, "training_step", dying_step)
    results = None
    while results is None:
        try:
            results = cvgl.bench(**job(method, "interrupted"))
        except Killed:
            assert not list(Path("interrupted").rglob("record.json"))
    assert finished == list(range({"mfaf": 3, "uniabg": 14, "warg": 6}[method]))
    assert outcome(results) == expected
    assert not list(Path("interrupted").rglob("unfinished"))


def test_a_disk_that_fills_at_any_write_loses_nothing(job, monkeypatch):
    expected = outcome(cvgl.bench(**job("sample4geo", "straight")))
    replace, failed = Path.replace, []

    def failing_replace(self, target):
        state = (target.name, target.exists() and target.read_bytes().count(b"data_fingerprint") + 1)
        if state not in failed:
            failed.append(state)
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", failing_replace)
    results = None
    while results is None:
        try:
            results = cvgl.bench(**job("sample4geo", "full"))
        except OSError:
            assert not list(Path("full").rglob(".partial*"))
    assert {name.rpartition(".")[2] for name, _ in failed} == {"safetensors", "json", "npz", "csv"}
    assert outcome(results) == expected and len(pd.read_csv("full/leaderboard.csv")) == 2


def test_processes_share_a_folder_and_one_is_killed_outright(town, cold_cache):
    options = tiny("uniabg", rounds=4)

    def start(seed):
        command = ["bench", "--method", "uniabg", "--dataset", "custom", "--root", town, "--seed", str(seed)]
        return subprocess.Popen(
            [sys.executable, "-m", "cvgl", *command, *assignments(options)], stderr=subprocess.PIPE, text=True
        )

    victim, other = start(0), start(1)
    next(line for line in victim.stderr if line.startswith("Round 2"))
    victim.send_signal(signal.SIGKILL)
    twins = [start(0), start(0)]
    logs = [process.communicate()[1] for process in (*twins, other, victim)]
    assert [process.returncode for process in (*twins, other)] == [0, 0, 0], logs
    assert sorted(("Resuming" in log, "Reusing" in log) for log in logs[:2]) == [(False, True), (True, False)]
    assert pd.read_csv("runs/leaderboard.csv").seeds.tolist() == ["0 1", "0 1"]
    resumed, straight = (cvgl.bench("uniabg", "custom", root=town, out=out, **options) for out in ("runs", "straight"))
    assert outcome(resumed) == outcome(straight)


def test_a_damaged_record_is_reported_passed_over_and_rebuilt(cli, job, monkeypatch):
    first = cvgl.bench(**job("sample4geo", "runs"))
    cvgl.bench("zeroshot", "custom", root=first[0]["root"], **tiny("zeroshot"))
    record = Path(first[0]["run"]) / "record.json"
    record.write_text(record.read_text()[:300])
    shown = cli("leaderboard")
    assert f"{record} is damaged" in shown.err and "zeroshot" in shown.out and "sample4geo" not in shown.out
    monkeypatch.setattr("cvgl.run.fit", None)
    assert outcome(cvgl.bench(**job("sample4geo", "runs"))) == outcome(first)


def test_a_newer_record_is_left_alone(job):
    record = Path(cvgl.bench(**job("sample4geo", "runs"))[0]["run"]) / "record.json"
    record.write_text('{"schema_version": 2}')
    with pytest.raises(cvgl.UsageError, match="newer cvgl"):
        cvgl.bench(**job("sample4geo", "runs"))
    assert record.read_text() == '{"schema_version": 2}'
