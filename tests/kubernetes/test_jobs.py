"""Jobs in the real control plane. The tests report what a kubelet would, and play the workers."""

import json
import time
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
from lightkube.utils.quantity import parse_quantity

from tests.kubernetes.bench import ago
from tests.kubernetes.container import now
from tests.service.bench import GB, Tenant
from tests.services import eventually
from tunery.backends.kubernetes import api
from tunery.backends.kubernetes.pods import hold_up
from tunery.control.leadership import Leadership

ON_CPU = {"device": "cpu"}


def requests_of(pod):
    asked = pod["spec"]["containers"][0]["resources"]["requests"]
    return {name: float(parse_quantity(amount)) for name, amount in asked.items()}


def waits(tenant, job, words):
    tenant.bench.until(lambda: words in (tenant.job(job)["waiting_for"] or ""))
    return tenant.job(job)["waiting_for"]


def log_of(tenant, job):
    return tenant.send("GET", f"/jobs/{job}/logs").text


def running(tenant, **fields):
    job = tenant.submit(**fields)
    (pod,) = tenant.bench.pods(job=job)
    tenant.bench.start(pod)
    (worker := tenant.bench.worker_in(pod)).tell({"kind": "stage", "message": "Training"})
    tenant.bench.until(lambda: tenant.job(job)["waiting_for"] is None)
    return job, pod, worker


def next_pod(tenant, job):
    tenant.bench.until(lambda: tenant.job(job)["attempts"] == 2)
    ((attempt,),) = tenant.bench.sql("SELECT id FROM attempts WHERE job_id = :job AND number = 2", job=job)
    return tenant.bench.pods(id=attempt, placed=False)[0]


def test_a_pod_is_made_as_its_pool_and_its_preset_say(
    make_cluster_bench, installation, tmp_path, monkeypatch
):
    runtime = {
        "image": {"name": "registry.example/bot", "tag": "7", "private": True},
        "command": ["start", "tunery"],
    }
    (file := tmp_path / "own.json").write_text(
        json.dumps({"presets": {"bot": {"repository": "llama-3.1-8b", "runtime": runtime}}})
    )
    monkeypatch.setenv("TUNERY_PRESETS", str(file))
    for path, body in {
        "scheduling.k8s.io/v1/priorityclasses": {"value": 5},
        "node.k8s.io/v1/runtimeclasses": {"handler": "nvidia"},
    }.items():
        installation.cluster.http.post(f"/apis/{path}", json={"metadata": {"name": "own"}, **body})
    toleration = {"key": "nvidia.com/gpu", "operator": "Exists"}
    pool = {"name": "gpu", "gpus_per_node": 4, "cores": 3, "max_memory": 200, "tolerations": [toleration]}
    pool |= {
        "node_selector": {"kubernetes.io/hostname": "node-2"},
        "runtime_class": "own",
        "priority_class": "own",
    }
    acme = make_cluster_bench(
        pools=[{"name": "cpu"}, pool], pull_secrets=["usual"], private_pull_secrets=["private"]
    ).org("acme")
    acme.post("/credentials", {"name": "hub", "kind": "huggingface", "token": "hush-hush"})

    job = acme.submit(spec={"model": "bot", "train.processes": 2})
    (pod,) = acme.bench.pods(job=job)
    spec, (main,), asked = pod["spec"], pod["spec"]["containers"], requests_of(pod)
    assert (spec["nodeName"], spec["runtimeClassName"], spec["priority"]) == ("node-2", "own", 5)
    assert toleration in spec["tolerations"]
    assert (main["image"], main["command"]) == ("registry.example/bot:7", ["start", "tunery"])
    assert spec["imagePullSecrets"] == [{"name": "usual"}, {"name": "private"}]
    assert (asked["nvidia.com/gpu"], asked["cpu"]) == (2, 6)
    assert min(asked["memory"], asked["ephemeral-storage"]) > 2 * 16 * GB  # The weights have 16 GB.
    assert {"medium": "Memory", "sizeLimit": "4Gi"} in [one.get("emptyDir") for one in spec["volumes"]]
    assert not any("projected" in one for one in spec["volumes"])  # It has no key to the cluster.
    worker = acme.bench.worker_in(pod)
    assert worker.assignment["secrets"] == {"HF_TOKEN": "hush-hush"}
    assert worker.assignment["presets"]["presets"]["bot"]["repository"] == "meta-llama/Llama-3.1-8B-Instruct"
    assert not any(secret in json.dumps(pod) for secret in ("hush", worker.key))

    worker.succeed({"model.safetensors": b"weights"})
    (scoring,) = acme.bench.pods(job=acme.submit("evaluate", parent=job))
    (converting,) = acme.bench.pods(job=acme.submit("convert"))
    assert scoring["spec"]["containers"][0]["image"] == "registry.example/bot:7"
    assert converting["spec"]["containers"][0]["image"] == acme.bench.config.image
    assert "nvidia.com/gpu" not in requests_of(converting)
    assert converting["spec"]["imagePullSecrets"] == [{"name": "usual"}]


def test_a_credential_that_comes_while_a_job_waits_finds_a_cache_that_it_can_write(make_cluster_bench):
    acme = (bench := make_cluster_bench(model_cache_claim="models")).org("acme")
    (pod,) = bench.pods(job=acme.submit(), placed=False)
    acme.post("/credentials", {"name": "hub", "kind": "huggingface", "token": "hush-hush"})
    mounts = {one["mountPath"]: one["name"] for one in pod["spec"]["containers"][0]["volumeMounts"]}
    assert f"/scratch/caches/{bench.worker_in(pod).assignment['cache']}" not in mounts
    assert {"name": mounts.get("/scratch/caches"), "emptyDir": {}} in pod["spec"]["volumes"]


def test_what_no_pool_could_run_is_refused_when_it_is_submitted(make_cluster_bench, make_bench, tmp_path):
    pools = [
        {"name": "cpu"},
        {"name": "gpu", "gpus_per_node": 4},
        {"name": "theirs", "organisations": ["other"]},
    ]
    acme, alone = (
        make_cluster_bench(pools=pools).org("acme", gpus=6),
        make_bench(home=tmp_path / "alone").org("acme"),
    )
    assert [pool["name"] for pool in acme.get("/pools")["data"]] == ["cpu", "gpu"]
    for tenant, fields, words in [
        (acme, {"pool": "theirs"}, "There is no pool theirs. Choose from cpu"),
        (acme, {"spec": {"train.processes": 8}}, "at most 4 GPUs on a node"),
        (
            acme,
            {"spec": {"train.processes": 4, "parallel.nodes": 2}},
            "needs 8 GPUs, and the organisation's quota is 6",
        ),
        (acme, {"pool": "cpu", "spec": {"device": "cuda"}}, "The pool cpu has no GPU"),
        (
            acme,
            {"spec": {"parallel.nodes": 2, "parallel.rendezvous": "elsewhere:1"}},
            "The server starts the nodes",
        ),
        (acme, {"action": "automl", "spec": {"parallel.nodes": 2}}, "automl runs on one node"),
        (acme, {"spec": {"model": "llama-3.1-405b"}}, "does not support tuning"),
        (alone, {"pool": "gpu"}, "has no pools"),
        (alone, {"spec": {"parallel.nodes": 2}}, "Leave parallel.nodes unset"),
    ]:
        status, detail = tenant.refusal(
            "POST", "/jobs", {"action": "train", "dataset": tenant.dataset} | fields
        )
        assert (status, words in detail) == (422, True), detail
    assert acme.get("/jobs")["data"] == []
    described = acme.submit("plan", spec={"train.processes": 8, "parallel.nodes": 4, "hardware.memory": 2000})
    assert requests_of(*acme.bench.pods(job=described))["nvidia.com/gpu"] == 1


def test_the_planners_figures_size_the_next_pod(acme, bench):
    job, pod, worker = running(acme, spec=ON_CPU)
    assert worker.reserve(GB)
    assert worker.post("/attempt/reservation", {"memory_bytes": 20 * GB, "disk_bytes": 50 * GB})["stop"]
    asked = requests_of(larger := next_pod(acme, job))
    assert (asked["memory"], asked["ephemeral-storage"]) == pytest.approx((25.4 * GB, 100 * GB), rel=1e-3)
    assert requests_of(pod)["memory"] < 5 * GB
    assert "The plan needs a pod with 25.4 GB of memory and 100 GB of disk." in log_of(acme, job)
    assert bench.worker_in(larger).reserve(20 * GB)


def test_a_job_says_why_it_waits_and_none_of_that_time_counts(make_cluster_bench, installation):
    pools = [
        {"name": "cpu"},
        {"name": "gpu", "gpus_per_node": 4},
        {"name": "absent", "node_selector": {"kind": "absent"}},
        {"name": "queued", "queue": "team-a"},
    ]
    acme = (bench := make_cluster_bench({"lease_seconds": 1}, pools=pools)).org("acme")
    huge = acme.submit(spec=ON_CPU | {"hardware.memory": 1000}, timeout_seconds=0.1)
    reason = waits(acme, huge, "No node is large enough for it")
    assert "1,250.4 GB of memory" in reason and "Insufficient memory" in reason
    nowhere = acme.submit(pool="absent")
    assert "didn't match" in waits(acme, nowhere, "No node of its pool will take it")
    waits(acme, queued := acme.submit(pool="queued"), "its turn in the cluster's queue team-a")
    (found,) = installation.made("jobs", job=queued)
    assert (found["spec"]["suspend"], found["metadata"]["labels"]["kueue.x-k8s.io/queue-name"]) == (
        True,
        "team-a",
    )

    whole = [acme.submit(spec={"train.processes": 4}) for _ in range(2)]
    pods = [bench.pods(job=job)[0] for job in whole]
    assert "1 of nvidia.com/gpu" in waits(acme, acme.submit(), "No node has room for it just now")
    bench.report(pods[0], "Pending", {"waiting": {"reason": "ErrImagePull", "message": "403 Forbidden"}})
    assert "403 Forbidden" in waits(acme, whole[0], f"The image {bench.config.gpu_image} cannot be pulled")
    installation.create("resourcequotas", "few", spec={"hard": {"pods": "1"}})
    eventually(lambda: installation.get("resourcequotas", "few")["status"])
    assert "exceeded quota: few" in waits(
        acme, acme.submit(spec=ON_CPU), "The cluster does not admit its pod"
    )

    bench.until(
        lambda: bench.sql(
            "SELECT 1 FROM attempts WHERE job_id = :id AND lease_until < :now - 2", id=huge, now=time.time()
        )
    )
    assert [(job["status"], job["attempts"]) for job in acme.get("/jobs")["data"]] == [("starting", 1)] * 7
    assert log_of(acme, huge).count("No node is large enough") == 1
    acme.post(f"/jobs/{nowhere}/pause")
    bench.until(lambda: acme.status(nowhere) == "paused")
    for job in acme.get("/jobs")["data"]:
        acme.post(f"/jobs/{job['id']}/cancel")
    bench.pods(0)
    bench.until(lambda: not installation.leftovers())
    assert bench.sql("SELECT run_seconds FROM jobs WHERE id = :id", id=huge) == [(0,)]


def test_a_sidecar_that_is_put_first_does_not_hide_what_a_pod_asks_for(acme, bench):
    (pod,) = bench.pods(job=acme.submit(spec=ON_CPU | {"hardware.memory": 1000}), placed=False)
    pod["spec"]["containers"].insert(0, {"name": "linkerd-proxy", "resources": {}})
    pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False"}]
    assert "asks for 1 core, 1,250.4 GB of memory" in hold_up(pod, lambda *_: None)


def test_a_pod_that_lacked_memory_or_disk_is_followed_by_one_with_twice_as_much(acme, bench):
    killed = {"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
    evicted = {
        "reason": "Evicted",
        "message": "Pod ephemeral local storage usage exceeds the total limit of containers 8G.",
    }
    for status, resource, words in [
        (killed, "memory", "Its pod ran out of memory, and was killed. It had 4.0 GB"),
        (evicted, "ephemeral-storage", "Its pod was evicted for filling its disk. It had 8.0 GB"),
    ]:
        job, pod, _ = running(acme, action="convert")
        bench.report(pod, "Failed", **status)
        assert requests_of(next_pod(acme, job))[resource] == pytest.approx(
            2 * requests_of(pod)[resource], rel=1e-3
        )
        assert words in log_of(acme, job)


def test_a_warning_that_is_no_longer_repeated_does_not_cut_a_long_pull_short(acme, bench, installation):
    (pod,) = bench.pods(job=(job := acme.submit()))
    subject = {"kind": "Pod"} | {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
    warning = {"type": "Warning", "reason": "FailedCreatePodSandBox", "message": "No address is free."}
    installation.create("events", "sandbox", involvedObject=subject, lastTimestamp=now(), **warning)
    waits(acme, job, "Its node cannot set its pod up yet. Kubernetes says: No address is free.")
    installation.patch("events", "sandbox", lastTimestamp="2020-01-01T00:00:00Z")
    waits(acme, job, "Its pod is starting.")


def test_a_pod_that_keeps_failing_fails_its_job_with_its_last_words(make_cluster_bench):
    acme = (bench := make_cluster_bench({"max_retries": 0})).org("acme")
    for ending, words in [
        (
            {"exitCode": 128, "reason": "StartError", "message": 'exec: "tunery": not found'},
            "could not be run in the image",
        ),
        ({"exitCode": 2, "message": "noise\nError: No such command."}, "No such command. Gave up"),
        ({"exitCode": 0}, f"may not have reached the server at {bench.config.server_url}"),
    ]:
        (pod,) = bench.pods(job=(job := acme.submit("convert")))
        bench.report(pod, "Failed" if ending["exitCode"] else "Succeeded", {"terminated": ending})
        assert words in bench.until(lambda job=job: acme.job(job)["error"])


def test_a_pod_that_its_node_turns_away_is_no_fault_of_the_jobs(make_cluster_bench):
    acme = (bench := make_cluster_bench({"max_retries": 0})).org("acme")
    (pod,) = bench.pods(job=(job := acme.submit()))
    bench.report(pod, "Failed", reason="OutOfcpu", message="Pod was rejected: Node didn't have enough.")
    bench.until(lambda: acme.job(job)["attempts"] == 2, 10)
    assert "Its node turned its pod away." in log_of(acme, job)


def test_preemption_lets_it_save_and_is_no_fault_of_the_jobs(make_cluster_bench, installation):
    installation.cluster.http.post(
        "/apis/scheduling.k8s.io/v1/priorityclasses", json={"metadata": {"name": "urgent"}, "value": 1000}
    )
    node = {"gpus_per_node": 4, "node_selector": {"kubernetes.io/hostname": "node-1"}}
    pools = [{"name": "usual", **node}, {"name": "urgent", "priority_class": "urgent", **node}]
    acme = (bench := make_cluster_bench({"max_retries": 0}, pools=pools)).org("acme")
    job, pod, worker = running(acme, spec={"train.processes": 4})
    acme.submit(pool="urgent")
    bench.until(lambda: "deletionTimestamp" in installation.get("pods", pod["metadata"]["name"])["metadata"])
    bench.until(
        lambda: (
            bench.backend._namespace.pods.group(pod["metadata"]["labels"]["tunery.dev/id"])
            .present[0]["metadata"]
            .get("deletionTimestamp")
        )
    )
    bench.scheduler.run_once()
    worker.checkpoint(7, {"weights": b"saved in the grace period"})
    bench.report(pod, "Failed", {"terminated": {"exitCode": 143}})
    assert [file["path"] for file in bench.worker_in(next_pod(acme, job)).assignment["checkpoint"]] == [
        "weights"
    ]
    assert "The cluster preempted its pod, for one of higher priority." in log_of(acme, job)


def test_a_queue_admits_and_preempts_by_suspending_the_job(make_cluster_bench, installation):
    acme = (
        bench := make_cluster_bench({"max_retries": 0}, pools=[{"name": "queued", "queue": "team-a"}])
    ).org("acme")
    waits(acme, job := acme.submit(), "queue team-a")
    name = installation.made("jobs", job=job)[0]["metadata"]["name"]
    installation.patch("jobs", name, spec={"suspend": False})
    bench.start(*bench.pods(job=job))
    bench.until(lambda: acme.job(job)["waiting_for"] is None)
    installation.patch("jobs", name, spec={"suspend": True})
    bench.pods(0)
    bench.until(lambda: acme.job(job)["attempts"] == 2)
    assert "The cluster's queue preempted it, for other work." in log_of(acme, job)


def test_a_team_that_has_only_some_of_its_nodes_gives_them_back(acme, bench):
    job = acme.submit(spec={"parallel.nodes": 3, "train.processes": 4, "parallel.timeout": 100})
    placed = bench.pods(2, job=job)
    waits(acme, job, "No node has room")
    bench.start(placed[0])
    bench.start(placed[1], since="2020-01-01T00:00:00Z")
    bench.until(lambda: acme.job(job)["attempts"] == 2)
    assert "Only some of its pods have started" in log_of(acme, job)


@pytest.mark.parametrize("lacks", ["nodes", "quota"])
def test_a_part_of_a_team_is_charged_and_waits_no_longer_than_the_operator_allows(
    acme, bench, installation, lacks
):
    team = {"parallel.nodes": 3} | (ON_CPU | {"hardware.cores": 20} if lacks == "nodes" else {})
    if lacks == "quota":
        installation.create("resourcequotas", "few", spec={"hard": {"requests.nvidia.com/gpu": "2"}})
        eventually(lambda: installation.get("resourcequotas", "few")["status"])
    job = acme.submit(spec=team | {"parallel.timeout": 86_400})
    first, second = bench.pods(2, job=job)
    waits(acme, job, "No node has room" if lacks == "nodes" else "does not admit")
    bench.start(first)
    bench.start(second, since=ago(500))
    bench.until(lambda: "Only some of its pods have started" in log_of(acme, job), 10)

    bench.until(lambda: acme.job(job)["attempts"] == 2)
    acme.post(f"/jobs/{job}/cancel")
    bench.pods(0, placed=False)
    job = acme.submit(spec=team, timeout_seconds=0.5)
    bench.start(bench.pods(2, job=job)[0])
    assert "longer than its limit" in bench.until(lambda: acme.job(job)["error"], 10)
    assert bench.sql("SELECT usage FROM orgs")[0][0] > 3 * 0.5


def test_pulling_an_image_is_outside_the_timeout_but_has_an_end(acme, bench):
    (pod,) = bench.pods(job=(job := acme.submit(timeout_seconds=0.001)))
    waits(acme, job, "Its pod is starting.")
    time.sleep(0.01)
    bench.scheduler.run_once()
    assert acme.status(job) == "starting"
    bench.report(pod, "Pending", conditions=[{"type": "PodScheduled", "lastTransitionTime": ago(4000)}])
    bench.until(lambda: "has had a node for an hour" in log_of(acme, job), 10)


def test_one_organisation_cannot_fill_the_clusters_queue_or_exceed_its_quota(
    make_cluster_bench, installation
):
    pools = [
        {"name": "cpu", "max_jobs": 1},
        {"name": "gpu", "gpus_per_node": 4},
        {"name": "full", "node_selector": {"a": "b"}},
    ]
    bench = make_cluster_bench(pools=pools, waiting_jobs=2)
    acme, other = bench.org("acme", gpus=5), bench.org("other")
    stuck = [acme.submit(pool="full") for _ in range(3)]
    first, second = (acme.submit(spec={"train.processes": 3}) for _ in range(2))
    on_cpu, theirs = acme.submit("convert"), other.submit(pool="full")
    bench.pods(5, placed=False)
    assert "has 2 jobs waiting for nodes in the pool full" in acme.job(stuck[2])["waiting_for"]
    assert [acme.status(job) for job in (*stuck, first, second, on_cpu)].count("queued") == 2
    assert (acme.status(second), other.status(theirs)) == ("queued", "starting")
    waits(other, other.submit("convert"), "The pool cpu runs 1 job at a time")
    bench.worker_in(*bench.pods(job=first)).succeed()
    bench.pods(job=second)


@pytest.mark.parametrize(("server", "pool"), [({}, {"max_jobs": 2}), ({"max_jobs": 2}, {})])
def test_jobs_that_find_no_node_take_no_slot_from_others(make_cluster_bench, server, pool):
    bench = make_cluster_bench(server, pools=[{"name": "cpu", **pool}])
    acme, other = bench.org("acme"), bench.org("other")
    for _ in range(2):
        waits(acme, acme.submit(spec={"hardware.memory": 1000}), "No node is large enough")
    jobs = [other.submit() for _ in range(3)]
    bench.until(lambda: [other.status(job) for job in jobs] == ["starting", "starting", "queued"], 10)
    waits(other, jobs[2], "runs 2 jobs at a time")


def test_a_restarted_server_adopts_finishes_its_launches_and_removes_orphans(
    make_cluster_bench, installation, monkeypatch
):
    acme = (bench := make_cluster_bench()).org("acme")
    adopted, pod, worker = running(acme)
    ended, _, its_worker = running(acme)
    its_worker.succeed()
    create = api.Api.create
    with monkeypatch.context() as killed:
        for lost, job in (("Secret", acme.submit()), ("Job", None)):
            job = job or acme.submit()
            killed.setattr(
                api.Api,
                "create",
                lambda self, one, lost=lost: 1 / (one["kind"] != lost) and create(self, one),
            )
            killed.setattr(bench.backend, "stop", lambda _: None)
            with pytest.raises(ZeroDivisionError):
                bench.scheduler._launch_next()
    bench.site.close()

    acme = Tenant(bench := make_cluster_bench(), acme.key)
    bench.until(lambda: len(installation.made("secrets")) == 3 and not installation.made("jobs", job=ended))
    assert [job["attempts"] for job in acme.get("/jobs")["data"]] == [1] * 4
    assert [one["metadata"]["uid"] for one in bench.pods(job=adopted)] == [pod["metadata"]["uid"]]
    assert len({bench.worker_in(one).job for one in bench.pods(3)}) == 3
    assert bench.worker_in(pod).assignment["first_sequence"] == worker.sent + 1

    installation.delete("jobs", pod["metadata"]["ownerReferences"][0]["name"], propagationPolicy="Background")
    next_pod(acme, adopted)
    assert "Its Job was deleted from the cluster." in log_of(acme, adopted)


def test_a_job_whose_launch_cannot_be_repeated_is_still_followed_once_it_runs(
    make_cluster_bench, monkeypatch
):
    acme = (bench := make_cluster_bench()).org("acme")
    (pod,) = bench.pods(job=(job := acme.submit()))
    bench.site.close()
    monkeypatch.setattr(api.Api, "create", Mock(side_effect=api.ApiError(403, "a policy forbids it")))
    bench = make_cluster_bench()
    bench.sql("UPDATE attempts SET is_placed = false")
    waits(acme := Tenant(bench, acme.key), job, "a policy forbids it")
    bench.start(pod)
    bench.until(lambda: acme.job(job)["waiting_for"] is None, 10)
    bench.report(pod, "Failed", {"terminated": {"exitCode": 137, "reason": "OOMKilled"}})
    bench.until(lambda: "ran out of memory" in log_of(acme, job), 10)


def test_a_job_that_waits_in_a_pool_that_is_removed_fares_as_a_queued_one(make_cluster_bench):
    acme = (bench := make_cluster_bench(pools=[{"name": "old", "node_selector": {"a": "b"}}])).org("acme")
    named, free = acme.submit(pool="old"), acme.submit()
    bench.pods(2, placed=False)
    bench.site.close()
    acme = Tenant(bench := make_cluster_bench(pools=[{"name": "new"}]), acme.key)
    assert "There is no pool old" in bench.until(lambda: acme.job(named)["error"], 10)
    bench.pods(job=free, pool="new")


def test_it_watches_and_makes_three_calls_for_a_job(acme, bench, monkeypatch):
    bench.until(lambda: bench.backend.poll("none"))
    bench.worker_in(*bench.pods(job=acme.submit())).succeed()  # The first also looks up the owner.
    bench.pods(0)
    calls, call = [], api.Api._call
    monkeypatch.setattr(
        api.Api, "_call", lambda self, *words, **more: calls.append(words[:2]) or call(self, *words, **more)
    )
    _, _, worker = running(acme)
    for _ in range(20):
        bench.scheduler.run_once()
    worker.succeed()
    bench.pods(0)
    assert calls == [("POST", "Job"), ("POST", "Secret"), ("DELETE", "Job")]


def test_jobs_ride_out_an_outage_of_the_api_and_the_watch_that_it_ends(
    acme, bench, installation, monkeypatch
):
    (kept, _, worker), (lost, pod, _), (cancelled, _, _) = (running(acme) for _ in range(3))
    outcomes, watch, is_cut_off = [], api.Api.watch, True

    @contextmanager
    def noted(self, *words):
        if is_cut_off:
            raise api.ApiError(None, "The network is down.")
        try:
            with watch(self, *words) as changes:
                yield changes
        except api.ApiError as error:
            outcomes.append(error.status)
            raise

    monkeypatch.setattr(api.Api, "watch", noted)
    installation.cluster.stop_api()
    try:
        waits(acme, late := acme.submit(), "The cluster's API does not answer")
        acme.post(f"/jobs/{cancelled}/cancel")
        bench.until(lambda: acme.status(cancelled) == "cancelled")
        assert not worker.tell()
    finally:
        installation.cluster.start_api()
    bench.report(pod, "Failed", {"terminated": {"exitCode": 1}})  # No watch ever tells of this.
    is_cut_off = False
    bench.until(lambda: acme.job(lost)["attempts"] == 2 and installation.made("jobs", job=late), 60)
    bench.until(lambda: not installation.made("jobs", job=cancelled))
    assert 410 in outcomes
    assert [(acme.status(job), acme.job(job)["attempts"]) for job in (kept, late)] == [
        ("running", 1),
        ("starting", 1),
    ]
    bench.pods(job=late)  # The controllers are back too, for the next test.


def test_uninstalling_takes_the_jobs_along(acme, bench, installation):
    bench.pods(2, job=acme.submit(spec={"parallel.nodes": 2}))
    installation.cluster.helm("uninstall", "tunery", "--namespace", installation.namespace)
    eventually(lambda: all(name.startswith("pods/") for name in installation.leftovers()), 30)
    eventually(lambda: all("deletionTimestamp" in pod["metadata"] for pod in installation.made("pods")), 30)


def test_one_server_leads_until_it_resigns_or_falls_silent(make_bench, postgres):
    state = make_bench(database=postgres.new_database()).state
    first, second, restarted = (Leadership(state, "pool", holder) for holder in ("a", "b", "a"))
    assert [one.claim() for one in (first, second, restarted, first)] == [True, False, True, True]
    restarted.resign()
    assert (second.claim(), Leadership(state, "pool", "a").claim()) == (True, False)
    with state.database.writing_alone() as tx:
        tx.exec_driver_sql("UPDATE leaders SET until = 0")
    assert Leadership(state, "pool", "a").claim()
