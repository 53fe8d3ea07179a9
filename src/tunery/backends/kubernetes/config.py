"""The operator's description of the cluster. The Helm chart writes it from its values."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from tunery.backends.pools import NodePool
from tunery.specs.base import Section
from tunery.specs.errors import InputError, suggest
from tunery.storage.spec_files import read_spec_file

FORMAT_VERSION = 1
Manifest = dict[str, Any]
"""An object or a part of one, as Kubernetes writes it."""


class KubernetesPool(NodePool):
    gpu_resource: str = "nvidia.com/gpu"
    image: str | None = Field(None, description="Unset: gpu_image if it has GPUs, or else image.")
    node_selector: dict[str, str] = {}
    tolerations: list[Manifest] = []
    affinity: Manifest | None = None
    runtime_class: str | None = None
    priority_class: str | None = None
    queue: str | None = Field(None, description="A LocalQueue of Kueue, for jobs.")
    scheduler: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    resources: dict[str, str] = Field({}, description="More for each pod with GPUs, such as RDMA devices.")


class ClusterConfig(Section):
    format_version: int = FORMAT_VERSION
    name: str = Field(
        "tunery", pattern=r"^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$", description="Marks what this server owns."
    )
    namespace: str | None = Field(None, description="Unset: the server's own.")
    server_url: str = Field(pattern=r"^https?://\S+[^/]$", description="Where pods reach the server.")
    owner: str | None = Field(
        None, description="A ConfigMap with which all that the server makes is deleted."
    )

    image: str = Field(min_length=1)
    gpu_image: str | None = None
    runtimes: dict[Literal["triton", "vllm"], str] = Field({}, description="The image of each.")
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    pull_secrets: list[str] = []
    private_pull_secrets: list[str] = Field([], description="Added for a preset whose image is private.")

    service_account: str | None = None
    security_context: Manifest = Field({}, description="Of each pod, over what 'restricted' needs.")
    task_security_context: Manifest = Field({}, description="Of the container of a workflow's command.")
    model_cache_claim: str | None = None
    env: list[Manifest] = []
    volumes: list[Manifest] = []
    volume_mounts: list[Manifest] = []
    autoscaling_metrics: list[Manifest] = Field([], description="Unset: 70% of the cores asked for.")

    waiting_jobs: int = Field(
        4, ge=1, le=10_000, description="Of one organisation, that may wait for nodes in one pool."
    )
    pools: list[KubernetesPool] = Field([KubernetesPool(name="default")], min_length=1)

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({pool.name for pool in self.pools}) < len(self.pools):
            raise ValueError("two pools have the same name")
        return self


def read_config(path: Path) -> ClusterConfig:
    content = read_spec_file(path, "cluster file")
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade tunery to open it.")
    try:
        return ClusterConfig.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            known = (KubernetesPool if len(problem["loc"]) > 1 else ClusterConfig).model_fields
            reason = f"there is no such setting. {suggest(str(problem['loc'][-1]), known)}"
        place = ", ".join(filter(None, (str(path), ".".join(map(str, problem["loc"])))))
        raise InputError(f"{place}: {reason.rstrip('.')}{'' if reason[-1] == '?' else '.'}") from None
