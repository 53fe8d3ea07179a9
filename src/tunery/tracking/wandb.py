"""Weights & Biases: a run with tunery's id for it, and nothing about the machine or the code."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

# Other variables could join a sweep, name another run or turn a capture back on.
_HONOURED = {
    f"WANDB_{name}" for name in ("API_KEY", "BASE_URL", "DIR", "ENTITY", "MODE", "RUN_GROUP", "TAGS")
}
for _name in [name for name in os.environ if name.startswith("WANDB_") and name not in _HONOURED]:
    del os.environ[_name]
os.environ.update(WANDB_ERROR_REPORTING="false")

import wandb  # noqa: E402

from tunery.tracking.curves import Point  # noqa: E402
from tunery.tracking.handover import Ending, Job  # noqa: E402
from tunery.tracking.trackers import UNREACHABLE, Trouble  # noqa: E402

_EXIT_CODES = {"finished": 0, "failed": 1, "stopped": 255, "killed": 255}


class WandbRun:
    def __init__(self, run: wandb.Run) -> None:
        self._run, self._first_step = run, run.step
        self._open_row: Point | None = None
        run.summary["state"] = "running"

    def send(self, points: Sequence[Point]) -> None:
        """A step can be written only once, so its row waits for the evaluation that may follow."""
        for point in points:
            if self._open_row and self._open_row.step == point.step:
                self._open_row.values.update(point.values)
            elif point.step >= self._first_step:
                self._close_row()
                self._open_row = point

    def finish(self, ending: Ending) -> None:
        if ending.state != "killed":
            self._close_row()
        self._run.summary.update({**ending.summary, "state": ending.state})
        log = Path(self._run.settings.log_internal)
        self._run.finish(_EXIT_CODES[ending.state])
        wandb.teardown()
        # Only its log tells that the client gave up. Connecting again sends what is missing.
        if b"filestream: fatal error" in log.read_bytes():
            raise Trouble("it refused the upload")

    def _close_row(self) -> None:
        if row := self._open_row:
            self._run.log(row.values | {"_timestamp": row.time}, step=row.step, commit=True)


def connect(job: Job, scratch: Path) -> WandbRun:
    mode, kept_in = os.environ.get("WANDB_MODE", "online"), os.environ.get("WANDB_DIR")
    if mode in ("offline", "dryrun") and not kept_in:
        raise Trouble("WANDB_MODE is offline, and there is no WANDB_DIR to keep the run in")
    if mode not in ("offline", "dryrun", "disabled") and not os.environ.get("WANDB_API_KEY"):
        raise Trouble("WANDB_API_KEY is not set")
    os.environ["WANDB_DIR"] = str(Path(kept_in or scratch).absolute())
    os.chdir(scratch)  # The client reads settings, and parameters to add, from the working directory.
    entity, _, project = (job.options.wandb or "").rpartition("/")
    wandb.teardown(exit_code=1)  # An earlier try that failed still holds the run's id.
    try:
        wandb.setup(_settings())
        run = wandb.init(
            entity=entity or None,
            project=project,
            id=job.run_id,
            name=job.options.name,
            config=job.parameters,
            resume="allow",
        )
    except wandb.errors.CommError as error:
        if isinstance(error, wandb.errors.AuthenticationError) or re.search(r"error 40[134]\b", str(error)):
            raise Trouble("it refused access; check WANDB_API_KEY and tracking.wandb") from error
        raise Trouble(UNREACHABLE) from error
    return WandbRun(run)


def _settings() -> wandb.Settings:
    server = os.environ.get("WANDB_BASE_URL") or wandb.Settings().base_url
    # Left to itself, the client goes around the proxy for a loopback address.
    known = {} if proxy_bypass(urlsplit(server).netloc) else getproxies()
    proxies = {scheme: url if "://" in url else f"http://{url}" for scheme, url in known.items()}
    return wandb.Settings(
        http_proxy=proxies.get("http"),
        https_proxy=proxies.get("https"),
        init_timeout=30,
        program="tunery",
        silent=True,
        console="off",
        save_code=False,
        disable_code=True,
        disable_git=True,
        disable_job_creation=True,
        label_disable=True,
        sagemaker_disable=True,
        x_disable_machine_info=True,
        x_disable_meta=True,
        x_disable_stats=True,
        x_save_requirements=False,
        x_stats_coreweave_metadata_base_url=server,  # So that no probe can reach a cloud's metadata.
    )
