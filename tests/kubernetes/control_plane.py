"""A real Kubernetes control plane on loopback, whose two nodes exist only as objects.

Never add a kubelet or kube-proxy: they change the machine's kernel settings.
"""

import json
import os
import secrets
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.services import ROOT, eventually, free_port, status_of

BIN = ROOT / "k8s" / "bin"
NODES = ("node-1", "node-2")
CAPACITY = {"cpu": "32", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "110", "nvidia.com/gpu": "4"}


class CommandError(Exception):
    pass


class ControlPlane:
    """Each keyword is a list of more flags for that program. A later flag wins."""

    def __init__(self, api_server=(), controller_manager=(), scheduler=()):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="tunery-cluster-")), free_port()
        self.url, self.ca_file = f"https://127.0.0.1:{self.port}", self.folder / "certs" / "apiserver.crt"
        self._etcd, self._token = f"http://127.0.0.1:{free_port()}", secrets.token_hex(16)
        self.kubeconfig, self.http = self._write_kubeconfig("admin", "default", self._token), None
        self._flags = {
            "kube-apiserver": api_server,
            "kube-controller-manager": controller_manager,
            "kube-scheduler": scheduler,
        }
        self._processes = {}

    @classmethod
    def is_installed(cls):
        return (BIN / "kube-apiserver").exists()

    def __enter__(self):
        try:
            self._write_keys()
            self._start_etcd()
            self.start_api()
            self._start_controllers()
            for name in NODES:
                self._add_node(name)
            self._await_service_account("default")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for program in reversed(list(self._processes)):
            self._kill(program)
        if self.http:
            self.http.close()
        shutil.rmtree(self.folder)

    def kubectl(self, *words, stdin=None):
        return self._run("kubectl", words, stdin)

    def helm(self, *words):
        return self._run("helm", words, None)

    def new_namespace(self):
        name = f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.http.post(
            "/api/v1/namespaces", json={"metadata": {"name": name, "labels": labels}}
        ).raise_for_status()
        self._await_service_account(name)
        return name

    def kubeconfig_of(self, namespace, service_account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        answer = self.http.post(path, json={"spec": {"expirationSeconds": 86_400}}).raise_for_status().json()
        return self._write_kubeconfig(f"{namespace}.{service_account}", namespace, answer["status"]["token"])

    def stop_api(self):
        self._kill("kube-apiserver")

    def start_api(self):
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--cert-dir=certs",  # It makes its certificate once, and finds it there at a restart.
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",  # as on OpenShift
            "--disable-admission-plugins=TaintNodesByCondition",  # Nothing would lift its not-ready taint.
            "--profiling=false",
        )
        self._await(lambda: status_of(f"{self.url}/readyz") == 200)
        self.http = self.http or httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self._token}"},
            verify=ssl.create_default_context(cafile=self.ca_file),
            trust_env=False,
            timeout=60,
        )

    def _write_keys(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")

    def _write_kubeconfig(self, name, namespace, token):
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.touch(mode=0o600)
        path.write_text(json.dumps(content))
        return path

    def _start_etcd(self):
        peer = f"http://127.0.0.1:{free_port()}"
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
            "--log-level=warn",
        )
        self._await(lambda: status_of(f"{self._etcd}/health") == 200)

    def _start_controllers(self):
        common = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        self._spawn(
            "kube-controller-manager",
            *common,
            "--controllers=*,-node-lifecycle-controller",  # Without it, nodes stay ready with no heartbeat.
            f"--root-ca-file={self.ca_file}",
            "--flex-volume-plugin-dir=flex",
            "--kube-api-qps=200",  # Deleting one namespace takes more than a hundred calls.
            "--kube-api-burst=400",
        )
        self._spawn("kube-scheduler", *common)

    def _add_node(self, name):
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        node = {
            "metadata": {"name": name, "labels": labels},
            "status": {"capacity": CAPACITY, "conditions": [{"type": "Ready", "status": "True"}]},
        }
        self.http.post("/api/v1/nodes", json=node).raise_for_status()

    def _await_service_account(self, namespace):
        self._await(
            lambda: self.http.get(f"/api/v1/namespaces/{namespace}/serviceaccounts/default").is_success
        )

    def _await(self, is_ready):
        def look():
            for program, process in self._processes.items():
                assert process.poll() is None, (self.folder / f"{program}.log").read_text()[-4000:]
            return is_ready()

        eventually(look, pause=0.1)

    @property
    def _environment(self):
        own = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "KUBECONFIG": str(self.kubeconfig)}
        return own | {"GOGC": "400", "GOMAXPROCS": "1"}  # Less time goes to collecting and to idle threads.

    def _spawn(self, program, *flags):
        with (self.folder / f"{program}.log").open("ab") as log:
            self._processes[program] = subprocess.Popen(
                [BIN / program, *flags, *self._flags.get(program, ())],
                cwd=self.folder,
                env=self._environment,
                stdout=log,
                stderr=log,
            )

    def _kill(self, program):
        process = self._processes.pop(program)
        process.kill()
        process.wait(60)

    def _run(self, program, words, stdin):
        command = [str(word) for word in (BIN / program, *words)]
        done = subprocess.run(
            command, input=stdin or "", env=self._environment, capture_output=True, text=True, timeout=300
        )
        if done.returncode:
            raise CommandError(f"{program} {' '.join(command[1:])}\n{done.stderr}")
        return done.stdout
