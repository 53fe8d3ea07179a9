"""A copy of some objects of one kind, which a watch keeps current. Looking at it costs no call."""

import logging
import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from tunery.backends.kubernetes.api import Api, ApiError
from tunery.backends.kubernetes.config import Manifest

_LONGEST_PAUSE_SECONDS = 5
_SECONDS_REMEMBERED, _MOST_REMEMBERED = 300, 100
_STALE = (410, 504)
"""The API server no longer has the version that was asked for, or has been restored from before it."""


@dataclass(frozen=True)
class Group:
    present: list[Manifest]
    gone: list[Manifest]
    """As they were last seen, for a while."""


class Informer:
    """`key_of` says which group an object belongs to. The watch begins at the first look."""

    def __init__(
        self,
        api: Api,
        kind: str,
        selector: dict[str, str],
        key_of: Callable[[Manifest], str | None],
        on_change: Callable[[], None],
        closed: threading.Event,
    ) -> None:
        self._api, self._kind, self._selector, self._key_of = api, kind, selector, key_of
        self._on_change, self._closed, self._lock = on_change, closed, threading.Lock()
        self._present: defaultdict[str, dict[str, Manifest]] = defaultdict(dict)
        self._gone: dict[str, tuple[float, list[Manifest]]] = {}
        self._thread = threading.Thread(target=self._run, name=f"watch-{kind}", daemon=True)
        self._has_listed = False
        self.failure: ApiError | None = None
        """While the copy may be out of date."""

    @property
    def has_listed(self) -> bool:
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()
        return self._has_listed

    def keys(self) -> list[str]:
        with self._lock:
            return list(self._present)

    def group(self, key: str) -> Group:
        with self._lock:
            return Group([*self._present.get(key, {}).values()], [*self._gone.get(key, (0, ()))[1]])

    def _run(self) -> None:
        version, pause = None, 0.1
        while not self._closed.is_set():
            try:
                version = version or self._list()
                with self._api.watch(self._kind, self._selector, version) as changes:
                    self._note(None)
                    for change, found in changes:
                        version, pause = found["metadata"]["resourceVersion"], 0.1
                        if self._closed.is_set():
                            return
                        if change != "BOOKMARK":
                            with self._lock:
                                (self._remove if change == "DELETED" else self._put)(found)
                            self._on_change()
            except ApiError as error:
                if error.status in _STALE:
                    version = None
                else:
                    self._note(error)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            except Exception as error:  # The thread must live, or the copy would go stale unnoticed.
                logging.getLogger("tunery").exception("watch broke", extra={"kind": self._kind})
                self._note(ApiError(None, repr(error)))
                version, pause = None, min(2 * pause, _LONGEST_PAUSE_SECONDS)
            self._forget_old()
            self._closed.wait(random.uniform(pause / 2, pause))

    def _list(self) -> str:
        found, version = self._api.list(self._kind, self._selector)
        uids = {one["metadata"]["uid"] for one in found}
        with self._lock:
            for missed in [
                one for group in self._present.values() for uid, one in group.items() if uid not in uids
            ]:
                self._remove(missed)
            for one in found:
                self._put(one)
        self._has_listed = True
        self._on_change()
        return version

    def _put(self, found: Manifest) -> None:
        found["metadata"].pop("managedFields", None)
        if key := self._key_of(found):
            self._present[key][found["metadata"]["uid"]] = found

    def _remove(self, found: Manifest) -> None:
        if key := self._key_of(found):
            self._present[key].pop(found["metadata"]["uid"], None)
            if not self._present[key]:
                del self._present[key]
            self._gone[key] = (
                time.monotonic(),
                [*self._gone.get(key, (0, []))[1][-_MOST_REMEMBERED:], found],
            )

    def _forget_old(self) -> None:
        with self._lock:
            oldest = time.monotonic() - _SECONDS_REMEMBERED
            self._gone = {key: entry for key, entry in self._gone.items() if entry[0] > oldest}

    def _note(self, failure: ApiError | None) -> None:
        if bool(failure) != bool(self.failure) and not self._closed.is_set():
            log, fields = logging.getLogger("tunery"), {"kind": self._kind}
            if failure:
                log.error("watch failed", extra=fields | {"error": str(failure)})
            else:
                log.info("watch resumed", extra=fields)
            self._on_change()
        self.failure = failure
