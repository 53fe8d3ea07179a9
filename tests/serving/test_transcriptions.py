"""OpenAI's transcriptions, asked by the official client."""

import numpy as np
import openai
import pytest

import tunery
from tests.serving.running import Served
from tests.toy_data import recording, tone
from tunery.specs.errors import InputError
from tunery.specs.transcription import form_in

SOUND = ("a.mp3", recording(np.stack([tone(rate=44_100)] * 2, 1), 44_100, "MP3"))


@pytest.fixture(scope="module")
def served(tiny_model):
    with Served(f"whisper={tiny_model('whisper')}", f"t5={tiny_model('t5')}", max_length=24) as running:
        running.openai = running.openai.copy(_extra_kwargs={"_strict_response_validation": True})
        yield running


def transcribe(served, file=SOUND, model="whisper", **options):
    return served.openai.audio.transcriptions.create(model=model, file=file, **options)


def test_the_transcript_is_that_of_predict(served, tiny_model, tmp_path):
    (tmp_path / "a.mp3").write_bytes(SOUND[1])
    [expected] = tunery.predict(tiny_model("whisper"), tmp_path / "a.mp3").predictions
    assert transcribe(served, temperature=0).text == expected["text"] != ""
    assert transcribe(served, response_format="text") == expected["text"] + "\n"
    assert transcribe(served, ("quiet.wav", recording(np.zeros(8000)))).text == ""


def test_the_language_and_the_prompt_reach_the_model(served):
    answers = [transcribe(served, response_format="verbose_json", language=code) for code in ("en", "de")]
    assert [one.language for one in answers] == ["en", "de"] and answers[0].duration == 0.5
    prompted = transcribe(served, language="en", prompt="the red plum " * 50).text
    assert prompted != answers[0].text and "red plum" not in prompted


def test_a_long_recording_has_segments_and_subtitles(served):
    file = (
        "long.flac",
        recording(np.concatenate([tone(seconds=25), np.zeros(8000), tone(seconds=40)]), format="FLAC"),
    )
    segments = transcribe(served, file, response_format="verbose_json").segments
    assert len(segments) == 3 and segments[-1].end == 66
    cues = transcribe(served, file, response_format="srt").split("\n\n")
    assert cues[0].startswith("1\n00:00:00,000 --> 00:00:25,") and "--> 00:01:06,000\n" in cues[2]
    assert transcribe(served, response_format="vtt").startswith("WEBVTT\n\n00:00:00.000 --> 00:00:00.500\n")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"file": ("a.wav", b"RIFF\0\0\0\0WAVEjunk")}, "is damaged"),
        ({"file": ("a.txt", b"/etc/hostname")}, "neither a path nor an address is opened"),
        ({"file": ("a.wav", b"")}, "has no file, or an empty one"),
        ({"model": "t5"}, "t5 does text-to-text, and cannot transcribe"),
        ({"language": "xx"}, "The model knows no language 'xx'"),
        ({"stream": True}, "stream=true is not offered"),
        ({"response_format": "diarized_json"}, "Use one of json, text"),
        ({"timestamp_granularities": ["word", "segment"]}, "timestamp_granularities=word is not offered"),
    ],
)
def test_a_bad_request_is_refused_in_openais_shape(served, options, problem):
    with pytest.raises(openai.BadRequestError, match=problem):
        transcribe(served, **options)


def test_a_request_has_a_limit_on_its_sound(served, monkeypatch):
    monkeypatch.setattr(served.model("whisper").codec, "most_in_a_request", (2, "seconds of sound"))
    with pytest.raises(openai.APIStatusError, match="has 3 seconds of sound, and the limit is 2"):
        transcribe(served, ("a.wav", recording(tone(seconds=3))))


def test_a_form_keeps_any_bytes_and_a_broken_one_is_refused():
    content, kind = b"\r\n--a\r\n\r\n\xff\r\n", 'multipart/form-data; boundary="b 1"'
    part = b'--b 1\r\nContent-Disposition: form-data; filename="x"; name="file"\r\n\r\n' + content + b"\r\n"
    assert form_in(part + b"--b 1--\r\n", kind) == {"file": content}
    for body, header in ((part, kind), (part * 60 + b"--b 1--", kind), (b"{}", "application/json")):
        with pytest.raises(InputError):
            form_in(body, header)
