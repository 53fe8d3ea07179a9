"""Runs jobs through a storm of faults, and reports whatever was lost. The benchmark uses it too."""

import json
import os
import random
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

import tunery
from tests.live_server import is_alive
from tests.service.web import Site
from tests.services import eventually
from tests.toy_data import TEXT, records
from tunery.specs.service.attempts import RESULT_FILE
from tunery.specs.service.jobs import ENDED
from tunery.storage.files import sha256_of

KILLS = ("server", "worker", "trainer")
FLAGS = (
    "--max-retries",
    100,
    "--min-free-disk",
    0.001,
    "--allow-address",
    "127.0.0.1",
    "--lease-seconds",
    20,
)
# With dropout, an evaluation now and then, and a best model that is seldom the last.
SPEC = {"train.max_steps": 240, "train.batch_size": 8, "train.checkpoint_every": 20, "train.eval_every": 70}
_SEEDS = 2


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    jobs: int = 0
    attempts: int = 0
    resumes: int = 0
    problems: list = field(default_factory=list)


@contextmanager
def small_disk(folder, megabytes=300):
    """Gives None where this user may not mount one."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    try:
        subprocess.run(mount, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        yield None
        return
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Storm:
    """`services` has what can be stopped, by the name of its fault. Only a `small_disk` is ever filled."""

    def __init__(self, server, model, seed, services=None, disk=None):
        self.server, self.model, self.services, self.disk = server, model, services or {}, disk
        self.random, self.client, self.outcome = random.Random(seed), server.client(), Outcome()
        self.dataset = self.client.datasets.upload(records(TEXT, 96)).id
        self.spec = SPEC | {"model": self.client.models.upload(model).id}
        self.jobs, self.is_over = {}, threading.Event()

    def run(self, faults, jobs_at_once=2):
        expected = [self._unbroken_weights(seed) for seed in range(_SEEDS)]
        assert len(set(expected)) == _SEEDS, "equal weights would prove nothing"
        with Site() as site:
            site.pages["/"] = 204, {}, b""
            self.client.webhooks.add(f"{site.url}/")
            feeder = threading.Thread(target=self._keep_busy, args=[jobs_at_once])
            feeder.start()
            try:
                for fault in faults:
                    self._strike(fault)
            finally:
                self.is_over.set()
                feeder.join()
            self._judge(expected, site)
        return self.outcome

    def _unbroken_weights(self, seed):
        out = self.server.folder / f"unbroken-{seed}"
        tunery.train(records(TEXT, 96), str(self.model), out=out, spec=SPEC | {"seed": seed, "device": "cpu"})
        return sha256_of(out / "model.safetensors")

    def _submit(self, seed):
        return self.client.jobs.create("train", self.dataset, spec=self.spec | {"seed": seed}).id

    def _keep_busy(self, jobs_at_once):
        """Jobs are submitted in the midst of the faults too."""
        waiting = []
        while not self.is_over.wait(0.3):
            with suppress(tunery.TuneryError):  # With a full disk, a job may be refused.
                waiting = [job for job in waiting if self.client.jobs.get(job).status not in ENDED]
                if len(waiting) < jobs_at_once:
                    waiting.append(job := self._submit(seed := len(self.jobs) % _SEEDS))
                    self.jobs[job] = seed

    def _strike(self, fault):
        # Starting may take most of an attempt's time, so two faults in three wait for training.
        if self.random.random() < 2 / 3:
            eventually(
                lambda: any(
                    job.progress.stage == "Training" for job in self.client.jobs.list(status="running")
                ),
                300,
            )
        time.sleep(self.random.uniform(0, 2.5))
        if fault == "server":
            self.server.kill()
            time.sleep(self.random.uniform(0, 2))
            self.server.start()
        elif fault in ("worker", "trainer"):
            eventually(lambda: self._kill(fault), 300)
        elif fault == "disk":
            self._fill_disk(self.random.uniform(3, 6))
        else:
            self.services[fault].stop()
            time.sleep(self.random.uniform(3, 6))
            self.services[fault].start()
        self.outcome.faults[fault] += 1

    def _kill(self, which):
        with suppress(psutil.Error, IndexError):
            worker = self.random.choice(sorted(self.server.workers(), key=lambda one: one.pid))
            trainer = worker.children()[0]
            if Path(trainer.cwd(), RESULT_FILE).exists():  # Its work is done, so the kill might cost nothing.
                return False
            (worker if which == "worker" else trainer).kill()
            eventually(lambda: not is_alive(trainer), 60)
            return True
        return False

    def _fill_disk(self, seconds):
        deadline = time.monotonic() + seconds
        with (self.disk / "filler").open("wb", buffering=0) as filler:
            while time.monotonic() < deadline:
                try:
                    filler.write(bytes(1 << 20))
                except OSError:
                    time.sleep(0.005)
        os.remove(filler.name)  # noqa: PTH107

    def _weights(self, job):
        return next(
            (file.sha256 for file in self.client.jobs.files(job) if file.path == "model.safetensors"), None
        )

    def _judge(self, expected, site):
        jobs, outcome = self.client.jobs, self.outcome
        for name, seed in self.jobs.items():
            job, events = jobs.wait(name, timeout=600), list(jobs.events(name))
            outcome.jobs, outcome.attempts = outcome.jobs + 1, outcome.attempts + job.attempts
            outcome.resumes += sum((event.message or "").startswith("Resuming from") for event in events)
            if job.status != "succeeded":
                outcome.problems.append(f"{name} {job.status}: {job.error}")
            elif sum(event.status == "succeeded" for event in events) != 1:
                outcome.problems.append(f"{name} was published twice")
            elif self._weights(name) != expected[seed]:
                outcome.problems.append(f"{name} has other weights than an unbroken run")
            else:
                folder = jobs.download(name, self.server.folder / "downloads", overwrite=True)
                steps = [
                    event["step"]
                    for event in map(json.loads, (folder / "events.jsonl").open())
                    if event["kind"] == "step"
                ]
                if steps != list(range(1, len(steps) + 1)):
                    outcome.problems.append(f"{name} lost or repeated steps in its history")
        if extra := {job.id for job in jobs.list()} - self.jobs.keys():
            outcome.problems.append(f"nobody asked for {extra}")

        def messages():
            return {call.headers["webhook-id"]: json.loads(call.body)["data"]["id"] for call in site.calls}

        eventually(lambda: set(messages().values()) >= self.jobs.keys(), 300)
        if len(messages()) != len(self.jobs):
            outcome.problems.append("a job's end was announced twice")
        eventually(lambda: not any((self.server.home / "attempts").iterdir()))
