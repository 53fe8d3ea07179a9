"""How sure a difference between two models' scores on the same rows is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tunery.engine.examples import Example, Examples, Floats
from tunery.tasks.codec import Codec, Encoded

_PARTS = 20


@dataclass(frozen=True)
class Measured:
    metrics: dict[str, float]
    without_parts: list[dict[str, float] | None]
    """The same with each part of the rows left out in turn. None where nothing is left to score."""

    @classmethod
    def of(cls, codec: Codec, encoded: Encoded, outputs: Sequence[Floats]) -> "Measured":
        order = np.random.default_rng(0).permutation(len(encoded.records))
        records, by_record = list(encoded.records), encoded.by_record(outputs)

        def score(rows: list[int]) -> dict[str, float] | None:
            kept: list[tuple[Example, Floats]] = [
                (replace(example, record=place), output)
                for place, row in enumerate(rows)
                for example, output in by_record[row]
            ]
            examples = Examples()
            for example, _ in kept:
                examples.append(example)
            if lessons := [example.lesson for example, _ in kept if example.lesson is not None]:
                examples.teach({"lesson": np.concatenate(lessons)}, whole=True)  # The reference, of pairs.
            rest = Encoded([records[row] for row in rows], examples, [])
            return codec.score(rest, [output for _, output in kept]).metrics if kept else None

        parts = np.array_split(order, min(_PARTS, len(order)))
        return cls(
            codec.score(encoded, outputs).metrics, [score(np.setdiff1d(order, one).tolist()) for one in parts]
        )

    def error_against(self, other: "Measured", metric: str) -> float:
        """The standard error of the difference, by the jackknife, which suits a metric that is no mean."""
        pairs = zip(self.without_parts, other.without_parts, strict=True)
        differences = np.array([ours[metric] - theirs[metric] for ours, theirs in pairs if ours and theirs])
        return float(differences.std() * np.sqrt(len(differences) - 1)) if len(differences) > 1 else 1.0
