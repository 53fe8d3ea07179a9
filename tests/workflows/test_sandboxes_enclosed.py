"""What a tenant's command cannot do."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

from tests.services import eventually
from tests.workflows.sandboxed import MB, OUTPUT, bench, python, within  # noqa: F401
from tunery.backends.sandboxes import machine
from tunery.backends.sandboxes.interface import Exit, Mount
from tunery.storage.addresses import AddressGuard
from tunery.storage.egress import Egress

# ruff: noqa: F811
isolated, watched = within("isolated"), within("isolated", "unisolated")
# Those in which a server that is not root takes other steps.
_WITHOUT_ROOT = (
    "not unisolated and (home or caller or network or proxy_and or kernel or removed or shared_memory)"
)
_TRY = """
import socket
def reaches(address, family=socket.AF_INET):
    with socket.socket(family) as one:
        return one.connect_ex(address) == 0
"""


def _home_in(folder):
    (home := folder / "home").mkdir()
    (home / "secret.key").write_text("the key\n")
    return home


@isolated
def test_it_cannot_read_the_servers_home(bench):
    home = _home_in(bench.folder)
    assert bench.says(f"cat {home}/secret.key /proc/*/root/{home}/secret.key 2>/dev/null; echo end") == [
        "end"
    ]


@isolated
@pytest.mark.parametrize("neighbours", [1, 100])
def test_it_cannot_read_a_home_inside_pythons_folder(bench, monkeypatch, neighbours):
    """A file that is given in or beside it makes the view take those folders apart."""
    (shown := bench.folder / "python").mkdir()
    home, folders = _home_in(shown), machine.python_folders()
    for number in range(neighbours):
        (shown / str(number)).write_text("shown\n")
    monkeypatch.setattr(machine, "python_folders", lambda: [*folders, shown])
    script = f"cat {shown}/0; grep -RhsI 'the key' {shown} /.tunery | uniq; true"
    assert bench.says(script) == ["shown", "the key"]
    assert bench.says(script, hidden=[home]) == ["shown"]
    assert bench.says(script, bench.file(f"{shown}/a", ""), bench.file(f"{home}/b", ""), hidden=[home]) == [
        "shown"
    ]


@isolated
def test_it_cannot_see_or_signal_its_caller_or_a_neighbour(bench, monkeypatch):
    monkeypatch.setenv("TUNERY_SECRET_KEY", "the-key")
    bench.start(f"sleep {bench.long}", variables={"ANOTHERS": "the-key"})
    [neighbour] = eventually(bench.sleepers, 30)
    script = f"""
        echo /proc/[0-9]*
        for pid in {os.getpid()} {neighbour.pid}; do kill -0 $pid 2>/dev/null && echo reached; done
        cat /proc/*/environ 2>/dev/null | grep -c 'the[-]key'
        ls /proc/self/fd | xargs
    """
    assert bench.says(script) == ["/proc/1 /proc/2", "0", "0 1 2 3"]


@isolated
def test_it_is_not_root_and_has_no_way_to_more(bench):
    code = """
import ctypes, errno, socket
libc = ctypes.CDLL(None, use_errno=True)
print(libc.unshare(0x10000000), libc.shmget(0, 4096, 0o1600), errno.errorcode[ctypes.get_errno()])
try:
    socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
except OSError as error:
    print(errno.errorcode[error.errno])
print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith(("CapEff", "NoNewPrivs"))))
print(open("/proc/self/oom_score_adj").read().strip())
"""
    assert bench.says(python(code)) == ["-1 -1 ENOSYS", "EAFNOSUPPORT", f"{0:016} 1", "1000"]
    bench.start(f"sleep {bench.long}")
    [process] = eventually(bench.sleepers, 30)
    assert 0 not in (*process.uids(), *process.gids())


@isolated
def test_with_a_gpu_it_sees_the_machines_devices_described_and_no_more(bench):
    running = bench.sandbox.start(replace(bench.command("ls /sys"), gpus=["0"]))
    assert set(running.lines()) == {path.name for path in Path("/sys").iterdir()}
    assert running.wait(30) == Exit(0)


@isolated
def test_its_variables_act_on_nothing_outside(bench):
    """With this one, the loader names each program that it starts."""
    lines = bench.says(["true"], variables={"LD_DEBUG": "libs", "PYTHONHOME": "/nowhere"})
    assert [line.split()[-1] for line in lines if "transferring control" in line] == ["/usr/bin/env", "true"]


@isolated
def test_it_reaches_the_machine_only_through_the_proxy_and_only_where_allowed(bench):
    class Greeter(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    name = f"\0tunery-test-{secrets.token_hex(8)}"
    with HTTPServer(("127.0.0.1", 0), Greeter) as server, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(name)
        abstract.listen()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        code = f"""{_TRY}
import os
print(reaches({server.server_address}), reaches({name!r}, socket.AF_UNIX), socket.if_nameindex())
with socket.create_connection(os.environ["https_proxy"].removeprefix("http://").split(":")) as proxy:
    proxy.sendall(b"GET http://{address}/ HTTP/1.1\\r\\n\\r\\n")
    print(proxy.recv(99).split()[1].decode())
"""
        refused, allowed = (bench.says(python(code), guard=AddressGuard(one)) for one in ([], [address]))
        server.shutdown()
    assert refused[0].startswith("False False") and "eth" not in refused[0]
    assert (refused[1], allowed) == ("403", [refused[0], "204"])


def test_the_proxy_takes_only_so_many_connections():
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()

    def answer():
        with socket.create_connection(address, 10) as connection:
            try:
                connection.sendall(f"CONNECT 127.0.0.1:{address[1]} HTTP/1.1\r\n\r\n".encode())
                return connection.recv(99)
            except ConnectionError:
                return b""

    with Egress(AddressGuard(()), listener=listener, most_connections=1):
        with socket.create_connection(address):
            assert answer() == b""
        assert b"403" in eventually(answer, 10)


@isolated
def test_a_group_shares_a_network_whoever_made_it(bench):
    network = bench.folder / "group" / "network"
    listen = (
        "import socket, time; s = socket.create_server(('127.0.0.1', 80)); print('ready'); time.sleep(60)"
    )
    call = python(f"{_TRY}print(reaches(('localhost', 80)))")
    with bench.from_another_process(f"echo ready; sleep {bench.long}", network=network) as founder:
        try:
            assert founder.stdout.readline() == b"ready\n"
            assert next(bench.start(python(listen), network=network)[1]) == "ready"
        finally:
            founder.kill()
    eventually(lambda: not bench.sleepers(), 30)
    assert bench.says(call, network=network) == ["True"]
    assert bench.says(call) == ["False"]


@isolated
def test_commands_that_start_at_once_make_one_network(bench):
    network, seen = bench.folder / "network", []

    def start():
        seen.append(next(bench.start(f"readlink /proc/self/ns/net; sleep {bench.long}", network=network)[1]))

    threads = [threading.Thread(target=start) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [seen[0]] * 3
    assert seen[0] != str(Path("/proc/self/ns/net").readlink())


@watched
def test_the_caller_can_read_and_remove_all_that_it_wrote(bench):
    output, outside = bench.output(), bench.new_folder()
    (kept := outside / "kept").touch(mode=0o200)
    script = f"""
        cd {OUTPUT}; mkdir -p a/b ~/c/d; echo text > a/b/file; ln -s {outside} a/folder; ln -s {kept} link
        touch program; chmod 6755 program; chmod 0 a/b/file a/b a ~/c {OUTPUT}
    """
    command = bench.command(script, output)
    assert bench.sandbox.start(command).wait(30) == Exit(0)
    assert (output.source / "a/b/file").read_text() == "text\n"
    assert {path.lstat().st_uid for path in output.source.rglob("*")} == {os.geteuid()}
    assert [path.stat().st_mode & 0o7777 for path in (output.source / "program", kept)] == [0o755, 0o200]
    shutil.rmtree(output.source)
    shutil.rmtree(command.folder)


@isolated
def test_folders_too_deep_to_remove_are_a_limit(bench):
    output = bench.output()
    code = f"import os; os.chdir('{OUTPUT}')\nfor _ in range(1200): os.mkdir('a'); os.chdir('a')"
    assert "nested its folders too deeply" in bench.run(python(code), output)[0].overstep
    shutil.rmtree(output.source)


_FORKS = "import os, time\nfor _ in range(2):\n    os.fork()\n"
_HOGS = {
    "several processes": f"{_FORKS}held = b'x' * (25 << 20)",
    "shared mapping": "import mmap; m = mmap.mmap(-1, 80 << 20)\nfor _ in range(80): m.write(bytes(1 << 20))",
    "nameless file": "import ctypes, os; f = ctypes.CDLL(None).memfd_create(b'a', 1)\n"
    "for _ in range(80): os.write(f, b'x' * (1 << 20))",
}


@pytest.mark.parametrize(
    ("bench", "hog"),
    [*(("isolated", hog) for hog in _HOGS), ("unisolated", "several processes")],
    indirect=["bench"],
)
def test_memory_is_limited(bench, hog):
    ending, _ = bench.run(python(f"{_HOGS[hog]}\nimport time; time.sleep(20)"), memory_bytes=64 * MB)
    why = "The task used more than its limit of 64 MiB of memory. Raise `memory` in its resources."
    assert ending == Exit(137, why)


@isolated
def test_files_in_shared_memory_count_as_memory(bench):
    ending, _ = bench.run("head -c 80M /dev/zero > /dev/shm/a", memory_bytes=64 * MB)
    assert "64 MiB of memory" in ending.overstep


@isolated
def test_what_processes_share_counts_once(bench):
    code = f"held = b'x' * (35 << 20)\n{_FORKS}time.sleep(0.4)"
    assert bench.run(python(code), memory_bytes=64 * MB)[0] == Exit(0)


@watched
def test_processes_are_limited(bench):
    script = f"for _ in $(seq 200); do sleep {bench.long} & done; wait"
    ending, _ = bench.run(script, processes=20)
    assert ending == Exit(137, "The task had more than its limit of 20 processes and threads.")
    assert not bench.sleepers()


@isolated
def test_the_kernel_holds_the_processes_while_the_watcher_does_not_look(bench):
    output = bench.output()
    code = f"""
import os, time
while not os.path.exists("{OUTPUT}/go"): time.sleep(0.01)
try:
    for made in range(200): os.posix_spawnp("sleep", ["sleep", "60"], os.environ)
finally:
    print(made)
"""
    running, lines = bench.start(python(code), output, processes=20)
    keeper = psutil.Process(running._keeper.pid)
    keeper.suspend()
    try:
        (output.source / "go").touch()
        assert 20 <= int(next(lines)) <= 36
    finally:
        keeper.resume()
    assert "20 processes" in running.wait(30).overstep


@isolated
def test_open_files_are_limited(bench):
    code = """
import os, resource, time
most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 9, 4000)
resource.setrlimit(resource.RLIMIT_NOFILE, (most + 9, most + 9))
held = [os.dup(0) for _ in range(most)]
all(os.fork() for _ in range(66_000 // most))
time.sleep(20)
"""
    assert "65,536 open files" in bench.run(python(code))[0].overstep


@isolated
@pytest.mark.parametrize(
    "script",
    [
        f"head -c 5M /dev/zero > ~/a; head -c 5M /dev/zero > {OUTPUT}/b",
        "exec 3> ~/a; rm ~/a; head -c 10M /dev/zero >&3; sleep 20",
        f"truncate -s 100G {OUTPUT}/sparse",
    ],
    ids=["in two places", "in a removed file", "sparse"],
)
def test_disk_is_limited(bench, script):
    ending, _ = bench.run(script, bench.output(), disk_bytes=8 * MB)
    why = "The task wrote more than its limit of 8 MiB of disk. Raise `storage` in its resources."
    assert ending == Exit(137, why)


@within("unisolated")
def test_disk_is_watched_without_isolation_too(bench):
    assert "8 MiB of disk" in bench.run("head -c 10M /dev/zero > $TMPDIR/a", disk_bytes=8 * MB)[0].overstep


@isolated
def test_what_it_was_given_does_not_count_as_written(bench):
    data = bench.new_folder()
    (data / "rows").write_bytes(bytes(10 * MB))
    assert bench.says("cat /data/rows | wc -c", Mount(data, "/data"), disk_bytes=8 * MB) == [str(10 * MB)]


@isolated
@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests have just run without root")
def test_this_holds_for_a_server_that_is_not_root(bench):
    """Python may lie in root's home, so that user gets a view in which it can be reached."""
    user, checkout = "54321", Path(__file__).parents[2]
    with tempfile.TemporaryDirectory() as scratch:
        os.chown(scratch, int(user), int(user))
        words = [
            "bwrap",
            "--die-with-parent",
            "--dev-bind",
            "/",
            "/",
            "--tmpfs",
            Path.home(),
            "--cap-add",
            "ALL",
        ]
        for folder in (Path(sys.base_prefix), Path(sys.prefix), checkout):
            for parent in reversed(folder.parents):
                words += ["--dir", parent]
            words += ["--ro-bind", folder, folder]
        words += [
            "setpriv",
            "--reuid",
            user,
            "--regid",
            user,
            "--clear-groups",
            sys.executable,
            "-m",
            "pytest",
        ]
        words += [
            __file__,
            "-q",
            "--noconftest",
            "-o",
            "addopts=",
            "-p",
            "no:cacheprovider",
            "-k",
            _WITHOUT_ROOT,
        ]
        variables = {"TMPDIR": scratch, "HOME": scratch, "CI": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        variables |= {name: os.environ[name] for name in ("PATH", "TUNERY_SERVICES") if name in os.environ}
        ran = subprocess.run(words, cwd=checkout, env=variables, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
