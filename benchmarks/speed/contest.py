"""Runs the contenders of one workload in turn."""

from dataclasses import dataclass

from benchmarks.processes import Json, OverMemoryCapError, Runner
from benchmarks.reporting import progress
from benchmarks.speed.sampling import Sample
from benchmarks.speed.workloads import PeerSetting, Workload

# A contender may leave out the line break that ends a chat template.
TOKENS_OF_SLACK_PER_REPLY = 1


@dataclass(frozen=True)
class Outcome:
    peer_runs: dict[str, list[Json]]
    over_memory_cap: list[str]
    best_setting: str
    tunery_runs: list[Json]


@dataclass(frozen=True)
class Contest:
    workload: Workload
    sample: Sample
    precision: str
    runner: Runner

    def run(self, repeats: int, peers_only: bool) -> Outcome:
        """Screens each setting of the peer once, then alternates the fastest with tunery."""
        peer_runs: dict[str, list[Json]] = {}
        over_memory_cap = []
        settings = self.workload.settings_on(self.runner.device)
        for setting in settings:
            try:
                peer_runs[setting.name] = [self.run_peer(setting, seed=0)]
            except OverMemoryCapError as error:
                progress(f"  {self.workload.peer}, {setting.name}: {error}")
                over_memory_cap.append(setting.name)
        screened = [setting for setting in settings if setting.name in peer_runs]
        if not screened:
            raise SystemExit(f"No setting of {self.workload.peer} fits in this machine's memory.")
        best = max(screened, key=lambda setting: peer_runs[setting.name][0]["rate"])
        tunery_runs = []
        for seed in range(repeats):
            if seed > 0:
                peer_runs[best.name].append(self.run_peer(best, seed))
            if not peers_only:
                tunery_runs.append(self.run_tunery(seed))
        return Outcome(peer_runs, over_memory_cap, best.name, tunery_runs)

    def run_peer(self, setting: PeerSetting, seed: int) -> Json:
        job = self._shared_job(seed) | {
            "records": self.sample.peer_order(setting.grouped_by_length, seed),
            "accumulation": setting.accumulation,
            "arguments": setting.arguments,
            "cudnn_attention": setting.cudnn_attention,
        }
        run = self.runner.peer_job("benchmarks.speed.peer_run", job)
        return self._rated(f"{self.workload.peer}, {setting.name}", run)

    def run_tunery(self, seed: int) -> Json:
        job = self._shared_job(seed) | {"records": [row.record for row in self.sample.timed]}
        return self._rated("tunery", self.runner.job("benchmarks.speed.tunery_run", job))

    def _shared_job(self, seed: int) -> Json:
        names = ("model", "task", "batch_size", "learning_rate", "max_length", "lora_rank", "warm_up_steps")
        settings = {name: getattr(self.workload, name) for name in names}
        return settings | {"precision": self.precision, "device": self.runner.device, "seed": seed}

    def _rated(self, contender: str, run: Json) -> Json:
        """Adds the rate, and refuses a run that did other work than the rest."""
        examples, tokens, unit = len(self.sample.timed), self.sample.tokens, self.workload.unit
        replies = examples * (2 if self.workload.task == "preference" else 1)
        if run["examples"] != examples or abs(run["tokens"] - tokens) > TOKENS_OF_SLACK_PER_REPLY * replies:
            raise RuntimeError(
                f"{contender} was timed on {run['examples']} examples and {run['tokens']} tokens, "
                f"but the sample has {examples} and {tokens}."
            )
        if run["threads"] != self.runner.threads:
            raise RuntimeError(f"{contender} used {run['threads']} threads, not {self.runner.threads}.")
        rate = (tokens if unit == "tokens" else examples) / run["timed_seconds"]
        reused = " (reused)" if run.get("reused") else ""
        progress(f"  {contender}: {rate:.1f} {unit}/s, {run['peak_bytes'] / 1e9:.2f} GB{reused}")
        return run | {"rate": rate}
