"""What the live tests do as a user."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from tests.runs import QUICK
from tests.services import eventually
from tests.toy_data import TEXT, records

ROWS = [{"text": row["text"]} for row in records(TEXT, 6)]
STEPS = QUICK | {"train.max_steps": 30, "eval.holdout": 0, "train.fit_head_first": False}


def submit(client, spec, action="train", **options):
    dataset = client.datasets.upload(records(TEXT), reuse=True).id
    return client.jobs.create(action, dataset, spec={"model": "tiny-bert"} | spec, **options).id


def reach(client, job, **progress):
    def look():
        state = client.jobs.get(job)
        assert state.status not in ("failed", "succeeded"), state
        return all((getattr(state.progress, name) or 0) >= least for name, least in progress.items())

    eventually(look, pause=0.2)


def steps_of(client, job):
    return [event.step for event in client.jobs.events(job) if event.kind == "step"]


def reasons_of(client, job):
    return [event.message for event in client.jobs.events(job) if event.kind == "status" and event.message]


def key_of(client):
    return {"Authorization": f"Bearer {client.keys.create(role='viewer').api_key}"}


@contextmanager
def asked_all_the_while(client, name):
    """Gives the answers. Nothing is retried, and any failure is raised at the end."""
    answers, is_over = [], threading.Event()

    def ask():
        with httpx.Client(headers=key_of(client), trust_env=False, timeout=60) as http:
            while not is_over.wait(0.05):
                answer = http.post(f"{client.url}/models/{name}/predict", json={"inputs": ROWS})
                assert answer.status_code == 200, answer.text
                answers.append(answer.json()["predictions"])

    with ThreadPoolExecutor() as pool:
        asker = pool.submit(ask)
        try:
            yield answers
        finally:
            is_over.set()
        asker.result()
