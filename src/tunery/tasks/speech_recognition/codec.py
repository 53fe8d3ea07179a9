"""An example for each piece of a recording, with the prompt that tells Whisper what to do."""

import base64
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tunery.data.audio import sound
from tunery.data.audio.recordings import pieces_of, recording_in_request
from tunery.data.dataset import Dataset
from tunery.data.embedded import content_of
from tunery.data.language import language_of_all
from tunery.data.rows import BadRow, quoted
from tunery.engine.examples import Examples, Floats
from tunery.engine.seq2seq.examples import OPEN, Seq2SeqExample, Writing, written_in
from tunery.specs.errors import InputError, some, suggest
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks.codec import Encoded, rows_warning, text_in
from tunery.tasks.seq2seq.codec import Seq2SeqCodec
from tunery.tasks.speech_recognition.error_rates import error_rates

AUTO = "auto"
# Faster than anyone speaks, in any script. It ends a model that has begun to repeat itself.
_TOKENS_FOR_ANY, _TOKENS_A_SECOND = 24, 24
_ROWS_FOR_THE_LANGUAGE, _MULTILINGUAL_TOKENS = 300, 51_865
_WHISPERS_CODES = {"nb": "no", "jv": "jw"}


@dataclass(frozen=True, slots=True, kw_only=True)
class PieceExample(Seq2SeqExample):
    start: float = 0.0


class TaskCodec(Seq2SeqCodec):
    example_kind = PieceExample
    text_fields = ("audio",)
    optional_text_fields = ("language", "prompt")
    most_in_a_request = (3600, "seconds of sound")

    @property
    def writing(self) -> Writing:
        never, never_first = (
            self.model.generation.get(f"{one}suppress_tokens") or () for one in ("", "begin_")
        )
        beams, languages = self.spec.speech.beams or 1, list(self._languages.values())
        return Writing(self.model.stop_ids, beams, never=never, never_first=never_first, choices=languages)

    @staticmethod
    def choices(records: Sequence[Record], max_length: int) -> dict[str, object]:
        texts = [record["text"] for record in records[:: len(records) // _ROWS_FOR_THE_LANGUAGE + 1]]
        language = language_of_all(texts) or AUTO
        return {"speech.language": _WHISPERS_CODES.get(language, language), "speech.beams": 1}

    @classmethod
    def made_up_input(cls, number: int) -> dict[str, str]:
        times = np.arange(sound.RATE * (number + 1) // 2) / sound.RATE
        glide = (0.1 * np.sin(2 * np.pi * (150 + 200 * times) * times)).astype(np.float32)
        return {
            "audio": base64.b64encode(sound.as_wav(glide)).decode(),
            "text": "Is it here? " * (number + 1),
        }

    @staticmethod
    def record_of(texts: Mapping[str, Any]) -> Record:
        return {
            **texts,
            "audio": recording_in_request(content_of(texts["audio"], "a recording"), "the recording"),
        }

    @classmethod
    def record_asked(cls, fields: Mapping[str, Any], number: int) -> Record:
        if not isinstance(fields.get("audio"), str | bytes):
            found = f", only {some(map(quoted, others))}" if (others := fields.keys() - {"audio"}) else ""
            raise BadRow(f"there is no 'audio'{found}. Send the file's bytes in base64, or as a data: URL.")
        given = (name for name in cls.optional_text_fields if fields.get(name))
        hints = {name: text_in(fields, name)[-10_000:].encode(errors="replace").decode() for name in given}
        return cls.record_of({"audio": fields["audio"], **hints})

    def size_of(self, record: Record) -> int:
        return math.ceil(record["audio"]["seconds"])

    def encode(self, dataset: Dataset, labelled: bool) -> Encoded:
        examples, cut = Examples(), []
        for index, record in enumerate(dataset.records):
            prompt, pieces = self._prompt(record), pieces_of(record["audio"])
            # Nothing says which words of a long transcript are in which piece.
            answer = (
                self._tokens(record["text"]) + self.model.stop_ids[:1]
                if labelled and len(pieces) == 1
                else []
            )
            cut += [index] * (len(prompt) + len(answer) > self.model.max_length + 1)
            for start, recording in pieces:
                room = _TOKENS_FOR_ANY + math.ceil(_TOKENS_A_SECOND * recording["seconds"])
                examples.append(self.example(index, prompt, answer, room, recording=recording, start=start))
        too_long = (
            f"the transcript is over max_length, {self.model.max_length} tokens, so its end is truncated."
        )
        return Encoded(dataset.records, examples, rows_warning(dataset, cut, too_long))

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        codes, predictions = {token: code for code, token in self._languages.items()}, []
        for record, pieces in zip(encoded.records, encoded.by_record(outputs), strict=True):
            segments, heard = list[dict[str, Any]](), []
            for example, rows in pieces:
                assert isinstance(example, PieceExample) and example.recording
                tokens, end = written_in(rows), example.start + example.recording["seconds"]
                heard += [codes[token] for token in tokens[: example.prompt] if token in codes][-1:] or ["en"]
                if text := self.text_of(tokens[example.prompt :]):
                    segments.append({"start": round(example.start, 2), "end": round(end, 2), "text": text})
            prediction = {
                "text": " ".join(segment["text"] for segment in segments),
                "language": max(heard, key=heard.count, default=None),
                "seconds": round(record["audio"]["seconds"], 2),
                "segments": segments,
            }
            problem = record["audio"].get("problem")
            predictions.append(prediction | ({"error": f"It is a recording {problem}."} if problem else {}))
        return predictions

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        texts = [prediction["text"] for prediction in self.decode(encoded, outputs)]
        rates = error_rates(texts, [record["text"] for record in encoded.records])
        return Scores(metrics={**rates, **self.mean_loss(outputs)})

    @cached_property
    def _languages(self) -> dict[str, int]:
        """None for a model that knows only English."""
        tokenizer, settings = self.model.tokenizer, self.model.generation  # A plan has no settings.
        if settings and not settings.get(
            "is_multilingual", tokenizer.get_vocab_size() >= _MULTILINGUAL_TOKENS
        ):
            return {}
        added = tokenizer.get_added_tokens_decoder().items()
        return {
            one.content[2:-2]: token for token, one in added if re.fullmatch(r"<\|[a-z]{2,3}\|>", one.content)
        }

    def _prompt(self, record: Record) -> list[int]:
        language, known = record.get("language") or self.spec.speech.language or AUTO, self._languages
        if language not in (AUTO, *(known or ["en"])):
            setting = "language" if "language" in record else "speech.language"
            raise InputError(
                f"The model knows no language {quoted(language)}. Set {setting} to auto, or to one that it "
                f"knows. {suggest(language, known or ['en'])}"
            )
        special = self._special
        earlier = (
            self._tokens(record["prompt"])[1 - self.model.max_length // 2 :] if "prompt" in record else []
        )
        return [
            *([special("<|startofprev|>"), *earlier] if earlier else ()),
            special("<|startoftranscript|>"),
            *([known.get(language, OPEN), special("<|transcribe|>")] if known else ()),
            special("<|notimestamps|>"),
        ]

    def _special(self, name: str) -> int:
        if (token := self.model.tokenizer.token_to_id(name)) is None:
            raise InputError(
                f"The model's tokenizer lacks {name}. Put Whisper's own tokenizer.json beside it."
            )
        return int(token)

    def _tokens(self, text: str) -> list[int]:
        """Whisper has learnt to begin with a space. What looks like one of its own tokens stays text."""
        parts = re.split(r"(?<=<)(?=\|)", f" {text.strip()}")
        return [
            token
            for part in parts
            for token in self.model.tokenizer.encode(part, add_special_tokens=False).ids
        ]
