"""YAML as a tree that keeps each word as it was typed, with its line, and that no alias can blow up."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from tunery.specs.errors import InputError
from tunery.specs.workflows.bounds import DEEPEST, MOST_CHARACTERS, MOST_VALUES, Place
from tunery.workflow_files.scalars import NULLS
from tunery.workflow_files.text import Text

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_UNQUOTED_TAGS = {_TAG + name for name in ("int", "float", "bool", "null")}
_TAGS = {None, "!", *_UNQUOTED_TAGS, *(_TAG + name for name in ("str", "binary", "seq", "map"))}
# What YAML forbids, and the characters that it alone takes for the end of a line.
_UNREADABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_QUOTE_TOKEN = 'A value that begins with a token, or has one inside [ ], needs quotes: "{{output}}/x".'


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    line: int
    last_line: int
    is_plain: bool = False
    """A word without quotes, which may stand for a number, a truth or nothing."""
    keys: "dict[str, Node]" = field(default_factory=dict)
    values: int = 1
    characters: int = 0
    depth: int = 0
    """These three are with every alias written out."""

    @property
    def entries(self) -> "dict[str, Node]":
        return self.value if isinstance(self.value, dict) else {}

    @property
    def is_null(self) -> bool:
        return self.is_plain and self.value in NULLS

    def unpacked(self, read: Callable[[str], object], read_keys: bool = True) -> Any:
        """As Python's own values. `read` says what a plain word stands for."""
        if isinstance(self.value, list):
            return [one.unpacked(read, read_keys) for one in self.value]
        if isinstance(self.value, dict):
            return {
                self.keys[key].unpacked(read) if read_keys else key: one.unpacked(read, read_keys)
                for key, one in self.value.items()
            }
        return read(self.value) if self.is_plain else self.value

    def lines_of(self, place: Place) -> range:
        """Of what is at this place, or else of the nearest thing around it."""
        node, line = self, self.line
        for step in place:
            if isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
                line = node.line
            elif key := next((key for key in _spellings(step) if key in node.entries), None):
                line = node.keys[key].line
                # What belongs under an empty `dataset:` may be beside it.
                if key != "dataset" or not node.entries[key].is_null:
                    node = node.entries[key]
            else:
                break
        return range(line, max(line, node.last_line) + 1)


def _spellings(step: str | int) -> tuple[str, ...]:
    return str(step), str(step).lower()


def parse(text: Text) -> Node | None:
    """None if it is empty."""
    if found := _UNREADABLE.search(text.content):
        raise text.error(
            text.content.count("\n", 0, found.start()) + 1,
            f"YAML cannot hold the character U+{ord(found[0]):04X}. Remove it, or escape it in quotes.",
        )
    try:
        return _Composer(text).document()
    except yaml.MarkedYAMLError as error:
        raise _not_yaml(text, error) from None
    except (yaml.YAMLError, ValueError):
        raise text.error(None, "This is not valid YAML. Check its escapes and tags.") from None


def _not_yaml(text: Text, error: yaml.MarkedYAMLError) -> InputError:
    # An open quote, or a key without its colon, is noticed only on a later line.
    began_earlier = error.context in ("while scanning a quoted scalar", "while scanning a simple key")
    mark = error.context_mark if began_earlier else error.problem_mark
    number = min(mark.line + 1, len(text.lines)) if mark else 1
    line = text.lines[number - 1]
    hint = "Check its indentation, and quote any text that has ': ' or brackets."
    if "\t" in line[: len(line) - len(line.lstrip())]:
        hint = "Indent with spaces, not tabs."
    elif "\xa0" in "".join(text.lines[max(number - 2, 0) : number]):
        hint = "This line or the one above has a no-break space. Retype it as a plain one."
    elif line.startswith("```"):
        hint = "Remove the ``` lines around it."
    elif re.search(r"[:\[,-] *\{\{|\[[^\"']*\{\{", line[:1000]):
        hint = _QUOTE_TOKEN
    elif error.context_mark and "flow" in (error.context or ""):
        hint = f"Check the brackets that open on line {text.origin(error.context_mark.line + 1)}."
    shown = f" It renders as: {line.strip()[:100]}" if text.origins and line.strip() else ""
    return text.error(number, f"This is not valid YAML: {error.problem}. {hint}{shown}")


class _Composer:
    def __init__(self, text: Text) -> None:
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text.content, _LOADER)
        self._anchors: dict[str, Node] = {}
        self._written = 0

    def document(self) -> Node | None:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if found and not node.is_null:
                    raise self._text.error(node.line, "A second YAML document begins. Remove the --- above.")
                found = found if node.is_null else node
        return found

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._text.error(
                    line,
                    f"No finished &{event.anchor} comes before *{event.anchor}. If it is text, quote it.",
                )
            return self._anchors[str(event.anchor)]
        if event.tag not in _TAGS:
            raise self._text.error(line, "A workflow has no YAML tags. If the ! is text, quote the value.")
        self._written += 1
        self._require_bounded(line, self._written, 0, depth)
        if isinstance(event, yaml.ScalarEvent):
            is_plain = event.tag in _UNQUOTED_TAGS or (event.tag is None and not event.style)
            node = Node(event.value, line, _last_line(event), is_plain, characters=len(event.value))
        else:
            node = self._collection(event, line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, start: Any, line: int, depth: int) -> Node:
        items: list[Node] = []
        node = Node(items, line, line)
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            items.append(item := self._node(event, depth + 1))
            node.values += item.values
            node.characters += item.characters
            node.depth = max(node.depth, item.depth + 1)
            self._require_bounded(event.start_mark.line + 1, node.values, node.characters, node.depth)
        node.last_line = _last_line(event)
        if isinstance(start, yaml.MappingStartEvent):
            self._pair_up(node, items)
        return node

    def _pair_up(self, node: Node, items: list[Node]) -> None:
        entries: dict[str, Node] = {}
        merged: list[Node] = []
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._text.error(key.line, f"A key should be a name. {_QUOTE_TOKEN}")
            if key.is_plain and key.value == "<<":
                others = value.value if isinstance(value.value, list) else [value]
                merged += others
                if not all(isinstance(other.value, dict) for other in others):
                    raise self._text.error(key.line, "<< should be given an alias of keys, such as *common.")
            elif key.value in entries and not _is_same_word(entries[key.value], value):
                raise self._text.error(
                    key.line, f"'{key.value[:100]}' is here twice, and only one could count. Join them."
                )
            else:
                entries[key.value], node.keys[key.value] = value, key
        for other in merged:
            for name, value in other.entries.items():
                if name not in entries:
                    entries[name], node.keys[name] = value, other.keys[name]
        node.value = entries

    def _require_bounded(self, line: int, values: int, characters: int, depth: int) -> None:
        if depth > DEEPEST:
            raise self._text.error(line, f"This is nested more than {DEEPEST} deep. Flatten it.")
        if values > MOST_VALUES or characters > MOST_CHARACTERS:
            raise self._text.error(
                line,
                f"With its aliases written out, the file has more than {MOST_VALUES:,} values or "
                f"{MOST_CHARACTERS >> 20} MB of text. Make it smaller.",
            )


def _is_same_word(one: Node, other: Node) -> bool:
    return isinstance(one.value, str) and (one.value, one.is_plain) == (other.value, other.is_plain)


def _last_line(event: Any) -> int:
    return int(event.end_mark.line) + 1
