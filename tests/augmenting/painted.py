"""Scenes whose boxes and masks can be told again from their pixels."""

import numpy as np

from tunery.data.augmenting.images import Scene

# Far enough apart, and from the ground and any mix of them, to outlast colour changes and noise.
PAINTS = np.array([[250, 0, 0], [0, 250, 0], [0, 0, 250]], np.uint8)


def painted(width, height, draws):
    """A rectangle of each paint on black, each in its own third. Class 0 of the mask is the ground."""
    pixels, classes = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.int16)
    boxes, third = [], width // 3
    for number, paint in enumerate(PAINTS):
        wide, high = draws.integers(12, third - 5), draws.integers(12, height // 2)
        x, y = number * third + draws.integers(third - 4 - wide), draws.integers(height - high + 1)
        pixels[y : y + high, x : x + wide], classes[y : y + high, x : x + wide] = paint, number + 1
        boxes.append([x, y, x + wide, y + high])
    return Scene(pixels, np.array(boxes, np.float32), np.arange(3), classes)


def paint_of(pixels, number):
    """Where that paint is at least half of a pixel."""
    own = pixels[..., number].astype(int)
    lead = own - np.delete(pixels, number, axis=2).max(axis=2)
    return lead > max(lead.max() / 2, 90)


def box_around(where):
    rows, columns = np.nonzero(where)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
