"""The main job: eight unmodified JAX workers compile once and dump once."""

import collections
import re
import shlex
import sys

import pytest

from dump_writes import dump_sets, opened_for_writing, strace
from harness import WORKLOADS
from python_children import our_lines, under_run

pytestmark = pytest.mark.jax

TRAIN = [sys.executable, str(WORKLOADS / "jax_train.py")]
WORKERS = range(1, 9)


def run_workers(host):
    """Returns what was printed, and for each worker the dump files that it opened for writing."""
    worker = f"{shlex.join(strace('trace.'))}$i {shlex.join(TRAIN)}"
    loop = f"for i in 1 2 3 4 5 6 7 8; do {worker} & done; wait"
    # Unbuffered, the workers would write their lines in pieces, which could interleave.
    env = {"XLA_FLAGS": "--xla_dump_to=dumps", "PYTHONUNBUFFERED": None}
    done = host.run(*under_run(host, "sh", "-c", loop), env=env)
    logs = [host.folder / f"trace.{worker}" for worker in WORKERS]
    return done, [opened_for_writing(log, host.folder, host.folder / "dumps") for log in logs]


def other_dumps(folder):
    """The files that belong to no numbered module, such as Shardy's."""
    return {f.name for f in folder.rglob("*") if f.is_file() and not f.name.startswith("module_")}


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_eight_workers_compile_once_and_dump_once(host, daemon):
    dumps, plain_dumps = host.folder / "dumps", host.folder / "plain"
    plain = host.run(*strace("trace"), *TRAIN, env={"XLA_FLAGS": "--xla_dump_to=plain"})
    plain_writes = opened_for_writing(host.folder / "trace", host.folder, plain_dumps)
    programs = dump_sets(plain_dumps).total()
    assert plain.stdout.startswith("loss 0x")
    assert programs > 10

    cold, writes = run_workers(host)
    assert cold.stdout == plain.stdout * 8
    assert dump_sets(dumps) == dump_sets(plain_dumps)
    assert other_dumps(dumps) == other_dumps(plain_dumps)
    entries = daemon.json("ls")
    assert {folder.name for folder in dumps.iterdir()} == {
        f"{entry['name']}-{entry['key'][:12]}" for entry in entries
    }
    # Whoever comes first compiles a program. The seven that load it have no part in its folder,
    # and write nowhere else: all eight together write what one plain worker does.
    writers = collections.Counter(f for paths in writes for f in {path.parts[0] for path in paths})
    assert list(writers.values()) == [1] * programs
    assert sum(map(len, writes)) == len(plain_writes)
    [summary] = our_lines(cold.stderr)
    assert summary.startswith(f"oncecache: {programs} compiled, {7 * programs} loaded, ")

    before = snapshot(dumps)
    warm, writes = run_workers(host)
    assert warm.stdout == plain.stdout * 8
    assert writes == [[]] * 8
    assert snapshot(dumps) == before
    hint, summary = our_lines(warm.stderr)
    assert "oncecache dump" in hint
    assert re.fullmatch(rf"oncecache: 0 compiled, {8 * programs} loaded, .* saved", summary)
    assert daemon.stats()["leases"] == programs
