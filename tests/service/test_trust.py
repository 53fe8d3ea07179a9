"""One test or more for each sentence of the trust model. Other tenants' ids are in test_every_route."""

import base64
import ipaddress
import json
import logging
import os
import pickle
import socket
from pathlib import Path

import pytest

import tunery
from tests.runs import QUICK
from tests.service.bench import EXAMPLES
from tests.service.test_assets import files_of, send_model, zipped
from tests.service.web import Site
from tests.toy_data import CHAT, TEXT, records
from tunery.backends.environment import job_environment
from tunery.backends.masking import Mask
from tunery.control.logs import JsonLines
from tunery.storage.addresses import AddressGuard, is_public

UNSAFE_SETTINGS = [
    ("config.json", {"_attn_implementation_internal": "someone/kernel"}),
    ("config.json", {"text_config": {"attn_implementation": "someone/kernel"}}),
    ("config.json", {"quantization_config": {"quant_method": "x"}}),
    ("config.json", {"transformers_weights": "../other.safetensors"}),
    ("tokenizer_config.json", {"vocab_file": "/some/file"}),
    ("tokenizer_config.json", {"vocab": "/some/file"}),
    ("tokenizer_config.json", {"fast_tokenizer_files": ["../tokenizer.4.0.json"]}),
    ("model.safetensors.index.json", {"weight_map": {"a": "../../other/model.safetensors"}}),
    ("adapter_config.json", {"megatron_config": {"a": 1}, "base_model_name_or_path": "a/b"}),
]


def with_settings(files, name, settings):
    return files | {name: json.dumps(json.loads(files.get(name, "{}")) | settings).encode()}


@pytest.fixture
def acme(make_bench):
    return make_bench().org("acme")


@pytest.fixture
def confined(monkeypatch, tmp_path, tiny_model):
    """This process as a job's. Gives a function that puts a model among its inputs."""
    models = {family: files_of(tiny_model(family)) for family in ("bert", "llama")}
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("TUNERY_CONFINED", "1")

    def put(family, change=lambda files: files):
        (work / "model").mkdir()
        for name, content in change(models[family]).items():
            (work / "model" / name).write_bytes(content)
        return "./model"

    return put


def test_weights_must_be_whole_safetensors(acme, tiny_model):
    files = files_of(tiny_model("bert"))
    weights = files.pop("model.safetensors")
    assert (
        "has no safetensors weights" in send_model(acme, files | {"pytorch_model.bin": pickle.dumps({})}).text
    )
    for content in (pickle.dumps({}), weights[:-10]):
        assert "is no safetensors file" in send_model(acme, files | {"model.safetensors": content}).text
    assert acme.get("/models")["data"] == []


def test_a_job_loads_no_pickle_even_from_the_hub(confined, tiny_model):
    import torch
    from safetensors.torch import load_file

    model = confined("bert")
    torch.save(load_file("model/model.safetensors"), "model/pytorch_model.bin")
    Path("model/model.safetensors").unlink()
    with pytest.raises(tunery.InputError, match="safetensors"):
        tunery.train(records(TEXT), model, out="out", spec=QUICK)


def test_a_models_own_code_never_runs(confined, tmp_path):
    code = {"auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}, "model_type": "own"}
    model = confined("bert", lambda files: with_settings(files, "config.json", code))
    Path("model/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(tunery.InputError, match="needs code of its own"):
        tunery.train(records(TEXT), model, out="out", spec=QUICK)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "settings"), UNSAFE_SETTINGS)
def test_configs_are_screened_on_upload_and_again_in_the_job(acme, confined, name, settings):
    model = confined("bert", lambda files: with_settings(files, name, settings))
    assert "could load code or other files" in send_model(acme, files_of(model)).json()["detail"]
    with pytest.raises(tunery.InputError, match="could load code or other files"):
        tunery.train(records(TEXT), model, out="out", spec=QUICK)


def test_a_template_runs_in_a_sandbox(confined, tmp_path):
    escape = "{{ cycler.__init__.__globals__.os.mkdir('escaped') }}"
    with pytest.raises(tunery.InputError, match="unsafe"):
        tunery.train(records(CHAT), confined("llama"), out="out", spec=QUICK | {"chat.template": escape})
    assert not Path("escaped").exists()


def test_a_request_cannot_name_a_server_path(acme, tiny_model, tmp_path):
    (secret := tmp_path / "secret.jsonl").write_bytes(EXAMPLES)
    job = {"action": "train", "dataset": acme.dataset}
    requests = [
        *(
            ("/jobs", job | {"spec": {"model": path}})
            for path in (tiny_model("bert"), "../x", "~/x", "./x", "a/b/c", "C:\\x")
        ),
        ("/jobs", job | {"spec": {"chat.template": str(secret)}}),
        ("/jobs", job | {"spec": {"tracking.mlflow": f"file://{tmp_path}"}}),
        ("/jobs", job | {"action": "convert", "output": "../x.jsonl"}),
        *(("/datasets", {"url": url}) for url in (str(secret), secret.as_uri(), "memory:///a", "s3:///etc")),
        ("/models", {"name": "m", "url": tiny_model("bert")}),
        (
            "/credentials",
            {"name": "g", "kind": "gcs", "service_account_key": json.dumps({"type": "external_account"})},
        ),
    ]
    assert [acme.refusal("POST", path, body)[0] for path, body in requests] == [422] * len(requests)
    assert acme.refusal("POST", "/jobs", job | {"dataset": str(secret)})[0] == 404
    assert acme.refusal("GET", f"/datasets/{acme.dataset}/files/..%2F..%2Ftunery.db")[0] == 404
    for name in ("../x.jsonl", "/tmp/x.jsonl", "a/../../x"):
        assert acme.refusal("POST", "/datasets", files={"file": (name, EXAMPLES)})[0] == 422


def test_a_model_cannot_name_a_server_path(acme, confined, tiny_model, tmp_path):
    adapter = {"peft_type": "LORA", "base_model_name_or_path": tiny_model("llama")}
    model = confined(
        "llama",
        lambda files: with_settings(
            files | {"adapter_model.safetensors": files["model.safetensors"]}, "adapter_config.json", adapter
        ),
    )
    assert "which is no name on the hub" in send_model(acme, files_of(model)).text
    with pytest.raises(tunery.InputError, match="which is not there"):
        tunery.train(records(CHAT), model, out="out", spec=QUICK)
    Path("link").symlink_to(tiny_model("llama"))
    for outside in (tiny_model("llama"), "./link"):
        with pytest.raises(tunery.InputError, match="cannot read the server's folders"):
            tunery.train(records(CHAT), outside, out="out", spec=QUICK)


def test_a_tenant_cannot_borrow_the_servers_cloud_identity(make_server, minio, site):
    import obstore

    url, store = minio.new_bucket()
    obstore.put(store, "operators.jsonl", EXAMPLES)
    # Were a tenant's client to take anything from these, it would call the test's own servers.
    variables = minio.variables | {"AWS_METADATA_ENDPOINT": site.url, "AWS_ENDPOINT_URL_S3": minio.url}
    server = make_server("--storage", f"{url}/files", "--allow-address", "127.0.0.0/8", variables=variables)
    client = server.client()
    site.pages[f"/{url[5:]}/operators.jsonl"] = 403, {}, b""
    client.credentials.save(
        "own", "s3", access_key_id="tenant", secret_access_key="own-secret", endpoint=site.url
    )
    with pytest.raises(tunery.InputError, match="refused access"):
        client.datasets.upload(f"{url}/operators.jsonl", credential="own")
    assert [call.headers["Authorization"].split("Credential=")[1][:7] for call in site.calls] == ["tenant/"]
    assert client.datasets.upload(records(TEXT)).status == "ready"


def test_without_a_credential_a_tenants_call_is_unsigned(make_bench, monkeypatch):
    from tunery.storage.remote.buckets import Bucket

    monkeypatch.setenv("AWS_SESSION_TOKEN", "operators")
    state = make_bench().state
    assert "AWS_SESSION_TOKEN" not in os.environ
    for url in ("s3://bucket/x", "gs://bucket/x", "abfss://container@account.dfs.core.windows.net/x"):
        store = Bucket(url, state.access(None))._store  # Making it calls nobody.
        assert (store.config["skip_signature"], store.client_options["proxy_url"]) == (
            "true",
            state.egress.url,
        )


PRIVATE = (
    "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16 "
    "224.0.0.1 "
    ":: ::1 fe80::1 fd00:ec2::254 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 2002:7f00:1::"
)


def test_private_addresses_are_told_from_public_ones_without_calling_any():
    assert [address for address in PRIVATE.split() if is_public(ipaddress.ip_address(address))] == []
    assert all(
        is_public(ipaddress.ip_address(one)) for one in ("8.8.8.8", "2606:4700::1111", "64:ff9b::808:808")
    )


def test_a_name_is_judged_by_all_its_numbers_and_the_operator_can_allow_some(monkeypatch):
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", (one, 0)) for one in ("8.8.8.8", "10.0.0.5")]
    )
    for allowed in ([], ["store:9001"], ["10.1.0.0/16"], ["other"]):
        with pytest.raises(tunery.InputError, match="--allow-address store:9000"):
            AddressGuard(allowed).check("https://store:9000/x")
    for allowed in (["STORE"], ["store:9000"], ["10.0.0.0/8"], ["10.0.0.5"]):
        assert AddressGuard(allowed).resolve("store", 9000) == ["8.8.8.8", "10.0.0.5"]


def test_every_way_to_name_an_address_is_guarded(acme, site):
    job = {"action": "train", "dataset": acme.dataset}
    for url in (site.url, f"http://localhost:{site.server_port}", f"http://2130706433:{site.server_port}"):
        requests = [
            ("/datasets", {"url": f"{url}/a.csv"}),
            ("/models", {"name": "m", "url": f"{url}/a.zip"}),
            ("/webhooks", {"url": url}),
            ("/jobs", job | {"spec": {"tracking.mlflow": url}}),
            ("/credentials", {"name": "w", "kind": "wandb", "token": "t", "url": url}),
            (
                "/credentials",
                {"name": "s", "kind": "s3", "access_key_id": "a", "secret_access_key": "b", "endpoint": url},
            ),
        ]
        assert all("is a private address" in acme.refusal("POST", path, body)[1] for path, body in requests)
    assert site.calls == []


def test_neither_a_redirect_nor_a_changed_answer_gets_past_the_guard(make_bench, site):
    with Site() as inner:
        acme = (bench := make_bench(allow_address=[site.address])).org("acme")
        inner.pages["/a.jsonl"] = 200, {}, EXAMPLES
        site.pages = dict.fromkeys(
            ["/a.jsonl", "/bucket/a.jsonl"], (307, {"Location": f"{inner.url}/a.jsonl"}, b"")
        )
        acme.post(
            "/credentials",
            {"name": "s", "kind": "s3", "access_key_id": "a", "secret_access_key": "b", "endpoint": site.url},
        )
        for request in ({"url": f"{site.url}/a.jsonl"}, {"url": "s3://bucket/a.jsonl", "credential": "s"}):
            assert acme.checked(acme.post("/datasets?wait=0", request))["status"] == "failed"
        assert (len(site.calls), inner.calls) == (2, [])

        acme.post("/webhooks", {"url": site.url})
        bench.state.egress.guard = AddressGuard([])  # as if its name had been public until now
        acme.finished_job()
        bench.do_chores()
        assert (len(site.calls), acme.get("/webhooks")["data"][0]["last_error"]) == (
            2,
            "The call got status 403.",
        )


def test_archives_are_bounded_and_write_nothing_outside(acme, tiny_model, tmp_path):
    files, bomb = files_of(tiny_model("bert")), bytes(400 << 20)
    assert "unpacks to too much" in send_model(acme, {"m.zip": zipped(files | {"vocab.txt": bomb})}).text
    assert "unpacks to more than" in acme.upload(zipped({"a.csv": bomb}), "a.zip")["error"]
    escapes = dict.fromkeys(["../../escaped", str(tmp_path / "escaped"), "base/../../../README.md"], b"x")
    assert send_model(acme, {"m.zip": zipped(files | escapes)}).status_code == 201
    assert acme.upload(zipped({"../../escaped.jsonl": EXAMPLES}), "a.zip")["examples"] == 48
    assert [*tmp_path.rglob("escaped*"), *tmp_path.rglob("README.md")] == []


def test_secrets_are_encrypted_at_rest_and_write_only(make_bench, site, caplog):
    acme = (bench := make_bench(allow_address=[site.address])).org("acme")
    caplog.set_level(logging.INFO, "tunery")
    credential = {
        "name": "s",
        "kind": "s3",
        "access_key_id": "hush-id",
        "secret_access_key": "hush-key",
        "endpoint": site.url,
    }
    answers = [
        acme.send("POST", "/credentials", credential | change).text
        for change in ({}, {"region": "?"}, {"kind": "x"})
    ]
    acme.post("/datasets?wait=0", {"url": f"{site.url}/a.csv?signature=hush-signature"})
    signing = acme.post("/webhooks", {"url": f"{site.url}/?token=hush-token"})["secret"]
    stored = b"".join(path.read_bytes() for path in bench.state.settings.home.glob("tunery.db*"))
    bench.do_chores()
    answers += [
        acme.send("GET", f"/{path}").text for path in ("credentials", "datasets", "webhooks", "keys", "audit")
    ]
    logged = "".join(map(JsonLines().format, caplog.records))
    assert "chore failed" in logged
    for secret in ("hush", base64.b64encode(b"hush-key").decode()[:8], signing, acme.key):
        assert secret not in "".join(answers) + logged + stored.decode("latin-1")
    assert (bench.state.settings.home / "secret.key").stat().st_mode & 0o077 == 0


def test_secrets_are_masked_in_logs():
    message = f"postgresql://user:hunter2@host/db with tun_{'a' * 43}"
    assert (
        json.loads(JsonLines().format(logging.makeLogRecord({"msg": message})))["message"]
        == "postgresql://***@host/db with tun_***"
    )
    event = {"message": "token hf_secret\0", "metrics": {"loss": float("nan"), "f1": 1.0}}
    assert Mask({"hf_secret": "***"})(event) == {"message": "token ***\ufffd", "metrics": {"f1": 1.0}}


def test_a_job_gets_only_the_secrets_that_it_has_a_use_for(make_bench, site):
    acme = (bench := make_bench(allow_address=["127.0.0.1"])).org("acme")
    acme.post("/credentials", {"name": "w", "kind": "wandb", "token": "w-secret"})
    acme.post("/credentials", {"name": "m", "kind": "mlflow", "url": site.url, "token": "m-secret"})
    for spec in (
        {},
        {"tracking.mlflow": site.url},
        {"tracking.mlflow": site.url[:-1], "tracking.wandb": "p"},
    ):
        acme.submit(spec=spec)
    found = [
        (worker.assignment["secrets"], worker.assignment["allowed_addresses"]) for worker in bench.schedule()
    ]
    assert found == [
        ({}, None),
        ({"MLFLOW_TRACKING_TOKEN": "m-secret"}, ["127.0.0.1"]),
        ({"WANDB_API_KEY": "w-secret"}, ["127.0.0.1"]),
    ]


def test_a_jobs_environment_has_none_of_the_servers_secrets(monkeypatch, tmp_path):
    names = (
        "TUNERY_DATABASE",
        "TUNERY_SECRET_KEY",
        "AWS_SECRET_ACCESS_KEY",
        "HF_TOKEN",
        "HF_HUB_TOKEN",
        "HF_HOME",
        "NEW_ONE",
    )
    for name in names:
        monkeypatch.setenv(name, "operators")
    environment = job_environment(tmp_path)
    assert ("operators" in environment.values(), environment["HOME"]) == (False, str(tmp_path))


def test_a_cache_never_hands_one_tenants_gated_model_to_another(make_server, mirror, tiny_model):
    from tests.mirror import TOKEN

    mirror.add("owner/gated", tiny_model("bert"))
    mirror.gated.add("owner/gated")
    server = make_server(
        variables={"HF_ENDPOINT": f"http://127.0.0.1:{mirror.server_port}", "HF_TOKEN": TOKEN}
    )
    owner = server.client()
    other = server.client(server.ok("admin", "create-org", "other", "--home", server.home)["api_key"])
    owner.credentials.save("hub", "huggingface", token=TOKEN)
    assert tunery.inspect(records(TEXT), "owner/gated", remote=owner).lengths.model == "owner/gated"
    assert any(server.home.glob("caches/org_*/hub/models--owner--gated"))
    with pytest.raises(tunery.InputError, match="owner/gated is gated"):
        tunery.inspect(records(TEXT), "owner/gated", remote=other)
    assert TOKEN not in server.log + "".join(owner.jobs.logs(next(owner.jobs.list()).id))


def test_nothing_phones_home(make_server, tiny_model, tmp_path):
    """Every Python process of the server and its job notes each name that it looks up or connects to."""
    (hooks := tmp_path / "hooks").mkdir()
    (hooks / "sitecustomize.py").write_text(
        "import sys\n"
        "sys.modules['scipy'] = None\n"
        "def note(event, arguments):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo'):\n"
        f"        with open({str(tmp_path / 'calls')!r}, 'a') as file:\n"
        "            print(arguments[1][0] if event == 'socket.connect' else arguments[0], file=file)\n"
        "sys.addaudithook(note)\n"
    )
    server = make_server(variables={"PYTHONPATH": f"{hooks}{os.pathsep}{os.environ['PYTHONPATH']}"})
    tunery.train(records(TEXT), tiny_model("bert"), out=tmp_path / "out", spec=QUICK, remote=server.client())
    assert set((tmp_path / "calls").read_text().split()) == {"127.0.0.1"}


def test_a_jobs_folder_is_never_searched_for_code(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "PATH"):
        monkeypatch.setenv(name, os.pathsep.join(["", "/opt", "lib", ""]))
        assert job_environment(tmp_path / "job")[name].split(os.pathsep) == ["/opt", str(tmp_path / "lib")]
