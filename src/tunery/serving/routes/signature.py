"""A model's tensors: which it takes and gives, and how they become its inputs and come from its answers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tunery.engine.examples import Example, Floats
from tunery.serving.errors import Refusal, require_few
from tunery.serving.routes.tensors import Values
from tunery.serving.settings import MOST_REQUEST_TOKENS
from tunery.specs.records import Prediction
from tunery.specs.registry import CHAT
from tunery.tasks.codec import Codec

IDS, MASK, TYPE_IDS = "input_ids", "attention_mask", "token_type_ids"


@dataclass(frozen=True)
class Tensor:
    datatype: str
    dims: tuple[int, ...]
    """After the rows."""


_TEXT, _NUMBER, _TOKENS = Tensor("BYTES", (1,)), Tensor("FP32", (1,)), Tensor("INT64", (-1,))


def text_inputs(codec: Codec) -> dict[str, Tensor]:
    if codec.spec.task == CHAT:
        return dict.fromkeys(("text", "messages", "tools"), _TEXT)
    return dict.fromkeys(
        (*codec.text_fields, *codec.optional_text_fields, *codec.other_request_fields), _TEXT
    )


def token_inputs(codec: Codec) -> dict[str, Tensor]:
    return {} if codec.predicts_tokens or codec.sees else dict.fromkeys((IDS, MASK, TYPE_IDS), _TOKENS)


def text_outputs(codec: Codec) -> dict[str, Tensor]:
    echoed = dict.fromkeys({"id"} & {*codec.other_request_fields}, _TEXT)
    return echoed | {
        name: _NUMBER if kind is float else _TEXT for name, kind in codec.prediction_fields.items()
    }


def token_outputs(codec: Codec) -> dict[str, Tensor]:
    dims = (-1,) * codec.reads_in_windows + (len(codec.output_names(codec.model.labels)),) * (
        len(codec.logit_names) == 1
    )
    return (
        {} if codec.predicts_tokens or codec.sees else dict.fromkeys(codec.logit_names, Tensor("FP32", dims))
    )


def records_in(inputs: Mapping[str, Values]) -> list[dict[str, str]]:
    _require_alike({name: values.shape[:1] for name, values in inputs.items()})
    columns = [values.ravel().tolist() for values in inputs.values()]
    return [dict(zip(inputs, cells, strict=True)) for cells in zip(*columns, strict=True)]


def columns_of(codec: Codec, predictions: Sequence[Prediction], shape: tuple[int, ...]) -> dict[str, Values]:
    def column(name: str, tensor: Tensor) -> Values:
        cells = [prediction[name] for prediction in predictions]
        if tensor is _NUMBER:
            return np.array(cells, np.float32)
        return np.array([one if isinstance(one, str) else json.dumps(one) for one in cells], dtype=object)

    return {name: column(name, tensor).reshape(shape) for name, tensor in text_outputs(codec).items()}


def examples_in(codec: Codec, inputs: Mapping[str, Values]) -> list[Example]:
    """Checked here, because a GPU does not survive an id that is out of range."""
    if IDS not in inputs or inputs.keys() - token_inputs(codec):
        raise Refusal(f"Send either text, or {IDS} with an optional {MASK} and {TYPE_IDS}.")
    _require_alike({name: values.shape for name, values in inputs.items()})
    ids, model = inputs[IDS], codec.model
    require_few(ids.size, MOST_REQUEST_TOKENS, "tokens")
    mask, type_ids = inputs.get(MASK, np.ones_like(ids)), inputs.get(TYPE_IDS, np.zeros_like(ids))
    for name, values, end in (
        (IDS, ids, model.tokenizer.get_vocab_size()),
        (MASK, mask, 2),
        (TYPE_IDS, type_ids, 2),
    ):
        if len(wrong := np.argwhere((values < 0) | (values >= end))):
            found = values[tuple(wrong[0])]
            raise Refusal(
                f"Row {wrong[0, 0] + 1} of {name} holds {found}. Its values go from 0 to {end - 1}."
            )
    if (has_holes := (np.diff(mask) > 0).any(1) | (mask[:, 0] == 0)).any():
        raise Refusal(
            f"Row {has_holes.argmax() + 1} of {MASK} must be ones and then zeros. Pad on the right."
        )
    if (lengths := mask.sum(1)).max() > model.max_length:
        raise Refusal(
            f"Row {lengths.argmax() + 1} has {lengths.max()} tokens, and the model reads at most "
            f"{model.max_length}. Cut it, or send the text."
        )
    return [
        codec.example_of_tokens(
            row, ids[row, :length], type_ids[row, :length] if model.uses_type_ids else None
        )
        for row, length in enumerate(lengths.tolist())
    ]


def logits_of(codec: Codec, outputs: Sequence[Floats], width: int) -> dict[str, Values]:
    """Those of padding are zero."""
    if codec.reads_in_windows:
        logits = np.stack([np.pad(rows, ((0, width - len(rows)), (0, 0))) for rows in outputs])
    else:
        logits = np.concatenate(outputs)
    columns = [logits] if len(codec.logit_names) == 1 else list(np.moveaxis(logits, -1, 0))
    return dict(zip(codec.logit_names, columns, strict=True))


def _require_alike(shapes: Mapping[str, tuple[int, ...]]) -> None:
    if len(set(shapes.values())) > 1:
        found = ", ".join(f"{name} has {list(shape)}" for name, shape in shapes.items())
        raise Refusal(f"The inputs must be of one size, but {found}.")
