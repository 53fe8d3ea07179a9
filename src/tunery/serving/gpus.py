"""The GPUs that this process may use, as nvidia-smi reports them. Asking torch would load it."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass

_FIELDS = "index,uuid,utilization.gpu,memory.used,memory.total,power.draw,power.limit"
_SCALES = {
    "utilization": 0.01,
    "memory_used_bytes": 1 << 20,
    "memory_total_bytes": 1 << 20,
    "power_usage": 1,
    "power_limit": 1,
}


@dataclass(frozen=True)
class Gpu:
    uuid: str
    figures: dict[str, float]
    """By the ends of Triton's names for them. A card may lack some."""


def visible_gpus() -> list[Gpu]:
    if (wanted := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return []
    try:
        query = ["nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"]
        lines = subprocess.run(query, capture_output=True, text=True, timeout=5, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [cells for line in lines.splitlines() if len(cells := line.split(", ")) == 2 + len(_SCALES)]
    if wanted is not None:
        names = wanted.replace(" ", "").split(",")
        rows = [row for name in names for row in rows if name == row[0] or (name and row[1].startswith(name))]
    return [Gpu(row[1], _figures(row[2:])) for row in rows]


def _figures(cells: list[str]) -> dict[str, float]:
    figures = {}
    for (name, scale), cell in zip(_SCALES.items(), cells, strict=True):
        with suppress(ValueError):  # [N/A]
            figures[name] = float(cell) * scale
    return figures
