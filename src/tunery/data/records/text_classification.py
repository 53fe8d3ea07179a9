"""Records of `text`, an optional `text_pair`, and `label`."""

from tunery.data.columns import Columns
from tunery.data.names import NAMES
from tunery.data.records.builder import Builder, cell
from tunery.data.records.texts import guessed_texts, named_texts, texts_in
from tunery.data.rows import BadRow, Row, UnusableRow, quoted
from tunery.data.tags import is_prefixed_tag
from tunery.data.values import as_text, unpacked
from tunery.specs.errors import some
from tunery.specs.records import Record
from tunery.specs.registry import MULTI_LABEL_CLASSIFICATION, TEXT_CLASSIFICATION


def prepare(columns: Columns) -> Builder:
    text, pair, label = _find_columns(columns)
    if label and columns.labelled and "label" not in columns.given:
        _refuse_entity_tags(label, columns)
    columns.use(text=text, text_pair=pair, label=label)
    columns.warn_of_unused_texts("data.columns.text")

    def build(row: Row, place: str) -> Record:
        record = texts_in(row, text, pair, columns)
        value = cell(row, label)
        if isinstance(value, str) and value.startswith(("['", '["')):
            value = unpacked(value)
        if isinstance(value, list) and len(value) <= 1:
            value = value[0] if value else None
        if isinstance(value, list) and columns.labelled:
            raise BadRow(
                f"this row has several labels, {quoted(value)}. Give each text one label, "
                f"or add --task {MULTI_LABEL_CLASSIFICATION}."
            )
        if not isinstance(value, list) and (name := as_text(value, "label")).strip():
            record["label"] = name
        elif columns.labelled:
            raise UnusableRow("with no label")
        return record

    return build


def _find_columns(columns: Columns) -> tuple[str, str | None, str | None]:
    (text, pair), label = named_texts(columns), columns.find("label")
    guessed = not text or (columns.labelled and not label)

    if not text:
        text, pair = guessed_texts(columns, pair, [label] if label else [], TEXT_CLASSIFICATION)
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
