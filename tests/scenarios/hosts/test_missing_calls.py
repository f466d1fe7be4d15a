"""Each fallback of docs/hosts.md, forced by a seccomp filter that refuses the call."""

import os
import signal
import socket
import sys

import pytest

from cc_projects import HIT, MISS, Project
from harness import is_running, wait_until
from missing_calls import without
from tools import needs, root_only
from wire import Wire, key_of

KEY = key_of(0).hex()
LARGE = os.urandom(5 << 20)
TRACE_SENDS = ["strace", "-f", "-qq", "-o", "sends", "-e", "trace=sendmsg,recvmsg"]


def stop_daemon_at(path):
    with Wire(path) as client:
        peer = client.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4)
    pid = int.from_bytes(peer, sys.byteorder)
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not is_running(pid), "the daemon has stopped")


@pytest.mark.parametrize(
    ("side", "missing"),
    [
        *(
            (side, missing)
            for side in ("client", "daemon")
            for missing in ("memfd_create", "F_ADD_SEALS", "F_GET_SEALS", "mmap")
        ),
        ("both", "MADV_COLLAPSE"),
        ("both", "O_TMPFILE"),
        ("both", "Linux 4.18"),
        ("daemon", "SEEK_HOLE"),
        ("daemon", "SIOCOUTQ"),
    ],
)
def test_large_entry_goes_there_and_back_from_memory_and_from_disk(host, side, missing):
    client = without(missing) if side != "daemon" else {}
    server = without(missing) if side != "client" else {}
    daemon = host.start_daemon(**server)
    host.write("in", LARGE)
    host.cli("put", KEY, "in", **client)
    for source in "memory", "disk":
        if source == "disk":
            daemon.stop()
            daemon.start(**server)
        assert host.cli("get", KEY, "-o", source, **client).stderr == ""
        assert (host.folder / source).read_bytes() == LARGE


@needs("strace")
@pytest.mark.parametrize("side", ["client", "daemon"])
def test_a_descriptor_that_is_of_no_use_is_passed_only_once(host, side):
    blind = without("F_GET_SEALS")
    daemon = host.start_daemon(**blind if side == "daemon" else {})
    worker = host.spawn(
        *TRACE_SENDS,
        host.build.program("worker"),
        env={"ASAN_OPTIONS": "detect_leaks=0"},
        **blind if side == "client" else {},
    )
    for number in range(3):
        worker.ask(f"key unit{number}")
        assert worker.ask(f"put large {1 << 20}") == "ok"
        assert worker.ask("fetch") == f"hit large {1 << 20}"
    worker.finish()
    call = "recvmsg" if side == "client" else "sendmsg"
    lines = (host.folder / "sends").read_text().splitlines()
    assert sum(call in line and "SCM_RIGHTS" in line for line in lines) == 1
    daemon.expect(publishes=3, hits=3)


@root_only
def test_without_peer_groups_only_the_primary_group_counts(host):
    config = host.write("conf", "[namespace team]\npublish = 0\nread = @65534\n")
    host.start_daemon(f"--config={config}", **without("SO_PEERGROUPS"))
    host.write("in", "code")
    host.cli("put", KEY, "in", env={"ONCECACHE_NAMESPACE": "team"})
    member = {"env": {"ONCECACHE_NAMESPACE": "team"}, "user": 61001}
    assert host.cli("get", KEY, "-o-", group=65534, **member).stdout == "code"
    refused = host.cli("get", KEY, "-o-", group=61001, extra_groups=[65534], status=4, **member)
    assert "team" in refused.stderr


@pytest.mark.parametrize(
    ("missing", "cause"), [("F_OFD_SETLK", "cannot lock"), ("inotify", "cannot watch")]
)
def test_exec_that_cannot_watch_its_output_needs_a_promise(host, daemon, missing, cause):
    words = "exec", "--key", KEY, "--output", "out"
    command = "--", "sh", "-c", "echo made > out"
    said = host.cli(*words, *command, **without(missing)).stderr
    assert cause in said and "add --sole-writer" in said
    daemon.expect(publishes=0)
    host.cli(*words, "--sole-writer", *command, **without(missing))
    assert host.cli("get", KEY, "-o-").stdout == "made\n"


@pytest.mark.parametrize("missing", ["F_SETLEASE", "Linux 4.18"])
def test_exec_publishes(host, daemon, missing):
    command = "--", "sh", "-c", "echo made > out"
    host.cli("exec", "--key", KEY, "--output", "out", *command, **without(missing))
    assert host.cli("get", KEY, "-o-").stdout == "made\n"


@pytest.mark.cc
@needs("gcc", "clang")
@pytest.mark.parametrize(
    ("compiler", "missing"),
    [("gcc", "Linux 4.18"), ("clang", "Linux 4.18"), ("gcc", "process_vm_readv")],
)
def test_cc_without_a_trace_hits_and_still_sees_a_header_that_shadows(daemon, compiler, missing):
    project = Project(daemon, "a", {"k.c": "#include <k.h>\n", "second/k.h": "int old;\n"})
    command = f"{compiler} -Ifirst -Isecond -c k.c"
    project.cached(command, MISS, **without(missing))
    project.cached(command, HIT, **without(missing))
    project.write({"first/k.h": "int shadow;\n"})
    project.cached(command, MISS, **without(missing))
    assert b"shadow" in (project.folder / "k.o").read_bytes()


@pytest.mark.parametrize(
    "missing", ["Linux 4.18", "memfd_create", "ioprio_set", "sched_setscheduler"]
)
def test_run_starts_a_daemon_and_counts_its_job(host, missing):
    if os.path.exists("/run/oncecache/socket"):
        pytest.skip("this machine has a system daemon, which `run` would use")
    once = f"{host.build.cli} exec --key {KEY} --output out -- cp in out"
    host.write("in", LARGE)
    try:
        job = "run", "--", "sh", "-ec", f"{once}; {once}"
        said = host.cli(*job, env={"ONCECACHE_SOCKET": None}, **without(missing)).stderr
    finally:
        stop_daemon_at(host.folder / "cache" / "oncecache" / "socket")
    assert said.startswith("oncecache: 1 compiled, 1 loaded")
