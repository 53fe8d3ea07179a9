"""Replies from an ONNX export, with no torch."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tunery.engine.examples import Floats, integers
from tunery.presets.architecture import Architecture
from tunery.runtimes.graphs import PAST, PRESENT, Graph, GraphAnswerer, Tensors
from tunery.runtimes.opening import open_export
from tunery.serving.chat.decoding import Decoder, Reply
from tunery.serving.chat.engine import Engine, Room
from tunery.serving.chat.writer import Writer, room_for
from tunery.serving.model import Part
from tunery.serving.opening import Opening
from tunery.specs import parsing
from tunery.storage.model_info import ModelInfo

_COPIES_OF_THE_CACHE = 2  # A step gives a new one.
_LOGITS_AT_ONCE = 256  # The graph has logits for every token that it reads.


class GraphDecoder(Decoder):
    def __init__(self, graph: Graph, rows_interact: bool) -> None:
        self._graph, self._rows_interact = graph, rows_interact
        self._pasts: dict[Reply, Tensors] = {}

    def step(self, news: Mapping[Reply, list[int]]) -> Mapping[Reply, Floats]:
        together = [reply for reply, ids in news.items() if len(ids) == 1 and not self._rows_interact]
        logits: dict[Reply, Floats] = {}
        for group in (together, *([reply] for reply in news if reply not in together)):
            if group:
                logits.update(zip(group, self._read(group, [news[reply] for reply in group]), strict=True))
        return logits

    def forget(self, reply: Reply) -> None:
        self._pasts.pop(reply, None)

    def forget_all(self) -> None:
        self._pasts = {}

    def _read(self, replies: Sequence[Reply], news: Sequence[list[int]]) -> Floats:
        """The pasts are padded on the left."""
        ids, known = integers(news), integers([reply.read for reply in replies])
        starts = known.max() - known
        pasts = [self._pasts.get(reply) or self._graph.empty_past(1) for reply in replies]
        outputs = self._graph.run(
            {
                "input_ids": ids,
                "position_ids": known[:, None] + np.arange(ids.shape[1]),
                "attention_mask": integers(np.arange(known.max() + ids.shape[1]) >= starts[:, None]),
                **{name: _stacked([past[name] for past in pasts], int(known.max())) for name in pasts[0]},
            }
        )
        for row, (reply, start) in enumerate(zip(replies, starts, strict=True)):
            present = {name: outputs[name.replace(PAST, PRESENT)] for name in pasts[0]}
            self._pasts[reply] = {name: values[row : row + 1, :, start:] for name, values in present.items()}
        return outputs["logits"][:, -1].astype(np.float32)


def _stacked(pasts: Sequence[Floats], length: int) -> Floats:
    if len(pasts) == 1:
        return pasts[0]
    _, heads, _, width = pasts[0].shape
    stacked = np.zeros((len(pasts), heads, length, width), pasts[0].dtype)
    for row, past in enumerate(pasts):
        stacked[row, :, length - past.shape[2] :] = past[0]
    return stacked


def open_writer(opening: Opening, folder: Path, info: ModelInfo, weights: Part) -> Writer:
    assert info.export
    config = json.loads((folder / info.export.file).with_name("config.json").read_bytes())
    model = Architecture.of(config, str(folder), True)
    token_bytes = _COPIES_OF_THE_CACHE * 2 * 4 * model.layers * model.key_width
    room, part, length = room_for(opening, weights, token_bytes, info.export.most_tokens)
    opening.reserve(part)
    spec = parsing.changed(opening.spec, {"max_length": length})
    _, answerer = open_export(folder, info, spec, opening.context, labelled=False)
    assert isinstance(answerer, GraphAnswerer)
    graph = answerer.graph
    room = Room(room.replies, room.cache_tokens, _LOGITS_AT_ONCE)
    engine = Engine(GraphDecoder(graph, info.export.rows_interact), room)
    return Writer(opening, answerer.codec, graph.name, graph.device, engine)
