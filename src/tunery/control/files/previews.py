"""A dataset's sample rows. They are read when someone first asks, and then kept with the dataset."""

from typing import Any

from tunery.control.errors import Conflict
from tunery.control.files import assets, checking, intake, sets
from tunery.control.state import State
from tunery.control.store.rows import Row
from tunery.specs.errors import InputError
from tunery.specs.reports import Preview

_MOST_BYTES = 2 * 10**9
_KEY = "preview"


def preview_of(state: State, org_id: str, reference: str) -> Preview:
    with state.database.reading() as tx:
        dataset = assets.find(tx, org_id, "dataset", reference)
    if dataset.status != "ready":
        raise Conflict(f"The status of {dataset.id} is {dataset.status}. Only a ready dataset has a preview.")
    if dataset.facts.get("as_is"):
        return Preview(unavailable="Its files were kept as they are, and have not been read as examples.")
    if dataset.bytes > _MOST_BYTES:
        return Preview(unavailable=f"It is over {_MOST_BYTES // 10**9} GB. An inspect job can read it.")
    if (found := dataset.facts.get(_KEY)) is None:
        found = _read(state, dataset)
        with state.database.writing(org_id) as tx:
            if still_there := assets.look_up(tx, org_id, "dataset", dataset.id):
                assets.change(tx, dataset.id, facts=still_there.facts | {_KEY: found})
    return Preview(**found)


def _read(state: State, dataset: Row) -> dict[str, Any]:
    with state.database.reading() as tx:
        files = sets.listed(tx, dataset.id)
    # What a job has published was never checked, so only that job knows its task.
    spec = {"task": dataset.facts.get("task")} | dataset.facts["spec"]
    with intake.laid_out(state, dataset, files) as folder:
        try:
            return checking.preview(state, folder / files[0].path if len(files) == 1 else folder, spec)
        except InputError as error:
            return {"unavailable": str(error)}
