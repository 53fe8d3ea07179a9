"""Takes a run from its model, or from its latest checkpoint, to the published result."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tunery.actions.reporting import shown, without_effect
from tunery.actions.train import choices
from tunery.actions.train.card import model_card
from tunery.actions.train.data import TrainingData
from tunery.actions.train.scoring import Scorer
from tunery.actions.train.start import Start, new_start, resumed_start
from tunery.engine import hardware, memory
from tunery.engine.examples import Example
from tunery.engine.fast.path import FastPath
from tunery.engine.fast.self_check import checked_path
from tunery.engine.loop import Loop
from tunery.engine.path import ModelPath, PlainPath
from tunery.engine.settings import LoopSettings
from tunery.engine.source import open_source
from tunery.engine.step import Diverged
from tunery.presets.models import default_model
from tunery.specs import parsing
from tunery.specs.context import Context, Metric
from tunery.specs.errors import InputError, TuneryError, suggest
from tunery.specs.events import Event
from tunery.specs.results import TrainResult
from tunery.specs.train import TrainSpec
from tunery.storage.checkpoints import STATE_FILE, LoopState
from tunery.storage.event_log import EventLog
from tunery.storage.model_info import INFO_FILE, TRAINED_ROWS_FILE, ModelInfo, TrainedRows
from tunery.storage.run_folder import RUN_FILE, RunFolder, RunRecord
from tunery.tasks.assembly import Runner, Task


def train(
    spec: TrainSpec,
    data: TrainingData,
    metric: Metric | None,
    folder: RunFolder,
    record: RunRecord,
    changes: dict[str, Any],
    context: Context,
) -> TrainResult:
    """`record` has no spec yet if the run is new. `changes` are settings that a resumed run takes over."""
    session = _Session(data, metric, folder, record, context)
    checkpoint = folder.checkpoints.latest() if record.spec else None
    try:
        loop = session.resume(checkpoint, changes) if checkpoint else session.begin(spec)
        context.stage("Training")
        loop.run()
    except Diverged:
        folder.mark_diverged()
        raise
    return session.publish(loop.state)


class _Session:
    spec: TrainSpec
    start: Start

    def __init__(
        self,
        data: TrainingData,
        metric: Metric | None,
        folder: RunFolder,
        record: RunRecord,
        context: Context,
    ) -> None:
        self.data, self.metric, self.folder, self.record, self.context = data, metric, folder, record, context
        self.task = Task(data.train.task)
        self.log = EventLog(folder.path)
        self.began = time.monotonic()

    def begin(self, asked: TrainSpec) -> Loop:
        context, task = self.context, self.task
        context.warn(*self.data.warnings, *without_effect(asked, task.name))
        device = hardware.choose_device(asked.device)
        source = open_source(asked.model or default_model(task.name, hardware.gpu_memory(device)))
        task.require_fit(source)
        self.spec = choices.for_model(asked, task, source, self.data, device)
        context.warn(*choices.overruled(asked, self.spec))
        if self.metric is None:
            _require_metric(self.spec.train.best_metric, task.facts.metrics)
        self.start = new_start(task, source, self.spec, self.data, context)
        runner, examples = self._prepare(source.name, check=True)
        scorer = self._scorer(runner)
        context.stage("Scoring the starting model")
        before = scorer().metrics if scorer else {}
        if self.metric is not None and before:
            best = asked.train.best_metric or next(iter(before))
            _require_metric(best, list(before))
            self.spec = parsing.changed(self.spec, {"train.best_metric": best})
        self.spec = choices.for_examples(self.spec, task, examples)

        self.record = self.record.model_copy(update={"spec": shown(self.spec), "warnings": context.warnings})
        self.folder.begin(self.record, keep_checkpoints=False)
        self.log.clear()
        for warning in context.warnings:
            self.log(Event(kind="warning", message=warning))
        context.listeners.insert(0, self.log)

        state = LoopState(metrics_before=before, micro_batch_tokens=self.spec.train.micro_batch_tokens or 1)
        if self.spec.train.fit_head_first:
            context.stage("Fitting the head on frozen features")
            runner.objective.fit_head(runner.path, examples, self.start.model.untrained, context)
        loop = self._loop(runner, examples, scorer, state)
        if self.spec.train.fit_head_first:
            loop.keep_start()
        return loop

    def resume(self, checkpoint: Path, changes: dict[str, Any]) -> Loop:
        state = LoopState.read(checkpoint / STATE_FILE)
        self.context.stage(f"Resuming from step {state.step}")
        self.context.warn(*self.record.warnings)
        device = hardware.choose_device(changes.get("device"))
        stored = parsing.from_stored(TrainSpec, self.record.spec)
        self.spec = parsing.changed(stored, changes | {"device": str(device)})
        state.micro_batch_tokens = changes.get("train.micro_batch_tokens", state.micro_batch_tokens)
        if state.best_step is not None and not self.folder.checkpoints.path(state.best_step).is_dir():
            self.context.warn(
                f"The best checkpoint so far, step {state.best_step}, is gone; a later one will be kept."
            )
            state.best_step, state.best_metrics, state.best_classes = None, {}, {}
        self.start = resumed_start(self.task, open_source(str(checkpoint)), self.spec)
        runner, examples = self._prepare(str(checkpoint), check=False)
        self.folder.begin(self.record, keep_checkpoints=True)
        self.log.rewind(state.step, self.folder.path)
        self.context.listeners.insert(0, self.log)
        loop = self._loop(runner, examples, self._scorer(runner), state)
        if not state.finished:
            loop.restore(checkpoint)
        return loop

    def publish(self, state: LoopState) -> TrainResult:
        step = state.step if state.best_step is None else state.best_step
        if step == 0:
            self.context.warn("Tuning did not beat the head that was fitted first, so that model is kept.")
        result = TrainResult(
            model=str(self.folder.path),
            task=self.task.name,
            metrics=state.best_metrics,
            spec=shown(self.spec),
            warnings=self.context.warnings,
            fast_path=self.spec.train.fast_path,
            metrics_before=state.metrics_before,
            classes=state.best_classes,
            steps=state.step,
            best_step=step,
            loss=state.loss,
            processes=self.spec.train.processes,
            train_examples=len(self.data.train.records),
            eval_examples=len(self.data.held.records) if self.data.held else 0,
            seconds=state.seconds,
        )
        card = model_card(result, self.task.kind, self.start.labels, self.data.train.name)
        try:
            self.folder.publish(step, self._info(result.metrics, result), card)
        except OSError as error:
            raise TuneryError(
                f"Training is done, but the model could not be written to {self.folder.path}: {error}. "
                "If the disk is full, free some space. Then run the same command again."
            ) from error
        if not self.spec.train.keep_checkpoints:
            self.folder.remove_checkpoints()
        with suppress(OSError):
            self.context.emit(
                Event(kind="finished", step=state.step, metrics=result.metrics, path=result.model)
            )
        return result

    def _prepare(self, name: str, *, check: bool) -> tuple[Runner, Sequence[Example]]:
        """Encodes the data and chooses the path. A resumed run keeps the path that it had."""
        model, labels, options = self.start.model, self.start.labels, self.spec.train
        codec = self.task.make_codec(name, model, labels, options.max_length or 0, self.spec)
        encoded = codec.encode(self.data.train, labelled=True)
        self.context.warn(*encoded.warnings)
        objective = self.task.objective(model.network)
        objective.set_loss(options.loss, labels, encoded.examples)
        path: ModelPath = PlainPath(objective)
        if options.fast_path and check:
            path = checked_path(objective, encoded.examples, self.context.warn, training=True)
        elif options.fast_path:
            path = FastPath(objective, encoded.examples)
        dtype = hardware.DTYPES[options.precision or "fp32"]
        plan = memory.plan_training(path, encoded.examples, dtype, options.activation_checkpointing)
        if plan.shortfall:
            self.context.warn(
                f"The longest example may need {plan.shortfall / 1e9:.1f} GB more memory than is free. "
                "If the run dies, lower train.max_length, set method=lora, or choose a smaller model."
            )
        if plan.recompute:
            path.recompute_layers()
        decided = {
            "train.fast_path": isinstance(path, FastPath),
            "train.activation_checkpointing": plan.recompute,
        }
        self.spec = parsing.changed(self.spec, decided)
        self.spec = parsing.filled(self.spec, {"train.micro_batch_tokens": plan.micro_batch_tokens})
        return Runner(codec, objective, path), encoded.examples

    def _scorer(self, runner: Runner) -> Scorer | None:
        if self.data.held is None:
            if self.metric is not None:
                self.context.warn("No rows are held out, so the metric is never called.")
            return None
        scorer = Scorer(runner, self.data.held, self.metric)
        self.context.warn(*scorer.encoded.warnings)
        return scorer

    def _loop(
        self, runner: Runner, examples: Sequence[Example], scorer: Scorer | None, state: LoopState
    ) -> Loop:
        def save_model(folder: Path) -> None:
            self.start.model.save(folder)
            self.record.write(folder / RUN_FILE)
            TrainedRows(keys=self.data.trained_keys).write(folder / TRAINED_ROWS_FILE)
            self._info(state.metrics).write(folder / INFO_FILE)

        state.seconds += time.monotonic() - self.began
        return Loop(
            runner.path,
            examples,
            LoopSettings(seed=self.spec.seed, **self.spec.train.model_dump()),
            state,
            score=scorer,
            save_model=save_model,
            checkpoints=self.folder.checkpoints,
            context=self.context,
        )

    def _info(self, metrics: dict[str, float], result: TrainResult | None = None) -> ModelInfo:
        return ModelInfo(
            task=self.task.name,
            spec=shown(self.spec),
            data_fingerprint=self.data.fingerprint,
            parent=self.spec.model or "",
            metrics=metrics,
            labels=self.start.labels,
            held_out=self.data.held_keys,
            run=self.record.identity,
            result=result,
        )


def _require_metric(name: str | None, known: Sequence[str]) -> None:
    if name not in known:
        raise InputError(f"train.best_metric: this run has no metric '{name}'. {suggest(name or '', known)}")
