"""What a job has done, from its events: OpenAI's events, checkpoints and result file."""

import csv
import io
import re
from collections import defaultdict

from sqlalchemy import Connection, select

from tunery.control.accounts import organisations
from tunery.control.errors import Malformed
from tunery.control.files import checkpoints
from tunery.control.openai import names
from tunery.control.openai.shapes import Json, listing
from tunery.control.store.rows import Paging, Query, Row
from tunery.control.store.schema import events
from tunery.specs.events import Event
from tunery.specs.service.log_lines import words_for

CURVE_FILE = "step_metrics.csv"
_KIND, _STEP = events.c.body["kind"].as_string(), events.c.body["step"].as_integer()
_MEASURED = ("step", "evaluation")
_COLUMNS = ("step", "train_loss", "train_accuracy", "valid_loss", "valid_mean_token_accuracy")
_VALID_NAMES = {"token_accuracy": "mean_token_accuracy"}


def listed_events(tx: Connection, job: Row, paging: Paging) -> Json:
    query = select(events).where(events.c.job_id == job.id, _KIND.not_in(("progress", "log")))
    if paging.after:
        query = query.where(events.c.position < _number_in(paging.after, job, "event"))
    found = tx.execute(query.order_by(events.c.position.desc()).limit(paging.limit + 1))
    return listing([_shown_event(job, row.position, Event(**row.body)) for row in found], paging.limit)


def listed_checkpoints(tx: Connection, job: Row, paging: Paging) -> Json:
    steps = checkpoints.steps_of(tx, job)
    if paging.after:
        steps = [step for step in steps if step < _number_in(paging.after, job, "step")]
    steps, org_name = steps[: paging.limit + 1], organisations.get(tx, job.org_id).name
    figures, times = _by_step(tx, _measurements(job).where(_STEP.in_(steps)))
    found = [
        {
            "id": f"{job.id}-step-{step}",
            "object": "fine_tuning.job.checkpoint",
            "created_at": int(times.get(step, job.created_at)),
            "fine_tuning_job_id": job.id,
            "fine_tuned_model_checkpoint": names.of(job, org_name, step),
            "step_number": step,
            "metrics": figures[step] | {"step": step},
        }
        for step in steps
    ]
    return listing(found, paging.limit)


def curve(tx: Connection, job: Row) -> bytes:
    """It has OpenAI's columns, so that scripts find them, and then any other score."""
    figures = _by_step(tx, _measurements(job))[0]
    others = dict.fromkeys(name for row in figures.values() for name in row if not name.startswith("full_"))
    columns, text = [*dict.fromkeys(_COLUMNS) | others], io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(figures[step] for step in sorted(figures))
    return text.getvalue().encode()


def _measurements(job: Row) -> Query:
    return select(events.c.body).where(events.c.job_id == job.id, _KIND.in_(_MEASURED))


def _by_step(tx: Connection, query: Query) -> tuple[defaultdict[int, Json], dict[int, float]]:
    """A step that was repeated after a fault counts as it went last."""
    figures, times = defaultdict[int, Json](dict), {}
    for (body,) in tx.execute(query.order_by(events.c.position)):
        if (event := Event(**body)).step is not None:
            figures[event.step] |= _figures_in(event)
            times[event.step] = event.time
    return figures, times


def _figures_in(event: Event) -> Json:
    if event.kind == "step":
        return {"step": event.step, "train_loss": event.loss}
    scores = {f"valid_{_VALID_NAMES.get(name, name)}": score for name, score in (event.metrics or {}).items()}
    return {"step": event.step, **scores, **{f"full_{name}": score for name, score in scores.items()}}


def _shown_event(job: Row, position: int, event: Event) -> Json:
    is_measured, totals = (
        event.kind in _MEASURED,
        event.model_dump(include={"total_steps"}, exclude_none=True),
    )
    return {
        "id": f"{job.id}-event-{position}",
        "object": "fine_tuning.job.event",
        "created_at": int(event.time),
        "level": "error" if event.status == "failed" else "warn" if event.kind == "warning" else "info",
        "message": words_for(event).strip(),
        "type": "metrics" if is_measured else "message",
        "data": _figures_in(event) | totals if is_measured else {},
    }


def _number_in(after: str, job: Row, kind: str) -> int:
    if not (found := re.fullmatch(rf"{job.id}-{kind}-([0-9]{{1,9}})", after)):
        raise Malformed("`after` is no id from this list. Give the last one of the page before.").of("after")
    return int(found[1])
