"""Settings for a Python process that is tunery's own, and not a user's program."""

import atexit
import gc

_RARELY = 1000


def collect_less_garbage() -> None:
    """Torch and transformers load a million objects that never die. Searching them for garbage, as they
    load and again at the exit, takes about two seconds. Young objects are collected as often as ever."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _RARELY)
    atexit.register(gc.freeze)
