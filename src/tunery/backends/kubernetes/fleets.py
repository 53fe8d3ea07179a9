"""Keeps each fleet's objects as they should be, and tells what has become of their pods."""

import time
from collections import defaultdict
from collections.abc import Sequence

from tunery.backends.interface import Fault, Fleet, FleetReport, Member
from tunery.backends.kubernetes import pods
from tunery.backends.kubernetes.api import owned_by
from tunery.backends.kubernetes.config import Manifest
from tunery.backends.kubernetes.fleet_manifests import (
    DIGEST,
    INDEX,
    ONE_FEWER,
    ONE_MORE,
    PORT,
    TEAM,
    FleetManifests,
)
from tunery.backends.kubernetes.informer import Group
from tunery.backends.kubernetes.namespace import Namespace

_SCALER = "HorizontalPodAutoscaler"
_MANY_REJECTIONS, _RECENT_SECONDS = 3, 60
_SECONDS_BETWEEN_LOOKS = 5
"""At a fleet that has not changed. The watch then has told of our last call."""


class KubernetesFleets:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._api = namespace, namespace.api
        self._made = {kind: namespace.watching(kind) for kind in ("Deployment", "StatefulSet", _SCALER)}
        self._kept: dict[str, tuple[Fleet | None, float]] = {}
        self._completed: set[str] = set()
        """By this process. An earlier one may have been killed before it made the Secret."""
        self._refusals: dict[str, str] = {}

    def keep(self, fleets: Sequence[Fleet]) -> None:
        if not self._namespace.is_known:
            return
        wanted, now = {fleet.id: fleet for fleet in fleets}, time.monotonic()
        present = {key for informer in self._made.values() for key in informer.keys()}  # noqa: SIM118
        for fleet_id in {*wanted, *present, *self._kept}:
            fleet, (before, when) = (
                wanted.get(fleet_id),
                self._kept.get(fleet_id, (None, -_SECONDS_BETWEEN_LOOKS)),
            )
            if self._namespace.trouble or (fleet == before and now - when < _SECONDS_BETWEEN_LOOKS):
                continue
            self._kept[fleet_id] = fleet, now
            with self._namespace.calling(fleet_id, self._refusals):
                if fleet:
                    self._keep(fleet)
                else:
                    self._remove(fleet_id)
            if not fleet and fleet_id not in present:
                del self._kept[fleet_id]

    def report(self, fleet_id: str) -> FleetReport | None:
        if not self._namespace.is_known:
            return None
        own, teams = self._namespace.pods.group(fleet_id), defaultdict[str, list[Manifest]](list)
        for pod in own.present:
            if not pods.has_ended(pod):
                teams[pod["metadata"]["labels"].get(TEAM, pod["metadata"]["uid"])].append(pod)
        sets = self._made["StatefulSet"].group(fleet_id).present
        nodes = sets[0]["spec"]["replicas"] if sets else 1
        members, faults = [], dict[str, Fault]()
        for pod in (*own.gone, *filter(pods.has_ended, own.present)):
            faults[_id_of([pod])] = pods.fault_of(pod) or pods.DELETED
        for team in (sorted(team, key=_rank) for team in teams.values()):
            if _rank(team[0]) == 0:
                members.append(member := _member(team, nodes))
                if fault := next(filter(None, map(pods.taken_away, team)), None):
                    faults[member.id] = fault
                elif not member.is_leaving and (runs := _runs_ended(team)):
                    fault = next(filter(None, map(pods.fault_of, team)), Fault("Its process ended."))
                    faults |= {_id_of(team, earlier): fault for earlier in range(max(runs - nodes, 0), runs)}
        hold_up = self._hold_up(fleet_id, [pod for team in teams.values() for pod in team])
        return FleetReport(members, hold_up, faults, self._namespace.trouble)

    def _hold_up(self, fleet_id: str, own: Sequence[Manifest]) -> str | None:
        warning_about = self._namespace.warning_about
        reasons = [self._refusals.get(fleet_id), *(pods.hold_up(pod, warning_about) for pod in own)]
        refusals = [
            pods.condition(one, "ReplicaFailure").get("message")
            for one in self._made["Deployment"].group(fleet_id).present
        ] + [
            warning_about(one, "FailedCreate")
            for one in self._made["StatefulSet"].group(fleet_id).present
            if one.get("status", {}).get("replicas", 0) < one["spec"]["replicas"]
        ]
        reasons += [f"The cluster does not admit its pod.{pods.quoted(one)}" for one in refusals if one]
        if self._made["StatefulSet"].group(fleet_id).present:  # A ReplicaSet does not wait for a pod's name.
            reasons += map(pods.why_it_lingers, own)
        reasons.append(_rejections(self._namespace.pods.group(fleet_id)))
        return next(filter(None, reasons), None)

    def _keep(self, fleet: Fleet) -> None:
        namespace = self._namespace
        plans = FleetManifests(
            namespace.config, namespace.pool(fleet.needs.node_pool), self._api.namespace, fleet
        )
        kind = "StatefulSet" if fleet.needs.nodes > 1 else "Deployment"
        was_there = bool(self._made[kind].group(fleet.id).present)
        (self._keep_teams if fleet.needs.nodes > 1 else self._keep_deployment)(fleet, plans)
        # After a deletion, the parts that seemed to be there may have been about to go.
        (self._completed.add if was_there else self._completed.discard)(fleet.id)

    def _keep_teams(self, fleet: Fleet, plans: FleetManifests) -> None:
        present = {one["metadata"]["name"] for one in self._made["StatefulSet"].group(fleet.id).present}
        for number in range(fleet.size):
            whole, *parts = plans.team(number)
            if (name := whole["metadata"]["name"]) not in present or fleet.id not in self._completed:
                self._namespace.create(whole, *parts, *(plans.parts() if number == 0 else ()))
            present.discard(name)
        for name in present:
            self._api.delete("StatefulSet", name)

    def _keep_deployment(self, fleet: Fleet, plans: FleetManifests) -> None:
        wanted = plans.deployment()
        found, scaler = (
            next(iter(self._made[kind].group(fleet.id).present), None) for kind in ("Deployment", _SCALER)
        )
        if found is None or fleet.id not in self._completed:
            found = self._namespace.create(wanted, *plans.parts())
        if not fleet.most and scaler:
            self._api.delete(_SCALER, plans.name)
        elif fleet.most:
            self._keep_scaler(plans.autoscaler(), scaler, found)
        changes: Manifest = {}
        if (size := found["spec"]["replicas"]) < fleet.size or (size > fleet.size and not fleet.most):
            changes["/spec/replicas"] = fleet.size
        # After an upgrade, or a change to the pool. Kubernetes replaces the pods one by one.
        if found["metadata"]["annotations"].get(DIGEST) != (
            digest := wanted["metadata"]["annotations"][DIGEST]
        ):
            changes |= {
                "/spec/template": wanted["spec"]["template"],
                f"/metadata/annotations/{DIGEST.replace('/', '~1')}": digest,
            }
        pace = ONE_FEWER if self._must_make_room(fleet, found) else ONE_MORE
        if found["spec"]["strategy"].get("rollingUpdate") != pace:
            changes["/spec/strategy"] = {"rollingUpdate": pace}
        if changes:
            self._api.replace("Deployment", plans.name, changes)

    def _must_make_room(self, fleet: Fleet, found: Manifest) -> bool:
        """Without room for one more, a deployment of several does with one fewer until it is upgraded."""
        status = found.get("status", {})
        if found["spec"]["replicas"] < 2 or status.get("updatedReplicas", 0) >= status.get("replicas", 0):
            return False
        return (
            found["spec"]["strategy"].get("rollingUpdate") == ONE_FEWER
            or pods.holds(found, "ReplicaFailure")
            or any(map(pods.is_unschedulable, self._namespace.pods.group(fleet.id).present))
        )

    def _keep_scaler(self, wanted: Manifest, found: Manifest | None, deployment: Manifest) -> None:
        if found is None:
            wanted["metadata"]["ownerReferences"] = owned_by("Deployment", deployment)
            self._api.create(wanted)
            return
        notes = (before := found["metadata"].get("annotations", {})) | wanted["metadata"]["annotations"]
        if notes != before or any(
            found["spec"][key] != wanted["spec"][key] for key in ("minReplicas", "maxReplicas")
        ):
            changes = {"/spec": wanted["spec"], "/metadata/annotations": notes}
            self._api.replace(_SCALER, wanted["metadata"]["name"], changes)

    def _remove(self, fleet_id: str) -> None:
        self._completed.discard(fleet_id)
        for kind, informer in self._made.items():
            for found in informer.group(fleet_id).present:
                self._api.delete(kind, found["metadata"]["name"])


def _rejections(own: Group) -> str | None:
    """One is only replaced. If they go on, it is a wait, and so has an end."""
    recent = [
        pod
        for pod in (*own.gone, *own.present)
        if pods.was_rejected(pod)
        and pods.seconds_since(pod["metadata"]["creationTimestamp"]) < _RECENT_SECONDS
    ]
    if len(recent) < _MANY_REJECTIONS:
        return None
    return f"Nodes keep turning its pods away.{pods.quoted(recent[-1]['status'].get('message'))}"


def _member(team: Sequence[Manifest], nodes: int) -> Member:
    address = team[0].get("status", {}).get("podIP")
    is_ready = len(team) == nodes and all(
        pods.holds(pod, "Ready") and not pods.is_leaving(pod) for pod in team
    )
    url = f"http://{f'[{address}]' if ':' in address else address}:{PORT}" if address and is_ready else None
    return Member(_id_of(team), url, pods.is_leaving(team[0]))


def _id_of(team: Sequence[Manifest], runs: int | None = None) -> str:
    runs = _runs_ended(team) if runs is None else runs
    return f"replica_{team[0]['metadata']['uid'].replace('-', '')[:24]}{f'-{runs}' if runs else ''}"


def _runs_ended(team: Sequence[Manifest]) -> int:
    """A restart is counted when it begins, which may be minutes after the end. That of a pod is none."""
    runs = 0
    for pod in team:
        for status in pods.containers(pod):
            state = status.get("state", {})
            is_down = state.get("terminated", {}).get("exitCode") or (
                "waiting" in state and status.get("lastState")
            )
            runs += status["restartCount"] + bool(
                is_down and not (pods.has_ended(pod) or pods.is_leaving(pod))
            )
    return runs


def _rank(pod: Manifest) -> int:
    return int(pod["metadata"]["labels"].get(INDEX, 0))
