"""Runs a frozen text model: for sentence embeddings, or to ask whether one text entails another."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from tunery.actions.annotate.guesses import Matrix, unit_rows
from tunery.actions.annotate.models import entailment_in
from tunery.engine import hardware
from tunery.engine.source import is_causal, open_tokenizer
from tunery.presets import hub
from tunery.presets.models import locate
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.context import Context
from tunery.specs.errors import InputError, count
from tunery.storage import confinement, screening

_USUAL_LENGTH, _TEXTS_AT_ONCE, _CHARACTERS_IN_A_TOKEN = 256, 4096, 40
_TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32_768, "mps": 8192}
_WORKING_BYTES = 1_500_000_000


class Encoder:
    def __init__(self, model: str, spec: AnnotateSpec, context: Context, *, entails: bool = False) -> None:
        context.stage("Loading the model")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._context, self._name = context, locate(model)
        self._revision = hub.revision_of(model, context.warn, "weights")
        self._device = hardware.choose_device(spec.device)
        self._network = self._loaded(entails).eval().to(self._device)
        self._tokenizer, config = open_tokenizer(self._name, self._revision), self._network.config
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._tokenizer.padding_side = "right"
        longest = min(
            self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", 1 << 20) - 2
        )
        self._length = min(spec.max_length or _USUAL_LENGTH, longest)

    def embeddings(self, texts: Sequence[str]) -> Matrix:
        pooling = hub.read_json(self._name, "1_Pooling/config.json", self._revision) or {}

        def pooled(batch: Any) -> torch.Tensor:
            hidden, mask = self._network(**batch).last_hidden_state, batch["attention_mask"][..., None]
            summed: torch.Tensor = (hidden * mask).sum(1)
            return hidden[:, 0] if pooling.get("pooling_mode_cls_token") else summed

        return unit_rows(self._outputs(texts, None, pooled))

    def entailment(self, texts: Sequence[str], claims: Sequence[str]) -> Matrix:
        """The logit of each claim, for each text."""
        column = entailment_in([str(name) for _, name in sorted(self._network.config.id2label.items())])
        premises = [text for text in texts for _ in claims]
        logits = self._outputs(premises, [*claims] * len(texts), lambda batch: self._network(**batch).logits)
        return logits[:, column].reshape(len(texts), len(claims))

    def _loaded(self, entails: bool) -> Any:
        name, find = self._name, partial(hub.find_file, self._name, revision=self._revision)
        with hub.explained(name):
            if confinement.is_confined():
                screening.screen(name, find)
            if find("adapter_config.json"):
                raise InputError(f"{name} is an adapter. Merge it first: tunery export MODEL --format hf.")
            options = {"revision": self._revision, "trust_remote_code": False}
            config = transformers.AutoConfig.from_pretrained(name, **options)
            if not hasattr(config, "vocab_size") or (
                not entails and (config.is_encoder_decoder or is_causal(config))
            ):
                raise InputError(
                    f"{name} is a {config.model_type} model, which gives no sentence embeddings. Leave out "
                    "--model for the default. A chat model can be served, and named in endpoint.url."
                )
            maker = transformers.AutoModelForSequenceClassification if entails else transformers.AutoModel
            with torch.device("meta"):
                self._context.reserve(_WORKING_BYTES + 4 * maker.from_config(config).num_parameters())
            safe = confinement.is_confined() or None
            return maker.from_pretrained(
                name, dtype=torch.float32, use_kernels=False, use_safetensors=safe, **options
            )

    def _outputs(
        self, texts: Sequence[str], seconds: list[str] | None, compute: Callable[[Any], torch.Tensor]
    ) -> Matrix:
        """Texts of like length go together, so that little is padding."""
        rows: dict[int, Matrix] = {}
        cut = 0
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = slice(start, start + _TEXTS_AT_ONCE)
            firsts = [text[: self._length * _CHARACTERS_IN_A_TOKEN] for text in texts[part]]
            tokens = self._tokenizer(
                firsts, seconds and seconds[part], truncation=True, max_length=self._length
            )
            cut += sum(bool(encoding.overflowing) for encoding in tokens.encodings)
            waiting = sorted(range(len(firsts)), key=lambda index: -len(tokens["input_ids"][index]))
            while waiting:
                size = max(
                    _TOKENS_AT_ONCE[self._device.type] // max(len(tokens["input_ids"][waiting[0]]), 1), 1
                )
                taken, waiting = waiting[:size], waiting[size:]
                chosen = {name: [values[index] for index in taken] for name, values in tokens.items()}
                with torch.inference_mode():
                    found = compute(self._tokenizer.pad(chosen, return_tensors="pt").to(self._device))
                rows.update(zip((start + index for index in taken), found.float().cpu().numpy(), strict=True))
                self._context.progress(len(rows), len(texts))
        if cut:
            self._context.warn(
                f"Only the first {self._length:,} tokens of {count(cut, 'text')} were read. See max_length."
            )
        return np.stack([rows[index] for index in range(len(texts))])
