"""Rows that even a random model can tell apart, and ways to look at what was written."""

import csv
import json
import random
from pathlib import Path

from tests.toy_data import FILLER, KINDS

NAMES = ["animal", "colour", "fruit"]


def texts(count=30, seed=0):
    generator, made = random.Random(seed), []
    for number in range(count):
        name = NAMES[number % 3]
        words = [name] * 5 + [generator.choice(KINDS[name]), *generator.sample(FILLER, 2)]
        made.append({"text": " ".join(words) + f" {seed}{number}", "label": name})
    return made


def bare(records):
    if "messages" in records[0]:
        return [{"messages": record["messages"][:-1]} for record in records]
    targets = ("label", "tags", "answers")
    return [{name: value for name, value in record.items() if name not in targets} for record in records]


def class_in(body):
    return body["messages"][-1]["content"].split()[0]


def written(result):
    return [json.loads(line) for line in Path(result.out).read_text().splitlines()]


def table(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def saved(path, rows, encoding="utf-8", **options):
    with Path(path).open("w", newline="", encoding=encoding, errors="replace") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


def exported(path, change=lambda number, result: result):
    """As Label Studio exports tasks whose predictions were opened, changed and submitted."""
    tasks = json.loads(Path(path).read_text())
    for number, task in enumerate(tasks):
        result = change(number, task.pop("predictions", [{"result": []}])[0]["result"])
        done = [] if result is None else [{"id": number, "result": result, "was_cancelled": False}]
        task |= {"id": number + 1, "annotations": done, "predictions": [number], "drafts": [], "meta": {}}
    (export := Path(path).with_name("export.json")).write_text(json.dumps(tasks[::-1]))
    return export
