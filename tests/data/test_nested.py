import pytest

from tunery.specs.errors import InputError

PAIRS = [(f"Where is my order number {n}", ("card", "payment")[n % 2]) for n in range(12)]
RECORDS = [{"text": text, "label": label} for text, label in PAIRS]


@pytest.mark.parametrize(
    "shape",
    [
        lambda text, label: {"data": {"text": text}, "meta": {"label": label}},
        lambda text, label: {"text": text, "annotation": {"category": label, "by": "a"}},
        lambda text, label: {"review": {"body": text, "id": 3}, "label": {"name": label, "id": 7}},
        lambda text, label: {"ticket": {"frage": text, "thema": label}},
    ],
)
def test_columns_inside_objects_are_found_and_the_choice_is_told(read, shape):
    data = read("a.json", [shape(*pair) for pair in PAIRS])
    assert data.records == RECORDS
    assert "data.columns" in data.warnings[-1]


def test_a_path_can_lead_through_lists(read):
    rows = [{"data": {"text": text}, "notes": [{"value": {"choices": [label]}}]} for text, label in PAIRS]
    data = read("a.json", rows, columns={"text": "data.text", "label": "notes.0.value.choices"})
    assert (data.records, data.warnings) == (RECORDS, [])


def test_metadata_does_not_change_what_plain_columns_say(read):
    data = read(
        "a.json", [{"prompt": "Hi", "response": {"label": "x"}, "meta": {"label": "a", "system": "b"}}]
    )
    assert data.records == [
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": '{"label": "x"}'}]}
    ]


def test_two_texts_of_one_name_are_not_guessed_between(read):
    rows = [
        {"a": {"text": text}, "b": {"text": text}, "c": {"text": text}, "label": label}
        for text, label in PAIRS
    ]
    with pytest.raises(InputError, match=r"'a\.text'.*--set data\.columns\.text="):
        read("a.json", rows)


def test_preference_pairs_as_openai_writes_them(read):
    asked, good, bad = (
        {"role": role, "content": text}
        for role, text in [("user", "Hi"), ("assistant", "Hello"), ("assistant", "No")]
    )
    data = read(
        "a.json",
        [{"input": {"messages": [asked]}, "preferred_output": [good], "non_preferred_output": [bad]}],
    )
    assert data.records == [{"prompt": [asked], "chosen": [good], "rejected": [bad]}]


def test_a_faulty_row_is_reported_and_does_not_turn_metadata_into_the_task(read):
    rows = [
        {"prompt": "Hi", "response": "Yo", "history": history, "meta": {"label": "a"}} for history in ([], 7)
    ]
    with pytest.raises(InputError, match="item 2: the history is"):
        read("a.json", rows)
