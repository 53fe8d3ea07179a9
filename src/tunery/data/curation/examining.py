"""All that the stages can do with a row alone. What needs the other rows is left to `judging`."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunery.data.curation import fields, heuristics, languages, minhash, pages, pieces
from tunery.data.curation.overlap import NO_ROW, EvalIndex
from tunery.data.curation.reasons import KEPT, Reason
from tunery.data.curation.repair import repaired
from tunery.data.curation.words import Words
from tunery.data.writing import json_line
from tunery.specs.curation import SECRETS, STAGES, CurateSpec, Stage
from tunery.specs.records import Record
from tunery.specs.registry import LANGUAGE_MODELING

_NO_BEARING = {
    **dict.fromkeys(("data", "skip", "documents", "model", "processes", "language", "eval", "ray"), True),
    "quality": {"min_words"},
    "duplicates": {"conflicts"},
}
"""Settings that no piece depends on, so a run may resume with others."""


@dataclass(frozen=True)
class Examiner:
    spec: CurateSpec
    """With its stages and its threshold chosen."""
    task: str
    parts: int
    evaluation: EvalIndex | None

    @cached_property
    def identity(self) -> str:
        settings = self.spec.model_dump_json(exclude=_NO_BEARING)  # type: ignore[arg-type]
        digest = hashlib.sha256(f"{self.task} {self.parts} {settings}".encode())
        for lookup in (self.evaluation.inputs, self.evaluation.runs) if self.evaluation else ():
            digest.update(lookup.hashes.tobytes() + lookup.rows.tobytes())
        return digest.hexdigest()

    def __call__(self, chunk: bytes) -> bytes:
        places, records = zip(*pieces.rows_of(chunk), strict=True)
        batch = _Batch(self, list(records))
        return pieces.as_piece(batch.examined() | pieces.packed("places", [one.encode() for one in places]))


class _Batch:
    def __init__(self, examiner: Examiner, records: list[Record]) -> None:
        self._examiner, self._spec, self._task, self._records = (
            examiner,
            examiner.spec,
            examiner.task,
            records,
        )
        self._verdicts = np.full(len(records), KEPT, np.uint8)
        self._changed = np.zeros((len(records), len(STAGES)), np.bool_)
        self._found: dict[str, NDArray[Any]] = {"verdicts": self._verdicts, "changed": self._changed}

    def examined(self) -> dict[str, NDArray[Any]]:
        spec, task = self._spec, self._task
        if spec.runs("html"):
            # In a corpus, a tag in the middle of a text is more likely talked about than meant.
            is_html = pages.is_page if task == LANGUAGE_MODELING else pages.has_markup
            self._rewrite("html", lambda text: pages.text_of(text) if is_html(text) else text)
        if spec.runs("unicode"):
            self._rewrite("unicode", repaired)
        texts = [fields.parts(task, record, self._examiner.parts) for record in self._records]
        parts = [Words(part) for part in zip(*texts, strict=True)]
        if spec.runs("language") or spec.runs("quality") or spec.runs("repetition"):
            prose = list(map("\n".join, texts))
            self._filter(prose, parts[0] if len(parts) == 1 else Words(prose))
        if spec.runs("exact-duplicates"):
            self._found["inputs"], self._found["answers"] = map(
                self._keys, (fields.input_key, fields.answer_key)
            )
        if spec.runs("near-duplicates"):
            self._sign(parts)
        if evaluation := self._examiner.evaluation:
            inputs = parts[0] if len(parts) == 1 else Words([fields.asked(task, one) for one in texts])
            self._found["eval_rows"] = evaluation.overlaps(inputs, parts)
            self._object(Reason.IN_EVALUATION_DATA, self._found["eval_rows"] != NO_ROW)
        # Rows that will be removed are masked too, so that no file of the run holds what they hid.
        if spec.runs("masking"):
            self._mask()
        return self._found | pieces.packed("lines", [json_line(record).encode() for record in self._records])

    def _object(self, reason: Reason, where: Any) -> None:
        self._verdicts[where] = np.minimum(self._verdicts[where], reason)

    def _rewrite(self, stage: Stage, change: fields.Change) -> None:
        for index, record in enumerate(self._records):
            if (changed := fields.rewritten(self._task, record, change)) == record:
                continue
            if any(map(str.strip, fields.parts(self._task, changed, self._examiner.parts))):
                self._records[index], self._changed[index, STAGES.index(stage)] = changed, True
            else:
                self._object(
                    Reason.NO_TEXT_IN_PAGE if stage == "html" else Reason.ONLY_CONTROL_CHARACTERS, index
                )

    def _filter(self, texts: list[str], words: Words) -> None:
        spec = self._spec
        is_prose = (self._verdicts == KEPT) & ~np.array(list(map(heuristics.is_code, texts)))
        doubts = list(heuristics.unlike_english(words)) if spec.runs("quality") else []
        wanted = np.any([flags for _, flags in doubts], axis=0) | spec.runs("language")
        codes, probabilities = languages.identify(texts, words, is_prose & wanted)
        self._found |= {"languages": codes, "probabilities": probabilities}
        self._found["words"] = heuristics.lengths(texts, words)
        for reason, flags in doubts:
            self._object(reason, flags & (codes[:, 0] == b"en"))
        for reason, flags in heuristics.junk(texts, words, spec.quality) if spec.runs("quality") else ():
            self._object(reason, flags & is_prose)
        if spec.runs("repetition"):
            for reason, flags in heuristics.repetition(texts, words, spec.repetition):
                self._object(reason, flags & is_prose)

    def _keys(self, key: Callable[[str, Record], int]) -> NDArray[np.uint64]:
        return np.array([key(self._task, record) for record in self._records], np.uint64)

    def _sign(self, parts: list[Words]) -> None:
        options = self._spec.duplicates
        assert options.threshold
        found = minhash.signatures(parts, options.shingle_words)
        self._found |= {
            "bands": minhash.band_keys(
                found, minhash.band_size(options.threshold), self._keys(fields.group_key)
            ),
            "sketches": minhash.sketches(found),
            "has_words": parts[0].counts > 0,
        }

    def _mask(self) -> None:
        mask = fields.Masker(self._task, self._spec.masking.kinds)
        self._found["masked"] = counts = np.zeros((len(self._records), len(SECRETS)), np.int32)
        for index, record in enumerate(self._records):
            self._records[index] = mask(record)
            if mask.found:
                counts[index] = [mask.found[kind] for kind in SECRETS]
        self._changed[:, STAGES.index("masking")] = counts.any(axis=1)
