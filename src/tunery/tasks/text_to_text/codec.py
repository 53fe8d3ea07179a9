"""An example for each reference. An answer is written once for each source, and scored against them all."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tunery.data.dataset import Dataset
from tunery.data.identity import hash_texts, references_in
from tunery.engine.examples import Examples, Floats, integers
from tunery.engine.seq2seq.examples import Writing, written_in
from tunery.specs.inference import GenerateOptions
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks.codec import Encoded, places_of, rows_warning
from tunery.tasks.metrics import rouge_l
from tunery.tasks.seq2seq.codec import Seq2SeqCodec
from tunery.tasks.text_to_text.bleu import bleu


class TaskCodec(Seq2SeqCodec):
    text_fields = ("source",)

    @property
    def writing(self) -> Writing:
        options = getattr(self.spec, "generate", GenerateOptions())
        beams = self.spec.seq2seq.beams or 1
        return Writing(self.model.stop_ids, beams, options.temperature, options.top_p, options.seed)

    @staticmethod
    def choices(records: Sequence[Record], max_length: int) -> dict[str, object]:
        return {"seq2seq.prefix": "", "seq2seq.beams": 1}

    @classmethod
    def made_up_input(cls, number: int) -> dict[str, str]:
        return {
            "source": "The card was ordered in March. " * 3**number,
            "target": "It has not come. " * (number + 1),
        }

    def encode(self, dataset: Dataset, labelled: bool) -> Encoded:
        model, prefix = self.model, self.spec.seq2seq.prefix or ""
        room = getattr(self.spec, "generate", GenerateOptions()).max_new_tokens
        prompt, unknown = (
            [model.generation.get("decoder_start_token_id") or 0],
            model.tokenizer.token_to_id("<unk>"),
        )
        examples, answered, cut, unwritable = Examples(), set[int](), list[int](), list[int]()
        sources = self.tokenize(dataset.records, lambda record: prefix + record["source"])
        for index, (record, encoding) in enumerate(sources):
            kept = np.arange(len(encoding))
            if len(encoding) > model.max_length:
                special = places_of(encoding, None)
                kept = np.union1d(special, places_of(encoding, 0)[: model.max_length - len(special)])
            source = integers(encoding.ids or model.stop_ids[:1])[kept if len(kept) else [0]]
            answers = [model.tokenizer.encode(text).ids for text in references_in(record) if labelled] or [[]]
            cut += [index] * (max(len(encoding), *map(len, answers)) > model.max_length)
            unwritable += [index] * any(unknown in answer for answer in answers)
            for answer in answers:
                is_new = not labelled or _key(record) not in answered
                answered.add(_key(record))
                examples.append(self.example(index, prompt, answer, room * is_new, source=source))
        too_long = f"a text is over max_length, {model.max_length} tokens, so its end is truncated."
        lacking = (
            "the target has characters that the model's tokenizer lacks, so it cannot write them. "
            "Try another model, such as bart-base."
        )
        warnings = rows_warning(dataset, cut, too_long) + rows_warning(dataset, unwritable, lacking)
        return Encoded(dataset.records, examples, warnings)

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        by_record = [written_in(own[0][1])[1:] for own in encoded.by_record(outputs)]
        keys = list(map(_key, encoded.records))
        by_source = {key: tokens for key, tokens in zip(keys, by_record, strict=True) if tokens}
        return [
            self._prediction(tokens or by_source.get(key, []))
            for key, tokens in zip(keys, by_record, strict=True)
        ]

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        references, texts = defaultdict[int, list[str]](list), {}
        for record, own in zip(encoded.records, encoded.by_record(outputs), strict=True):
            references[key := _key(record)] += references_in(record)
            if tokens := written_in(own[0][1]):
                texts[key] = self.text_of(tokens[1:])
        best = [max(rouge_l(text, one) for one in references[key]) for key, text in texts.items()]
        own_metrics = {
            "rouge_l": float(np.mean(best or [0])),
            "bleu": bleu(list(texts.values()), [references[key] for key in texts]),
        }
        return Scores(metrics={**own_metrics, **self.mean_loss(outputs)})

    def _prediction(self, tokens: list[int]) -> Prediction:
        has_ended = not tokens or tokens[-1] in self.model.stop_ids
        return {"text": self.text_of(tokens), "finish_reason": "stop" if has_ended else "length"}


def _key(record: Mapping[str, Any]) -> int:
    return hash_texts([record["source"]])
