"""Settings for a Python process that is tunery's own, and not a user's program."""

import atexit
import gc

_RARELY, _USUAL = 1000, gc.get_threshold()


def collect_less_garbage() -> None:
    """Torch and transformers load a million objects that never die. Searching them for garbage, as they
    load and again at the exit, takes about two seconds. Young objects are collected as often as ever."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _RARELY)
    atexit.register(gc.freeze)


def collect_as_usual() -> None:
    """For a server once it has started, or its old garbage would pile up for hours."""
    gc.set_threshold(*_USUAL)
