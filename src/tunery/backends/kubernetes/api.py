"""Calls to the API server, within one namespace.

lightkube finds the credentials, and renews them. Its own watch is not used: that has no read timeout, so
it would hang for good on a connection that has died in silence.
"""

import json
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from tunery.backends.kubernetes.config import Manifest
from tunery.specs.errors import InputError, TuneryError

_PLACES = {
    "ConfigMap": ("v1", "configmaps"),
    "Deployment": ("apps/v1", "deployments"),
    "Event": ("v1", "events"),
    "HorizontalPodAutoscaler": ("autoscaling/v2", "horizontalpodautoscalers"),
    "Job": ("batch/v1", "jobs"),
    "Pod": ("v1", "pods"),
    "Secret": ("v1", "secrets"),
    "Service": ("v1", "services"),
    "StatefulSet": ("apps/v1", "statefulsets"),
}
_CALL_SECONDS, _WATCH_SECONDS, _PAGE = 10, 120, 500


class ApiError(TuneryError):
    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_outage(self) -> bool:
        return self.status is None or self.status >= 500 or self.status in (401, 429)


class Api:
    def __init__(self, namespace: str | None) -> None:
        try:
            # The library would prefer a pod's own account, which may be that of another cluster.
            named = os.environ.get("KUBECONFIG", "").split(os.pathsep)[0]
            config = (KubeConfig.from_file(named) if named else KubeConfig.from_env()).get()
            assert config
            # An outbound proxy is for the internet, and would not reach the cluster's own address.
            options = client_adapter.ConnectionParams(httpx2.Timeout(_CALL_SECONDS), trust_env=False)
            self._http = client_adapter.Client(config, options)
        except (ConfigError, OSError, LookupError, ValueError) as error:
            raise InputError(
                f"Cannot find the cluster's credentials: {error}. Run the server in a pod, or set KUBECONFIG."
            ) from None
        self.namespace: str = namespace or config.namespace

    def get(self, kind: str, name: str) -> Manifest | None:
        return self._call("GET", kind, name, unless=404)

    def create(self, manifest: Manifest) -> Manifest | None:
        """None if it is there already."""
        kind = manifest["kind"]
        return self._call("POST", kind, unless=409, json={"apiVersion": _PLACES[kind][0], **manifest})

    def replace(self, kind: str, name: str, parts: dict[str, Any]) -> None:
        """By their JSON pointers."""
        steps = [{"op": "add", "path": path, "value": value} for path, value in parts.items()]
        headers = {"Content-Type": "application/json-patch+json"}
        self._call("PATCH", kind, name, unless=404, json=steps, headers=headers)

    def delete(self, kind: str, name: str) -> None:
        """What it owns goes with it."""
        self._call("DELETE", kind, name, unless=404, params={"propagationPolicy": "Background"})

    def list(self, kind: str, selector: dict[str, str]) -> tuple[list[Manifest], str]:
        """And the version from which to watch."""
        found, more = [], dict[str, str]()
        while page := self._call("GET", kind, params=selector | {"limit": _PAGE} | more):
            found += page["items"]
            if not (token := page["metadata"].get("continue")):
                break
            more = {"continue": token}
        assert page
        return found, page["metadata"]["resourceVersion"]

    @contextmanager
    def watch(
        self, kind: str, selector: dict[str, str], version: str
    ) -> Iterator[Iterator[tuple[str, Manifest]]]:
        """The API server ends it after a few minutes."""
        seconds = random.randint(_WATCH_SECONDS // 2, _WATCH_SECONDS)
        query = {
            "watch": "1",
            "allowWatchBookmarks": "1",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        timeout = httpx2.Timeout(_CALL_SECONDS, read=seconds + _CALL_SECONDS)
        with (
            _as_outage(),
            self._http.stream("GET", self._path(kind), params=selector | query, timeout=timeout) as answer,
        ):
            _require_success(answer)
            yield map(_change_in, filter(None, _lines(answer)))

    def _call(
        self, method: str, kind: str, name: str = "", unless: int = 0, **options: Any
    ) -> Manifest | None:
        with _as_outage():
            answer = self._http.request(method, f"{self._path(kind)}/{name}".rstrip("/"), **options)
            if answer.status_code == unless and (unless != 409 or answer.json()["reason"] == "AlreadyExists"):
                return None
            _require_success(answer)
            return dict(answer.json())

    def _path(self, kind: str) -> str:
        version, plural = _PLACES[kind]
        return f"{'apis' if '/' in version else 'api'}/{version}/namespaces/{self.namespace}/{plural}"


def owned_by(kind: str, owner: Manifest) -> list[Manifest]:
    """Without blockOwnerDeletion, which OpenShift allows only to those who may change the owner."""
    facts = owner["metadata"]
    return [{"apiVersion": _PLACES[kind][0], "kind": kind, "name": facts["name"], "uid": facts["uid"]}]


def _lines(answer: httpx2.Response) -> Iterator[bytes]:
    """Not `iter_lines`, which also breaks at characters that JSON may hold as they are."""
    rest = b""
    for chunk in answer.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole


def _change_in(line: bytes) -> tuple[str, Manifest]:
    change = json.loads(line)
    if change["type"] == "ERROR":
        raise ApiError(change["object"].get("code"), change["object"].get("message", ""))
    return change["type"], change["object"]


def _require_success(answer: httpx2.Response) -> None:
    if not answer.is_success:
        answer.read()
        is_status = answer.headers.get("content-type") == "application/json"
        raise ApiError(
            answer.status_code, answer.json().get("message") if is_status else answer.reason_phrase
        )


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, ConfigError, OSError, ValueError) as error:
        raise ApiError(None, str(error) or type(error).__name__) from None
