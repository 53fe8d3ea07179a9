import re

import numpy as np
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
        ({"tokens": "['a' ... 'b']", "labels": "['O' ... 'O']"}, "cut short"),
    ],
)
def test_bad_rows(row, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        read_dataset([row])


TWO = [
    {"tokens": ["Ada", "Byron", "wrote", ","], "tags": ["B-PER", "I-PER", "O", "O"]},
    {"tokens": ["In", "London"], "tags": ["O", "B-LOC"]},
]


def lines(layout, between="\n"):
    """`layout` has a place for the sentence's number, the word's, the word and its tag."""
    return between.join(
        "".join(
            layout.format(s=s, n=n, word=word, tag=tag) + "\n"
            for n, (word, tag) in enumerate(zip(row["tokens"], row["tags"], strict=True), 1)
        )
        for s, row in enumerate(TWO, 1)
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,word,tag\n" + lines('{s},"{word}",{tag}', "")),
        ("a.csv", "doc_id,sent_id,word,tag\n" + lines('{s},1,"{word}",{tag}', "")),
        ("a.csv", "sentence_id,word,label\n" + re.sub("[BI]-", "", lines('{s},"{word}",{tag}', ""))),
        ("a.tsv", "".join(f"{' '.join(row['tokens'])}\t{','.join(row['tags'])}\n" for row in TWO)),
        (
            "a.csv",
            "tokens,tags\n"
            + "".join(f'"{np.array(row["tokens"])}","{np.array(row["tags"])}"\n' for row in TWO),
        ),
        ("a.bio", lines("{tag}\t{word}")),
        ("a.txt", lines("{tag} {word}")),
        ("a.conll", lines("doc/1 0 {n} {word} NN {tag}")),
        ("a.tsv", lines("{n}\t{word}\t{tag}\tO")),
        ("a.conllu", "# text = x\n1-2" + "\t_" * 9 + "\n" + lines("{n}\t{word}" + "\t_" * 7 + "\t{tag}")),
        ("a.csv", "token,tag\n" + lines('"{word}",{tag}')),
        ("a.csv", "Word;Tag\n" + lines("{word};{tag}", ";\n")),
        ("a.csv", "sentence_id,words,labels\n" + lines('{s},"{word}",{tag}', "")),
        ("a.tsv", "sentence_id\twords\tlabels\n" + lines("{s}\t{word}\t{tag}", "")),
        (
            "a.csv",
            "Sentence #,Word,POS,Tag\n" + re.sub(r"S\d-[2-9]", "", lines('S{s}-{n},"{word}",NN,{tag}', "")),
        ),
        ("a.csv", "tokens,tags\n" + "".join(f'"{row["tokens"]}","{row["tags"]}"\n' for row in TWO)),
    ],
)
def test_other_layouts_of_tagged_words(read, name, content):
    assert read(name, content).records == TWO


def test_a_table_of_words_needs_its_sentences_marked(read):
    with pytest.raises(InputError, match=r"nothing marks where a sentence ends.*data\.columns\.id"):
        read("a.csv", "word,tag,part\n" + lines('"{word}",{tag},{s}', "") * 50)
    data = read("a.csv", "word,tag,part\n" + lines('"{word}",{tag},{s}', "") * 50, columns={"id": "part"})
    assert data.records == TWO * 50
