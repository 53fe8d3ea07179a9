"""Makes an exported folder ready to answer. For ONNX, that needs no torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tokenizers import Tokenizer

from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.inference import InferenceSpec
from tunery.specs.registry import CHAT
from tunery.specs.train import TrainSpec
from tunery.storage.model_info import ModelInfo
from tunery.tasks.answering import Answerer
from tunery.tasks.codec import Codec, TextModel, codec_of

Spec = TypeVar("Spec", bound=InferenceSpec)
_BYTES_BESIDE_THE_WEIGHTS = 1_000_000_000


def open_export(
    folder: Path, info: ModelInfo, spec: Spec, context: Context, *, labelled: bool, stays_alert: bool = False
) -> tuple[Spec, Answerer]:
    """Also gives the spec with what was chosen."""
    export = info.export
    assert export is not None
    file = folder / export.file
    if not file.is_file():
        raise InputError(f"{file} is missing. Restore it from a copy, or export the model again.")
    for key in parsing.given(spec).keys() & {"precision", "chat.template"}:
        context.warn(f"{key} has no effect on an export. Set it when you export.")
    spec = _settled(parsing.changed(spec, {"precision": None, "chat.template": None}), info, labelled)
    context.reserve(
        _BYTES_BESIDE_THE_WEIGHTS + 3 * sum(one.stat().st_size for one in info.weight_files(folder))
    )
    codec = codec_of_export(file.parent, info, spec)
    if export.runtime == "llama.cpp":
        from tunery.runtimes.llama_cpp import open_gguf

        return spec, open_gguf(file, codec, context.warn)
    from tunery.runtimes.graphs import Classifier, Graph, Writer

    graph: Graph
    if export.runtime == "tensorrt":
        from tunery.runtimes.tensorrt import Engine

        graph = Engine(file)
    else:
        from tunery.runtimes.onnx import Session

        graph = Session(file, spec.device, export, stays_alert=stays_alert)
    spec = parsing.changed(spec, {"device": graph.device})
    return spec, (Writer if codec.writes else Classifier)(codec, graph, export)


def _settled(spec: Spec, info: ModelInfo, labelled: bool) -> Spec:
    assert info.export
    most, codec = info.export.most_tokens, codec_of(info.task)
    if codec.sees:
        return parsing.changed(spec, {"fast_path": False})
    if (spec.max_length or 0) > most:
        raise InputError(f"max_length is {spec.max_length}, but this export reads at most {most}. Lower it.")
    kept: dict[str, object] = {
        name: info.spec[name] for name in ("train", "qa", "multi_label") if name in info.spec
    }
    inherited = parsing.flatten(parsing.from_stored(TrainSpec, kept))
    usual = most if codec.writes and not labelled else inherited["train.max_length"]
    length = spec.max_length or min(usual or most, 1 << 20)
    chosen = {"max_length": length, **codec.inherited_choices(inherited, length)}
    return parsing.changed(parsing.filled(spec, chosen), {"fast_path": False})


def codec_of_export(folder: Path, info: ModelInfo, spec: InferenceSpec) -> Codec:
    export = info.export
    assert export is not None
    kind = codec_of(info.task)
    if kind.sees:
        from tunery.tasks.vision.codec import ImageModel

        seeing: Any = ImageModel.read(folder, info.labels)
        return kind(seeing, spec)
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # noqa: BLE001 - the library raises nothing narrower
        raise InputError(
            f"Cannot read {folder / 'tokenizer.json'}: {error}. Export the model again."
        ) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    model = TextModel(
        tokenizer=tokenizer,
        render_chat=_chat_renderer(folder) if info.task == CHAT else str,
        labels=info.labels,
        max_length=spec.max_length or 0,
        causal=export.causal,
        uses_type_ids=export.uses_type_ids,
        filler_id=export.filler_id,
        stop_ids=export.stop_ids,
    )
    return kind(model, spec)


def _chat_renderer(folder: Path) -> Callable[..., str]:
    from tunery.tasks.chat.saved_template import SavedTemplate
    from tunery.tasks.chat.templates import always_add_tools

    always_add_tools(template := SavedTemplate(folder))
    return template.apply_chat_template
