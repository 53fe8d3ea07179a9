"""Loads whatever kind of model is at a place."""

from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from weakref import WeakValueDictionary

from tunery.actions.inference import with_model_settled, with_preset_defaults
from tunery.backends.interpreter import trim_heap
from tunery.presets.models import locate
from tunery.serving.chat.engine import Engine
from tunery.serving.errors import log
from tunery.serving.model import Model, Part
from tunery.serving.opening import Opening
from tunery.serving.places import Place
from tunery.serving.process_memory import use_huge_pages
from tunery.serving.settings import Settings
from tunery.serving.stats import Stats
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.events import Event
from tunery.specs.inference import PredictSpec
from tunery.storage.model_info import ModelInfo, read_info
from tunery.tasks.codec import codec_of

_RUNTIME_SHARE = 1.3  # ONNX Runtime repacks weights, and keeps buffers.


class Loader:
    def __init__(self, settings: Settings, budgets: Mapping[str, int]) -> None:
        self._settings, self._budgets = settings, budgets
        self._engines: WeakValueDictionary[Hashable, Engine] = WeakValueDictionary()

    def __call__(self, place: Place, stats: Stats, reserve: Callable[..., None]) -> Model:
        def tell(event: Event) -> None:
            if event.kind == "warning":
                log.warning("%s: %s", place.name, event.message)

        wanted = {"model": place.fetch(), **self._settings.model_dump(include={"device", "max_length"})}
        spec = with_model_settled(
            parsing.build(PredictSpec, {key: one for key, one in wanted.items() if one})
        )
        info = read_info(folder := Path(locate(spec.model or "")))
        spec, context = with_preset_defaults(spec, info), Context(listeners=[tell])
        opening = Opening(spec, self._settings, stats, context, self._budgets, reserve, self._engines)
        if info and info.export and info.export.runtime != "llama.cpp":
            model = _graph(opening, folder, info)
        else:
            from tunery.serving import torch_loading

            model = torch_loading.open_model(opening, folder, info)
        trim_heap()
        if model.device == "cpu":
            use_huge_pages()
        return model


def _graph(opening: Opening, folder: Path, info: ModelInfo) -> Model:
    from tunery.runtimes import onnx
    from tunery.runtimes.graphs import GraphAnswerer
    from tunery.runtimes.opening import open_export

    assert info.export
    on_gpu = info.export.runtime == "tensorrt" or (opening.spec.device != "cpu" and onnx.has_cuda())
    memory, writes = "gpu" if on_gpu else "main", codec_of(info.task).writes
    size = int(_RUNTIME_SHARE * sum(file.stat().st_size for file in info.weight_files(folder)))
    if writes:
        from tunery.serving.chat.graph_decoder import open_writer

        return open_writer(opening, folder, info, Part(object(), size, memory))
    opening.reserve(Part(object(), size, memory))
    _, answerer = open_export(folder, info, opening.spec, opening.context, labelled=False, stays_alert=True)
    assert isinstance(answerer, GraphAnswerer)
    rows = 1 if info.export.rows_interact else info.export.most_rows or opening.settings.max_batch
    return opening.reader(
        answerer.codec,
        answerer.runtime,
        answerer.graph.device,
        answerer.outputs_together,
        rows=rows,
        pads=True,
    )
