"""The keys and values of the replies in progress, laid out so that one call attends for all of them."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

_LENGTH_STEP = 128


class Cache:
    """Each layer has (key or value, slot, head, position, width). The slots in use are always the first."""

    def __init__(self, most_tokens: int) -> None:
        self.owners: list[Hashable] = []
        self._layers: dict[int, Tensor] = {}
        self._most_tokens, self._slots, self._length = most_tokens, 0, 0

    def make_room(self, owners: Sequence[Hashable], length: int) -> None:
        self.owners += [owner for owner in owners if owner not in self.owners]
        if len(self.owners) > self._slots or length > self._length:
            self._length = -(-length // _LENGTH_STEP) * _LENGTH_STEP
            roomy = min(1 << (len(self.owners) - 1).bit_length(), self._most_tokens // self._length)
            self._slots = max(roomy, len(self.owners))

    def release(self, owner: Hashable) -> None:
        if owner not in self.owners:
            return
        slot, last = self.owners.index(owner), len(self.owners) - 1
        self.owners[slot] = self.owners[last]
        self.owners.pop()
        for layer in self._layers.values() if self.owners else ():
            layer[:, slot] = layer[:, last]
            layer[:, last] = 0  # A masked NaN would still spread.

    def clear(self) -> None:
        self.owners, self._layers, self._slots, self._length = [], {}, 0, 0

    def layer(self, number: int, key: Tensor) -> Tensor:
        old = self._layers.get(number)
        if old is None or (old.shape[1], old.shape[3]) != (self._slots, self._length):
            new = self._layers[number] = key.new_zeros(
                2, self._slots, key.shape[1], self._length, key.shape[2]
            )
            if old is not None:
                slots, length = min(old.shape[1], self._slots), min(old.shape[3], self._length)
                new[:, :slots, :, :length] = old[:, :slots, :, :length]
        return self._layers[number]


class Step:
    """Attention for one row of tokens, which has the new ones of each slot in turn."""

    def __init__(self, cache: Cache, known: Sequence[int], new: Sequence[int], device: torch.device) -> None:
        self._cache, self._device = cache, device
        self._length = max(before + more for before, more in zip(known, new, strict=True))
        positions = [before + n for before, more in zip(known, new, strict=True) for n in range(more)]
        self.positions = torch.tensor(positions, device=device)
        self.slots = torch.tensor([slot for slot, more in enumerate(new) for _ in range(more)], device=device)
        ends = torch.tensor(new).cumsum(0)
        self.lasts = (ends - 1).to(device)
        self._prompts = [
            (slot, slice(end - new[slot], end), known[slot] + new[slot])
            for slot, end in enumerate(ends.tolist())
            if new[slot] > 1
        ]
        self._masks: dict[tuple[int | None, int | None], Tensor] = {}

    def attend(
        self,
        layer: int,
        window: int | None,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        _: float,
    ) -> Tensor:
        """The queries are of all tokens, or only of each slot's last."""
        keys, values = self._cache.layer(layer, key)
        keys[self.slots, :, self.positions], values[self.slots, :, self.positions] = key, value
        count, heads = len(self.lasts), key.shape[1]
        has_prompts = len(query) > count
        # The query heads that share a key head take the place of positions, so no key is copied.
        grouped = (query[self.lasts] if has_prompts else query).unflatten(1, (heads, -1))
        seen = keys[:count, :, : self._length], values[:count, :, : self._length]
        mask = self._mask(None, self.lasts, self._length, window, query.dtype)[:, None, None]
        lasts = F.scaled_dot_product_attention(grouped, *seen, attn_mask=mask, scale=scale).flatten(1)
        if not has_prompts:
            return lasts
        attended = lasts[self.slots]
        for slot, rows, length in self._prompts:
            found = F.scaled_dot_product_attention(
                query[None, rows].transpose(1, 2),
                keys[None, slot, :, :length],
                values[None, slot, :, :length],
                attn_mask=self._mask(slot, rows, length, window, query.dtype),
                scale=scale,
                enable_gqa=True,
            )
            attended[rows] = found[0].transpose(0, 1).flatten(1)
        return attended

    def _mask(
        self, slot: int | None, rows: Tensor | slice, length: int, window: int | None, dtype: torch.dtype
    ) -> Tensor:
        if (slot, window) not in self._masks:
            behind = self.positions[rows, None] - torch.arange(length, device=self._device)
            hidden = (behind < 0) | (behind >= (window or length))
            self._masks[slot, window] = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
        return self._masks[slot, window]
