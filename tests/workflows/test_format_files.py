"""From a file to a workflow: templates, YAML, local files, the lines of errors, and the dry run."""

import base64
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path
from textwrap import dedent, indent

import pytest

from tunery.specs.errors import InputError
from tunery.workflow_files import describe, parse_values, read_workflow

HEAD = "workflow:\n  name: w\n  tasks:\n  - name: a\n    command: [sh]\n"


def one_task(keys, below=""):
    """The keys begin on line 6."""
    return HEAD + indent(dedent(keys).strip("\n"), "    ") + "\n" + dedent(below)


@pytest.fixture
def read(tmp_path):
    def read(text, *values, **datasets):
        (tmp_path / "w.yaml").write_bytes(text if isinstance(text, bytes) else dedent(text).encode())
        return read_workflow(tmp_path / "w.yaml", parse_values(values), datasets)

    return read


@pytest.fixture
def refusal(read, tmp_path):
    def refusal(text, *values, **datasets):
        with pytest.raises(InputError) as caught:
            read(text, *values, **datasets)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal


LOOP = """\
# A comment above the workflow is not rendered: {{ nothing }}
default-values:
  count: 2
  where: "{{output}}/logs"
workflow:
  name: loop
  groups:
  - name: all
    tasks:
    {%- for n in range(count) %}
    {# This comment
       has two lines. #}
    - name: node-{{ n }}
      {% if loop.first -%}
      lead: true
      {%- endif %}
      command: [sh, "{{ where }}", "{{host:node-{{ n }}}}", "{{workflow_id}}"]
      files:
      - path: /tmp/run.sh
        contents: |
          {% raw %}echo ${#A} {{output}} {{ output }}{% endraw %}
          echo LAST
    {% endfor %}
"""


def test_a_template_is_rendered_and_its_tokens_survive(read):
    assert len(read(LOOP).steps) == 2
    file = read(LOOP, "count=3")
    last = file.steps[2].task
    assert last.command == ["sh", "{{output}}/logs", "{{host:node-2}}", "{{workflow_id}}"]
    assert last.files[0].contents == "echo ${#A} {{output}} {{output}}\necho LAST\n"
    assert "- name: node-2" in file.rendered
    assert "default-values" not in file.rendered
    assert file.warnings == []


@pytest.mark.parametrize(
    ("old", "new", "start"),
    [
        ("LAST", "{{input:0}}", "line 22: groups[all].tasks[node-0].files[0].contents: {{input:0}} means"),
        (
            "LAST",
            "{{ cuont }}",
            "line 22: 'cuont' has no value. Add it to default-values, or give --set cuont",
        ),
        ("LAST", "{{ output }}", "line 22: A token has no spaces. Write {{output}}."),
        ("LAST", "{{ input:0 }}", "line 22: A token has no spaces. Write {{input:0}}."),
        ("LAST", "${#B}", "line 22: The template is not valid Jinja"),
        ("LAST", "{{ 1 / 0 }}", "line 22: The template failed: division by zero"),
        ("LAST", "{{ ''.__class__ }}", "line 22: The template failed: access to attribute"),
        ("LAST", "{% include 'w.yaml' %}", "line 22: The template failed: a template cannot read"),
        (
            "lead:",
            "laed:",
            "line 15: groups[all].tasks[node-0].laed: There is no such key. Did you mean 'lead'?",
        ),
        (
            "/tmp/run.sh",
            "/proc/x",
            "line 19: groups[all].tasks[node-0].files[0].path: It cannot be '/proc/x'",
        ),
        ("      files:", "       files:", "line 18: This is not valid YAML"),
        ("count: 2", "count: [2", "line 4: This is not valid YAML"),
    ],
)
def test_an_error_has_its_line_in_the_users_own_file(refusal, old, new, start):
    message = refusal(LOOP.replace(old, new))
    assert message.startswith(f"w.yaml, {start}")
    assert "\n" not in message


def test_what_a_macro_writes_is_blamed_on_its_call(refusal):
    macro = "{% macro keys() %}\n    image: x\n    colour: red\n{% endmacro %}\n"
    assert refusal(macro + HEAD + "{{ keys() }}\n").startswith("w.yaml, line 10: tasks[a].colour")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (one_task("inputs:\n- url: s3://b\n- task: b"), 8, "There is no task 'b'"),
        (
            one_task("inputs: [{task: b}]", "") + "  - {name: b, command: [sh], inputs: [task: a]}",
            6,
            "a -> b -> a",
        ),
        (one_task("image: a\nimage: b"), 7, "'image' is here twice"),
        (one_task("args:\n- {{output}}/x"), 7, "needs quotes"),
        (one_task("args: [{{output}}]"), 6, "needs quotes"),
        (one_task("args: ['x]\nimage: b"), 6, "not valid YAML"),
        (one_task("args: python x.py"), 6, "should be a list"),
        (one_task("args: [*.txt]"), 6, "quote"),
        (one_task("args: &me [*me]"), 6, "No finished &me"),
        (one_task("args: [!!python/name:os.system '']"), 6, "no YAML tags"),
        (one_task('args: ["\\0"]'), 6, "NUL"),
        (one_task("args: [\x1b]"), 6, "U+001B"),
        (one_task("env: {A: b}"), 6, "Did you mean 'environment'?"),
        (one_task("files:\n- path: /a"), 7, "Add it, or a localpath"),
        (one_task("files:\n- path: /a\n  localpath: gone.py"), 8, "Cannot read gone.py: No such file"),
        (one_task("files:\n- path: /a\n  localpath: ."), 8, "is not a file"),
        (one_task("files:\n- {path: /a, localpath: w.yaml, contents: x}"), 7, "Leave one out"),
        (one_task("inputs:\n- dataset: {name: d, localpath: gone}"), 7, "Cannot read gone"),
        (one_task("inputs:\n- dataset:\n  name: a b"), 8, "NAME:VERSION"),
        (one_task("credentials:\n  c:\n    1A: k"), 8, "tasks[a].credentials.c.1A: It cannot be '1A'"),
        (one_task("exitActions:\n  fail: 1\n  complete: x"), 8, "rising ranges"),
        (one_task("privileged: true"), 6, "no privileged tasks"),
        (one_task("volumeMounts:\n- /dev/shm\n- /data"), 8, "no folder of the host"),
        (one_task("outputs:\n- update_dataset: {name: d}"), 7, "cannot add to a version"),
        (HEAD + "  resources:\n    default:\n      gpus: 1", 8, "Did you mean 'gpu'?"),
        (
            HEAD + "  - name: b\n    action: train\n    spec:\n      train:\n        epochs: x",
            10,
            "train.epochs",
        ),
        (HEAD + "timeout: {}", 6, "Indent it below"),
        (HEAD + "version: 1", 6, "version 2"),
        (HEAD + "---\n" + HEAD, 7, "second YAML document"),
        (HEAD + "\timage: x", 6, "not tabs"),
        (one_task("image: x\nlead:\xa0true\nargs: []"), 7, "no-break space"),
        (f"```yaml\n{HEAD}```", 1, "Remove the ```"),
        (HEAD + "default-values: [a]", 6, "names with their values"),
        (HEAD + "default-values:\n  a: 1\n  a: 2", 8, "twice"),
        ("name: w", 1, "no `workflow:`"),
        ("workflow:", 1, "keys with their values"),
    ],
)
def test_a_mistake_is_refused_with_its_line(refusal, text, line, words):
    message = refusal(text)
    assert message.startswith(f"w.yaml, line {line}: ")
    assert words in message


def test_several_mistakes_are_told_at_once_and_no_password_is(refusal):
    lines = refusal(one_task("inputs: [url: 'https://me:hunter2@example.test']\nlead: maybe")).split("\n")
    assert [line.partition(":")[0] for line in lines] == ["w.yaml, line 6", "w.yaml, line 7"]
    assert "hunter2" not in lines[0]


def test_words_stay_as_they_were_typed(read):
    keys = """
        args: [22.10, no, 010, 1:30, 1e-4, 2024-01-02, true, null, 0x1F]
        environment: {A: 22.10, ON: off, C: true, D: "true", E: }
        exitActions:
          COMPLETE: 0,1-10
    """
    task = read(one_task(keys)).steps[0].task
    assert task.args == ["22.10", "no", "010", "1:30", "1e-4", "2024-01-02", "true", "null", "0x1F"]
    assert task.environment == {"A": "22.10", "ON": "off", "C": "True", "D": "true", "E": ""}
    assert task.exit_actions == {"COMPLETE": "0,1-10"}


def test_values_print_as_typed_and_count_as_in_osmo(read):
    used = [
        "tag",
        "tag + 1",
        "id",
        "id + 1",
        "fast",
        "1 if fast else 2",
        "debug",
        "sizes[8]",
        "given",
        "given * 2",
    ]
    keys = "args:\n" + "".join(f"- '{{{{ {one} }}}}'\n" for one in used)
    defaults = "default-values: {\n  tag: 22.10, id: 010, fast: no, debug: true, sizes: {8: small}\n}"
    task = read(one_task(keys, defaults), "given=1.50").steps[0].task
    assert task.args == ["22.10", "23.1", "010", "11", "no", "2", "True", "small", "1.50", "3.0"]


def test_set_tries_a_whole_number_then_a_fraction():
    values = parse_values(["a=3", "b=0.5", "c=x=y", "d=", "e=1"], ["e=2"])
    assert values == {"a": 3, "b": 0.5, "c": "x=y", "d": "", "e": "2"}
    assert [type(value) for value in values.values()] == [int, float, str, str, str]
    with pytest.raises(InputError, match="--set-string needs name=value"):
        parse_values([], ["a"])


def test_a_spec_has_numbers_and_truths(read):
    file = read("""
        workflow:
          name: w
          tasks:
          - name: a
            action: train
            inputs: [dataset: d]
            spec: {model: 1.10, seed: 7, train: {learning_rate: 1e-4, fast_path: false}}
          - {name: b, command: [sh], require: [a.acuracy > 0.5]}
    """)
    spec = {"model": "1.10", "seed": 7, "train": {"learning_rate": 1e-4, "fast_path": False}}
    assert file.steps[0].task.spec == spec
    assert "Did you mean 'accuracy'?" in file.warnings[0]


def test_other_ways_to_write_the_same_workflow(read):
    plain = one_task("image: x\ninputs:\n- dataset:\n    name: d")
    as_json = {
        "name": "w",
        "tasks": [{"name": "a", "command": ["sh"], "image": "{{ i }}", "inputs": [{"dataset": "d"}]}],
    }
    for text in (
        one_task("image: x\ninputs:\n- dataset:\n  name: d"),
        one_task("<<: {image: x, name: other}\ninputs: [dataset: d]\nargs:\nprivileged: false"),
        plain + "    image: x\n",
        f"---\nversion: 2\n{plain}...\n",
        plain.replace("\n", "\r\n").encode("utf-8-sig"),
        plain.encode("utf-16"),
        json.dumps({"workflow": as_json, "default-values": {"i": "x"}}),
    ):
        assert read(text).workflow == read(plain).workflow


def test_what_has_no_effect_is_a_warning_once(read):
    file = read(
        """\
        workflow:
          name: w
          resources:
            default: {cpu: 1, topology: [key: rack]}
          tasks:
          {% for name in "ab" if flag %}
          - name: {{ name }}
            command: [sh]
            hostNetwork: true
            volumeMounts: [/dev/shm]
            outputs: [dataset: {name: d, labels: [l.yaml]}, url: azure://acme/box]
          {% endfor %}
        default-values: {flag: true}
        """,
        "flag=false",
        "flga=1",
    )
    expected = [
        "For false, set flag=0",
        "does not use the value 'flga'. Did you mean 'flag'?",
        "line 4: resources.default.topology: topology has no effect",
        "line 9: tasks[a].hostNetwork",
        "line 10: tasks[a].volumeMounts",
        "Check that it is acme",
        "line 11: tasks[a].outputs[0].dataset.labels",
    ]
    for words, warning in zip(expected, file.warnings, strict=True):
        assert words in warning


def test_local_files_are_read_beside_the_workflow_without_jinja(read, tmp_path):
    (tmp_path / "run.sh").write_bytes(b"echo {{ name }} {% x %} > {{ output }}/a\r\n")
    (tmp_path / "blob").write_bytes(b"\xff\0{{input:9}}\r\n")
    keys = "files:\n- {path: /a, localpath: run.sh}\n- {path: /b, localpath: blob}"
    script, blob = read(one_task(keys)).steps[0].task.files
    assert (script.contents, script.base64) == ("echo {{ name }} {% x %} > {{output}}/a\n", False)
    assert (base64.b64decode(blob.contents), blob.base64) == (b"\xff\0{{input:9}}\r\n", True)


def test_local_files_are_limited(read, refusal, tmp_path):
    def using(name, times):
        return one_task("files:\n" + "".join(f"- {{path: /f{n}, localpath: {name}}}\n" for n in range(times)))

    (tmp_path / "full").write_bytes(bytes(1 << 20))
    (tmp_path / "over").write_bytes(bytes((1 << 20) + 1))
    os.mkfifo(tmp_path / "pipe")
    assert len(read(using("full", 3)).steps[0].task.files) == 3
    assert "over 3 MB. Give it as an input" in refusal(using("full", 4))
    assert "over 1 MB. Give it as an input" in refusal(using("over", 1))
    assert "not a file" in refusal(using("pipe", 1))


def test_local_datasets_are_laid_out_as_in_osmo(read, refusal, tmp_path):
    (shots := tmp_path / "shots").mkdir()
    text = one_task("""
        inputs:
        - dataset: {name: team/a, localpath: shots/}
        - dataset: {name: b, localpath: w.yaml}
        - dataset: {name: c, localpath: ./}
        - dataset: {name: "team/digits:2"}
        - dataset: {name: e, localpath: elsewhere/photos}
    """)
    sources = read(text, digits=shots, e=shots).steps[0].sources
    assert [(source.dataset.localpath, source.folder) for source in sources] == [
        (str(shots), "a/shots"),
        (str(tmp_path / "w.yaml"), "b"),
        (str(tmp_path), f"c/{tmp_path.name}"),
        (str(shots), "digits"),
        (str(shots), "e/photos"),
    ]
    assert "No input is a dataset called 'digit'. Did you mean 'digits'?" in refusal(
        text, digit=shots, e=shots
    )
    assert "There is no gone" in refusal(text, e=tmp_path / "gone")


def cpu_seconds():
    used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(one.ru_utime + one.ru_stime for one in used)


@pytest.mark.parametrize("section", ["workflow", "default-values"])
@pytest.mark.parametrize("level", ["[{0}, {0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}], x: {0}, y: {0}}}"])
def test_an_alias_bomb_is_refused(refusal, section, level):
    levels = "".join(f"  a{n + 1}: &a{n + 1} {level.format(f'*a{n}')}\n" for n in range(25))
    assert "With its aliases written out" in refusal(f"{section}:\n  a0: &a0 {{k: v}}\n{levels}")


def test_depth_and_size_are_limited(refusal):
    assert "nested more than 32" in refusal("workflow: " + "[" * 100 + "]" * 100)
    chain = "".join(f"  a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
    assert "nested more than 32" in refusal(f"workflow:\n  a0: &a0 x\n{chain}")
    assert "8 MB" in refusal(f"workflow: [&a {'x' * 500_000}{', *a' * 20}]")
    assert "over 1 MB" in refusal(HEAD + "#" * (1 << 20))


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "1.5 seconds"),
        ("{% for a in range(99999) %}{{ '#' * a }}{% endfor %}", "4 MB of text"),
        ("{{ 'x' * 10 ** 10 }}", "memory"),
        ("{{ 'x'.center(10 ** 10) }}", "memory"),
        ("{{ 9 ** (9 ** 9) }}", "thousands of digits"),
        ("{{ range(10 ** 9) | list }}", "Range too big"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "calls itself"),
    ],
)
def test_a_runaway_template_is_stopped(refusal, template, words):
    started = cpu_seconds()
    message = refusal(HEAD + template)
    assert message.startswith("w.yaml, line 6: The template was stopped")
    assert words in message
    assert cpu_seconds() - started < 2.5


def test_a_file_with_only_tokens_starts_no_process(read, monkeypatch):
    monkeypatch.delattr(subprocess, "run")
    assert read(one_task('args: ["{{output}}"]')).steps[0].task.args == ["{{output}}"]


def test_the_package_is_light():
    check = "import sys, tunery.workflow_files; print({'torch', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_the_manuals_examples_are_valid(read):
    manual = (Path(__file__).parents[2] / "docs/workflow-format.md").read_text()
    files = [read(text) for text in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)]
    assert [(len(file.steps), file.warnings) for file in files] == [(3, []), (4, [])]


def test_the_dry_run(read):
    file = read("""
        workflow:
          name: demo
          timeout: {exec_timeout: 2h}
          resources:
            default: {cpu: 2, memory: 512Mi}
          groups:
          - name: fitting
            tasks:
            - {name: fit, action: train, spec: {seed: 1}, inputs: [dataset: rows]}
          - name: making
            tasks:
            - {name: helper, command: [sleep, "9"], inputs: [dataset: "raw:2"]}
            - name: make
              lead: true
              image: ubuntu:24.04
              command: [sh, -c, "a\\nb\\e[2J"]
              environment: {PASSWORD: hunter2}
              credentials: {hub: {HF_TOKEN: token}}
              outputs: [dataset: {name: rows, path: out, regex: .*csv}]
              checkpoint: [{path: /work, url: s3://b/c, frequency: 90}]
    """)
    assert describe(file) == dedent("""\
        demo: 3 tasks in 2 stages, each may run 2h

        Stage 1
          group making: 2 tasks start together, and the lead decides the outcome
            make (lead)
              image       ubuntu:24.04
              command     sh -c 'a\\nb\\x1b[2J'
              resources   2 CPU, 512Mi memory
              environment PASSWORD
              credential  hub as HF_TOKEN
              output      dataset rows from {{output}}/out matching .*csv
              checkpoint  /work to s3://b/c every 90s
            helper
              command     sleep 9
              resources   2 CPU, 512Mi memory
              input 0     dataset raw:2, at {{input:0}}/raw

        Stage 2
          fit
            after       make
            action      train
            spec        {"seed": 1}
            resources   2 CPU, 512Mi memory
            data        task make, its out matching .*csv""")
