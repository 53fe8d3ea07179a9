"""What a tenant is told of a hub that fails. No request is made."""

from types import SimpleNamespace

import httpx
import pytest

from tunery.presets import hub
from tunery.storage.confinement import CONFINED_VARIABLE

BUSY = httpx.HTTPStatusError("busy", request=None, response=SimpleNamespace(status_code=503))


@pytest.mark.parametrize("failure", [httpx.ConnectError("refused"), BUSY, ValueError("no such name")])
def test_a_tenant_gets_no_advice_that_only_an_operator_can_follow(failure, monkeypatch):
    monkeypatch.setenv(CONFINED_VARIABLE, "1")
    monkeypatch.setattr(hub, "cached_folder", lambda *_: None)
    monkeypatch.setattr(hub, "_failure", lambda *_: failure)
    with pytest.raises(hub.Unavailable) as at_first:
        hub.revision_of("acme/model", print, "config")
    with pytest.raises(hub.Unavailable) as midway, hub.explained("acme/model"):
        raise httpx.ReadError("cut")
    for words in (str(at_first.value), str(midway.value)):
        assert "models list" in words and "HF_" not in words and "models pull" not in words
