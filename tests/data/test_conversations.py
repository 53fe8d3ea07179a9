import json

import pytest

from tunery.data.reading import read_dataset
from tunery.specs.errors import InputError

USER = {"role": "user", "content": "Add these.\n\n1 and 2"}
REPLY = {"role": "assistant", "content": "3"}
TOOL = {"name": "add", "parameters": {"type": "object"}}
CALL = {"name": "add", "arguments": '{"a": 1}'}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER, REPLY]},
        {"messages": json.dumps([USER, REPLY])},
        {"messages": [USER, {"role": "Assistant", "content": [{"type": "text", "text": "3"}], "weight": 1}]},
        {"conversations": [{"from": "human", "value": USER["content"]}, {"from": "gpt", "value": "3"}]},
        {"instruction": "Add these.", "input": "1 and 2", "output": "3"},
        {"instruction": "Add these.", "context": "1 and 2", "response": "3", "category": "sums"},
        {"prompt": USER["content"], "completion": "3"},
        {"prompt": [USER], "completion": [REPLY]},
        {"question": USER["content"], "answer": 3},
        {"input": USER["content"], "output": "3"},
        [USER, REPLY],
    ],
)
def test_every_spelling_gives_the_same_conversation(row):
    data = read_dataset([row])
    assert (data.task, data.records, data.warnings) == ("chat", [{"messages": [USER, REPLY]}], [])


@pytest.mark.parametrize(
    ("offered", "call", "result"),
    [
        (
            {"tools": [{"type": "function", "function": TOOL}]},
            {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": CALL}]},
            {"role": "tool", "content": "3"},
        ),
        (
            {"functions": [TOOL]},
            {"role": "assistant", "function_call": CALL},
            {"role": "function", "content": 3},
        ),
        (
            {"tools": json.dumps([TOOL])},
            {"from": "function_call", "value": json.dumps(CALL)},
            {"from": "observation", "value": "3"},
        ),
    ],
)
def test_tool_calls(offered, call, result):
    parsed = {"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    assert read_dataset([{"messages": [USER, call, result, REPLY], **offered}]).records == [
        {
            "messages": [
                USER,
                {"role": "assistant", "content": "", "tool_calls": [parsed]},
                {"role": "tool", "content": "3"},
                REPLY,
            ],
            "tools": [{"type": "function", "function": TOOL}],
        }
    ]


def test_system_and_history_columns():
    row = {"system": "Be brief.", "history": [["Hi", "Hello"]], "instruction": "Bye", "output": "Bye"}
    messages = read_dataset([row]).records[0]["messages"]
    assert [turn["content"] for turn in messages] == ["Be brief.", "Hi", "Hello", "Bye", "Bye"]


def test_rows_with_nothing_to_learn_are_counted():
    muted = REPLY | {"weight": 0}
    data = read_dataset(
        [{"messages": turns} for turns in ([USER, muted, USER, REPLY], [USER, muted], [USER])]
    )
    assert data.records == [{"messages": [USER, muted, USER, REPLY]}]
    assert "2 rows with no assistant reply" in data.warnings[0]


@pytest.mark.parametrize(
    ("turn", "message"),
    [
        ("hello", "is not a message"),
        ({"role": "narrator", "content": "x"}, "the role 'narrator'"),
        (REPLY | {"weight": 0.5}, "the weight"),
        (REPLY | {"function_call": {"name": "add", "arguments": "{a:"}}, "valid JSON object"),
        ({"role": "user", "content": [{"type": "image_url"}]}, "not text"),
    ],
)
def test_bad_messages(turn, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        read_dataset([{"messages": [USER, turn]}])


WORSE = {"role": "assistant", "content": "4"}


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": USER["content"], "chosen": "3", "rejected": "4"},
        {"chosen": [USER, REPLY], "rejected": [USER, WORSE]},
        {"conversations": [USER], "chosen": {"from": "gpt", "value": "3"}, "rejected": WORSE},
    ],
)
def test_preference_pairs(row):
    data = read_dataset([row])
    assert data.task == "preference"
    assert data.records == [{"prompt": [USER], "chosen": [REPLY], "rejected": [WORSE]}]


HELLO = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f'prompt,completion\n"{HELLO[:1]}","{HELLO[1:]}"\n'),
        ("a.csv", "instruction,output,history\nHi,Hello,[]\n"),
        ("a.jsonl", {"prompt": HELLO[:1], "completion": HELLO[1:]}),
        (
            "a.jsonl",
            {"contents": [{"role": turn["role"], "parts": [{"text": turn["content"]}]} for turn in HELLO]},
        ),
    ],
)
def test_other_ways_to_write_an_exchange(read, name, content):
    assert read(name, content).records == [{"messages": HELLO}]


def test_a_question_or_context_beside_an_instruction_is_part_of_the_prompt(read):
    asked = read("a.json", [{"instruction": "Be brief", "question": "Why", "answer": "So"}]).records[0]
    assert asked["messages"][0]["content"] == "Be brief\n\nWhy"
    sql = read("a.json", [{"question": "How many", "context": "CREATE TABLE a", "answer": "SELECT 1"}] * 10)
    assert (sql.task, sql.records[0]["messages"][0]["content"]) == ("chat", "How many\n\nCREATE TABLE a")


def test_preference_pairs_as_whole_transcripts(read):
    row = {"chosen": "\n\nHuman: Hi\n\nAssistant: Hello", "rejected": "\n\nHuman: Hi\n\nAssistant: No"}
    (record,) = read("a.json", [row]).records
    assert (record["prompt"], record["chosen"]) == (HELLO[:1], HELLO[1:])


def test_reasoning_that_is_left_out_is_counted(read):
    turns = [
        {"role": "user", "content": "2+2?"},
        {"role": "assistant", "content": "4", "reasoning_content": "Add."},
    ]
    assert "separate reasoning of the replies in 1 row" in read("a.json", [{"messages": turns}]).warnings[0]
