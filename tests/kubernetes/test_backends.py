"""What every backend must do. Each test runs on the server's own machine, and on Kubernetes."""

import pytest

import tunery
from tests.base_install.brake import held_at
from tests.kubernetes.using import ROWS, STEPS, asked_all_the_while, reach, steps_of, submit
from tests.runs import QUICK, largest_difference, weights_in
from tests.services import eventually
from tests.toy_data import TEXT, records


@pytest.fixture(scope="module", params=["local", "kubernetes"])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def client(site):
    yield site.client
    eventually(lambda: not site.leftovers(), 30, pause=0.2)


def test_a_job_survives_all_and_gives_the_weights_of_a_local_run(site, client, train, tmp_path):
    """One job meets a killed worker, a killed server and a pause, since each start takes seconds."""
    with held_at(20, site.brakes):
        with held_at(10, site.brakes):
            job = submit(client, STEPS | {"train.checkpoint_every": 4})
            reach(client, job, step=10, checkpoint_step=8)
            site.kill_worker(job)
            eventually(lambda: client.jobs.get(job).attempts == 2)
        reach(client, job, step=20)
        site.kill_servers()
        client.jobs.pause(job)
        eventually(lambda: client.jobs.get(job).status == "paused" and not site.leftovers(), pause=0.2)
    paused = client.jobs.get(job)
    assert (paused.attempts, paused.progress.checkpoint_step) == (2, paused.progress.step)
    client.jobs.resume(job)
    client.jobs.result(job)
    assert steps_of(client, job) == [*range(1, 11), *range(9, 31)]
    weights = weights_in(client.jobs.download(job, tmp_path / "model"))
    assert largest_difference(weights, train(spec=STEPS).weights) == 0


def test_cancel_leaves_nothing(site, client):
    with held_at(1, site.brakes):
        reach(client, job := submit(client, STEPS), step=1)
        assert site.leftovers()
        client.jobs.cancel(job)
        assert client.jobs.wait(job, timeout=60).status == "cancelled"


def test_bad_input_fails_at_once_and_data_actions_chain(client, tmp_path):
    dataset = client.datasets.upload(records(TEXT), reuse=True).id
    bad = client.jobs.create("convert", dataset, spec={"data.columns.text": "absent"}).id
    converted = client.jobs.create("convert", dataset, output="rows.csv").id
    assert client.jobs.result(client.jobs.create("inspect", parent=converted).id)["examples"] == len(
        records(TEXT)
    )
    failed = client.jobs.wait(bad)
    assert (failed.error_kind, failed.attempts, "absent" in failed.error) == ("input", 1, True)


def test_a_deployment_answers_as_its_model_does_through_an_update(client, tmp_path):
    exported = client.jobs.create("export", parent=submit(client, QUICK), spec={"format": "onnx"}).id
    client.jobs.result(exported)
    expected = tunery.predict(client.jobs.download(exported, tmp_path / "onnx"), ROWS).predictions
    client.deployments.wait(client.deployments.create("router", exported, replicas=2).id, timeout=120)
    with asked_all_the_while(client, "router") as answers:
        client.deployments.update("router", ready_timeout_seconds=500)
        client.deployments.wait("router", timeout=120)
        client.deployments.scale("router", 1)
        eventually(
            lambda: [one.revision for one in client.deployments.get("router").running] == [2], pause=0.2
        )
    assert answers
    assert all(one == [pytest.approx(row, abs=1e-5) for row in expected] for one in answers)
    assert client.deployments.get("router").restarts == 0
    assert 'replica="replica_' in client.deployments.metrics("router")
    client.deployments.delete("router")


def test_a_preset_is_served_as_it_comes_but_one_with_no_method_is_not_tuned(client):
    made = client.deployments.create("helper", "tiny-llama", device="cpu")
    with pytest.raises(tunery.InputError, match="wide-llama can be served, but does not support tuning"):
        submit(client, {"model": "wide-llama"})
    assert client.deployments.wait(made.id, timeout=120).model == "tiny-llama"
    (answer,) = client.deployments.predict("helper", [{"text": "Hello"}])
    assert isinstance(answer["text"], str)
    client.deployments.delete("helper")
