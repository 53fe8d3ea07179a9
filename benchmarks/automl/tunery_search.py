"""One search, with the test score of each model that was its best for a while."""

import json
import os
import time
from pathlib import Path
from typing import Any

import psutil

import tunery
from benchmarks.automl.tasks import METRICS, MODEL, TASKS
from tunery.storage.files import link_all


def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    os.sched_setaffinity(0, job["cores"])
    began, rows, metric = (
        psutil.Process().create_time(),
        TASKS[job["task"]](job["seed"]),
        METRICS[job["task"]],
    )
    (data := out.with_name("data")).mkdir()
    for name in ("train", "validation"):
        (data / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[name]))
    leaders: dict[int, dict[str, float]] = {}

    def note(event: tunery.Event) -> None:
        if event.search and (best := event.search.best) and best not in leaders:
            leaders[best] = {"seconds": time.time() - began, "validation": event.metrics[metric]}
            folder = max(out.glob(f"checkpoints/search/trial-{best}.?"))
            link_all(folder, out.with_name(f"leader-{best}"), lambda name: "/" not in name)

    result = tunery.automl(
        data,
        MODEL,
        out=out,
        eval=rows["test"],
        algorithm=job["contender"],
        time=job["seconds"] - (time.time() - began),
        spec={"seed": job["seed"]},
        callbacks=[note],
    )
    known = {1: result.default_metrics, result.best_trial: result.metrics}
    for number, leader in leaders.items():
        metrics = (
            known.get(number) or tunery.evaluate(out.with_name(f"leader-{number}"), rows["test"]).metrics
        )
        leader["test"] = metrics[metric]
    return {
        "leaders": list(leaders.values()),
        "trials": len(result.trials),
        "result": result.model_dump(mode="json"),
    }
