"""Checkpoints of other frameworks. tunery cannot read them, so it names the tool that can."""

import os
from pathlib import Path

from tunery.specs.errors import InputError

_WITH_TRANSFORMERS_4 = "In an environment with transformers 4 (version 5 dropped this) and {library}, run "
_RESAVE = "AutoModel.from_pretrained(FOLDER, from_{flag}=True).save_pretrained(NEW_FOLDER)"
_WAYS = {
    ("*.nemo", "model_config.yaml", "context/model.yaml"): (
        "a NeMo checkpoint. Export it to the Hugging Face format in a NeMo environment: with "
        "nemo.collections.llm.export_ckpt(PATH, target='hf') for NeMo 2, or for a .nemo file with its "
        "family's script in NeMo's scripts/checkpoint_converters, such as convert_llama_nemo_to_hf.py"
    ),
    ("*.ckpt.index", "*.ckpt-*.index", "*.ckpt.data-*", "*.ckpt.meta", "bert_config.json"): (
        "a TensorFlow checkpoint. "
        + _WITH_TRANSFORMERS_4.format(library="TensorFlow")
        + "the family's converter, such as "
        "transformers.models.bert.convert_bert_original_tf_checkpoint_to_pytorch, then tunery models import"
    ),
    ("*.h5", "*.keras", "saved_model.pb"): (
        "a TensorFlow model. If transformers saved it, it can convert it. "
        + _WITH_TRANSFORMERS_4.format(library="TensorFlow")
        + _RESAVE.format(flag="tf")
    ),
    ("flax_model*.msgpack",): (
        "a Flax model. " + _WITH_TRANSFORMERS_4.format(library="Flax") + _RESAVE.format(flag="flax")
    ),
    (
        "*.gguf",
        "*.onnx",
    ): "an export for inference. Use the model that it was made from, or the folder that tunery exported",
}


def refuse_foreign_checkpoint(path: Path, name: str) -> None:
    # TensorFlow names a checkpoint by the beginning that its files share.
    path = next((file for file in (path, Path(f"{path}.index")) if os.path.exists(file)), path)  # noqa: PTH110
    if not os.path.exists(path) or _holds(path, ("*.safetensors", "*model*.bin")):  # noqa: PTH110
        return
    for patterns, way in _WAYS.items():
        if _holds(path, patterns):
            raise InputError(f"{name} is {way}.")


def _holds(path: Path, patterns: tuple[str, ...]) -> bool:
    return any(any(path.glob(pattern)) if path.is_dir() else path.match(pattern) for pattern in patterns)
