"""A rendered file, with errors and warnings that name the line and the key."""

import re
from dataclasses import dataclass, field

from tunery.specs.errors import InputError
from tunery.specs.workflows.bounds import Place
from tunery.workflow_files.text import Text
from tunery.workflow_files.trees import Node


@dataclass
class Document:
    """A place begins below the key `workflow`."""

    text: Text
    root: Node
    _warnings: dict[str, str] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    def warn(self, place: Place, message: str) -> None:
        """Once for each message, though many tasks may earn it."""
        if message not in self._warnings:
            self._warnings[message] = self.located(place, message)

    def error(self, place: Place, message: str, quote: str = "") -> InputError:
        return InputError(self.located(place, message, quote))

    def located(self, place: Place, message: str, quote: str = "") -> str:
        lines = self.root.lines_of(("workflow", *place))
        with_quote = (one for one in lines if quote in "".join(self.text.lines[one - 1 : one]))
        return f"{self.text.where(next(with_quote, lines[0]))}: {self._key(place)}: {message}"

    def _key(self, place: Place) -> str:
        """Such as tasks[train].inputs[0]. A name tells more than an index where a loop made the tasks."""
        key, node = "", self.root.entries.get("workflow")
        for step in place:
            if isinstance(step, str):
                key, node = f"{key}.{step[:60]}", node.entries.get(step) if node else None
                continue
            node = node.value[step] if node and isinstance(node.value, list) else None
            name = node.entries.get("name") if node and key.endswith(("tasks", "groups")) else None
            label = name.value if name and isinstance(name.value, str) else ""
            key += f"[{label if re.fullmatch(r'[A-Za-z][A-Za-z0-9_-]{0,62}', label) else step}]"
        return key.removeprefix(".") or "workflow"
