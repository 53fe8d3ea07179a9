"""Lays image records out as the files of a label format."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image

from tunery.data.dataset import Dataset
from tunery.data.embedded import kind_of
from tunery.data.images import safe_names
from tunery.data.images.class_folders import may_mislead
from tunery.data.images.marks import MARKS_FILE, text_of_marks
from tunery.data.images.masks import IGNORED, classes_of
from tunery.data.images.pictures import bytes_of
from tunery.data.images.viewing import UPRIGHT, opened, orientation_of
from tunery.data.rows import quoted
from tunery.data.writing import json_line
from tunery.specs.errors import count, some
from tunery.specs.records import Record

File = tuple[str, bytes | str]
"""A path with forward slashes, and its content."""

_ENDINGS = {"jpeg": ".jpg", "x-portable-anymap": ".ppm"}
_NO_3D = "-1 -1 -1 -1000 -1000 -1000 -10"


class Layout:
    def __init__(self, format: str, parts: Mapping[str, Dataset]) -> None:
        """Each of `parts` gets a folder of its name, unless that is empty."""
        self._format, self._parts = format, parts
        self._labels = _in_order({label for part in parts.values() for label in part.labels})
        self._crowds = self._turned = 0
        self._names: dict[str, str] = {}

    def files(self) -> Iterator[File]:
        yield from getattr(self, f"_{self._format}")()
        if marks := text_of_marks(record for part in self._parts.values() for record in part.records):
            yield MARKS_FILE, marks

    def warnings(self) -> Iterator[str]:
        """Once `files` has ended."""
        if changed := [f"{quoted(old)} as {quoted(new)}" for old, new in self._names.items() if old != new]:
            kept = " metadata.jsonl has the labels as they were." if self._format == "folders" else ""
            yield f"{self._format} cannot hold every label, so these were written: {some(changed)}.{kept}"
        if self._crowds:
            fate = "marked DontCare" if self._format == "kitti" else "left out"
            boxes = count(self._crowds, "box")
            yield f"{self._format} has no crowds or difficult objects, so {boxes} got {fate}."
        if self._turned and self._format != "folders":
            yield (
                f"The labels of {count(self._turned, 'image')} with an EXIF rotation are as a viewer shows "
                "it. Some tools ignore that rotation."
            )

    def _images(self, part: Dataset) -> Iterator[tuple[Record, str, str, bytes]]:
        """Each record, with a stem of its own, an ending and its image's bytes."""
        folders = defaultdict[str, safe_names.Taken](safe_names.Taken)
        for record in part.records:
            content = bytes_of(record["image"])
            self._turned += orientation_of(opened(content)) != UPRIGHT
            kind = kind_of(content) or "png"
            stem = folders[record.get("label", "")].stem(record["image"]["name"])
            yield record, stem, _ENDINGS.get(kind, f".{kind}"), content

    def _folder_parts(self) -> Iterator[tuple[str, Dataset]]:
        return ((f"{name}/" if name else "", part) for name, part in self._parts.items())

    def _beside_images(self, images: str, label: Callable[[Record, str, str], File]) -> Iterator[File]:
        """`label` takes a record, its stem and its image's name."""
        for top, part in self._folder_parts():
            for record, stem, ending, content in self._images(part):
                yield f"{top}{images}/{stem}{ending}", content
                name, written = label(record, stem, stem + ending)
                yield top + name, written

    def _folders(self) -> Iterator[File]:
        self._names = safe_names.renamed(self._labels, safe_names.file_name, in_any_case=True)
        needs_table = may_mislead(self._labels) or any(old != new for old, new in self._names.items())
        for top, part in self._folder_parts():
            lines = []
            for record, stem, ending, content in self._images(part):
                name = f"{self._names[record['label']]}/{stem}{ending}"
                lines.append(json_line({"file_name": name, "label": record["label"]}))
                yield top + name, content
            if needs_table:
                yield f"{top}metadata.jsonl", "".join(lines)

    def _coco(self) -> Iterator[File]:
        ids = {label: number for number, label in enumerate(self._labels, 1)}
        categories = [{"id": number, "name": label} for label, number in ids.items()]
        for top, part in self._folder_parts():
            images: list[Record] = []
            boxes: list[Record] = []
            for number, (record, stem, ending, content) in enumerate(self._images(part), 1):
                yield f"{top}images/{stem}{ending}", content
                size = {side: record["image"][side] for side in ("width", "height")}
                images.append({"id": number, "file_name": stem + ending, **size})
                for item in record["objects"]:
                    x0, y0, x1, y1 = item["box"]
                    box = [x0, y0, round(x1 - x0, 3), round(y1 - y0, 3)]
                    boxes.append(
                        {"id": len(boxes) + 1, "image_id": number, "category_id": ids[item["label"]]}
                        | {"bbox": box, "area": round(box[2] * box[3], 3), "iscrowd": int("crowd" in item)}
                    )
            whole = {"info": {}, "categories": categories, "images": images, "annotations": boxes}
            yield f"{top}annotations.json", json.dumps(whole)

    def _voc(self) -> Iterator[File]:
        self._names = safe_names.renamed(self._labels, safe_names.for_xml)

        def label(record: Record, stem: str, name: str) -> File:
            root, picture = ElementTree.Element("annotation"), record["image"]
            _add(root, filename=safe_names.for_xml(name))
            _add(
                ElementTree.SubElement(root, "size"),
                width=picture["width"],
                height=picture["height"],
                depth=3,
            )
            for item in record["objects"]:
                element, (x0, y0, x1, y1) = ElementTree.SubElement(root, "object"), item["box"]
                _add(element, name=self._names[item["label"]], pose="Unspecified", truncated=0)
                _add(element, difficult=int("crowd" in item))
                edges = {"xmin": x0 + 1, "ymin": y0 + 1, "xmax": x1, "ymax": y1}
                _add(ElementTree.SubElement(element, "bndbox"), **{k: _short(v) for k, v in edges.items()})
            ElementTree.indent(root)
            return f"Annotations/{stem}.xml", ElementTree.tostring(root, "unicode") + "\n"

        return self._beside_images("JPEGImages", label)

    def _yolo(self) -> Iterator[File]:
        numbers = self._numbers({label: label for label in self._labels}, most=10 * len(self._labels) + 100)

        def label(record: Record, stem: str, _: str) -> File:
            width, height, lines = record["image"]["width"], record["image"]["height"], []
            for item in record["objects"]:
                self._crowds += "crowd" in item
                x0, y0, x1, y1 = item["box"]
                shares = (
                    (x0 + x1) / 2 / width,
                    (y0 + y1) / 2 / height,
                    (x1 - x0) / width,
                    (y1 - y0) / height,
                )
                line = " ".join([str(numbers[item["label"]]), *(f"{share:.9f}" for share in shares)])
                lines += [] if "crowd" in item else [f"{line}\n"]
            return f"labels/{stem}.txt", "".join(lines)

        yield from self._beside_images("images", label)
        keys = {"": "train", "validation": "val"}
        folders = {keys.get(name, name): f"{name}/images".lstrip("/") for name in self._parts}
        by_number = {number: label for label, number in numbers.items()}
        names = {
            number: by_number.get(number, str(number)) for number in range(max(by_number, default=-1) + 1)
        }
        # Ultralytics insists on both keys.
        config = dict.fromkeys(("train", "val"), next(iter(folders.values()))) | folders | {"names": names}
        yield "data.yaml", yaml.safe_dump(config, sort_keys=False)

    def _kitti(self) -> Iterator[File]:
        self._names = safe_names.renamed(self._labels, safe_names.for_kitti)

        def label(record: Record, stem: str, _: str) -> File:
            lines = []
            for item in record["objects"]:
                self._crowds += "crowd" in item
                name = "DontCare" if "crowd" in item else self._names[item["label"]]
                lines.append(f"{name} 0.00 0 -10 {' '.join(map(_short, item['box']))} {_NO_3D}\n")
            return f"label_2/{stem}.txt", "".join(lines)

        return self._beside_images("image_2", label)

    def _masks(self) -> Iterator[File]:
        void = 255 if len(self._labels) < 255 else 65535
        records = (record for part in self._parts.values() for record in part.records)
        own = {(label, key) for record in records for key, label in record["mask"]["classes"].items()}
        numbers = self._numbers(dict(own) if len(own) == len(self._labels) else {}, most=void - 1)
        table = np.array(
            [*(numbers[label] for label in self._labels), void], np.uint8 if void == 255 else np.uint16
        )
        assert table[IGNORED] == void

        def label(record: Record, stem: str, _: str) -> File:
            Image.fromarray(table[classes_of(record["mask"], self._labels)]).save(file := io.BytesIO(), "PNG")
            return f"masks/{stem}.png", file.getvalue()

        yield from self._beside_images("images", label)
        classes = [
            {"id": numbers[label], "name": label} for label in sorted(numbers, key=numbers.__getitem__)
        ]
        yield "classes.json", json.dumps({"classes": classes, "ignore_index": void}, indent=1)

    def _numbers(self, had: dict[str, str], most: int) -> dict[str, int]:
        """The classes keep the numbers that they had, if each had its own."""
        fit = {
            label: int(key)
            for label, key in had.items()
            if key.isascii() and key.isdecimal() and len(key) < 7
        }
        if len(set(fit.values())) == len(self._labels) and max(fit.values(), default=0) <= most:
            return fit
        return {label: number for number, label in enumerate(self._labels)}


def _in_order(labels: set[str]) -> list[str]:
    return sorted(labels, key=lambda label: (label.lower() != "background", label))


def _short(number: float) -> str:
    return f"{number:.3f}".rstrip("0").rstrip(".")


def _add(parent: ElementTree.Element, **children: object) -> None:
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = str(value)
