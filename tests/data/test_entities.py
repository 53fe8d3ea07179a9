import pytest

from tunery.data.reading import read_dataset
from tunery.data.tags import to_iob2
from tunery.specs.errors import InputError

RECORDS = [
    {"tokens": ["#", "Ada", "Byron", "#maths"], "tags": ["O", "B-PER", "I-PER", "O"]},
    {"tokens": ['"', "Emma", ","], "tags": ["O", "B-creative-work", "O"]},
]


def conll(line="{token}\t{tag}", gap="\n\n"):
    return gap.join(
        "\n".join(
            line.format(number=number, token=token, tag=tag)
            for number, (token, tag) in enumerate(zip(*record.values(), strict=True), 1)
        )
        for record in RECORDS
    )


@pytest.mark.parametrize("name", ["a.conll", "a.txt", "a.tsv"])
@pytest.mark.parametrize(
    "content",
    [
        conll(),
        conll("{token}  {tag} "),
        conll(gap="\n\t\n \n"),
        "-DOCSTART- -X- -X- O\n\n" + conll("{token} NN B-NP {tag}"),
        "# sent_id = 1\n" + conll("{number}\t{token}\t{tag}", gap="\n\n# text = Emma\n"),
        "token\ttag\n" + conll(),
        conll().replace("I-PER", "E-PER").replace("B-c", "S-c"),
    ],
)
def test_layouts_of_conll(read, name, content):
    data = read(name, content)
    assert (data.task, data.records) == ("token-classification", RECORDS)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("PER PER O LOC ORG", "B-PER I-PER O B-LOC B-ORG"),
        ("I-PER I-PER B-PER I-LOC", "B-PER I-PER B-PER B-LOC"),
        ("S-PER S-PER B-PER E-PER I-PER", "B-PER B-PER B-PER I-PER B-PER"),
        ("U-A B-A I-A L-A o", "B-A B-A I-A I-A O"),
        ("B I O", "B-ENTITY I-ENTITY O"),
    ],
)
def test_tag_schemes(typed, expected):
    assert to_iob2(typed.split()) == expected.split()


def test_the_tag_column_can_be_chosen(read):
    content = conll("{token} {tag} B-NP")
    assert "data.columns.tags" in read("a.conll", content).warnings[0]
    assert read("a.conll", content, columns={"tags": 2}).records == RECORDS


def test_a_token_without_a_tag(read):
    with pytest.raises(InputError, match=r"a\.conll, line 10: expected 2 columns"):
        read("a.conll", conll() + "\n\nalone\n")


def test_tokens_and_tags_in_cells(read):
    data = read("a.csv", "sentence,labels\nAda Byron wrote,B-PER I-PER O\n")
    assert data.records == [{"tokens": ["Ada", "Byron", "wrote"], "tags": ["B-PER", "I-PER", "O"]}]


def test_a_count_of_tokens_is_not_a_list_of_them():
    assert read_dataset([{"text": "so good", "label": "a", "tokens": 2}]).task == "text-classification"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"tokens": ["a", "b"], "tags": ["O"]}, "2 tokens but 1 tag"),
        ({"tokens": ["a"], "ner_tags": [3]}, "'3' is not a tag"),
        ({"tokens": "['a' 'b']", "labels": "['O' 'O']"}, "as Python prints it"),
    ],
)
def test_bad_rows(row, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        read_dataset([row])


def test_a_table_of_tokens_is_not_taken_for_classification(read):
    with pytest.raises(InputError, match="'Tag' holds entity tags"):
        read("a.csv", "Sentence #,Word,Tag\nSentence: 1,Ada,B-per\n,wrote,O\n")
