"""Which tokens of a window are hidden, and how."""

from dataclasses import dataclass, replace

import numpy as np

from tunery.engine.examples import Example

# As in BERT. The rest stay as they are, because the model will later be given texts with no mask.
_MASKED, _REPLACED = 0.8, 0.1


@dataclass(frozen=True, slots=True)
class Window(Example):
    """It holds all that it takes to mask it anew."""

    first: int = 0
    end: int = 0
    """Where the text's own tokens are, between the marks."""
    offset: int = 0
    """Of the first of them, among the tokens of the document."""
    to_train: int = 0
    """How many a training step hides."""
    mask_id: int = 0
    vocabulary: int = 0

    def masked(self, count: int, draws: np.random.Generator) -> "Window":
        ids = self.ids.copy()
        ids[self.read] = self.targets
        read = np.sort(self.first + draws.choice(self.end - self.first, count, replace=False))
        targets, fates = ids[read], draws.random(count)
        others = np.where(fates < _MASKED + _REPLACED, draws.integers(self.vocabulary, size=count), targets)
        ids[read] = np.where(fates < _MASKED, self.mask_id, others)
        return replace(self, ids=ids, read=read, targets=targets)
