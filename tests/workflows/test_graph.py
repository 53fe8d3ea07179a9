"""How tasks fit together: the order, the edges, tokens, datasets and the roles of an action's inputs."""

import random
import time

import pytest

from tunery.specs.workflows.format import MOST_TASKS, Resources, Workflow
from tunery.specs.workflows.graph import GraphError, steps_of
from tunery.specs.workflows.steps import Source

DATA, EVAL = {"url": "s3://b/train.csv"}, {"url": "s3://b/test.csv"}


def inputs_of(inputs):
    return [{"task": one} if isinstance(one, str) else one for one in inputs]


def command(name, *inputs, **keys):
    return {"name": name, "command": ["true"], "inputs": inputs_of(inputs), **keys}


def action(name, kind, *inputs, **keys):
    return {"name": name, "action": kind, "inputs": inputs_of(inputs), **keys}


def group(name, *tasks, **keys):
    return {"name": name, "tasks": list(tasks), **keys}


def dataset(name, **keys):
    return {"dataset": {"name": name, **keys}}


def steps(*parts, **keys):
    kind = "groups" if "tasks" in parts[0] else "tasks"
    workflow = Workflow.model_validate({"name": "w", kind: list(parts), **keys})
    return {step.task.name: step for step in steps_of(workflow)}


def refusal(*parts, **keys):
    with pytest.raises(GraphError) as caught:
        steps(*parts, **keys)
    return caught.value


def origins(step):
    return {role: source.task or source.url for role, source in step.roles.items()}


def test_tasks_may_be_listed_in_any_order():
    found = steps(command("c", "b", "a"), command("b", "a"), command("a"), command("d"))
    assert [(name, step.after) for name, step in found.items()] == [
        ("a", []),
        ("b", ["a"]),
        ("c", ["a", "b"]),
        ("d", []),
    ]
    assert [source.task for source in found["c"].sources] == ["b", "a"]


def test_a_group_waits_as_one_and_is_waited_for_with_its_lead():
    found = steps(
        group("last", command("reader", "helper")),
        group("pair", command("helper", "source"), command("boss", lead=True), ignoreNonleadStatus=False),
        group("first", command("source")),
    )
    assert list(found) == ["source", "boss", "helper", "reader"]
    assert found["boss"].after == found["helper"].after == ["source"]
    assert found["reader"].after == ["boss", "helper"]
    assert found["reader"].group is None
    assert found["helper"].group.model_dump() == {
        "name": "pair",
        "lead": "boss",
        "members": ["boss", "helper"],
        "barrier": True,
        "is_strict": True,
    }


def test_a_cycle_is_named_without_the_tasks_that_only_follow_it():
    error = refusal(command("tail", "a"), command("a", DATA, "b"), command("b", "c"), command("c", "a"))
    assert ": a -> b -> c -> a." in str(error)
    assert error.place == ("tasks", 1, "inputs", 1, "task")


def test_groups_can_form_a_cycle_though_their_tasks_do_not():
    error = refusal(
        group("g", command("a", lead=True), command("b", "c")),
        group("h", command("c", lead=True), command("d", "a")),
    )
    assert "g -> h -> g" in str(error)


TRAIN = action("train", "train", DATA)


@pytest.mark.parametrize(
    ("parts", "words", "place"),
    [
        ([command("first"), command("b", "frist")], "Did you mean 'first'?", "tasks.1.inputs.0.task"),
        ([command("a", "a")], "itself", "tasks.0.inputs.0.task"),
        ([command("My_task"), command("my-task")], "taken", "tasks.1.name"),
        ([group("a", command("A"))], "taken", "groups.0.tasks.0.name"),
        (
            [group("g", command("a")), group("h", command("b", "g"))],
            "is a group",
            "groups.1.tasks.0.inputs.0.task",
        ),
        ([group("g", command("a"), command("b"))], "no leads", "groups.0"),
        ([group("g", command("a", lead=True), command("b", lead=True))], "2 leads", "groups.0.tasks.1.lead"),
        (
            [group("g", command("a", lead=True), command("b", "a"))],
            "together",
            "groups.0.tasks.1.inputs.0.task",
        ),
        ([command("a", resource="gpu")], "no resource 'gpu'", "tasks.0.resource"),
        ([command("a", DATA, EVAL, args=["{{input:2}}"])], "2 inputs", "tasks.0.args.0"),
        ([command("a", DATA, args=["{{input:00}}"])], "1 input", "tasks.0.args.0"),
        (
            [command("a"), command("b", environment={"X": "{{input:a}}"})],
            "no inputs",
            "tasks.1.environment.X",
        ),
        ([command("a"), command("b", DATA, args=["{{input:a}}"])], "No input is a task", "tasks.1.args.0"),
        (
            [command("a"), command("b", files=[{"path": "/f", "contents": "{{host:a}}"}])],
            "its own group",
            "tasks.1.files.0.contents",
        ),
        ([command("a", outputs=[{"url": "s3://b/{{output}}"}])], "in a url", "tasks.0.outputs.0.url"),
        ([action("a", "train", DATA, spec={"model": "{{input:0}}"})], "a spec", "tasks.0.spec.model"),
        (
            [action("a", "curate", DATA), command("b", require=["a.f1 > 0"])],
            "no metrics",
            "tasks.1.require.0",
        ),
        ([TRAIN, command("b", require=["trian.f1 > 0"])], "Did you mean 'train'?", "tasks.1.require.0"),
        ([command("a", spec={"seed": 1})], "Only an action", "tasks.0.spec"),
        ([command("a", DATA | {"as": "data"})], "Only an action", "tasks.0.inputs.0.as"),
        ([action("a", "deplo")], "Did you mean 'deploy'?", "tasks.0.action"),
        ([action("a", "train", DATA, image="ubuntu")], "no image", "tasks.0.image"),
        ([action("a", "train", DATA, exitActions={"FAIL": "0"})], "no exitActions", "tasks.0.exitActions"),
        ([action("a", "train", DATA, output="x.csv")], "has none", "tasks.0.output"),
        ([group("g", command("a", lead=True), TRAIN)], "share a group", "groups.0.tasks.1.action"),
        (
            [action("a", "train", DATA, spec={"train": {"epoch": 1}})],
            "train.epochs",
            "tasks.0.spec.train.epoch",
        ),
        ([action("a", "train", DATA, spec={"seed": 1, "lora.rank": -1})], "-1", "tasks.0.spec.lora.rank"),
        ([action("a", "deploy", spec={"model": "m", "replicas": 0})], "cannot be 0", "tasks.0.spec.replicas"),
        ([action("a", "train")], "needs data", "tasks.0.action"),
        ([action("a", "evaluate", DATA)], "needs a model", "tasks.0.action"),
        ([action("a", "deploy")], "needs a model", "tasks.0.action"),
        ([command("a"), action("b", "deploy", "a")], "spec.model", "tasks.1.inputs.0"),
        ([action("a", "export", DATA | {"as": "model"})], "spec.model", "tasks.0.inputs.0"),
        (
            [TRAIN, action("b", "export", "train", spec={"model": "m"})],
            "comes from train",
            "tasks.1.spec.model",
        ),
        (
            [TRAIN, action("b", "automl", "train", spec={"automl.models": ["m"]})],
            "comes from",
            "tasks.1.spec.model",
        ),
        ([TRAIN, action("b", "evaluate", "train", DATA, EVAL)], "no eval", "tasks.1.inputs.2"),
        (
            [TRAIN, action("b", "train", {"task": "train", "as": "data"})],
            "writes no data",
            "tasks.1.inputs.0",
        ),
        (
            [TRAIN, action("b", "split", {"task": "train", "as": "model"})],
            "takes no model",
            "tasks.1.inputs.0.as",
        ),
        ([TRAIN, action("b", "evaluate", "train"), action("c", "train", "b")], "no data", "tasks.2.inputs.0"),
        ([action("a", "train", DATA, EVAL, DATA)], "already has its eval", "tasks.0.inputs.2"),
    ],
)
def test_a_fault_is_refused_with_its_place(parts, words, place):
    error = refusal(*parts)
    assert words in str(error)
    assert ".".join(map(str, error.place)) == place


def test_tokens_that_mean_something_stay_as_they_are():
    words = ["{{input:0}}", "{{input:a}}", "{{host:c}}", "{{host:b}}", "{{output}}", "{{uuid}}", "{{other}}"]
    found = steps(
        group("g", command("a")), group("h", command("b", "a", args=words, lead=True), command("c"))
    )
    assert found["b"].task.args == words


def test_resources_fall_back_to_default():
    named = {"default": {"cpu": 2}, "big": {"gpu": 8}}
    found = steps(command("a"), command("b", resource="big"), resources=named)
    assert (found["a"].resources, found["b"].resources) == (Resources(cpu=2), Resources(gpu=8))
    assert steps(command("a"))["a"].resources == Resources()
    assert "none is called default" in str(refusal(command("a"), resources={"big": {}}))
    assert steps(TRAIN, resources={"big": {"gpu": 8}})["train"].resources == Resources()


def test_a_dataset_that_the_workflow_makes_is_read_from_its_task():
    found = steps(
        command("reader", dataset("team/shots", regex="a")),
        command("maker", outputs=[dataset("shots", path="best/", regex="b")]),
        command("pinned", dataset("shots:3"), dataset("shots", localpath="/data", subfolder="data")),
    )
    assert found["reader"].sources == [Source(task="maker", path="best", patterns=["b", "a"], folder="shots")]
    assert found["reader"].after == ["maker"]
    assert list(found).index("maker") < list(found).index("reader")
    assert found["pinned"].after == []
    assert [source.folder for source in found["pinned"].sources] == ["shots", "shots/data"]


def test_each_task_of_a_chain_reads_the_version_before_its_own():
    found = steps(*(command(name, dataset("d"), outputs=[dataset("d")]) for name in "abc"))
    assert [step.sources[0].task for step in found.values()] == [None, "a", "b"]


def test_a_dataset_is_the_stored_one_where_an_edge_would_close_a_cycle():
    found = steps(command("a", dataset("d")), command("b", "a"), command("c", "b", outputs=[dataset("d")]))
    assert (found["a"].after, found["a"].sources[0].dataset.name) == ([], "d")
    pair = steps(group("g", command("a", dataset("d"), lead=True), command("b", outputs=[dataset("d")])))
    assert pair["a"].sources[0].task is None


def test_roles_follow_from_what_each_input_gives():
    found = steps(
        command("script"),
        action("clean", "data curate", "script"),
        action("train", "train", "clean", EVAL),
        action("swapped", "train", EVAL, DATA | {"as": "data"}),
        action("prune", "prune", "train", require=["swapped.f1 >= 0.5"]),
        action("own", "retrain", DATA, "prune"),
        action("other", "retrain", "prune", DATA | {"as": "eval"}),
        action("score", "evaluate", "prune"),
        action("guess", "inference", "own"),
        action("again", "curate", "own"),
        action("shards", "curate", {"task": "own", "as": "model"}),
        action("serve", "deploy", "own", spec={"name": "qa-{{workflow_id}}"}),
        command("call", "serve"),
    )
    assert {name: origins(step) for name, step in found.items() if step.roles} == {
        "clean": {"data": "script"},
        "train": {"data": "clean", "eval": EVAL["url"]},
        "swapped": {"data": DATA["url"], "eval": EVAL["url"]},
        "prune": {"model": "train", "data": "clean", "eval": EVAL["url"]},
        "own": {"model": "prune", "data": DATA["url"]},
        "other": {"model": "prune", "data": "clean", "eval": DATA["url"]},
        "score": {"model": "prune", "data": EVAL["url"]},
        "guess": {"model": "own", "data": DATA["url"]},
        "again": {"data": DATA["url"]},
        "shards": {"model": "own", "data": DATA["url"]},
        "serve": {"model": "own"},
    }
    assert (found["clean"].task.action, found["guess"].task.action) == ("curate", "predict")
    assert found["prune"].after == ["clean", "train", "swapped"]
    assert (found["again"].after, found["prune"].sources) == (["own"], [])


@pytest.mark.parametrize("seed", range(30))
def test_random_datasets_never_put_a_task_before_what_it_reads(seed):
    draw = random.Random(seed)
    tasks = [
        command(
            f"t{index}",
            *(f"t{other}" for other in range(index) if draw.random() < 0.1),
            *(dataset(f"d{draw.randrange(8)}") for _ in range(2)),
            outputs=[dataset(f"d{draw.randrange(8)}")],
        )
        for index in range(12)
    ]
    draw.shuffle(tasks)
    done = set()
    for name, step in steps(*tasks).items():
        assert {source.task for source in step.sources if source.task} == set(step.after) <= done
        done.add(name)
    assert len(done) == 12


def test_the_longest_chain_and_the_longest_cycle_are_quick():
    chain = [command(f"t{index}", f"t{index + 1}") for index in range(MOST_TASKS - 1)]
    started = time.process_time()
    assert list(steps(*chain, command(f"t{MOST_TASKS - 1}")))[-1] == "t0"
    assert len(str(refusal(*chain, command(f"t{MOST_TASKS - 1}", "t0")))) < 300
    assert time.process_time() - started < 5
