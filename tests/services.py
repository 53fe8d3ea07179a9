"""Real servers on loopback, which can be stopped and started again. `.ci/install-services` installs them."""

import base64
import hmac
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from email.utils import formatdate
from pathlib import Path

import httpx
import obstore

ROOT = Path(os.environ.get("TUNERY_SERVICES", "/var/tmp/tunery-services"))


def _own_ports():
    """Each test worker goes round a band of its own, so a port is not given again while its server is down.

    The bands lie above the ports that servers keep for themselves (MinIO refuses 13333, and Ray's workers
    take up to 19999), and below those that the system gives to clients.
    """
    first = 20_000 + _BAND * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % _BANDS)
    return (first + turn % _BAND for turn in itertools.count(secrets.randbelow(_BAND)))


_BAND, _BANDS = 750, 16
_PORTS = _own_ports()


def free_port():
    while True:
        try:
            with socket.create_server(("127.0.0.1", next(_PORTS))) as probe:
                return probe.getsockname()[1]
        except OSError:
            continue


def eventually(look, seconds=120, pause=0.05):
    """Gives the first true answer."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"still {found!r} after {seconds} s"
        time.sleep(pause)
    return found


def status_of(url):
    try:
        return httpx.get(url, trust_env=False, verify=False, timeout=10).status_code
    except httpx.TransportError:
        return None


class _Service:
    program, ending, user = None, signal.SIGTERM, None

    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="tunery-service-")), free_port()
        self.url, self.secret, self.process = f"http://127.0.0.1:{self.port}", secrets.token_hex(16), None

    @classmethod
    def is_installed(cls):
        return (ROOT / cls.program).exists()

    def __enter__(self):
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        arguments, variables = self.command()
        with (self.folder / "log").open("ab") as log:
            environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), **variables}
            self.process = subprocess.Popen(
                [ROOT / self.program, *map(str, arguments)],
                cwd=self.folder,
                env=environment,
                stdout=log,
                stderr=log,
                user=self.user,
            )
        eventually(lambda: self.process.poll() is not None or self.is_ready(), pause=0.2)
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        self.process.send_signal(self.ending)
        self.process.wait(60)


class Postgres(_Service):
    program, ending = "postgres/bin/postgres", signal.SIGQUIT  # as in a crash
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None

    def prepare(self):
        (self.folder / "password").write_text(self.secret)
        if self.user:
            shutil.chown(self.folder, self.user)
        words = "-D data -U tunery --pwfile password --auth password --encoding UTF8 --no-locale --no-sync"
        initdb = (ROOT / self.program).with_name("initdb")
        subprocess.run(
            [initdb, *words.split()], cwd=self.folder, user=self.user, check=True, capture_output=True
        )

    def command(self):
        settings = ["--unix_socket_directories=", "--fsync=off"]  # Only a cut of power would need it.
        return ["-D", "data", "-h", "127.0.0.1", "-p", self.port, *settings], {}

    def is_ready(self):
        import psycopg

        try:
            psycopg.connect(self._address("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self, like="template1"):
        import psycopg

        with psycopg.connect(self._address("postgres"), autocommit=True) as connection:
            name = f"test_{secrets.token_hex(6)}"
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {like.rpartition('/')[2]}")
        return self._address(name)

    def _address(self, name):
        return f"postgresql://tunery:{self.secret}@127.0.0.1:{self.port}/{name}"


class Minio(_Service):
    program, ending = "minio/bin/minio", signal.SIGKILL

    def command(self):
        quiet = dict.fromkeys(("MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"), "off")
        login = {"MINIO_ROOT_USER": "tunery", "MINIO_ROOT_PASSWORD": self.secret}
        return ["server", "data", "--address", f"127.0.0.1:{self.port}"], quiet | login

    def is_ready(self):
        return status_of(f"{self.url}/minio/health/cluster") == 200

    @property
    def credential(self):
        return {
            "access_key_id": "tunery",
            "secret_access_key": self.secret,
            "endpoint": self.url,
            "region": "us-east-1",
        }

    @property
    def variables(self):
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL", "AWS_REGION")
        return dict(zip(names, self.credential.values(), strict=True))

    def new_bucket(self):
        """Its address, and the library's own client for it."""
        name = f"bucket-{secrets.token_hex(6)}"
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"tunery:{self.secret}"]
        request = ["-fsS", "--noproxy", "*", "-X", "PUT", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        subprocess.run(["curl", *request, *signed, "--retry", "5", f"{self.url}/{name}"], check=True)
        return f"s3://{name}", obstore.store.S3Store(
            name, client_options={"allow_http": True}, **self.credential
        )


class Azurite(_Service):
    program = "azurite/node_modules/.bin/azurite-blob"

    def command(self):
        words = [
            "--blobHost",
            "127.0.0.1",
            "--blobPort",
            self.port,
            "--disableTelemetry",
            "--skipApiVersionCheck",
        ]
        variables = {
            "AZURITE_ACCOUNTS": f"tunery:{self.credential['account_key']}",
            "APPLICATION_INSIGHTS_NO_STATSBEAT": "true",
        }
        return words, variables

    def is_ready(self):
        return status_of(self.url) is not None

    @property
    def credential(self):
        key = base64.b64encode(self.secret.encode()).decode()
        return {"account_name": "tunery", "account_key": key, "endpoint": f"{self.url}/tunery"}

    @property
    def variables(self):
        text = "AccountName={account_name};AccountKey={account_key};BlobEndpoint={endpoint};"
        return {"AZURE_STORAGE_CONNECTION_STRING": text.format(**self.credential)}

    def new_bucket(self):
        name = f"container-{secrets.token_hex(6)}"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
        lines = [
            "PUT",
            *[""] * 11,
            *map(":".join, headers.items()),
            f"/tunery/tunery/{name}",
            "restype:container",
        ]
        signature = base64.b64encode(
            hmac.digest(self.secret.encode(), "\n".join(lines).encode(), "sha256")
        ).decode()
        headers["Authorization"] = f"SharedKey tunery:{signature}"
        httpx.put(
            f"{self.url}/tunery/{name}?restype=container", headers=headers, trust_env=False
        ).raise_for_status()
        return f"az://{name}", obstore.store.AzureStore(
            name, client_options={"allow_http": True}, **self.credential
        )


class Prometheus(_Service):
    program = "prometheus/usr/bin/prometheus"

    def __init__(self, target):
        super().__init__()
        scraping = f"{{job_name: tunery, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}"
        (self.folder / "prometheus.yml").write_text(f"scrape_configs: [{scraping}]\n")

    def command(self):
        return [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ], {}

    def is_ready(self):
        return status_of(f"{self.url}/-/ready") == 200

    def query(self, expression):
        answer = httpx.get(f"{self.url}/api/v1/query", params={"query": expression}, trust_env=False).json()
        return [float(series["value"][1]) for series in answer["data"]["result"]]


class Triton(_Service):
    """NVIDIA's own build, which has only the Python backend. Its environment lacks tunery and tokenizers."""

    program = "triton/bin/tritonserver"

    def __init__(self, repository):
        super().__init__()
        self._repository = repository

    @staticmethod
    def python_folders():
        """The home and the libraries of its own Python, which need not be the one that runs the tests."""
        asking = "import sys, sysconfig; print(sys.base_prefix); print(sysconfig.get_config_var('LIBDIR'))"
        return subprocess.check_output([ROOT / "triton/bin/python", "-Ic", asking], text=True).splitlines()

    def command(self):
        backends = (ROOT / self.program).resolve().parents[1] / "backends"
        words = ["--allow-grpc=false", "--allow-metrics=false", "--http-address=127.0.0.1"]
        places = ["--backend-directory", backends, "--model-repository", self._repository]
        # The backend embeds Python, and finds its environment through PATH.
        variables = {
            "PATH": f"{ROOT / 'triton/bin'}{os.pathsep}{os.environ['PATH']}",
            "LD_LIBRARY_PATH": self.python_folders()[1],
            "OMP_NUM_THREADS": "1",
        }
        return [*words, *places, "--http-port", self.port], variables

    def is_ready(self):
        return status_of(f"{self.url}/v2/health/ready") == 200


class Ollama(_Service):
    program = "ollama/bin/ollama"

    def command(self):
        return ["serve"], {"OLLAMA_HOST": self.url, "OLLAMA_NO_CLOUD": "1"}

    def is_ready(self):
        return status_of(self.url) == 200

    def create(self, name, modelfile):
        command = [ROOT / self.program, "create", name, "-f", modelfile]
        subprocess.run(
            command, env=self.command()[1] | {"HOME": self.folder}, check=True, capture_output=True
        )

    def chat(self, **request):
        return httpx.post(
            f"{self.url}/api/chat", json=request | {"stream": False}, timeout=120, trust_env=False
        ).json()
