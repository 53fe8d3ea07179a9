"""MLflow: a run on a tracking server, found again by a tag."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

# The client reads some of these as it is imported. The sender does the retrying.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_ENABLE_ASYNC_LOGGING="false",
    MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
    MLFLOW_HTTP_REQUEST_TIMEOUT="30",
)

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException

from tunery.tracking.curves import Point
from tunery.tracking.handover import Ending, Job
from tunery.tracking.trackers import UNREACHABLE, Trouble

_RUN_TAG, _STATE_TAG = "tunery.run", "tunery.state"
_STATUS = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED", "killed": "KILLED"}
_LONGEST_PARAMETER = 6000


class MlflowRun:
    def __init__(self, job: Job) -> None:
        self._client = MlflowClient(job.options.mlflow)
        run = self._find_or_create(job)
        self._id = run.info.run_id
        self._last_steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        self._client.update_run(self._id, status="RUNNING", name=job.options.name)
        self._client.set_tag(self._id, _STATE_TAG, "running")
        # A parameter cannot be changed, so one that differs on resuming keeps its first value.
        parameters = [
            Param(key, (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_PARAMETER])
            for key, value in job.parameters.items()
            if key not in run.data.params
        ]
        self._client.log_batch(self._id, params=parameters)

    def send(self, points: Sequence[Point]) -> None:
        metrics = [
            Metric(name, value, int(point.time * 1000), point.step)
            for point in points
            for name, value in point.values.items()
            if point.step > self._last_steps.get(name, -1)
        ]
        with _explained():
            self._client.log_batch(self._id, metrics=metrics)

    def finish(self, ending: Ending) -> None:
        self.send([Point(ending.step, time.time(), ending.summary)])
        with _explained():
            self._client.set_tag(self._id, _STATE_TAG, ending.state)
            self._client.set_terminated(self._id, _STATUS[ending.state])

    def _find_or_create(self, job: Job) -> Run:
        name = job.options.experiment or "tunery"
        experiment = self._client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            raise Trouble("the experiment has been deleted; restore it, or change tracking.experiment")
        experiment_id = experiment.experiment_id if experiment else self._client.create_experiment(name)
        found = self._client.search_runs(
            [experiment_id], f"tags.`{_RUN_TAG}` = '{job.run_id}'", max_results=1
        )
        if found:
            return found[0]
        return self._client.create_run(experiment_id, tags={_RUN_TAG: job.run_id}, run_name=job.options.name)


def connect(job: Job, scratch: Path) -> MlflowRun:
    with _explained():
        return MlflowRun(job)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.get_http_status_code() in (401, 403):
            raise Trouble(
                "it refused access; check MLFLOW_TRACKING_TOKEN, "
                "or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
            ) from error
        if error.get_http_status_code() < 500:
            raise Trouble(f"it answered with status {error.get_http_status_code()}") from error
        raise Trouble(UNREACHABLE) from error
