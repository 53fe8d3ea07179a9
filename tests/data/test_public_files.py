import pytest

from tunery.data.checks import warnings_about
from tunery.data.language import foreign_language
from tunery.data.reading import read_dataset
from tunery.specs.errors import InputError


@pytest.mark.parametrize(
    ("name", "task", "examples"),
    [
        ("squad/train.json", "question-answering", 11_877),
        ("squad/dev.json", "question-answering", 1_190),
        ("squad/xquad.zh.json", "question-answering", 1_190),
        ("squad/v2-sample.json", "question-answering", 1_494),
        ("banking77/train.csv", "text-classification", 10_003),
        ("banking77/test.csv", "text-classification", 3_080),
        ("wnut17/train.conll", "token-classification", 3_394),
        ("wnut17/dev.conll", "token-classification", 1_009),
        ("wnut17/test.conll", "token-classification", 1_287),
        ("sst2/train.tsv", "text-classification", 6_920),
        ("sst2/dev.tsv", "text-classification", 872),
        ("sst2/test.tsv", "text-classification", 1_821),
        ("dolly/dolly.json", "chat", 2_500),
        ("chat/stock-train-hallucination.jsonl", "chat", 96),
        ("chat/stock-test-hallucination.jsonl", "chat", 10),
        ("chat/stock-train-token-reduction.jsonl", "chat", 100),
        ("chat/stock-test-token-reduction.jsonl", "chat", 10),
        ("chat/dummy_conversation.json", "chat", 500),
        ("preference/dpo_en_demo.json", "preference", 300),
        ("e2e-nlg/devset.csv", "text-to-text", 4_672),
        ("e2e-nlg/testset_w_refs.csv", "text-to-text", 4_693),
        ("gsm8k/test.jsonl", "chat", 1_319),
    ],
)
def test_every_example_is_read(shared_data, name, task, examples):
    data = read_dataset(shared_data / name)
    assert (data.task, data.examples, len(data.records)) == (task, examples, examples)
    assert bool(data.warnings) == name.startswith("sst2")
    assert read_dataset(shared_data / name, task=task, labelled=False).examples == examples


@pytest.mark.parametrize(
    ("name", "lines", "filled"),
    [("tinyshakespeare.txt", 40_000, 32_777), ("wikitext2-valid.txt", 3_760, 2_461)],
)
def test_plain_text_is_read_by_line(shared_data, name, lines, filled):
    data = read_dataset(shared_data / "corpus" / name)
    assert (data.task, data.examples, len(data.records)) == ("language-modeling", lines, filled)


def test_plausible_answers_are_not_gold(shared_data):
    records = read_dataset(shared_data / "squad/v2-sample.json").records
    assert sum(not record["answers"] for record in records) == 769


def test_a_table_of_only_numbers_is_refused(shared_data):
    with pytest.raises(InputError, match="seems to hold text"):
        read_dataset(shared_data / "mnist_5k.csv.gz")


@pytest.mark.parametrize(
    ("folder", "examples"), [("banking77", 10_003), ("wnut17", 3_394), ("sst2", 6_920), ("squad", 11_877)]
)
def test_a_folder_gives_its_training_part(shared_data, folder, examples):
    assert read_dataset(shared_data / folder).examples == examples


def test_what_the_sources_say_of_their_own_faults_is_found(shared_data):
    (repeats,) = warnings_about(read_dataset(shared_data / "sst2/train.tsv"), None)
    assert "has 9 duplicate rows" in repeats
    squad = [read_dataset(shared_data / "squad" / name) for name in ("v2-sample.json", "dev.json")]
    assert "also has 72 of the 1,190 evaluation rows" in warnings_about(*squad)[0]


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("squad/xquad.zh.json", "zh"),
        *((name, None) for name in ("wnut17/test.conll", "e2e-nlg/devset.csv", "sst2/dev.tsv")),
    ],
)
def test_the_language(shared_data, name, language):
    assert foreign_language(read_dataset(shared_data / name)) == language


@pytest.mark.parametrize(
    ("name", "examples", "labels"),
    [
        ("eurosat.zip", 1000, {"Forest": 100, "SeaLake": 100}),
        ("bccd.zip", 180, {"RBC": 2172, "Platelets": 205, "WBC": 187}),
        ("dubai-aerial.zip", 36, {"#8429F6": 36, "Unlabeled": 28}),
    ],
)
def test_every_image_is_read_and_none_is_taken_for_a_copy(shared_data, name, examples, labels):
    data = read_dataset(shared_data / name)
    assert (data.examples, len(data), len(set(data.digest.groups))) == (examples,) * 3
    assert data.labels.items() >= labels.items()
    assert len(data.labels) == {1000: 10, 180: 3, 36: 6}[examples]
    assert len(data.warnings) == (2 if name.startswith("dubai") else 0)
