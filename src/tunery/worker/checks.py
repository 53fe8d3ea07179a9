"""Checks what a tenant sent, in a process of its own: no file can take the server's memory, or crash it.

It reads a request from stdin, and prints the facts or an `error`.
"""

import json
import sys
from typing import Any

from tunery.specs.errors import InputError


def check(request: dict[str, Any]) -> dict[str, Any]:
    try:
        if "data" in request:
            from tunery.worker import data_check

            return data_check.check(request["data"], request["spec"])
        if "preview" in request:
            from tunery.worker import data_preview

            return data_preview.preview(request["preview"], request["spec"])
        from tunery.worker import model_check

        return model_check.check(request["files"], request["folder"], request["room"])
    except InputError as error:
        return {"error": str(error).replace("\0", "").encode(errors="replace").decode()}


if __name__ == "__main__":
    print(json.dumps(check(json.load(sys.stdin))))
