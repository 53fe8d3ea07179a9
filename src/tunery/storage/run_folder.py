"""The output folder of a training run: who holds it, and how the finished model gets there."""

import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import Field

from tunery.specs.errors import InputError, some
from tunery.storage import files, tensor_files
from tunery.storage.checkpoints import STATE_FILE, Checkpoints
from tunery.storage.documents import Document
from tunery.storage.event_log import EVENTS_FILE
from tunery.storage.model_files import (
    EXPORTS,
    PICKLED_WEIGHTS,
    PICTURES,
    REPORTS,
    SAFE_WEIGHTS,
    SEARCH_REPORTS,
    SETTINGS,
)
from tunery.storage.model_info import INFO_FILE, ModelInfo, read_info

RUN_FILE = "run.json"
SHARED = "checkpoints/shared/"
"""The work that the trials of a search have in common."""
_LOCK_FILE = ".tunery.lock"
_TENSORBOARD_FILE = "tensorboard/events.out.tfevents.{}.tunery"
# Left over from an earlier model, any of these would be loaded together with the new one.
_MODEL_FILES = (*SETTINGS, *SAFE_WEIGHTS, *PICKLED_WEIGHTS, *EXPORTS, *SEARCH_REPORTS, *PICTURES, *REPORTS)


class RunRecord(Document):
    """What was asked for and what was chosen. A resumed run reuses the choices."""

    identity: str
    requested: dict[str, Any]
    data: str
    spec: dict[str, Any]
    warnings: list[str]
    model_identity: str | None = None
    """Of the model that it started from."""
    diverged: bool = False
    resumed_from: str | None = None
    run_id: str = Field(default_factory=lambda: uuid.uuid4().hex, pattern=r"^[0-9a-f]{32}$")
    """What trackers know the run by. Unlike the identity, it differs each time that a run starts anew."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.lessons = self.checkpoints.folder / "teacher"
        """A teacher's outputs, or the starting model's, kept until the model is published."""
        self.shared = path / SHARED
        self._record = self.checkpoints.folder / RUN_FILE

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. A folder made here is removed again if nothing was put in it."""
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        lock = FileLock(self.path / _LOCK_FILE)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Wait, or choose another --out."
            ) from None
        except OSError as error:
            reason = "it is a file" if self.path.is_file() else error.strerror
            raise InputError(
                f"Cannot write to the folder {self.path}: {reason}. Choose another --out."
            ) from None
        try:
            yield
        finally:
            # Unlinked while still held: a later run then locks a new file, never this one.
            with suppress(OSError):
                (self.path / _LOCK_FILE).unlink()
            lock.release()
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()

    def unfinished(self) -> RunRecord | None:
        return RunRecord.read(self._record) if self._record.is_file() else None

    def finished(self) -> ModelInfo | None:
        return read_info(self.path)

    def require_unused(self, difference: str) -> None:
        names = sorted(path.name for path in self.path.iterdir() if not path.name.startswith("."))
        if self._record.is_file() or INFO_FILE in names:
            raise InputError(
                f"{self.path} holds another run{difference}. "
                "Choose another --out, or add --overwrite to replace it."
            )
        # A run that was killed as it began leaves nothing but a folder for its checkpoints, and its lessons.
        inside = {*self.checkpoints.folder.glob("[!.]*")} - {self.lessons, self.shared}
        if names and (names != ["checkpoints"] or inside):
            raise InputError(
                f"{self.path} is not empty: it holds {some(names, 3)}. "
                "Choose another --out, or add --overwrite to write the model there."
            )

    def require_apart_from(self, model: str) -> None:
        folder, own = Path(model), self.path.resolve()
        if folder.is_dir() and (folder == own or folder.is_relative_to(own / "checkpoints")):
            raise InputError(
                f"Writing to {self.path} would replace the model that it starts from. Choose another --out."
            )

    def set_foreign_files_aside(self) -> list[str]:
        """In a folder that holds no run of tunery's, a file with one of its names is the user's own."""
        if self._record.is_file() or (self.path / INFO_FILE).is_file():
            return []
        patterns = ("README.md", EVENTS_FILE, "checkpoints/step-*", *_MODEL_FILES)
        found = sorted(
            path.relative_to(self.path) for pattern in patterns for path in self.path.glob(pattern)
        )
        if not found:
            return []
        aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=self.path))
        for name in found:
            (aside / name).parent.mkdir(exist_ok=True)
            (self.path / name).rename(aside / name)
        return [f"Moved {some(found)} to {aside}, because the model needs those names."]

    def go_back_to(self, checkpoint: Path, record: RunRecord) -> None:
        """Makes a checkpoint, of this folder or another, the latest one here."""
        is_own = checkpoint.resolve().parent == self.checkpoints.folder.resolve()
        if checkpoint != self.checkpoints.latest():
            # Until the checkpoint is in place, a repeated command must not take the move for done.
            self.begin(record.model_copy(update={"resumed_from": None}), keep_checkpoints=is_own)
            self.checkpoints.go_back_to(checkpoint)
        self.begin(record, keep_checkpoints=True)

    def begin(self, record: RunRecord, *, keep_checkpoints: bool) -> None:
        """An earlier model stays in place until `publish`, so a failed run does not cost it."""
        self.checkpoints.folder.mkdir(exist_ok=True)
        files.remove_leftovers(self.checkpoints.folder)
        if not keep_checkpoints:
            self._remove_history()
        record.write(self._record)

    def new_tensorboard_file(self) -> Path:
        """Empties the earlier ones: an open TensorBoard may get stuck on a file that is gone."""
        for file in self._tensorboard_files():
            files.write_text(file, "")
        path = self.path / _TENSORBOARD_FILE.format(f"{time.time():.6f}")
        path.parent.mkdir(exist_ok=True)
        return path

    def mark_diverged(self) -> None:
        """Lets a run with other settings take the folder, as the advice on divergence says to."""
        record = self.unfinished()
        if record is not None:
            record.model_copy(update={"diverged": True}).write(self._record)

    def forget_earlier_run(self) -> None:
        """Its model stays, until another is published."""
        if self._record.is_file() or (self.path / INFO_FILE).is_file():
            self._remove_history()
            self._record.unlink(missing_ok=True)

    def remove_checkpoints(self) -> None:
        self.checkpoints.keep(0)
        with suppress(OSError):
            self.checkpoints.folder.rmdir()

    def publish(self, step: int, info: ModelInfo, card: str, add_report: Callable[[Path], None]) -> None:
        """Copies a checkpoint's model to the top. Killed half way, it can simply run again."""
        staged = self.checkpoints.folder / ".model"
        with files.new_folder(staged) as copy:
            for file in self.checkpoints.path(step).iterdir():
                is_tensors = ".safetensors" in file.name
                if file.is_file() and not is_tensors and file.name not in (STATE_FILE, RUN_FILE, INFO_FILE):
                    shutil.copyfile(file, copy / file.name)
            tensor_files.copy_model(self.checkpoints.path(step), copy)
            (copy / "README.md").write_text(card, encoding="utf-8")
            add_report(copy)
        self.replace_model(staged)
        info.write(self.path / INFO_FILE)
        self._record.unlink()
        shutil.rmtree(self.lessons, ignore_errors=True)

    def replace_model(self, staged: Path) -> None:
        """The record goes first, and is written last, so a mixture of two models never looks whole."""
        for pattern in (INFO_FILE, *_MODEL_FILES):
            for old in self.path.glob(pattern):
                old.unlink()
        for file in staged.iterdir():
            file.replace(self.path / file.name)
        staged.rmdir()

    def _remove_history(self) -> None:
        self.checkpoints.keep(0)
        for file in self._tensorboard_files():
            with suppress(OSError):  # Windows will not remove a file that TensorBoard has open.
                file.unlink()

    def _tensorboard_files(self) -> list[Path]:
        return list(self.path.glob(_TENSORBOARD_FILE.format("*")))
