"""KServe v2 over HTTP, with the extensions of Triton that its client uses."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from starlette.responses import Response

from tunery.data.rows import quoted
from tunery.serving.errors import Refusal, gpu_is_lost
from tunery.serving.model import Model, aside
from tunery.serving.reader import Reader
from tunery.serving.routes import signature, tensors
from tunery.serving.routes.exchange import Exchange, json_object, json_response
from tunery.serving.routes.signature import Tensor
from tunery.serving.settings import MOST_ROWS
from tunery.specs.errors import TuneryError, some

_EXTENSIONS = ["binary_tensor_data", "model_configuration", "model_repository", "statistics"]
_BACKENDS = {"ONNX Runtime": "onnxruntime", "PyTorch": "pytorch", "TensorRT": "tensorrt"}


async def infer(exchange: Exchange) -> Response:
    body = await exchange.body()
    async with exchange.inference(exchange.name, exchange.version) as model:
        codec, length = model.codec, exchange.headers.get(tensors.HEADER_LENGTH)
        known = {name: tensor.datatype for name, tensor in _inputs(model).items()}
        asked = await model.prepared(len(body), tensors.read_request, body, length, known)
        is_text = all(known[name] == "BYTES" for name in asked.inputs)
        offered = signature.text_outputs(codec) if is_text else signature.token_outputs(codec)
        if unknown := [name for name in asked.outputs or () if name not in offered]:
            kind = "text" if is_text else "token ids"
            raise Refusal(f"For {kind}, the model has no output {quoted(unknown[0])}, only {some(offered)}.")
        shape = next(iter(asked.inputs.values())).shape
        if is_text:
            answers = await model.predict(signature.records_in(asked.inputs), len(body))
            outputs, warnings = signature.columns_of(codec, answers.predictions, shape), answers.warnings
        else:
            assert isinstance(model, Reader)
            outputs, warnings = await _logits(model, asked, len(body)), []
        return await aside(len(body), tensors.response, asked, model.stats.labels, outputs, warnings)


async def _logits(model: Reader, asked: tensors.Asked, size: int) -> dict[str, tensors.Values]:
    shape = next(iter(asked.inputs.values())).shape
    return await model.answer(
        shape[0],
        size,
        lambda: (None, signature.examples_in(model.codec, asked.inputs)),
        lambda _, outputs: signature.logits_of(model.codec, outputs, shape[1]),
    )


async def live(_: Exchange) -> Response:
    if gpu_is_lost.is_set():
        raise Refusal("The GPU has failed. Restart the server.", 503)
    return json_response({"live": True})


async def ready(exchange: Exchange) -> Response:
    await live(exchange)
    if not exchange.service.watcher.is_ready:
        raise Refusal("The models are still loading.", 503, retry_seconds=1)
    return json_response({"ready": True})


async def server_metadata(_: Exchange) -> Response:
    return json_response({"name": "tunery", "version": version("tunery"), "extensions": _EXTENSIONS})


async def model_ready(exchange: Exchange) -> Response:
    """One that would be loaded on demand is ready too."""
    pool = exchange.pool
    places = pool.candidates(exchange.name, exchange.version)
    if all(troubles := [pool.trouble_of(place) for place in places]):
        raise Refusal(f"{exchange.name} is not ready: {troubles[0]}")
    if not exchange.service.watcher.is_ready and not any(map(pool.in_memory, places)):
        raise Refusal(f"{exchange.name} is still loading.", 503, retry_seconds=1)
    return json_response({"name": exchange.name, "ready": True})


async def model_metadata(exchange: Exchange) -> Response:
    def listed(named: Mapping[str, Tensor]) -> list[dict[str, Any]]:
        return [
            {"name": name, "datatype": one.datatype, "shape": [-1, *one.dims]} for name, one in named.items()
        ]

    async with exchange.pool.using(exchange.name, exchange.version) as model:
        return json_response(
            {
                "name": exchange.name,
                "versions": [str(place.version) for place in reversed(exchange.pool.places(exchange.name))],
                "platform": _BACKENDS[model.runtime],
                "inputs": listed(_inputs(model)),
                "outputs": listed(_outputs(model)),
            }
        )


async def model_config(exchange: Exchange) -> Response:
    def listed(named: Mapping[str, Tensor], **more: Any) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "data_type": f"TYPE_{one.datatype.replace('BYTES', 'STRING')}",
                "dims": one.dims,
                **more,
            }
            for name, one in named.items()
        ]

    async with exchange.pool.using(exchange.name, exchange.version) as model:
        queue = {"max_queue_size": exchange.pool.settings.queue}
        facts = {"task": model.task, "max_length": model.codec.model.max_length}
        return json_response(
            {
                "name": exchange.name,
                "platform": "",
                "backend": _BACKENDS[model.runtime],
                "version_policy": {"all": {}},
                "max_batch_size": MOST_ROWS,
                "input": listed(_inputs(model), optional=True),
                "output": listed(_outputs(model)),
                "dynamic_batching": {"max_queue_delay_microseconds": 0, "default_queue_policy": queue},
                "instance_group": [{"kind": "KIND_CPU" if model.device == "cpu" else "KIND_GPU", "count": 1}],
                "parameters": {name: {"string_value": str(value)} for name, value in facts.items()},
            }
        )


async def all_statistics(exchange: Exchange) -> Response:
    return json_response(
        {"model_stats": [exchange.pool.stats_of(one).shown() for one in exchange.pool.places()]}
    )


async def statistics(exchange: Exchange) -> Response:
    places = sorted(
        exchange.pool.candidates(exchange.name, exchange.version), key=lambda place: place.version
    )
    return json_response({"model_stats": [exchange.pool.stats_of(place).shown() for place in places]})


async def index(exchange: Exchange) -> Response:
    only_ready, pool, listed = json_object(await exchange.body() or b"{}").get("ready"), exchange.pool, []
    for place in pool.places():
        trouble, reason = pool.trouble_of(place), "" if pool.in_memory(place) else "loads on demand"
        if failure := pool.failure_of(place):
            reason = f"its earlier files answer, because the new ones cannot be loaded: {failure}"
        if not (trouble and only_ready):
            state = {"state": "UNAVAILABLE" if trouble else "READY", "reason": trouble or reason}
            listed.append({"name": place.name, "version": str(place.version), **state})
    return json_response(listed)


async def load(exchange: Exchange) -> Response:
    if json_object(await exchange.body() or b"{}").get("parameters"):
        raise Refusal(
            "A model loads from the server's own repository only. Leave out the config and the files."
        )
    try:
        await exchange.service.watcher.load_now(exchange.name)
    except Refusal:
        raise
    except TuneryError as error:
        raise Refusal(f"{exchange.name} cannot be loaded: {error}") from None
    return json_response({})


async def unload(exchange: Exchange) -> Response:
    await exchange.pool.unload(exchange.name)
    return json_response({})


def _inputs(model: Model) -> dict[str, Tensor]:
    return signature.text_inputs(model.codec) | signature.token_inputs(model.codec)


def _outputs(model: Model) -> dict[str, Tensor]:
    return signature.text_outputs(model.codec) | signature.token_outputs(model.codec)


_OF_A_MODEL = [
    ("POST", "/infer", infer),
    ("GET", "/ready", model_ready),
    ("GET", "/config", model_config),
    ("GET", "/stats", statistics),
    ("GET", "", model_metadata),
]
ROUTES = [
    ("GET", "/v2/models/stats", all_statistics),  # So a model named stats has its metadata only by version.
    *(
        (method, f"/v2/models/{{name}}{chosen}{end}", handler)
        for method, end, handler in _OF_A_MODEL
        for chosen in ("", "/versions/{version}")
    ),
    ("GET", "/v2/health/live", live),
    ("GET", "/v2/health/ready", ready),
    ("GET", "/v2", server_metadata),
    ("POST", "/v2/repository/index", index),
    ("POST", "/v2/repository/models/{name}/load", load),
    ("POST", "/v2/repository/models/{name}/unload", unload),
]
