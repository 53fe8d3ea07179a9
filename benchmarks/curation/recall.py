"""Plants edited copies among real documents, and checks what is removed against the true similarities."""

import json
import random
import re
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path

import tunery
from benchmarks.curation.texts import edited, real_documents
from benchmarks.reporting import Verdict

SIMILAR, DISTINCT = 0.85, 0.5


def planted(documents: list[str], copies: int, seed: int = 0) -> list[str]:
    """Some are copied twice. The edits put most pairs between 0.7 and 1."""
    chance = random.Random(seed)
    texts = documents + [
        edited(text, chance.uniform(0, 0.025), chance) for text in chance.choices(documents, k=copies)
    ]
    chance.shuffle(texts)
    return texts


def similarities(texts: list[str]) -> dict[tuple[int, int], float]:
    """The exact Jaccard similarity of runs of five words, for every pair that has any in common."""
    holders, sizes = defaultdict(list), []
    for number, text in enumerate(texts):
        words = re.findall(r"\w+", text.lower())
        sizes.append(len(shingles := {tuple(words[at : at + 5]) for at in range(len(words) - 4)}))
        for shingle in shingles:
            holders[shingle].append(number)
    shared = Counter(pair for numbers in holders.values() for pair in combinations(numbers, 2))
    return {(a, b): common / (sizes[a] + sizes[b] - common) for (a, b), common in shared.items()}


def measure(texts: list[str], out: Path) -> tuple[list[bool], list[bool]]:
    """With every default stage: whether each similar pair lost a member, and each distinct document went."""
    tunery.curate([{"id": number, "text": text} for number, text in enumerate(texts)], out=out)
    with out.open(encoding="utf-8") as file:
        kept = {json.loads(line)["id"] for line in file}
    pairs = similarities(texts)
    found = [not kept.issuperset(pair) for pair, similarity in pairs.items() if similarity > SIMILAR]
    # The first of each family is distinct too: it must stay.
    copies = {later for (_, later), similarity in pairs.items() if similarity >= DISTINCT}
    return found, [number not in kept for number in range(len(texts)) if number not in copies]


def run(scratch: Path) -> list[Verdict]:
    found, lost = measure(planted(real_documents(), 4000), scratch / "planted.jsonl")
    recall, loss = sum(found) / len(found), sum(lost) / len(lost)
    return [
        Verdict(
            f"pairs above Jaccard {SIMILAR} found",
            f"{sum(found):,} of {len(found):,} ({recall:.2%})",
            "at least 98%",
            recall >= 0.98,
        ),
        Verdict(
            "distinct documents removed, by any stage",
            f"{sum(lost):,} of {len(lost):,} ({loss:.2%})",
            "under 0.5%",
            loss < 0.005,
        ),
    ]
