import os
from pathlib import Path

from tunery.backends.environment import SERVER_VARIABLE, TOKEN_VARIABLE
from tunery.worker.child import Child

url, token = os.environ.pop(SERVER_VARIABLE), os.environ.pop(TOKEN_VARIABLE)
child = Child()  # It loads its code while this process loads its own.

from tunery.worker.attempt import Attempt  # noqa: E402

Attempt(url, token, Path.cwd(), child).run()
