"""A bucket never gets a half-written file."""

import time

import pytest

from tests.services import eventually
from tunery.specs.errors import TuneryError
from tunery.specs.workflows.format import Checkpoint
from tunery.workflows import checkpoints


class Bucket:
    def __init__(self):
        self.written, self.failures = [], 0

    def write(self, name, file):
        if self.failures:
            self.failures -= 1
            raise TuneryError("The store is away.")
        self.written.append((name, file.read_text()))


@pytest.fixture
def saving(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LOOK_SECONDS", 0.01)
    wanted, bucket, told = Checkpoint(path="/saves", url="s3://bucket/x", frequency=0.02), Bucket(), []
    uploader = checkpoints.CheckpointUploader(wanted, tmp_path, "", bucket, told.append)
    yield uploader, bucket, told
    uploader.finish(was_cut_short=True)


def test_a_file_that_is_open_waits_however_long_its_writer_pauses(saving, tmp_path):
    _, bucket, _ = saving
    with (tmp_path / "slow").open("w") as slow:
        print("half", end="", file=slow, flush=True)
        for name in ("first", "second"):  # Each shows that the uploader has been round again.
            (tmp_path / name).write_text("whole")
            eventually(lambda name=name: (name, "whole") in bucket.written, 20)
        slow.write(" and half")
    eventually(lambda: len(bucket.written) == 3, 20)
    assert bucket.written[2] == ("slow", "half and half")


@pytest.mark.parametrize(("was_cut_short", "sent"), [(True, []), (False, [("last", "bytes")])])
def test_what_a_crash_has_closed_stays_behind(saving, tmp_path, was_cut_short, sent):
    uploader, bucket, _ = saving
    with (tmp_path / "last").open("w") as last:
        print("bytes", end="", file=last, flush=True)
        time.sleep(0.1)
        uploader.finish(was_cut_short=True)
    uploader.finish(was_cut_short=was_cut_short)
    assert bucket.written == sent


def test_an_outage_is_waited_out_and_a_changed_file_is_sent_again_and_a_link_never(saving, tmp_path):
    _, bucket, told = saving
    bucket.failures = 2
    (tmp_path / "link").symlink_to(__file__)
    for count, text in enumerate(("one", "other"), 1):
        (tmp_path / "latest").write_text(text)
        eventually(lambda count=count: len(bucket.written) == count, 20)
    assert bucket.written == [("latest", "one"), ("latest", "other")]
    assert told[0] == "A checkpoint was not sent, and is tried again. The store is away."
