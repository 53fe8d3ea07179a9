"""Questions and contexts to windows of tokens, and logits to spans of the original text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from tokenizers import Encoding

from tunery.data.dataset import Dataset
from tunery.engine.examples import Example, Examples, Floats, Integers, integers
from tunery.specs.errors import InputError
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks.codec import Codec, Encoded, places_of, rows_warning, text_in
from tunery.tasks.metrics import log_softmax
from tunery.tasks.question_answering.matching import match


@dataclass(frozen=True, slots=True, kw_only=True)
class Window(Example):
    """Its targets have two columns, which mark the answer's first and last token.

    A window without the answer marks its first position in both.
    """

    context_start: int
    characters: Integers
    """Where each of the context's tokens starts and ends in the context."""


class TaskCodec(Codec):
    reads_in_windows = True
    example_kind = Window
    text_fields = ("question", "context")
    other_request_fields = ("id",)
    prediction_fields = {"answer": str, "score": float}
    logit_names = ("start_logits", "end_logits")

    @staticmethod
    def record_of(texts: Mapping[str, str]) -> Record:
        return {"id": "", **texts}

    @classmethod
    def record_asked(cls, fields: Mapping[str, Any], number: int) -> Record:
        identifier = str(number) if fields.get("id") in (None, "") else text_in(fields, "id")
        return super().record_asked(fields, number) | {"id": identifier}

    @staticmethod
    def choices(records: Sequence[Record], max_length: int) -> dict[str, object]:
        texts = [answer["text"] for record in records for answer in record["answers"][:1]]
        # A generous guess at their tokens, with or without spaces in the text.
        lengths = [max(2 * len(text.split()), len(text) if " " not in text else 0) for text in texts]
        return {
            "qa.stride": min(128, max_length // 3),
            "qa.max_answer_length": max(30, min(int(np.percentile(lengths or [0], 95)), max_length, 4096)),
            "qa.unanswerable": any(record.get("answers") == [] for record in records),
        }

    def encode(self, dataset: Dataset, labelled: bool) -> Encoded:
        if (self.spec.qa.stride or 0) > 0.75 * self.model.max_length:
            raise InputError(
                f"qa.stride is {self.spec.qa.stride}, which leaves windows of {self.model.max_length} tokens "
                "almost nothing new. Lower it, or raise max_length."
            )
        examples = Examples()
        long_questions, lost_answers = [], []
        pairs = self.tokenize(dataset.records, itemgetter("question", "context"))
        for index, (record, encoding) in enumerate(pairs):
            question = places_of(encoding, 0)
            if len(question) > self.model.max_length // 2:
                long_questions.append(index)
            windows = list(self._windows(index, record, encoding, question[: self.model.max_length // 2]))
            if labelled and record["answers"] and not any(w.targets[1:].any() for w in windows):
                lost_answers.append(index)
            for window in windows:
                examples.append(window)
        cut = "the question takes over half of max_length, so its end is not read."
        lost = "no window holds the whole answer. Raise max_length or qa.stride."
        warnings = rows_warning(dataset, long_questions, cut) + rows_warning(dataset, lost_answers, lost)
        return Encoded(
            dataset.records, examples, warnings + (self._out_of_reach(dataset, examples) if labelled else [])
        )

    def _out_of_reach(self, dataset: Dataset, windows: Sequence[Example]) -> list[str]:
        """Warnings for right answers that the settings rule out."""
        options = self.spec.qa
        longest = options.max_answer_length or 1
        long = sorted({window.record for window in windows if np.ptp(window.targets.argmax(0)) >= longest})
        blank = [
            index
            for index, row in enumerate(dataset.records)
            if not row["answers"] and not options.unanswerable
        ]
        too_long = f"the answer is over qa.max_answer_length, {longest} tokens, so it cannot be given whole."
        no_abstaining = "the question has no answer, but the model must give one unless qa.unanswerable=true."
        return rows_warning(dataset, long, too_long) + rows_warning(dataset, blank, no_abstaining)

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        windows = encoded.by_record(outputs)
        return [self._answer(record, windows[index]) for index, record in enumerate(encoded.records)]

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        matches = [
            match(prediction["answer"], [answer["text"] for answer in record["answers"]])
            for record, prediction in zip(encoded.records, self.decode(encoded, outputs), strict=True)
        ]
        losses = [
            -(log_softmax(logits, axis=0) * window.targets).sum() / 2
            for window, logits in zip(encoded.examples, outputs, strict=True)
        ]
        exact_match, f1 = np.mean(matches, axis=0).tolist()
        return Scores(metrics={"exact_match": exact_match, "f1": f1, "loss": float(np.mean(losses))})

    def brief(self, prediction: Prediction) -> tuple[str, float | None]:
        return prediction["answer"], prediction["score"]

    def _windows(
        self, index: int, record: Record, encoding: Encoding, question: Integers
    ) -> Iterator[Window]:
        fixed, context = np.concatenate([places_of(encoding, None), question]), places_of(encoding, 1)
        if not len(fixed) + len(context):
            return
        characters = integers(encoding.offsets)[context]
        answer, ids_at = _answer_tokens(record, characters), self.ids_at(encoding)
        room = max(self.model.max_length - len(fixed), 1)
        advance = max(room - (self.spec.qa.stride or 0), room // 4, 1)
        for start in range(0, max(len(context) - room, 0) + advance, advance):
            places = np.sort(np.concatenate([fixed, context[start : start + room]]))
            context_start = int(np.searchsorted(places, context[start])) if len(context) else 0
            holds_answer = answer is not None and start <= answer[0] and answer[1] < start + room
            targets = np.zeros((len(places), 2), dtype=np.int64)
            targets[integers(answer) - start + context_start if holds_answer else 0, [0, 1]] = 1
            ids, type_ids = ids_at(places)
            yield Window(
                index,
                ids,
                np.arange(len(ids)),
                targets,
                type_ids,
                context_start=context_start,
                characters=characters[start : start + room],
            )

    def _answer(self, record: Record, windows: Sequence[tuple[Example, Floats]]) -> Prediction:
        best = {"id": record["id"], "answer": "", "score": 0.0, "start": None}
        best_logit, none_logit, none_chance = -np.inf, np.inf, 0.0
        for window, logits in windows:
            assert isinstance(window, Window)
            log_chances = log_softmax(logits, axis=0)
            # The window that is surest of an answer speaks for the whole context.
            if logits[0].sum() < none_logit:
                none_logit, none_chance = logits[0].sum(), float(np.exp(log_chances[0].sum()))
            if not len(window.characters):
                continue
            inside = slice(window.context_start, window.context_start + len(window.characters))
            first, last = _best_span(logits[inside], self.spec.qa.max_answer_length or 1)
            if (logit := logits[inside][first, 0] + logits[inside][last, 1]) > best_logit:
                start, end = int(window.characters[first, 0]), int(window.characters[last, 1])
                text = record["context"][start:end].lstrip()
                chance = float(np.exp(log_chances[inside][first, 0] + log_chances[inside][last, 1]))
                best_logit = logit
                best |= {"answer": text.rstrip(), "score": chance, "start": end - len(text)}
        if self.spec.qa.unanswerable and none_logit > best_logit:
            return best | {"answer": "", "score": none_chance, "start": None}
        return best


def _answer_tokens(record: Record, characters: Integers) -> tuple[int, int] | None:
    if not record.get("answers") or not len(characters):
        return None
    start = record["answers"][0]["start"]
    end = start + len(record["answers"][0]["text"])
    covered = np.flatnonzero((characters[:, 1] > start) & (characters[:, 0] < end))
    return (int(covered[0]), int(covered[-1])) if len(covered) else None


def _best_span(logits: Floats, longest: int) -> tuple[int, int]:
    ends = np.concatenate([logits[:, 1], np.full(longest - 1, -np.inf)])
    totals = logits[:, :1] + np.lib.stride_tricks.sliding_window_view(ends, longest)
    first, extra = divmod(int(totals.argmax()), longest)
    return first, first + extra
