import json
import pickle

import numpy as np
import pytest

from tunery.data.token_shards import ShardWriter, TokenShards, is_shard_folder
from tunery.specs.errors import InputError


def write(folder, documents, vocabulary=1000, shard_tokens=50, at_once=True):
    (file := folder.parent / "tokenizer.json").write_text("{}")
    writer = ShardWriter(folder, "tiny", [file], vocabulary, shard_tokens)
    if at_once:
        writer.add_many(np.concatenate(documents), list(map(len, documents)))
    else:
        for document in documents:
            writer.add(document)
    return writer.finish()


@pytest.mark.parametrize("vocabulary", [1 << 16, 200_000])
def test_documents_come_back_whole_and_in_order(tmp_path, vocabulary):
    random = np.random.default_rng(0)
    documents = [random.integers(vocabulary, size=size) for size in (3, 0, 47, 120, 1, 49, 30, 30)]
    manifest = write(tmp_path / "a", documents, vocabulary)
    assert manifest == write(tmp_path / "b", documents, vocabulary, at_once=False)
    assert [shard.tokens for shard in manifest.shards] == [50, 120, 50, 60]

    shards = pickle.loads(pickle.dumps(TokenShards(tmp_path / "a")))
    expected = [document.tolist() for document in documents if len(document)]
    assert [document.tolist() for document in shards] == expected
    assert [document.tolist() for document in shards[:]] == expected
    assert shards.lengths().tolist() == list(map(len, expected))
    assert (shards.tokenizer_folder / "tokenizer.json").exists()
    assert is_shard_folder(tmp_path / "a") and not is_shard_folder(tmp_path) and not is_shard_folder([])


@pytest.mark.parametrize("name", ["tokens-00000.bin", "offsets-00000.bin", "shards.json"])
def test_a_cut_file_is_named(tmp_path, name):
    write(tmp_path / "a", [np.arange(10), np.arange(5)])
    file = tmp_path / "a" / name
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(InputError, match=f"{name}.*curate the corpus again"):
        TokenShards(tmp_path / "a")


def test_a_later_format_and_foreign_tokens_are_refused(tmp_path):
    write(tmp_path / "a", [np.arange(10)])
    manifest = json.loads((file := tmp_path / "a" / "shards.json").read_text())
    file.write_text(json.dumps(manifest | {"vocabulary_size": 9}))
    with pytest.raises(InputError, match="tokens-00000"):
        TokenShards(tmp_path / "a").check_tokens()
    file.write_text(json.dumps(manifest | {"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        TokenShards(tmp_path / "a")
