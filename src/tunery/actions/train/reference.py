"""What the starting model makes of each pair. DPO needs no more of it, so no copy of that model is kept."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from tunery.engine import hardware, memory
from tunery.engine.examples import Example, Examples
from tunery.engine.path import ModelPath
from tunery.engine.team import Team
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.train import TrainSpec
from tunery.storage import files
from tunery.tasks.preference.codec import leads

_FILE = "reference/leads.npy"
_EXAMPLES_AT_ONCE = 64


class Reference:
    def __init__(self, train: Examples, held: Examples | None) -> None:
        self._train, self._held = train, held or Examples()
        self._leads = np.zeros(0)

    def compute(self, path: ModelPath, spec: TrainSpec, store: Path, run: str, context: Context) -> None:
        """Before step 1. A run that is stopped after this finds the result in `store`."""
        facts = json.dumps([run, spec.train.max_length, spec.train.precision, spec.method, spec.device])
        folder = store / hashlib.sha256(facts.encode()).hexdigest()[:24]
        if path.team.from_leader(folder.is_dir()):
            self.restore(folder, path.team)
            return

        def as_in_a_step(part: Sequence[Example]) -> Tensor:
            with hardware.autocast(path.device, hardware.DTYPES[spec.train.precision or "fp32"]):
                return path.outputs(part)

        context.stage("Scoring the pairs with the starting model")
        found = [
            _leads_of(path, self._train, as_in_a_step, context),
            _leads_of(path, self._held, None, context),
        ]
        self._teach(np.concatenate(found))
        if path.team.leads:
            with files.new_folder(folder) as partial:
                self.save(partial)

    def restore(self, folder: Path, team: Team) -> None:
        wanted = len(self._train) + len(self._held)
        stored = team.from_leader(_read(folder / _FILE) if team.leads else [])
        if len(stored) != wanted:
            raise InputError(f"{folder / _FILE} is missing or damaged. Restore it, or add --overwrite.")
        self._teach(np.array(stored))

    def save(self, folder: Path) -> None:
        """Each checkpoint has it, so that it can be resumed anywhere."""
        (folder / _FILE).parent.mkdir()
        np.save(folder / _FILE, self._leads, allow_pickle=False)

    def _teach(self, found: NDArray[np.float64]) -> None:
        self._leads = found
        self._train.teach({"lesson": found[: len(self._train)]}, whole=True)
        self._held.teach({"lesson": found[len(self._train) :]}, whole=True)


def _leads_of(
    path: ModelPath,
    examples: Examples,
    compute: Callable[[Sequence[Example]], Tensor] | None,
    context: Context,
) -> NDArray[np.float64]:
    found = [np.zeros(0)]
    for start in range(0, len(examples), _EXAMPLES_AT_ONCE):
        part = examples[start : start + _EXAMPLES_AT_ONCE]

        def tell(done: int, _: int, start: int = start) -> None:
            context.progress(start + done, len(examples))

        found.append(leads(part, path.infer(part, memory.inference_tokens(path, part), tell, compute)))
    return np.concatenate(found)


def _read(file: Path) -> list[float]:
    try:
        return [float(lead) for lead in np.load(file, allow_pickle=False)]
    except (OSError, ValueError, TypeError, EOFError):
        return []
