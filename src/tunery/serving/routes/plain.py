"""Records in, predictions out: the route for a client that speaks no protocol."""

from starlette.responses import Response

from tunery.serving.errors import Refusal, require_few
from tunery.serving.routes.exchange import Exchange, json_object, json_response
from tunery.serving.settings import MOST_ROWS


async def predict(exchange: Exchange) -> Response:
    body = await exchange.body()
    async with exchange.inference(exchange.name, exchange.version) as model:
        inputs = (await model.prepared(len(body), json_object, body)).get("inputs")
        if not isinstance(inputs, list) or not inputs:
            field = model.input_name
            raise Refusal(f'Send one or more inputs, as in {{"inputs": [{{"{field}": "…"}}]}}.')
        require_few(len(inputs), MOST_ROWS, "inputs")
        answers = await model.predict(inputs, len(body))
        warnings = {"warnings": answers.warnings} if answers.warnings else {}
        return json_response({"predictions": answers.predictions, **warnings})


async def welcome(exchange: Exchange) -> Response:
    routes = {
        "predict": "POST /models/NAME/predict",
        "kserve": "POST /v2/models/NAME/infer",
        "openai": "POST /v1/chat/completions",
        "completions": "POST /v1/completions",
        "transcriptions": "POST /v1/audio/transcriptions",
        "metrics": "GET /metrics",
    }
    return json_response(
        {"models": sorted({place.name for place in exchange.pool.places()}), "routes": routes}
    )


ROUTES = [
    ("POST", "/models/{name}/predict", predict),
    ("POST", "/models/{name}/versions/{version}/predict", predict),
    ("GET", "/", welcome),
]
