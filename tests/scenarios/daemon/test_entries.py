"""Entries: who wins, replacing, rejecting, namespaces, and the ways that bytes travel."""

import random
import re
import resource
from pathlib import Path

import pytest

from disks import MIB
from tools import root_only


def test_first_publish_wins(host, daemon):
    worker = host.worker()
    assert [worker.ask("put first"), worker.ask("put second")] == ["ok", "exists"]
    assert worker.ask("lookup") == "hit first 5"


def test_replace_needs_the_current_id(host, daemon):
    one, other = host.worker(), host.worker()
    one.ask("put old")
    assert one.ask("lookup") == other.ask("lookup") == "hit old 3"
    assert [one.ask("replace new"), other.ask("replace stale")] == ["ok", "exists"]
    assert other.ask("reread") == "hit old 3"
    daemon.restart()
    assert other.ask("lookup") == "hit new 3"
    daemon.expect(entries=1)


def test_eight_rejections_cause_one_recompile(host, daemon):
    first, *others = workers = [host.worker() for _ in range(8)]
    first.ask("put bad")
    assert {worker.ask("fetch") for worker in workers} == {"hit bad 3"}
    assert [first.ask("reject"), first.ask("fetch")] == ["ok", "lease"]
    assert {worker.ask("reject") for worker in others[:3]} == {"skipped"}
    assert first.ask("publish good") == "ok"
    assert {worker.ask("reject") for worker in others[3:]} == {"skipped"}
    assert {worker.ask("fetch") for worker in others} == {"hit good 4"}
    daemon.expect(rejected_hits=8, rejections=1, leases=1)


def test_second_rejected_entry_makes_the_key_pass(host, daemon):
    worker = host.worker()
    for _ in range(2):
        assert [worker.ask(step) for step in ("fetch", "publish bad", "fetch", "reject")] == [
            "lease",
            "ok",
            "hit bad 3",
            "ok",
        ]
    assert [worker.ask("fetch"), worker.ask("publish again")] == ["pass rejected", "skipped"]
    assert host.worker("another").ask("fetch") == "lease"


def test_rejection_outlives_the_daemon(host, daemon):
    worker = host.worker()
    assert [worker.ask(step) for step in ("put bad", "lookup", "reject")][-1] == "ok"
    daemon.restart()
    assert worker.ask("lookup") == "miss"


def test_recompile_token_replaces_each_entry_once(host, daemon):
    host.worker().ask("put old")
    token = {"env": {"ONCECACHE_RECOMPILE": "job-7"}}
    holder = daemon.holder(**token)
    [same] = daemon.queue(1, **token)
    [different] = daemon.queue(1, env={"ONCECACHE_RECOMPILE": "job-8"})
    assert host.worker().ask("fetch") == "hit old 3"
    assert holder.ask("publish new") == "ok"
    assert (same.read_line(), different.read_line()) == ("hit new 3", "lease")
    assert host.worker().ask("fetch") == "hit new 3"


def test_runs_with_different_tokens_do_not_all_compile_in_turn(daemon):
    holder = daemon.holder(env={"ONCECACHE_RECOMPILE": "first"})
    heir, *rest = (daemon.queue(1, env={"ONCECACHE_RECOMPILE": run})[0] for run in "abcd")
    holder.ask("publish first")
    assert heir.read_line() == "lease"
    daemon.expect(waiting=3)
    heir.ask("publish second")
    assert [waiter.read_line() for waiter in rest] == ["lease", "pass no_wait", "pass no_wait"]


def test_required_parts_come_with_every_hit(host, daemon):
    worker = host.worker()
    worker.ask("part meta/launch.json grid")
    worker.ask("put code")
    daemon.restart()
    assert host.cli("get", worker.key, "--part=meta/launch.json", "-o-").stdout == "grid"
    assert host.cli("get", worker.key, "-o-").stdout == "code"


@pytest.mark.parametrize(("keep", "attachment"), [("1", "hit the IR 6"), (None, "miss")])
def test_ir_callback_runs_only_when_asked(host, daemon, keep, attachment):
    worker = daemon.holder(env={"ONCECACHE_KEEP_IR": keep})
    worker.ask("publish code")
    assert worker.ask("attachment ir.txt") == attachment


@pytest.mark.parametrize("size", [100, 3 * MIB])
def test_fetch_into_a_buffer(host, daemon, size):
    worker = host.worker()
    worker.ask(f"put code {size}")
    assert worker.ask(f"fetch_into {size}") == f"hit code {size}"
    assert worker.ask(f"fetch_into {size - 1}") == f"status -2 size {size}"


@root_only
def test_each_uid_has_a_namespace_of_its_own(host, daemon):
    mine = host.worker()
    mine.ask("put mine")
    daemon.holder("leased")
    theirs = host.worker(user=12345)
    assert [theirs.ask("fetch"), theirs.ask("publish theirs")] == ["lease", "ok"]
    theirs.ask("key leased")
    assert theirs.ask("fetch") == "lease"
    assert mine.ask("lookup") == "hit mine 4"
    daemon.expect(entries=1, publishes=1, compiling=1)
    assert len(daemon.json("ls")) == 1


def proportional_kib(pid):
    return int(re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1])


@pytest.mark.threads
def test_16_workers_hold_one_copy_that_is_decompressed_once(host, daemon, plain_build):
    size = 256 * MIB
    assert host.worker().ask(f"put large {size}") == "ok"
    daemon.stop()
    # Sanitizers keep shadow memory, which is not what is measured here.
    host.build = plain_build
    daemon.start()
    workers = [host.worker() for _ in range(16)]
    pids = [daemon.process.pid, *(worker.pid for worker in workers)]
    before = sum(map(proportional_kib, pids))
    for worker in workers:
        worker.send("fetch")
    assert {worker.read_line() for worker in workers} == {f"hit large {size}"}
    used = (sum(map(proportional_kib, pids)) - before) / 1024
    print(f"16 workers and the daemon use {used:.1f} MiB for 256 MiB")
    assert 255 < used < 300
    daemon.expect(disk_reads=1, hits=16)


@pytest.mark.threads
def test_memory_keeps_the_recently_used_up_to_its_limit(host):
    daemon = host.start_daemon("memory.max_size=5M")
    workers = {name: host.worker(name) for name in ("a", "b", "c", "huge")}
    for name, worker in workers.items():
        worker.ask(f"put {name} {8 * MIB if name == 'huge' else 2 * MIB}")
    daemon.restart()
    for name, reads in zip(
        ["a", "b", "a", "c", "a", "huge", "a", "c", "b"], (1, 2, 2, 3, 3, 4, 4, 4, 5), strict=True
    ):
        assert workers[name].ask("fetch").startswith(f"hit {name} ")
        stats = daemon.stats()
        assert stats["disk_reads"] == reads
        assert stats["memory_bytes"] <= 5 * MIB
    assert workers["huge"].ask("reread") == f"hit huge {8 * MIB}"


def test_client_without_descriptors_falls_back_on_bytes(host, daemon):
    worker = host.worker()
    assert worker.ask("lookup") == "miss"
    worker.ask("use_up_descriptors")
    assert worker.ask(f"put large {5 * MIB}") == "ok"
    assert worker.ask("fetch") == f"hit large {5 * MIB}"


def test_daemon_without_descriptors_falls_back_on_bytes(host, daemon):
    worker = host.worker()
    assert worker.ask("lookup") == "miss"
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    assert worker.ask(f"put large {5 * MIB}") == "ok"
    assert worker.ask("fetch") == f"hit large {5 * MIB}"
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, limits)


@pytest.mark.threads
def test_clean_stop_drains_every_publish(host, daemon):
    worker = host.worker()
    assert worker.ask(f"put ahead {64 * MIB}") == "ok"
    assert worker.ask("threads 4 200") == "200 compiles 0 faults"
    daemon.restart()
    daemon.expect(entries=201)
    assert host.worker().ask("threads 4 200") == "0 compiles 0 faults"


def test_durable_publish_survives_a_kill(host, daemon):
    content = random.Random(1).randbytes(20 * MIB)
    host.cli("put", "ab" * 32, host.write("in", content))
    daemon.kill()
    daemon.start()
    host.cli("get", "ab" * 32, "-o", "out")
    assert (host.folder / "out").read_bytes() == content


def test_hit_writes_nothing_and_counts_outlive_a_restart(host, daemon):
    worker = host.worker()
    worker.ask("put code")
    daemon.restart()
    stored = (daemon.store / "data.mdb").read_bytes()
    for _ in range(3):
        assert worker.ask("fetch") == "hit code 4"
    assert (daemon.store / "data.mdb").read_bytes() == stored
    daemon.restart()
    assert daemon.json("show", worker.key)["hits"] == 3


@pytest.mark.parametrize("marker", [b"the name of it", b"\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09"])
def test_flipped_byte_is_a_miss(host, daemon, marker):
    noise = random.Random(2).randbytes(3000)
    content = noise + bytes(range(10)) + noise[::-1]
    host.cli("put", "ab" * 32, host.write("in", content), "--name", "the name of it")
    daemon.stop()
    data = daemon.store / "data.mdb"
    assert marker in data.read_bytes()
    data.write_bytes(data.read_bytes().replace(marker, b"\xff" + marker[1:]))
    daemon.start()
    host.cli("get", "ab" * 32, "-o", "out", status=1)
    daemon.expect(damaged=1, entries=0)
    host.cli("put", "ab" * 32, "in")
    host.cli("get", "ab" * 32, "-o", "out")
    assert (host.folder / "out").read_bytes() == content
