"""`oncecache cc` as a stand-in for the compiler: messages, files, refusals, races and signals."""

import contextlib
import mmap
import os
import pty
import re
import signal
import time
from pathlib import Path

import pytest

import wire
from cc_projects import HIT, MISS, Project, tally
from containers import needs_containers, spawn_in_container
from harness import ROOT, wait_until
from tools import needs

pytestmark = [pytest.mark.cc, needs("gcc")]

COMPILERS = ["gcc", pytest.param("clang", marks=needs("clang"))]

FILES = {
    "k.c": '#include <stddef.h>\n#include "my dir/k.h"\nint f(void) { int unused; return V; }\n',
    "my dir/k.h": "#define V 1\nstatic int g(void) { return 0; }\n",
}


@pytest.fixture
def project(daemon):
    return Project(daemon, "a", FILES)


class Gate:
    """Holds a script where it runs `gate.hold`, until the test opens it."""

    def __init__(self, project):
        self.path = project.host.folder / "gate"
        os.mkfifo(self.path)
        self.hold = f"read line < {self.path}"
        self.descriptor = None

    def wait_for_arrival(self):
        def arrived():
            with contextlib.suppress(OSError):
                return os.open(self.path, os.O_WRONLY | os.O_NONBLOCK)

        self.descriptor = wait_until(arrived, "a compiler is at the gate")

    def open(self):
        os.write(self.descriptor, b"\n")
        os.close(self.descriptor)


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("colours", ["", "-fdiagnostics-color=always"])
def test_warnings_are_replayed_with_the_callers_paths(project, compiler, colours):
    command = f"{compiler} -Wall {colours} -c {{}}/k.c -o k.o"
    project.write({"my dir/k.h": FILES["my dir/k.h"] + "#warning in a header\n"})
    other = project.copy("other")
    other.write({"my dir/k.h": FILES["my dir/k.h"] + "#warning in a header\n"})
    project.check(command, MISS, HIT)
    assert f"{other.folder}/my dir/k.h:3" in other.check(command, HIT)["stderr"]


@needs("clang")
def test_a_warning_about_a_flag_that_is_not_in_the_key_is_not_lost(project):
    project.check("clang -c k.c", MISS)
    assert "unused" in project.check("clang -c k.c -L/nowhere", MISS, HIT)["stderr"]


def test_the_locale_matters_only_if_there_are_messages(project):
    for locale, quiet in (("C", MISS), ("C.UTF-8", HIT)):
        project.check("gcc -c k.c", quiet, env={"LC_ALL": locale})
        project.check("gcc -Wall -c k.c", MISS, HIT, env={"LC_ALL": locale})


def test_a_terminal_gets_colours_and_a_pipe_does_not(project):
    for outcome in (MISS, HIT):
        ours, theirs = pty.openpty()
        project.cached("gcc -Wall -c k.c", outcome, stderr=theirs, env={"TERM": "xterm"})
        assert b"\033[" in os.read(ours, 4096)
        os.close(ours)
        os.close(theirs)
    (project.folder / "k.o").unlink()
    project.check("gcc -Wall -c k.c", MISS)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_dependency_files_are_the_callers_own(project, compiler):
    project.check(f"{compiler} -c k.c", MISS)
    other = project.copy("other")
    for flags in (
        "-MD k.c",
        "-MMD -MP {}/k.c -o 'my dir/x$.o'",
        "-MD -MT a -MQ '$b' -MF rule k.c -o x.o",
    ):
        made = other.check(f"{compiler} -c {flags}", HIT)
        assert any(name.endswith((".d", "rule")) for name in made)
    other.check(f"{compiler} -shared -MMD k.c -o k.so", MISS, HIT)


def test_a_compile_error_is_the_compilers_own(project):
    project.write({"bad.c": "int f(void) { return nothing; }\n", "lost.c": '#include "lost.h"\n'})
    assert "nothing" in project.check("gcc -c bad.c", None, None, status=1)["stderr"]
    project.check("gcc -c lost.c", "cc.probe_failed", status=1)
    project.write({"lost.h": ""})
    project.check("gcc -c lost.c", MISS, HIT)


UNCACHEABLE = [
    ("cc.unknown_compiler", "env gcc -c k.c"),
    ("cc.unknown_flag", "gcc -c k.c -fstack-usage"),
    ("cc.unknown_flag", "gcc -c k.c -Wp,-MD,k.d"),
    ("cc.unknown_flag", "gcc -c k.c -Wa,--MD,/dev/null"),
    ("cc.unknown_flag", "gcc -shared k.c -Xlinker --dependency-file=/dev/null"),
    ("cc.not_a_compile", "gcc --version"),
    ("cc.not_a_compile", "gcc -E k.c"),
    ("cc.not_one_source", "gcc -c k.c other.c"),
    ("cc.language", "gcc -c code.s"),
    ("cc.output_not_a_file", "gcc -S k.c -o -"),
    ("cc.output_not_a_file", "gcc -c k.c -o /dev/null"),
    ("cc.quoting", "gcc @unclosed"),
    ("cc.hidden_input", "gcc -c incbin.c"),
    ("cc.hidden_input", "gcc -c include.c"),
]


def test_what_is_not_understood_runs_as_it_is_and_is_counted(project):
    project.write(
        {
            "other.c": "int other;\n",
            "code.s": "nop\n",
            "unclosed": "-c 'k.c",
            "incbin.c": '__asm__(".inc" "bin \\"k.c\\"");\n',
            "include.c": '__asm__(".include \\"code.s\\"");\n',
        }
    )
    for reason, command in UNCACHEABLE:
        project.check(command, reason)
    project.check("gcc -c k.c", "cc.environment", env={"DEPENDENCIES_OUTPUT": "k.d"})
    project.cached("gcc -c k.c", "cc.system_error", env={"TMPDIR": "/nonexistent"})
    told = project.cached("gcc -c k.c -flto", "cc.unknown_flag", env={"ONCECACHE_CC_VERBOSE": 1})
    assert "cc.unknown_flag" in told.stderr and "-flto" in told.stderr
    project.cached("no-such-gcc -c k.c", "cc.unknown_compiler", status=127)


@pytest.mark.parametrize("macro", ["__DATE__", "__TIME__", "__TIMESTAMP__", "JOIN(__TI, ME__)"])
def test_time_macros_are_never_cached(project, macro):
    project.write({"k.c": f"#define JOIN(a, b) a##b\nconst char *when = {macro};\n"})
    project.cached("gcc -w -c k.c", "cc.time_macro")


def test_the_manual_explains_every_reason():
    reasons = re.findall(r'"(cc\.\w+)"', (ROOT / "client/cc/util/uncacheable.h").read_text())
    explained = re.findall(r"^\| `(cc\.\w+)`", (ROOT / "docs" / "cc.md").read_text(), re.M)
    assert sorted(reasons) == sorted(explained)


def test_without_a_daemon_it_compiles(host):
    project = Project(host.start_daemon(), "a", FILES)
    wanted = project.collect(lambda: project.plain("gcc -c k.c -MD -save-temps"))
    project.daemon.stop()
    got = project.collect(lambda: project.spawn("gcc -c k.c -MD -save-temps").finish())
    assert got.pop("stderr").count("compiling without the cache") == 1
    assert got | {"stderr": ""} == wanted


def test_a_compile_without_a_daemon_counts_for_the_job(host):
    host.write("k.c", "int k;\n")
    said = host.cli("run", "--", host.build.cli, "cc", "gcc", "-c", "k.c").stderr
    assert "1 compiled without" in said.splitlines()[-1]


def test_racers_in_their_own_folders_compile_once(project):
    folders = [project.copy(f"rank{rank}") for rank in range(6)]
    for racer in [folder.spawn("gcc -O2 -c k.c") for folder in folders]:
        assert not racer.finish().stderr
    assert tally(project.daemon) == {MISS: 1, HIT: 5}
    assert len({(folder.folder / "k.o").read_bytes() for folder in folders}) == 1


def test_racers_for_one_output_wait_for_the_compile(project):
    gate = Gate(project)
    project.wrap("gcc", before_compile=f'echo "$ONCECACHE_WAIT" >> compiles; {gate.hold}')
    holder = project.spawn("bin/gcc -c k.c")
    gate.wait_for_arrival()
    waiters = [project.spawn("bin/gcc -c k.c") for _ in range(3)]
    project.daemon.wait_for(waiting=3)
    gate.open()
    for racer in (holder, *waiters):
        racer.finish()
    assert (project.folder / "compiles").read_text() == "0\n"
    assert tally(project.daemon) == {MISS: 1, HIT: 3}


@pytest.mark.parametrize("rival", ["plain", "miss", "hit"])
def test_what_is_published_is_not_what_another_wrote_to_the_output(project, rival):
    gate = Gate(project)
    project.wrap("gcc", after_compile=f"if mkdir first 2>/dev/null; then {gate.hold}; fi")
    if rival == "hit":
        project.cached("gcc -O2 -c k.c", MISS)
    first = project.spawn("bin/gcc -c k.c")
    gate.wait_for_arrival()
    if rival == "plain":
        project.plain("gcc -O2 -c k.c")
    else:
        project.cached("gcc -O2 -c k.c", rival)
    gate.open()
    first.finish()
    project.check("bin/gcc -c k.c", HIT)


@needs_containers
@pytest.mark.parametrize("uid", [0, 4321])
def test_two_containers_with_one_output_do_not_publish_each_others(host, uid):
    project = Project(host.start_daemon(), "a", FILES)
    project.folder.chmod(0o777)
    gate = Gate(project)
    hold = f"read line < /mnt/host/{gate.path.name}"
    project.wrap("gcc", after_compile=hold)

    def start(uid, command):
        return spawn_in_container(project.daemon, project.folder, uid, "cc", *command.split())

    first = start(0, "bin/gcc -c k.c")
    gate.wait_for_arrival()
    start(uid, "gcc -O2 -c k.c").finish()
    gate.open()
    first.finish()
    wanted = project.collect(lambda: project.plain("gcc -c k.c"))
    assert project.collect(lambda: project.cached("bin/gcc -c k.c", HIT)) == wanted


def test_a_precompiled_header_that_may_have_loaded_anothers_is_not_published(project):
    project.write({"all.h": "int all;\n"})
    project.wrap("gcc", before_compile="gcc all.h")
    project.cached("bin/gcc all.h", "cc.output_shared")


@pytest.mark.parametrize(("code", "status"), [("int k;", 0), ("error", 1)])
def test_a_compile_leaves_no_private_folder_and_no_older_output(project, code, status):
    project.write({"k.c": f"{code}\n", "k.o": "older"})
    temporary = project.host.folder / "a, b"
    temporary.mkdir()
    project.cached("gcc -c k.c", None if status else MISS, status, env={"TMPDIR": temporary})
    assert not os.listdir(temporary)
    assert (project.folder / "k.o").exists() == (status == 0)


def test_messages_about_the_output_name_the_callers(project):
    project.wrap("gcc", before_compile='echo "$*" >&2')
    project.check("bin/gcc -c k.c -o k.o", "cc.system_error")
    project.check("gcc -c k.c -o missing/k.o", "cc.system_error", status=1)


def test_a_result_that_cannot_be_published_is_reported(project):
    project.wrap("gcc", after_compile="rm k.d")
    said = project.cached("bin/gcc -MD -c k.c -o k.o", "cc.system_error").stderr
    assert re.search(r"could not publish k.o: .*k.d: No such file", said)
    assert (project.folder / "k.o").exists()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("echo '#define V 2' > 'my dir/k.h'", ""),
        ("cp k.c old; echo 'int more;' >> k.c", "cat old > k.c"),
    ],
    ids=["changed", "changed back"],
)
def test_an_input_that_changes_during_the_compile_is_not_published(project, before, after):
    project.wrap("gcc", before_compile=before, after_compile=after)
    project.cached("bin/gcc -c k.c", "cc.input_changed")
    assert (project.folder / "k.o").exists()


def test_a_write_through_a_mapping_after_the_key_is_made_is_not_published(project, daemon):
    source, command = project.folder / "mapped.c", "gcc -c mapped.c"
    source.write_text("int a = 1;\n")
    project.cached(command, MISS)
    [key] = [entry["key"] for entry in daemon.json("ls") if not entry["name"].startswith(".")]
    daemon.cli("rm", key)
    with source.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        # Only the first write to a page changes the file's timestamps.
        mapped[8:9] = b"1"
        wait_until(lambda: time.time() > source.stat().st_ctime + 2.1, "the timestamps look old")
        with wire.Wire(daemon.socket) as holder:
            assert holder.call({wire.FETCH: {1: {1: bytes.fromhex(key)}}})[0] == wire.LEASE
            wrapper = project.spawn(command)
            daemon.wait_for(waiting=1)
            mapped[8:9] = b"2"
        wrapper.finish()
    assert tally(daemon) == {MISS: 1, "cc.input_changed": 1}


def test_a_shadow_that_appears_during_the_compile_is_not_published(project):
    project.wrap("gcc", before_compile="echo 'int shadow;' > stddef.h")
    project.cached("bin/gcc -I. -c k.c", "cc.input_changed")


def test_a_signal_ends_the_compile_and_the_next_racer_takes_over(project):
    gate = Gate(project)
    project.wrap("gcc", before_compile=f"if mkdir first 2>/dev/null; then {gate.hold}; fi")
    holder = project.spawn("bin/gcc -c k.c")
    gate.wait_for_arrival()
    waiter = project.spawn("bin/gcc -c k.c")
    project.daemon.wait_for(waiting=1)
    holder.terminate()
    holder.finish(-signal.SIGTERM)
    waiter.finish()
    os.close(gate.descriptor)
    assert tally(project.daemon) == {MISS: 1}


def test_a_signal_during_a_probe_leaves_nothing_behind(project):
    gate = Gate(project)
    project.write_script("bin/gcc", f"#!/bin/sh\necho $$ > pid\n{gate.hold}\n")
    project.write({"tmp/.keep": ""})
    wrapper = project.spawn("bin/gcc -c k.c", env={"TMPDIR": project.folder / "tmp"})
    gate.wait_for_arrival()
    assert len(os.listdir(project.folder / "tmp")) == 2
    wrapper.terminate()
    wrapper.finish(-signal.SIGTERM)
    os.close(gate.descriptor)
    assert os.listdir(project.folder / "tmp") == [".keep"]
    assert not Path("/proc", (project.folder / "pid").read_text().strip()).exists()


@pytest.mark.parametrize("compiler", COMPILERS)
def test_intermediate_files_are_dumped_once(project, compiler):
    command = f"{compiler} -save-temps -MMD -c k.c -o k.o"
    wanted = project.collect(lambda: project.plain(command))
    project.check(f"{compiler} -c k.c", MISS)

    made = project.collect(lambda: project.cached(command, MISS))
    (folder,) = project.folder.glob("k.c-*")
    assert {f"{folder.name}/k.i", f"{folder.name}/k.s"} <= made.keys()
    assert (made["k.o"], made["k.d"]) == (wanted["k.o"], wanted["k.d"])

    other = project.copy("other")
    hit = other.collect(lambda: other.cached(command, HIT))
    assert hit.keys() == {"status", "stdout", "stderr", "k.o", "k.d"}
    other.daemon.cli("dump", re.search(r"oncecache dump (\w+)", hit["stderr"])[1], "fetched")
    assert list(other.host.folder.glob("fetched/**/k.s"))


def test_a_racer_that_does_not_wait_does_not_dump(project):
    gate = Gate(project)
    project.wrap("gcc", before_compile=f'case "$*" in *save-temps*) {gate.hold};; esac')
    command = f"{project.folder}/bin/gcc -save-temps -c k.c"
    holder = project.spawn(command)
    gate.wait_for_arrival()
    other = project.copy("other")
    made = other.collect(lambda: other.cached(command, None, env={"ONCECACHE_WAIT": 0}))
    assert made.keys() == {"status", "stdout", "stderr", "k.o"}
    gate.open()
    holder.finish()
