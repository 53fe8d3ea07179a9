"""Plays the kubelet's part for one namespace: runs each bound pod's containers, and reports on them.

It enforces no limit of memory or disk, and no network policy.
"""

import base64
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import httpx
import psutil

from tests.kubernetes import sandbox
from tests.kubernetes.network import Network, port_of
from tests.services import status_of

_MERGE = {"Content-Type": "application/strategic-merge-patch+json"}
_TICK, _BACKOFF_SECONDS, _LONGEST_SLEEP = 0.1, 1, 1.5


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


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
            time.sleep(_TICK)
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
        while not self.closed.wait(_TICK):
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
        self._kubelet, self.manifest, self.address = kubelet, manifest, kubelet.network.new_address()
        self.name, self.uid, self.labels = (manifest["metadata"][key] for key in ("name", "uid", "labels"))
        (folder := kubelet.folder / "pods" / self.uid).mkdir(parents=True)
        self.folder, self.process, self.is_gone, self.is_ready, self._reason = (
            folder,
            None,
            False,
            False,
            None,
        )
        containers = (*manifest["spec"].get("initContainers", ()), *manifest["spec"]["containers"])
        self._statuses = {
            one["name"]: {"name": one["name"], "image": one["image"], "imageID": "", "restartCount": 0}
            | {"ready": False, "state": {"waiting": {"reason": "ContainerCreating"}}}
            for one in containers
        }

    @property
    def takes_requests(self):
        return self.is_ready and not self._must_end

    @property
    def output(self):
        return "".join(file.read_text(errors="replace") for file in sorted(self.folder.glob("*.log")))

    def kill(self, reason=None):
        """Its container, as the kernel would."""
        self._reason = reason
        self._signal(signal.SIGKILL)

    def run(self):
        spec, status = self.manifest["spec"], None
        if self.manifest["status"]["phase"] == "Pending" and (volumes := self._volumes()) is not None:
            for container in (*spec.get("initContainers", ()), *spec["containers"]):
                if (status := self._keep_running(container, volumes)) != 0 or self._must_end:
                    break
        self._report("Succeeded" if status == 0 else "Failed")
        while not self._must_end:
            time.sleep(_TICK)
        self._kubelet.call(
            "DELETE", f"pods/{self.name}", json={"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}}
        )

    @property
    def _must_end(self):
        return self._is_cut_off or "deletionTimestamp" in self.manifest["metadata"]

    @property
    def _is_cut_off(self):
        return self.is_gone or self._kubelet.closed.is_set()

    def _keep_running(self, container, volumes):
        is_main, own = container in self.manifest["spec"]["containers"], self._statuses[container["name"]]
        phase, repository = "Running" if is_main else "Pending", container["image"].rpartition(":")[0]
        while (image := self._kubelet.images.get(repository or container["image"])) is None:
            own["state"] = {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}}
            self._report("Pending")
            if self._wait(_BACKOFF_SECONDS):
                return None
        while True:
            ending = self._run_once(container, image, volumes, phase)
            own["state"] = {"terminated": ending}
            restarts = self.manifest["spec"]["restartPolicy"] == "Always" and (is_main or ending["exitCode"])
            if self._must_end or not restarts:
                return ending["exitCode"]
            own |= {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ending}}
            self._report(phase)
            if self._wait(_BACKOFF_SECONDS):
                return ending["exitCode"]
            own["restartCount"] += 1

    def _run_once(self, container, image, volumes, phase):
        variables, mounts = self._variables(container), self._mounts(container, volumes)
        log, own, started = self.folder / f"{container['name']}.log", self._statuses[container["name"]], now()

        def start(command, output):
            # It shares this machine's network, in which "every address" must mean the pod's own.
            words = [sandbox.expanded(word, variables).replace("0.0.0.0", self.address) for word in command]
            return sandbox.start(
                self._kubelet.root, image, self.manifest, container, words, variables, mounts, output
            )

        with log.open("ab") as output:
            offset, self.process = (
                output.tell(),
                start([*container["command"], *container.get("args", ())], output),
            )
        own["state"], began = {"running": {"startedAt": started}}, time.monotonic()
        self._report(phase)
        startup, probe = container.get("startupProbe"), container.get("readinessProbe")
        while self._is_running(3 * _TICK if self.is_ready else _TICK) and not self._must_end:
            if startup and self._answers(startup, start):
                startup = None
            elif (
                startup and time.monotonic() - began > startup["periodSeconds"] * startup["failureThreshold"]
            ):
                self.kill()
            is_ready = phase == "Running" and not startup and (not probe or self._answers(probe, start))
            if is_ready != self.is_ready:
                self.is_ready = own["ready"] = is_ready
                self._report(phase)
        self._end(container)
        status, self.process, self.is_ready, own["ready"] = self.process.wait(), None, False, False
        reason, self._reason = self._reason or ("Error" if status else "Completed"), None
        ending = {"exitCode": status, "reason": reason, "startedAt": started, "finishedAt": now()}
        if status and container["terminationMessagePolicy"] == "FallbackToLogsOnError":
            ending["message"] = log.read_bytes()[offset:][-2048:].decode(errors="replace")
        return ending

    def _end(self, container):
        if not self._is_cut_off:
            sleep = container.get("lifecycle", {}).get("preStop", {}).get("sleep", {}).get("seconds", 0)
            if self._is_running(min(sleep, _LONGEST_SLEEP)):
                self._signal(signal.SIGTERM)
                self.was_told_to_stop = True
            deadline = time.monotonic() + self.manifest["metadata"].get("deletionGracePeriodSeconds", 0)
            while self._is_running(_TICK) and time.monotonic() < deadline and not self._is_cut_off:
                pass
        self._signal(signal.SIGKILL)
        self.process.kill()

    def _is_running(self, after_seconds):
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(after_seconds)
        return self.process.poll() is None

    def _wait(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self._must_end:
            time.sleep(_TICK)
        return self._must_end

    def _signal(self, number):
        if (process := self.process) and process.poll() is None:
            with suppress(psutil.Error):
                for first in psutil.Process(process.pid).children():
                    first.send_signal(number)

    def _answers(self, probe, start):
        if "exec" in probe:
            time.sleep(5 * _TICK)
            return start(probe["exec"]["command"], subprocess.DEVNULL).wait() == 0
        asked = probe["httpGet"]
        return (
            status_of(f"http://{self.address}:{port_of(self.manifest, asked['port'])}{asked['path']}") == 200
        )

    def _report(self, phase):
        spec, ready = self.manifest["spec"], str(self.is_ready)
        status = {
            "phase": phase,
            "podIP": self.address,
            "conditions": [{"type": kind, "status": ready} for kind in ("ContainersReady", "Ready")],
            "initContainerStatuses": [self._statuses[one["name"]] for one in spec.get("initContainers", ())],
            "containerStatuses": [self._statuses[one["name"]] for one in spec["containers"]],
        }
        body = {"metadata": {"uid": self.uid}, "status": status}
        self._kubelet.call("PATCH", f"pods/{self.name}/status", json=body, headers=_MERGE)

    def _content(self, kind, name):
        """It waits for one that is not there yet."""
        while (found := self._kubelet.call("GET", f"{kind}/{name}")) is None:
            if self._wait(_TICK):
                return {}
        decode = (lambda text: base64.b64decode(text).decode()) if kind == "secrets" else str
        return {key: decode(value) for key, value in found.get("data", {}).items()}

    def _field(self, path):
        if found := re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", path):
            return self.manifest["metadata"][found[1]][found[2]]
        return self.address if path == "status.podIP" else self.manifest["metadata"][path.partition(".")[2]]

    def _variables(self, container):
        found = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self._kubelet.cluster.port),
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
        self._report("Pending")
        folders = {}
        for volume in self.manifest["spec"].get("volumes", ()):
            claim = volume.get("persistentVolumeClaim", {}).get("claimName")
            folder = self._kubelet.folder / "claims" / claim if claim else self.folder / volume["name"]
            folder.mkdir(parents=True, exist_ok=True)
            folders[volume["name"]] = folder
            for source in volume.get("projected", {}).get("sources", [volume]):
                for name, text in self._files(source).items():
                    (folder / name).write_text(text)
        return None if self._must_end else folders

    def _files(self, source):
        if "serviceAccountToken" in source:
            path = f"serviceaccounts/{self.manifest['spec']['serviceAccountName']}/token"
            answer = self._kubelet.call("POST", path, json={"spec": {"expirationSeconds": 86_400}})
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

    def _mounts(self, container, volumes):
        mounts = {f"/etc/{name}": (self._kubelet.folder / name, True) for name in ("hosts", "nsswitch.conf")}
        for mount in container.get("volumeMounts", ()):
            if not (source := volumes[mount["name"]] / mount.get("subPath", "")).exists():
                source.mkdir()
            mounts[mount["mountPath"]] = source, mount.get("readOnly", False)
        return mounts
