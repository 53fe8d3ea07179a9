"""OpenAI's transcriptions."""

import html
import math
from typing import Any

from starlette.responses import PlainTextResponse, Response

from tunery.data.rows import quoted
from tunery.serving.errors import Refusal
from tunery.serving.routes.exchange import Exchange, json_response
from tunery.serving.routes.openai import name_and_version
from tunery.specs.records import Prediction
from tunery.specs.transcription import form_in

_FORMATS = ("json", "text", "verbose_json", "srt", "vtt")
_NOT_OFFERED = {"stream": "true", "timestamp_granularities[]": "word", "include[]": "logprobs"}


async def transcribe(exchange: Exchange) -> Response:
    body = await exchange.body()
    fields = form_in(body, exchange.headers.get("content-type", ""))
    asked = {name: value.decode(errors="replace") for name, value in fields.items() if name != "file"}
    _require_answerable(asked, fields)
    async with exchange.inference(*name_and_version(exchange, asked["model"])) as model:
        if model.codec.media != "audio":
            raise Refusal(f"{asked['model']} does {model.task}, and cannot transcribe.", param="model")
        record = {name: asked.get(name) for name in model.codec.optional_text_fields} | {
            "audio": fields["file"]
        }
        [prediction] = (await model.predict([record], len(body))).predictions
    return _response(prediction, asked.get("response_format") or "json")


def _require_answerable(asked: dict[str, str], fields: dict[str, bytes]) -> None:
    for name in ("model", "file"):
        if not fields.get(name):
            raise Refusal(f"The form has no {name}, or an empty one. Add it.", param=name)
    if (format := asked.get("response_format") or "json") not in _FORMATS:
        raise Refusal(
            f"response_format is {quoted(format)}. Use one of {', '.join(_FORMATS)}.", param="response_format"
        )
    for name, value in _NOT_OFFERED.items():
        if value in asked.get(name, "").lower().split(","):
            setting = name.removesuffix("[]")
            raise Refusal(
                f"{setting}={value} is not offered for transcriptions. Leave it out.", param=setting
            )


def _response(prediction: Prediction, format: str) -> Response:
    text, seconds, segments = prediction["text"], prediction["seconds"], prediction["segments"]
    if format == "text":
        return PlainTextResponse(f"{text}\n")
    if format in ("srt", "vtt"):
        cues = (_cue(number, segment, format) for number, segment in enumerate(segments, 1))
        return PlainTextResponse("WEBVTT\n\n" * (format == "vtt") + "".join(cues))
    answer = {"text": text, "usage": {"type": "duration", "seconds": math.ceil(seconds)}}
    if format == "json":
        return json_response(answer)
    # The client's types need these of a segment, and they are not computed.
    unknown = {
        "seek": 0,
        "tokens": [],
        "temperature": 0,
        "avg_logprob": 0,
        "compression_ratio": 0,
        "no_speech_prob": 0,
    }
    return json_response(
        answer
        | {"task": "transcribe", "language": prediction["language"] or "", "duration": seconds}
        | {"segments": [{"id": number, **segment, **unknown} for number, segment in enumerate(segments)]}
    )


def _cue(number: int, segment: dict[str, Any], format: str) -> str:
    def clock(seconds: float) -> str:
        whole, thousandths = divmod(round(1000 * seconds), 1000)
        return (
            f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{',.'[format == 'vtt']}{thousandths:03}"
        )

    times, words = f"{clock(segment['start'])} --> {clock(segment['end'])}", " ".join(segment["text"].split())
    return (
        f"{times}\n{html.escape(words, quote=False)}\n\n"
        if format == "vtt"
        else f"{number}\n{times}\n{words}\n\n"
    )


ROUTES = [("POST", "/v1/audio/transcriptions", transcribe)]
