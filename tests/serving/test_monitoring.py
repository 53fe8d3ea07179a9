"""The metrics, the dashboard and the alerts, in real Prometheus."""

import json
import math
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests import services
from tests.conftest import skip_outside_ci
from tests.live_server import LiveServer
from tests.runs import write_jsonl
from tests.services import eventually
from tests.serving.running import Served
from tests.serving.test_repository import steady_traffic
from tests.toy_data import CHAT, TEXT, records

FOLDER = Path(__file__).parents[2] / "monitoring"
RULES = {
    rule["alert"]: rule
    for group in yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}
ANSWERED = {'nv_inference_request_success{model="m"}': "0+600x500"}
# For each alert: a series, its values in trouble and in health, and the series beside it.
CASES = {
    "TuneryDown": ('up{job="tunery-serve"}', "0+0x500", "1+0x500", {}),
    "TuneryModelFailsRequests": (
        'nv_inference_request_failure{model="m",reason="BACKEND"}',
        "0+9x500",
        "0+3x500",
        ANSWERED,
    ),
    "TuneryModelOverloaded": (
        'nv_inference_request_failure{model="m",reason="REJECTED"}',
        "0+40x500",
        "0+9x500",
        ANSWERED,
    ),
    "TuneryRequestsWait": ('nv_inference_queue_duration_us{model="m"}', "0+2e9x500", "0+1e8x500", ANSWERED),
    "TuneryModelDoesNotLoad": ("tunery_model_load_failed", "1+0x500", "0+0x500", {}),
    "TuneryModelsDoNotFit": ("tunery_model_loads_total", "0+1x500", "1+0x500", {}),
    "TuneryDatabaseDown": ("tunery_database_up", "0+0x500", "1+0x500", {}),
    "TunerySchedulerStalled": ("tunery_scheduler_pass_timestamp_seconds", "0+0x500", "0+60x500", {}),
    "TuneryJobsWait": (
        "tunery_queue_seconds_count",
        "3+0x500",
        "0+1x500",
        {'tunery_jobs{status="queued"}': "2+0x500"},
    ),
    "TuneryAttemptsAreLost": ('tunery_attempts_ended_total{outcome="vanished"}', "0+1x500", "9+0x500", {}),
    "TuneryChoresPileUp": ("tunery_chores_waiting", "200+0x500", "3+0x500", {}),
    "TuneryDeploymentFailed": ('tunery_deployments{status="failed"}', "1+0x500", "0+0x500", {}),
    "TuneryReplicasCrash": ("tunery_replica_restarts_total", "0+1x500", "9+0x500", {}),
}


@pytest.fixture
def promtool():
    if not services.Prometheus.is_installed():
        skip_outside_ci("needs Prometheus; run .ci/install-services")

    def run(*words, **options):
        program = (services.ROOT / services.Prometheus.program).with_name("promtool")
        done = subprocess.run([program, *words], capture_output=True, text=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_each_alert_fires_in_trouble_and_not_in_health(promtool, tmp_path):
    assert CASES.keys() == RULES.keys()
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": one} for name, one in {series: values, **beside}.items()
            ],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)',
                    "eval_time": "8h",
                    "exp_samples": [{"labels": "{}", "value": int(values == trouble)}],
                }
            ],
        }
        for alert, (series, trouble, health, beside) in CASES.items()
        for values in (trouble, health)
    ]
    cases = {"rule_files": [str(FOLDER / "alerts.yml")], "evaluation_interval": "4m", "tests": tests}
    (tmp_path / "cases.yml").write_text(yaml.safe_dump(cases))
    promtool("check", "rules", FOLDER / "alerts.yml")
    promtool("test", "rules", tmp_path / "cases.yml")


def test_under_load_every_query_of_the_dashboard_has_data(promtool, made, tmp_path):
    panels = json.loads((FOLDER / "dashboard.json").read_text(encoding="utf-8"))["panels"]
    queries = [
        target["expr"].replace("$model", ".*").replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel.get("targets", ())
    ]
    with Served(f"m={made(TEXT, 'fp32')}", f"chat={made(CHAT)}") as served, LiveServer(tmp_path) as service:
        prometheus = services.Prometheus(served.address)
        config = yaml.safe_load((file := prometheus.folder / "prometheus.yml").read_text())
        config["scrape_configs"][0]["static_configs"][0]["targets"].append(f"127.0.0.1:{service.port}")
        file.write_text(yaml.safe_dump(config))
        with prometheus:
            eventually(lambda: prometheus.query("up") == [1, 1], pause=0.3)
            client = service.client()
            dataset = client.datasets.upload(write_jsonl(tmp_path / "rows.jsonl", records(TEXT)))
            client.jobs.wait(client.jobs.create("inspect", dataset=dataset.id).id)
            waiting = [query for query in queries if "nv_gpu" not in query]

            def all_have_data():
                waiting[:] = [query for query in waiting if all(map(math.isnan, prometheus.query(query)))]
                return not waiting

            with steady_traffic(served, "m", "chat"):
                try:
                    eventually(all_have_data, seconds=60, pause=0.5)
                finally:
                    assert waiting == []
            assert all(prometheus.query(query) == [] for query in queries if "nv_gpu" in query)
            for rule in RULES.values():
                for name in re.findall(r"\b(?:tunery|nv)_\w+", rule["expr"]):
                    assert prometheus.query(name), name


def test_the_counts_are_right(made):
    with Served(f"m={made(TEXT, 'fp32')}", f"chat={made(CHAT)}") as served:
        served.predict("m", "the cat", "a red saw")
        served.post("m", {})
        usage = served.openai.chat.completions.create(
            model="chat", messages=[{"role": "user", "content": "cat"}]
        ).usage
        expected = {
            'nv_inference_request_success{model="m",version="1"}': 1,
            'nv_inference_request_failure{model="m",reason="OTHER"': 1,
            'nv_inference_count{model="m"': 2,
            'nv_inference_exec_count{model="m"': 1,
            'tunery_inference_batch_size_bucket{le="1.0",model="m"': 0,
            'tunery_inference_batch_size_bucket{le="2.0",model="m"': 1,
            'tunery_inference_tokens_total{kind="input",model="m"': 9,
            'tunery_inference_tokens_total{kind="input",model="chat"': usage.prompt_tokens,
            'tunery_inference_tokens_total{kind="output",model="chat"': usage.completion_tokens,
        }
        assert {name: served.metric(name) for name in expected} == expected
        phases = served.stats("m")["inference_stats"]
        parts = [phases[name]["ns"] for name in ("queue", "compute_input", "compute_infer", "compute_output")]
        assert min(parts) > 0 and sum(parts) <= phases["success"]["ns"]


def test_gpu_figures_are_of_the_visible_cards(made, tmp_path, monkeypatch):
    cards = "0, GPU-aa, 5, 10, 80, 70.5, 700.00\\n1, GPU-bb, 50, 20, 80, [N/A], [N/A]\\n"
    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{cards}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with Served(f"m={made(TEXT, 'fp32')}", device=None) as served:
        lines = [line for line in served.http.get("/metrics").text.splitlines() if line.startswith("nv_gpu")]
        assert served.metric('tunery_models_budget_bytes{memory="gpu"}') == 48 << 20
    assert lines[0] == 'nv_gpu_utilization{gpu_uuid="GPU-bb"} 0.5' and len(lines) == 3
