"""Decides, from all of a source's masks, which values are classes and what they are called."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from tunery.data import limits
from tunery.data.images.entries import Found
from tunery.data.images.mask_values import GREY, Census
from tunery.data.images.masks import key_of
from tunery.data.images.renaming import Renaming
from tunery.data.rows import Report, quoted
from tunery.specs.errors import count, some

_VOID_NUMBERS, _VOID_COLOUR = (255, 65535), 0xE0E0C0  # the colour is that of 255 in VOC's palette
_BINARY = {0: "background", 255: "foreground"}
_SOLID_SHARE = 0.1
_RARE_SHARE, _RARE_SHARE_OF_ONE = 2e-4, 5e-3
_NEAR, _NEAR_IF_LOSSY = 6, 48


class Legend:
    def __init__(self, masks: Iterable[Census], found: Found, renaming: Renaming, report: Report) -> None:
        self._report, self._renaming, self._file = report, renaming, found.names_file
        self._numbers, self._colours = _Tally(), _Tally()
        colours_of: dict[int | None, set[int]] = {}
        self._is_lossy = has_palettes = False
        for mask in masks:
            self._is_lossy |= mask["is_lossy"]
            has_palettes |= mask["is_palette"]
            self._colours.add([(colour, *counts) for _, colour, *counts in mask["values"]])
            self._numbers.add([(n, *counts) for n, _, *counts in mask["values"] if n is not None])
            for number, colour, _, _ in mask["values"]:
                if number is None or mask["is_palette"] or not colours_of.get(number):
                    colours_of.setdefault(number, set()).add(colour)
        self._names = found.names
        self._are_colours = None in colours_of or (has_palettes and self._go_by_colour(colours_of))
        self._tally = self._colours if self._are_colours else self._numbers
        self._labels = self._decide()

    def classes_in(self, mask: Census) -> dict[str, str]:
        values = {colour if self._are_colours else number for number, colour, _, _ in mask["values"]}
        return {self._key(value): self._labels[value] for value in sorted(self._labels.keys() & values)}

    def _key(self, value: int) -> str:
        return key_of(value, self._are_colours)

    def _go_by_colour(self, colours_of: dict[int | None, set[int]]) -> bool:
        """A program that shrinks PNG files numbers each one's palette anew."""
        every = [colour for colours in colours_of.values() for colour in colours]
        if len(every) > len(colours_of):
            return True
        # Where classes are listed with colours, their order need not be the palette's.
        given = self._renaming.given
        has_colours = any(key.startswith("#") for key in self._names.keys() | given)
        is_telling = len(set(every)) == len(every) and any(colour % GREY for colour in every)
        return has_colours and is_telling and not any(map(str.isdecimal, given))

    def _decide(self) -> dict[int, str]:
        pixels = self._tally.pixels
        stands_for = self._classes_of_values()
        classes = [value for value in pixels if stands_for.get(value) == value]
        names = self._names_of(classes)
        if len(names) > limits.MAX_MASK_CLASSES:
            raise self._report.error(
                f"its masks have more than {limits.MAX_MASK_CLASSES:,} classes, which is the limit. "
                "A mask needs one number or one colour for each class."
            )
        if stray := [value for value, _ in pixels.most_common() if value not in stands_for]:
            total, kind = sum(pixels[value] for value in stray), "colour" if self._are_colours else "value"
            self._report.warn(
                f"ignored {count(total, 'pixel')} of the masks ({total / pixels.total():.2%}), in "
                f"{count(len(stray), f'stray {kind}')} ({some(map(self._key, stray), 3)}). "
                "To keep one as a class, name it in data.classes."
            )
        labels = {
            value: self._renaming.label(name, self._key(value), is_named=self._key(value) in self._names)
            for value, name in names.items()
            if name
        }
        return {value: label for value, of in stands_for.items() if (label := labels.get(of)) is not None}

    def _classes_of_values(self) -> dict[int, int]:
        """Leaves out the blends at edges, and specks. JPEG's noise goes to the class that it is near."""
        tally, step = self._tally, 1 if self._are_colours else GREY
        values = [value for value, _ in tally.pixels.most_common()]
        are_named = all(str(value) in self._names or value in _VOID_NUMBERS for value in values)
        if not (self._are_colours or self._is_lossy or (self._are_shades() and not are_named)):
            return {value: value for value in values}
        named = {
            value
            for value in values
            if self._key(value) in self._renaming.given
            or (self._are_colours and self._key(value) in self._names)
        }
        classes, found = sorted(named), {value: value for value in named}
        # Solid ones go first, as a blend may well have more pixels than one of its ends.
        for value in sorted(values, key=lambda value: not tally.is_solid(value)):
            if value in named or tally.is_rare(value) or len(classes) > limits.MAX_MASK_CLASSES:
                continue
            colour, others = _channels([value * step])[0], _channels([one * step for one in classes])
            is_noise = self._is_lossy and (np.abs(others - colour).max(axis=1) <= _NEAR_IF_LOSSY).any()
            if not is_noise and (tally.is_solid(value) or not _is_blend(colour, others)):
                classes.append(value)
                found[value] = value
        if self._is_lossy and classes and not self._are_colours:
            # Black may come out as 1, and white as 254.
            classes = [255 * (one > 127) if min(one, 255 - one) <= _NEAR else one for one in classes]
            tally.pixels.update(dict.fromkeys(classes, 0))
            found = {one: one for one in classes}
            for value in values:
                nearest = min(classes, key=lambda one: abs(one - value))
                found |= {value: nearest} if abs(nearest - value) <= _NEAR_IF_LOSSY else {}
        return found

    def _are_shades(self) -> bool:
        """Greys that are far apart, with thin ones between them, were smoothed or scaled."""
        tally = self._tally
        solid = sorted(value for value in tally.pixels if tally.is_solid(value))
        thin = [value for value in tally.pixels if not tally.is_solid(value)]
        is_spread = len(solid) > 1 and int(min(np.diff(solid))) >= 16 and 0 <= solid[0] < solid[-1] <= 255
        return is_spread and sum(value > 16 for value in thin) >= 3 and max(thin) <= 255 and min(thin) >= 0

    def _names_of(self, classes: list[int]) -> dict[int, str]:
        known = {key: name for key, name in self._names.items() if key.startswith("#") == self._are_colours}
        if not self._are_colours:
            # A list of colours may name greys.
            greys = {str(v): self._names.get(key_of(v * GREY, True)) for v in classes if 0 <= v <= 255}
            known = {key: name for key, name in greys.items() if name} if all(greys.values()) else known
            if 255 in classes and set(classes) <= _BINARY.keys() and "255" not in known and len(known) <= 2:
                ordered = [known[key] for key in sorted(known, key=int)]
                return dict(zip(_BINARY, [*_BINARY.values()][: 2 - len(ordered)] + ordered, strict=True))
        given = self._renaming.given
        voids = (_VOID_COLOUR,) if self._are_colours else _VOID_NUMBERS
        classes = [
            value
            for value in classes
            if self._key(value) in given or self._key(value) in known or (value >= 0 and value not in voids)
        ]
        known = self._trusted(known, classes)
        unnamed = [key for key in map(self._key, sorted(classes)) if key not in known and key not in given]
        if unnamed and (self._file or self._are_colours):
            kind = "colour" if self._are_colours else "number"
            lack = f"{self._file} does not name" if self._file else "no file names"
            self._report.warn(
                f"{lack} {len(unnamed):,} of the {count(len(classes), kind)} in the masks "
                f"({some(unnamed, 8)}), so those classes go by their {kind}. "
                f"Name them as in --set 'data.classes.{unnamed[0]}=NAME'."
            )
        return {value: known.get(self._key(value), self._key(value)) for value in classes}

    def _trusted(self, known: dict[str, str], classes: list[int]) -> dict[str, str]:
        """A list that is one short may have left out the background, and then every name would be wrong."""
        is_short = known.keys() == set(map(str, range(len(known)))) and max(classes, default=0) == len(known)
        if self._are_colours or not known or not is_short or "background" in known["0"].lower():
            return known
        self._report.warn(
            f"the masks count up to {len(known)}, so the names in {self._file} were counted from 1: "
            f"1 is {quoted(known['0'])}, and 0 the background. If that is wrong, set data.classes."
        )
        return {"0": _BINARY[0]} | {str(int(key) + 1): name for key, name in known.items()}


class _Tally:
    def __init__(self) -> None:
        self.pixels, self._solid = Counter[int](), Counter[int]()
        self._large: set[int] = set()
        self._total = 0

    def add(self, values: list[tuple[int, ...]]) -> None:
        total = sum(pixels for _, pixels, _ in values)
        self._total += total
        for value, pixels, solid in values:
            self.pixels[value] += pixels
            self._solid[value] += solid
            if solid > _RARE_SHARE_OF_ONE * total:
                self._large.add(value)

    def is_solid(self, value: int) -> bool:
        return self._solid[value] > _SOLID_SHARE * self.pixels[value]

    def is_rare(self, value: int) -> bool:
        least = _RARE_SHARE if self.is_solid(value) else _RARE_SHARE_OF_ONE
        return self.pixels[value] < least * self._total and value not in self._large


def _channels(colours: list[int]) -> np.ndarray:
    return ((np.array(colours, np.int64).reshape(-1, 1) >> [16, 8, 0]) & 255).astype(np.float32)


def _is_blend(colour: np.ndarray, others: np.ndarray) -> bool:
    """Whether it lies near one of the others, or on the line between two."""
    starts, spans = others[:, None], others[None] - others[:, None]
    along = ((colour - starts) * spans).sum(axis=2) / np.maximum((spans * spans).sum(axis=2), 1)
    nearest = starts + along.clip(0, 1)[..., None] * spans
    return bool((np.abs(nearest - colour).max(axis=2) <= _NEAR).any())
