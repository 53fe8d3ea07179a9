"""Failures that are told to a person as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class TuneryError(Exception):
    """A failure with a known cause. The message says what to do about it."""


class InputError(TuneryError):
    """The data, the model, a setting or the output folder cannot be used as given."""


class RequestError(InputError):
    """A server refused a request. `status` is the HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class GateFailed(TuneryError):
    """An export lost more than was allowed, so nothing was written."""


class Interrupted(TuneryError):
    """Training was stopped from outside. A checkpoint was saved, so the same call resumes it."""


class Rescheduled(TuneryError):
    """Internal. The exit status of a workflow's command asks for another try."""


class StopTraining(Exception):
    """Raise this from a callback to end training now and keep the best model so far."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the likely intended word, or else all the choices."""
    choices = list(known)
    if close := get_close_matches(word, choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {some(choices, 25)}."


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    words = [str(item) for item in items]
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('x', 'ss')) else 's'}"
