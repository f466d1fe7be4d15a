"""Kills and failing disks."""

import contextlib
import errno
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import wire
from disks import KIB, MIB, fill_up, small_disk
from harness import PATIENCE
from random_kills import kill_under_load
from wire import RefusedError, Wire, content_of, key_of

# Cheap ones first, so that they are the ones to be evicted.
CHEAP, PRECIOUS = range(10), range(10, 14)
SIZE = 200 * KIB
CONTENTS = [content_of(number, SIZE) for number in [*CHEAP, *PRECIOUS]]
NEW = content_of("new", 700 * KIB)


def publish(client):
    """Takes several commits."""
    client.put(key_of("new"), NEW[: 200 * KIB], compile_ms=1e6, attached=b"ir")
    return NEW[: 200 * KIB]


def publish_with_eviction(client):
    client.put(key_of("new"), NEW, compile_ms=1e6)
    return NEW


def compact(client):
    if (reply := client.call({wire.COMPACT: {}}))[0] == wire.ERROR:
        raise RefusedError(wire.error_text(reply))


def assert_sound(daemon, confirmed):
    with Wire(daemon.socket) as client:
        for number in PRECIOUS:
            assert client.get(key_of(number)) == CONTENTS[number]
        for number in CHEAP:
            assert client.get(key_of(number)) in (None, CONTENTS[number])
        found = client.get(key_of("new"))
        assert found == confirmed if confirmed else found in (None, NEW, NEW[: 200 * KIB])
    daemon.expect(damaged=0)
    # verify finds any chunk that is neither owned nor listed as garbage.
    daemon.cli("verify")
    assert daemon.files() == {"data.mdb", "format-1"}


@pytest.mark.parametrize("fault", ["kill", "fail"])
@pytest.mark.parametrize("action", [publish, publish_with_eviction, compact])
def test_fault_at_each_step_in_turn(host, faults, action, fault):
    daemon = host.start_daemon("store.max_size=4M")
    with Wire(daemon.socket) as client:
        for number in [*CHEAP, *PRECIOUS]:
            client.put(key_of(number), CONTENTS[number], 1e6 * (number in PRECIOUS))
    daemon.stop()
    original = shutil.copytree(daemon.store, host.folder / "original")

    for step in itertools.count(1):
        shutil.copytree(original, daemon.store, dirs_exist_ok=True)
        daemon.start(env=faults.env)
        faults.order(f"{fault} {step} {errno.EIO}")
        confirmed = None
        with contextlib.suppress(ConnectionError, RefusedError), Wire(daemon.socket) as client:
            confirmed = action(client)
        faults.clear()
        if fault == "fail":
            assert_sound(daemon, confirmed)
            with Wire(daemon.socket) as client:
                confirmed = action(client)
        daemon.kill()
        met = faults.mark.exists()
        daemon.start()
        assert_sound(daemon, confirmed)
        if not met:
            break
        daemon.stop()
    print(f"{step - 1} steps")
    assert step > 4
    assert action != publish_with_eviction or daemon.stats()["entries"] < 15


def test_what_a_killed_publish_left_is_reclaimed(host, faults):
    daemon = host.start_daemon("store.max_size=64M", env=faults.env)
    faults.order("kill 100")
    with pytest.raises(ConnectionError), Wire(daemon.socket) as client:
        client.put(key_of(0), content_of(0, 30 * MIB))
    daemon.kill()
    assert daemon.disk_use() > 5 * MIB
    daemon.start()
    daemon.cli("compact")
    assert daemon.disk_use() < 100 * KIB


def test_random_kills_under_load(host):
    assert kill_under_load(host.start_daemon("store.max_size=128M"), rounds=25) > 25


def assert_serves_without_writing(host, daemon, cause):
    """For a daemon that holds entry 0, and whose disk takes no writes."""
    with Wire(daemon.socket) as client:
        assert client.get(key_of(0)) == CONTENTS[0]
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    assert [holder.ask("publish shared"), waiter.read_line()] == ["ok", "hit shared 6"]
    host.write("in", content_of(1, 2 * MIB))
    for _ in ("new", "already in memory"):
        assert cause in daemon.cli("put", key_of(1).hex(), "in", status=4).stderr
    with Wire(daemon.socket) as client:
        assert client.get(key_of(0)) == CONTENTS[0]


def assert_recovers(daemon):
    daemon.cli("put", key_of(2).hex(), "in")
    daemon.wait_for(writing=0)
    daemon.kill()
    daemon.start()
    # What was in memory alone has been written too.
    daemon.expect(entries=4)
    daemon.cli("verify")


def start_with_one_entry(host, *settings, **options):
    daemon = host.start_daemon(*settings, **options)
    with Wire(daemon.socket) as client:
        client.put(key_of(0), CONTENTS[0])
    daemon.stop()
    return daemon


def assert_dies(daemon, number):
    assert "set aside" not in daemon.log.read_text()
    process, daemon.process = daemon.process, None
    assert process.wait(PATIENCE) == -number
    assert daemon.files() == {"data.mdb", "format-1"}


def assert_kept_its_entry(daemon):
    daemon.start()
    with Wire(daemon.socket) as client:
        assert client.get(key_of(0)) == CONTENTS[0]
    assert daemon.files() == {"data.mdb", "format-1"}


@pytest.mark.parametrize("function", ["ZSTD_getFrameContentSize", "ZSTD_compressCCtx"])
def test_crashes_outside_lmdb_keep_the_store_even_in_a_transaction(host, faults, function):
    daemon = start_with_one_entry(host)
    for fault, number in [("FAULT_ABORT_IN", signal.SIGABRT), ("FAULT_SEGV_IN", signal.SIGSEGV)]:
        daemon.start(env=faults.env | {fault: function})
        with Wire(daemon.socket) as client, pytest.raises(ConnectionError):
            client.get(key_of(0))
            publish(client)
        assert_dies(daemon, number)
    assert_kept_its_entry(daemon)


def test_crashes_keep_the_store_while_the_writer_is_inside_lmdb(host, faults):
    daemon = start_with_one_entry(host)

    def start_and_hang_in_a_commit():
        daemon.start(env=faults.env | {"FAULT_ABORT_IN": "ZSTD_getFrameContentSize"})
        faults.order("hang")
        assert host.worker().ask("put code") == "ok"
        faults.wait()

    start_and_hang_in_a_commit()
    with Wire(daemon.socket) as client, pytest.raises(ConnectionError):
        client.get(key_of(0))
    assert_dies(daemon, signal.SIGABRT)

    for number in (signal.SIGABRT, signal.SIGSEGV):
        faults.clear()
        start_and_hang_in_a_commit()
        # Linux gives a signal that is sent to a thread's id to that thread.
        threads = Path(f"/proc/{daemon.process.pid}/task").iterdir()
        [writer] = [task for task in threads if (task / "comm").read_text() == "writer\n"]
        os.kill(int(writer.name), number)
        assert_dies(daemon, number)
    assert_kept_its_entry(daemon)


def test_start_without_memory_keeps_the_store(host, faults):
    daemon = start_with_one_entry(host)
    command = [host.build.daemon, "--socket", daemon.socket, "--store", daemon.store]
    refusal = host.run(*command, env=faults.env | {"FAULT_NO_MEMORY": 1}, status=4).stderr
    assert_kept_its_entry(daemon)
    assert "Cannot allocate memory" in refusal


@pytest.mark.parametrize(
    ("number", "cause"), [(errno.EIO, "Input/output error"), (errno.EROFS, "Read-only file system")]
)
def test_disk_that_fails_and_comes_back(host, faults, number, cause):
    daemon = start_with_one_entry(host)
    daemon.start(env=faults.env)
    faults.order(f"from 1 {number}")
    assert_serves_without_writing(host, daemon, cause)
    faults.clear()
    assert_recovers(daemon)


@pytest.mark.parametrize("floor", ["0", "auto"])
def test_full_disk(host, floor):
    with small_disk(host, "32m") as disk:
        daemon = start_with_one_entry(host, f"store.min_free={floor}", store=disk / "store")
        daemon.start()
        ballast = fill_up(disk)
        assert_serves_without_writing(host, daemon, "no space left")
        ballast.unlink()
        assert_recovers(daemon)


def test_start_on_a_read_only_disk(host):
    with small_disk(host, "32m") as disk:
        daemon = start_with_one_entry(host, store=disk / "store")
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        daemon.start()
        assert_serves_without_writing(host, daemon, "Read-only file system")
        subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
        assert_recovers(daemon)


def test_first_start_on_a_full_disk(host):
    with small_disk(host, "32m") as disk:
        ballast = fill_up(disk)
        daemon = host.start_daemon(store=disk / "store")
        worker = host.worker()
        assert [worker.ask("put early"), worker.ask("fetch")] == ["ok", "hit early 5"]
        ballast.unlink()
        daemon.cli("put", key_of(0).hex(), host.write("in", "x"))
        daemon.restart()
        daemon.expect(entries=2)


def test_removal_that_did_not_reach_the_disk_holds_and_is_made_up_for(host, faults):
    daemon = start_with_one_entry(host, "store.max_size=8M")
    daemon.start(env=faults.env)
    faults.order(f"from 1 {errno.EIO}")
    assert "Input/output error" in daemon.cli("rm", key_of(0).hex(), status=4).stderr
    daemon.cli("get", key_of(0).hex(), "-o-", status=1)
    daemon.cli("put", key_of(1).hex(), host.write("in", content_of(1, 7 * MIB)), status=4)
    faults.clear()
    daemon.restart()
    daemon.expect(entries=0)


def test_disk_that_hangs_holds_up_nobody_for_long_and_memory_stays_bounded(host, faults):
    daemon = host.start_daemon("memory.max_size=64M", env=faults.env)
    faults.order("hang")
    worker = host.worker()
    for number in range(8):
        worker.ask(f"key unit{number}")
        assert worker.ask(f"put code {64 * MIB}") == "ok"
    faults.wait()
    # 256 MiB may wait for the disk, and each entry takes a little over its size.
    stats = daemon.stats()
    assert (stats["writing"], stats["unwritten"]) == (3, 5)
    assert stats["memory_bytes"] < 256 * MIB

    holder = daemon.holder("late")
    [waiter] = daemon.queue(1, "late")
    assert [holder.ask("publish late"), waiter.read_line()] == ["ok", "hit late 4"]
    faults.clear()
    daemon.wait_for(writing=0)
    daemon.restart()
    assert daemon.stats()["entries"] >= 4
