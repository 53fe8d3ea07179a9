"""The chart in a real control plane. Its pods are admitted and scheduled, and never run."""

import base64
import ipaddress
import json
import os
import re
import subprocess
import tarfile
import tomllib
from pathlib import Path
from unittest import mock

import jsonschema
import pytest
import yaml
from pydantic.alias_generators import to_camel, to_snake

from tests import services
from tests.conftest import skip_outside_ci
from tests.kubernetes.control_plane import CommandError
from tests.services import Prometheus, eventually
from tunery.backends.kubernetes.config import ClusterConfig, KubernetesPool, read_config
from tunery.control.settings import Settings, read_settings
from tunery.presets.catalogue import presets

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/tunery"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
PROMTOOL = (services.ROOT / Prometheus.program).with_name("promtool")
PLATFORMS = ["aks", "bare-metal", "eks", "gke", "oke", "openshift"]
SCHEMA = json.loads((CHART / "values.schema.json").read_text())
SHARED = {"database": {"existingSecret": "database"}, "storage": {"url": "s3://bucket/tunery"}}
PROMETHEUS = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
CUSTOM_KINDS = {
    "Route": "route.openshift.io",
    **dict.fromkeys(("ServiceMonitor", "PodMonitor", "PrometheusRule"), "monitoring.coreos.com"),
}
GROUPS = CUSTOM_KINDS | {
    "Deployment": "apps",
    "Ingress": "networking.k8s.io",
    "NetworkPolicy": "networking.k8s.io",
    "PodDisruptionBudget": "policy",
    "Role": "rbac.authorization.k8s.io",
    "RoleBinding": "rbac.authorization.k8s.io",
}
KINDS = [*GROUPS, "ConfigMap", "PersistentVolumeClaim", "Secret", "Service", "ServiceAccount"]


def plural(kind):
    return {"Ingress": "ingresses", "NetworkPolicy": "networkpolicies"}.get(kind, f"{kind.lower()}s")


@pytest.fixture(scope="module")
def custom_kinds(cluster):
    """Stand-ins that take any content."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind, group in CUSTOM_KINDS.items():
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
        }
        definition = {"metadata": {"name": f"{plural(kind)}.{group}"}, "spec": spec}
        answer = cluster.http.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=definition)
        assert answer.status_code in (201, 409), answer.text
    for kind, group in CUSTOM_KINDS.items():
        eventually(lambda kind=kind, group=group: kind in cluster.http.get(f"/apis/{group}/v1").text)


class Release:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.namespace = cluster, folder, cluster.new_namespace()

    def apply(self, *flags, **values):
        """Installs or upgrades. The API server refuses an unknown field itself, and sooner than Helm."""
        words = ["upgrade", "--install", "--server-side=true", "--disable-openapi-validation"]
        return self.cluster.helm(*words, *self._words(values), *flags)

    def rendered(self, *flags, **values):
        objects = yaml.safe_load_all(self.cluster.helm("template", *self._words(values), *flags))
        return {(one["kind"], one["metadata"]["name"]): one for one in objects if one}

    def uninstall(self):
        self.cluster.helm("uninstall", "tunery", "--namespace", self.namespace)

    def path(self, kind):
        group = f"apis/{GROUPS[kind]}" if kind in GROUPS else "api"
        return f"/{group}/v1/namespaces/{self.namespace}/{plural(kind)}"

    def get(self, kind, name="tunery"):
        return self.cluster.http.get(f"{self.path(kind)}/{name}").raise_for_status().json()

    def every(self, kind, selector="app.kubernetes.io/instance=tunery"):
        answer = self.cluster.http.get(self.path(kind), params={"labelSelector": selector})
        return answer.raise_for_status().json()["items"]

    def pods(self, count=1):
        """Those of the newest template, once there are no others. It ends old pods, as a kubelet would."""
        template = self.get("Deployment")["spec"]["template"]

        def look():
            pods = self.every("Pod")
            for pod in pods:
                if "deletionTimestamp" in pod["metadata"]:
                    self.cluster.http.delete(
                        f"{self.path('Pod')}/{pod['metadata']['name']}?gracePeriodSeconds=0"
                    )
            is_new = (pod["metadata"]["annotations"] == template["metadata"]["annotations"] for pod in pods)
            return len(pods) == count and all(is_new) and pods

        return eventually(look, 30)

    def keys(self):
        data = self.get("Secret", "tunery-keys")["data"]
        return {name: base64.b64decode(value).decode() for name, value in data.items()}

    def as_the_server_reads(self, pod):
        """Its settings, its cluster file and its presets, through the pod's variables and mounts."""
        [container], volumes = pod["spec"]["containers"], {one["name"]: one for one in pod["spec"]["volumes"]}
        for mount in container["volumeMounts"]:
            if source := volumes[mount["name"]].get("configMap"):
                (place := Path(f"{self.folder}{mount['mountPath']}")).mkdir(parents=True, exist_ok=True)
                for name, content in self.get("ConfigMap", source["name"])["data"].items():
                    (place / name).write_text(content)
        variables = {one["name"]: self._value_of(one) for one in container["env"]}
        for name in variables.keys() & {"TUNERY_KUBERNETES", "TUNERY_PRESETS"}:
            variables[name] = f"{self.folder}{variables[name]}"
        with mock.patch.dict(os.environ, variables):
            settings = read_settings({})
            return settings, read_config(settings.kubernetes), presets()

    def _value_of(self, variable):
        if "value" in variable:
            return variable["value"]
        source = variable["valueFrom"]["secretKeyRef"]
        return base64.b64decode(self.get("Secret", source["name"])["data"][source["key"]]).decode()

    def add_secret(self, name, content):
        secret = {"metadata": {"name": name}, "stringData": content}
        self.cluster.http.post(self.path("Secret"), json=secret).raise_for_status()

    def _words(self, values):
        (self.folder / "values.json").write_text(json.dumps(values))
        return ["tunery", CHART, "--namespace", self.namespace, "--values", self.folder / "values.json"]


@pytest.fixture
def release(cluster, custom_kinds, tmp_path):
    made = Release(cluster, tmp_path)
    yield made
    # Deleting the namespace would be slow, and would wait for ever for its pods.
    cluster.http.delete(made.path("Deployment"))
    cluster.http.delete(made.path("Deployment").replace("deployments", "replicasets"))
    cluster.http.delete(made.path("Pod"), params={"gracePeriodSeconds": 0})


def volume_at(pod, path):
    """The source of the volume that holds a path."""
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    [name] = [one["name"] for one in mounts if Path(path).is_relative_to(one["mountPath"])]
    [volume] = [one for one in pod["spec"]["volumes"] if one["name"] == name]
    return {key: value for key, value in volume.items() if key != "name"}


@pytest.mark.parametrize("platform", [None, *PLATFORMS])
def test_each_platform_installs_upgrades_and_uninstalls(release, platform):
    flags = ["--values", CHART / f"platforms/{platform}.yaml"] if platform else []
    assert "tunery login" in release.apply(*flags)
    [pod], keys = release.pods(), release.keys()
    settings, config, _ = release.as_the_server_reads(pod)
    assert (settings.secret_key, settings.admin_key) == (keys["secret-key"], keys["admin-key"])
    assert volume_at(pod, settings.home) == {"persistentVolumeClaim": {"claimName": "tunery"}}
    assert config.server_url == f"http://tunery.{release.namespace}.svc:8080"
    assert [pool.gpus_per_node for pool in config.pools] == ([0, 1] if platform else [0])
    for context in (pod["spec"]["securityContext"], config.security_context):
        assert ("runAsUser" in context) == ("fsGroup" in context) == (platform != "openshift")

    ingress = {"enabled": True, "host": "tunery.example.com"}
    release.apply(*flags, workloads={"waitingJobs": 9}, ingress=ingress)
    [successor] = release.pods()
    assert successor["metadata"]["uid"] != pod["metadata"]["uid"]
    assert release.as_the_server_reads(successor)[1].waiting_jobs == 9
    assert release.keys() == keys
    assert release.get("Ingress")["spec"]["tls"] == [{"hosts": ["tunery.example.com"]}]

    release.uninstall()
    left = {(kind, one["metadata"]["name"]) for kind in KINDS for one in release.every(kind)}
    assert left == {("PersistentVolumeClaim", "tunery"), ("Secret", "tunery-keys")}


def test_each_platform_has_its_values_and_its_page():
    assert sorted(path.stem for path in (CHART / "platforms").iterdir()) == PLATFORMS
    assert sorted(path.stem for path in (ROOT / "docs/platforms").iterdir()) == PLATFORMS


@pytest.mark.parametrize("platform", [None, *PLATFORMS])
def test_the_values_in_the_docs_work_together(release, tmp_path, platform):
    page = ROOT / (f"docs/platforms/{platform}.md" if platform else "docs/helm.md")
    blocks = re.findall(r"```yaml\n(?!apiVersion)(.*?)```", page.read_text(), re.DOTALL)
    flags = ["--values", CHART / f"platforms/{platform}.yaml"] if platform else []
    for number, block in enumerate(blocks):
        (tmp_path / f"{number}.yaml").write_text(block)
        flags += ["--values", tmp_path / f"{number}.yaml"]
    [server] = release.rendered(*flags)["Deployment", "tunery"]["spec"]["template"]["spec"]["containers"]
    assert "://" in {one["name"]: one.get("value") for one in server["env"]}["TUNERY_STORAGE"]


def test_a_reinstall_opens_the_same_data_and_new_keys_cannot_replace_the_old(release, cluster):
    notes = release.apply()
    keys, claim = release.keys(), release.get("PersistentVolumeClaim")["metadata"]["uid"]
    assert re.fullmatch(r"tun_[A-Za-z0-9]{40}", keys["admin-key"])
    public = notes + json.dumps([release.pods(), release.every("ConfigMap")])
    assert not any(
        key in public or base64.b64encode(key.encode()).decode() in public for key in keys.values()
    )

    release.uninstall()
    release.apply()
    assert release.keys() == keys
    assert release.get("PersistentVolumeClaim")["metadata"]["uid"] == claim

    # This is what a GitOps tool would do.
    drawn_again = release.rendered()["Secret", "tunery-keys"]
    with pytest.raises(CommandError, match="immutable"):
        cluster.kubectl("replace", "--validate=false", "--filename=-", stdin=json.dumps(drawn_again))


def test_with_keys_of_ones_own_each_rendering_is_the_same(release):
    first, second = (release.rendered(keys={"existingSecret": "mine"}) for _ in range(2))
    assert first == second
    assert "Secret" not in {kind for kind, _ in first}
    variables = first["Deployment", "tunery"]["spec"]["template"]["spec"]["containers"][0]["env"]
    assert [one["valueFrom"]["secretKeyRef"]["name"] for one in variables if "valueFrom" in one] == [
        "mine"
    ] * 2


def test_the_server_has_just_the_rights_that_it_needs_and_workloads_have_none(release, cluster):
    release.apply()

    def rights(account):
        answer = cluster.http.post(
            "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
            json={"spec": {"namespace": release.namespace}},
            headers={"Impersonate-User": f"system:serviceaccount:{release.namespace}:{account}"},
        )
        return {
            (group, resource, name, verb)
            for rule in answer.raise_for_status().json()["status"]["resourceRules"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [None])
            for verb in rule["verbs"]
        }

    needed = {
        ("batch", "jobs", None): "create get list watch delete",
        ("apps", "deployments", None): "create get list watch patch delete",
        ("apps", "statefulsets", None): "create get list watch patch delete",
        ("autoscaling", "horizontalpodautoscalers", None): "create list watch patch delete",
        ("", "pods", None): "list watch",
        ("", "events", None): "list watch",
        ("", "secrets", None): "create",
        ("", "services", None): "create get",
        ("", "configmaps", "tunery"): "get",
    }
    [pod], anybodys = release.pods(), rights("default")
    _, config, _ = release.as_the_server_reads(pod)
    granted = rights(pod["spec"]["serviceAccountName"]) - anybodys
    assert granted == {(*what, verb) for what, verbs in needed.items() for verb in verbs.split()}
    assert config.owner == "tunery"
    assert rights(config.service_account) == anybodys
    assert release.get("ServiceAccount", config.service_account)["automountServiceAccountToken"] is False


def test_several_servers_take_every_value_and_roll_unless_the_version_changes(release):
    address = "postgresql://tunery:hush@database/tunery"
    release.add_secret("database", {"url": address})
    given = {"job_timeout": 5_000_000, "rate_limit": 2_000_000, "lease_seconds": 2.5, "max_jobs": 0}
    given["allow_address"] = ["mlflow.internal:5000", "10.1.0.0/16"]
    pool = {
        "name": "a100",
        "gpusPerNode": 8,
        "maxMemory": "900GiB",
        "nodeSelector": {"acme.com/gpuKind": "no"},
    }
    values = SHARED | {
        "replicas": 2,
        "image": {"repository": "registry.example/tunery", "tag": "1", "pullSecrets": ["pull"]},
        "settings": given,
        "storage": SHARED["storage"] | {"existingSecret": "bucket", "env": {"AWS_REGION": "eu-west-1"}},
        "presets": {"a.yaml": "presets:\n  as-text: {repository: acme/a}\n"},
        "pools": [pool],
        "workloads": {"modelCache": {"enabled": True}, "volumeMounts": [{"name": "ca", "mountPath": "/ca"}]},
        "service": {"port": 80},
        "tolerations": [{"key": "system", "operator": "Exists"}],
    }
    values["presets"]["b.json"] = {"presets": {"as-yaml": {"repository": "acme/b"}}}
    release.apply(**values)
    eventually(lambda: all("nodeName" in pod["spec"] for pod in release.pods(2)))
    pods = release.pods(2)
    assert {pod["spec"]["nodeName"] for pod in pods} == {"node-1", "node-2"}
    eventually(lambda: release.get("PodDisruptionBudget")["status"]["expectedPods"] == 2)

    settings, config, known = release.as_the_server_reads(pods[0])
    assert settings.model_dump(include=given.keys()) == given
    assert (settings.database, settings.storage) == (address, "s3://bucket/tunery")
    assert (known["as-text"].repository, known["as-yaml"].repository) == ("acme/a", "acme/b")
    assert volume_at(pods[0], settings.home) == {"emptyDir": {}}
    assert "hush" not in json.dumps(pods)
    [container] = pods[0]["spec"]["containers"]
    assert container["envFrom"] == [{"secretRef": {"name": "bucket"}}]
    assert {"name": "AWS_REGION", "value": "eu-west-1"} in container["env"]
    assert values["tolerations"][0] in pods[0]["spec"]["tolerations"]
    assert (pods[0]["spec"]["imagePullSecrets"], config.pull_secrets) == ([{"name": "pull"}], ["pull"])
    assert (config.image, config.gpu_image) == (container["image"], "registry.example/tunery:1-cuda")
    assert config.server_url.endswith(":80")
    assert config.volume_mounts == values["workloads"]["volumeMounts"]
    assert config.pools == [
        KubernetesPool(name="a100", gpus_per_node=8, max_memory="900GiB", node_selector=pool["nodeSelector"])
    ]
    assert [one["metadata"]["name"] for one in release.every("PersistentVolumeClaim")] == [
        config.model_cache_claim
    ]

    def strategy_after(**changes):
        release.apply(**values | changes)
        return release.get("Deployment")["spec"]["strategy"]["type"]

    eventually(lambda: release.get("Deployment")["status"].get("updatedReplicas") == 2)
    assert strategy_after(presets={}) == "RollingUpdate"
    assert strategy_after(image={"tag": "2"}) == "Recreate"
    # The old pods have not ended, so this is still the change of version.
    assert strategy_after(image={"tag": "2"}, presets={}) == "Recreate"


def test_one_server_with_sqlite_never_runs_beside_its_successor(release):
    release.apply(storage=SHARED["storage"])
    eventually(lambda: release.get("Deployment")["status"].get("updatedReplicas"))
    release.apply(storage=SHARED["storage"], settings={"max_jobs": 3})
    assert release.get("Deployment")["spec"]["strategy"] == {"type": "Recreate"}


def test_servers_share_only_the_files_of_a_claim(release):
    release.add_secret("database", {"url": "postgresql://database/tunery"})
    claim = {"existingClaim": "nfs", "accessMode": "ReadWriteMany"}
    release.apply(replicas=2, database=SHARED["database"], persistence=claim)
    pod = release.pods(2)[0]
    settings, _, _ = release.as_the_server_reads(pod)
    assert volume_at(pod, settings.storage) == {"persistentVolumeClaim": {"claimName": "nfs"}}
    assert volume_at(pod, settings.home) == {"emptyDir": {}}
    assert not release.every("PersistentVolumeClaim")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"replicas": 2, "storage": SHARED["storage"]}, "need PostgreSQL"),
        ({"replicas": 2, "database": SHARED["database"]}, "need the same files"),
        ({"database": SHARED["database"], "persistence": {"enabled": False}}, "outlive its files"),
        ({"ingress": {"enabled": True}}, "Set ingress.host"),
        ({"monitoring": {"podMonitor": True}}, "keep Prometheus out"),
        ({"pools": [{"name": "a"}, {"name": "a"}]}, "Two pools are named a"),
        ({"settings": {"secret_key": "x" * 40}}, "secret_key"),
    ],
)
def test_helm_refuses_values_that_cannot_work(release, values, words):
    with pytest.raises(CommandError, match=words):
        release.rendered(**values)


@pytest.mark.parametrize(
    "values",
    [
        {"replica": 2},
        {"image": {"repository": "a", "pullPolicy": "always"}},
        *({"settings": {name: "x"}} for name in ("admin_key", "database", "storage", "port", "kubernetes")),
        {"settings": {"maxJobs": 2}},
        {"settings": {"max_jobs": -1}},
        {"settings": {"oidc_issuer": "https://id.example.com"}},
        {"env": [{"name": "TUNERY_DATABASE", "value": "postgresql://a:b@c/d"}]},
        {"storage": {"url": "/data"}},
        {"storage": {"url": "s3://key:secret@bucket"}},
        {"storage": {"env": {"AWS_SECRET_ACCESS_KEY": "x"}}},
        {"storage": {"env": {"AZURE_STORAGE_CONNECTION_STRING": "x"}}},
        {"presets": {"mine.txt": ""}},
        {"pools": []},
        {"pools": [{"name": "a", "gpus_per_node": 1}]},
        {"workloads": {"runtimes": {"tgi": "image"}}},
        {"networkPolicy": {"egress": [{"cidr": "10.0.0.0/8"}]}},
        {"networkPolicy": {"organisations": ["research"]}},
    ],
    ids=json.dumps,
)
def test_the_schema_refuses(values):
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    validator = jsonschema.Draft7Validator(SCHEMA)
    [(key, change)] = values.items()
    assert validator.is_valid(defaults)
    assert not validator.is_valid(
        defaults | {key: defaults[key] | change if isinstance(change, dict) else change}
    )


def test_the_values_reach_all_that_the_server_can_be_told():
    values = SCHEMA["properties"]
    by_the_chart = {"home", "host", "port", "database", "storage", "secret_key", "admin_key", "kubernetes"}
    for_one_machine = {"memory", "gpus", "min_free_disk", "replica_host"}
    assert (
        values["settings"]["properties"].keys()
        == Settings.model_fields.keys() - by_the_chart - for_one_machine
    )

    assert SCHEMA["definitions"]["pool"]["properties"].keys() == set(
        map(to_camel, KubernetesPool.model_fields)
    )
    derived = {"format_version", "name", "namespace", "owner", "server_url", "service_account"}
    elsewhere = {"pools", "image_pull_policy", "pull_secrets", "model_cache_claim"}
    rest = set(map(to_camel, ClusterConfig.model_fields.keys() - derived - elsewhere))
    assert values["workloads"]["properties"].keys() == rest | {"modelCache"}


class Network:
    """What the policies permit, by Kubernetes' rules. An end is an address, or a namespace and labels."""

    def __init__(self, objects, namespace):
        self._policies = [one["spec"] for (kind, _), one in objects.items() if kind == "NetworkPolicy"]
        self._namespace = namespace
        self.server = namespace, objects["Deployment", "tunery"]["spec"]["template"]["metadata"]["labels"]

    def workload(self, kind, organisation="org_1", server="tunery", **more):
        own = {"server": server, "kind": kind, "organisation": organisation, **more}
        labels = {f"tunery.dev/{key}": value for key, value in own.items()}
        return self._namespace, labels | {"app.kubernetes.io/managed-by": "tunery"}

    def permits(self, source, target, port):
        return self._lets(source, "Egress", "to", target, port) and self._lets(
            target, "Ingress", "from", source, port
        )

    def _lets(self, end, direction, side, other, port):
        policies = [
            one
            for one in self._policies
            if direction in one["policyTypes"] and self._matches({"podSelector": one["podSelector"]}, end)
        ]
        return not policies or any(
            (not rule.get("ports") or port in [one["port"] for one in rule["ports"]])
            and (not rule.get(side) or any(self._matches(peer, other) for peer in rule[side]))
            for policy in policies
            for rule in policy.get(direction.lower(), ())
        )

    def _matches(self, peer, end):
        if isinstance(end, str) != ("ipBlock" in peer):
            return False
        if block := peer.get("ipBlock"):
            holds = [
                ipaddress.ip_address(end) in ipaddress.ip_network(one)
                for one in (block["cidr"], *block.get("except", ()))
            ]
            return holds[0] and not any(holds[1:])
        name = "kubernetes.io/metadata.name"
        namespaces = peer.get("namespaceSelector", {"matchLabels": {name: self._namespace}})
        pods = peer.get("podSelector", {"matchLabels": {}})
        return namespaces["matchLabels"] == {name: end[0]} and pods["matchLabels"].items() <= end[1].items()


def test_workloads_reach_only_the_server_names_and_the_internet(release):
    network = Network(release.rendered(), release.namespace)
    job, replica, stranger = network.workload("job"), network.workload("replica"), ("other", {})
    rank = network.workload("job", team="true")
    for source in (job, replica, rank):
        assert network.permits(source, network.server, 8080)
        assert network.permits(source, ("kube-system", {}), 53)
        assert network.permits(source, "203.0.113.5", 443)
        assert network.permits(source, "2001:db8::1", 443)
        for target in (
            "169.254.169.254",
            "fd00:ec2::254",
            "10.0.0.1",
            "172.20.0.1",
            "192.168.0.1",
            "100.64.0.1",
        ):
            assert not network.permits(source, target, 80)
        for target in (job, replica, stranger, ("kube-system", {})):
            assert not network.permits(source, target, 8000)
        assert not network.permits(stranger, source, 8000)
    assert network.permits(rank, rank, 29500)
    assert not network.permits(job, rank, 29500)
    assert not network.permits(network.workload("job", server="another", team="true"), rank, 29500)
    assert network.permits(network.server, replica, 8000)
    assert not network.permits(network.server, job, 8000)
    assert network.permits(network.server, "10.0.0.1", 5432)
    assert network.permits(stranger, network.server, 8080)


def test_an_operator_widens_and_narrows_the_policies(release):
    policy = {
        "clients": [{"ipBlock": {"cidr": "10.9.0.0/16"}}],
        "monitoring": [PROMETHEUS],
        "organisations": ["org_1", "org_2"],
        "blocked": ["203.0.113.0/24", "2001:db8::/32"],
        "egress": [{"to": [{"ipBlock": {"cidr": "10.1.2.3/32"}}], "ports": [{"port": 5000}]}],
    }
    release.apply(networkPolicy=policy)
    objects = {(kind, one["metadata"]["name"]): one for kind in KINDS for one in release.every(kind)}
    network, prometheus = Network(objects, release.namespace), ("monitoring", {})
    job = network.workload("job")
    assert all(network.permits(source, network.server, 8080) for source in ("10.9.0.1", prometheus, job))
    assert not network.permits(("other", {}), network.server, 8080)
    assert network.permits(prometheus, network.workload("replica"), 8002)
    assert not network.permits(prometheus, job, 8000)
    assert [network.permits(job, "10.1.2.3", port) for port in (5000, 22)] == [True, False]
    reached = [network.permits(job, one, 443) for one in ("203.0.113.5", "2001:db8::1", "198.51.100.1")]
    assert reached == [False, False, True]
    ranks = [network.workload("job", f"org_{number}", team="true") for number in (1, 2, 3)]
    pairs = [(a, b) for a in range(3) for b in range(3) if network.permits(ranks[a], ranks[b], 29500)]
    assert pairs == [(0, 0), (1, 1)]

    closed = Network(release.rendered(networkPolicy={"internet": False}), release.namespace)
    assert not closed.permits(job, "198.51.100.1", 443)
    assert closed.permits(job, closed.server, 8080)


def test_monitoring_and_the_route_find_the_server_and_hold_the_projects_own_files(release):
    objects = release.rendered(
        "--values",
        CHART / "platforms/openshift.yaml",
        monitoring={"labels": {"release": "prometheus"}},
        route={"certificateSecret": "certificate"},
    )
    service, monitor = objects["Service", "tunery"], objects["ServiceMonitor", "tunery"]
    [port], route = service["spec"]["ports"], objects["Route", "tunery"]["spec"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == route["port"]["targetPort"] == port["name"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert route["tls"]["externalCertificate"] == {"name": "certificate"}
    assert objects["Role", "tunery-router"]["rules"][0]["resourceNames"] == ["certificate"]
    alerts, dashboard = (
        (ROOT / "monitoring" / name).read_text() for name in ("alerts.yml", "dashboard.json")
    )
    assert objects["PrometheusRule", "tunery"]["spec"] == yaml.safe_load(alerts)
    assert json.loads(objects["ConfigMap", "tunery-dashboard"]["data"]["tunery.json"]) == json.loads(
        dashboard
    )


def test_prometheus_scrapes_each_ready_replica_once(release, tmp_path):
    if not Prometheus.is_installed():
        skip_outside_ci("needs Prometheus; run .ci/install-services")
    objects = release.rendered(monitoring={"podMonitor": True}, networkPolicy={"monitoring": [PROMETHEUS]})
    triton = json.loads(objects["ConfigMap", "tunery"]["data"]["cluster.json"])["runtimes"]["triton"]
    index = "label_apps_kubernetes_io_pod_index"
    pods = {
        "plain:8000": {},
        "loading:8000": {"ready": "false"},
        "first-rank:8000": {index: "0"},
        "second-rank:8000": {index: "1"},
        "triton:8000": {"container_image": triton},
        "triton:8002": {"container_image": triton, "container_port_name": "metrics"},
    }
    usual = {"ready": "true", "container_image": "tunery:1", "container_port_name": "http"}
    scraped = []
    for endpoint in objects["PodMonitor", "tunery"]["spec"]["podMetricsEndpoints"]:
        targets = [
            {
                "targets": [address],
                "labels": {f"__meta_kubernetes_pod_{k}": v for k, v in (usual | own).items()},
            }
            for address, own in pods.items()
            if (usual | own)["container_port_name"] == endpoint["port"]
        ]
        rules = [{to_snake(key): value for key, value in rule.items()} for rule in endpoint["relabelings"]]
        job = {"job_name": "pods", "static_configs": targets, "relabel_configs": rules}
        (tmp_path / "scrape.yml").write_text(json.dumps({"scrape_configs": [job]}))
        # This only lists the targets, and calls none.
        words = [PROMTOOL, "check", "service-discovery", "--timeout=500ms", tmp_path / "scrape.yml", "pods"]
        found = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
        scraped += [(one["labels"]["instance"], one["labels"]["job"]) for one in found if one["labels"]]
    assert sorted(scraped) == [
        (one, "tunery-replicas") for one in ("first-rank:8000", "plain:8000", "triton:8002")
    ]


def test_a_package_holds_the_linked_files_and_has_tunerys_version(cluster, tmp_path):
    cluster.helm("lint", "--strict", CHART)
    cluster.helm("package", CHART, "--destination", tmp_path)
    with tarfile.open(tmp_path / f"tunery-{VERSION}.tgz") as package:
        for name in ("alerts.yml", "dashboard.json"):
            assert (
                package.extractfile(f"tunery/files/{name}").read()
                == (ROOT / "monitoring" / name).read_bytes()
            )
        assert yaml.safe_load(package.extractfile("tunery/Chart.yaml"))["appVersion"] == VERSION
