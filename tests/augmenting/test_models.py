"""word-swap and paraphrase, with tiny models and a chat server of the test's own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import transformers

import tunery
from tests.augmenting.written import bare, pairs
from tests.toy_data import ANSWERS, CHAT, TEXT, TOKENS, WORDS, conversation, records
from tunery.actions.augment.local_writer import continued


@pytest.fixture
def chat_server():
    """Its `reply` takes the text to paraphrase and the request's seed."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.asked.append(text := body["messages"][-1]["content"].removeprefix("Paraphrase: "))
            choice = {"message": {"content": server.reply(text, body["seed"])}, "finish_reason": "stop"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.reply = [], lambda text, seed: f"{text} {WORDS[seed % len(WORDS)]}"
        server.spec = {"endpoint.url": f"http://127.0.0.1:{server.server_port}/v1", "endpoint.model": "any"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(("task", "family"), [(TOKENS, "bert"), (ANSWERS, "roberta")])
def test_swapped_words_are_whole_and_leave_tags_and_answers_right(augment, masked_model, task, family):
    rows = records(task, 24)
    result, written = augment(rows, model=masked_model(family), copies=2, spec={"augment.words": 0.6})
    assert (result.transforms, result.warnings, result.copies > 30) == (["word-swap"], [], True)
    for original, copy in pairs(written):
        old, new = (one.get("tokens") or one["context"].split() for one in (original, copy))
        swapped = [word for before, word in zip(old, new, strict=True) if word != before]
        assert all(word.isalpha() and (family != "bert" or word in WORDS) for word in swapped)
        if task == TOKENS:
            assert swapped
            assert all(a == b for a, b, tag in zip(old, new, copy["tags"], strict=True) if tag != "O")
        else:
            (answer,), (given,) = copy["answers"], original["answers"]
            assert copy["context"][answer["start"] :].split()[0] == answer["text"] == given["text"]
            assert copy["context"][: answer["start"]].count(" ") == original["context"][
                : given["start"]
            ].count(" ")


def test_a_swap_is_among_the_words_that_plain_transformers_finds_likeliest(augment, masked_model):
    folder, text = masked_model("bert"), "Horse was near the old Apple 東京"
    _, written = augment([{"text": text, "label": "a"}], "word-swap", folder, copies=5, device="cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(text, text.replace("near", "[MASK]"), return_tensors="pt")
    logits = transformers.AutoModelForMaskedLM.from_pretrained(folder)(**inputs).logits
    scores = logits[inputs["input_ids"] == tokenizer.mask_token_id][0]
    best = sorted(WORDS, key=lambda word: -scores[tokenizer.convert_tokens_to_ids(word)].item())[:8]
    copies = {copy["text"] for _, copy in pairs(written)}
    assert len(copies) > 1
    assert copies <= {text.replace("near", word) for word in best}


def test_a_model_of_the_wrong_kind_is_refused(augment, tiny_model, masked_model):
    with pytest.raises(tunery.InputError, match="not trained to fill in masked words"):
        augment(records(TEXT), "word-swap", tiny_model("bert"))
    with pytest.raises(tunery.InputError, match="cannot write"):
        augment(records(TEXT), "paraphrase", masked_model("bert"))


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt2"])
def test_replies_written_together_are_those_of_each_prompt_alone(tiny_model, family):
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_model(family)).eval()
    draws = np.random.default_rng(0)
    opening = draws.integers(5, 200, 12)
    prompts = [np.concatenate([opening, draws.integers(5, 200, length)]) for length in (9, 4, 4, 1)]
    ends = [len(prompt) + room for prompt, room in zip(prompts, (3, 10, 6, 8), strict=True)]

    def alone(prompt, end):
        ids = prompt.tolist()
        while len(ids) < end:
            ids.append(int(network(torch.tensor([ids])).logits[0, -1].argmax()))
        return ids[len(prompt) :]

    expected = list(map(alone, prompts, ends))
    stop = expected[1][2]
    expected = [reply[: reply.index(stop) + 1] if stop in reply else reply for reply in expected]
    assert continued(network, prompts, ends, [stop], lambda logits: int(logits.argmax())) == expected


def test_a_local_model_that_only_rambles_gives_no_copy_and_the_reason(augment, tiny_model):
    model = tiny_model("llama", max_position_embeddings=1000)
    result, written = augment(records(TEXT, 3), "paraphrase,typos", model)
    assert result.warnings == ["3 of 3 paraphrases were not used: 3 were far longer or shorter."]
    assert [len(copy["text"].split()) for _, copy in pairs(written)] == [
        len(row["text"].split()) for row in records(TEXT, 3)
    ]


@pytest.mark.parametrize("task", [TEXT, ANSWERS, CHAT])
def test_paraphrases_replace_only_what_is_asked(augment, chat_server, tmp_path, task):
    rows = records(task, 4)
    result, written = augment(rows, spec=chat_server.spec, copies=2)
    assert (result.transforms, result.copies) == (["paraphrase"], 8)
    for original, copy in pairs(written):
        if task == CHAT:
            assert copy["messages"][::2] == original["messages"][::2]
            assert copy["messages"][1]["content"].startswith(original["messages"][1]["content"] + " ")
        else:
            changed = {name for name in bare(copy) if copy[name] != original[name]}
            assert changed == ({"text"} if task == TEXT else {"id", "question"})
    assert written == augment(rows, spec=chat_server.spec, copies=2)[1]
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ('<think>Hm.</think>\nHere is a paraphrase:\n"Can 20 be sent to Paris?"', "Can 20 be sent to Paris?"),
        ("Can 30 be sent to Paris?", "changed a number or a name"),
        ("Can 20 be sent to France?", "changed a number or a name"),
        ("Yes, send 20 to Paris.", "answered the question"),
        ("Can't I send 20 to Paris?", "added or lost a negation"),
        ("Can 20 be sent to Paris? " * 5, "far longer or shorter"),
        ("", "refused or empty"),
    ],
)
def test_a_reply_is_used_only_if_it_can_stand_in(augment, chat_server, reply, outcome):
    rows = [conversation(("user", "May I send 20 to Paris?"), ("assistant", "Paris is fine."))]
    chat_server.reply = lambda *_: reply
    if outcome.endswith("?"):
        assert augment(rows, spec=chat_server.spec)[1][1]["messages"][0]["content"] == outcome
    else:
        with pytest.raises(tunery.InputError, match=outcome):
            augment(rows, spec=chat_server.spec)


def test_a_long_text_is_not_sent(augment, chat_server):
    result, _ = augment([{"text": "long " * 500}, {"text": "a short one"}], spec=chat_server.spec)
    assert (chat_server.asked, result.copies, result.dropped) == (["a short one"], 1, 1)
    assert "over 2,000 characters were not paraphrased, in 1 of the rows" in result.warnings[0]
