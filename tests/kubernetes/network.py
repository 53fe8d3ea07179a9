"""Plays a cluster's DNS and Services. Each pod and each Service has an address of its own on loopback."""

import secrets
import socket
import threading
from contextlib import suppress
from itertools import count


class Network:
    def __init__(self, hosts_file):
        self._file, self._block, self._numbers = hosts_file, 1 + secrets.randbelow(250), count(1)
        self._listeners, self._endpoints, self.addresses = [], {}, {}
        hosts_file.touch()

    def new_address(self):
        high, low = divmod(next(self._numbers), 250)
        return f"127.{self._block}.{high}.{low + 1}"

    def update(self, services, pods):
        """`pods` has the object, the address and the readiness of each."""
        lines = ["127.0.0.1 localhost"]
        for service in services:
            name, spec = "{name}.{namespace}.svc".format(**service["metadata"]), service["spec"]
            chosen = [
                (pod, address)
                for pod, address, is_ready in pods
                if spec["selector"].items() <= pod["metadata"]["labels"].items()
                and (is_ready or spec.get("publishNotReadyAddresses"))
            ]
            if spec["clusterIP"] == "None":
                named = (
                    pair for pair in chosen if pair[0]["spec"].get("subdomain") == service["metadata"]["name"]
                )
                lines += [f"{address} {pod['spec']['hostname']}.{name}" for pod, address in named]
                lines += [f"{address} {name} {service['metadata']['name']}" for _, address in chosen]
            else:
                port = spec["ports"][0]
                self._endpoints[name] = [
                    (address, port_of(pod, port["targetPort"])) for pod, address in chosen
                ]
                lines.append(f"{self._address_of(name, port['port'])} {name}")
        lines += [
            f"{address} {pod['spec'].get('hostname', pod['metadata']['name'])}" for pod, address, _ in pods
        ]
        if (text := "\n".join(lines) + "\n") != self._file.read_text():
            with self._file.open("r+") as file:  # In place, since the pods have it mounted.
                file.write(text)
                file.truncate()

    def close(self):
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _address_of(self, name, port):
        if name not in self.addresses:
            self._listeners.append(listener := socket.create_server((address := self.new_address(), port)))
            self.addresses[name] = address
            threading.Thread(target=self._pass_on, args=[listener, name], daemon=True).start()
        return self.addresses[name]

    def _pass_on(self, listener, name):
        with suppress(OSError):
            while True:
                caller, _ = listener.accept()
                try:
                    callee = socket.create_connection(secrets.choice(self._endpoints[name]))
                except (OSError, IndexError):
                    caller.close()
                    continue
                for pair in ((caller, callee), (callee, caller)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_copy, args=pair, daemon=True).start()


def port_of(pod, port):
    named = {one.get("name"): one["containerPort"] for one in pod["spec"]["containers"][0].get("ports", ())}
    return named.get(port, port)


def _copy(source, target):
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
    source.close()
