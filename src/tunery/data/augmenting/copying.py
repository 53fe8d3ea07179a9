"""Makes copies of rows through some steps, and keeps those that differ from all the rows so far."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tunery.data.dataset import Dataset, labels_in
from tunery.data.identity import row_key
from tunery.data.origins import ORIGIN, Origin, origin_in
from tunery.specs.context import Context
from tunery.specs.errors import Interrupted
from tunery.specs.records import Record
from tunery.specs.registry import QUESTION_ANSWERING
from tunery.storage.spool import Spool


@dataclass
class Draft:
    row: int
    number: int
    """Among the drafts of that row."""
    record: Record
    draws: np.random.Generator
    lenders: list[int] = field(default_factory=list)


class Step(ABC):
    at_once = 1024
    tries = 8
    """Drafts that are made for one copy before it is given up."""

    @abstractmethod
    def __call__(self, drafts: list[Draft]) -> None:
        """Gives each draft a new record, or leaves it as it is."""

    def warnings(self) -> Iterable[str]:
        return ()


class Copier:
    def __init__(self, data: Dataset, steps: Sequence[Step], seed: int, context: Context) -> None:
        self.data, self.steps, self._seed, self._context = data, steps, seed, context
        self.originals: list[int] = np.flatnonzero(~data.digest.is_copy).tolist()
        """The rows that may be copied. Copies of copies would drift from their labels."""
        self.labels = Counter(data.labels)
        self.records: Spool[Record] = Spool(map(self._marked, range(len(data)), data.records))
        """All the given ones, and then the new."""
        self._keys, self._drafts = set(data.digest.keys.tolist()), Counter[int]()
        self._ids = {record["id"] for record in data.records} if data.task == QUESTION_ANSWERING else set()

    def copy(self, rows: list[int]) -> list[int]:
        """One copy for each time that a row is listed. Returns the rows of those that could not be made."""
        at_once, total = min(step.at_once for step in self.steps), len(rows)
        for _ in range(min(step.tries for step in self.steps)):
            failed: list[int] = []
            for start in range(0, len(rows), at_once):
                if self._context.should_stop():
                    raise Interrupted("Stopped. Nothing was written.")
                drafts = list(map(self._draft, rows[start : start + at_once]))
                for step in self.steps:
                    step(drafts)
                failed += [draft.row for draft in drafts if not self._keep(draft)]
                self._context.progress(total - len(rows) + start + len(drafts) - len(failed), total)
            rows = failed
        self._context.progress(total, total)
        return rows

    def warnings(self) -> list[str]:
        return [warning for step in self.steps for warning in step.warnings()]

    def shuffled_originals(self) -> list[int]:
        return [int(row) for row in np.random.default_rng(self._seed).permutation(self.originals)]

    def _marked(self, row: int, record: Record) -> Record:
        digest = self.data.digest
        return record | {
            ORIGIN: record.get(ORIGIN) or str(Origin(int(digest.keys[row]), int(digest.groups[row])))
        }

    def _draft(self, row: int) -> Draft:
        self._drafts[row] += 1
        number = self._drafts[row]
        return Draft(row, number, self.records[row], np.random.default_rng([self._seed, row, number]))

    def _keep(self, draft: Draft) -> bool:
        record, task = draft.record, self.data.task
        if (key := row_key(task, record)) in self._keys:
            return False
        self._keys.add(key)
        origin = origin_in(record[ORIGIN])
        assert origin
        lenders = tuple(key for key in draft.lenders if key != origin.key)
        record = record | {ORIGIN: str(replace(origin, is_copy=True, lenders=lenders))}
        if task == QUESTION_ANSWERING:
            record["id"] = self._new_id(record["id"], draft.number)
        self.records.append(record)
        self.labels.update(labels_in(record))
        return True

    def _new_id(self, old: str, number: int) -> str:
        while (new := f"{old}-copy{number}") in self._ids:
            number += 1
        self._ids.add(new)
        return new
