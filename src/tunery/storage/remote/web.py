"""A file on the web."""

from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

import httpx

from tunery.specs.errors import InputError
from tunery.specs.service.credentials import WebCredential
from tunery.storage.addresses import host_and_port, without_secrets
from tunery.storage.egress import REFUSAL_HEADER
from tunery.storage.remote import Download
from tunery.storage.remote.access import Access, Unreachable


def download(url: str, access: Access) -> Download:
    host_and_port(url)
    access.require_fit(url)
    return unquote(urlsplit(url).path).rpartition("/")[2] or "data", lambda: _chunks(url, access)


def _chunks(url: str, access: Access) -> Iterator[bytes]:
    shown, headers, login = without_secrets(url), {"Accept-Encoding": "identity"}, None
    if isinstance(credential := access.credential, WebCredential):
        if credential.token:
            headers["Authorization"] = f"Bearer {credential.token}"
        else:
            login = (credential.username or "", credential.password or "")
    try:
        with (
            httpx.Client(proxy=access.proxy, trust_env=not access.proxy, timeout=60) as client,
            client.stream("GET", url, headers=headers, auth=login, follow_redirects=True) as response,
        ):
            _require_file(response, shown)
            yield from response.iter_raw()  # The readers unpack gzip themselves, within their limits.
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        if isinstance(error, httpx.ProxyError) and str(error).startswith("403") and access.proxy:
            raise InputError(
                f"{shown} leads to a private address, which this server does not call."
            ) from None
        kind = Unreachable if isinstance(error, httpx.TransportError) else InputError
        raise kind(
            f"Cannot fetch {shown} ({type(error).__name__}). Check the address and the network."
        ) from None


def _require_file(response: httpx.Response, shown: str) -> None:
    status = response.status_code
    if refusal := response.headers.get(REFUSAL_HEADER):
        raise InputError(f"Cannot fetch {shown}. {refusal[:400]}")
    if status >= 500 or status == 429:
        raise Unreachable(f"Cannot fetch {shown} (status {status}). Check the address, or try again later.")
    if status != 200:
        raise InputError(f"Cannot fetch {shown} (status {status}). Check the address and the credential.")
    if response.headers.get("content-type", "").startswith("text/html"):
        raise InputError(f"{shown} is a web page. Give the address of the file itself, often called 'raw'.")
