"""The fast path for images: what the frozen stages make of an image is computed once, and kept on disk."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunery.engine.examples import Example
from tunery.engine.feature_store import FeatureStore
from tunery.engine.images import stages
from tunery.engine.images.examples import MIRRORED, images_among
from tunery.engine.images.objective import SeeingObjective
from tunery.engine.path import ModelPath, PlainPath

_TOLERANCE = 1e-3
_Key = tuple[bytes, int]


class FrozenPath(PlainPath):
    """The model's own forward pass still runs. Its frozen stages only hand on what they gave before."""

    is_plain = False
    objective: SeeingObjective

    def __init__(self, objective: SeeingObjective) -> None:
        super().__init__(objective)
        self._frozen = stages.frozen_stages(self.network)
        last, read = (
            len(self._frozen) - 1,
            getattr(stages.backbone_of(self.network), "out_indices", None) or (),
        )
        self._kept = sorted({last, *(number for number in read if 0 <= number < last)})
        self._store = FeatureStore()

    def look_ahead(self, examples: Sequence[Example]) -> None:
        """An image whose features are kept need not be decoded, but its boxes or its mask must be."""
        super().look_ahead(
            [
                one
                for one in images_among(examples)
                if one.boxes or one.mask or self._key(one) not in self._store
            ]
        )

    def _logits(self, examples: Sequence[Example]) -> Tensor:
        keys = [self._key(example) for example in examples]
        new = {key: example for key, example in zip(keys, examples, strict=True) if key not in self._store}
        computed = dict(zip(new, zip(*self._features(list(new.values())), strict=True), strict=True))
        for key, features in computed.items():
            if key[1] <= MIRRORED:
                self._store.put(key, features)
        found = [computed.get(key) or self._store.get(key, self.device) for key in keys]
        outputs = dict(zip(self._kept, map(torch.stack, zip(*found, strict=True)), strict=True))
        size = self.objective.preprocessing
        unread = torch.zeros((), dtype=self.network.dtype, device=self.device)
        with self._replaying(outputs):
            return self.objective.logits_of_pixels(unread.expand(len(keys), 3, size.height, size.width))

    def _key(self, example: Example) -> _Key:
        [image] = images_among([example])
        return image.ids.tobytes(), image.view

    def _features(self, examples: Sequence[Example]) -> list[Tensor]:
        """In the weights' own precision, since training and scoring share them."""
        features: list[Tensor] = []
        if examples:
            values = self.objective.pixels(examples).contiguous(memory_format=torch.channels_last)
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                for number, stage in enumerate(self._frozen):
                    values = stage.eval()(values)
                    features += [values] * (number in self._kept)
        return features

    @contextmanager
    def _replaying(self, outputs: dict[int, Tensor]) -> Iterator[None]:
        for number, stage in enumerate(self._frozen):
            stage.forward = partial(_given, outputs.get(number, outputs[self._kept[-1]]))
        try:
            yield
        finally:
            for stage in self._frozen:
                del stage.forward


def path_for_images(
    objective: SeeingObjective, examples: Sequence[Example], warn: Callable[[str], None] | None
) -> ModelPath:
    """With `warn`, it is first compared with the plain path on one of the examples."""
    plain = PlainPath(objective)
    if not stages.frozen_stages(objective.network) or objective.network.config.model_type == "segformer":
        return plain
    fast = FrozenPath(objective)
    if warn is None:
        return fast
    try:
        expected, *found = (path.infer([examples[0]], 1)[0] for path in (plain, fast, fast))
        difference = np.linalg.norm(np.array(found) - expected) / max(float(np.linalg.norm(expected)), 0.1)
        if difference <= _TOLERANCE:
            return fast
        problem = f"differs from the plain model (by {difference:.2g}, relative)"
    except (AttributeError, TypeError, ValueError, IndexError, RuntimeError) as error:
        problem = f"failed on this model ({type(error).__name__}: {error})"
    warn(f"The fast path {problem}, so the plain path is used. It is only slower.")
    return plain


def _given(output: Tensor, *_: Any, **__: Any) -> Tensor:
    return output
