"""The review file for Label Studio: its tasks with predictions, and a labelling config."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from tunery.actions.annotate.kinds.answers import REGION_NAME
from tunery.actions.annotate.kinds.kind import Kind, viewable
from tunery.actions.annotate.review import ID_COLUMN, Item, ReviewId, Verdict
from tunery.data.audio.recordings import cut_out
from tunery.data.embedded import url_of
from tunery.data.media.stored import bytes_of
from tunery.data.rows import BadRow, Row
from tunery.data.writing import write_records
from tunery.specs.records import Record
from tunery.storage.files import write_text

_CONTROL, _NOTE = "label", "note"
_OPTIONS = {
    "Choices": {"choice": "single"},
    "RectangleLabels": {"canRotate": "false"},
    "TextArea": {"editable": "true", "maxSubmissions": "1", "rows": "8"},
}
_MOST_TO_LIST = 20


def write(path: Path, config: Path, kind: Kind, items: Sequence[Item], names: list[str], source: str) -> None:
    inputs = list(dict.fromkeys(name for item in items for name in kind.shown(item.record)))
    write_text(config, _config(kind, inputs, names if kind.has_names else [REGION_NAME]))
    write_records(path, [_task(kind, item, inputs, source) for item in items])


def is_a_task(row: Row) -> bool:
    return isinstance(row.get("data"), dict)


def verdict_in(task: Row, place: str, kind: Kind) -> Verdict:
    """Of several annotations the latest counts. A task that was skipped has none."""
    review_id = ReviewId.read(task["data"].get(ID_COLUMN))
    try:
        done = [one for one in task.get("annotations") or () if not one.get("was_cancelled")]
        if not done:
            return Verdict(place, review_id, False)
        latest = max(reversed(done), key=lambda one: str(one.get("updated_at") or ""))
        regions = [one for one in latest["result"] if one.get("type") == kind.control[0].lower()]
        if not regions and any(one.get("from_name") == _CONTROL for one in latest["result"]):
            raise BadRow("it is labelled for another task. Use the labelling config that came with it.")
    except (LookupError, TypeError, AttributeError):
        raise BadRow(
            "its annotations are not as Label Studio writes them. Export them again, as JSON."
        ) from None
    return Verdict(place, review_id, True, regions=regions)


def _task(kind: Kind, item: Item, inputs: list[str], source: str) -> Record:
    record, shown = item.record, kind.shown(item.record)
    data = {name: shown.get(name, "") for name in inputs}
    if "image" in record:  # A brush paints the pixels that are shown, so there they must be the image's own.
        picture = viewable(record["image"], None) if kind.field == "mask" else viewable(record["image"])
        data = {"image": picture, "name": shown["image"]}
    if "audio" in record:
        data = {"audio": url_of(bytes_of(cut_out(record["audio"]))), "name": shown["audio"]}
    note = f"A model suggests: {kind.cell(item.suggested)}" if item.suggested else ""
    task: Record = {"data": data | {_NOTE: note, ID_COLUMN: str(item.id)}}
    if kind.has_label(record):
        tags = {"from_name": _CONTROL, "to_name": inputs[-1], "type": kind.control[0].lower()}
        result = [{"id": f"r{number}"} | tags | region for number, region in enumerate(kind.regions(record))]
        score = {} if item.confidence is None else {"score": round(item.confidence, 4)}
        task["predictions"] = [{"model_version": source, "result": result} | score]
    return task


def _config(kind: Kind, inputs: list[str], names: list[str]) -> str:
    view, (control, entry) = ElementTree.Element("View"), kind.control
    for name in inputs:
        options = (
            {"zoom": "true"} if name == "image" else {"granularity": "word"} if kind.field == "tags" else {}
        )
        tag = name.title() if name in ("image", "audio") else "Text"
        ElementTree.SubElement(view, tag, options, name=name, value=f"${name}")
    ElementTree.SubElement(view, "Text", name=_NOTE, value=f"${_NOTE}")
    if len(names) > _MOST_TO_LIST:
        ElementTree.SubElement(view, "Filter", name="filter", toName=_CONTROL, minlength="0")
    options = {"choice": "multiple"} if kind.field == "labels" else _OPTIONS.get(control, {})
    labels = ElementTree.SubElement(view, control, options, name=_CONTROL, toName=inputs[-1])
    for name in names if entry else ():
        ElementTree.SubElement(labels, entry, value="".join(filter(str.isprintable, name)))
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"
