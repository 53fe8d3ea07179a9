"""Runs each attempt as a Job. All that it knows after a restart comes from the cluster."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from tunery.backends.interface import NOT_PLACED, Capacity, Cluster, Fault, Launch, Report
from tunery.backends.kubernetes import job_manifests, manifests, pods
from tunery.backends.kubernetes.config import Manifest
from tunery.backends.kubernetes.informer import Group
from tunery.backends.kubernetes.namespace import Namespace

_STARTING = "Its pod is starting."
_UNPLACED = Report(waiting_for=NOT_PLACED, is_placed=False, has_begun=False)
_SECONDS_TO_SHOW = 30
"""For the watch to tell of a call of ours."""
_SECONDS_BETWEEN_TRIES, _SECONDS_STUCK_ON_A_NODE = 5, 600
_SECONDS_TO_PULL = 3600
"""No timeout runs yet, and a tenant's own registry could hold a node for ever."""
_SHARE_OF_THE_RENDEZVOUS = 0.8


class KubernetesJobs:
    def __init__(self, namespace: Namespace, max_jobs: int) -> None:
        self._namespace, self._max_jobs, config = namespace, max_jobs, namespace.config
        self.pool = f"kubernetes/{namespace.api.namespace}/{config.name}"
        self._cluster = Cluster(config.pools, config.waiting_jobs, list(config.runtimes))
        self._jobs = namespace.watching("Job")
        self._launched: dict[str, float] = {}
        self._tried: dict[str, float] = {}
        self._deleted: dict[str, float] = {}
        """When, by this process."""
        self._refusals: dict[str, str] = {}

    def capacity(self) -> Capacity:
        return Capacity(self._max_jobs, trouble=self._namespace.trouble, cluster=self._cluster)

    def launch(self, launch: Launch) -> None:
        namespace, attempt_id = self._namespace, launch.attempt_id
        assert launch.needs
        self._tried[attempt_id] = time.monotonic()
        with namespace.calling(attempt_id, self._refusals):
            pool = namespace.pool(launch.needs.node_pool)
            namespace.create(
                *job_manifests.objects_of(namespace.config, pool, namespace.api.namespace, launch)
            )
            self._launched[attempt_id] = time.monotonic()

    def poll(self, attempt_id: str) -> Report | None:
        if not self._namespace.is_known:
            return None
        jobs, own_pods = self._jobs.group(attempt_id), self._namespace.pods.group(attempt_id)
        # A call that failed may have been carried out, or have repeated a launch that was whole.
        has_begun = any(pods.phase(pod) != "Pending" for pod in (*own_pods.present, *own_pods.gone))
        if (refusal := self._refusals.get(attempt_id)) and not (attempt_id in self._launched or has_begun):
            is_due = _age(self._tried, attempt_id) > _SECONDS_BETWEEN_TRIES and not self._namespace.trouble
            return replace(_UNPLACED, waiting_for=refusal, is_held_up=True, is_incomplete=is_due)
        if not jobs.present:
            return self._of_an_absent_job(attempt_id, has_been_seen=bool(jobs.gone))
        report = self._of_a_job(jobs.present[0], own_pods)
        # An earlier server may have been killed between making the Job and its Secret.
        return replace(report, is_incomplete=bool(report.waiting_for) and attempt_id not in self._launched)

    def stop(self, attempt_id: str) -> None:
        """If the call fails, the Job stays in `list`, and is found to be an orphan."""
        for notes in (self._launched, self._tried, self._refusals):
            notes.pop(attempt_id, None)
        if _age(self._deleted, attempt_id) > _SECONDS_TO_SHOW and not self._namespace.trouble:
            with self._namespace.calling(attempt_id):
                self._namespace.api.delete("Job", manifests.name_of(attempt_id))
                self._deleted[attempt_id] = time.monotonic()

    def list(self) -> Sequence[str]:
        self._deleted = {
            one: when for one, when in self._deleted.items() if _age(self._deleted, one) < _SECONDS_TO_SHOW
        }
        return (
            [*{*self._jobs.keys(), *self._tried} - self._deleted.keys()] if self._namespace.is_known else []
        )

    def _of_an_absent_job(self, attempt_id: str, has_been_seen: bool) -> Report | None:
        if not has_been_seen:
            if _age(self._launched, attempt_id) < _SECONDS_TO_SHOW:
                return _UNPLACED
            if self._may_exist(attempt_id):
                return None
        is_unmade = not has_been_seen and attempt_id not in self._launched
        return Report(
            Fault("Its Job was deleted from the cluster.", is_to_blame=False), is_incomplete=is_unmade
        )

    def _may_exist(self, attempt_id: str) -> bool:
        """The watch may be behind."""
        if not self._namespace.trouble:
            with self._namespace.calling(attempt_id):
                return self._namespace.api.get("Job", manifests.name_of(attempt_id)) is not None
        return True

    def _of_a_job(self, job: Manifest, own: Group) -> Report:
        working = [pod for pod in own.present if not pods.has_ended(pod)]
        ended = [*own.gone, *(pod for pod in own.present if pods.has_ended(pod))]
        if any(_is_first(pod) and pods.phase(pod) == "Running" for pod in working):
            if any(map(pods.fault_of, ended)) or any(map(pods.is_leaving, working)):
                return Report()  # It is told to stop, and saves a checkpoint first.
            if fault := next(filter(None, map(pods.fault_of_a_neighbour, working)), None):
                return Report(fault)
        elif fault := self._fault_of(job, [*ended, *filter(pods.is_leaving, working)]):
            return Report(fault)
        waiting = [pod for pod in working if pods.phase(pod) == "Pending"]
        if len(own.present) < job["spec"]["parallelism"] and not ended:
            report = self._without_pods(job)
        elif waiting:
            report = self._of_waiting_pods(waiting)
        else:
            return Report()
        running = [pod for pod in working if pods.phase(pod) == "Running"]
        meeting = int(job["metadata"]["annotations"][job_manifests.MEETING_SECONDS])
        is_overdue = any(pods.seconds_running(pod) > _SHARE_OF_THE_RENDEZVOUS * meeting for pod in running)
        if is_overdue and not report.fault:
            words = "Only some of its pods have started, so it gives their nodes back, and waits again."
            reason = report.waiting_for if report.is_held_up else ""
            return Report(Fault(f"{words} {reason}".strip(), is_to_blame=False))
        return replace(report, has_begun=bool(running))

    def _fault_of(self, job: Manifest, ended: Sequence[Manifest]) -> Fault | None:
        faults = [fault for pod in ended if (fault := pods.fault_of(pod))]
        if faults and job["spec"].get("suspend"):
            return Fault("The cluster's queue preempted it, for other work.", is_to_blame=False)
        if faults:  # One pod's end has the others deleted.
            return min(faults, key=lambda one: (one == pods.DELETED, one.is_to_blame and not one.lacked))
        if any(map(_is_first, ended)) or pods.holds(job, "Complete"):
            url = self._namespace.config.server_url
            return Fault(f"Its worker ended without a report. It may not have reached the server at {url}.")
        return pods.DELETED if pods.holds(job, "Failed") else None

    def _without_pods(self, job: Manifest) -> Report:
        if job["spec"].get("suspend"):
            queue = job["metadata"]["labels"].get(job_manifests.QUEUE)
            reason = (
                f"It waits for its turn in the cluster's queue {queue}." if queue else "Its Job is suspended."
            )
        elif refusal := self._namespace.warning_about(job, "FailedCreate"):
            reason = f"The cluster does not admit its pod.{pods.quoted(refusal)}"
        else:
            return _UNPLACED
        return replace(_UNPLACED, waiting_for=reason, is_held_up=True)

    def _of_waiting_pods(self, waiting: Sequence[Manifest]) -> Report:
        is_placed = all(map(pods.is_placed, waiting))
        held_up = ((pod, pods.hold_up(pod, self._namespace.warning_about)) for pod in waiting)
        pod, reason = next((pair for pair in held_up if pair[1]), (waiting[0], None))
        if reason and pods.is_placed(pod) and pods.seconds_placed(pod) > _SECONDS_STUCK_ON_A_NODE:
            return Report(Fault(reason))
        if any(pods.is_placed(one) and pods.seconds_placed(one) > _SECONDS_TO_PULL for one in waiting):
            return Report(Fault("Its pod has had a node for an hour, and has not started."))
        usual = _STARTING if is_placed else NOT_PLACED
        return Report(waiting_for=reason or usual, is_placed=is_placed, is_held_up=reason is not None)


def _is_first(pod: Manifest) -> bool:
    return bool(pod["metadata"].get("annotations", {}).get(job_manifests.INDEX, "0") == "0")


def _age(notes: dict[str, float], attempt_id: str) -> float:
    return time.monotonic() - notes.get(attempt_id, -math.inf)
