"""Real documents, copies of them with edits, and large corpora made of their sentences."""

import json
import random
import re
from collections.abc import Iterator
from pathlib import Path

from benchmarks.corpora import data_file, squad

_FEWEST_WORDS = 50


def real_documents() -> list[str]:
    """Wikipedia paragraphs, scenes of plays, and answers that people wrote."""
    wiki = data_file("corpus/wikitext2-valid.txt").read_text(encoding="utf-8").split("\n")
    speeches = data_file("corpus/tinyshakespeare.txt").read_text(encoding="utf-8").split("\n\n")
    dolly = json.loads(data_file("dolly/dolly.json").read_text(encoding="utf-8"))
    texts = [
        *wiki,
        *("\n\n".join(speeches[start : start + 8]) for start in range(0, len(speeches), 8)),
        *(row["context"] for row in squad("train")),
        *(row["response"] for row in dolly),
    ]
    return [text for text in dict.fromkeys(map(str.strip, texts)) if len(text.split()) >= _FEWEST_WORDS]


def edited(text: str, rate: float, chance: random.Random) -> str:
    """With about this share of its words, and at least one, replaced, dropped or added."""
    words = text.split(" ")
    for _ in range(max(round(rate * len(words)), 1)):
        place, other = chance.randrange(len(words)), chance.choice(words)
        words[place : place + 1] = chance.choice([[other], [], [words[place], other]])
    return " ".join(words)


def write_corpus(folder: Path, megabytes: int, files: int) -> None:
    """Documents of about 3 kB, each a new mix of real sentences, and so no corpus is a smaller one repeated.

    One in twenty is an exact copy of an earlier one, one in twenty an edited copy, and as many are signed.
    """
    folder.mkdir()
    documents = _documents()
    for number in range(files):
        with (folder / f"part-{number:04}.jsonl").open("wb") as file:
            while file.tell() < megabytes * 1_000_000 / files:
                file.write(json.dumps(next(documents), ensure_ascii=False).encode() + b"\n")


def _documents() -> Iterator[dict[str, str]]:
    chance, recent = random.Random(0), []
    sentences = [one for text in real_documents() for one in re.split(r"(?<=[.!?])\s+", text)]
    for number in range(1 << 40):
        kind = chance.randrange(20) if recent else -1
        if kind in (0, 1):
            text = edited(chance.choice(recent), 0.005, chance) if kind else chance.choice(recent)
        else:
            paragraphs = (chance.choices(sentences, k=5) for _ in range(chance.randint(2, 8)))
            text = "\n\n".join(map(" ".join, paragraphs))
            text += f"\n\nWrite to reader{number}@example.org." if kind == 2 else ""
            recent = [*recent[-999:], text]
        yield {"id": str(number), "text": text}
