"""Each fallback of docs/hosts.md, forced by a seccomp filter that refuses the call."""

import os

import pytest

from cc_projects import HIT, MISS, Project
from missing_calls import without
from tools import needs, root_only
from wire import key_of

KEY = key_of(0).hex()
LARGE = os.urandom(5 << 20)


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
