"""tunery's processes in the tests do not see SciPy, which only the tests' own oracles bring along.

transformers imports it wherever it is installed, which costs each process nearly a second.
"""

import sys

if sys.orig_argv[1:3] == ["-m", "tunery"] or "tunery.worker.running" in sys.orig_argv:
    sys.modules["scipy"] = None
