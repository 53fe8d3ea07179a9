"""Runs an action's children one after another, in its own process, which loads torch only once."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import methodcaller
from pathlib import Path

from tunery import actions
from tunery.backends.interpreter import return_free_memory
from tunery.presets.machine import is_out_of_memory
from tunery.specs import parsing
from tunery.specs.children import Child, Children, InputsChanged, Outcome
from tunery.specs.context import Context, Inputs
from tunery.specs.errors import InputError, Interrupted, TuneryError
from tunery.specs.events import Event
from tunery.specs.registry import facts_of
from tunery.storage import files
from tunery.storage.documents import Document

_MOST_DEATHS = 3


class _Record(Document):
    deaths: int = 0
    """How often the process ended while this child ran."""
    seconds: float = 0
    outcome: Outcome | None = None


class LocalChildren(Children):
    """A child that writes no files runs anew each time, because the user's own files may have changed."""

    def __init__(self, root: Path, inputs: Inputs, context: Context) -> None:
        self._root, self._context = root, context
        # Each child reads the data again.
        data, held = (list(one) if isinstance(one, Iterator) else one for one in (inputs.data, inputs.eval))
        self._inputs = Inputs(data, held)
        self._started: dict[str, Child] = {}

    def start(self, child: Child) -> None:
        self._started[child.key] = child
        if child.begins_with and not self.folder(child.key).is_dir():
            with files.new_folder(self.folder(child.key)) as partial:
                for key, prefix in child.begins_with.items():
                    files.link_all(self.folder(key), partial, methodcaller("startswith", prefix))

    def wait(self, keys: Collection[str], most_seconds: float | None = None) -> list[Outcome]:
        child, began = self._started[next(iter(keys))], time.monotonic()

        def is_over() -> bool:
            is_late = most_seconds is not None and time.monotonic() - began >= most_seconds
            return is_late or (most_seconds is not None and self._context.finish_early)

        try:
            with self._recorded(child) as record:
                record.outcome = record.outcome or self._run(child, Context(should_stop=is_over))
            return_free_memory()  # Or the next child would plan for less.
        except Interrupted:
            if not is_over():
                raise
            return []
        finally:
            self.seconds += time.monotonic() - began
        return [record.outcome.model_copy(update={"seconds": record.seconds})]

    def folder(self, key: str) -> Path:
        return self._root / key

    def discard(self, key: str, sparing: str | None = None) -> None:
        if sparing is None:
            return files.remove_folder(self.folder(key))
        for name, path in files.visible_files(self.folder(key)).items():
            if not name.startswith(sparing):
                with suppress(PermissionError):  # Windows will not remove weights that are mapped.
                    path.unlink()
        return None

    @contextmanager
    def _recorded(self, child: Child) -> Iterator[_Record]:
        if not facts_of(child.action).gives:
            yield _Record()
            return
        file, began = self._root / f"{child.key}.json", time.monotonic()
        record = _Record.read(file) if file.is_file() else _Record()
        if record.deaths >= _MOST_DEATHS and record.outcome is None:
            words = f"The process died {record.deaths} times in this job, perhaps for want of memory."
            record.outcome = Outcome(key=child.key, error=words)
        record.model_copy(update={"deaths": record.deaths + (record.outcome is None)}).write(file)
        try:
            yield record
        except Exception as error:
            # Or a fault that comes back each time would hold the parent at this child for good.
            record.deaths += not (isinstance(error, TuneryError) or files.tells_of_full_disk(error))
            raise
        finally:
            record.seconds += time.monotonic() - began
            with suppress(OSError):  # A full disk has been reported already.
                record.write(file)

    def _run(self, child: Child, context: Context) -> Outcome:
        def pass_on(event: Event) -> None:
            if event.kind in ("step", "progress"):
                self._context.emit(event)

        context = replace(context, out=self.folder(child.key), listeners=[pass_on])
        folders = {name: self.folder(key) for name, key in child.reads.items()}
        inputs = Inputs(self._inputs.data, self._inputs.eval if child.needs_eval else None, folders=folders)
        try:
            spec = parsing.build(parsing.spec_class(child.action), child.spec)
            result = actions.run(child.action, spec, inputs, context)
        except TuneryError as error:
            if isinstance(error, Interrupted | InputsChanged) or files.tells_of_full_disk(error):
                raise
            return Outcome(key=child.key, error=str(error), is_refusal=isinstance(error, InputError))
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return Outcome(key=child.key, error="Memory ran out.")
        return Outcome(key=child.key, result=result.model_dump(mode="json"))
