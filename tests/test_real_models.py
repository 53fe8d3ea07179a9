"""Published models on public data, kept short. `make bench-quality` has the full runs."""

import json
from pathlib import Path

import pytest

import tunery
from tests.runs import prepared
from tunery.data.reading import read_dataset
from tunery.tasks.chat.templates import PLAIN

pytestmark = [pytest.mark.hub, pytest.mark.usefixtures("hub")]
EXAMPLE = Path(__file__).parents[1] / "examples/support-tickets.csv"
INSTRUCT, BASE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M"


def test_the_defaults_learn_the_example_file(tmp_path):
    result = tunery.train(EXAMPLE, out=tmp_path, spec={"train.max_steps": 10})
    assert result.fast_path
    assert result.metrics["accuracy"] > 0.8 > result.metrics_before["accuracy"]


def test_a_published_squad_model_answers_its_questions(shared_data):
    rows = read_dataset(shared_data / "squad/dev.json").records[::40]
    result = tunery.evaluate("distilbert-squad", rows)
    assert (result.fast_path, result.examples) == (True, 30)
    assert result.metrics["f1"] > 0.7


def test_a_real_template_teaches_a_real_tool_call(shared_data):
    rows = read_dataset(shared_data / "chat/stock-test-token-reduction.jsonl").records
    _, codec, encoded = prepared(INSTRUCT, rows)
    for row, example in zip(rows, encoded.examples, strict=True):
        taught = codec.model.tokenizer.decode(example.targets.tolist(), False)
        call = taught.removeprefix("<tool_call>").removesuffix("</tool_call><|im_end|>")
        assert json.loads(call) == row["messages"][-1]["tool_calls"][0]["function"]


@pytest.mark.parametrize(("model", "falls_back"), [(INSTRUCT, False), (BASE, True)])
def test_only_a_base_models_chat_tokens_count_as_untrained(model, falls_back):
    rows = [{"prompt": "Hello", "completion": "Hi"}]
    _, codec, _ = prepared(model, rows, {"chat.template": "chatml"})
    assert (codec.model.render_chat.func.__self__.chat_template == PLAIN) == falls_back
