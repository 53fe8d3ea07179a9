import math

from tunery.specs.events import Event
from tunery.storage.event_log import EVENTS_FILE, EventLog
from tunery.tracking.curves import new_points


def values(log):
    return [point.values for batch in new_points(log) for point in batch]


def test_a_line_that_is_being_written_is_read_once_it_is_whole(tmp_path):
    for step in range(600):
        EventLog(tmp_path)(Event(kind="step", step=step, loss=step, gradient_norm=math.inf))
    path = tmp_path / EVENTS_FILE
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    with path.open("rb") as log:
        assert [point["train/loss"] for point in values(log)] == list(range(599))
        path.write_bytes(whole)
        assert values(log) == [{"train/loss": 599, "train/gradient_norm": math.inf}]
        assert values(log) == []
