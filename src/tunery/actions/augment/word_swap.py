"""Replaces words with those that a masked language model would put in their place.

The model reads each passage twice, and only the second has masks. Having seen the word, it offers
others like it, and not just any that fit the gap (Qiang et al. 2020, "Lexical Simplification with
Pretrained Encoders").
"""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from tunery.actions.loading import load
from tunery.data.augmenting.copying import Draft, Step
from tunery.data.augmenting.prose import (
    NEGATIONS,
    UNSPACED_WORD,
    Edit,
    Prose,
    drawn_words,
    echoed,
    edited,
    prose_of,
    words_in,
)
from tunery.data.dataset import Dataset
from tunery.engine import memory
from tunery.engine.examples import Example, Floats, integers
from tunery.engine.fast.self_check import checked_path
from tunery.engine.path import ModelPath
from tunery.engine.source import open_source
from tunery.specs import parsing
from tunery.specs.augmenting import AugmentSpec
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.inference import PredictSpec
from tunery.specs.registry import MASKED_LANGUAGE_MODELING, QUESTION_ANSWERING
from tunery.tasks.assembly import Task
from tunery.tasks.masked_language_modeling.model import Objective

_CANDIDATES = 8
_PASSAGE_CHARACTERS, _MARGIN_CHARACTERS = 200, 60


class _Candidates(Objective):
    """An output is the logits of the likeliest whole words, and then their ids."""

    barred: Tensor | None = None

    def summary(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.barred is None:
            return super().summary(logits, targets)
        best = logits.masked_fill(self.barred, -torch.inf).topk(_CANDIDATES)
        return torch.cat([best.values, best.indices.float()], dim=1)


class WordSwap(Step):
    at_once, tries = 256, 3

    def __init__(self, data: Dataset, model: str, spec: AugmentSpec, context: Context) -> None:
        context.stage("Loading the masked language model")
        task, source = Task(MASKED_LANGUAGE_MODELING), open_source(model)
        if source.causal or not task.is_done_by(source) or source.tokenizer.mask_token_id is None:
            raise InputError(
                f"{model} was not trained to fill in masked words, which word-swap needs. "
                "Choose one such as distilbert, or leave out --model."
            )
        asked = {"model": model, "task": task.name, "device": spec.device, "fast_path": False}
        length = {"max_length": min(source.max_length, 512)}
        probe = task.codec.dataset_of(task.name, [{"text": "[MASK]"}])
        loaded = load(parsing.build(PredictSpec, asked, length), probe, context, labelled=False)
        self._task, self._share, self._context = data.task, spec.augment.words, context
        self._model, self._mask = loaded.runner.codec.model, source.tokenizer.mask_token_id
        self._objective = _Candidates(loaded.model.network)
        self._words = self._whole_words()
        self._path: ModelPath | None = None

    def __call__(self, drafts: list[Draft]) -> None:
        asked = [question for number, draft in enumerate(drafts) for question in self._ask(number, draft)]
        if not asked:
            return
        edits: dict[int, list[Edit]] = {}
        for (example, words), rows in zip(asked, self._outputs([one for one, _ in asked]), strict=True):
            for word, row in zip(words, rows, strict=True):
                if new := self._drawn(word.new, row, drafts[example.record].draws):
                    edits.setdefault(example.record, []).append(word._replace(new=new))
        for number, own in edits.items():
            drafts[number].record = edited(self._task, drafts[number].record, own)

    def _whole_words(self) -> dict[int, str]:
        """The tokens that may stand in for a word. A piece of one decodes with no space before it."""
        tokenizer = self._model.tokenizer
        ids = sorted(tokenizer.get_vocab().values())
        texts = tokenizer.decode_batch([[self._mask, one] for one in ids], skip_special_tokens=False)
        opening = len(tokenizer.decode([self._mask], skip_special_tokens=False))
        return {
            one: word
            for one, text in zip(ids, texts, strict=True)
            if text[opening : opening + 1] == " "
            and len(word := text[opening + 1 :]) > 1
            and words_in(word) == [word]
            and word.casefold() not in NEGATIONS
        }

    def _ask(self, number: int, draft: Draft) -> Iterator[tuple[Example, list[Edit]]]:
        texts = {prose.place: prose for prose in prose_of(self._task, draft.record)}
        spared = echoed(self._task, draft.record)
        if self._task == QUESTION_ANSWERING:  # The words that they share lead from the one to the answer.
            question, context = ({*map(str.casefold, words_in(one.text))} for one in texts.values())
            spared = frozenset(question & context)
        words = [word for prose in texts.values() for word in _swappable(prose, spared)]
        drawn = drawn_words(words, self._share, draft.draws)
        for (place, _), own in groupby(drawn, lambda word: (word.place, word.start // _PASSAGE_CHARACTERS)):
            yield from self._masked(number, texts[place].text, list(own))

    def _masked(self, number: int, text: str, words: list[Edit]) -> Iterator[tuple[Example, list[Edit]]]:
        start = text.rfind(" ", 0, max(words[0].start - _MARGIN_CHARACTERS, 0)) + 1
        start = max(start, words[0].start - 2 * _MARGIN_CHARACTERS)
        passage = text[start : words[-1].end + _MARGIN_CHARACTERS]
        encoding = self._model.tokenizer.encode(passage, passage)
        ids, spans, is_second = (
            integers(encoding.ids),
            integers(encoding.offsets) + start,
            encoding.sequence_ids,
        )
        kept, read, found = np.ones(len(ids), bool), [], []
        for word in words:
            own = np.flatnonzero(
                (spans[:, 0] < word.end) & (spans[:, 1] > word.start) & [one == 1 for one in is_second]
            )
            if len(own) and own[0] not in read and kept[own[0]]:
                ids[own[0]], kept[own[1:]] = self._mask, False
                read.append(own[0])
                found.append(word)
        if found and kept.sum() <= self._model.max_length:
            types = integers(encoding.type_ids) if self._model.uses_type_ids else None
            yield Example(number, ids, integers(read), ids[read], types).only(np.flatnonzero(kept)), found

    def _outputs(self, examples: Sequence[Example]) -> list[Floats]:
        if self._path is None:
            self._path = checked_path(self._objective, examples, self._context.warn, training=False)
            barred = torch.ones(self._path.network.config.vocab_size, dtype=torch.bool)
            barred[list(self._words)] = False
            self._objective.barred = barred.to(self._path.device)
        return self._path.infer(examples, memory.inference_tokens(self._path, examples))

    def _drawn(self, old: str, output: Floats, draws: np.random.Generator) -> str | None:
        logits, ids = np.split(output.astype(np.float64), 2)
        words = [self._words.get(int(one), old) for one in ids]
        is_new = np.array(
            [word.casefold() != old.casefold() and _script(word) == _script(old) for word in words]
        )
        if not is_new.any():
            return None
        word = words[np.where(is_new, logits + draws.gumbel(size=len(words)), -np.inf).argmax()].lower()
        return word.upper() if old.isupper() else word


def _swappable(prose: Prose, spared: frozenset[str]) -> list[Edit]:
    """A name has no synonym; and without spaces, it is not known where a word ends."""
    is_shouted = prose.text.isupper()
    return [
        word
        for word in prose.free_words(spared)
        if (is_shouted or not word.new[0].isupper()) and not UNSPACED_WORD.match(word.new)
    ]


def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]
