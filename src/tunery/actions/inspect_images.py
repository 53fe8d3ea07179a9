"""What `data inspect` shows of images."""

from collections import Counter
from typing import Any

from tunery.data.dataset import Dataset
from tunery.data.images.checks import findings
from tunery.data.images.collecting import ImageDataset
from tunery.specs.data_actions import ImageFacts, ImageFinding, ImageSize
from tunery.specs.records import Record
from tunery.specs.registry import OBJECT_DETECTION

_SIZES_SHOWN, _PLACES_SHOWN = 8, 1000


def facts_of(data: Dataset, held: Dataset | None) -> ImageFacts:
    sizes, empty = Counter[tuple[int, int]](), 0
    for record in data.records:
        sizes[record["image"]["width"], record["image"]["height"]] += 1
        empty += not record.get("objects")

    def size(pair: tuple[int, int]) -> ImageSize:
        return ImageSize(width=pair[0], height=pair[1], images=sizes[pair])

    by_area = sorted(sizes, key=lambda pair: pair[0] * pair[1])
    read = [one for part in (data, held) if isinstance(part, ImageDataset) for one in part.findings]
    return ImageFacts(
        sizes=[size(pair) for pair, _ in sizes.most_common(_SIZES_SHOWN)],
        smallest=size(by_area[0]),
        largest=size(by_area[-1]),
        without_objects=empty if data.task == OBJECT_DETECTION else None,
        findings=[
            ImageFinding(warning=one.warning, places=one.places[:_PLACES_SHOWN])
            for one in (*read, *findings(data, held))
        ],
    )


def shown(record: Record) -> Record:
    """Without its bytes, and without this machine's paths."""

    def facts(picture: dict[str, Any]) -> dict[str, Any]:
        return {name: picture[name] for name in ("name", "width", "height", "classes") if name in picture}

    return record | {name: facts(record[name]) for name in ("image", "mask") if name in record}
