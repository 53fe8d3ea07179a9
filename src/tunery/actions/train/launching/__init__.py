"""Has a run trained by as many processes as its spec asks for."""

import os

from tunery.actions.train.assignment import Assignment
from tunery.presets import machine
from tunery.presets.layouts import processes_of, require_possible
from tunery.presets.machine import is_under_torchrun
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.errors import InputError, count
from tunery.specs.results import TrainResult
from tunery.specs.train import TrainSpec
from tunery.storage.confinement import is_confined, may_meet_at


def checked(spec: TrainSpec) -> TrainSpec:
    """Under the user's own torchrun, that says how many processes there are."""
    if is_under_torchrun():
        here, total = int(os.environ["LOCAL_WORLD_SIZE"]), int(os.environ["WORLD_SIZE"])
        node = int(os.environ["RANK"]) // here
        spec = parsing.changed(
            spec, {"train.processes": here, "parallel.nodes": total // here, "parallel.node": node}
        )
    else:
        _require_a_way_to_meet(spec)
    require_possible(spec)
    if processes_of(spec) > 1 and spec.device not in (None, "cpu", "cuda"):
        raise InputError(
            f"Several processes cannot share the device {spec.device}. Set device to cpu or cuda; "
            "CUDA_VISIBLE_DEVICES chooses among GPUs."
        )
    return spec


def writes_the_model(spec: TrainSpec) -> bool:
    return os.environ["RANK"] == "0" if is_under_torchrun() else spec.parallel.node == 0


def train(assignment: Assignment, context: Context) -> TrainResult:
    if not assignment.done:
        context.stage("Planning" if assignment.checkpoint is None else "Loading the model")
    elif assignment.spec.parallel.nodes > 1 or is_under_torchrun():
        context.stage("Telling the other processes")
    else:
        return assignment.done
    if processes_of(assignment.spec) > 1 and not is_under_torchrun():
        from tunery.actions.train.launching.supervisor import supervise

        return supervise(assignment, context)
    from tunery.actions.train.session import Session
    from tunery.engine.team import Team, join

    team = join(assignment.spec.device) if is_under_torchrun() else Team()
    return Session(assignment, context, team).train()


def _require_a_way_to_meet(spec: TrainSpec) -> None:
    options = spec.parallel
    if not may_meet_at(options.rendezvous):
        raise InputError("The server starts the nodes. Leave parallel.rendezvous unset.")
    if is_confined() and spec.train.processes > (most := max(machine.usable_cores(), 2)):
        raise InputError(f"This server allows at most train.processes={most}. Lower it.")
    if options.node >= options.nodes:
        raise InputError(
            f"parallel.node is {options.node}, but a run on {count(options.nodes, 'node')} numbers them "
            f"from 0 to {options.nodes - 1}. Lower it, or raise parallel.nodes."
        )
    if options.nodes > 1 and not options.rendezvous:
        raise InputError("Several nodes need a place to meet. Set parallel.rendezvous=HOST:PORT of node 0.")
    if options.nodes == 1 and options.rendezvous:
        raise InputError("parallel.rendezvous is for several nodes. Set parallel.nodes too, or leave it out.")
