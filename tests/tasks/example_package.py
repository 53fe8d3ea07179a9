"""Makes packages of tasks look installed."""

import tomllib
from pathlib import Path

from tunery.specs.registry import TASKS
from tunery.specs.task_facts import ENTRY_POINTS

EXAMPLE = Path(__file__).parents[2] / "examples/custom-tasks"


def record_installed(folder, entry_points=None):
    """Gives the folders that Python must search. Unless told otherwise, it is the example's own project."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    lines = [
        f"{name} = {value}" for name, value in (entry_points or project["entry-points"][ENTRY_POINTS]).items()
    ]
    (info := folder / "tasks-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tasks\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("\n".join([f"[{ENTRY_POINTS}]", *lines]))
    return [str(folder), str(EXAMPLE)]


def use_here(monkeypatch, folders):
    for folder in folders:
        monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(TASKS, "__dict__", {"built_in": TASKS.built_in, "_loaded": {}})
