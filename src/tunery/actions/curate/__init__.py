"""`data curate`: cleans a corpus, or chat or labelled data. It needs no torch."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tunery.actions.curate import settings
from tunery.actions.curate.evaluation import read_evaluation
from tunery.actions.curate.reporting import Report, warnings_about
from tunery.actions.curate.tokenizer import open_tokenizer
from tunery.data.curation import fields, intake
from tunery.data.curation.destination import Destination
from tunery.data.curation.examining import Examiner
from tunery.data.curation.judging import judge
from tunery.data.curation.output import Sorter, write_lines
from tunery.data.curation.tokenizing import Tokenizing
from tunery.data.curation.work_folder import Pieces, WorkFolder
from tunery.data.curation.workers import LocalWorkers, Workers
from tunery.data.token_shards import ShardWriter
from tunery.specs import parsing
from tunery.specs.context import Context, Inputs
from tunery.specs.curation import CurateResult, CurateSpec
from tunery.specs.errors import InputError, Interrupted, TuneryError, count
from tunery.specs.registry import TOKEN_CLASSIFICATION
from tunery.storage.files import is_disk_full

_PROCESS_BYTES, _ROW_BYTES = 350 << 20, 100
_SECONDS_BETWEEN_NEWS, _SECONDS_BETWEEN_KEEPS = 10, 60
_MOST_KEPT_FILES = 9_000  # A server's checkpoint names at most 10,000.


def run(spec: CurateSpec, inputs: Inputs, context: Context) -> CurateResult:
    if context.out is None:
        raise InputError("curate needs a file or a folder to write. Name one with --out.")
    destination = Destination(context.out, has_shards=spec.model is not None)
    folder = WorkFolder(destination.work)
    try:
        was_publishing = folder.publishing.exists()
    except OSError:
        was_publishing = False
    destination.require_usable([inputs.data, inputs.eval], context.overwrite or was_publishing)
    settings.require_possible(spec, _has_eval(spec, inputs))
    tokenizing = open_tokenizer(spec.model, context.warn) if spec.model else None
    try:
        with folder.locked(context.out), closing(_workers(spec, context)) as workers:
            return _Run(spec, inputs, context, folder, workers).curate(destination, tokenizing)
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise TuneryError(
            f"The disk is full at {destination.folder}. Curation needs about three times the size of the "
            "data there. Free some space, and repeat the command to resume it."
        ) from None


def _has_eval(spec: CurateSpec, inputs: Inputs) -> bool:
    return inputs.eval is not None or spec.eval.split is not None


def _workers(spec: CurateSpec, context: Context) -> Workers:
    if not spec.ray.address:
        context.reserve((settings.processes(spec) + 1) * _PROCESS_BYTES)
        return LocalWorkers(settings.processes(spec))
    from tunery.data.curation.ray_workers import RayWorkers

    context.stage("Joining the Ray cluster")
    return RayWorkers(spec.ray.address)


class _Run:
    _examiner: Examiner
    _pieces: Pieces

    def __init__(
        self, spec: CurateSpec, inputs: Inputs, context: Context, folder: WorkFolder, workers: Workers
    ) -> None:
        self._asked, self._inputs, self._context = spec, inputs, context
        self._folder, self._workers = folder, workers
        self._eval_places: Sequence[str] = ()
        self._told_at = time.monotonic()
        self._keep_at, self._keep_seconds = self._told_at, 0.0

    def curate(self, destination: Destination, tokenizing: Tokenizing | None) -> CurateResult:
        context = self._context
        context.stage("Reading and examining")
        read = intake.read(self._inputs.data, self._asked, partial(self._begin, destination))
        self._pieces.wait()
        context.warn(*read.warnings)
        spec, rows = self._examiner.spec, self._pieces.rows
        context.reserve(2 * _PROCESS_BYTES + rows * _ROW_BYTES)

        context.stage(f"Comparing {count(rows, 'row')}")
        judgement = judge(self._examiner, self._pieces)
        context.stage("Tokenising" if tokenizing else "Writing")
        (staged := self._folder.scratch / "out").mkdir()
        sorter, tokens = Sorter(self._pieces, judgement, self._eval_places), None
        with (staged / destination.removed.name).open("wb") as removed:
            batches = self._with_progress(sorter.kept_lines(removed), sorter.kept)
            if tokenizing:
                tokens = self._write_shards(staged, batches, tokenizing)
            else:
                context.warn(*write_lines(staged / destination.data.name, batches))

        stages = sorter.reports(spec.stages or ())
        context.warn(*warnings_about(spec, stages, judgement, destination.removed.name))
        chosen: dict[str, Any] = {"task": read.task, "documents": read.documents, **judgement.choices}
        chosen |= {} if spec.ray.address else {"processes": settings.processes(spec)}
        result = CurateResult(
            task=self._asked.task or read.task,
            format=read.format,
            examples=read.examples,
            warnings=context.warnings,
            out=str(destination.out),
            files={str(destination.data): sorter.kept},
            kept=sorter.kept,
            removed=rows - sorter.kept,
            set_aside=read.examples - rows,
            stages=stages,
            masked=dict(sorter.masked),
            languages=dict(judgement.languages.most_common()),
            tokens=tokens,
            removed_file=str(destination.removed),
            report=str(destination.report),
            reused=self._pieces.reused,
            spec=parsing.filled(spec, chosen).model_dump(mode="json"),
        )
        Report.of(result).write(staged / destination.report.name)
        self._folder.publishing.touch()
        destination.take(staged)
        return result

    def _begin(self, destination: Destination, task: str, has_pairs: bool) -> intake.Receiver:
        if destination.data.suffix.lower() == ".conll" and task != TOKEN_CLASSIFICATION:
            raise InputError("Only tagged words can be written as CoNLL. Write a .jsonl file instead.")
        has_eval, evaluation = _has_eval(self._asked, self._inputs), None
        spec = settings.settled(self._asked, task, has_eval)
        self._context.warn(*settings.without_effect(self._asked, spec, task, has_eval))
        if spec.runs("overlap"):
            evaluation, self._eval_places, warnings = read_evaluation(spec, task, self._inputs)
            self._context.warn(*warnings)
        self._examiner = Examiner(spec, task, fields.part_count(task, has_pairs), evaluation)
        self._pieces = Pieces(self._folder, self._examiner, self._workers)
        return self._examine

    def _examine(self, rows: list[intake.Placed]) -> None:
        self._pieces.add(rows)
        if time.monotonic() - self._told_at > _SECONDS_BETWEEN_NEWS:
            self._told_at = time.monotonic()
            self._context.stage(f"Reading and examining: {count(self._pieces.rows, 'row')} so far")
        self._between_chunks()

    def _with_progress(self, batches: Iterator[list[bytes]], total: int) -> Iterator[list[bytes]]:
        done = 0
        for lines in batches:
            yield lines
            done += len(lines)
            if time.monotonic() - self._told_at > 1:
                self._told_at = time.monotonic()
                self._context.progress(done, total)
            self._between_chunks()

    def _between_chunks(self) -> None:
        if self._context.should_stop():
            raise Interrupted("Curation was stopped. Repeat the command to resume it.")
        # Keeping takes longer as the pieces grow in number, and gets at most a tenth of the time.
        began = time.monotonic()
        if began - self._keep_at >= max(_SECONDS_BETWEEN_KEEPS, 10 * self._keep_seconds):
            if sum(1 for _ in self._folder.path.iterdir()) <= _MOST_KEPT_FILES:
                self._context.keep()
            self._keep_at, self._keep_seconds = time.monotonic(), time.monotonic() - began

    def _write_shards(self, folder: Path, batches: Iterator[list[bytes]], tokenizing: Tokenizing) -> int:
        tokenised = Pieces(self._folder, tokenizing, self._workers)
        for lines in filter(None, batches):
            tokenised.add(lines)
        tokenised.wait()
        writer = ShardWriter(folder, tokenizing.name, tokenizing.files, tokenizing.vocabulary_size())
        for piece in tokenised:
            writer.add_many(piece["tokens"], piece["lengths"])
        return sum(shard.tokens for shard in writer.finish().shards)
