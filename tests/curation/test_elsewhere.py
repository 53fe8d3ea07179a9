"""As a job on a server, and into a bucket."""

from pathlib import Path

import obstore
import pytest

import tunery
from tests import services
from tests.curation.texts import with_copies
from tests.live_server import LiveServer
from tests.runs import write_jsonl
from tests.service.conftest import installed
from tunery.data.token_shards import TokenShards


def test_a_job_gives_the_files_of_a_local_run_and_feeds_the_next(tmp_path, tiny_model):
    with LiveServer(tmp_path / "server") as server:
        folder, client = server.folder, server.client()
        write_jsonl(folder / "a.jsonl", with_copies())
        words = ["data", "curate", "a.jsonl", "--set", "processes=1", "--out"]
        here, there = server.ok(*words, "here/é b.jsonl"), server.ok(*words, "there/é b.jsonl", "--remote")
        assert (there["stages"], there["removed"]) == (here["stages"], 3)
        assert there["files"] == {"there/é b.jsonl": 41}
        for name in ("out", "removed_file", "report"):
            assert (folder / there[name]).read_bytes() == (folder / here[name]).read_bytes()
        assert len(list((folder / "there").iterdir())) == 3

        # The first job's records are the second's data, and the rows that it removed are not.
        (job,) = client.jobs.list()
        shards = server.ok("data", "curate", job.id, "--model", tiny_model("bert"), "--out", "s", "--remote")
        assert shards["examples"] == len(TokenShards(folder / "s")) == 41

        spec = {"ray.address": f"127.0.0.1:{services.free_port()}"}
        with pytest.raises(tunery.RequestError, match="cannot name a Ray cluster"):
            client.jobs.create("curate", job.id, spec=spec)
        with pytest.raises(tunery.RequestError, match="cannot name a path"):
            client.jobs.create("curate", job.id, spec={"model": tiny_model("bert")})


def test_a_bucket_gets_all_the_files(tmp_path, tiny_model, monkeypatch):
    with installed(services.Minio)() as minio:
        url, store = minio.new_bucket()
        for name, value in (minio.variables | {"XDG_CACHE_HOME": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        one = tunery.curate(with_copies(), out=f"{url}/a.jsonl")
        tunery.curate(with_copies(), out=f"{url}/b")
        shards = tunery.curate(with_copies(), tiny_model("bert"), out=f"{url}/b", overwrite=True)
        names = {f"{url}/{entry['path']}" for entry in obstore.list(store).collect()}
    assert {one.out, one.removed_file, one.report, *shards.files, shards.removed_file, shards.report} < names
    assert f"{url}/b/data.jsonl" not in names and "tokenizer.json" in {Path(name).name for name in names}
