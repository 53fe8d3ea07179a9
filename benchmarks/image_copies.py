"""How many copies of a source's images are found, and how many of its own are mistaken for copies.

python benchmarks/image_copies.py DATA [IMAGES]
"""

import io
import sys

from PIL import Image

from tunery.data.images.checks import findings
from tunery.data.images.pictures import pixels_of
from tunery.data.reading import read_dataset

# The format, the quality, and what the size is divided by.
WAYS = {"PNG": ("PNG", 0, 1), "JPEG 75": ("JPEG", 75, 1), "JPEG 50": ("JPEG", 50, 1), "half": ("JPEG", 75, 2)}


def copy_of(image: Image.Image, format: str, quality: int, divisor: int) -> bytes:
    smaller = image.resize((image.width // divisor, image.height // divisor))
    smaller.save(file := io.BytesIO(), format, quality=quality)
    return file.getvalue()


def main(source: str, most: str = "200") -> None:
    whole = read_dataset(source)
    print(f"taken for copies of each other: {len(whole) - len(set(whole.digest.groups))} of {len(whole)}")
    data = whole.evenly_spaced(int(most))
    images = [Image.fromarray(pixels_of(record["image"])) for record in data.records]
    for name, way in WAYS.items():
        copies = read_dataset([{"image": copy_of(image, *way)} for image in images], labelled=False)
        leaks = [finding for finding in findings(data, copies) if "leak" in finding.warning]
        print(f"{name}: found {sum(len(finding.places) for finding in leaks)} of {len(data)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
