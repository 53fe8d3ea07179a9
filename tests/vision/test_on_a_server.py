import pytest

import tunery
from tests.live_server import LiveServer
from tests.vision.conftest import SIZE
from tests.vision.shapes import MASKS


def test_a_segmenter_is_trained_and_drawn_on_a_server(base, data, tmp_path):
    rows, spec = data(MASKS, 9, 1), SIZE | {"train.max_steps": 2}
    with LiveServer(tmp_path / "server") as server:
        client = server.client()
        trained = tunery.train(
            data(MASKS), base("dinov2"), eval=rows, out=tmp_path / "model", spec=spec, remote=client
        )
        scored = tunery.evaluate(trained.model, rows, out=tmp_path / "pictures", remote=client)
    assert scored.metrics == pytest.approx(tunery.evaluate(trained.model, rows).metrics, abs=1e-3)
    assert scored.pictures == [
        str(tmp_path / "pictures" / name) for name in ("confusion.png", "predictions.png", "mistakes.png")
    ]
    for name in trained.pictures:
        assert (
            (tmp_path / "pictures" / name).stat().st_size > 5000 < (tmp_path / "model" / name).stat().st_size
        )
