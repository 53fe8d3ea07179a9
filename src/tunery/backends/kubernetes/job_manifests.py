"""The objects of an attempt."""

from tunery.backends.interface import Launch
from tunery.backends.kubernetes import command_manifests, manifests
from tunery.backends.kubernetes.config import ClusterConfig, KubernetesPool, Manifest
from tunery.backends.pools import memory_to_plan_for
from tunery.backends.sandboxes.pod import DOOR_PORT

INDEX = "batch.kubernetes.io/job-completion-index"
QUEUE, MEETING_SECONDS = "kueue.x-k8s.io/queue-name", "tunery.dev/rendezvous-seconds"
_SECONDS_TO_SAVE = 120
_SECONDS_KEPT = 86_400
"""The server deletes a Job at once. This is for when it never comes back."""


def objects_of(config: ClusterConfig, pool: KubernetesPool, namespace: str, launch: Launch) -> list[Manifest]:
    """The Job, and what it owns."""
    needs, name = launch.needs, manifests.name_of(launch.attempt_id)
    assert needs
    labels, program = manifests.labels_of(config, launch.attempt_id, "job", needs), needs.program
    words = ["worker", "run", "--server", config.server_url, "--token-file", manifests.TOKEN_FILE]
    if pool.max_memory_bytes:
        words += ["--plan-for", str(memory_to_plan_for(pool.max_memory_bytes))]
    parts, variables = [manifests.secret(name, labels, token=launch.token)], dict[str, str | Manifest]()
    if is_team := needs.nodes > 1:
        variables["NODE_RANK"] = manifests.from_field(f"metadata.annotations['{INDEX}']")
        words += [
            "--node",
            "$(NODE_RANK)",
            "--rendezvous",
            f"{name}-0.{name}.{namespace}.svc:{program.rendezvous_port}",
        ]
        words += ["--timeout", str(program.rendezvous_seconds)]
        selector = {manifests.PURPOSE: launch.attempt_id}
        parts.append(manifests.meeting_place(name, labels, selector, program.rendezvous_port))
    if needs.container:
        containers = command_manifests.containers(config, pool, needs, words)
        if host := needs.container.host:
            parts.append(
                manifests.meeting_place(host, labels, {manifests.PURPOSE: launch.attempt_id}, DOOR_PORT)
            )
    else:
        main = manifests.container(
            config, pool, needs, variables, command=program.command, args=words, calls_the_server=True
        )
        containers = {"containers": [main]}
    template = manifests.pod(
        config,
        pool,
        needs,
        labels,
        **containers,
        restartPolicy="Never",
        terminationGracePeriodSeconds=_SECONDS_TO_SAVE,
        subdomain=name if is_team else None,
    )
    spec = {
        "template": template,
        "completions": needs.nodes,
        "parallelism": needs.nodes,
        "completionMode": "Indexed" if is_team else "NonIndexed",
        # The server tries again, under a new token. And a pod that is told to stop must first save.
        "backoffLimit": 0,
        "podReplacementPolicy": "Failed",
        "ttlSecondsAfterFinished": _SECONDS_KEPT,
        "suspend": pool.queue is not None,
    }
    metadata = {
        "name": name,
        "labels": pool.labels | labels | ({QUEUE: pool.queue} if pool.queue else {}),
        "annotations": pool.annotations | {MEETING_SECONDS: str(program.rendezvous_seconds)},
    }
    return [{"kind": "Job", "metadata": metadata, "spec": spec}, *parts]
