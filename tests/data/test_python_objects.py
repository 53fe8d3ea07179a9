import subprocess
import sys

import pytest

from tunery.data.reading import read_dataset
from tunery.specs.errors import InputError

RECORDS = [{"text": "so good", "label": "pos"}, {"text": "so bad", "label": "neg"}]


def test_lists():
    assert read_dataset(RECORDS).records == RECORDS
    assert read_dataset(zip(["so good", "so bad"], ["pos", "neg"], strict=True)).records == RECORDS
    assert read_dataset(RECORDS).where(1) == "the data, row 2"


@pytest.mark.parametrize("dtype", [object, "string"])
def test_missing_values_of_a_dataframe_are_not_labels(dtype):
    import pandas

    data = read_dataset(pandas.DataFrame([*RECORDS, {"text": "so so"}], dtype=dtype))
    assert (data.examples, data.records) == (3, RECORDS)


def test_class_ids_become_names():
    from datasets import ClassLabel, Dataset, Features, Sequence, Value

    texts = Dataset.from_dict(
        {"text": ["so good", "so bad", "so so"], "label": [1, 0, -1]},
        Features(text=Value("string"), label=ClassLabel(names=["neg", "pos"])),
    )
    assert read_dataset(texts).records == read_dataset(texts.with_format("numpy")).records == RECORDS
    tagged = Dataset.from_dict(
        {"tokens": [["Ada", "wrote"]], "ner_tags": [[1, 0]]},
        Features(tokens=Sequence(Value("string")), ner_tags=Sequence(ClassLabel(names=["O", "B-PER"]))),
    )
    assert read_dataset(tagged).records == [{"tokens": ["Ada", "wrote"], "tags": ["B-PER", "O"]}]


@pytest.mark.parametrize(
    ("source", "message"),
    [({"text": ["a"]}, "Pass a list of examples"), (None, "cannot be read"), ([], "no examples")],
)
def test_what_is_no_list_of_examples(source, message):
    with pytest.raises(InputError, match=message):
        read_dataset(source)


def test_reading_imports_no_heavy_library():
    code = (
        "import sys, tunery.data.checks, tunery.data.reading; tunery.data.reading.read_dataset([('a', 'b')]);"
        "print({'torch', 'transformers', 'pandas', 'datasets'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_dictionary_of_splits():
    data = read_dataset({"test": RECORDS[:1], "train": RECORDS})
    assert (data.records, data.splits) == (RECORDS, ["test", "train"])
