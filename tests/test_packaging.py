import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fabricate import REPOSITORY, assignments, tiny


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_from_an_empty_folder(tmp_path, source):
    copy, pip = tmp_path / "copy", [sys.executable, "-m", "pip", "-q"]
    plain = ["--no-index", "--no-deps", "--no-build-isolation"]
    shutil.copytree(REPOSITORY, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "runs", "data"))
    if source == "git":
        for arguments in (
            ["init", "-q"],
            ["add", "."],
            ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "all"],
        ):
            subprocess.run(["git", *arguments], cwd=copy, check=True)
        requirement = f"git+{copy.as_uri()}"
    else:
        subprocess.run([*pip, "wheel", *plain, copy], check=True)
        requirement = next(tmp_path.glob("*.whl"))
    subprocess.run([*pip, "install", *plain, "--target", "site", requirement], check=True)
    shutil.rmtree(copy)

    (tmp_path / "empty").mkdir()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1"}

    def python(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd="empty", env=environment, text=True)

    assert python("-c", "import cvgl.utils.files; print(cvgl.utils.files.CONFIGS)").strip() == str(
        tmp_path / "site/cvgl/configs"
    )
    options = tiny(
        "uniabg", backbone_levels=None, frozen_groups=0, test_rotations=1, rounds=1, stage1_lr=[], grid_size=32
    )
    results = json.loads(
        python("../site/bin/cvgl", "bench", "--suite", "demo", "--json", "--output", "a.html", *assignments(options))
    )
    assert {result["method"] for result in results} == {"zeroshot", "mfaf", "uniabg", "bev-ncc", "warg"}
    assert "warg" in Path("empty/a.html").read_text() and Path("empty/runs/leaderboard.csv").exists()
