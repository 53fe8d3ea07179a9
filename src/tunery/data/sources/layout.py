"""Tells from their names which of many files hold the examples, and how."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from tunery.data import review_files
from tunery.data.request import TRAIN, Request, split_named_in
from tunery.data.rows import quoted
from tunery.data.sources.files import DataFile
from tunery.specs.errors import count, some
from tunery.specs.registry import CORPUS_TASKS, IMAGE_TASKS, SPEECH_RECOGNITION, TEXT_CLASSIFICATION

JSON = (".json", ".jsonl", ".ndjson")
CONLL = (".conll", ".conllu", ".iob", ".iob2", ".bio")
TABLE = (".csv", ".tsv", ".tab", ".psv")
WORKBOOK = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
PAGES = (".html", ".htm", ".xhtml")
REMOVED_ENDING, REPORT_ENDING = ".removed.jsonl", ".curation.json"
"""Of the files that curation writes beside its records."""
_DOCUMENT = ("", ".txt", ".text", ".md", ".eml", *PAGES)
DATA_SUFFIXES = (*JSON, *CONLL, *TABLE, *WORKBOOK, ".parquet", ".arrow", ".txt")
IMAGES: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".gif",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
IMAGES += (".heic", ".heif", ".avif")  # These cannot be read, and are reported one by one.
SOUNDS: tuple[str, ...] = (".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff")
SOUNDS += (".m4a", ".aac", ".wma", ".amr", ".webm")  # Nor can these.
_CLUTTER = re.compile(
    r"(^|/)(\.[^./]|__macosx/|~\$)"
    r"|(^|/)(thumbs\.db|desktop\.ini|dataset_infos?\.json|dataset_dict\.json|state\.json|_success)$"
)
_NOTE = re.compile(r"(readme|licen[cs]e|copying|citation|notice)(\.\w+)?", re.IGNORECASE)
_CHOOSE = "Choose with --set data.files=PATTERN, as in data.files="


@dataclass(frozen=True)
class Layout:
    files: list[DataFile]
    one_text_a_file: bool = False
    labels: list[str] | None = None
    """For each file, the label of its texts."""


def layout_of(files: list[DataFile], request: Request) -> Layout:
    files = _one_split(_candidates(files, request), request)
    if len(files) == 1:
        return Layout(files)
    if all(file.suffix in _DOCUMENT or _is_chosen_document(file, request) for file in files):
        return _documents(files, request)
    # Beside tables, a text file is a note and not a part of the data.
    tables = leaving_out(files, [file for file in files if file.suffix not in _DOCUMENT], request)
    if len(tables) > 1 and not request.options.files and len({_stem(file) for file in tables}) > 1:
        folders = sorted({str(file.path.parent) for file in tables})
        example = f"{folders[-1]}/*" if len(folders) > 1 else tables[0].name
        raise request.report.error(
            f"it holds several data files, and it is not clear which is meant: "
            f"{some(file.name for file in tables)}. {_CHOOSE}'{example}'. All that match are read as one."
        )
    return Layout(tables)


def without_clutter(files: Iterable[DataFile]) -> list[DataFile]:
    """In the order of their names."""
    kept = sorted((file for file in files if not _CLUTTER.search(file.name.lower())), key=_natural_order)
    names = {file.name for file in kept}
    return [file for file in kept if not review_files.is_one(file.name, names)]


def matching(files: list[DataFile], pattern: str) -> list[DataFile]:
    patterns = [f"{above}{pattern}{below}" for above in ("", "*/") for below in ("", "/*")]
    return [file for file in files if any(fnmatchcase(file.name, one) for one in patterns)]


def is_mostly(endings: tuple[str, ...], files: list[DataFile], request: Request) -> bool:
    """Images or sounds, rather than text with a few of them. A file with the stem of one is its label."""
    files = without_clutter(files)
    if pattern := request.options.files:
        files = matching(files, pattern) or files
    stems = [file.path.stem for file in files if file.suffix in endings]
    texts = [file for file in files if _may_hold_text(file) and not _NOTE.fullmatch(file.path.name)]
    if request.task is not None:
        return request.task in (IMAGE_TASKS if endings == IMAGES else (SPEECH_RECOGNITION,)) or not texts
    known = set(stems)
    return len(stems) > sum(file.path.stem not in known for file in texts)


def _candidates(files: list[DataFile], request: Request) -> list[DataFile]:
    files = _without_notes(_without_curation_records(without_clutter(files)), request)
    if pattern := request.options.files:
        if not (chosen := matching(files, pattern)):
            names = some(file.name for file in files)
            raise request.report.error(f"no file matches data.files, {quoted(pattern)}. It holds {names}.")
        return chosen
    data = [file for file in files if _may_hold_text(file)]
    # A few pages among other data are its index or its description.
    if 2 * sum(file.suffix in PAGES for file in data) <= len(data) and not _is_for_a_corpus(request):
        data = [file for file in data if file.suffix not in PAGES]
    if not data:
        found = f", only {some(file.name for file in files)}. {_CHOOSE}'*.dat'" if files else ""
        raise request.report.error(f"it holds no data file{found}.")
    return leaving_out(files, data, request)


def _is_for_a_corpus(request: Request) -> bool:
    return request.task in CORPUS_TASKS


def _is_chosen_document(file: DataFile, request: Request) -> bool:
    """Files of any kind that were asked for by name, such as programs, can be a corpus's documents."""
    return _is_for_a_corpus(request) and bool(request.options.files) and file.suffix not in DATA_SUFFIXES


def _without_curation_records(files: list[DataFile]) -> list[DataFile]:
    stems = [file.name.removesuffix(REPORT_ENDING) for file in files if file.name.endswith(REPORT_ENDING)]
    records = {stem + ending for stem in stems for ending in (REMOVED_ENDING, REPORT_ENDING)}
    return [file for file in files if file.name not in records]


def _without_notes(files: list[DataFile], request: Request) -> list[DataFile]:
    """Among a class's documents, notice.txt may be one of them, so leaving it out is counted."""
    others = [file for file in files if not _NOTE.fullmatch(file.path.name)]
    classes = {file.path.parent for file in others if file.suffix in _DOCUMENT}
    doubtful = [file for file in files if file.path.parent in classes and len(classes) > 1]
    return leaving_out(doubtful, others, request)


def _may_hold_text(file: DataFile) -> bool:
    # As in eng.train, and in mail folders, whose files are numbered.
    odd = split_named_in(file.suffix) or file.suffix[1:].isdecimal()
    return file.suffix in (*DATA_SUFFIXES, *_DOCUMENT) or bool(odd)


def _one_split(files: list[DataFile], request: Request) -> list[DataFile]:
    # A folder that holds all the files says nothing about any of them.
    shared = 0
    while all(len(file.path.parts) > shared + 1 for file in files) and (
        len({file.path.parts[shared] for file in files}) == 1
    ):
        shared += 1
    groups = defaultdict(list)
    for file in files:
        groups[_split_of(file.path.parts[shared:], file.suffix)].append(file)
    others = groups.pop(None, [])
    # Beside other classes, "training" is a class; and beside other documents, "test.txt" is a document.
    documents = [file for file in others if file.suffix in _DOCUMENT]
    has_classes = any(len(file.path.parts) > shared + 1 for file in documents)
    is_for_documents = all(f.suffix in _DOCUMENT or _is_chosen_document(f, request) for f in files)
    documents += [file for file in others if _is_chosen_document(file, request)]
    if not groups or (is_for_documents and (has_classes or (documents and len(groups) == 1))):
        return files
    if others and TRAIN not in groups:  # as in reviews.csv and test.csv
        groups[TRAIN], others = others, []
    chosen = groups[request.choose_split([str(split) for split in groups])]
    return leaving_out([*chosen, *others], chosen, request)


def _split_of(parts: tuple[str, ...], suffix: str) -> str | None:
    *folders, name = parts
    # In a class's folder, a document's name means nothing.
    names = folders[:1] if folders and suffix in _DOCUMENT else [*folders, name]
    return next(filter(None, map(split_named_in, names)), None)


def _documents(files: list[DataFile], request: Request) -> Layout:
    if len({_stem(file) for file in files}) == 1 and split_named_in(files[0].path.name):
        return Layout(files)
    if _is_for_a_corpus(request):
        return Layout(files, True)
    are_pages = 2 * sum(file.suffix in PAGES for file in files) > len(files)
    if are_pages and request.task is None:
        return Layout(files, True)
    depth = Counter(len(file.path.parts) for file in files).most_common(1)[0][0]
    deep = [file for file in files if len(file.path.parts) >= depth]
    levels = [[file.path.parts[level] for file in deep] for level in range(depth - 1)]
    if varied := [folders for folders in levels if len(set(folders)) > 1]:
        if len(varied) > 1 and request.labelled:
            request.report.warn(
                f"the outer folders ({some(dict.fromkeys(varied[0]))}) were taken as the labels."
            )
        return Layout(leaving_out(files, deep, request), True, varied[0])
    if request.task == TEXT_CLASSIFICATION and request.labelled:
        request.report.warn("each file was taken as a class, with one example a line.")
        return Layout(files, False, [file.path.stem for file in files])
    if request.labelled:
        request.report.warn(
            "each file was taken as one text. If each is a class, with an example a line, "
            f"add --task {TEXT_CLASSIFICATION}. To read one file, name it."
        )
    return Layout(files, True)


def leaving_out(
    files: list[DataFile], kept: list[DataFile], request: Request, why: str = ""
) -> list[DataFile]:
    names = {file.name for file in kept}
    if left := [file.name for file in files if file.name not in names]:
        which = f"{why} ({some(left, 3)})." if why else f"({some(left, 3)}). See data.files."
        request.report.warn(f"left out {count(len(left), 'file')} {which}")
    return kept


def _stem(file: DataFile) -> PurePosixPath:
    """The same for the numbered pieces of one large file."""
    # Not any number will do: train_v1 and train_v2 are versions, and would repeat each other.
    piece = r"(?:(?<=part)|(?<=shard)|(?<=chunk)|^)[-_ ]?\d+|(?<!\d)0\d\d+(-of-\d+(-[0-9a-f]{16})?)?"
    return file.path.with_name(re.sub(piece, "0", file.path.name.lower()))


def _natural_order(file: DataFile) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name), file.name
