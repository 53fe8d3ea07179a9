"""Whatever is done to a workflow, it is either refused with a message or is sound. The damage is seeded."""

import copy
import json
import os
import random

import yaml
from pydantic import ValidationError

from tunery.specs.errors import InputError
from tunery.specs.workflows.bounds import walk
from tunery.specs.workflows.format import Workflow
from tunery.specs.workflows.graph import GraphError, steps_of
from tunery.specs.workflows.steps import Step
from tunery.workflow_files import describe, read_workflow

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 400))
TEXT = """\
workflow:
  name: all
  pool: main
  timeout: {exec_timeout: 1h, queue_timeout: 60}
  resources:
    default: &small {cpu: 1, memory: 1Gi}
    big: {<<: *small, gpu: 1}
  groups:
  - name: making
    barrier: false
    tasks:
    - name: make
      lead: true
      image: ubuntu
      command: [sh, /tmp/run.sh]
      environment: {PEER: "{{host:peer}}"}
      files:
      - path: /tmp/run.sh
        contents: |
          cp {{input:0}}/* {{output}}
      inputs:
      - dataset: {name: raw, regex: .*}
      outputs:
      - dataset: {name: rows, path: out}
      - url: s3://b/{{workflow_id}}
      credentials: {hub: {TOKEN: token}, git: /secrets}
      checkpoint: [{path: state, url: "gs://b/c", frequency: 10s}]
      exitActions: {COMPLETE: "0,3-5"}
    - {name: peer, command: [sleep], args: ["9"], resource: big}
  - name: fitting
    tasks:
    - name: fit
      action: automl
      inputs: [{dataset: {name: rows}}, {url: "https://example.test/e.csv", as: eval}]
      spec: {train: {epochs: 1}, automl: {space: {lora.rank: [4, 8]}}}
  - name: serving
    tasks:
    - {name: serve, action: deploy, inputs: [task: fit], require: [fit.f1 > 0.5], spec: {ask: [text: a]}}
"""
PARTS = list(walk(yaml.safe_load(TEXT)["workflow"]))[1:]
KEYS = sorted({place[-1] for place, _ in PARTS if isinstance(place[-1], str)})
KEYS += ["localpath", "base64", "volumeMounts", "subfolder", "output", "model", "", "<<", "[key]"]
VALUES = [value for _, value in PARTS]
VALUES += [
    None,
    True,
    -1,
    0,
    1e308,
    2**70,
    "",
    " ",
    "\0",
    "é²",
    "..",
    ".",
    "~",
    "a:b",
    "9" * 5000,
    [],
    {},
    [[]],
]
VALUES += ["curate", "export", "evaluate", "split", "w.yaml", "{{input:²}}", "{{uuid}}", "azure://a", [None]]
SCRAPS = [*"\n\t :-[]{},&*!|>'\"#?%\\\0\r\x85", "<<: ", "*small", "!!int ", "---\n", "\\U99999999", "\\ud800"]
JINJA = ["{{", "}}", "{% if 1 %}", "{% endif %}", "{#", "{{ '\\n' * 9 }}", "{{ [] }}", "{{- 1 -}}", "{# #}"]


def damaged(draw):
    workflow = json.loads(json.dumps(yaml.load(TEXT, yaml.CSafeLoader)["workflow"]))
    for _ in range(draw.randint(1, 2)):
        holder = draw.choice(
            [value for _, value in walk(workflow) if value and isinstance(value, dict | list)]
        )
        key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if (chance := draw.random()) < 0.3:
            del holder[key]
        else:
            is_new = chance < 0.5 and isinstance(holder, dict)
            holder[draw.choice(KEYS) if is_new else key] = copy.deepcopy(draw.choice(VALUES))
    return workflow


def scrambled(draw, scraps):
    at = draw.randrange(len(TEXT))
    return TEXT[:at] + draw.choice(scraps) + TEXT[at + draw.choice([0, 0, 1, 5, 5000]) :]


def require_sound(workflow, steps):
    assert Workflow.model_validate(workflow.model_dump(mode="json")) == workflow
    done = set()
    for step in steps:
        assert Step.model_validate_json(step.model_dump_json()) == step
        assert (
            {source.task for source in [*step.sources, *step.roles.values()]} - {None}
            <= set(step.after)
            <= done
        )
        done.add(step.task.name)


def count_sound(path, texts):
    sound = 0
    for text in texts:
        path.write_text(text)
        try:
            file = read_workflow(path)
        except InputError as error:
            assert str(error).startswith(str(path))
        else:
            require_sound(file.workflow, file.steps)
            assert describe(file).startswith(file.workflow.name)
            sound += 1
    return sound


def test_damaged_json():
    draw, sound = random.Random(1), 0
    for _ in range(EXAMPLES):
        try:
            workflow = Workflow.model_validate(damaged(draw))
            steps = steps_of(workflow)
        except (ValidationError, GraphError):
            continue
        require_sound(workflow, steps)
        sound += 1
    assert 0 < sound < EXAMPLES


def test_files_of_the_wrong_shape(tmp_path):
    draw = random.Random(2)
    texts = (yaml.dump({"workflow": damaged(draw)}, Dumper=yaml.CSafeDumper) for _ in range(EXAMPLES))
    assert 0 < count_sound(tmp_path / "w.yaml", texts) < EXAMPLES


def test_scrambled_text(tmp_path):
    draw = random.Random(3)
    texts = [scrambled(draw, SCRAPS) for _ in range(EXAMPLES // 2)]
    texts += [scrambled(draw, JINJA) for _ in range(EXAMPLES // 40)]
    assert 0 < count_sound(tmp_path / "w.yaml", texts) < len(texts)
