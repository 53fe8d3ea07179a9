"""The checkpoints of one run. Each is a model folder with the state of the loop beside it."""

import re
import shutil
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from tunery.specs.results import ClassScore
from tunery.storage import files
from tunery.storage.documents import Document

STATE_FILE = "state.json"
OPTIMIZER_FILE = "optimizer.safetensors"


class LoopState(Document):
    """The order of the data and the random draws follow from the step, so they need no state."""

    step: int = 0
    tokens: int = 0
    """Of all the steps so far."""
    loss: float = 0.0
    seconds: float = 0.0
    finished: bool = False
    metrics: dict[str, float] = {}
    """Of this step, if it was evaluated."""
    metrics_before: dict[str, float] = {}
    best_step: int | None = None
    best_metrics: dict[str, float] = {}
    best_classes: dict[str, ClassScore] = {}
    fitted: dict[str, Any] = {}
    """The settings that the latest evaluation chose."""
    best_fitted: dict[str, Any] = {}
    evaluations_without_gain: int = 0
    micro_batch_tokens: int
    loss_scaler: dict[str, Any] = {}


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step}"

    def steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(name[1]) for name in names if name)

    def latest(self) -> Path | None:
        steps = self.steps()
        return self.path(steps[-1]) if steps else None

    def write(self, step: int) -> AbstractContextManager[Path]:
        return files.new_folder(self.path(step))

    def keep(self, latest: int, also: int | None = None) -> None:
        for step in self.steps()[::-1][latest:]:
            if step != also:
                files.remove_folder(self.path(step))

    def go_back_to(self, checkpoint: Path) -> None:
        state = LoopState.read(checkpoint / STATE_FILE)
        sources = {state.step: checkpoint}
        if state.best_step is not None and state.best_step != state.step:
            best = Checkpoints(checkpoint.parent).path(state.best_step)
            if best.is_dir():
                sources = {state.best_step: best} | sources
        if checkpoint.resolve().parent == self.folder.resolve():
            for step in reversed(self.steps()):
                if step > state.step:
                    files.remove_folder(self.path(step))
            return
        for step, source in sources.items():
            with self.write(step) as copy:
                shutil.copytree(source, copy, dirs_exist_ok=True, copy_function=shutil.copyfile)
