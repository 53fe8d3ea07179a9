"""Records of `source` and `target`, which is one text or a list of several that are all right."""

import re

from tunery.data.columns import Columns
from tunery.data.names import NAMES, plain_name
from tunery.data.records.builder import Builder
from tunery.data.records.text_regression import numbers_in
from tunery.data.rows import Row, UnusableRow, quoted
from tunery.data.values import as_text, unpacked
from tunery.specs.records import Record
from tunery.specs.registry import TEXT_TO_TEXT

_NUMBERED = re.compile(r"(ref|reference|target|summary|translation)_?\d+")
_LANGUAGE = re.compile(
    r"(translation_)?(ar|cs|da|de|el|en|es|fi|fr|he|hi|hu|it|ja|ko|nl|pl|pt|ro|ru|sv|th|tr|uk|vi|zh|arabic"
    r"|chinese|dutch|english|french|german|hindi|italian|japanese|korean|portuguese|russian|spanish)"
)


def prepare(columns: Columns) -> Builder:
    source, targets = _find_columns(columns)
    columns.use(source=source, target=" + ".join(targets))
    columns.warn_of_unused_texts("data.columns.source")

    def build(row: Row, place: str) -> Record:
        record: Record = {"source": as_text(row.get(source), "source").strip()}
        if not columns.labelled:
            return record
        if not record["source"]:
            raise UnusableRow("with no source")
        if not (references := [text for name in targets for text in _references(row.get(name))]):
            raise UnusableRow("with no target")
        return record | {"target": references if len(references) > 1 else references[0]}

    return build


def is_named_for_it(columns: Columns) -> bool:
    """A "target" of a few values is a label, and a "source" of a few is where a text came from."""
    if len(columns.names) == 2 and all(_LANGUAGE.fullmatch(plain_name(name)) for name in columns.names):
        return True
    source, targets = _named_source(columns, "source", "text"), named_targets(columns)
    if not (source and targets):
        return False
    cells = columns.values(target := targets[0])[:50]
    are_phrases = 2 * sum(" " in str(cell).strip() for cell in cells) > len(cells)
    are_words = target not in columns.labels and not numbers_in(target, columns)
    is_named_in_full = source in columns.called(*NAMES["source"])
    return target in columns.texts or (is_named_in_full and (are_phrases or are_words))


def _named_source(columns: Columns, *fields: str) -> str | None:
    named = columns.called(*(name for field in fields for name in NAMES[field]))
    given = next(filter(None, map(columns.given.get, fields)), None)
    return given or next((name for name in named if name in columns.texts), next(iter(named), None))


def named_targets(columns: Columns) -> list[str]:
    if "target" in columns.several or "target" in columns.given:
        return columns.several.get("target") or [columns.given["target"]]
    numbered = [name for name in columns.names if _NUMBERED.fullmatch(plain_name(name))]
    named = sorted(columns.called(*NAMES["target"]), key=lambda name: name not in columns.texts)
    return [*named[:1], *numbered]


def _find_columns(columns: Columns) -> tuple[str, list[str]]:
    # Beside prompts and their responses, a "source" or a "reference" only says where they came from.
    if columns.has("prompt", "response") and not {"source", "target"} & {*columns.given, *columns.several}:
        return columns.require("prompt", TEXT_TO_TEXT), [columns.require("response", TEXT_TO_TEXT)]
    source = _named_source(columns, "source", "prompt", "text")
    targets = named_targets(columns) or list(filter(None, [columns.find("response")]))
    if source and (targets or not columns.labelled):
        return source, targets
    others = [name for name in columns.names if name not in (source, *targets, columns.find("id"))]
    wanted = (not source) + (not targets and columns.labelled)
    texts = others if len(others) == wanted else [name for name in others if name in columns.texts]
    if len(texts) != wanted and (columns.labelled or len(texts) != 2):
        raise columns.missing("target" if source else "source", TEXT_TO_TEXT)
    source = source or texts.pop(0)
    targets = targets or (texts if columns.labelled else [])
    if len(columns.names) > 1:
        learnt = f" and {quoted(targets[0])} as the target to write" if columns.labelled else ""
        columns.report.warn(
            f"took {quoted(source)} as the source{learnt}. "
            "To change that, set data.columns.source and data.columns.target."
        )
    return source, targets


def _references(cell: object) -> list[str]:
    listed = unpacked(cell)
    is_list = isinstance(listed, list) and (listed is cell or all(isinstance(one, str) for one in listed))
    texts = (as_text(one, "target") for one in (listed if is_list else [cell]))
    return [text.strip() for text in texts if text.strip()]
