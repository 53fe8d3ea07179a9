"""Whisper."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import WhisperFeatureExtractor

from tunery.data.audio.recordings import samples_of
from tunery.data.audio.sound import RATE
from tunery.engine.seq2seq.examples import Seq2SeqExample
from tunery.engine.weights import LoadedModel
from tunery.specs.common import ActionSpec
from tunery.specs.records import Record
from tunery.tasks.seq2seq.model import AnsweringObjective
from tunery.tasks.speech_recognition.codec import AUTO


class Objective(AnsweringObjective):
    kind = "SpeechSeq2Seq"

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.encoder.embed_positions.requires_grad_(False)  # They are fixed waves, but load as trainable.
        self._spectrograms = WhisperFeatureExtractor(network.config.num_mel_bins)

    @classmethod
    def adapt(
        cls, model: LoadedModel, spec: ActionSpec, records: Iterable[Record], *, frozen_embeddings: bool
    ) -> list[str]:
        settings = model.network.generation_config
        if getattr(settings, "is_multilingual", False):
            language = None if spec.speech.language == AUTO else spec.speech.language
            settings.language, settings.task, settings.forced_decoder_ids = language, "transcribe", None
        return super().adapt(model, spec, records, frozen_embeddings=frozen_embeddings)

    def encoder_inputs(self, examples: Sequence[Seq2SeqExample]) -> dict[str, Tensor]:
        sounds = [samples_of(example.recording) for example in examples if example.recording]
        with torch.autocast("cpu", enabled=False):
            features = self._spectrograms(sounds, sampling_rate=RATE, return_tensors="pt").input_features
        return {"input_features": features.to(self.network.device, self.network.dtype)}
