"""Decides which network addresses a tenant may make the server call."""

import ipaddress
import socket
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from tunery.specs.errors import InputError

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address
_AZURE_HOST_AGENT = ipaddress.ip_address("168.63.129.16")  # a public number that only its own cloud answers
_GLOBAL_UNICAST, _NAT64 = ipaddress.ip_network("2000::/3"), ipaddress.ip_network("64:ff9b::/96")


class AddressGuard:
    """Public addresses pass. So do those in `allowed`: host names, HOST:PORT pairs and networks."""

    def __init__(self, allowed: Iterable[str]) -> None:
        self._names = {entry.lower() for entry in allowed}
        self._networks = []
        for entry in self._names:
            with suppress(ValueError):
                self._networks.append(ipaddress.ip_network(entry, strict=False))

    def resolve(self, host: str, port: int) -> list[str]:
        """The numbers to connect to. Looking the name up again could give others."""
        found = [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        if self._names.isdisjoint({host.lower(), f"{host.lower()}:{port}"}):
            for address in map(ipaddress.ip_address, found):
                if not is_public(address) and not any(address in network for network in self._networks):
                    raise InputError(
                        f"{host} is a private address, which this server does not call. "
                        f"Its operator can allow it with --allow-address {host}:{port}."
                    )
        return found

    def check(self, url: str) -> None:
        """For an early answer. A name that cannot be looked up now is judged when it is called."""
        host, port = host_and_port(url)
        with suppress(OSError, UnicodeError):
            self.resolve(host, port)


def host_and_port(url: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isprintable() and "@" not in parts.netloc and not {" ", "\\"} & set(parts.netloc)
        if parts.scheme in ("http", "https") and parts.hostname and is_plain:
            return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    raise InputError("That is no web address. Write it as https://HOST/PATH, with no user name or password.")


def is_public(address: _Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour
        if address in _NAT64:
            inner = ipaddress.IPv4Address(address.packed[-4:])
        if inner:
            return is_public(inner)
        return address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast and address != _AZURE_HOST_AGENT


def without_secrets(url: str) -> str:
    """A signed address keeps its secret in the query."""
    scheme, _, rest = url.partition("?")[0].partition("#")[0].partition("://")
    host, slash, path = rest.partition("/")
    host = host.rpartition("@")[2] if scheme.startswith("http") else host
    return f"{scheme}://{host}{slash}{path}" if rest else scheme
