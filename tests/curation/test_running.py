"""Many processes, Ray, and runs that are cut short."""

import errno
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import tunery
from tests.curation.conftest import lines_of
from tests.curation.texts import corpus, prose, with_copies
from tests.live_server import is_alive
from tests.runs import write_jsonl
from tests.services import eventually, free_port
from tunery.actions import curate as action
from tunery.actions.curate import settings
from tunery.data.curation import destination, workers
from tunery.specs.context import Context, Inputs
from tunery.specs.curation import CurateSpec
from tunery.storage.confinement import CONFINED_VARIABLE
from tunery.storage.files import link_all

ONE = {"processes": 1}
# Waits to be killed once it has some pieces.
HELD = """
import sys, time
from tunery.actions import curate
from tunery.cli.app import main
from tunery.data.curation import intake
intake._CHUNK_ROWS, intake._HEAD_ROWS = 7, 12
def hold(run):
    if run._pieces.rows >= 28:
        run._pieces.wait()
        print("torch" in sys.modules, flush=True)
        time.sleep(600)
curate._Run._between_chunks = hold
main()
"""
RAY_HEAD = """
import sys, ray
ray.init(num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=sys.argv[1])
print(ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
"""


def files_of(result):
    return Path(result.out).read_bytes(), Path(result.removed_file).read_bytes()


def test_a_killed_run_leaves_no_process_and_resumes_to_the_same_files(tmp_path, small_chunks):
    write_jsonl(source := tmp_path / "a.jsonl", with_copies())
    out = tmp_path / "b.jsonl"
    words = ["data", "curate", source, "--out", out, "--set", "processes=2"]
    with psutil.Popen([sys.executable, "-c", HELD, *words], stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline().strip() == b"False"
            children = run.children()
            with pytest.raises(tunery.InputError, match="Another run"):
                tunery.curate(source, out=out)
        finally:
            run.kill()
    assert len(children) == 2 and not out.exists()
    eventually(lambda: not any(map(is_alive, children)))
    torn, flipped, *_ = sorted(tmp_path.glob(".*/*.npz"))
    torn.write_bytes(torn.read_bytes()[:-50])
    flipped.write_bytes(flipped.read_bytes().replace(b"river", b"rover"))

    resumed = tunery.curate(source, out=out, spec={"processes": 2})
    assert resumed.reused == 14 and not list(tmp_path.glob(".*"))
    assert files_of(resumed) == files_of(tunery.curate(source, out=tmp_path / "c.jsonl", spec=ONE))


def test_the_size_of_chunks_changes_nothing(curate, request):
    whole = curate(with_copies(), eval=[prose(7)])
    request.getfixturevalue("small_chunks")
    chunked = curate(with_copies(), eval=[prose(7)])
    assert (whole.kept, whole.removed) == (chunked.kept, chunked.removed) and len(whole.removed) == 4


@pytest.mark.parametrize("name", ["b.jsonl", "folder"])
def test_a_full_disk_loses_no_work_and_only_the_same_rows_and_settings_are_reused(
    tmp_path, monkeypatch, small_chunks, name
):
    def fill_up(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    def cut_short():
        with monkeypatch.context() as patch, pytest.raises(tunery.TuneryError, match="disk is full"):
            patch.setattr(destination.files, "sync", fill_up)
            tunery.curate(corpus(28), out=tmp_path / name, spec=ONE, overwrite=True)

    for rows, spec, reused in (
        (corpus(28), {"quality.min_words": 3}, 28),
        ([prose(99), *corpus(28)[1:]], {}, 21),
        (corpus(28), {"masking.kinds": "ip"}, 0),
    ):
        cut_short()
        result = tunery.curate(rows, out=tmp_path / name, spec=ONE | spec)
        assert result.reused == reused
        assert [record["text"] for record in lines_of(*result.files)] == rows


def test_a_dead_worker_ends_the_run_with_advice(tmp_path, monkeypatch, small_chunks):
    start = workers._Process.__init__
    monkeypatch.setattr(workers._Process, "__init__", lambda process: (start(process), process.kill())[0])
    with pytest.raises(tunery.TuneryError, match=r"died.*resume"):
        tunery.curate(corpus(), out=tmp_path / "b.jsonl", spec={"processes": 2})


def test_a_job_starts_no_more_processes_than_it_was_given_cores(monkeypatch):
    monkeypatch.setattr(settings, "usable_cores", lambda: 96)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert settings.processes(CurateSpec()) == 96
    monkeypatch.setenv(CONFINED_VARIABLE, "1")
    assert [settings.processes(CurateSpec(processes=asked)) for asked in (None, 2, 50)] == [4, 2, 4]


def test_a_job_has_its_pieces_kept_and_goes_on_from_them(tmp_path, monkeypatch, small_chunks):
    monkeypatch.setenv(CONFINED_VARIABLE, "1")
    monkeypatch.setattr(action, "_SECONDS_BETWEEN_KEEPS", 0)
    first, second, spec = tmp_path / "first", tmp_path / "second", CurateSpec(processes=1)
    context = Context(first / "data.jsonl", keep=lambda: link_all(first, second), should_stop=second.exists)
    with pytest.raises(tunery.Interrupted):
        action.run(spec, Inputs(corpus()), context)
    assert action.run(spec, Inputs(corpus()), Context(second / "data.jsonl")).reused == 7
    assert not (second / "checkpoints").exists()
    with pytest.raises(tunery.InputError, match="cannot name a Ray cluster"):
        tunery.curate(corpus(), out=tmp_path / "b.jsonl", spec={"ray.address": f"127.0.0.1:{free_port()}"})


def test_an_absent_cluster_is_told_at_once(tmp_path):
    with pytest.raises(tunery.InputError, match="No Ray cluster answers"):
        tunery.curate(corpus(), out=tmp_path / "b.jsonl", spec={"ray.address": f"127.0.0.1:{free_port()}"})
    with pytest.raises(tunery.InputError, match="HOST:PORT"):
        tunery.curate(corpus(), out=tmp_path / "b.jsonl", spec={"ray.address": "local"})


@pytest.fixture
def ray_cluster(tmp_path):
    """Its address, and the variables that keep every process of Ray's on loopback."""
    # Without this file Ray asks the clouds' metadata services where it is, even with its statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    variables = os.environ | {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: one node, which is 127.0.0.1
        "RAY_enable_worker_prestart": "0",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # Not under tmp_path, where the names of its sockets would be too long.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        psutil.Popen([sys.executable, "-c", RAY_HEAD, folder], env=variables, **pipes) as head,
    ):
        try:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address, variables, head
        finally:
            for process in (*head.children(recursive=True), head):
                with suppress(psutil.Error):
                    process.kill()


def test_ray_keeps_the_same_documents(tmp_path, ray_cluster):
    address, variables, head = ray_cluster
    write_jsonl(
        source := tmp_path / "a.jsonl", [*with_copies(), *({"text": prose(n, 9_000)} for n in range(99, 120))]
    )
    write_jsonl(held := tmp_path / "held.jsonl", [{"text": prose(7)}])
    words = ["data", "curate", source, "--eval", held, "--out", tmp_path / "ray.jsonl", "--json"]
    command = [sys.executable, "-m", "tunery", *words, "--set", f"ray.address={address}"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    on_ray = tunery.CurateResult(**json.loads(done.stdout))
    here = tunery.curate(source, eval=held, out=tmp_path / "here.jsonl", spec=ONE)
    assert files_of(on_ray) == files_of(here) and on_ray.stages == here.stages and here.removed == 4
    tree = [head, *head.children(recursive=True)]
    listening = {
        one.laddr.ip for p in tree if is_alive(p) for one in p.net_connections() if one.status == "LISTEN"
    }
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
