"""`events.jsonl`: the history of a run, one event a line."""

import json
from pathlib import Path

from tunery.specs.events import Event
from tunery.storage.files import write_text

EVENTS_FILE = "events.jsonl"


class EventLog:
    def __init__(self, folder: Path) -> None:
        self._path = folder / EVENTS_FILE

    def __call__(self, event: Event) -> None:
        if event.kind != "progress":
            with self._path.open("a", encoding="utf-8", newline="\n") as file:
                file.write(json.dumps(event.model_dump(exclude_none=True)) + "\n")

    def clear(self) -> None:
        write_text(self._path, "")

    def rewind(self, step: int, source: Path) -> None:
        """Takes the history in the folder `source` up to a step, so that no step is listed twice."""
        path = source / EVENTS_FILE
        lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.is_file() else []
        write_text(self._path, "".join(f"{line}\n" for line in lines if _is_history(line, step)))


def _is_history(line: str, step: int) -> bool:
    try:
        event = Event.model_validate_json(line)
    except ValueError:
        return False  # The process died in the middle of this line.
    return event.kind != "finished" and (event.step or 0) <= step
