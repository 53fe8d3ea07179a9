"""Internal. One module for each action, and the one function that runs any of them."""

import os
from importlib import import_module
from typing import Any

from tunery.specs.common import DataSpec
from tunery.specs.context import Context, Inputs
from tunery.specs.registry import module_of, require_applicable

# Nothing phones home, and nothing asks the hub to convert a model on the user's behalf.
_QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",
    "HF_HUB_VERBOSITY": "error",
    "USE_HUB_KERNELS": "NO",  # Or on a GPU, transformers fetches compiled code and runs it.
}


def run(action: str, spec: DataSpec, inputs: Inputs, context: Context) -> Any:
    require_applicable(action, spec.task)
    quieten_libraries()
    return import_module(module_of(action)).run(spec, inputs, context)


def quieten_libraries() -> None:
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
