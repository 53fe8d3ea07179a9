"""Runs an action with its progress on stderr, and prints its result."""

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pydantic import BaseModel

from tunery.cli.options import print_json
from tunery.cli.progress import ProgressView
from tunery.presets.machine import is_under_torchrun

Outcome = TypeVar("Outcome", bound=BaseModel)


def run_and_show(action: partial[Outcome], show: Callable[[Outcome], None], as_json: bool) -> None:
    """`action` is a public function with all its arguments but `callbacks`."""
    if is_under_torchrun() and os.environ["LOCAL_RANK"] != "0":  # The first of each node speaks for it.
        action()
        return
    with ProgressView() as view:
        result = action(callbacks=[view])
    if as_json:
        print_json(result.model_dump())
    else:
        show(result)
