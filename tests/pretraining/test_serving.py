"""Base models behind the inference server."""

import openai
import pytest
import transformers

import tunery
from tests.serving.running import Served

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI's client says so of this route.
PROMPTS = ["the old one horse is", "some new one plum", ""]


@pytest.fixture(scope="module")
def served(pretrained):
    with Served(f"base={pretrained('llama').model}", f"bert={pretrained('bert').model}") as running:
        yield running


def test_completions_are_what_predict_writes(served, pretrained):
    expected = tunery.predict(pretrained("llama").model, PROMPTS, spec={"generate.max_new_tokens": 16})
    answer = served.openai.completions.create(model="base", prompt=PROMPTS, n=2)
    found = [{"text": one.text, "finish_reason": one.finish_reason} for one in answer.choices]
    assert found[::2] == found[1::2] == expected.predictions
    assert [one.index for one in answer.choices] == list(range(6))
    assert served.predict("base", *PROMPTS[:2]) == expected.predictions[:2]


def test_tokens_streams_stops_and_logprobs(served, pretrained):
    ids = transformers.AutoTokenizer.from_pretrained(pretrained("llama").model).encode(PROMPTS[1])
    create = served.openai.completions.create
    chunks = create(model="base", prompt=ids, stream=True, echo=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == f"{PROMPTS[1]} is fruit"
    assert create(model="base", prompt=PROMPTS[1], stop="fru").choices[0].text == " is "
    answer = create(model="base", prompt=PROMPTS[1], logprobs=3, max_tokens=2)
    scored = answer.choices[0].logprobs
    assert (scored.tokens, scored.text_offset) == ([" is", " fruit"], [17, 20])
    assert [max(top.values()) for top in scored.top_logprobs] == scored.token_logprobs
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(ids), 2)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"prompt": "the " * 40}, "room for 32"),
        ({"prompt": [5, 10**6]}, "tokens go from 0"),
        ({"prompt": [5, "a"]}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"suffix": "end"}, "not offered"),
        ({"echo": True, "logprobs": 1}, "not scored"),
        ({"model": "bert"}, "cannot write"),
    ],
)
def test_what_cannot_be_completed_is_refused(fields, words, served):
    answer = served.http.post("/v1/completions", json={"model": "base", "prompt": "the"} | fields)
    assert answer.status_code == 400
    assert words in answer.json()["error"]["message"]


def test_a_base_model_does_not_chat(served):
    with pytest.raises(openai.BadRequestError, match="Use /v1/completions"):
        served.openai.chat.completions.create(model="base", messages=[{"role": "user", "content": "hi"}])


def test_masks_are_filled(served, pretrained):
    texts = ["the old [MASK] horse is [MASK]", "nothing to fill", ""]
    assert served.predict("bert", *texts) == tunery.predict(pretrained("bert").model, texts).predictions
