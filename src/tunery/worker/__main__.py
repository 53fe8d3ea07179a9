"""A worker starts before it has an attempt. The attempt's own variables then come as JSON on stdin."""

import json
import os
import sys
from pathlib import Path

from tunery.backends.environment import SERVER_VARIABLE, TOKEN_VARIABLE
from tunery.worker.child import Child

url = os.environ.pop(SERVER_VARIABLE)
child = Child()  # It loads its code while this process loads its own.
# httpx does without its command line, which would load rich, click and Pygments.
sys.modules["httpx._main"] = None  # type: ignore[assignment]

from tunery.worker.attempt import Attempt  # noqa: E402

if not (given := sys.stdin.read()):
    child.exit_together()
variables = json.loads(given)
token = variables.pop(TOKEN_VARIABLE)
child.send(variables)
Attempt(url, token, Path.cwd(), child).run()
