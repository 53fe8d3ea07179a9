"""Reads the evaluation data that rows must not overlap. It may be for another task than theirs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tunery.data.curation import fields, intake, pages
from tunery.data.curation.overlap import EvalIndex, index_of
from tunery.data.curation.repair import repaired
from tunery.data.reading import TO_TEST
from tunery.specs import parsing
from tunery.specs.context import Inputs
from tunery.specs.curation import CurateSpec
from tunery.specs.errors import InputError
from tunery.specs.registry import LANGUAGE_MODELING
from tunery.storage.spool import Mapped, Spool

_Row = tuple[str, str, list[str]]
"""Its place, its input and its parts."""


def read_evaluation(
    spec: CurateSpec, task: str, inputs: Inputs
) -> tuple[EvalIndex, Sequence[str], list[str]]:
    """Its index, the place of each row, and warnings."""
    source = inputs.data if inputs.eval is None else inputs.eval
    own = {"data.split": spec.eval.split, "data.sheet": None, "model": None}
    own |= {} if inputs.eval is None else {"data.files": None}
    alike = parsing.changed(spec, own | {"task": task})
    recognised = parsing.build(CurateSpec, {"data.split": spec.eval.split})
    # Read as a corpus, a set of questions and answers would lose all but one of its columns.
    is_same_source = inputs.eval is None or bool(spec.documents)
    first, second = (
        (recognised, alike) if task == LANGUAGE_MODELING and not is_same_source else (alike, recognised)
    )
    try:
        rows, warnings = _read(source, first, spec)
    except InputError as problem:
        with suppress(InputError):
            rows, warnings = _read(source, second, spec)
            return _indexed(rows, spec, warnings)
        raise problem from None
    return _indexed(rows, spec, warnings)


def _indexed(
    rows: Spool[_Row], spec: CurateSpec, warnings: list[str]
) -> tuple[EvalIndex, Sequence[str], list[str]]:
    texts: Iterator[tuple[str, list[str]]] = ((asked, parts) for _, asked, parts in rows)
    return index_of(texts, spec.overlap.words), Mapped(rows, lambda row: row[0]), warnings


def _read(source: object, reading: CurateSpec, spec: CurateSpec) -> tuple[Spool[_Row], list[str]]:
    rows: Spool[_Row] = Spool()

    def cleaned(text: str) -> str:
        text = pages.text_of(text) if spec.runs("html") and pages.is_page(text) else text
        return repaired(text) if spec.runs("unicode") else text

    def begin(task: str, has_pairs: bool) -> intake.Receiver:
        def receive(chunk: list[intake.Placed]) -> None:
            for place, record in chunk:
                parts = list(map(cleaned, fields.parts(task, record, fields.part_count(task, has_pairs))))
                rows.append((place, fields.asked(task, parts), parts))

        return receive

    return rows, intake.read(source, reading, begin, TO_TEST).warnings
