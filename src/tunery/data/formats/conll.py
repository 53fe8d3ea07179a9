"""CoNLL: a token and its tag on each line, and an empty line after each sentence."""

import re
from collections import Counter

from tunery.data.formats.objects import rows_from_values
from tunery.data.rows import Report, Rows, quoted
from tunery.data.tags import is_prefixed_tag
from tunery.specs.data import DataOptions, RecordField

Sentence = list[tuple[int, list[str]]]  # the line number and the fields of each token


def looks_like_conll(lines: list[str]) -> bool:
    sentences = _sentences(lines[:2000])
    rows = [fields for sentence in sentences for _, fields in sentence]
    tags = Counter(fields[-1] for fields in rows if len(fields) > 1 and " " not in fields[0])
    if not tags or tags.total() < 0.9 * len(rows):
        return False
    prefixed = sum(number for tag, number in tags.items() if is_prefixed_tag(tag))
    if prefixed and prefixed + tags["O"] >= 0.8 * len(rows):
        return True
    return len(sentences) > 1 and tags["O"] > len(rows) / 3


def read_conll(lines: list[str], options: DataOptions, labelled: bool, report: Report) -> Rows:
    sentences = _sentences(lines)
    if sentences and _is_header(sentences[0][0][1], options):
        sentences = [sentence for sentence in [sentences[0][1:], *sentences[1:]] if sentence]
    rows = [fields for sentence in sentences for _, fields in sentence]
    if not rows:
        raise report.error("there are no examples in it.")
    width = Counter(map(len, rows)).most_common(1)[0][0]
    numbered = width > 2 and all(sentence[0][1][0] in ("0", "1") for sentence in sentences)
    token_column = _column("tokens", options, width, report) or 1 + numbered
    tag_column = _column("tags", options, width, report) if labelled else None
    tag_column = tag_column or _tag_column(rows[:5000], width)
    if labelled and width > 2 and "tags" not in options.columns:
        report.warn(f"the tags were taken from column {tag_column}. For another, set data.columns.tags.")

    values = []
    for sentence in sentences:
        for number, fields in sentence:
            if len(fields) < token_column or (labelled and len(fields) != max(width, 2)):
                raise report.error(
                    f"expected {max(width, 2)} columns, with a token and its tag, but found "
                    f"{quoted(' '.join(fields))}. Tag a token outside any entity as O.",
                    f"line {number}",
                )
        row = {"tokens": [fields[token_column - 1] for _, fields in sentence]}
        if width > 1 and all(len(fields) == width for _, fields in sentence):
            row["tags"] = [fields[tag_column - 1] for _, fields in sentence]
        values.append((f"line {sentence[0][0]}", row))
    read = rows_from_values("conll", values, None, report)
    return Rows(read.format, read.items, read.places, has_columns=False)


def _sentences(lines: list[str]) -> list[Sentence]:
    sentences: list[Sentence] = [[]]
    for number, line in enumerate(lines, 1):
        fields = [
            field.strip(" ") for field in line.strip(" \t").split("\t" if "\t" in line.strip() else " ")
        ]
        fields = [field for field in fields if field]
        if not line.strip() or fields[0] == "-DOCSTART-":
            sentences.append([])
        elif sentences[-1] or not _is_comment(line, fields):
            sentences[-1].append((number, fields))
    return [sentence for sentence in sentences if sentence]


def _is_comment(line: str, fields: list[str]) -> bool:
    """Hashtags and a lone # are tokens; what sets them apart from a comment is their tag."""
    has_tag = len(fields) > 1 and re.fullmatch(r"[A-Z]+", fields[-1]) and ("\t" in line or len(fields) == 2)
    return bool(re.match(r"#+ |#.* = ", line)) and not (
        has_tag or fields[-1] == "O" or is_prefixed_tag(fields[-1])
    )


def _is_header(fields: list[str], options: DataOptions) -> bool:
    if options.header is not None:
        return options.header
    return bool(re.fullmatch(r"(token|word)s? .*(tag|label|ner)s?", " ".join(fields).lower()))


def _column(field: RecordField, options: DataOptions, width: int, report: Report) -> int | None:
    if (wanted := options.columns.get(field)) is None:
        return None
    if not str(wanted).isdecimal() or not 1 <= int(wanted) <= width:
        raise report.error(f"data.columns.{field} must be a column number from 1 to {width} for this file.")
    return int(wanted)


def _tag_column(rows: list[list[str]], width: int) -> int:
    """The last column with tags such as B-PER, or else the last of all."""
    for column in range(width, 1, -1):
        if any(is_prefixed_tag(fields[column - 1]) for fields in rows if len(fields) == width):
            return column
    return width
