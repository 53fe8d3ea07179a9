"""Plays the kubelet's part for one namespace: runs each bound pod's containers, and reports on them.

It enforces no limit of memory or disk, and no network policy.
"""

import base64
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tests.kubernetes import sandbox
from tests.kubernetes.container import TICK, Container
from tests.kubernetes.network import Network

_MERGE = {"Content-Type": "application/strategic-merge-patch+json"}


class Kubelet:
    """`images` has one for each repository. Any other cannot be pulled."""

    def __init__(self, cluster, namespace, folder, images):
        self.cluster, self.namespace, self.folder, self.images = cluster, namespace, folder, images
        (folder / "root").mkdir(parents=True)
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        self.root, self.network, self.pods = folder / "root", Network(folder / "hosts"), {}
        self.closed, self._thread = threading.Event(), threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        for thread in (self._thread, *self.pods.values()):
            thread.join()
        self.network.close()

    def call(self, method, path, **options):
        """Through an outage."""
        while not self.closed.is_set():
            with suppress(httpx.TransportError):
                answer = self.cluster.http.request(
                    method, f"/api/v1/namespaces/{self.namespace}/{path}", **options
                )
                if answer.status_code < 500 and answer.status_code not in (403, 429):
                    return answer.json() if answer.is_success else None
            time.sleep(TICK)
        return None

    def running(self, **labels):
        """By their labels under tunery.dev; with none, the servers."""
        wanted = {f"tunery.dev/{name}": value for name, value in labels.items()}
        found = (pod for pod in list(self.pods.values()) if pod.is_alive() and pod.process)
        return [
            pod
            for pod in found
            if wanted.items() <= pod.labels.items() and bool(labels) == ("tunery.dev/kind" in pod.labels)
        ]

    def _run(self):
        while not self.closed.wait(2 * TICK):
            pods, services, claims = (
                self._list(kind) for kind in ("pods", "services", "persistentvolumeclaims")
            )
            for claim in claims:
                self._provide(claim)
            present = {pod["metadata"]["uid"]: pod for pod in pods if pod["spec"].get("nodeName")}
            new = [Pod(self, pod) for uid, pod in present.items() if uid not in self.pods]
            self.pods |= {pod.uid: pod for pod in new}
            for uid, pod in self.pods.items():
                pod.is_gone = uid not in present
                pod.manifest = present.get(uid, pod.manifest)
            here = (self.pods[uid] for uid in present)
            self.network.update(services, [(one.manifest, one.address, one.takes_requests) for one in here])
            for pod in new:
                pod.start()

    def _list(self, kind):
        return (self.call("GET", kind) or {}).get("items", [])

    def _provide(self, claim):
        if claim["status"]["phase"] == "Pending":
            spec = {
                "capacity": claim["spec"]["resources"]["requests"],
                "accessModes": claim["spec"]["accessModes"],
                "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
                "csi": {"driver": "tests", "volumeHandle": claim["metadata"]["uid"]},
            }
            volume = {"metadata": {"name": claim["metadata"]["uid"]}, "spec": spec}
            self.cluster.http.post("/api/v1/persistentvolumes", json=volume)


class Pod(threading.Thread):
    was_told_to_stop = False

    def __init__(self, kubelet, manifest):
        super().__init__(daemon=True)
        self.kubelet, self.manifest, self.address = kubelet, manifest, kubelet.network.new_address()
        self.name, self.uid, self.labels = (manifest["metadata"][key] for key in ("name", "uid", "labels"))
        (folder := kubelet.folder / "pods" / self.uid).mkdir(parents=True)
        self.folder, self.is_gone, self._reporting = folder, False, threading.Lock()
        containers = (*manifest["spec"].get("initContainers", ()), *manifest["spec"]["containers"])
        self.containers = {one["name"]: Container(self) for one in containers}
        self.statuses = {
            one["name"]: {"name": one["name"], "image": one["image"], "imageID": "", "restartCount": 0}
            | {"ready": False, "state": {"waiting": {"reason": "ContainerCreating"}}}
            for one in containers
        }

    @property
    def process(self):
        """Of the last container that runs."""
        return next(filter(None, (one.process for one in reversed(self.containers.values()))), None)

    @property
    def is_ready(self):
        return all(self.containers[one["name"]].is_ready for one in self.manifest["spec"]["containers"])

    @property
    def takes_requests(self):
        return self.is_ready and not self.must_end

    @property
    def output(self):
        return "".join(file.read_text(errors="replace") for file in sorted(self.folder.glob("*.log")))

    def kill(self, reason=None):
        """Its containers, as the kernel would."""
        for container in self.containers.values():
            container.kill(reason)

    def run(self):
        def succeeds(container):
            return self.containers[container["name"]].keep_running(container, volumes) == 0

        spec, is_well = self.manifest["spec"], False
        if (
            self.manifest["status"]["phase"] == "Pending"
            and (volumes := self._volumes()) is not None
            and all(succeeds(one) and not self.must_end for one in spec.get("initContainers", ()))
        ):
            with ThreadPoolExecutor() as threads:
                is_well = all(threads.map(succeeds, spec["containers"]))
        self.report("Succeeded" if is_well else "Failed")
        while not self.must_end:
            time.sleep(TICK)
        self.kubelet.call(
            "DELETE", f"pods/{self.name}", json={"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}}
        )

    @property
    def must_end(self):
        return self.is_cut_off or "deletionTimestamp" in self.manifest["metadata"]

    @property
    def is_cut_off(self):
        return self.is_gone or self.kubelet.closed.is_set()

    def wait(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.must_end:
            time.sleep(TICK)
        return self.must_end

    def report(self, phase):
        spec, ready = self.manifest["spec"], str(self.is_ready)
        status = {
            "phase": phase,
            "podIP": self.address,
            "conditions": [{"type": kind, "status": ready} for kind in ("ContainersReady", "Ready")],
            "initContainerStatuses": [self.statuses[one["name"]] for one in spec.get("initContainers", ())],
            "containerStatuses": [self.statuses[one["name"]] for one in spec["containers"]],
        }
        body = {"metadata": {"uid": self.uid}, "status": status}
        with self._reporting:  # Its containers take turns, so that the last report is the latest.
            self.kubelet.call("PATCH", f"pods/{self.name}/status", json=body, headers=_MERGE)

    def _content(self, kind, name):
        """It waits for one that is not there yet."""
        while (found := self.kubelet.call("GET", f"{kind}/{name}")) is None:
            if self.wait(TICK):
                return {}
        decode = (lambda text: base64.b64decode(text).decode()) if kind == "secrets" else str
        return {key: decode(value) for key, value in found.get("data", {}).items()}

    def _field(self, path):
        if found := re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", path):
            return self.manifest["metadata"][found[1]][found[2]]
        return self.address if path == "status.podIP" else self.manifest["metadata"][path.partition(".")[2]]

    def variables(self, container):
        found = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.kubelet.cluster.port),
        }
        for source in container.get("envFrom", ()):
            found |= self._content("secrets", source["secretRef"]["name"])
        for one in container.get("env", ()):
            source = one.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                found[one["name"]] = self._content("secrets", secret["name"]).get(secret["key"], "")
            elif source:
                found[one["name"]] = self._field(source["fieldRef"]["fieldPath"])
            else:
                found[one["name"]] = sandbox.expanded(one.get("value", ""), found).replace(
                    "0.0.0.0", self.address
                )
        return found

    def _volumes(self):
        """The folder of each. None if the pod was deleted before it had them."""
        self.report("Pending")
        folders = {}
        for volume in self.manifest["spec"].get("volumes", ()):
            claim = volume.get("persistentVolumeClaim", {}).get("claimName")
            folder = self.kubelet.folder / "claims" / claim if claim else self.folder / volume["name"]
            folder.mkdir(parents=True, exist_ok=True)
            folders[volume["name"]] = folder
            for source in volume.get("projected", {}).get("sources", [volume]):
                for name, text in self._files(source).items():
                    (folder / name).write_text(text)
        return None if self.must_end else folders

    def _files(self, source):
        if "serviceAccountToken" in source:
            path = f"serviceaccounts/{self.manifest['spec']['serviceAccountName']}/token"
            answer = self.kubelet.call("POST", path, json={"spec": {"expirationSeconds": 86_400}})
            return {"token": answer["status"]["token"]} if answer else {}
        if "downwardAPI" in source:
            return {
                one["path"]: self._field(one["fieldRef"]["fieldPath"])
                for one in source["downwardAPI"]["items"]
            }
        for key, kind in (("secret", "secrets"), ("configMap", "configmaps")):
            if own := source.get(key):
                content = self._content(kind, own.get("secretName") or own["name"])
                return (
                    {one["path"]: content.get(one["key"], "") for one in own["items"]}
                    if "items" in own
                    else content
                )
        return {}

    def mounts(self, container, volumes):
        mounts = {f"/etc/{name}": (self.kubelet.folder / name, True) for name in ("hosts", "nsswitch.conf")}
        for mount in container.get("volumeMounts", ()):
            if not (source := volumes[mount["name"]] / mount.get("subPath", "")).exists():
                source.mkdir()
            mounts[mount["mountPath"]] = source, mount.get("readOnly", False)
        return mounts
