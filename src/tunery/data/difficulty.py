"""How well the words alone tell a classifier's labels apart. It takes no model, so a plan can use it."""

import math
import re
from collections import Counter, defaultdict

from tunery.data.dataset import Dataset

_ROWS, _CHARACTERS = 6000, 1000
_FEWEST_ROWS, _MOST_LABELS = 40, 1000


def errors_left_by_words(data: Dataset) -> float:
    """The errors of the nearest class centre on every fifth row, as a share of the errors of guessing."""
    if len(data) < _FEWEST_ROWS or len(data.labels) > _MOST_LABELS:
        return 1.0
    rows = [
        (set(re.findall(r"[\u3040-\u9fff]|\w+", record["text"][:_CHARACTERS].lower())), record["label"])
        for record in data.evenly_spaced(_ROWS).records
    ]
    # Not a stride of five, which a file whose labels take turns could match.
    apart = [row for number, row in enumerate(rows) if number * 7 % 97 < 19][:600]
    rest = [row for number, row in enumerate(rows) if number * 7 % 97 >= 19]
    weights = _weights(rest)
    errors = 0
    for words, label in apart:
        scores: defaultdict[str, float] = defaultdict(float)
        for word in sorted(words):
            for other, weight in weights.get(word, {}).items():
                scores[other] += weight
        errors += max(scores, key=lambda other: scores[other], default=None) != label
    commonest = data.labels.most_common(1)[0][0]
    guessing = sum(label != commonest for _, label in apart)
    return errors / guessing if guessing else 1.0


def _weights(rows: list[tuple[set[str], str]]) -> dict[str, dict[str, float]]:
    """For each word, its share in the centre of each class. Rare words weigh more."""
    spread = Counter(word for words, _ in rows for word in words)
    rarity = {word: math.log(len(rows) / count) for word, count in spread.items()}
    centres: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for words, label in rows:
        centres[label].update(words)
    weights: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for label, counts in centres.items():
        length = math.hypot(*(count * rarity[word] for word, count in counts.items())) or 1.0
        for word, count in counts.items():
            weights[word][label] = count * rarity[word] ** 2 / length
    return weights
