import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run in two processes, on networks too small for threads

import fabricate
import pytest

from cvgl.cli import main


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["CVGL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CVGL_DATA", raising=False)
    monkeypatch.setattr("cvgl.registry._IN_USE", {})


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CVGL_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def real_data():
    """Other people's files, which the repository does not hold."""
    if not os.environ.get("CVGL_TEST_DATA"):
        pytest.skip("set CVGL_TEST_DATA to a folder with naip/, brighton/ and lusnar-annotations/")
    return Path(os.environ["CVGL_TEST_DATA"])


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """A custom dataset that no test may change."""
    return fabricate.custom(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="session")
def traverse(tmp_path_factory):
    return fabricate.traverse(tmp_path_factory.mktemp("traverse"))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process. Keywords become --set options."""

    def run(*arguments, status=0, **options):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["cvgl", *map(str, arguments), *fabricate.assignments(options)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if out and "--json" in arguments else None)

    return run
