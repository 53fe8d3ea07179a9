"""`client.deployments`"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tunery.client.transport import Transport, given, id_of
from tunery.specs.context import Callback
from tunery.specs.errors import TuneryError
from tunery.specs.events import Event
from tunery.specs.service.deployments import Deployment, DeploymentLine, Revision

_POLL_SECONDS, _FOLLOW_SECONDS = 0.25, 30


class Deployments:
    """A deployment is named by its name or its id. Changes return at once; `wait` waits for them."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(
        self,
        name: str,
        model: str,
        *,
        replicas: int | None = None,
        device: str | None = None,
        ready_timeout_seconds: float | None = None,
        max_replicas: int | None = None,
        runtime: str | None = None,
        pool: str | None = None,
    ) -> Deployment:
        """Serve `model` under `name`. It is a registered model's id, NAME or NAME:VERSION, a job or a preset.

        `max_replicas`, `runtime` and `pool` are for a server with a cluster.
        """
        options = given(replicas=replicas, device=device, ready_timeout_seconds=ready_timeout_seconds)
        options |= given(max_replicas=max_replicas, runtime=runtime, pool=pool)
        body = {"name": name, "model": id_of(model), **options}
        return Deployment(**self._transport.call("POST", "deployments", json=body))

    def get(self, deployment: str) -> Deployment:
        return Deployment(**self._transport.call("GET", "deployments", deployment))

    def list(self, *, status: str | None = None) -> Iterator[Deployment]:
        """Newest first."""
        return self._transport.every(Deployment, "deployments", status=status)

    def update(
        self,
        deployment: str,
        model: str | None = None,
        *,
        replicas: int | None = None,
        device: str | None = None,
        ready_timeout_seconds: float | None = None,
        max_replicas: int | None = None,
        runtime: str | None = None,
        pool: str | None = None,
    ) -> Deployment:
        """Whatever is left out stays. With nothing to change, a failed deployment tries again."""
        body = given(
            model=id_of(model), replicas=replicas, device=device, ready_timeout_seconds=ready_timeout_seconds
        )
        body |= given(max_replicas=max_replicas, runtime=runtime, pool=pool)
        return Deployment(
            **self._transport.call("PATCH", "deployments", deployment, json=body, repeatable=True)
        )

    def scale(self, deployment: str, replicas: int) -> Deployment:
        return self.update(deployment, replicas=replicas)

    def rollback(self, deployment: str, revision: int | None = None) -> Deployment:
        """To `revision`, or else to the last earlier one that was ready."""
        path, query = ("deployments", deployment, "rollback"), {"revision": revision}
        return Deployment(**self._transport.call("POST", *path, query=query, repeatable=revision is not None))

    def revisions(self, deployment: str) -> Sequence[Revision]:
        """Newest first."""
        found = self._transport.call("GET", "deployments", deployment, "revisions")
        return [Revision(**one) for one in found["data"]]

    def delete(self, deployment: str) -> None:
        self._transport.call("DELETE", "deployments", deployment)

    def wait(
        self, deployment: str, *, callbacks: Iterable[Callback] = (), timeout: float | None = None
    ) -> Deployment:
        """Until it is as it was last asked to be; or raises its error. Callbacks get a `stage` as it goes."""
        listeners, told = [*callbacks], None
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            state = self.get(deployment)
            if state.error:
                raise TuneryError(f"{state.name}: {state.error}")
            if state.status in ("ready", "stopped"):
                return state
            if deadline is not None and time.monotonic() > deadline:
                raise TimeoutError(f"{state.name} is still {state.status} after {timeout} s.")
            if (stage := _stage(state)) != told:
                told = stage
                for listener in listeners:
                    listener(Event(kind="stage", message=stage))
            time.sleep(_POLL_SECONDS)

    def predict(self, name: str, inputs: Iterable[Mapping[str, Any]]) -> Sequence[dict[str, Any]]:
        """A prediction for each record, in order. This takes the deployment's name, and not its id."""
        path, body = ("models", getattr(name, "name", name), "predict"), {"inputs": [*inputs]}
        answer = self._transport.call("POST", *path, json=body, repeatable=True, at_root=True)
        return [*answer["predictions"]]

    def logs(self, deployment: str, *, follow: bool = False) -> Iterator[DeploymentLine]:
        """Oldest first. With `follow`, for as long as the deployment exists."""
        query = {"after": 0, "wait": _FOLLOW_SECONDS if follow else 0}
        while True:
            page = self._transport.call("GET", "deployments", deployment, "logs", query=query)
            for line in map(DeploymentLine.model_validate, page["data"]):
                query["after"] = line.id
                yield line
            if not (follow or page["next"]):
                return

    def metrics(self, deployment: str) -> str:
        """Those of its replicas, as Prometheus reads them."""
        return self._transport.text("deployments", deployment, "metrics")


def _stage(state: Deployment) -> str:
    ready = sum(one.status == "ready" and one.revision == state.revision for one in state.running)
    return f"Revision {state.revision}: {ready} of {state.replicas} ready. {state.waiting_for or ''}".strip()
