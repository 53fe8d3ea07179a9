"""What a pod's status says, in words for someone who has no access to the cluster."""

import math
import re
import time
from collections.abc import Callable, Iterator
from datetime import datetime

from lightkube.utils.quantity import parse_quantity

from tunery.backends.interface import Fault
from tunery.backends.kubernetes.config import Manifest
from tunery.backends.kubernetes.manifests import MAIN
from tunery.specs.errors import count

Warnings = Callable[..., str | None]
_LONGEST_QUOTE, _SECONDS_TO_BE_NOTICED = 600, 30
_PULLING = (
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "RegistryUnavailable",
)
_CREATING = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_SETTING_UP = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_SECONDS_TO_BE_REPEATED = 450
"""Such a warning is kept for an hour. While its cause lasts, it is repeated, if only every 5 minutes."""
_DISRUPTIONS = {
    "PreemptionByScheduler": "The cluster preempted its pod, for one of higher priority.",
    "EvictionByEvictionAPI": "Its pod was evicted, as happens when a node is drained.",
    "DeletionByTaintManager": "Its pod was evicted, because its node is unwell or was taken out of use.",
    "DeletionByPodGC": "Its pod's node has gone.",
    "TerminationByKubelet": "Its pod was evicted by its node, which is shutting down or short of resources.",
}
_REJECTIONS = (
    r"UnexpectedAdmissionError|OutOf.+|NodeAffinity|NodeShutdown|(TopologyAffinity|SMTAlignment)Error"
)
DELETED = Fault("Its pod was deleted.", is_to_blame=False)


def quoted(message: str | None) -> str:
    return f" Kubernetes says: {' '.join(message.split())[:_LONGEST_QUOTE]}" if message else ""


def condition(found: Manifest, kind: str) -> Manifest:
    return next((one for one in found.get("status", {}).get("conditions", ()) if one["type"] == kind), {})


def holds(found: Manifest, kind: str) -> bool:
    return condition(found, kind).get("status") == "True"


def phase(pod: Manifest) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def has_ended(pod: Manifest) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def is_placed(pod: Manifest) -> bool:
    return bool(pod["spec"].get("nodeName"))


def is_unschedulable(pod: Manifest) -> bool:
    return condition(pod, "PodScheduled").get("reason") == "Unschedulable"


def is_leaving(pod: Manifest) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def seconds_placed(pod: Manifest) -> float:
    return seconds_since(condition(pod, "PodScheduled").get("lastTransitionTime"))


def seconds_running(pod: Manifest) -> float:
    starts = (one.get("state", {}).get("running", {}).get("startedAt") for one in containers(pod))
    return max(map(seconds_since, starts), default=0)


def seconds_since(moment: str | None) -> float:
    return time.time() - datetime.fromisoformat(moment).timestamp() if moment else 0


def containers(pod: Manifest) -> Iterator[Manifest]:
    for kind in ("initContainerStatuses", "containerStatuses"):
        yield from pod.get("status", {}).get(kind, ())


def hold_up(pod: Manifest, warning_about: Warnings) -> str | None:
    """Why it has not started, if that is more than the usual few seconds."""
    if not is_placed(pod):
        return _why_unplaced(pod)
    for status in containers(pod):
        waiting = status.get("state", {}).get("waiting", {})
        if waiting.get("reason") in _PULLING:
            advice = "Its name, or the registry's pull secret, is for the operator to check."
            return f"The image {status['image']} cannot be pulled. {advice}{quoted(waiting.get('message'))}"
        if waiting.get("reason") in _CREATING:
            return f"Its container cannot be made. Tell the operator.{quoted(waiting.get('message'))}"
    has_begun = phase(pod) != "Pending" or any("running" in one.get("state", {}) for one in containers(pod))
    if not has_begun and (message := warning_about(pod, *_SETTING_UP, within=_SECONDS_TO_BE_REPEATED)):
        return f"Its node cannot set its pod up yet.{quoted(message)}"
    return None


def why_it_lingers(pod: Manifest) -> str | None:
    """The timestamp is the end of its grace period."""
    if seconds_since(pod["metadata"].get("deletionTimestamp")) < _SECONDS_TO_BE_NOTICED:
        return None
    return (
        f"Its pod {pod['metadata']['name']} does not end, so it cannot be replaced. "
        "Its node may be dead, which is for the operator to check."
    )


def was_rejected(pod: Manifest) -> bool:
    """By its kubelet, before anything of it ran."""
    status = pod.get("status", {})
    is_named = re.fullmatch(_REJECTIONS, status.get("reason", ""))
    return phase(pod) == "Failed" and bool(
        is_named or status.get("message", "").startswith("Pod was rejected")
    )


def taken_away(pod: Manifest) -> Fault | None:
    status = pod.get("status", {})
    if status.get("reason") == "Evicted" and re.search(
        "exceeds the (total )?limit|exceeded its local", status.get("message", "")
    ):
        return Fault("Its pod was evicted for filling its disk.", lacked="disk")
    if was_rejected(pod):
        return Fault(f"Its node turned its pod away.{quoted(status.get('message'))}", is_to_blame=False)
    if holds(pod, "DisruptionTarget") or status.get("reason") == "Evicted":
        reason = condition(pod, "DisruptionTarget").get("reason", "TerminationByKubelet")
        return Fault(
            _DISRUPTIONS.get(reason, "The cluster took its pod away.") + quoted(status.get("message")),
            is_to_blame=False,
        )
    return None


def fault_of(pod: Manifest) -> Fault | None:
    """Of its last run that ended. None if there was none, or it ended well."""
    if fault := taken_away(pod):
        return fault
    if is_leaving(pod):
        return DELETED
    endings = (
        one.get(when, {}).get("terminated") for when in ("state", "lastState") for one in containers(pod)
    )
    if ending := next((one for one in endings if one and one["exitCode"]), None):
        if ending.get("reason") == "OOMKilled":
            return Fault("Its pod ran out of memory, and was killed.", lacked="memory")
        if ending.get("reason") in ("StartError", "ContainerCannotRun"):
            return Fault(f"Its command could not be run in the image.{quoted(ending.get('message'))}")
        output = (ending.get("message") or "").strip()
        _, marker, reason = f"\n{output}".rpartition("\nError: ")
        last = f" Its last words: {output[-_LONGEST_QUOTE:]}" if output else ""
        return Fault(reason if marker else f"Its process ended with status {ending['exitCode']}.{last}")
    if phase(pod) == "Failed":
        return Fault(f"Its pod failed.{quoted(pod['status'].get('message'))}")
    return None


def fault_of_a_neighbour(pod: Manifest) -> Fault | None:
    """A command and its worker have a container each. If one dies, the other would wait for ever."""
    return (
        fault_of(pod) if len(pod["spec"]["containers"]) > 1 and not holds(pod, "DisruptionTarget") else None
    )


def _why_unplaced(pod: Manifest) -> str | None:
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("reason") == "SchedulingGated":
        return "It waits for its turn in the cluster's queue."
    if scheduled.get("status") != "False":
        scheduler = pod["spec"].get("schedulerName", "default-scheduler")
        is_ignored = seconds_since(pod["metadata"]["creationTimestamp"]) > _SECONDS_TO_BE_NOTICED
        return f"The cluster's scheduler, {scheduler}, has not placed it." if is_ignored else None
    message, _, preemption = scheduled.get("message", "").partition(" preemption: ")
    message = message.partition(" no new claims to deallocate")[0]
    if "Insufficient" not in message:
        words = "No node of its pool will take it"
    elif "not helpful" in preemption and "victims" not in preemption:
        words = "No node is large enough for it, so it waits for the cluster to get one"
    else:
        words = "No node has room for it just now"
    return f"{words}. It asks for {_amounts(pod)}.{quoted(message)}"


def _amounts(pod: Manifest) -> str:
    # A service mesh may put a container of its own first.
    main = next(one for one in pod["spec"]["containers"] if one["name"] == MAIN)
    asked = dict(main["resources"]["requests"])
    cores, memory, disk = (
        parse_quantity(asked.pop(name, "0")) or 0 for name in ("cpu", "memory", "ephemeral-storage")
    )
    others = "".join(f"{number} of {name}, " for name, number in asked.items())
    room = f"{memory / 10**9:,.1f} GB of memory and {disk / 10**9:,.0f} GB of disk"
    return f"{others}{count(math.ceil(cores), 'core')}, {room}"
