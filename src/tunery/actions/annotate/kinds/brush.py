"""Label Studio's brush strokes: the RGBA bytes of a layer, in runs that are packed into bits.

The head has the number of bytes (32 bits), their width less one (5), and four widths of a run's length,
each less one (4). A run has whether it repeats one value (1), which of those widths it uses (2), its
length less one, and its value or values.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tunery.data.rows import BadRow

Layer = NDArray[np.bool_]
_WIDTHS, _OPAQUE = (3, 4, 8, 16), 128


def packed(layer: Layer) -> list[int]:
    flat = layer.ravel()
    bits = [f"{4 * flat.size:032b}{7:05b}", *(f"{width - 1:04b}" for width in _WIDTHS)]
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(flat)) + 1).tolist(), flat.size]):
        for left in range(4 * (end - start), 0, -(1 << _WIDTHS[-1])):
            stored = min(left, 1 << _WIDTHS[-1]) - 1
            choice = next(number for number, width in enumerate(_WIDTHS) if stored < 1 << width)
            bits.append(f"1{choice:02b}{stored:0{_WIDTHS[choice]}b}{255 * int(flat[start]):08b}")
    return [int(byte) for byte in np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) - ord("0"))]


def unpacked(content: list[int], width: int, height: int) -> Layer:
    bits, place = "".join(f"{byte:08b}" for byte in bytes(list(content))), 0

    def take(number: int) -> int:
        nonlocal place
        if (place := place + number) > len(bits):
            raise BadRow("a brush stroke is cut short. Export the project again.")
        return int(bits[place - number : place], 2)

    if take(32) != 4 * width * height or take(5) != 7:
        raise BadRow("a brush stroke is for an image of another size. Export the project again.")
    widths = [take(4) + 1 for _ in _WIDTHS]
    values, filled = np.zeros(4 * width * height, np.uint8), 0
    while filled < len(values):
        repeats, length = take(1), min(take(widths[take(2)]) + 1, len(values) - filled)
        values[filled : filled + length] = take(8) if repeats else [take(8) for _ in range(length)]
        filled += length
    return values.reshape(height, width, 4)[..., 3] >= _OPAQUE
