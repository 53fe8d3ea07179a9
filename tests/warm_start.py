"""Runs the command in a new process that has loaded torch, but nothing that reads the hub's variables."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["torch", "torch._dynamo", "torch.distributed.tensor"])


def command(*words, env, cwd):
    """Gives its status, stdout and stderr."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _FORKS.Process(target=_run, args=[list(map(str, words)), dict(env), cwd, streams])
        process.start()
        process.join()
        return process.exitcode, *(stream.read_text() for stream in streams)


def _run(words, env, cwd, streams):
    assert "huggingface_hub" not in sys.modules
    for number, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv, sys.modules["scipy"] = ["tunery", *words], None
    from tunery.cli.app import main

    main()
