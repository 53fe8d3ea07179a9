"""The one training loop."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from tunery.backends.interrupts import deferred_interrupts
from tunery.engine.examples import Example
from tunery.engine.order import BatchOrder
from tunery.engine.path import ModelPath
from tunery.engine.settings import LoopSettings
from tunery.engine.step import Diverged, Stepper
from tunery.specs.context import Context
from tunery.specs.errors import Interrupted, TuneryError
from tunery.specs.events import Event
from tunery.specs.results import Scores
from tunery.storage.checkpoints import OPTIMIZER_FILE, STATE_FILE, Checkpoints, LoopState

_SECONDS_BETWEEN_CHECKPOINTS = 300


class Loop:
    def __init__(
        self,
        path: ModelPath,
        examples: Sequence[Example],
        settings: LoopSettings,
        state: LoopState,
        *,
        score: Callable[[], Scores] | None,
        save_model: Callable[[Path], None],
        checkpoints: Checkpoints,
        context: Context,
    ) -> None:
        self.path, self.settings, self.state, self.context = path, settings, state, context
        self._score, self._save_model, self._checkpoints = score, save_model, checkpoints
        self._order = BatchOrder(examples, settings.batch_size, settings.seed)
        self._stepper = Stepper(path, settings, state.micro_batch_tokens, context.warn)
        self._first_step, self._next_examples = state.step, list[Example]()
        self._started = self._saved_at = time.monotonic()

    def restore(self, checkpoint: Path) -> None:
        self._stepper.optimizer.load(checkpoint / OPTIMIZER_FILE)
        if self.state.loss_scaler:
            self._stepper.scaler.load_state_dict(self.state.loss_scaler)

    def keep_start(self) -> None:
        """Lets the model before step 1 compete for best, and saves the work that went into it."""
        self._evaluate()
        self._save()

    def run(self, pause_at: float = math.inf) -> None:
        """A pause adds no evaluation that could become the best, so it changes nothing in the run."""
        state, settings = self.state, self.settings
        self._started = time.monotonic()
        team = self.path.team
        with nullcontext(threading.Event()) if team.is_supervised else deferred_interrupts() as interrupted:
            while not state.finished and state.step < pause_at:
                self._step()
                if team.any(self._is_last_step())[0] or state.step % settings.eval_every == 0:
                    self._evaluate()
                state.finished, stopping, is_due = team.any(
                    self._is_last_step() or 0 < settings.patience <= state.evaluations_without_gain,
                    interrupted.is_set() or self.context.should_stop(),
                    self._checkpoint_is_due(),
                )
                is_last_here = state.finished or stopping or state.step >= pause_at
                if is_last_here or state.best_step == state.step or is_due:
                    self._save()
                if stopping and not state.finished:
                    raise Interrupted(
                        f"Stopped after step {state.step} of {settings.max_steps} and saved "
                        f"{self._checkpoints.path(state.step)}. Run the same command again to resume."
                    )

    def metrics_now(self) -> dict[str, float]:
        return self.state.metrics or self._scores().metrics

    def _step(self) -> None:
        state = self.state
        examples = self._next_examples or self._examples_of(state.step + 1)
        self._next_examples = self._examples_of(state.step + 2)
        outcome = self._stepper(state.step + 1, examples)
        state.step, state.loss, state.metrics = state.step + 1, outcome.loss, {}
        state.tokens += (tokens := sum(map(len, examples)))
        seconds_per_step = (time.monotonic() - self._started) / (state.step - self._first_step)
        self.context.emit(
            Event(
                kind="step",
                step=state.step,
                total_steps=self.settings.max_steps,
                epoch=state.step / self._order.steps_per_epoch,
                loss=outcome.loss,
                learning_rate=self.settings.rate_at(state.step),
                gradient_norm=outcome.gradient_norm,
                examples=len(examples),
                tokens=tokens,
                computed_tokens=outcome.computed_tokens,
                parts=outcome.parts,
                eta_seconds=seconds_per_step * (self.settings.max_steps - state.step),
            )
        )

    def _examples_of(self, step: int) -> list[Example]:
        draws = np.random.default_rng([self.settings.seed, step, 1])
        examples = self.path.objective.for_step(self._order.batch(step), draws)
        self.path.look_ahead(examples)
        return examples

    def _is_last_step(self) -> bool:
        return self.state.step >= self.settings.max_steps or self.context.finish_early

    def _evaluate(self) -> None:
        if self._score is None:
            return
        state, name = self.state, self.settings.best_metric
        scores = self._scores()
        sign = -1 if self.settings.lower_is_better else 1
        gain = (
            math.inf if state.best_step is None else sign * (scores.metrics[name] - state.best_metrics[name])
        )
        state.metrics, state.fitted = scores.metrics, scores.fitted
        state.evaluations_without_gain = 0 if gain > 0 else state.evaluations_without_gain + 1
        # A tie goes to the later model: a metric stuck at 0 or 1 must not pin an early one.
        if gain >= 0:
            state.best_step, state.best_metrics = state.step, scores.metrics
            state.best_classes, state.best_fitted = scores.classes, scores.fitted
        self.context.emit(Event(kind="evaluation", step=state.step, metrics=scores.metrics))

    def _scores(self) -> Scores:
        assert self._score
        scores = self._score()
        if not all(math.isfinite(value) for name, value in scores.metrics.items() if name != "perplexity"):
            raise Diverged(self.state.step, self.settings)
        return scores

    def _checkpoint_is_due(self) -> bool:
        step, every = self.state.step, self.settings.checkpoint_every
        if isinstance(every, int):
            return step % every == 0
        ends_an_epoch = every == "epoch" and step % self._order.steps_per_epoch == 0
        return ends_an_epoch or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS

    def _save(self) -> None:
        state = self.state
        state.seconds += time.monotonic() - self._saved_at
        self._saved_at = time.monotonic()
        state.micro_batch_tokens = self._stepper.micro_batch_tokens
        state.loss_scaler = self._stepper.scaler.state_dict()
        self.path.write_back()
        try:
            with self._checkpoints.write(state.step) as folder:
                self._save_model(folder)
                if not state.finished:
                    self._stepper.optimizer.save(folder / OPTIMIZER_FILE)
                state.write(folder / STATE_FILE)
        except (OSError, SafetensorError) as error:
            latest = self._checkpoints.latest()
            raise TuneryError(
                f"Could not save step {state.step} in {self._checkpoints.folder}: {error}. "
                + (f"The last good checkpoint is {latest}. " if latest else "")
                + "If the disk is full, free some space. Then run the same command again."
            ) from error
        with suppress(PermissionError):  # Windows will not remove the checkpoint whose weights are mapped.
            self._checkpoints.keep(max(self.settings.keep_checkpoints, 1), also=state.best_step)
        self.path.team.wait()  # None may leave, or speak of the checkpoint, before the leader has named it.
        self.context.emit(
            Event(kind="checkpoint", step=state.step, path=str(self._checkpoints.path(state.step)))
        )
