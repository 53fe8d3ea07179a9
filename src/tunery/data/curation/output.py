"""Goes through the judged rows in order: gives those that stay, and writes the others with their reason."""

import json
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from tunery.data.curation import pieces as packing
from tunery.data.curation.duplicates import NO_TWIN
from tunery.data.curation.judging import Judgement
from tunery.data.curation.reasons import KEPT, Reason
from tunery.data.curation.work_folder import Pieces
from tunery.data.writing import format_of, json_line, write_records
from tunery.specs.curation import SECRETS, STAGES, Stage, StageReport
from tunery.storage.spool import Mapped, Spool

_REASONS = {int(reason): reason for reason in Reason}


class Sorter:
    def __init__(self, pieces: Pieces, judgement: Judgement, eval_places: Sequence[str]) -> None:
        self._pieces, self._judgement, self._eval_places = pieces, judgement, eval_places
        self._changed = np.zeros(len(STAGES), np.int64)
        self.masked = Counter[str]()
        self.kept = int((judgement.verdicts == KEPT).sum())
        # The places of the rows that have copies, end to end: a list of strings would take five times more.
        self._originals = np.unique(judgement.twins[judgement.twins != NO_TWIN])
        self._places, self._place_ends = bytearray(), array("q", [0])

    def kept_lines(self, removed: IO[bytes]) -> Iterator[list[bytes]]:
        """A list of JSON lines for each piece."""
        first = 0
        for piece in self._pieces:
            lines, places = packing.unpacked(piece, "lines"), packing.unpacked(piece, "places")
            verdicts = self._judgement.verdicts[first : first + len(lines)]
            low, high = np.searchsorted(self._originals, np.array([first, first + len(lines)], np.int32))
            for row in self._originals[low:high].tolist():
                self._places += places[row - first]
                self._place_ends.append(len(self._places))
            for index, note in self._notes(piece, first, verdicts):
                opening = json_line({"place": places[index].decode(), **note})[:-2].encode()
                removed.write(b'%b, "record": %b}\n' % (opening, lines[index][:-1]))
            self._changed += piece["changed"].sum(axis=0)
            if "masked" in piece:
                found = piece["masked"][verdicts == KEPT].sum(axis=0).tolist()
                self.masked += Counter(dict(zip(SECRETS, found, strict=True)))
            yield [lines[index] for index in np.flatnonzero(verdicts == KEPT).tolist()]
            first += len(lines)

    def reports(self, stages: Sequence[Stage]) -> list[StageReport]:
        """Once all the lines have been taken."""
        rows, reports = np.bincount(self._judgement.verdicts, minlength=KEPT + 1).tolist(), []
        for stage in stages:
            reasons = {
                reason.label: rows[reason] for reason in Reason if reason.stage == stage and rows[reason]
            }
            changed = int(self._changed[STAGES.index(stage)])
            reports.append(
                StageReport(name=stage, removed=sum(reasons.values()), changed=changed, reasons=reasons)
            )
        return reports

    def _notes(
        self, piece: packing.Arrays, first: int, verdicts: Any
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        details = {name: piece[name] for name in ("languages", "words", "eval_rows") if name in piece}
        originals = np.searchsorted(self._originals, self._judgement.twins[first : first + len(verdicts)])
        for index in np.flatnonzero(verdicts != KEPT).tolist():
            reason = _REASONS[int(verdicts[index])]
            note: dict[str, Any] = {"stage": reason.stage, "reason": reason.label}
            if reason in (Reason.EXACT_DUPLICATE, Reason.NEAR_DUPLICATE):
                start, end = self._place_ends[originals[index] : originals[index] + 2]
                note["duplicate_of"] = self._places[start:end].decode()
            elif reason == Reason.OTHER_LANGUAGE:
                note["language"] = details["languages"][index, 0].decode()
            elif reason == Reason.TOO_SHORT:
                note["words"] = int(details["words"][index])
            elif reason == Reason.IN_EVALUATION_DATA:
                note["overlaps"] = self._eval_places[int(details["eval_rows"][index])]
            yield index, note


def write_lines(path: Path, batches: Iterator[list[bytes]]) -> list[str]:
    """In the format that the name asks for. Returns warnings."""
    if format_of(path) != ".jsonl":
        return write_records(path, Mapped(Spool(line for lines in batches for line in lines), json.loads))
    with path.open("wb") as file:
        file.writelines(map(b"".join, batches))
    return []
