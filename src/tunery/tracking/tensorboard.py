"""TensorBoard: one event file, written afresh from the run's history whenever the run starts or resumes."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.metadata import create_summary_metadata
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from tunery.storage.run_folder import RunFolder
from tunery.tracking.curves import Point
from tunery.tracking.handover import Ending, Job


class EventFile:
    def __init__(self, path: Path, job: Job) -> None:
        # EventFileWriter would put the host's name in the file's, and hide a full disk in its thread.
        self._records = RecordWriter(path.open("wb"))
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        # Makes a TensorBoard that is already open forget the file that this one replaces.
        self._write(Event(wall_time=time.time(), step=0, session_log=SessionLog(status=SessionLog.START)))
        lines = (
            f"    {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in job.parameters.items()
        )
        self._text("spec", "\n".join(lines))

    def send(self, points: Sequence[Point]) -> None:
        for point in points:
            values = [Summary.Value(tag=name, simple_value=value) for name, value in point.values.items()]
            self._write(Event(wall_time=point.time, step=point.step, summary=Summary(value=values)))
        self._records.flush()

    def finish(self, ending: Ending) -> None:
        if ending.summary:
            self.send([Point(ending.step, time.time(), ending.summary)])
        self._text("state", ending.state)
        self._records.close()

    def _text(self, tag: str, text: str) -> None:
        tensor = make_tensor_proto(text.encode(errors="replace"))
        value = Summary.Value(tag=tag, tensor=tensor, metadata=create_summary_metadata(tag, ""))
        self._write(Event(wall_time=time.time(), summary=Summary(value=[value])))

    def _write(self, event: Event) -> None:
        self._records.write(event.SerializeToString())


def connect(job: Job, scratch: Path) -> EventFile:
    return EventFile(RunFolder(Path(job.out)).new_tensorboard_file(), job)
