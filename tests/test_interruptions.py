"""Killed, out of disk, or sharing a folder: nothing finished is lost, and the scores are the same."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from fabricate import assignments, tiny
from safetensors.numpy import load_file

import cvgl
from cvgl.models.trainable import Trainable
from cvgl.training import checkpoints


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
def test_a_run_killed_at_every_step_and_reshuffled_ends_as_if_it_never_was(job, monkeypatch, method, tmp_path):
    expected = outcome(cvgl.bench(**job(method, "straight")))
    monkeypatch.setattr(checkpoints, "INTERVAL_S", 0)
    monkeypatch.setattr(checkpoints, "COST_RATIO", 0)
    training_step, killed_at, finished = Trainable.training_step, set(), []

    def dying_step(self, *arguments):
        if self.progress.steps_done not in killed_at:
            killed_at.add(self.progress.steps_done)
            raise Killed
        finished.append(self.progress.steps_done)
        return training_step(self, *arguments)

    monkeypatch.setattr(Trainable, "training_step", dying_step)
    root = shutil.copytree(job(method, "")["root"], tmp_path / "moved")
    listing, results = next(root.glob("*.csv")), None
    while results is None:
        rows = pd.read_csv(listing, dtype=str)
        rows.sample(frac=1, random_state=len(killed_at)).to_csv(listing, index=False)
        try:
            results = cvgl.bench(**job(method, "interrupted") | {"root": root})
        except Killed:
            assert not list(Path("interrupted").rglob("record.json"))
    assert finished == list(range({"mfaf": 3, "uniabg": 14, "warg": 6}[method]))
    assert outcome(results)[1] == expected[1]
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
    monkeypatch.setattr("cvgl.experiments.run.fit", None)
    assert outcome(cvgl.bench(**job("sample4geo", "runs"))) == outcome(first)


def test_a_newer_record_is_left_alone(job):
    record = Path(cvgl.bench(**job("sample4geo", "runs"))[0]["run"]) / "record.json"
    record.write_text('{"schema_version": 3}')
    with pytest.raises(cvgl.UsageError, match="newer cvgl"):
        cvgl.bench(**job("sample4geo", "runs"))
    assert record.read_text() == '{"schema_version": 3}'


def sigterm_at(monkeypatch, owner, name, when):
    original, calls = getattr(owner, name), []

    def signalling(self, *arguments, **keywords):
        calls.append(self.progress.steps_done)
        if when(self) and "sent" not in calls:
            calls.append("sent")
            os.kill(os.getpid(), signal.SIGTERM)
        return original(self, *arguments, **keywords)

    monkeypatch.setattr(owner, name, signalling)


@pytest.mark.parametrize(
    ("hook", "when", "kept"),
    [("_features", lambda model: model.progress.stage == 1, 2), ("losses", lambda model: model.progress.step == 1, 2)],
    ids=["while extracting", "within a step"],
)
def test_sigterm_loses_no_finished_step(job, monkeypatch, capsys, hook, when, kept):
    sigterm_at(monkeypatch, cvgl.registry.method_class("uniabg"), hook, when)
    with pytest.raises(SystemExit) as stop:
        cvgl.bench(**job("uniabg", "runs"))
    assert stop.value.code == 143
    (run,) = Path("runs").glob("uniabg*")
    (run / "unfinished/.partial-0123-state.ckpt").touch()
    monkeypatch.setattr(Trainable, "optimizer_step", lambda *_, **__: sys.exit("far enough"))
    with pytest.raises(SystemExit, match="far enough"):
        cvgl.bench(**job("uniabg", "runs"))
    assert f"Resuming after step {kept}" in capsys.readouterr().err and not list(run.rglob(".partial*"))


def test_a_billion_steps_start_at_once(job, monkeypatch):
    monkeypatch.setattr(Trainable, "training_step", lambda self, *_: sys.exit(str(self.progress.stage_steps)))
    with pytest.raises(SystemExit, match=r"^1000000000$"):
        cvgl.bench(**job("sample4geo", "runs") | {"max_steps": 10**9})


def flip_a_byte(path, share=0.7):
    contents = bytearray(path.read_bytes())
    contents[int(share * len(contents))] ^= 0x10
    path.write_bytes(contents)


def test_damage_that_keeps_a_files_length_is_noticed(cli, job):
    first = cvgl.bench(**job("sample4geo", "runs"))
    run = Path(first[0]["run"])
    flip_a_byte(run / first[0]["predictions"], 0.3)
    assert first[0]["predictions"] in cli("compare", run, run, status=2).err
    assert outcome(cvgl.bench(**job("sample4geo", "runs"))) == outcome(first)
    cli("compare", run, run)

    flip_a_byte(run / "model.safetensors")
    for use in (
        lambda: cvgl.load_model(run),
        lambda: cvgl.bench(**job("sample4geo", "runs")),
        lambda: cvgl.bench("sample4geo", "custom", root=first[0]["root"], checkpoint=run),
    ):
        with pytest.raises(cvgl.UsageError, match=r"model\.safetensors is damaged"):
            use()


def test_a_damaged_training_state_is_not_resumed_from(job, monkeypatch):
    sigterm_at(monkeypatch, Trainable, "training_step", lambda model: model.progress.step == 1)
    with pytest.raises(SystemExit):
        cvgl.bench(**job("sample4geo", "runs"))
    flip_a_byte(next(Path("runs").rglob("state.ckpt")), 0.5)
    with pytest.raises(cvgl.UsageError, match=r"state\.ckpt is damaged"):
        cvgl.bench(**job("sample4geo", "runs"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_reported_with_the_files_name(cli, monkeypatch):
    monkeypatch.setattr(Path, "write_text", lambda *_, write=Path.write_text, **__: write(Path("/dev/full"), "x"))
    error = cli("leaderboard", "--published", "--output", "out/board.md", status=2).err
    assert "No space left" in error and "out/board.md" in error
