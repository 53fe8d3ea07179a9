"""An installed copy works away from the checkout. The dependencies are those of this environment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runs import QUICK, as_flags, write_jsonl
from tests.toy_data import TEXT, records

ROOT = Path(__file__).parents[1]


def run(*words, **options):
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True, **options).stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*-py3-none-any.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_trains_a_model(tiny_model, tmp_path, package):
    site = tmp_path / "site"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--target",
        site,
        package(tmp_path),
    )
    path = f"{site}{os.pathsep}{ROOT / 'tests/base_install'}"
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}}
    assert run(sys.executable, "-c", "import tunery; print(tunery.__file__)", **away).startswith(str(site))
    write_jsonl(tmp_path / "data.jsonl", records(TEXT))
    words = [
        "train",
        "data.jsonl",
        "--model",
        tiny_model("bert"),
        "--out",
        "model",
        "--json",
        *as_flags(QUICK),
    ]
    assert json.loads(run(shutil.which("tunery", path=site / "bin"), *words, **away))["steps"] == 4
