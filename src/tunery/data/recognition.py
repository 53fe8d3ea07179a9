"""Tells the task from the columns."""

import re

from tunery.data.answer_kinds import Verdict, refined
from tunery.data.columns import Columns
from tunery.data.names import NAMES
from tunery.data.values import unpacked
from tunery.specs import registry
from tunery.specs.errors import InputError


def recognise_task(columns: Columns) -> str | None:
    return verdict_on(columns).task


def verdict_on(columns: Columns) -> Verdict:
    return refined(_from_settings(columns) or _from_names(columns) or _from_content(columns), columns)


def unrecognised(columns: Columns) -> InputError:
    if len(columns.names) > 2 and not columns.texts and not columns.find("text"):
        found = f"none of its {len(columns.names):,} columns seems to hold text, and tunery learns from text"
    else:
        found = f"the task is not clear from its columns, {columns.listed()}"
    return columns.report.error(
        f"{found}. Name the columns, as in --set data.columns.text=NAME --set data.columns.label=NAME, "
        "or the task with --task."
    )


def _from_settings(columns: Columns) -> str | None:
    telling_fields = {
        registry.PREFERENCE: {"chosen", "rejected"},
        registry.MULTI_LABEL_CLASSIFICATION: {"labels"},
        registry.TEXT_REGRESSION: {"value"},
        registry.TEXT_TO_TEXT: {"source", "target"},
        registry.TEXT_CLASSIFICATION: {"label", "text_pair"},
        registry.TOKEN_CLASSIFICATION: {"tokens", "tags"},
        registry.QUESTION_ANSWERING: {"question", "answers"},
        registry.CHAT: {"messages", "response"},
    }
    given = columns.given.keys() | columns.several.keys()
    return next((task for task, fields in telling_fields.items() if fields & given), None)


def _from_names(columns: Columns) -> str | None:
    if columns.has("chosen", "rejected"):
        return registry.PREFERENCE
    if _holds_lists(columns, "messages"):
        return registry.CHAT
    if (columns.has("tags") and _holds_lists(columns, "tokens")) or columns.tag_lists:
        return registry.TOKEN_CLASSIFICATION
    if columns.has("question", "context", "answers") and _answers_are_quoted(columns):
        return registry.QUESTION_ANSWERING
    # A "category" beside prompts and responses only describes them, but a "label" is there to be learnt.
    if columns.has("prompt", "response") and not columns.called("label"):
        return registry.CHAT
    return registry.TEXT_CLASSIFICATION if columns.has("label") else None


def _from_content(columns: Columns) -> str | None:
    texts = {*columns.texts, *columns.called(*NAMES["text"]), *filter(None, [columns.given.get("text")])}
    labels = set(columns.labels) - texts
    if len(columns.names) == 1 or (len(texts) == 1 and not labels and columns.find("text")):
        return registry.LANGUAGE_MODELING
    if len(texts) == 2:
        # With labels too, these may be pairs to classify, or prompts and replies with a note on each.
        return None if labels else registry.CHAT
    if labels and (texts or (len(columns.names) == 2 and len(labels) == 1)):
        return registry.TEXT_CLASSIFICATION
    return None


def _holds_lists(columns: Columns, field: str) -> bool:
    name = columns.find(field)
    starts = r"\s*\[\s*([{'\"\]]|$)"
    return name is not None and any(re.match(starts, str(value)) for value in columns.values(name)[:20])


def _answers_are_quoted(columns: Columns) -> bool:
    """A reply that is not taken from its context, such as SQL for a schema, has to be written."""
    pairs = columns.pairs(columns.find("answers") or "", columns.find("context") or "")
    plain = [
        (answer, context) for answer, context in pairs if isinstance(unpacked(answer), str) and answer.strip()
    ]
    quoted = sum(answer.strip().lower() in str(context).lower() for answer, context in plain)
    return len(plain) < 10 or quoted > len(plain) / 5
