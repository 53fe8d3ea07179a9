"""Data whose task and labels are not known yet, so that it has to be read in several ways."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tunery.actions.annotate.kinds import KINDS
from tunery.data.dataset import Dataset
from tunery.data.names import NAMES, plain_name
from tunery.data.reading import read_dataset
from tunery.specs import registry
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError

_MATERIAL = (*NAMES["context"], *NAMES["prompt"])


class Source:
    """Each way is read once."""

    def __init__(self, given: Any, options: DataOptions) -> None:
        self.given, self.options = list(given) if isinstance(given, Iterator) else given, options
        self._read: dict[tuple[str | None, bool, str], Dataset | InputError] = {}
        if isinstance(given, str | os.PathLike) and os.path.exists(given) and Path(given).is_fifo():  # noqa: PTH110
            self._scratch = tempfile.TemporaryDirectory()
            self.given = Path(self._scratch.name, Path(given).name)
            with Path(given).open("rb") as pipe, self.given.open("wb") as copy:
                shutil.copyfileobj(pipe, copy)

    def read(self, task: str | None, *, labelled: bool) -> Dataset:
        if isinstance(found := self._outcome(task, labelled), InputError):
            raise found
        return found

    def tried(self, task: str | None, *, labelled: bool) -> Dataset | None:
        return None if isinstance(found := self._outcome(task, labelled), InputError) else found

    def likeliest_task(self, has_names: bool) -> str:
        """Without labels, only the columns' names can tell."""
        for labelled in (True, False):
            data = self.tried(None, labelled=labelled)
            if data and data.task not in registry.CORPUS_TASKS and not is_misread(data):
                is_for_names = data.task not in KINDS or KINDS[data.task].has_names
                return data.task if is_for_names or not has_names else registry.TEXT_CLASSIFICATION
        telling = {registry.TOKEN_CLASSIFICATION: "tokens"}
        telling |= {} if has_names else {registry.QUESTION_ANSWERING: "question", registry.CHAT: "prompt"}
        for task, field in telling.items():
            if data := self.tried(task, labelled=False):
                column = plain_name(data.columns.get(field, "").partition(" + ")[0])
                if column in NAMES[field] or data.format in ("conll", "squad"):
                    return task
        return registry.TEXT_CLASSIFICATION

    def _outcome(self, task: str | None, labelled: bool) -> Dataset | InputError:
        if (key := (task, labelled, self.options.model_dump_json())) not in self._read:
            try:
                self._read[key] = data = read_dataset(
                    self.given, task=task, options=self.options, labelled=labelled
                )
                if registry.TASKS[data.task].media:  # They are slow to read, and read alike under their task.
                    self._read[data.task, *key[1:]] = data
            except InputError as error:
                self._read[key] = error
        return self._read[key]


def is_misread(data: Dataset) -> bool:
    """Of two texts the second is taken for a reply, also where it is a context that goes with the first."""
    is_from_columns = data.task == registry.CHAT and "prompt" in data.columns
    return is_from_columns and plain_name(data.columns.get("response", "context")) in _MATERIAL
