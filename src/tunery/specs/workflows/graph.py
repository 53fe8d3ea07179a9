"""Checks how a workflow's tasks fit together, and puts them in an order in which they can run."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping

from tunery.specs.errors import suggest
from tunery.specs.workflows import action_steps
from tunery.specs.workflows.bounds import Place
from tunery.specs.workflows.format import REQUIREMENT, Group, Input, Output, Resources, Task, Workflow
from tunery.specs.workflows.outline import Entry, Outline
from tunery.specs.workflows.outline import GraphError as GraphError
from tunery.specs.workflows.steps import Membership, Source, Step
from tunery.specs.workflows.tokens import check_tokens

_Needs = list[dict[int, Place]]
"""For each group, the groups that it waits for, and where the workflow says so."""


def steps_of(workflow: Workflow) -> list[Step]:
    """Each comes after all that it waits for. A group's tasks are together, with the lead first."""
    outline = Outline(workflow)
    tasks = {entry.task.name: action_steps.checked_task(entry, outline) for entry in outline}
    needs: _Needs = [{} for _ in outline.groups]
    waits: list[set[str]] = [set() for _ in outline.groups]
    for entry in outline:
        for other, inside in _named_before(entry, outline, tasks):
            needs[entry.group].setdefault(other.group, (*entry.place, *inside))
            waits[entry.group].add(other.task.name)
        check_tokens(entry, outline)
    sources = {name: [_source(one) for one in task.inputs] for name, task in tasks.items()}
    for entry, index, maker, output in _datasets_made_here(outline, needs):
        sources[entry.task.name][index] = _made_source(entry.task.inputs[index], maker.task.name, output)
        waits[entry.group].add(maker.task.name)

    steps: dict[str, Step] = {}
    turns: dict[str, int] = {}
    for number in _in_order(outline, needs):
        members = sorted(outline.groups[number].tasks, key=lambda task: not task.lead)
        membership = _membership(outline.groups[number], members)
        first = tasks[members[0].name]
        roles = {}
        if first.action:
            roles = action_steps.roles_of(outline.entries[first.name], first, sources[first.name], steps)
        read = waits[number] | {source.task for source in roles.values() if source.task}
        leads = {outline.leads[outline.entries[name].group] for name in read}
        after = sorted(read | leads, key=turns.__getitem__)
        for name in (member.name for member in members):
            turns[name] = len(turns)
            steps[name] = Step(
                task=tasks[name],
                resources=_resources(outline.entries[name], workflow),
                timeouts=workflow.timeout,
                sources=[] if first.action else sources[name],
                roles=roles,
                after=after,
                group=membership,
            )
    return list(steps.values())


def _named_before(entry: Entry, outline: Outline, tasks: Mapping[str, Task]) -> Iterator[tuple[Entry, Place]]:
    for index, one in enumerate(entry.task.inputs):
        if one.task:
            yield outline.before(entry, one.task, "inputs", index, "task"), ("inputs", index, "task")
    for index, requirement in enumerate(entry.task.require):
        parts = REQUIREMENT.fullmatch(requirement)
        assert parts
        other = outline.before(entry, parts[1], "require", index)
        if not action_steps.has_metrics(tasks[parts[1]].action):
            message = f"{parts[1]} has no metrics. Name a command, or an action such as train or evaluate."
            raise entry.fault(message, "require", index)
        yield other, ("require", index)


def _in_order(outline: Outline, needs: _Needs) -> list[int]:
    """As close to the file's order as they allow."""
    followers: list[list[int]] = [[] for _ in needs]
    for group, earlier in enumerate(needs):
        for other in earlier:
            followers[other].append(group)
    unmet = [len(earlier) for earlier in needs]
    ready, order = [group for group, left in enumerate(unmet) if not left], []
    while ready:
        order.append(heapq.heappop(ready))
        for follower in followers[order[-1]]:
            unmet[follower] -= 1
            if not unmet[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(needs):
        raise _cycle(outline, needs, {group for group, left in enumerate(unmet) if left})
    return order


def _cycle(outline: Outline, needs: _Needs, stuck: set[int]) -> GraphError:
    visited: dict[int, int] = {}
    group = min(stuck)
    while group not in visited:
        visited[group] = len(visited)
        group = next(other for other in needs[group] if other in stuck)
    ring = [*list(visited)[visited[group] :], group]
    names = [outline.groups[one].name for one in ring]
    shown = names if len(names) <= 12 else [*names[:8], "…", *names[-2:]]
    return GraphError(
        f"There is a cycle, in which each waits for the next: {' -> '.join(shown)}. Remove one wait.",
        needs[ring[0]][ring[1]],
    )


def _datasets_made_here(outline: Outline, needs: _Needs) -> Iterator[tuple[Entry, int, Entry, Output]]:
    """Finds the task that makes each dataset input, and adds it to `needs` unless that closes a cycle."""
    order = _in_order(outline, needs)
    turn = {group: position for position, group in enumerate(order)}
    entries = sorted(outline, key=lambda entry: turn[entry.group])
    makers: dict[str, list[tuple[Entry, Output]]] = {}
    for entry in entries:
        for output in entry.task.outputs:
            if output.dataset:
                makers.setdefault(output.dataset.short_name, []).append((entry, output))
    # For each group, a bit for itself and for every group that it waits for, however indirectly.
    reach = [1 << group for group in range(len(needs))]
    for group in order:
        for other in needs[group]:
            reach[group] |= reach[other]

    def turn_of(made: tuple[Entry, Output]) -> int:
        return turn[made[0].group]

    found = []
    for entry in entries:
        for index, dataset in enumerate(one.dataset for one in entry.task.inputs):
            if dataset and not dataset.version and not dataset.localpath:
                made = makers.get(dataset.short_name, [])
                if before := bisect_left(made, turn[entry.group], key=turn_of):
                    found.append((entry, index, *made[before - 1]))
                elif (later := bisect_right(made, turn[entry.group], key=turn_of)) < len(made):
                    found.append((entry, index, *made[later]))
    # Where two tasks read each other's datasets, the one that is listed first runs first.
    for entry, index, maker, output in sorted(found, key=lambda one: turn[one[2].group] > turn[one[0].group]):
        reader, gained = 1 << entry.group, reach[maker.group]
        if not gained & reader:
            if gained & ~reach[entry.group]:
                reach = [bits | gained if bits & reader else bits for bits in reach]
            needs[entry.group].setdefault(maker.group, (*entry.place, "inputs", index))
            yield entry, index, maker, output


def _source(one: Input) -> Source:
    dataset = one.dataset
    return Source(
        task=one.task,
        url=one.url,
        dataset=dataset,
        credential=one.credential,
        patterns=_patterns(one),
        folder=f"{dataset.short_name}/{dataset.subfolder}".rstrip("/") if dataset else "",
    )


def _made_source(one: Input, maker: str, output: Output) -> Source:
    assert output.dataset
    patterns = _patterns(output) + _patterns(one)
    return Source(task=maker, path=output.dataset.path, patterns=patterns, folder=_source(one).folder)


def _patterns(part: Input | Output) -> list[str]:
    return [regex for regex in (part.regex, part.dataset.regex if part.dataset else "") if regex]


def _membership(group: Group, members: list[Task]) -> Membership | None:
    if len(members) == 1:
        return None
    return Membership(
        name=group.name,
        lead=members[0].name,
        members=[member.name for member in members],
        barrier=group.barrier,
        is_strict=not group.ignore_nonlead_status,
    )


def _resources(entry: Entry, workflow: Workflow) -> Resources:
    name, known = entry.task.resource, workflow.resources
    if name in known:
        return known[name]
    # An action's needs are planned for it.
    if name == "default" and (not known or entry.task.action):
        return Resources()
    if name == "default":
        message = f"{entry.task.name} names no resource, and none is called default. Add one, or name one."
    else:
        hint = suggest(name, known) if known else "Add it under the workflow's resources."
        message = f"There is no resource '{name}'. {hint}"
    raise entry.fault(message, "resource")
