"""Hashes that say when two rows, or two data sets, are the same."""

import hashlib
import json
import unicodedata
import zlib
from collections.abc import Iterable

from tunery.specs.records import Record
from tunery.specs.registry import (
    CHAT,
    IMAGE_TASKS,
    PREFERENCE,
    QUESTION_ANSWERING,
    SPEECH_RECOGNITION,
    TEXT_TO_TEXT,
    TOKEN_CLASSIFICATION,
)


def row_key(task: str, record: Record) -> int:
    """A hash of the input alone, blind to case and spacing. Model folders store it, so it must not change."""
    if task in IMAGE_TASKS:
        return int(record["image"]["sha256"][:16], 16)
    if task == SPEECH_RECOGNITION:
        return hash_texts([str(record["audio"].get(name, "")) for name in ("sha256", "start")])
    if task == TEXT_TO_TEXT:
        return hash_texts([record["source"]])
    if task == TOKEN_CLASSIFICATION:
        return hash_texts(["".join(record["tokens"])])
    if task in (CHAT, PREFERENCE):
        # All but the assistant's turns. The first alone would not do: many conversations open with "Hi".
        turns = [turn for turn in _turns(task, record) if turn["role"] != "assistant"]
        return hash_texts([turn[field] for turn in turns for field in ("role", "content")])
    return hash_texts(texts_of(task, record))


def target_key(task: str, record: Record) -> int:
    """A hash of what is to be learnt from the input, for the tasks where that is no label."""
    if task == QUESTION_ANSWERING:
        target: object = sorted({answer["text"] for answer in record.get("answers", ())})
    elif task == CHAT:
        target = [turn for turn in record["messages"] if turn["role"] == "assistant"]
    elif task in IMAGE_TASKS:
        target = sorted(map(repr, record.get("objects", ()))), _content(record).get("mask")
    elif task == SPEECH_RECOGNITION:
        target = record.get("text")
    elif answers := [record[field] for field in ("labels", "value", "target") if field in record]:
        target = sorted(record["labels"]) if isinstance(record.get("labels"), list) else answers
    else:
        target = [record.get(field) for field in ("tags", "chosen", "rejected")]
    return zlib.crc32(repr(target).encode())


def texts_of(task: str, record: Record) -> list[str]:
    """All the prose that a model would read."""
    if task in IMAGE_TASKS:
        return []
    if task == SPEECH_RECOGNITION:
        return [record["text"]] if "text" in record else []
    if task == TEXT_TO_TEXT:
        return [record["source"], *references_in(record)]
    if task == TOKEN_CLASSIFICATION:
        return [" ".join(record["tokens"])]
    if task == QUESTION_ANSWERING:
        return [record["question"], record["context"]]
    if task in (CHAT, PREFERENCE):
        return [turn["content"] for turn in (*_turns(task, record), *record.get("chosen", ()))]
    return [record["text"], record["text_pair"]] if "text_pair" in record else [record["text"]]


def references_in(record: Record) -> list[str]:
    """A target is one text, or a list of several that are all right."""
    target = record.get("target", [])
    return [target] if isinstance(target, str) else list(target)


def hash_texts(texts: list[str]) -> int:
    plain = ["".join(unicodedata.normalize("NFC", text).casefold().split()) for text in texts]
    return int.from_bytes(hashlib.sha256("\n".join(plain).encode(errors="surrogatepass")).digest()[:8])


def fingerprint(records: Iterable[Record]) -> str:
    """A hash of all the records, exactly and in order."""
    digest = hashlib.sha256()
    for record in records:
        digest.update(json.dumps(_content(record), sort_keys=True).encode())
    return digest.hexdigest()


def _content(record: Record) -> Record:
    """Without what its files are called, and where they lie."""
    if isinstance(audio := record.get("audio"), dict) and "sha256" in audio:
        return record | {"audio": [audio["sha256"], audio.get("start"), audio.get("seconds")]}
    pictures = {name: record[name] for name in ("image", "mask") if isinstance(record.get(name), dict)}
    return record | {name: [one.get("sha256"), one.get("classes")] for name, one in pictures.items()}


def _turns(task: str, record: Record) -> list[Record]:
    turns: list[Record] = record["messages" if task == CHAT else "prompt"]
    return turns
