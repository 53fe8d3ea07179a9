import random
import time

import pytest

from tests.curation.texts import corpus, exchange, prose
from tunery.data.curation import fields, masking
from tunery.specs.curation import SECRETS

# The keys are made up, and put together here so that no scanner takes them for leaks.
FOUND = {
    "email": ["ann.lee+x@mail.example.co.uk", "josé@example.es"],
    "phone": [
        *("+1 (415) 555-0132", "+442079460958", "+49 30 901820", "(415) 555-0132", "415.555.0132"),
        *("1-800-555-0199", "020 7946 0958", "06 12 34 56 78", "555-123-4567"),
        *("415 555 0132", "(415)-555-0132", "+1\xa0415\u2011555\u20110132"),
    ],
    "card": ["4111 1111 1111 1111", "5500-0000-0000-0004", "378282246310005", "3782 822463 10005"],
    "account": [
        "GB82 WEST 1234 5698 7654 32",
        "DE89370400440532013000",
        "NL91 ABNA 0417 1643 00",
        "078-05-1120",
    ],
    "ip": ["203.0.113.7", "10.0.0.1", "2001:db8::8a2e:370:7334", "fe80::1ff:fe23:4567:890a"],
    "key": [
        "AKIA" + "IOSFODNN7EXAMPLE",
        "ghp_" + "a1B2" * 9,
        "sk-" + "proj-" + "Ab3" * 12,
        "hf_" + "x" * 34,
        "tun_" + "A" * 43,
        "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
        "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIBOgIBAAJBAKj34Gkx\n-----END RSA PRIVATE KEY-----",
    ],
}


def masked(text):
    return masking.masked(text, masking.findings(text, SECRETS))


@pytest.mark.parametrize(("kind", "secret"), [(kind, one) for kind in FOUND for one in FOUND[kind]])
def test_is_masked_wherever_it_stands(kind, secret):
    for frame in ("{}", "It is {}.", "({}), and {} too", "是{}。", "x: {} AND more", "{}, {}"):
        assert masked(frame.replace("{}", secret)) == frame.replace("{}", f"[{kind.upper()}]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("routing number 021000021, account no. 12345678", "routing number [ACCOUNT], account no. [ACCOUNT]"),
        ("Call me at 4155550132 now", "Call me at [PHONE] now"),
        ("4111111111111111 12/27", "[CARD] 12/27"),
        ('api_key = "9f8e7d6c5b4a39281706"', 'api_key = "[KEY]"'),
        ("password: hunter22", "password: [KEY]"),
        ("postgres://me:s3cret@db.example.org/x", "postgres://me:[KEY]@db.example.org/x"),
        ("Authorization: Bearer " + "ab12" * 8, "Authorization: Bearer [KEY]"),
        ("2024 4111 1111 1111 1111", "2024 [CARD]"),
        ("DE89370400440532013000 GB82WEST12345698765432", "[ACCOUNT] [ACCOUNT]"),
        ("7,078-05-1120,415-555-0132/415-555-0133", "7,[ACCOUNT],[PHONE]/[PHONE]"),
        ('{"phone": "4155550132", "password": "a1&b.c?d"}', '{"phone": "[PHONE]", "password": "[KEY]"}'),
        ("password=Tr0ub4dor&3&page=2 IP:2001:db8::1", "password=[KEY]&page=2 IP:[IP]"),
        ("http://localhost:8080?to=ann@example.gift", "http://localhost:8080?to=[EMAIL]"),
        ("http://203.0.113.7:8080/", "http://[IP]:8080/"),
    ],
)
def test_words_before_it_tell_what_it_is(text, expected):
    assert masked(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "4111 1111 1111 1112, GB82 WEST 1234 5698 7654 33 and routing number 021000022 fail their checksums",
        "on 2024-01-15 at 12:30:45, or 01-02-2024, from 1914-1918, ISBN 978-3-16-148410-0",
        "version 1.2.3.4, 127.0.0.1, 0.0.0.0, 999.1.1.1, 1.2.3.4.5, netmask 255.255.255.0",
        "1,234,567,890 people, 1 000 000 000, pi 3.4111111111111111, +12.3456789012, order 4155550132",
        "logo@2x.png, @handle, a @ b.com, x[1::2], std::vector, face::add, 100 200 3000",
        "4.2.1.3 Scope: q@k.transpose(0, 1), git@example.org:a/b, Chrome/120.0.0.0, +37.7749 122.4194",
        "token = tokenizer.encode(text), password = get_password2(), the task-oriented-dialogue-system-2",
    ],
)
def test_what_only_looks_like_it_stays(text):
    assert masked(text) == text


def test_no_text_takes_quadratic_time():
    units = (
        "1",
        "1 ",
        "a@",
        "a.",
        ":",
        "a:",
        "key=",
        "sk-",
        "_",
        "://",
        "-----BEGIN PRIVATE KEY-----",
        "AB12 ",
    )
    for unit in units:
        seconds = []
        for size in (4_000, 64_000):
            began = time.process_time()
            masking.findings(unit * (size // len(unit)), SECRETS)
            seconds.append(time.process_time() - began)
        assert seconds[1] < 64 * seconds[0] + 0.2, unit


def test_no_file_of_a_run_holds_what_was_masked(curate):
    text = f"{prose(99)} Ask ann@example.org, or pay 4111 1111 1111 1111."
    rows = [{"id": "4111111111111111", "by": {"mail": ["bo@example.org"]}, "text": text}] * 2
    rows += [{"text": one} for one in (*corpus(3), "cy@example.org", "<p><!-- di@example.org --></p>")]
    run = curate(rows)
    assert run.kept[0] == rows[0] | {"by": {"mail": ["[EMAIL]"]}, "text": masked(text)}
    assert run.result.masked == {"email": 2, "card": 1} and len(run.removed) == 3
    assert "example.org" not in str(run)
    assert curate(rows, {"masking.kinds": "card"}).texts[0].endswith("ann@example.org, or pay [CARD].")


def test_tags_stay_on_their_words(curate):
    tokens = ["Ann", "(ann@example.org)", "rang", "+44", "20", "7946", "0958", "from", "CafÃ©"]
    tags = ["B-PER", "O", "O", "B-TEL", "I-TEL", "I-TEL", "I-TEL", "O", "B-LOC"]
    expected = ["Ann", "([EMAIL])", "rang", *["[PHONE]"] * 4, "from", "Café"]
    assert curate([{"tokens": tokens, "tags": tags}]).kept == [{"tokens": expected, "tags": tags}]


def test_answers_stay_in_their_context(curate):
    context = "The cafÃ© (ann@example.org) is in ZÃ¼rich. Ring (415) 555-0132."
    rows = [
        {"question": f"What is number {n}?", "context": context, "answers": [answer]}
        for n, answer in enumerate(["ZÃ¼rich", "ann@example.org", "555-0132", "The"])
    ]
    kept = curate(rows).kept
    assert {row["context"] for row in kept} == {"The café ([EMAIL]) is in Zürich. Ring [PHONE]."}
    assert [row["answers"] for row in kept] == [
        [{"text": text, "start": start}]
        for text, start in (("Zürich", 25), ("[EMAIL]", 10), ("[PHONE]", 38), ("The", 0))
    ]


def test_any_answer_keeps_its_plain_words():
    chance, mask = random.Random(0), fields.Masker("question-answering", SECRETS)
    for _ in range(200):
        words = chance.choices(["one", "two", "a@example.org", "203.0.113.7"], k=8)
        first, last = sorted(chance.sample(range(9), 2))
        answer = {"text": " ".join(words[first:last]), "start": len(" ".join([*words[:first], ""]))}
        record = mask({"question": "?", "context": " ".join(words), "answers": [answer]})
        assert record["answers"] == [
            {"text": masked(answer["text"]), "start": len(masked(" ".join([*words[:first], ""])))}
        ]


def test_calls_of_tools_are_masked_and_labels_are_not(curate):
    row = exchange("Mail ann@example.org", "Done")
    call = {"type": "function", "function": {"name": "mail", "arguments": {"to": ["ann@example.org"]}}}
    call["function"]["arguments"] |= {"home_phone": "4155550132", "password": "hunter22", "text": "1234567"}
    row["messages"][1]["tool_calls"] = [call]
    [kept] = curate([row]).kept
    assert kept["messages"][1]["tool_calls"][0]["function"] == {
        "name": "mail",
        "arguments": {"to": ["[EMAIL]"], "home_phone": "[PHONE]", "password": "[KEY]", "text": "1234567"},
    }
    row = {"text": "From ann@example.org", "label": "help@example.org"}
    assert curate([row]).kept == [{"text": "From [EMAIL]", "label": "help@example.org"}]
