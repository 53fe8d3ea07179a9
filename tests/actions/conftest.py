import sys

import pytest

from tests.runs import write_jsonl
from tests.toy_data import CHAT, TEXT, records
from tunery.cli import app


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in a folder with some data. Gives (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TUNERY_DEBUG", raising=False)
    for task in (TEXT, CHAT):
        write_jsonl(tmp_path / f"{task.partition('-')[0]}.jsonl", records(task))

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tunery", *map(str, words)])
        with pytest.raises(SystemExit) as leaving:
            app.main()
        return leaving.value.code, *capsys.readouterr()

    return run
