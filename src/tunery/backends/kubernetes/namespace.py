"""What the two halves of the backend share: the API, the pods, and the warnings about them."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tunery.backends.kubernetes import manifests
from tunery.backends.kubernetes.api import Api, ApiError, owned_by
from tunery.backends.kubernetes.config import ClusterConfig, KubernetesPool, Manifest
from tunery.backends.kubernetes.informer import Informer
from tunery.backends.kubernetes.pods import seconds_since

OUTAGE = "The cluster's API does not answer. The server keeps trying."
_PAUSE_SECONDS = 2
"""After a call has failed. Each further one could take its whole timeout."""


class Namespace:
    def __init__(self, config: ClusterConfig, on_change: Callable[[], None]) -> None:
        self.config, self.api = config, Api(config.namespace)
        self._on_change, self._closed = on_change, threading.Event()
        self._owners: list[Manifest] | None = None if config.owner else []
        self._watched: list[Informer] = []
        self._resting_until = 0.0
        self.pods = self.watching("Pod")
        self._warnings = self._informer("Event", {"fieldSelector": "type=Warning"}, _subject_of)

    def watching(self, kind: str) -> Informer:
        """Those that this server has made, by the attempt or the fleet that they are for."""
        return self._informer(
            kind, {"labelSelector": f"{manifests.SERVER}={self.config.name}"}, manifests.purpose_of
        )

    @property
    def is_known(self) -> bool:
        """Whether the copies have been filled. They stay so, but not current, through an outage."""
        return all([informer.has_listed for informer in self._watched])  # noqa: C419 - each must be started

    @property
    def trouble(self) -> str | None:
        if failure := next((informer.failure for informer in self._watched if informer.failure), None):
            return (
                OUTAGE
                if failure.is_outage
                else f"The cluster refuses the server. Tell the operator: {failure}"
            )
        return OUTAGE if self.is_resting else None

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._resting_until

    def pool(self, name: str) -> KubernetesPool:
        for pool in self.config.pools:
            if pool.name == name:
                return pool
        raise ApiError(422, f"the operator has removed the pool {name}")

    def warning_about(self, subject: Manifest, *reasons: str, within: float = math.inf) -> str | None:
        """The latest, if it is no older than so many seconds."""
        found = [
            one
            for one in self._warnings.group(subject["metadata"]["uid"]).present
            if one.get("reason") in reasons and seconds_since(one.get("lastTimestamp")) < within
        ]
        return max(found, key=lambda one: one.get("lastTimestamp") or "").get("message") if found else None

    def create(self, whole: Manifest, *parts: Manifest) -> Manifest:
        """The parts are deleted with the whole. Whatever is there already stays, so this can be repeated."""
        kind, name = whole["kind"], whole["metadata"]["name"]
        whole["metadata"]["ownerReferences"] = self._installation()
        if (made := self.api.create(whole) or self.api.get(kind, name)) is None:
            raise ApiError(409, f"{name} was deleted as it was made")
        for part in parts:
            part["metadata"]["ownerReferences"] = owned_by(kind, made)
            if self.api.create(part) is None and part["kind"] == "Service":
                self._require_own(part)
        return made

    @contextmanager
    def calling(self, purpose: str, refusals: dict[str, str] | None = None) -> Iterator[None]:
        """A failure is noted, and not raised: the next pass tries again."""
        try:
            yield
        except ApiError as error:
            words = OUTAGE if error.is_outage else f"The cluster refuses it. Kubernetes says: {error}"
            if error.is_outage:
                self._resting_until = time.monotonic() + _PAUSE_SECONDS
            if refusals is None or refusals.get(purpose) != words:
                logging.getLogger("tunery").error(
                    "cluster call failed", extra={"for": purpose, "error": str(error)}
                )
            if refusals is not None:
                refusals[purpose] = words
        else:
            if refusals is not None:
                refusals.pop(purpose, None)

    def close(self) -> None:
        self._closed.set()

    def _informer(
        self, kind: str, selector: dict[str, str], key_of: Callable[[Manifest], str | None]
    ) -> Informer:
        self._watched.append(Informer(self.api, kind, selector, key_of, self._on_change, self._closed))
        return self._watched[-1]

    def _require_own(self, service: Manifest) -> None:
        """A task's has one name in all its attempts, and that of the last may be about to be deleted."""
        found = self.api.get("Service", name := service["metadata"]["name"])
        if not found or found["metadata"].get("ownerReferences") != service["metadata"]["ownerReferences"]:
            raise ApiError(409, f"the earlier Service {name} has not gone yet")

    def _installation(self) -> list[Manifest]:
        if self._owners is None:
            if (owner := self.api.get("ConfigMap", self.config.owner or "")) is None:
                raise ApiError(404, f"there is no ConfigMap {self.config.owner}, which is to own it")
            self._owners = owned_by("ConfigMap", owner)
        return self._owners


def _subject_of(event: Manifest) -> str | None:
    uid: str | None = event.get("involvedObject", {}).get("uid")
    return uid
