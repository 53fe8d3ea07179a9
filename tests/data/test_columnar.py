import io

import pandas as pd
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value

from tunery.data import limits
from tunery.data.reading import read_dataset
from tunery.specs.errors import InputError

RECORDS = [{"text": "so good", "label": "pos"}, {"text": "so bad", "label": "neg"}]
NUMBERED = Dataset.from_dict(
    {"text": ["so good", "so bad", "so so"], "label": [1, 0, -1]},
    Features(text=Value("string"), label=ClassLabel(names=["neg", "pos"])),
)


@pytest.mark.parametrize("save", ["to_parquet", "to_feather"])
def test_what_pandas_saves(read, save):
    getattr(pd.DataFrame(RECORDS).astype({"label": "category"}), save)(saved := io.BytesIO())
    assert read("a.bin", saved.getvalue()).records == RECORDS


def test_whole_numbers_stay_whole_beside_a_missing_label(read):
    pd.DataFrame({"text": ["a b", "c d", "e f"], "label": [1, None, 0]}).to_parquet(saved := io.BytesIO())
    data = read("a.parquet", saved.getvalue())
    assert (data.examples, len(data)) == (3, 2)


def test_numbered_classes_get_their_names(tmp_path):
    NUMBERED.to_parquet(tmp_path / "a.parquet")
    assert read_dataset(tmp_path / "a.parquet").records == RECORDS
    Dataset.from_dict(
        {"tokens": [["Ada", "wrote"]], "ner_tags": [[1, 0]]},
        Features(tokens=List(Value("string")), ner_tags=List(ClassLabel(names=["O", "B-PER"]))),
    ).to_parquet(tmp_path / "b.parquet")
    assert read_dataset(tmp_path / "b.parquet").records[0]["tags"] == ["B-PER", "O"]


def test_a_folder_from_save_to_disk(tmp_path):
    DatasetDict(train=NUMBERED, test=NUMBERED.select([0])).save_to_disk(
        tmp_path, num_shards={"train": 2, "test": 1}
    )
    data = read_dataset(tmp_path)
    assert (data.records, sorted(data.splits)) == (RECORDS, ["test", "train"])


def test_a_value_that_repeats_counts_each_time_against_the_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    pd.DataFrame([{"text": "long " * 1000, "label": "a"}] * 2000).to_parquet(saved := io.BytesIO())
    with pytest.raises(InputError, match="unpacks to more than 200 times"):
        read("a.parquet", saved.getvalue())
