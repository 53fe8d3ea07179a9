"""Tunes a model and asks it, with nothing but OpenAI's client.

export OPENAI_BASE_URL=http://127.0.0.1:8080/v1 OPENAI_API_KEY=...
python openai_fine_tuning.py train.jsonl --model smollm2-135m
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import openai


def main() -> None:
    parser = argparse.ArgumentParser(description="Tunes a model, and asks it the file's first question.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--method", choices=["supervised", "dpo"], default="supervised")
    parser.add_argument("--hyperparameters", type=json.loads, default={}, help='such as {"n_epochs": 3}')
    options = parser.parse_args()
    client = openai.OpenAI(base_url=os.environ["OPENAI_BASE_URL"], _strict_response_validation=True)

    file = client.files.create(file=options.file, purpose="fine-tune")
    print("File:", client.files.wait_for_processing(file.id, poll_interval=0.5).status)
    method = {"type": options.method, options.method: {"hyperparameters": options.hyperparameters}}
    job = client.fine_tuning.jobs.create(model=options.model, training_file=file.id, method=method)
    while job.status not in ("succeeded", "failed", "cancelled"):
        time.sleep(0.5)
        job = client.fine_tuning.jobs.retrieve(job.id)
    for event in reversed(list(client.fine_tuning.jobs.list_events(job.id))):
        print("Event:", event.message)
    if job.status != "succeeded":
        sys.exit(job.error.message if job.error else "The job was cancelled.")
    print(client.files.content(job.result_files[0]).text)

    with options.file.open(encoding="utf-8-sig") as lines:
        row = json.loads(next(lines))
    asked = row.get("input") or row | {"messages": row["messages"][:-1]}
    checkpoints = [
        one.fine_tuned_model_checkpoint for one in client.fine_tuning.jobs.checkpoints.list(job.id)
    ]
    for model in (checkpoints[-1], job.fine_tuned_model):
        reply = client.chat.completions.create(model=model, temperature=0, max_tokens=100, **asked)
        print(reply.model, reply.choices[0].message.model_dump_json(exclude_none=True))


if __name__ == "__main__":
    main()
