"""Puts a job's questions to the server, since the job's own process has no token."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tunery.specs.children import Child, Outcome
from tunery.specs.errors import InputError
from tunery.specs.service.attempts import ChildReport, ChildReports, Door, StoredFile
from tunery.specs.service.jobs import ENDED
from tunery.worker.children import FOLDER
from tunery.worker.link import Link
from tunery.worker.transfers import Transfers


class Relay:
    def __init__(self, link: Link, transfers: Transfers, folder: Path) -> None:
        self._link, self._transfers, self._folder = link, transfers, folder / FOLDER

    def answer(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        calls: dict[str, Callable[..., Any]] = {
            "start": self._start,
            "look": self._look,
            "fetch": self._fetch,
            "discard": self._discard,
            "group": lambda: self._link.call("POST", "/group"),
            "door": lambda **door: self._link.call("PUT", "/door", Door(**door)),
            "deploy": lambda method: self._link.call(method, "/deployment"),
        }
        try:
            return calls[name](**arguments) or {}
        except InputError as refusal:
            return {"refusal": str(refusal)}

    def _start(self, child: dict[str, Any]) -> Any:
        return self._link.call("POST", "/children", Child(**child))

    def _look(self, keys: list[str]) -> dict[str, Any]:
        found = ChildReports(**self._link.call("GET", f"/children?{urlencode({'key': keys}, doseq=True)}"))
        return {
            "at_once": found.at_once,
            "is_working": any(one.status not in ("queued", "paused") for one in found.children),
            "ended": [self._outcome(one).model_dump() for one in found.children if one.status in ENDED],
        }

    def _outcome(self, report: ChildReport) -> Outcome:
        if report.lacked_room:
            raise InputError(f"{report.job} failed, and goes on when this job is retried: {report.error}")
        outcome = Outcome(key=report.key, is_refusal=report.is_refusal, seconds=report.seconds)
        if report.result is None:
            return outcome.model_copy(update={"error": report.error or f"{report.job} was cancelled."})
        self._link.download(report.result, file := self._folder / "result.json")
        return outcome.model_copy(update={"result": json.loads(file.read_bytes())})

    def _fetch(self, key: str) -> None:
        files = [StoredFile(**one) for one in self._link.call("GET", f"/children/files?key={key}")]
        self._transfers.fetch_input(files, self._folder / key)

    def _discard(self, key: str, sparing: str | None) -> None:
        self._link.call("DELETE", f"/children/files?{urlencode({'key': key, 'sparing': sparing or ''})}")
