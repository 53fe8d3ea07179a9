"""What differs in the processes of tunery that the tests start.

They do not see SciPy, which only an extra or an oracle brings along. transformers imports it wherever it is
installed, which costs each process nearly a second. They do not wait for the disk, unless they are an
installed copy. And those that would load torch start warm, and can be held at a step.
"""

import os
import sys

_ACTIONS = {"automl", "evaluate", "export", "optimize", "plan", "predict", "prune", "retrain", "train"}
_WITH_TORCH = {*_ACTIONS, "inspect", "pull", "presets"}
_JOBS = (
    "tunery.actions.train.launching.rank",
    "tunery.worker.checks",
    "tunery.worker.running",
    "tunery.workflows.local_task",
)
_words = [word for word in sys.orig_argv[1:] if word not in ("-P", "-u")]
_is_command, _is_job = _words[:2] == ["-m", "tunery"], _words in (["-m", name] for name in _JOBS)


def _command_loads_torch():
    if _words[2:3] == ["serve"]:
        return not any(os.access(f"{word.rpartition('=')[2]}/model.onnx", os.F_OK) for word in _words[3:])
    return _WITH_TORCH.intersection(_words[2:4]) and "--remote" not in _words


if _is_command or _is_job or (_words and _words[0].endswith("/bin/tunery")):
    sys.modules["scipy"] = None
if _is_command or _is_job:
    os.fsync = os.fstat
if _is_job or (_is_command and _command_loads_torch()):
    import stand_in

    stand_in.hand_over(_words[1])
    if sys.platform != "win32":
        import brake

        brake.fit()
