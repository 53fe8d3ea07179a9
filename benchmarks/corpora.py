"""Reads the public data sets, without tunery's readers, so that the peers do not depend on them."""

import csv
import json
import os
from pathlib import Path
from typing import Any

Record = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("TUNERY_BENCH_DATA", ROOT.parent / "shared" / "data")).resolve()


def data_file(name: str) -> Path:
    path = DATA / name
    if not path.is_file():
        raise SystemExit(f"{path} is missing. Set TUNERY_BENCH_DATA to the folder that holds {name}.")
    return path


def read_table(name: str) -> list[dict[str, str]]:
    with data_file(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def banking77(split: str) -> list[Record]:
    return [{"text": row["text"], "label": row["category"]} for row in read_table(f"banking77/{split}.csv")]


def exchange(question: str, answer: str) -> Record:
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}


def dolly() -> list[Record]:
    rows = json.loads(data_file("dolly/dolly.json").read_text(encoding="utf-8"))
    return [
        exchange(f"{row['instruction']}\n\n{row['context']}".strip(), row["response"].strip()) for row in rows
    ]


def e2e(name: str) -> list[Record]:
    """One exchange for each distinct input, with its first reference."""
    references: dict[str, str] = {}
    for row in read_table(f"e2e-nlg/{name}.csv"):
        references.setdefault(row["mr"], row["ref"])
    return [exchange(meaning, reference) for meaning, reference in references.items()]


def squad(split: str) -> list[Record]:
    articles = json.loads(data_file(f"squad/{split}.json").read_text(encoding="utf-8"))["data"]
    return [
        {
            "id": question["id"],
            "question": question["question"],
            "context": paragraph["context"],
            "answers": [{"text": a["text"], "start": a["answer_start"]} for a in question["answers"]],
        }
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]


def wnut17(split: str) -> list[Record]:
    sentences: list[Record] = [{"tokens": [], "tags": []}]
    for line in data_file(f"wnut17/{split}.conll").read_text(encoding="utf-8").split("\n"):
        if line.strip():
            token, tag = line.rsplit("\t", 1)
            sentences[-1]["tokens"].append(token)
            sentences[-1]["tags"].append(tag.strip())
        else:
            sentences.append({"tokens": [], "tags": []})
    return [sentence for sentence in sentences if sentence["tokens"]]


def preference_pairs() -> list[Record]:
    roles = {"system": "system", "human": "user", "gpt": "assistant"}

    def messages(turns: list[Record]) -> list[Record]:
        return [{"role": roles[turn["from"]], "content": turn["value"]} for turn in turns]

    rows = json.loads(data_file("preference/dpo_en_demo.json").read_text(encoding="utf-8"))
    return [
        {"prompt": messages(row["conversations"])}
        | {side: messages([row[side]]) for side in ("chosen", "rejected")}
        for row in rows
    ]
