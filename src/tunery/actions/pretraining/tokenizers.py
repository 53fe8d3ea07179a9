"""The tokenizer of a new model. The same text always gives the same one, in any process."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tunery.data.dataset import Dataset
from tunery.engine.source import open_source
from tunery.presets import hub
from tunery.specs.errors import InputError
from tunery.storage import confinement, screening

_END = "<|endoftext|>"
_USUAL_ENDS = (_END, "<|end_of_text|>", "</s>", "<eos>")
_BERT_MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_MOST_CHARACTERS, _CHARACTERS_FOR_THE_ALPHABET = 200_000_000, 5_000_000


def byte_pairs(data: Dataset, size: int) -> Any:
    """GPT-2's kind, which can spell any text, and which llama.cpp knows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=[_END],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(_texts(data, _MOST_CHARACTERS), trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=_END, eos_token=_END, pad_token=_END
    )


def word_pieces(data: Dataset, size: int, lowercase: bool) -> Any:
    """BERT's kind."""
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    seen = Counter[str]()
    for text in _texts(data, _CHARACTERS_FOR_THE_ALPHABET):
        seen.update("".join(normalizer.normalize_str(text).split()))
    # Later data may well have a digit or a sign that the corpus lacks.
    plain = set(normalizer.normalize_str("".join(map(chr, range(33, 127)))))
    ranked = sorted(plain | seen.keys(), key=lambda one: (one not in plain, -seen[one], one))
    alphabet = ranked[: max(len(plain), size // 3)]
    # The trainer would number these in the order of a hash table, and it breaks ties by their numbers.
    endings = [f"##{one}" for one in alphabet]
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=[*_BERT_MARKS, *endings],
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_texts(data, _MOST_CHARACTERS), trainer)
    return transformers.BertTokenizer(vocab=tokenizer.get_vocab(), do_lower_case=lowercase)


def taken_from(source: str, *, writes: bool) -> Any:
    """Of a model, or in a folder that holds only a tokenizer."""
    folder = Path(source)
    if not (confinement.may_read(folder) and _holds_only_a_tokenizer(folder)):
        tokenizer = open_source(source).tokenizer
    else:
        if confinement.is_confined():
            screening.screen(source, lambda name: hub.find_file(source, name, None))
        with hub.explained(source):
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(source)
    if writes and tokenizer.eos_token is None:
        known = tokenizer.get_vocab()
        tokenizer.add_special_tokens({"eos_token": next((end for end in _USUAL_ENDS if end in known), _END)})
    if not writes and tokenizer.pad_token is None:
        if not (pads := [pad for pad in ("[PAD]", "<pad>") if pad in tokenizer.get_vocab()]):
            raise InputError(
                f"The tokenizer of {source} is not an encoder's. Choose one such as bert-base's."
            )
        tokenizer.pad_token = pads[0]
    return tokenizer


def _holds_only_a_tokenizer(folder: Path) -> bool:
    return os.path.isfile(folder / "tokenizer.json") and not (folder / "config.json").is_file()  # noqa: PTH113


def _texts(data: Dataset, most_characters: int) -> Iterator[str]:
    share = most_characters / data.digest.characters.sum(dtype=np.int64)
    return (record["text"] for record in data.evenly_spaced(max(int(share * len(data)), 1)).records)
