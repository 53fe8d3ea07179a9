"""What only a cluster does, with the pods' real commands."""

import base64
import json
import re
import time

import httpx
import numpy as np
import pytest
import tritonclient.http as triton

import tunery
from tests.base_install.brake import held_at
from tests.kubernetes.using import ROWS, STEPS, key_of, reach, reasons_of, steps_of, submit
from tests.runs import QUICK, largest_difference, weights_in
from tests.services import eventually


@pytest.fixture
def client(kubernetes):
    yield kubernetes.client
    eventually(lambda: not kubernetes.leftovers(), 30, pause=0.2)


def test_a_deleted_pod_saves_its_step_and_the_job_goes_on_from_there(kubernetes, client, train, tmp_path):
    installation = kubernetes.installation
    with held_at(10, kubernetes.brakes):
        reach(client, job := submit(client, STEPS), step=10)
        (pod,), (secret,) = installation.made("pods", job=job), installation.made("secrets", job=job)
        token = base64.b64decode(secret["data"]["token"]).decode()
        assert token not in json.dumps([pod, *installation.made("jobs", job=job)])
        installation.delete("pods", pod["metadata"]["name"])
        eventually(lambda: client.jobs.get(job).attempts == 2)
    refusal = httpx.get(
        f"{client.url}/api/v1/attempt", headers={"Authorization": f"Bearer {token}"}, trust_env=False
    )
    client.jobs.result(job)
    assert (refusal.status_code, reasons_of(client, job)) == (410, ["Its pod was deleted."])
    assert steps_of(client, job) == list(range(1, 31))
    weights = weights_in(client.jobs.download(job, tmp_path / "model"))
    assert largest_difference(weights, train(spec=STEPS).weights) == 0


def test_two_nodes_train_as_one_process_does_though_one_is_evicted(
    kubernetes, client, train, tiny_model, tmp_path
):
    still = tiny_model("bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    model, installation = client.models.upload(still).id, kubernetes.installation
    with held_at(10, kubernetes.brakes):
        job = submit(client, STEPS | {"model": model, "parallel.nodes": 2})
        reach(client, job, step=10)
        (found,), (service,) = installation.made("jobs", job=job), installation.made("services", job=job)
        assert (found["spec"]["completionMode"], service["spec"]["clusterIP"]) == ("Indexed", "None")
        second = next(
            pod for pod in installation.made("pods", job=job) if pod["spec"]["hostname"].endswith("-1")
        )
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": second["metadata"]["name"]},
        }
        path = f"{installation.path('pods')}/{second['metadata']['name']}/eviction"
        installation.cluster.http.post(path, json=eviction).raise_for_status()
        eventually(lambda: kubernetes.kubelet.pods[second["metadata"]["uid"]].was_told_to_stop)
        time.sleep(1)  # The signal is for the ranks' supervisor, and so does not lift their brake.
    assert client.jobs.result(job)["processes"] == 2
    assert reasons_of(client, job) == ["Its pod was evicted, as happens when a node is drained."]
    assert steps_of(client, job) == list(range(1, 31))
    weights = weights_in(client.jobs.download(job, tmp_path / "model"))
    assert largest_difference(weights, train(spec=STEPS, model=still).weights) < 1e-3


def test_triton_serves_an_export_to_its_own_client_and_comes_back_after_a_crash(kubernetes, client, tmp_path):
    trained = submit(client, QUICK)
    exported = client.jobs.create(
        "export", parent=trained, spec={"format": "triton", "triton.backend": "python"}
    ).id
    client.jobs.result(exported)
    with pytest.raises(tunery.InputError, match="Triton serves what `tunery export --format triton`"):
        client.deployments.create("router", trained, runtime="triton")
    client.deployments.wait(client.deployments.create("router", exported, runtime="triton").id, timeout=120)
    (pod,) = kubernetes.kubelet.running(kind="replica")
    pod.kill("OOMKilled")
    eventually(lambda: client.deployments.get("router").restarts == 1, pause=0.2)
    client.deployments.wait("router", timeout=120)
    assert any("ran out of memory" in line.text for line in client.deployments.logs("router"))

    text = triton.InferInput("text", [len(ROWS), 1], "BYTES")
    text.set_data_from_numpy(np.array([[row["text"]] for row in ROWS], object))
    with triton.InferenceServerClient(client.url.removeprefix("http://")) as http:
        scores = http.infer("router", [text], headers=key_of(client)).as_numpy("score")
        assert http.get_server_metadata(headers=key_of(client))["name"] == "tunery"
    expected = tunery.predict(client.jobs.download(trained, tmp_path / "model"), ROWS).predictions
    assert scores.ravel().tolist() == pytest.approx([one["score"] for one in expected], abs=1e-4)
    directly = httpx.get(f"http://{pod.address}:8000/v2/models/router/config", trust_env=False)
    assert directly.status_code == 403
    client.deployments.delete("router")


def test_a_preset_that_serves_across_nodes_gives_each_rank_its_world_and_rendezvous(kubernetes, client):
    made = client.deployments.wait(client.deployments.create("wide", "wide-llama").id, timeout=120)
    (found,), ranks = kubernetes.installation.made("statefulsets"), kubernetes.kubelet.running(kind="replica")
    assert (found["spec"]["replicas"], [one.gpus for one in made.running]) == (2, [8])
    assert {pod.manifest["spec"]["nodeName"] for pod in ranks} == {"node-1", "node-2"}
    eventually(lambda: all('"serve"' in pod.output for pod in ranks))
    assert sorted(re.findall(r"rank (\d) of 8", "".join(pod.output for pod in ranks))) == list("01234567")
    name = found["metadata"]["name"]
    leader = f"{name}-0.{name}.{kubernetes.installation.namespace}.svc"
    for pod in ranks:
        words, rank = json.loads(pod.output.splitlines()[-1]), pod.name[-1]
        wanted = {"nnodes": "2", "node-rank": rank, "master-addr": leader, "tensor-parallel-size": "4"}
        assert {flag: words[words.index(f"--{flag}") + 1] for flag in wanted} == wanted
        assert ("--headless" in words) == (rank == "1")
    body = {"model": "wide", "messages": []}
    answer = httpx.post(
        f"{client.url}/v1/chat/completions", json=body, headers=key_of(client), trust_env=False
    )
    assert answer.json()["words"][:4] == ["serve", "/models/llama", "--served-model-name", "wide"]
    client.deployments.delete("wide")
