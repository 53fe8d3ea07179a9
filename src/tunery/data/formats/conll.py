"""CoNLL: a token and its tag on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from tunery.data.decoding import peek
from tunery.data.formats.objects import add_sentence
from tunery.data.limits import MAX_ROW_CHARACTERS
from tunery.data.request import Request
from tunery.data.rows import Report, quoted
from tunery.data.tags import are_entity_tags, is_prefixed_tag
from tunery.data.values import TOO_LONG
from tunery.specs.data import DataOptions, RecordField

Sentence = list[tuple[int, list[str]]]  # the line number and the fields of each token

_CONLLU_WIDTH, _CONLLU_PART_OF_SPEECH = 10, 4


def looks_like_conll(head: list[str]) -> bool:
    sentences = list(_sentences(head, None))
    rows = [fields for sentence in sentences for _, fields in sentence]
    if not rows or (len(sentences) == 1 and len(rows[-1]) > 2 and "\t" in "".join(head)):
        return False  # With no empty line, one of the columns may number the sentences, as in a table.
    for column in (-1, 0):
        tags = Counter(
            fields[column] for fields in rows if len(fields) > 1 and " " not in fields[-1 - column]
        )
        if tags.total() < 0.9 * len(rows):
            continue
        prefixed = sum(number for tag, number in tags.items() if is_prefixed_tag(tag))
        if prefixed and prefixed + tags["O"] >= 0.8 * len(rows):
            return True
        if len(sentences) > 1 and tags["O"] > len(rows) / 3:
            return True
    return False


def read_conll(lines: Iterable[str], request: Request) -> None:
    options, labelled, report = request.options, request.labelled, request.report
    head, sentences = peek(_sentences(lines, report))
    if head and _is_header(head[0][0][1], options):
        del head[0][0]
    rows = [fields for sentence in head for _, fields in sentence]
    if not rows:
        raise report.error("there are no examples in it.")
    width = Counter(map(len, rows)).most_common(1)[0][0]
    columns = list(zip(*(fields for fields in rows if len(fields) == width), strict=True))
    tag_column = (labelled and _column("tags", options, width, report)) or _tag_column(columns)
    token_column = _column("tokens", options, width, report) or _token_column(head, width, tag_column)
    if labelled and (width > 2 or tag_column < token_column) and "tags" not in options.columns:
        report.warn(
            f"the words were taken from column {token_column} and the tags from column {tag_column}. "
            "For others, set data.columns.tokens and data.columns.tags."
        )

    request.rows.format = "conll"
    for sentence in sentences:
        for number, fields in sentence:
            if len(fields) < token_column or (labelled and len(fields) != max(width, 2)):
                raise report.error(
                    f"expected {max(width, 2)} columns, with a token and its tag, but found "
                    f"{quoted(' '.join(fields))}. Tag a token outside any entity as O.",
                    f"line {number}",
                )
        words = [
            (fields[token_column - 1], fields[tag_column - 1] if len(fields) == width > 1 else "")
            for _, fields in sentence
        ]
        add_sentence(f"line {sentence[0][0]}" if sentence else "", words, request)


def _sentences(lines: Iterable[str], report: Report | None) -> Iterator[Sentence]:
    sentence: Sentence = []
    characters = 0
    for number, line in enumerate(lines, 1):
        fields = [
            field.strip(" ") for field in line.strip(" \t").split("\t" if "\t" in line.strip() else " ")
        ]
        fields = [field for field in fields if field]
        if not line.strip() or fields[0].lstrip("\ufeff") == "-DOCSTART-":
            if sentence:
                yield sentence
            sentence, characters = [], 0
        elif (sentence or not _is_comment(line, fields)) and not _is_no_word(fields):
            sentence.append((number, fields))
            characters += len(line)
            if report and characters > MAX_ROW_CHARACTERS:
                raise report.error(TOO_LONG, f"line {sentence[0][0]}")
    if sentence:
        yield sentence


def _is_comment(line: str, fields: list[str]) -> bool:
    """Hashtags and a lone # are tokens; what sets them apart from a comment is their tag."""
    has_tag = len(fields) > 1 and re.fullmatch(r"[A-Z]+", fields[-1]) and ("\t" in line or len(fields) == 2)
    return bool(re.match(r"#+ |#.* = |#(begin|end) document", line)) and not (
        has_tag or fields[-1] == "O" or is_prefixed_tag(fields[-1])
    )


def _is_no_word(fields: list[str]) -> bool:
    """CoNLL-U has extra lines for a contraction (3-4) and for a word that was left unsaid (3.1)."""
    return len(fields) >= _CONLLU_WIDTH and bool(re.fullmatch(r"\d+[-.]\d+", fields[0]))


def _is_header(fields: list[str], options: DataOptions) -> bool:
    if options.header is not None:
        return options.header
    return bool(re.search(r"(^| )(token|word)s? .*(tag|label|ner)s?$", " ".join(fields)[:200].lower()))


def _column(field: RecordField, options: DataOptions, width: int, report: Report) -> int | None:
    if (wanted := options.columns.get(field)) is None:
        return None
    if not str(wanted).isdecimal() or not 1 <= int(str(wanted)) <= width:
        raise report.error(f"data.columns.{field} must be a column number from 1 to {width} for this file.")
    return int(str(wanted))


def _tag_column(columns: list[tuple[str, ...]]) -> int:
    """The last column with tags such as B-PER, or else the last of all."""
    numbers = range(len(columns), 0, -1)
    found = [number for number in numbers if are_entity_tags(columns[number - 1])]
    found += [number for number in numbers if number > 1 and any(map(is_prefixed_tag, columns[number - 1]))]
    found += [number for number in numbers if columns[number - 1].count("O") > len(columns[0]) / 3]
    # GermEval's last column has the entities inside entities, and so far fewer than the one before.
    if (
        len(found) > 1
        and found[1] == found[0] - 1
        and _kinds(columns[found[0] - 1]) <= _kinds(columns[found[1] - 1])
    ):
        return found[1]
    return next(iter(found), _CONLLU_PART_OF_SPEECH if len(columns) == _CONLLU_WIDTH else len(columns))


def _kinds(tags: tuple[str, ...]) -> set[str]:
    return {tag[2:] for tag in tags}


def _token_column(head: list[Sentence], width: int, tag_column: int) -> int:
    """The first that neither counts the words nor names their sentence or document."""
    sentences = [sentence for sentence in head if len(sentence) > 1]
    for column in range(width if width > 2 and sentences else 0):
        cells = [[fields[column] for _, fields in sentence if len(fields) == width] for sentence in sentences]
        counts = all(cell.isdecimal() for sentence in cells for cell in sentence)
        if column + 1 != tag_column and not counts and any(len(set(sentence)) > 1 for sentence in cells):
            return column + 1
    return 2 if tag_column == 1 < width else 1
