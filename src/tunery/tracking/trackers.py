"""The trackers that there are, and what each must do."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Protocol

from tunery.specs.errors import InputError
from tunery.specs.tracking import TrackingOptions
from tunery.tracking.curves import Point
from tunery.tracking.handover import Ending

# A key names the setting, the extra, the client's package and the module here that has `connect`.
TITLES = {"tensorboard": "TensorBoard", "wandb": "Weights & Biases", "mlflow": "MLflow"}

UNREACHABLE = "it could not be reached"
TOO_SLOW = "it did not answer in time"


class Tracker(Protocol):
    def send(self, points: Sequence[Point]) -> None:
        """Is given the whole run in order, and skips what it has from an earlier connection."""

    def finish(self, ending: Ending) -> None: ...


class Trouble(Exception):
    """The reason for a warning. Never a client's or a server's own words, which may quote a secret."""


def chosen(options: TrackingOptions) -> list[str]:
    return [name for name in TITLES if getattr(options, name)]


def require_installed(options: TrackingOptions) -> None:
    if missing := [name for name in chosen(options) if not _is_installed(name)]:
        settings = " and ".join(f"tracking.{name}" for name in missing)
        raise InputError(
            f"The client for {settings} is not installed. "
            f'In tunery\'s folder, run: pip install ".[{",".join(missing)}]"'
        )


def without_effect(options: TrackingOptions) -> list[str]:
    warnings = []
    if options.experiment and not options.mlflow:
        warnings.append("tracking.experiment has no effect without tracking.mlflow.")
    if options.name and not (options.mlflow or options.wandb):
        warnings.append("tracking.name has no effect without tracking.mlflow or tracking.wandb.")
    return warnings


def _is_installed(package: str) -> bool:
    # A folder of logs named wandb/ or tensorboard/ is found too, as a package with no origin.
    found = find_spec(package)
    return found is not None and found.origin is not None
