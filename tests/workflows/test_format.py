"""What `Workflow` takes from a tenant's JSON, and in which form it keeps it."""

import time

import pytest
from pydantic import ValidationError

from tunery.specs.workflows.format import Resources, Task, Timeouts, Workflow


def workflow(**keys):
    return Workflow.model_validate({"name": "w", "tasks": [{"name": "a", "command": ["true"], **keys}]})


def task(**keys) -> Task:
    made = workflow(**keys)
    assert Workflow.model_validate(made.model_dump(mode="json")) == made
    return made.tasks[0]


def files(*paths):
    return [{"path": path, "contents": ""} for path in paths]


def checkpoint(path):
    return [{"path": path, "url": "s3://b/c", "frequency": "10s"}]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("written", "as_file", "as_checkpoint"),
    [
        ("/tmp//a/./b", "/tmp/a/b", "/tmp/a/b"),
        ("a/b", "/a/b", "/osmo/data/output/a/b"),
        ("{{output}}/a", "/osmo/data/output/a", "/osmo/data/output/a"),
        ("/devices/{{workflow_id}}", "/devices/{{workflow_id}}", "/devices/{{workflow_id}}"),
    ],
)
def test_paths_become_plain_and_absolute(written, as_file, as_checkpoint):
    assert task(files=files(written)).files[0].path == as_file
    assert task(checkpoint=checkpoint(written)).checkpoint[0].path == as_checkpoint


@pytest.mark.parametrize(
    "path",
    [
        *("", "/", "//", "/.", "/proc/1/environ", "//dev/null", "/./sys", "/osmo", "/osmo/data"),
        *("/osmo/data/input/0", "/osmo/data/output2", "{{output}}x", "{{output}}/../input", "/tmp/../proc"),
        *(
            "../x",
            "{{input:0}}/x",
            "/tmp/{{output}}",
            "~/x",
            "/tmp/a\nb",
            "/tmp/a\\b",
            "/a" * 40,
            "/" + "a" * 300,
        ),
    ],
)
def test_a_path_outside_the_tasks_own_places_is_refused_everywhere(path):
    for keys in ({"files": files(path)}, {"credentials": {"c": path}}, {"checkpoint": checkpoint(path)}):
        with pytest.raises(ValidationError):
            workflow(**keys)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"files": files("/a", "a")}, "already has something at /a"),
        ({"files": files("/a/b", "/a")}, "collides with the file at /a"),
        ({"files": files("{{output}}")}, "is a folder"),
        ({"files": files("/s/key"), "credentials": {"c": "/s"}}, "collides with the credential"),
        ({"files": files("/a"), "checkpoint": checkpoint("/a")}, "collides with the file"),
        ({"credentials": {"c": "/w/s"}, "checkpoint": checkpoint("/w")}, "would upload the secrets"),
        ({"credentials": {"c": "{{output}}/s"}}, "kept with the task's output"),
        ({"credentials": {"../c": "/s"}}, "letters"),
        ({"credentials": {"c": {"KEY": "../k"}}}, "credential's keys"),
        ({"credentials": {"c": {"KEY": "k"}}, "environment": {"KEY": "1"}}, "twice"),
        ({"files": [{"path": "/a", "contents": "é", "base64": True}]}, "not base64"),
        ({"environment": {"A=B": "1"}}, "variable's name"),
        ({"environment": {"A\n": "1"}}, "variable's name"),
        ({"environment": {"A": "\0"}}, "NUL"),
        ({"args": ["\ud800"]}, "broken character"),
        ({"args": ["é" * 70_000]}, "over 120 kB"),
        ({"command": [""]}, "give it a command"),
        ({"name": "a\n"}, "63 letters"),
        ({"image": "--privileged"}, "image's name"),
        ({"inputs": [{}]}, "exactly one"),
        ({"inputs": [{"task": "b", "url": "s3://b"}]}, "exactly one"),
        ({"inputs": [{"task": "run-1:b"}]}, "earlier workflow"),
        ({"inputs": [{"task": "b", "credential": "c"}]}, "only a url"),
        ({"inputs": [{"task": "b", "regex": "*.txt"}]}, "For *.txt, write"),
        ({"inputs": [{"task": "b", "regex": "é("}]}, "no regular expression"),
        ({"inputs": [{"url": "file:///etc/passwd"}]}, "localpath"),
        ({"inputs": [{"url": "http://example.test/a"}]}, "https://"),
        ({"inputs": [{"url": "https://me:pw@example.test/a"}]}, "in a credential"),
        ({"inputs": [{"url": "s3://b/../c"}]}, "no . or .."),
        ({"inputs": [{"url": "swift://h/AUTH_a/c"}]}, "no swift:// storage"),
        ({"inputs": [{"dataset": {"name": ".."}}]}, "NAME:VERSION"),
        ({"inputs": [{"dataset": {"name": "d", "subfolder": ".."}}]}, "one folder"),
        ({"outputs": [{"url": "https://example.test/a"}]}, "for an input"),
        ({"outputs": [{"dataset": {"name": "d:v1"}}]}, "no tags"),
        ({"outputs": [{"dataset": {"name": "d", "path": "a/../.."}}]}, "no .."),
        ({"outputs": [{"dataset": {"name": "d", "path": "/etc"}}]}, "below {{output}}"),
        ({"outputs": [{"dataset": {"name": "d", "localpath": "/etc"}}]}, "only for an input"),
        ({"exitActions": {"FAIL": "9-3"}}, "rising"),
        ({"exitActions": {"FAIL": "1 2"}}, "rising"),
        ({"exitActions": {"FAIL": "1-9,2", "COMPLETE": "7"}}, "7 is also under FAIL"),
        ({"require": ["b.f1 == 1"]}, "TASK.METRIC"),
        ({"spec": {"a": float("nan")}}, "finite"),
        ({"spec": {"a": 10**400}}, "too large"),
        ({"spec": nested(40)}, "nested"),
        ({"spec": {"a": [0] * 30_000}}, "the specs have more"),
        ({"args": [""] * 300_000}, "200,000 values"),
        ({"environment": {f"A{index}": "" for index in range(1001)}}, "1,000 keys"),
        ({"files": [{"path": "/a", "contents": "x" * (9 << 20)}]}, "8 MB"),
        ({"inputs": [{"task": "b", "regex": f"{index:999}"} for index in range(60)]}, "regular expressions"),
    ],
)
def test_a_bad_task_is_refused(keys, words):
    with pytest.raises(ValidationError) as caught:
        workflow(**keys)
    assert words in caught.value.errors()[0]["msg"]


def test_the_limit_on_tasks_counts_all_groups():
    tasks = [{"name": f"t{index}", "command": ["true"]} for index in range(501)]
    with pytest.raises(ValidationError, match="1,000 tasks"):
        Workflow.model_validate({"name": "w", "groups": [{"name": name, "tasks": tasks} for name in "gh"]})


def test_regexes_that_are_slow_to_compile_are_checked_quickly():
    inputs = [{"task": "b", "regex": f"(?i){index}" + "[\x01-\uffff]" * 190} for index in range(40)]
    started = time.process_time()
    assert len(workflow(inputs=inputs).tasks[0].inputs) == 40
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(90, 90), ("90", 90), ("2h", 7200), ("1h30m", 5400), ("500ms", 0.5), ("P1DT2M", 86_520), (0, None)],
)
def test_times(written, seconds):
    assert Timeouts(exec_timeout=written).exec_timeout == seconds


@pytest.mark.parametrize("written", ["", "P", "P1M", "soon", "-5s", "1:30", "2 hours", True, -1, "9" * 15])
def test_what_is_no_time(written):
    with pytest.raises(ValidationError):
        Timeouts(exec_timeout=written)


def test_sizes_are_binary_as_in_osmo():
    found = Resources(cpu="500m", memory="1.5Gi", storage="2G")
    assert (found.cpu, found.memory, found.storage) == (0.5, 3 << 29, 2 << 30)
    for written in ("16", 16, "512m", "lots", "-1Gi"):
        with pytest.raises(ValidationError):
            Resources(memory=written)


def test_other_spellings_are_brought_to_one_form():
    found = task(
        inputs=[{"url": "azure://account/box/a/b"}, {"dataset": {"name": "team/d:latest"}}],
        outputs=[{"dataset": {"name": "d-{{workflow_id}}", "path": "{{output}}/best/"}}],
        files=[{"path": "/a", "contents": "aGVs\nbG8=\n", "base64": True}],
        exitActions={"complete": "1 - 3, 7", "RESCHEDULE": 4},
    )
    assert found.inputs[0].url == "az://box/a/b"
    assert (found.inputs[1].dataset.short_name, found.inputs[1].dataset.version) == ("d", None)
    assert found.outputs[0].dataset.path == "best"
    assert found.files[0].contents == "aGVsbG8="
    assert [found.after_exit(status) for status in (0, 3, 4, 5)] == [
        "COMPLETE",
        "COMPLETE",
        "RESCHEDULE",
        "FAIL",
    ]
