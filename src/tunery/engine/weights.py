"""Loads a model with the head that a task needs, and saves it as plain transformers or PEFT would."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from tunery.engine.images import weights as image_weights
from tunery.engine.source import ModelSource
from tunery.presets.hub import explained
from tunery.specs.errors import InputError, some
from tunery.storage.confinement import is_confined


@dataclass
class LoadedModel:
    network: Any
    """The transformers model. LoRA layers, if any, are inside it."""
    tokenizer: Any
    """None for a model that sees. Its network has `preprocessing`."""
    untrained: list[str]
    """Names of the layers that the source did not have, so that their weights are random."""
    body_was_renamed: bool
    peft: Any = None

    def save(self, folder: Path) -> None:
        if self.peft is None:
            self.network.save_pretrained(folder)
        else:
            self.peft.save_pretrained(folder, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)
            if self.network.can_generate():
                self.network.generation_config.save_pretrained(folder)
        self.save_input_settings(folder)

    def save_input_settings(self, folder: Path) -> None:
        if self.tokenizer is None:
            self.network.preprocessing.save(folder, self.network.config.model_type)
        else:
            self.tokenizer.save_pretrained(folder)
        if bands := getattr(self.network.config, "num_mel_bins", None):
            transformers.WhisperFeatureExtractor(bands).save_pretrained(folder)


@dataclass(frozen=True)
class NewSource(ModelSource):
    """A model that has no weights yet, and no files. `load` draws them from torch's generator."""

    drawn: Path | None = None
    """Where another process has put them, if one has."""


def supports(source: ModelSource, kind: str) -> bool:
    return type(source.config) in getattr(transformers, f"AutoModelFor{kind}")._model_mapping


def load(
    source: ModelSource,
    kind: str,
    labels: list[str],
    dtype: torch.dtype,
    *,
    new_head: bool,
    problem: str | None = None,
) -> LoadedModel:
    """`kind` completes the name AutoModelFor…; `labels` name the outputs of the head to load or to make."""
    if source.preprocessing:
        network, new = image_weights.load(source, kind, labels, dtype)
        network.preprocessing = source.preprocessing
        return LoadedModel(network, None, new, body_was_renamed=False)
    if isinstance(source, NewSource):
        maker = getattr(transformers, f"AutoModelFor{kind}")
        made = (
            maker.from_pretrained(source.drawn, config=source.config, dtype=dtype, use_kernels=False)
            if source.drawn
            else maker.from_config(source.config, dtype=dtype)
        )
        return LoadedModel(made.eval(), source.tokenizer, [], body_was_renamed=False)
    with explained(source.base):
        network, report = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
            source.base,
            revision=source.revision,
            dtype=dtype,
            trust_remote_code=False,
            # Otherwise, on a GPU, transformers fetches compiled code from the hub and runs it.
            use_kernels=False,
            use_safetensors=is_confined() or None,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **_head_settings(kind, labels, problem),
        )
    absent = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
    prefix = f"{network.base_model_prefix}."
    body = {prefix + name for name, _ in network.base_model.named_parameters()}
    if renamed := body <= set(report["missing_keys"]) and kind == "QuestionAnswering":
        # transformers gives the body of Llama and Qwen another name under this head, and leaves it random.
        with explained(source.base):
            found, report = transformers.AutoModel.from_pretrained(
                source.base,
                revision=source.revision,
                config=network.config,
                use_kernels=False,
                use_safetensors=is_confined() or None,
                dtype=dtype,
                output_loading_info=True,
            )
        setattr(network, network.base_model_prefix, found)
        absent = absent - body | {prefix + name for name in report["missing_keys"]}
    # Any other head is about to be trained, but a language model's is part of what it knows.
    needed = absent if network.can_generate() else absent & body
    if lost := sorted(name for name in needed if ".pooler." not in name):
        raise InputError(
            f"The weights of {source.base} do not match its config.json: {some(lost, 2)} "
            "are missing or have another shape. Restore the model from a copy."
        )
    untrained = {name.rpartition(".")[0] for name in absent}
    if new_head and labels:
        # A head for another task can have the same name and shape.
        name, layer = output_layer(network)
        nn.init.normal_(layer.weight, std=0.02)
        untrained.add(name)
    if source.causal and network.config.pad_token_id is None and kind != "CausalLM":
        # transformers refuses batches for a decoder's head unless it knows the padding.
        source.tokenizer.pad_token = source.tokenizer.pad_token or source.tokenizer.eos_token
        network.config.pad_token_id = source.tokenizer.pad_token_id
    return LoadedModel(network, source.tokenizer, sorted(untrained), renamed)


def copy_from_files(network: nn.Module) -> None:
    """Weights on a CPU are mapped from their files, and would change if those were written over."""
    for weight in network.parameters():
        if weight.is_cpu:
            weight.data = weight.data.clone()


def output_layer(network: Any) -> tuple[str, nn.Linear]:
    """The last linear layer. Under LoRA, that is the trained copy of the head."""
    layers = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Linear)]
    outside = [layer for layer in layers if not layer[0].startswith(f"{network.base_model_prefix}.")]
    return (outside or layers)[-1]


def add_labels(network: Any, labels: list[str]) -> None:
    """Widens the head to `labels`, which begin with the ones that it has."""
    _, layer = output_layer(network)
    extra = len(labels) - layer.out_features
    for name, old in list(layer.named_parameters()):
        # The mean of the old classes never outscores the best of them, so no prediction changes.
        new = torch.cat([old.data, old.data.mean(0, keepdim=True).expand(extra, *old.shape[1:])])
        setattr(layer, name, nn.Parameter(new, old.requires_grad))
    layer.out_features = network.num_labels = len(labels)
    network.config.id2label = dict(enumerate(labels))
    network.config.label2id = {label: index for index, label in enumerate(labels)}


def set_dropout(network: nn.Module, rate: float) -> None:
    """Changes the layers and not the config, so the saved model keeps its own rates."""
    for module in network.modules():
        if isinstance(module, nn.Dropout):
            module.p = rate
        for name, value in vars(module).items():
            if name.endswith("dropout") and isinstance(value, float):
                setattr(module, name, rate)


def freeze_lowest(network: Any, count: int) -> None:
    if network.config.is_encoder_decoder:
        _freeze_from_the_encoder_up(network, count)
        return
    depth = network.config.num_hidden_layers
    stacks = (module for module in network.base_model.modules() if isinstance(module, nn.ModuleList))
    layers = next((stack for stack in stacks if len(stack) == depth), None)
    if layers is None:
        raise InputError(
            "This model has no plain stack of layers to freeze. Leave train.freeze_layers unset."
        )
    layers[:count].requires_grad_(False)
    for name, module in network.base_model.named_modules():
        if isinstance(module, nn.Embedding) or name == "embeddings":
            module.requires_grad_(False)


def _freeze_from_the_encoder_up(network: Any, count: int) -> None:
    """The decoder's layers count as lying above the encoder's."""
    encoder, decoder = network.get_encoder(), network.get_decoder()
    lower, upper = (
        next(one for one in half.children() if isinstance(one, nn.ModuleList)) for half in (encoder, decoder)
    )
    tables = (module for module in network.modules() if isinstance(module, nn.Embedding | nn.Conv1d))
    for module in (*[*lower, *upper][:count], *tables, *[encoder] * (count >= len(lower))):
        module.requires_grad_(False)


def _head_settings(kind: str, labels: list[str], problem: str | None) -> dict[str, Any]:
    names = labels or (["start", "end"] if kind == "QuestionAnswering" else [])
    if not names:
        return {}
    return {
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
        "problem_type": problem,
    }
