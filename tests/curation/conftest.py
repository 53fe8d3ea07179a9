import json
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

import tunery
from tunery.data.curation import intake


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@dataclass
class Curated:
    result: tunery.CurateResult
    kept: list
    removed: list

    @property
    def texts(self):
        return [record["text"] for record in self.kept]

    @property
    def reasons(self):
        return {row["place"]: row["reason"] for row in self.removed}

    def warns(self, words):
        return any(words in warning for warning in self.result.warnings)


@pytest.fixture
def curate(tmp_path):
    numbers = count()

    def run(data, spec=None, **options):
        out = tmp_path / "out" / f"{next(numbers)}.jsonl"
        result = tunery.curate(data, out=out, spec={"processes": 1} | (spec or {}), **options)
        run = Curated(result, lines_of(out), lines_of(result.removed_file))
        assert (result.kept, result.removed) == (len(run.kept), len(run.removed))
        assert sum(stage.removed for stage in result.stages) == result.removed
        assert result.examples == result.kept + result.removed + result.set_aside
        return run

    return run


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(intake, "_CHUNK_ROWS", 7)
    monkeypatch.setattr(intake, "_HEAD_ROWS", 12)
