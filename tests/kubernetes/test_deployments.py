"""Deployments in the real control plane. The tests report what a kubelet would."""

import json
import time
from unittest.mock import Mock

import pytest

from tests.service.bench import Tenant
from tests.service.test_deployments import register
from tunery.control.accounts.callers import operator
from tunery.control.deployments import on_demand, routing
from tunery.control.openai import models

CRASH = {"terminated": {"exitCode": 2, "message": "Loading\nError: model.onnx is damaged."}}


def deploy(tenant, **fields):
    if "model" not in fields:
        register(tenant)
    return tenant.post("/deployments", {"name": "router", "model": "router"} | fields)


def state_of(tenant):
    return tenant.get("/deployments/router")


def change(tenant, **fields):
    return tenant.call("PATCH", "/deployments/router", fields)


def become(tenant, **wanted):
    return tenant.bench.until(lambda: wanted.items() <= (found := state_of(tenant)).items() and found)


def make_ready(tenant, count, **labels):
    for pod in (pods := tenant.bench.pods(count, kind="replica", **labels)):
        tenant.bench.make_ready(pod)
    return pods


def crash(bench, pod, restarts=0):
    waiting, container = (
        {"waiting": {"reason": "CrashLoopBackOff"}},
        {"restartCount": restarts, "lastState": CRASH},
    )
    bench.report(
        pod, "Running", waiting, container=container, conditions=[{"type": "Ready", "status": "False"}]
    )


def sizes(tenant):
    found = tenant.bench.installation.made("deployments")
    return {int(one["metadata"]["labels"]["tunery.dev/revision"]): one["spec"]["replicas"] for one in found}


def test_a_tuned_model_is_loaded_on_demand_and_goes_when_it_is_idle(acme, bench, installation):
    register(acme)
    name = acme.get("/v1/fine_tuning/jobs")["data"][0]["fine_tuned_model"]
    models.load(bench.state, operator(org_id := acme.get("/org")["id"]), name, bench.backend.capacity())
    (pod,) = make_ready(acme, 1)
    assert f"{name}=" in json.dumps(pod["spec"]["containers"])
    bench.until(lambda: acme.get(f"/deployments/{name}")["status"] == "ready")
    assert len(routing.targets(bench.state, "any", org_id, name)) == 1
    bench.sql("UPDATE deployments SET used_at = 1")
    on_demand.unload_idle(bench.state)
    bench.until(lambda: not installation.made("deployments"))


def test_it_is_a_deployment_and_a_service_whose_pods_fetch_only_their_model(acme, bench, installation):
    deploy(acme, replicas=2, ready_timeout_seconds=100)
    first, second = bench.pods(2, kind="replica")
    (service,), (main,) = installation.made("services"), first["spec"]["containers"]
    assert service["spec"]["selector"].items() <= first["metadata"]["labels"].items()
    assert main["startupProbe"]["periodSeconds"] * main["startupProbe"]["failureThreshold"] == 100
    assert {main[probe]["httpGet"]["path"] for probe in ("readinessProbe", "livenessProbe")} == {
        "/v2/health/ready"
    }
    assert "token" not in [mount["name"] for mount in main["volumeMounts"]]
    replica = bench.worker_in(first)
    files = replica.get("/replica")["files"]
    assert replica.send("GET", f"/replica/blobs/{files[0]['blob']}").is_success
    ((data,),) = bench.sql("SELECT blob_id FROM files WHERE owner = :id", id=acme.dataset)
    assert replica.refusal("GET", f"/replica/blobs/{data}")[0] == 404

    bench.make_ready(first)
    become(acme, status="updating", ready_replicas=1)
    bench.make_ready(second)
    become(acme, status="ready")
    targets = routing.targets(bench.state, "another server's", acme.get("/org")["id"], "router")
    assert [one.url for one in targets] == ["http://127.0.0.1:8000"] * 2
    assert not any(secret in json.dumps(first) for secret in (targets[0].key, replica.key))
    commits = bench.state.database.commits.total()
    for _ in range(3):
        bench.supervisor.run_once()
    assert bench.state.database.commits.total() <= commits + 1

    acme.call("DELETE", "/deployments/router")
    bench.pods(0)
    bench.until(lambda: not installation.leftovers() and not bench.sql("SELECT id FROM replicas"))
    assert replica.refusal("GET", "/replica")[0] == 401


def test_replicas_keep_apart_even_where_their_pool_prefers_one_node(make_cluster_bench):
    first = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1"]}]}
    liked = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": first}]}
    bench = make_cluster_bench(pools=[{"name": "cpu", "affinity": {"nodeAffinity": liked}}])
    deploy(bench.org("acme"), replicas=2)
    pods = bench.pods(2, kind="replica")
    assert {pod["spec"]["nodeName"] for pod in pods} == {"node-1", "node-2"}
    assert pods[0]["spec"]["affinity"]["nodeAffinity"] == liked


def test_an_old_replica_leaves_only_when_a_new_one_answers_and_a_bad_revision_is_given_up(acme, bench):
    deploy(acme, replicas=2)
    make_ready(acme, 2)
    become(acme, status="ready")
    change(acme, ready_timeout_seconds=200)
    (bad,) = bench.pods(revision=2)
    bench.until(lambda: len(state_of(acme)["running"]) == 3)
    assert sizes(acme) == {1: 2, 2: 1}
    crash(bench, bad)
    failed = become(acme, revision=1, status="ready")
    assert failed["error"] == "Revision 2 failed, so revision 1 goes on. model.onnx is damaged."
    bench.until(lambda: sizes(acme) == {1: 2})

    change(acme, ready_timeout_seconds=300)
    make_ready(acme, 1, revision=3)
    bench.until(lambda: sizes(acme) == {1: 1, 3: 2})
    make_ready(acme, 2, revision=3)
    bench.until(lambda: sizes(acme) == {3: 2})
    assert become(acme, status="ready", ready_replicas=2)["restarts"] == 0


def test_a_pod_that_its_node_turns_away_is_replaced_and_fails_no_revision(acme, bench, installation):
    def pending():
        found = installation.made("pods", kind="replica")
        return [pod for pod in found if pod["status"]["phase"] == "Pending" and "nodeName" in pod["spec"]]

    deploy(acme)
    for _ in range(3):
        (pod,) = bench.until(pending, 10)
        bench.until(lambda pod=pod: pod["metadata"]["uid"][:8] in json.dumps(state_of(acme)["running"]), 10)
        assert state_of(acme)["waiting_for"] is None
        bench.report(pod, "Failed", reason="UnexpectedAdmissionError", message="No healthy devices.")
    become(acme, waiting_for="Nodes keep turning its pods away. Kubernetes says: No healthy devices.")
    bench.make_ready(*bench.until(pending))
    become(acme, status="ready", error=None, restarts=0)


def test_crashes_are_counted_and_an_eviction_is_told(acme, bench, installation):
    deploy(acme)
    (pod,) = make_ready(acme, 1)
    become(acme, status="ready")
    for restarts in range(3):
        crash(bench, pod, restarts)
        become(acme, restarts=restarts + 1)
    assert become(acme, status="failed")["error"].endswith("3 times in a row. model.onnx is damaged.")
    bench.report(pod, "Running", {"running": {}}, container={"restartCount": 3, "lastState": CRASH})
    bench.until(lambda: state_of(acme)["running"])
    ready = [{"type": "Ready", "status": "True"}]
    bench.report(pod, "Running", {"running": {}}, container={"restartCount": 3}, conditions=ready)
    become(acme, status="ready", error=None, restarts=3)

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
    installation.cluster.http.post(
        f"{installation.path('pods')}/{pod['metadata']['name']}/eviction", json=eviction
    )
    become(acme, status="starting", restarts=3)
    assert "when a node is drained" in json.dumps(acme.get("/deployments/router/logs"))


def test_the_autoscaler_decides_between_the_bounds_and_an_update_keeps_its_number(bench, installation):
    acme = bench.org("acme", replicas=5)
    deploy(acme, max_replicas=4)
    assert acme.refusal("POST", "/deployments", {"name": "more", "model": "router", "replicas": 2})[0] == 429
    assert "below the 5 replicas" in acme.refusal("PATCH", "/deployments/router", {"replicas": 5})[1]
    (scaler,) = bench.until(lambda: installation.made("horizontalpodautoscalers"))
    assert (scaler["spec"]["minReplicas"], scaler["spec"]["maxReplicas"]) == (1, 4)
    installation.patch("deployments", scaler["spec"]["scaleTargetRef"]["name"], spec={"replicas": 3})
    make_ready(acme, 3)
    become(acme, status="ready", ready_replicas=3)

    change(acme, ready_timeout_seconds=200)
    for count in (1, 2, 3):
        bench.until(lambda count=count: sizes(acme) == {1: 4 - count, 2: count})
        assert not installation.made("horizontalpodautoscalers")
        make_ready(acme, count, revision=2)
    bench.until(lambda: sizes(acme) == {2: 3} and installation.made("horizontalpodautoscalers", revision=2))
    change(acme, max_replicas=0)
    bench.until(lambda: sizes(acme) == {2: 1} and not installation.made("horizontalpodautoscalers"))


def test_an_autoscaler_follows_the_operators_metrics(make_cluster_bench, installation):
    deploy((bench := make_cluster_bench()).org("acme"), max_replicas=2)
    bench.until(lambda: installation.made("horizontalpodautoscalers"))
    bench.site.close()
    target = {"type": "AverageValue", "averageValue": "5"}
    metrics = [{"type": "Pods", "pods": {"metric": {"name": "waiting"}, "target": target}}]
    make_cluster_bench(autoscaling_metrics=metrics).until(
        lambda: installation.made("horizontalpodautoscalers")[0]["spec"]["metrics"] == metrics, 10
    )


def test_replicas_and_jobs_share_the_quota_of_gpus(bench):
    acme = bench.org("acme", gpus=2)
    deploy(acme, model="smollm2-135m", replicas=3)
    make_ready(acme, 2)
    become(acme, ready_replicas=2, waiting_for="The organisation's quota is 2 GPUs.")
    job = acme.submit()
    bench.until(lambda: acme.job(job)["waiting_for"] == "The organisation's quota is 2 GPUs.")
    change(acme, replicas=1)
    bench.pods(job=job)

    bench.sql("UPDATE orgs SET quotas = '{}'")
    change(acme, replicas=8, ready_timeout_seconds=1)
    failed = bench.until(lambda: make_all_ready(acme) or state_of(acme)["error"])
    assert "A replica has waited for 1 s. No node has room for it just now" in failed


def make_all_ready(tenant):
    for pod in tenant.bench.installation.made("pods", kind="replica"):
        if "deletionTimestamp" in pod["metadata"]:
            tenant.bench.installation.cluster.http.delete(
                tenant.bench._path(pod), params={"gracePeriodSeconds": 0}
            )
        elif "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
            tenant.bench.make_ready(pod)


def test_a_large_preset_is_spread_over_the_pools_nodes_with_a_set_for_each_replica(
    make_cluster_bench, installation
):
    bench = make_cluster_bench(
        pools=[{"name": "small", "gpus_per_node": 1}, {"name": "large", "gpus_per_node": 8}]
    )
    deploy(acme := bench.org("acme"), model="llama-3.1-405b", replicas=2)
    pods = bench.pods(4, placed=False)
    assert [one["spec"]["replicas"] for one in installation.made("statefulsets")] == [2, 2]
    (main,), leader = pods[3]["spec"]["containers"], pods[2]["spec"]
    variables = {one["name"]: one.get("value") for one in main["env"]}
    meeting = f"{leader['hostname']}.{leader['subdomain']}.{installation.namespace}.svc"
    wanted = {"WORLD_SIZE": "16", "PET_NNODES": "2", "PET_NPROC_PER_NODE": "8", "PET_RDZV_BACKEND": "c10d"}
    assert (
        wanted | {"MASTER_ADDR": meeting, "PET_RDZV_ENDPOINT": f"{meeting}:29500"}
    ).items() <= variables.items()
    assert (main["image"], main["resources"]["limits"]["nvidia.com/gpu"]) == (
        bench.config.runtimes["vllm"],
        "8",
    )
    bench.until(lambda: "No node is large enough" in (state_of(acme)["waiting_for"] or ""))
    assert "not scaled by load" in acme.refusal("PATCH", "/deployments/router", {"max_replicas": 3})[1]
    change(acme, replicas=1)
    bench.until(lambda: len(installation.made("statefulsets")) == len(installation.made("secrets")) == 1)


def test_every_rank_is_as_well_as_the_first_and_one_that_never_ends_is_told(
    make_cluster_bench, installation, tmp_path, monkeypatch
):
    wide = {"repository": "llama-3.1-8b", "runtime": {"world_size": 8}}
    (file := tmp_path / "own.json").write_text(json.dumps({"presets": {"wide": wide}}))
    monkeypatch.setenv("TUNERY_PRESETS", str(file))
    bench = make_cluster_bench()
    deploy(acme := bench.org("acme"), model="wide")
    _, follower = make_ready(acme, 2)
    become(acme, status="ready")
    with monkeypatch.context() as probing:
        probing.setattr("os.environ", {"NODE_RANK": "1", "MASTER_ADDR": "first"})
        probing.setattr("urllib.request.build_opener", opener := Mock())
        exec(follower["spec"]["containers"][0]["livenessProbe"]["exec"]["command"][-1], {})
    opener().open.assert_called_once_with("http://first:8000/health")

    installation.delete("pods", name := follower["metadata"]["name"])
    become(acme, status="starting", waiting_for=None)
    monkeypatch.setattr("tunery.backends.kubernetes.pods.time", Mock(time=lambda: time.time() + 200))
    bench.until(lambda: f"{name} does not end" in (state_of(acme)["waiting_for"] or ""), 10)


@pytest.mark.parametrize(
    ("changes", "fields", "words"),
    [
        (
            {"runtimes": {}},
            {"model": "llama-3.3-70b"},
            "the runtime vllm, for which the cluster has no image",
        ),
        ({"pools": [{"name": "cpu"}]}, {"model": "llama-3.1-405b"}, "pools have no GPU"),
        (
            {},
            {"model": "smollm2-135m", "runtime": "vllm", "device": "cpu"},
            "vLLM serves a model that writes, on GPUs",
        ),
        ({}, {"model": "smollm2-135m", "pool": "absent"}, "There is no pool absent"),
    ],
)
def test_what_the_cluster_could_never_serve_is_refused(make_cluster_bench, changes, fields, words):
    acme = make_cluster_bench(**changes).org("acme")
    assert words in acme.refusal("POST", "/deployments", {"name": "router"} | fields)[1]
    assert acme.get("/deployments")["data"] == []


def test_replicas_outlive_their_server_and_follow_an_upgrade(make_cluster_bench, installation):
    deploy(acme := (bench := make_cluster_bench()).org("acme"))
    make_ready(acme, 1)
    before = become(acme, status="ready")
    bench.site.close()

    acme = Tenant(bench := make_cluster_bench(image="tunery:next"), acme.key)
    bench.supervisor.run_once()  # before its watches have told it anything
    assert state_of(acme) == before
    images = {pod["spec"]["containers"][0]["image"] for pod in make_ready(acme, 2)}
    (left,) = bench.pods(kind="replica")
    assert (len(images), left["spec"]["containers"][0]["image"]) == (2, "tunery:next")
    assert become(acme, status="ready", ready_replicas=1)["restarts"] == 0

    (deleted,) = installation.made("deployments")
    installation.delete("deployments", deleted["metadata"]["name"])

    def owners():
        return [one["metadata"]["ownerReferences"][0]["uid"] for one in installation.made("secrets")]

    bench.until(lambda: owners() not in ([], [deleted["metadata"]["uid"]]) and sizes(acme) == {1: 1})


def upgraded_on_a_full_pool(make_cluster_bench, replicas):
    pools = [{"name": "one", "cores": 24 // replicas, "node_selector": {"kubernetes.io/hostname": "node-1"}}]
    deploy(acme := make_cluster_bench(pools=pools).org("acme"), model="smollm2-135m", replicas=replicas)
    make_ready(acme, replicas)
    become(acme, status="ready")
    acme.bench.site.close()
    return Tenant(make_cluster_bench(pools=pools, image="tunery:next"), acme.key)


def test_an_upgrade_on_a_full_pool_does_with_one_replica_fewer(make_cluster_bench, installation):
    acme, answering = upgraded_on_a_full_pool(make_cluster_bench, 2), set()

    def is_upgraded():
        make_all_ready(acme)
        answering.add(state_of(acme)["ready_replicas"])
        return [pod["spec"]["containers"][0]["image"] for pod in installation.made("pods")] == [
            "tunery:next"
        ] * 2

    acme.bench.until(is_upgraded)
    acme.bench.until(lambda: is_upgraded() and state_of(acme)["status"] == "ready")
    acme.bench.until(
        lambda: installation.made("deployments")[0]["spec"]["strategy"]["rollingUpdate"]["maxSurge"]
    )
    assert 0 not in answering


def test_an_only_replica_stays_and_says_that_its_upgrade_waits(make_cluster_bench):
    acme = upgraded_on_a_full_pool(make_cluster_bench, 1)
    words = "An upgrade or a further replica waits. No node has room"
    acme.bench.until(lambda: words in (state_of(acme)["waiting_for"] or ""), 10)
    assert state_of(acme)["status"] == "ready"
    assert json.dumps(acme.get("/deployments/router/logs")).count("An upgrade or") == 1
