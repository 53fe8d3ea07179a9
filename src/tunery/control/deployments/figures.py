"""Joins what each replica has counted."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_SAMPLE = re.compile(r"([\w:]+)(?:\{(.*)\})? (.+)")


def joined_metrics(texts: Mapping[str, str]) -> str:
    """One exposition, in which the label `replica` has the key of each sample's text.

    prometheus_client's parser would rename Triton's counters, whose names lack `_total`.
    """
    families: dict[str, dict[str, None]] = {}
    for replica_id, text in texts.items():
        family = families.setdefault("", {})
        for line in text.splitlines():
            if line.startswith(("# HELP ", "# TYPE ")):
                family = families.setdefault(line.split()[2], {})
                family[line] = None
            elif sample := _SAMPLE.fullmatch(line):
                name, labels, value = sample.groups()
                labels = ",".join(filter(None, (f'replica="{replica_id}"', labels)))
                family[f"{name}{{{labels}}} {value}"] = None
    return "".join(f"{line}\n" for family in families.values() for line in family)


def joined_statistics(models: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Triton's `model_stats`, with one entry for each model."""
    return _joined_by(models, "name")


def _joined_by(entries: Iterable[dict[str, Any]], identity: str) -> list[dict[str, Any]]:
    found: dict[Any, dict[str, Any]] = {}
    for entry in entries:
        found[entry[identity]] = _added(found.get(entry[identity], {}), entry)
    return [found[key] for key in sorted(found)]


def _added(total: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    added = entry | total
    for key in entry.keys() & total.keys():
        if isinstance(entry[key], dict):
            added[key] = _added(total[key], entry[key])
        elif key == "batch_stats":
            added[key] = _joined_by([*total[key], *entry[key]], "batch_size")
        elif key == "last_inference":
            added[key] = max(total[key], entry[key])
        elif isinstance(entry[key], int | float) and key != "batch_size":
            added[key] = total[key] + entry[key]
    return added
