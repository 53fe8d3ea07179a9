"""What frozen layers have made of each input, kept on disk so that it is computed once."""

import math
import tempfile
import weakref
from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from tunery.presets.image_use import MOST_FEATURE_BYTES
from tunery.presets.machine import temporary_room


class FeatureStore:
    """In a file with no name. Once that is as large as it may be, other inputs are computed each time."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._room = min(temporary_room(), MOST_FEATURE_BYTES)
        self._places: dict[Hashable, tuple[int, list[torch.Size]]] = {}
        self._end = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def put(self, key: Hashable, features: Sequence[Tensor]) -> None:
        size = 4 * sum(one.numel() for one in features)
        if self._end + size > self._room:
            return
        content = torch.cat([one.flatten() for one in features]).float().cpu().numpy().tobytes()
        try:
            self._file.seek(self._end)
            is_whole = self._file.write(content) == size
        except OSError:
            is_whole = False
        if is_whole:
            self._places[key], self._end = (self._end, [one.shape for one in features]), self._end + size
        else:
            self._room = 0

    def get(self, key: Hashable, device: torch.device) -> tuple[Tensor, ...]:
        start, shapes = self._places[key]
        sizes = [math.prod(shape) for shape in shapes]
        self._file.seek(start)
        self._file.readinto((values := np.empty(sum(sizes), np.float32)).data)
        parts = torch.from_numpy(values).to(device).split(sizes)
        return tuple(part.view(shape) for part, shape in zip(parts, shapes, strict=True))
