import os
import shutil
import tempfile

import pytest

from tests.tracking.servers import Server
from tunery.tracking import listener


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path, capfd):
    """Fails a test that prints, leaves a file lying about, or calls any host but its own."""
    for name in list(os.environ):
        if name.startswith(("WANDB_", "MLFLOW_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # A busy machine may take longer to import a client than a run would wait for it.
    monkeypatch.setattr(listener, "SECONDS_TO_FINISH", 50)
    for name in ("cwd", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    temporary = tempfile.mkdtemp()  # tmp_path is too long for the name of a socket.
    monkeypatch.setenv("TMPDIR", temporary)
    monkeypatch.setattr(tempfile, "tempdir", temporary)
    with Server(lambda _: (502, {})) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("WANDB_BASE_URL", proxy.url)
        yield
    left = [name for name in os.listdir(temporary) if not name.startswith("torch")]  # noqa: PTH208
    shutil.rmtree(temporary)
    assert [*left, *(tmp_path / "cwd").iterdir(), *(tmp_path / "home").iterdir()] == []
    assert [request.target for request in proxy.requests] == []
    assert capfd.readouterr().out == ""
