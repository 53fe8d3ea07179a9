"""Records of `text`, an optional `text_pair`, and `label`."""

from tunery.data.columns import Columns
from tunery.data.names import NAMES, TEXT_PAIRS
from tunery.data.records.builder import Builder, cell
from tunery.data.rows import BadRow, Row, UnusableRow, quoted
from tunery.data.tags import is_prefixed_tag
from tunery.data.values import as_text, unpacked
from tunery.specs.errors import some
from tunery.specs.records import Record
from tunery.specs.registry import TEXT_CLASSIFICATION


def prepare(columns: Columns) -> Builder:
    text, pair, label = _find_columns(columns)
    if label and columns.labelled and "label" not in columns.given:
        _refuse_entity_tags(label, columns)
    columns.use(text=text, text_pair=pair, label=label)
    columns.warn_of_unused_texts("data.columns.text")

    def build(row: Row, place: str) -> Record:
        record = {"text": as_text(row.get(text), "text")}
        if pair:
            record["text_pair"] = as_text(row.get(pair), "second text")
        if columns.labelled and not "".join(record.values()).strip():
            raise UnusableRow("with no text")
        value = cell(row, label)
        if isinstance(value, str) and value.startswith(("['", '["')):
            value = unpacked(value)
        if isinstance(value, list) and len(value) <= 1:
            value = value[0] if value else None
        if isinstance(value, list) and columns.labelled:
            raise BadRow(f"this row has several labels, {quoted(value)}. Give each text one label.")
        if not isinstance(value, list) and (name := as_text(value, "label")).strip():
            record["label"] = name
        elif columns.labelled:
            raise UnusableRow("with no label")
        return record

    return build


def _find_columns(columns: Columns) -> tuple[str, str | None, str | None]:
    text, pair, label = columns.given.get("text"), columns.given.get("text_pair"), columns.find("label")
    if not text and not pair:
        pairs = (columns.called(*names) for names in TEXT_PAIRS)
        text, pair = next(
            (found for found in pairs if len(found) == 2 and _is_pair(found, columns)), [None] * 2
        )
    elif not pair:
        pair = next(iter(columns.called("text_pair")), None)
    text = text or columns.find("text")
    guessed = not text or (columns.labelled and not label)

    if not text:
        others = [name for name in columns.names if name not in (label, pair) and columns.values(name)]
        texts = [name for name in others if name in columns.texts]
        # Texts of one word are told from their labels only by not repeating.
        candidates = texts or [name for name in others if name not in columns.labels] or others
        if len(texts) == 2 and not pair and len(columns.names) == 3 and (label or columns.labels):
            text, pair = texts
        elif len(candidates) == 1:
            text = candidates[0]
        elif len(columns.names) == 1 and not label:
            text = columns.names[0]
        else:
            raise columns.missing("text", TEXT_CLASSIFICATION)
    if not label and columns.labelled:
        candidates = [name for name in columns.labels if name not in (text, pair)]
        if len(candidates) != 1:
            raise columns.missing("label", TEXT_CLASSIFICATION)
        label = candidates[0]

    unused = columns.called(*NAMES["text"], *(NAMES["label"] if columns.labelled else []))
    unused = [
        name
        for name in unused
        if name not in (text, pair, label, *(columns.texts if columns.labelled else ()))
    ]
    settled = {"text", "label"} <= columns.given.keys() or len(columns.names) == 1
    if (guessed or unused) and not settled:
        fields = {"text": text, "text_pair": pair, "label": label}
        choices = ", ".join(f"{field} from {quoted(name)}" for field, name in fields.items() if name)
        left = f"; {some(map(quoted, unused))} went unused" if unused else ""
        columns.report.warn(f"took {choices}{left}. To change that, set data.columns.text or .label.")
    return text, pair, label


def _refuse_entity_tags(label: str, columns: Columns) -> None:
    labels = set(map(str, columns.values(label)))
    if "O" in labels and any(map(is_prefixed_tag, labels)):
        raise columns.report.error(
            f"{quoted(label)} holds entity tags, one token a row. Save the data as CSV or CoNLL, with an "
            "empty line after each sentence. If they are classes, set data.columns.label."
        )


def _is_pair(found: list[str], columns: Columns) -> bool:
    """In a table of questions and answers with no label column, the answers are the labels."""
    may_be_label = found[1] in columns.called(*NAMES["response"]) and found[1] in columns.labels
    return bool(columns.find("label")) or not may_be_label
