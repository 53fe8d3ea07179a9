"""`automl`. It only leads: reading the data, training and scoring are its children's work."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from tunery.actions.automl import surveying
from tunery.actions.local_children import LocalChildren
from tunery.actions.train.identity import MAY_CHANGE
from tunery.presets.models import locate, settled_name
from tunery.searching.history import Candidate, History
from tunery.specs import parsing
from tunery.specs.automl import AutomlSpec
from tunery.specs.context import Context, Inputs
from tunery.specs.errors import InputError, Interrupted, TuneryError
from tunery.specs.search_results import AutomlResult
from tunery.storage import files
from tunery.storage.model_output import ModelOutput
from tunery.tracking.trackers import require_installed

_HISTORY_FILE = "history.json"
_BUDGET = ("automl.trials", "automl.time")


def run(spec: AutomlSpec, inputs: Inputs, context: Context) -> AutomlResult:
    require_installed(spec.tracking)
    output = ModelOutput(context.out, context.overwrite)
    work = output.folder.checkpoints.folder / "search"
    with output.folder.locked():
        if context.children is None:
            spec = _for_this_machine(spec, output, context)
        earlier, finished = _unfinished(work, context.overwrite), None
        if earlier is None and not context.overwrite:
            finished = (info := output.folder.finished()) and info.action == "automl" and info
            if not finished:
                output.require_free()
        children = context.children or LocalChildren(work, inputs, context)
        candidates = surveying.survey(spec, inputs.eval is not None, children, context)
        identity = _identity(spec, candidates)
        run_identity = _digest([identity, spec.automl.trials, spec.automl.time])

        if finished and finished.run == run_identity:
            result = AutomlResult.model_validate(finished.report)
            context.warn(f"{output.path} already holds this very search. --overwrite searches again.")
            return result.model_copy(
                update={"model": str(output.path), "warnings": result.warnings + context.warnings}
            )
        if earlier is None or earlier.identity != identity:
            if (earlier or finished) and not context.overwrite:
                raise InputError(
                    f"{output.path} holds a search with other data or settings. "
                    "Choose another --out, or add --overwrite to replace it."
                )
            earlier = surveying.new_history(spec, identity, candidates)
            files.remove_folder(work)
            output.folder.forget_earlier_run()
        from tunery.actions.automl import publishing
        from tunery.actions.automl.search import Search

        search = Search(spec, inputs.eval is not None, earlier, work / _HISTORY_FILE, children, context)
        try:
            search.run()
            result = publishing.publish(search, output, run_identity)
        except (Interrupted, KeyboardInterrupt):
            raise Interrupted(
                "Stopped, and the trials are saved. Run the same command again to resume."
            ) from None
        except TuneryError:
            # The corrected command would be refused for what this one left.
            if search.is_hopeless:
                _remove(work)
            raise
        _remove(work)
        return result


def _for_this_machine(spec: AutomlSpec, output: ModelOutput, context: Context) -> AutomlSpec:
    """With names of models that hold from any working directory. A server has its own."""
    model, listed = spec.model and settled_name(spec.model), list(map(settled_name, spec.automl.models))
    for name in filter(None, (model, *listed)):
        output.folder.require_apart_from(locate(name))
    if (spec.automl.parallel or 1) > 1:
        context.warn("automl.parallel has no effect here: each trial gets the whole machine in turn.")
    return parsing.changed(spec, {"model": model, "automl.models": listed})


def _unfinished(work: Path, overwrite: bool) -> History | None:
    try:
        return History.read(work / _HISTORY_FILE) if (work / _HISTORY_FILE).is_file() else None
    except InputError:
        if overwrite:
            return None
        raise


def _identity(spec: AutomlSpec, candidates: list[Candidate]) -> str:
    """Without the budget, so that a search which is under way can be given more or less."""
    left_out = (*MAY_CHANGE, *_BUDGET, "automl.parallel")
    settings = {key: value for key, value in parsing.given(spec).items() if key not in left_out}
    surveys = [(one.survey.model_identity, one.survey.rows, one.survey.report_rows) for one in candidates]
    return _digest([settings, surveys])


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=repr).encode()).hexdigest()


def _remove(work: Path) -> None:
    files.remove_folder(work)
    with suppress(OSError):
        work.parent.rmdir()
