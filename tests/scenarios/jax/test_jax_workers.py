"""The main job: unmodified JAX workers, each a new process, compile once and dump once."""

import collections
import re
import shlex
import sys

import pytest

from dump_writes import dump_sets, opened_for_writing, strace
from harness import WORKLOADS
from packages import build_of_last_release
from python_children import our_lines, under_run

pytestmark = pytest.mark.jax

TRAIN = [sys.executable, str(WORKLOADS / "jax_train.py"), "1"]


def run_workers(jobs, count):
    """Returns what was printed, and for each worker the dump files that it opened for writing."""
    worker = f"{shlex.join(strace('trace.'))}$i {shlex.join(TRAIN)}"
    loop = f"for i in $(seq {count}); do {worker} & done; wait"
    # Unbuffered, the workers would write their lines in pieces, which could interleave.
    env = {"XLA_FLAGS": "--xla_dump_to=dumps", "PYTHONUNBUFFERED": None}
    done, folder = jobs.run("sh", "-c", loop, env=env, flags=()), jobs.host.folder
    logs = [folder / f"trace.{number + 1}" for number in range(count)]
    return done, [opened_for_writing(log, folder, folder / "dumps") for log in logs]


def other_dumps(folder):
    """The files that belong to no numbered module, such as Shardy's."""
    return {f.name for f in folder.rglob("*") if f.is_file() and not f.name.startswith("module_")}


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("workers", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_workers_compile_once_and_dump_once(host, daemon, jobs, workers):
    dumps, plain_dumps = host.folder / "dumps", host.folder / "plain"
    plain = host.run(*strace("trace"), *TRAIN, env={"XLA_FLAGS": "--xla_dump_to=plain"})
    plain_writes = opened_for_writing(host.folder / "trace", host.folder, plain_dumps)
    programs = dump_sets(plain_dumps).total()
    assert plain.stdout.startswith("loss 0x")
    assert programs > 10

    cold, writes = run_workers(jobs, workers)
    assert cold.stdout == plain.stdout * workers
    assert dump_sets(dumps) == dump_sets(plain_dumps)
    assert other_dumps(dumps) == other_dumps(plain_dumps)
    entries = daemon.json("ls")
    assert {folder.name for folder in dumps.iterdir()} == {
        f"{entry['name']}-{entry['key'][:12]}" for entry in entries
    }
    # Whoever comes first compiles a program. Those that load it write nothing in its folder
    # or anywhere else: all workers together write what one plain worker does.
    writers = collections.Counter(f for paths in writes for f in {path.parts[0] for path in paths})
    assert list(writers.values()) == [1] * programs
    assert sum(map(len, writes)) == len(plain_writes)
    [summary] = our_lines(cold.stderr)
    loads = (workers - 1) * programs
    assert summary.startswith(f"oncecache: {programs} compiled, {loads} loaded; ")

    before = snapshot(dumps)
    warm, writes = run_workers(jobs, workers)
    assert warm.stdout == plain.stdout * workers
    assert writes == [[]] * workers
    assert snapshot(dumps) == before
    hint, summary = our_lines(warm.stderr)
    assert "oncecache dump" in hint
    assert re.match(rf"oncecache: 0 compiled, {workers * programs} loaded; about \d", summary)
    assert daemon.stats()["leases"] == programs


@pytest.mark.slow
def test_programs_that_the_last_release_compiled_are_hits(host, daemon):
    old = host.run(build_of_last_release("all").cli, "run", "--", *TRAIN)
    new = host.run(*under_run(host, *TRAIN, flags=["--require-hits"]))
    assert new.stdout == old.stdout
