"""What the sandboxes give, and how one is chosen."""

import shutil
import socket
import sys
from pathlib import Path

import psutil
import pytest

import tunery
from tests.services import eventually, free_port
from tests.workflows.sandboxed import OUTPUT, bench, python, within  # noqa: F401
from tunery.backends.sandboxes import choosing, machine
from tunery.backends.sandboxes.direct import rewriter
from tunery.backends.sandboxes.interface import Exit, Mount
from tunery.specs.errors import InputError, TuneryError

# ruff: noqa: F811
everywhere = within("bubblewrap", "isolated", "none")
in_bubblewrap = within("bubblewrap", "isolated")


@everywhere
def test_two_commands_each_have_their_own_script_and_output(bench):
    outputs, started = {}, []
    for name in ("one", "two"):
        outputs[name] = bench.output()
        script = f"echo ready; until [ -e {OUTPUT}/go ]; do sleep 0.02; done; . /tmp/name.sh > {OUTPUT}/name"
        files = bench.file("/tmp/entry.sh", script), bench.file("/tmp/name.sh", f"echo {name}")
        started.append(bench.start(["sh", "/tmp/entry.sh"], *files, outputs[name]))
    assert [next(lines) for _, lines in started] == ["ready", "ready"]
    for (running, _), (name, output) in zip(started, outputs.items(), strict=True):
        (output.source / "go").touch()
        assert running.wait(30) == Exit(0)
        assert (output.source / "name").read_text() == f"{name}\n"


@everywhere
def test_files_can_be_given_anywhere(bench):
    data, output = bench.new_folder(), bench.output()
    (data / "rows").write_text("rows\n")
    paths = ["/etc/x.conf", "/root/.config/a", "/workspace/a.py", "/osmo/data/input/0/new/b", f"{OUTPUT}/c"]
    mounts = [bench.file(path, f"{number}\n", is_read_only=number == 0) for number, path in enumerate(paths)]
    mounts += [Mount(data, "/osmo/data/input/0", True), output]
    mounts.append(bench.file("/usr/local/bin/tool", "#!/bin/sh\necho tool"))
    script = f"cat {' '.join(paths)} /osmo/data/input/0/rows ~/.config/a; tool; cd /workspace; cat a.py"
    assert bench.says(script, *mounts) == ["0", "1", "2", "3", "4", "rows", "1", "tool", "2"]
    assert ([path.name for path in data.iterdir()], list(output.source.iterdir())) == (["rows"], [])


@everywhere
def test_a_command_has_only_its_own_variables_and_none_is_in_a_command_line(bench, monkeypatch):
    monkeypatch.setenv("THE_CALLERS", "private")
    secret = f"secret-{bench.long}"
    variables = {"KEY": secret, "PEM": f"--a\n{secret}", "EMPTY": ""}
    script = f'echo "$KEY,$PEM,${{EMPTY-unset}},$THE_CALLERS" > /dev/stderr; sleep {bench.long}'
    _, lines = bench.start(script, variables=variables)
    assert [next(lines), next(lines)] == [f"{secret},--a", f"{secret},,"]
    assert secret not in repr([process.info for process in psutil.process_iter(["cmdline"])])


@everywhere
def test_statuses(bench):
    assert bench.run(r"printf 'a\rb\n\377'; exit 3") == (Exit(3), ["a", "b", "\ufffd"])
    assert bench.run("kill -USR1 $$")[0] == Exit(138)
    ending, lines = bench.run(["no-such-program"])
    assert ending == Exit(127)
    assert "no-such-program" in lines[0]


@everywhere
def test_stop_sends_sigterm_and_then_leaves_nothing(bench):
    script = (
        f"trap 'echo told' TERM; (trap '' TERM; setsid sleep {bench.long} &); while :; do sleep 0.05; done"
    )
    running, lines = bench.start(script)
    eventually(bench.sleepers, 30)
    running.stop(60)
    assert "told" in lines
    assert running.wait(0.1) is None
    running.stop(0)
    assert running.wait(30) == Exit(137)
    assert not bench.sleepers()


@everywhere
def test_a_shells_child_has_time_to_save(bench):
    output = bench.output()
    saver = f"trap 'sleep 0.2; touch {OUTPUT}/saved; exit' TERM; echo ready; while :; do sleep 0.05; done"
    running, lines = bench.start("sh /tmp/saver.sh; exit 1", bench.file("/tmp/saver.sh", saver), output)
    assert next(lines) == "ready"
    running.stop(60)
    assert running.wait(30) == Exit(143)
    assert (output.source / "saved").exists()


@everywhere
def test_what_a_command_leaves_running_ends_with_it(bench):
    output = bench.output()
    running, _ = bench.start(
        f"setsid sleep {bench.long} & until [ -e {OUTPUT}/go ]; do sleep 0.02; done", output
    )
    eventually(bench.sleepers, 30)
    (output.source / "go").touch()
    assert running.wait(30) == Exit(0)
    assert not bench.sleepers()


@everywhere
def test_nothing_is_left_when_the_caller_is_killed(bench):
    with bench.from_another_process(
        f"trap '' TERM; (setsid sleep {bench.long} &); sleep {bench.long}"
    ) as caller:
        try:
            eventually(lambda: len(bench.sleepers()) == 2, 30)
            [keeper] = psutil.Process(caller.pid).children()
        finally:
            caller.kill()
    eventually(lambda: not bench.sleepers(), 30)
    eventually(lambda: not keeper.is_running() or keeper.status() == psutil.STATUS_ZOMBIE, 30)


@everywhere
def test_nothing_is_left_when_the_keeper_is_killed(bench):
    output = bench.output()
    running, _ = bench.start(f"mkdir -m 0 {OUTPUT}/shut; sleep {bench.long}; true", output)
    eventually(bench.sleepers, 30)
    running._keeper.kill()
    assert running.wait(30) == Exit(137)
    assert (output.source / "shut").stat().st_mode & 0o777 == 0o700
    eventually(lambda: not bench.sleepers(), 30)


@everywhere
def test_connect_reaches_a_port_inside(bench):
    port = free_port()
    code = f"import socket; s = socket.create_server(('127.0.0.1', {port})); print('ready')\n"
    running, lines = bench.start(python(code + "c = s.accept()[0]; c.sendall(c.recv(9).upper())"))
    assert next(lines) == "ready"
    with pytest.raises(ConnectionRefusedError):
        running.connect(free_port())
    with running.connect(port) as connection:
        connection.sendall(b"hello")
        assert connection.recv(9) == b"HELLO"
    assert running.wait(30) == Exit(0)
    with pytest.raises(ConnectionRefusedError):
        running.connect(port)


@in_bubblewrap
def test_the_root_is_writable_and_the_machine_is_not(bench):
    data, config = Mount(bench.new_folder(), "/osmo/data/input/0", True), bench.file("/etc/x.conf", "a\n")
    script = f"""
        mkdir /workspace data && touch /workspace/a data/b /tmp/c ~/d /dev/shm/e && pwd && hostname
        sed -i s/a/b/ /etc/x.conf && cat /etc/x.conf
        for folder in /usr/lib {sys.prefix} /osmo/data/input/0 /dev; do [ -w $folder ] && echo $folder; done
        ls -d /etc/shadow /etc/ssl/private {bench.folder} {__file__} 2>/dev/null
        command -v tunery
        python3 -c 'import importlib.util as u, psutil; print(u.find_spec("tunery").origin)'
    """
    scripts = Path(sys.executable).parent
    assert bench.says(script, data, config) == ["/", "a-task", "b", f"{scripts}/tunery", tunery.__file__]


@within("isolated", "none")
def test_python_has_tunerys_packages_and_installs_for_the_task_alone(bench):
    code = "import psutil, sysconfig; open(sysconfig.get_path('purelib') + '/installed_by_a_task.py', 'x')"
    look = (
        f"{sys.executable} -c 'import importlib.util as u; print(bool(u.find_spec(\"installed_by_a_task\")))'"
    )
    assert bench.says(f'python -c "{code}" && {look}') == ["True"]
    assert bench.says(look) == ["False"]


@in_bubblewrap
def test_a_file_joins_a_large_folder_of_the_machines(bench):
    tools = [bench.file(path, f"#!/bin/sh\necho {path}") for path in ("/bin/new-tool", "/usr/bin/awk")]
    lines = bench.says("new-tool; awk; ls /usr/bin | wc -l", *tools)
    assert lines == ["/bin/new-tool", "/usr/bin/awk", str(len(list(Path("/usr/bin").iterdir())) + 1)]


@in_bubblewrap
def test_a_link_in_a_mount_is_never_followed_to_make_another(bench):
    data, elsewhere = bench.new_folder(), bench.new_folder()
    (data / "link").symlink_to(elsewhere)
    file = bench.file("/data/link/file", "given")
    assert bench.says("cat /data/link/file", Mount(data, "/data", True), file) == ["given"]
    with pytest.raises(InputError, match="/data/link is a link"):
        bench.start("true", Mount(data, "/data"), file)
    assert not list(elsewhere.iterdir())


@within("bubblewrap")
def test_a_users_command_has_the_machines_network_and_proxy(bench, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import os, socket; socket.create_connection({listener.getsockname()})\n"
        assert bench.says(python(code + "print(os.environ['https_proxy'])")) == ["http://127.0.0.1:9"]


@within("bubblewrap")
@pytest.mark.parametrize(
    ("target", "variables", "words"),
    [
        ("/proc/1/a", {}, "is the kernel's"),
        ("/tmp/../a", {}, "absolute path"),
        ("/usr/lib", {}, "/usr/lib is a folder"),
        ("/etc/passwd/a", {}, "/etc/passwd is a file"),
        ("/a", {"A": "b\0--share-net"}, "NUL"),
        ("/a", {"A=B": "c"}, "name of a variable"),
    ],
)
def test_what_cannot_be_given_is_refused(bench, target, variables, words):
    with pytest.raises(InputError, match=words):
        bench.start("true", bench.file(target, ""), variables=variables)


@within("none")
def test_rewriting_leaves_the_given_file_alone(bench):
    script, output = bench.file("/tmp/entry.sh", f"touch {OUTPUT}/a $WHERE/b"), bench.output()
    bench.says(["sh", "/tmp/entry.sh"], script, output, variables={"WHERE": OUTPUT})
    assert sorted(path.name for path in output.source.iterdir()) == ["a", "b"]
    assert script.source.read_text() == f"touch {OUTPUT}/a $WHERE/b"


def test_only_whole_paths_are_rewritten():
    rewrite = rewriter({"/in/1": Path("/A"), "/in/1/x.sh": Path("/B"), "/A": Path("/C")})
    assert rewrite("cp '/in/1/x.sh' --to=/in/1/y:/in/1 ${D:-/in/1}.") == "cp '/B' --to=/A/y:/A ${D:-/A}."
    others = "/in/10 /in/1.bak /in/1-b /usr/in/1 ./in/1 ~/in/1 $D/in/1 ${D}/in/1 http://host/in/1"
    assert rewrite(others) == others


def test_a_gpu_is_found_by_its_bus_not_by_its_devices_number(tmp_path):
    (tmp_path / "dev").mkdir()
    for name in ("nvidia0", "nvidia1", "nvidiactl"):
        (tmp_path / "dev" / name).touch()
    for bus, minor in (("0000:01:00.0", 7), ("0000:02:00.0", 1), ("0000:03:00.0", 0)):
        (folder := tmp_path / "proc/driver/nvidia/gpus" / bus).mkdir(parents=True)
        (folder / "information").write_text(f"GPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\n")

    def names(*gpus):
        devices, are_exact = machine.gpu_devices(gpus, tmp_path)
        return [device.name for device in devices], are_exact

    assert names("0") == names("GPU-1") == (["nvidiactl", "nvidia1"], True)
    assert names("MIG-1") == (["nvidia0", "nvidia1", "nvidiactl"], False)


@pytest.fixture
def broken_programs(tmp_path, monkeypatch):
    """A Docker with no engine, and a bubblewrap that may make no namespace."""
    (folder := tmp_path / "programs").mkdir()
    for name, script in {
        "docker": """echo '{"ServerVersion": "", "ServerErrors": ["Cannot connect to the daemon"]}'""",
        "bwrap": "echo 'bwrap: No permissions to create a namespace' >&2; exit 1",
    }.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}")
        (folder / name).chmod(0o755)
    return folder


@within("bubblewrap")
def test_the_first_sandbox_that_works_is_chosen(bench, broken_programs, monkeypatch):
    real = Path(shutil.which("bwrap"))
    monkeypatch.setenv("PATH", str(broken_programs))
    assert "not isolated" in choosing.for_a_user().note
    with pytest.raises(InputError, match=r"No permissions to create a namespace\. Install bubblewrap"):
        choosing.for_a_user("bubblewrap")
    with pytest.raises(InputError, match=r"podman is not installed, and docker .*Cannot connect"):
        choosing.for_a_user("container")
    with pytest.raises(InputError, match="Did you mean 'bubblewrap'"):
        choosing.for_a_user("bublewrap")
    (broken_programs / "bwrap").unlink()
    assert "no bwrap on PATH" in choosing.why_no_enclosure()
    (broken_programs / "bwrap").symlink_to(real)
    assert "image is not used: tasks run in bubblewrap" in choosing.for_a_user().note
    with pytest.raises(TuneryError, match="must have an enclosure"):
        choosing.for_a_tenant(isolated=True).start(bench.command("true"))
