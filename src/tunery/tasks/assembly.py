"""Finds a task's two halves by name, and joins them to a model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch

from tunery.data.dataset import Dataset
from tunery.engine import lora, memory, weights
from tunery.engine.examples import Example, Floats
from tunery.engine.objective import Objective
from tunery.engine.path import ModelPath, PlainPath
from tunery.engine.seq2seq.objective import Seq2SeqObjective
from tunery.engine.seq2seq.path import Seq2SeqPath
from tunery.engine.source import ModelSource, is_causal
from tunery.engine.weights import LoadedModel
from tunery.presets.any_model import FAMILIES, special_tasks
from tunery.presets.architecture import Architecture
from tunery.presets.image_models import sees
from tunery.presets.models import default_models
from tunery.specs import parsing
from tunery.specs.common import ActionSpec
from tunery.specs.errors import InputError
from tunery.specs.records import Prediction
from tunery.specs.registry import CORPUS_TASKS, TASKS, model_task
from tunery.specs.train import TrainSpec
from tunery.tasks.answering import Answerer, Progress
from tunery.tasks.codec import Codec, Encoded, TextModel, codec_of
from tunery.tasks.custom.model import objective_for
from tunery.tasks.model import TaskObjective
from tunery.tasks.vision.codec import ImageModel

_ONE_LABEL, _SEVERAL = "single_label_classification", "multi_label_classification"


class Task:
    def __init__(self, name: str) -> None:
        self.name, self.facts = name, TASKS[name]
        self.codec = codec_of(name)
        self.objective: type[TaskObjective] = import_module(f"{self.facts.package}.model").Objective
        if self.facts.custom:
            self.objective = objective_for(self.facts, self.objective)
        self.kind = self.objective.kind

    def require_fit(self, source: ModelSource) -> None:
        self.require_writer(source.name, source.architecture)
        if not self.facts.sees and not weights.supports(source, self.kind):
            raise InputError(
                f"{source.name} is a {source.config.model_type} model, which has no head for {self.name}. "
                "Choose another, such as the preset minilm."
            )

    def require_writer(self, name: str, model: Architecture) -> None:
        if (families := FAMILIES.get(self.name)) and model.family not in families:
            raise InputError(
                f"{name} is a {model.family} model, and {self.name} needs one of {', '.join(families)}. "
                f"Choose another, such as the preset {default_models(self.name, 0, is_english=True)[0]}."
            )
        if not families and (special := special_tasks(model.family)):
            purpose = "images" if sees(model.family) else special[0]
            raise InputError(f"{name} is a model for {purpose}, so it cannot do {self.name}. Choose another.")
        if self.kind == "MaskedLM" and model.causal:
            raise InputError(
                f"{name} is a {model.family} model, which reads only forwards, so it cannot do "
                f"{self.name}. Choose an encoder, such as the preset distilbert, or --task language-modeling."
            )
        if self.kind == "CausalLM" and not model.causal:
            raise InputError(
                f"{name} is a {model.family} model, which reads text but cannot write it, so it cannot do "
                f"{self.name}. Choose a decoder, such as the preset smollm2-135m."
            )

    def is_done_by(self, source: ModelSource) -> bool:
        """Whether the model already has a trained head for this task."""
        custom = self.facts.custom
        if custom and not custom.outputs and Task(custom.like).is_done_by(source):
            return True
        if source.info is not None:
            return model_task(source.info.task) == model_task(self.name)
        config = source.config
        if custom or self.facts.seq2seq:
            return config.model_type in FAMILIES.get(self.name, ())
        if source.adapter is not None:
            is_usual = self.objective.problem in (None, _ONE_LABEL)
            return is_usual and source.adapter.get("task_type") == lora.TASK_TYPES.get(self.kind, "")
        if self.kind == "CausalLM":
            return source.causal and not any(_has_other_head(name) for name in config.architectures or ())
        if self.kind == "MaskedLM":
            return any(name.endswith(("MaskedLM", "PreTraining")) for name in config.architectures or ())
        # As transformers tells it. tunery's regression has one output.
        is_one_number = config.num_labels == 1 and self.kind != "ObjectDetection"
        problem = config.problem_type or ("regression" if is_one_number else _ONE_LABEL)
        if problem != (self.objective.problem or _ONE_LABEL) or (
            problem != _SEVERAL and is_one_number != (problem == "regression")
        ):
            return False
        return any(name.endswith(self.kind) for name in config.architectures or ())

    def labels_of(self, source: ModelSource) -> list[str]:
        if not self.facts.has_labels or not self.is_done_by(source):
            return []
        if source.info is not None and source.adapter is not None:
            return source.info.labels
        return [str(source.config.id2label[index]) for index in range(source.config.num_labels)]

    def keeps_head(self, source: ModelSource, data: Dataset) -> bool:
        known = self.labels_of(source)
        if (
            self.facts.sees and source.info is None
        ):  # Few who tune on their own images want ImageNet's classes.
            return bool(known) and set(known) == set(self.codec.labels_in(data))
        is_unnamed = _are_placeholders(known) and set(known).isdisjoint(self.codec.labels_in(data))
        return self.is_done_by(source) and not is_unnamed

    def labels_after(self, source: ModelSource, data: Dataset) -> list[str]:
        """Those that the model will have once it is trained on the data."""
        known = self.labels_of(source) if self.keeps_head(source, data) else []
        return list(dict.fromkeys(known + self.codec.labels_in(data)))

    def load(self, source: ModelSource, dtype: torch.dtype, *, trainable: bool) -> LoadedModel:
        """The model with its own head, and with its adapter if it is one."""
        model = self.load_weights(source, self.labels_of(source), dtype, new_head=False)
        if source.adapter is not None:
            lora.attach_saved(model, source, trainable=trainable)
        return model

    def load_weights(
        self, source: ModelSource, labels: list[str], dtype: torch.dtype, *, new_head: bool
    ) -> LoadedModel:
        names = self.codec.output_names(labels)
        return weights.load(
            source, self.kind, names, dtype, new_head=new_head, problem=self.objective.problem
        )

    def make_objective(self, model: LoadedModel, codec: Codec) -> TaskObjective:
        objective = self.objective(model.network)
        objective.take_codec(codec)
        return objective

    def make_codec(
        self, name: str, model: LoadedModel, labels: list[str], max_length: int, spec: ActionSpec
    ) -> Codec:
        tokenizer, config = model.tokenizer, model.network.config
        if tokenizer is None:
            known: Any = ImageModel.of(labels, model.network.preprocessing, config.to_dict())
            return self.codec(known, spec)
        if len(tokenizer) > config.vocab_size:
            raise InputError(
                f"The tokenizer of {name} has {len(tokenizer):,} tokens, but the model has only "
                f"{config.vocab_size:,}. Put the model's own tokenizer beside it."
            )
        stops = model.network.generation_config.eos_token_id if model.network.can_generate() else []
        stop_ids = stops if isinstance(stops, list) else [stops]
        text_model = TextModel.of(
            tokenizer,
            labels,
            max_length,
            causal=is_causal(config),
            config=config,
            stop_ids=stop_ids,
            generation=model.network.generation_config.to_dict() if self.facts.seq2seq else {},
        )
        return self.codec(text_model, spec)


@dataclass
class Runner(Answerer):
    """A model in PyTorch. Training, evaluation and prediction all answer through it."""

    codec: Codec
    objective: TaskObjective
    path: ModelPath

    def outputs(self, encoded: Encoded, progress: Progress = None) -> list[Floats]:
        return self.path.infer(
            encoded.examples, memory.inference_tokens(self.path, encoded.examples), progress
        )

    def outputs_alone(self, example: Example) -> Floats:
        return plain_path(self.objective).outputs_alone(example)

    def predict(self, encoded: Encoded, progress: Progress = None) -> list[Prediction]:
        if not encoded.examples:
            return self.codec.decode(encoded, [])
        tokens = min(self.path.team.from_all(memory.inference_tokens(self.path, encoded.examples)))
        return self.objective.predict(self.path, self.codec, encoded, tokens, progress)


def plain_path(objective: Objective) -> ModelPath:
    return Seq2SeqPath(objective) if isinstance(objective, Seq2SeqObjective) else PlainPath(objective)


def task_of(source: ModelSource, wanted: str | None = None) -> Task | None:
    """Any base model from elsewhere could do a task on a corpus, so those have to be asked for."""
    names = [name for name in (wanted,) if name] + [
        name for name in TASKS.built_in if name not in CORPUS_TASKS
    ]
    return next((task for task in map(Task, names) if task.is_done_by(source)), None)


def inherited_settings(source: ModelSource, task: Task) -> dict[str, Any]:
    """The settings that a model of tunery's own was trained with, if that was for this task."""
    if source.info is None or model_task(source.info.task) != model_task(task.name):
        return {}
    return parsing.flatten(parsing.from_stored(TrainSpec, source.info.spec))


def checked_length(source: ModelSource, wanted: int | None, usual: int) -> int:
    if source.preprocessing:
        return 0
    if wanted is not None and wanted > source.max_length:
        raise InputError(
            f"max_length is {wanted}, but {source.name} reads at most {source.max_length} tokens. Lower it."
        )
    return wanted or min(usual, source.max_length)


def _are_placeholders(labels: Sequence[str]) -> bool:
    """transformers gives a head these names when nobody named its classes."""
    return bool(labels) and all(re.fullmatch(r"LABEL_\d+", label) for label in labels)


def _has_other_head(architecture: str) -> bool:
    return architecture.endswith(("Classification", "QuestionAnswering"))
