"""Pascal VOC: an XML file for each image."""

from xml.etree import ElementTree

from tunery.data.images.boxes import numbers, warn_of_orphans, with_label_files
from tunery.data.images.entries import Box, Boxes, Found
from tunery.data.images.parts import one_part
from tunery.data.images.shelf import Shelf, pairs
from tunery.data.rows import BadRow
from tunery.data.sources.files import DataFile
from tunery.specs.registry import OBJECT_DETECTION

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_FILES_TRIED = 5


def find(shelf: Shelf, images: list[DataFile]) -> Found | None:
    files = shelf.preferred(shelf.ending(".xml"))
    paired = pairs(images, files)
    if not any("<annotation" in shelf.start_of(file) for file in list(paired.values())[:_FILES_TRIED]):
        return None
    warn_of_orphans(files, paired, "label file", shelf)
    chosen = one_part(images, shelf, "main")
    return Found(OBJECT_DETECTION, "voc", with_label_files(chosen, paired, shelf, _boxes))


def _boxes(text: str) -> Boxes:
    if "<!ENTITY" in text:
        raise BadRow("it declares XML entities, which could grow without end. Remove its DOCTYPE.")
    try:
        root = ElementTree.fromstring(text.strip())
    except (ElementTree.ParseError, ValueError) as error:
        raise BadRow(f"this is not valid XML ({error}). Correct it, or save it again.") from None
    try:
        width, height = numbers((root.findtext(f"{{*}}size/{{*}}{side}") for side in ("width", "height")), "")
        size = (width, height)
    except BadRow:
        size = None
    # Not every <object> below: a person's <part> has a box too.
    return Boxes([_box(item, number) for number, item in enumerate(root.findall("{*}object"), 1)], size)


def _box(item: ElementTree.Element, number: int) -> Box:
    label, edges = (item.findtext("{*}name") or "").strip(), item.find("{*}bndbox")
    if not label or edges is None:
        raise BadRow(
            f"object {number} has no {'<bndbox>' if label else '<name>'}. Add it, or remove the object."
        )
    x0, y0, x1, y1 = numbers((edges.findtext(f"{{*}}{edge}") for edge in _EDGES), f"object {number}")
    # VOC counts pixels from 1 and includes the last, so the lesser edge moves back by one.
    x0, x1 = (x0 - 1, x1) if x1 > x0 - 1 else (x0, x1 - 1)
    y0, y1 = (y0 - 1, y1) if y1 > y0 - 1 else (y0, y1 - 1)
    is_difficult = (item.findtext("{*}difficult") or "").strip().lower() in ("1", "true")
    return Box(label, (x0, y0, x1, y1), is_difficult)
