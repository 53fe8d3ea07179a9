"""The copy of the cluster's objects, with a stand-in for the API."""

import threading
from contextlib import nullcontext
from unittest.mock import Mock

from tests.services import eventually
from tunery.backends.kubernetes.informer import Informer


def test_a_change_that_cannot_be_read_is_logged_and_the_copy_is_filled_again(caplog):
    api, closed = Mock(), threading.Event()
    api.list.side_effect = [([], "1"), ([{"metadata": {"uid": "a"}}], "2")]
    changes = iter([[("ADDED", {"kind": "Status"})]])
    api.watch = lambda *_: nullcontext(next(changes, []))
    informer = Informer(api, "Pod", {}, lambda _: "key", lambda: None, closed)
    try:
        eventually(lambda: informer.has_listed and informer.keys() and not informer.failure, 3)
    finally:
        closed.set()
    assert "watch broke" in caplog.text
