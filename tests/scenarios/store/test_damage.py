"""Damaged stores, and stores that are not ours to touch."""

import contextlib
import os
import pty
import random
import re
import shutil
import subprocess

import pytest

from disks import KIB, Faults, small_disk
from harness import wait_until
from wire import Wire, content_of, key_of

SIZES = [10, 500, 3000, 9000] * 12 + [100 * KIB]
PAGE = 4096


@pytest.fixture
def daemon(host):
    """A stopped one, with a small store."""
    daemon = host.start_daemon()
    with Wire(daemon.socket) as client:
        for number, size in enumerate(SIZES):
            client.put(key_of(number), content_of(number, size), attached=content_of(-number, 40))
    daemon.cli("compact")
    daemon.stop()
    daemon.data = daemon.store / "data.mdb"
    return daemon


def with_retries(daemon, action):
    """A daemon that sets its store aside hangs up, once."""

    def attempt():
        assert daemon.process.poll() is None, daemon.log.read_text()
        with contextlib.suppress(ConnectionError, FileNotFoundError), Wire(daemon.socket) as client:
            return [action(client)]

    return wait_until(attempt, "the daemon is back")[0]


def compile_what_is_missing(client):
    missing = 0
    for number, size in enumerate(SIZES):
        found = client.get(key_of(number))
        assert found in (None, content_of(number, size)), "a wrong executable"
        if found is None:
            missing += 1
            client.put(key_of(number), content_of(number, size))
    return missing


def flip_bytes(daemon, rounds, seed=1):
    """Returns how often each outcome came."""
    dice, original = random.Random(seed), daemon.data.read_bytes()
    outcomes = dict.fromkeys(["harmless", "entries dropped", "set aside"], 0)
    for _ in range(rounds):
        shutil.rmtree(daemon.store)
        daemon.store.mkdir()
        damaged = bytearray(original)
        # Every other flip is in a page's header or pointers, which LMDB itself follows.
        at = dice.randrange(len(damaged) // PAGE) * PAGE + dice.randrange(dice.choice([48, PAGE]))
        damaged[at] ^= dice.randrange(1, 256)
        daemon.data.write_bytes(damaged)
        print("flipped byte", at, "to", damaged[at])
        daemon.start()
        missing = with_retries(daemon, compile_what_is_missing)
        daemon.host.cli("verify", "--repair", status=None)
        with_retries(daemon, compile_what_is_missing)
        assert with_retries(daemon, compile_what_is_missing) == 0
        aside = (daemon.store / "damaged.mdb").exists()
        outcomes["set aside" if aside else "entries dropped" if missing else "harmless"] += 1
        daemon.stop()
    return outcomes


def test_flipped_byte_anywhere_never_reaches_a_worker(host, daemon, plain_build):
    # A sanitizer would stop the daemon where LMDB goes astray, before it can recover.
    host.build = plain_build
    outcomes = flip_bytes(daemon, rounds=int(os.environ.get("FLIPS", "120")))
    print(outcomes)
    assert all(outcomes.values())


@pytest.mark.parametrize("damage", ["truncated", "overwritten", "pages overwritten"])
def test_ruined_store_is_set_aside_and_only_the_latest_is_kept(host, daemon, plain_build, damage):
    host.build = plain_build
    original = daemon.data.read_bytes()
    (daemon.store / "damaged.mdb").write_text("an older one")
    ruined = {
        "truncated": original[: 3 * PAGE],
        "overwritten": b"\xa5" * len(original),
        "pages overwritten": original[: 2 * PAGE].ljust(len(original), b"\xa5"),
    }[damage]
    daemon.data.write_bytes(ruined)
    daemon.start()
    assert with_retries(daemon, compile_what_is_missing) == len(SIZES)
    assert "the store is damaged: it is set aside" in daemon.log.read_text()
    assert daemon.files() == {"data.mdb", "damaged.mdb", "format-1"}
    assert (daemon.store / "damaged.mdb").read_bytes() == ruined
    daemon.restart()
    daemon.expect(entries=len(SIZES))


def test_job_goes_on_when_the_store_is_ruined_under_the_daemon(host, daemon, plain_build):
    host.build = plain_build
    daemon.start()
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    os.truncate(daemon.data, 2 * PAGE)
    assert host.worker("other").ask("fetch") == "lease"
    assert [holder.ask("publish code"), waiter.read_line()] == ["ok", "hit code 4"]
    assert (daemon.store / "damaged.mdb").exists()


def test_ruined_store_on_a_read_only_disk_is_no_crash_loop(host, daemon, plain_build):
    host.build = plain_build
    with small_disk(host, "32m") as disk:
        os.truncate(daemon.data, 2 * PAGE)
        daemon.store = shutil.copytree(daemon.store, disk / "store")
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
        daemon.start()
        worker = host.worker()
        assert [worker.ask("put code"), worker.ask("fetch")] == ["ok", "hit code 4"]
        subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
        assert with_retries(daemon, compile_what_is_missing) == len(SIZES)
        assert (daemon.store / "damaged.mdb").exists()


def test_damaged_total_does_not_make_a_quota_evict(daemon):
    daemon.settings = ["store.max_size_per_user=1M"]
    daemon.start()
    total = daemon.stats()["stored_bytes"].to_bytes(8, "big")
    daemon.stop()
    data = daemon.data.read_bytes()
    assert total in data
    daemon.data.write_bytes(data.replace(total, b"\x01" + total[1:]))
    daemon.start()
    with Wire(daemon.socket) as client:
        client.put(key_of("new"), b"code")
        assert compile_what_is_missing(client) == 0


def spoil(daemon, content):
    data = daemon.data.read_bytes()
    assert data.count(content) == 1
    daemon.data.write_bytes(data.replace(content, bytes(len(content))))


def test_verify_finds_damage_that_no_hit_would_and_repairs_it(daemon):
    spoil(daemon, content_of(1, 500)[100:110])
    spoil(daemon, content_of(-2, 40)[:10])
    daemon.start()
    for _ in ("only looks", "so finds it again"):
        lines = daemon.cli("verify", status=1).stdout.splitlines()
        assert sorted(lines[:-1]) == sorted(
            [
                f"damaged: {key_of(1).hex()}: the part 'executable' fails its digest",
                f"damaged: {key_of(2).hex()}: the part 'ir' fails its digest",
            ]
        )
        assert "checked 49 entries" in lines[-1]
    assert "everything is repaired" in daemon.cli("verify", "--repair", status=1).stdout
    assert ": 0 damaged, 0 faults" in daemon.cli("verify").stdout
    daemon.expect(entries=47, damaged=2)


def test_verify_shows_progress_at_a_terminal_only(daemon):
    daemon.start()
    assert daemon.cli("verify").stderr == ""
    screen, terminal = pty.openpty()
    daemon.cli("verify", stderr=terminal)
    assert re.fullmatch(rb"\r\x1b\[Kverifying.*\r\x1b\[K", os.read(screen, 10000))
    os.close(screen)
    os.close(terminal)


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.mark.parametrize("cause", ["format 2", "network file system"])
def test_store_that_is_not_ours_to_use_is_refused_untouched(host, daemon, plain_build, cause):
    env = {}
    (daemon.store / "compact.mdb").write_text("whatever it means there")
    if cause == "format 2":
        (daemon.store / "format-1").rename(daemon.store / "format-2")
    else:
        env = Faults(host, plain_build).env | {"FAULT_FILE_SYSTEM": "0x6969"}
    before = contents(daemon.store)
    command = [host.build.daemon, "--socket", daemon.socket, "--store", daemon.store]
    assert cause in host.run(*command, env=env, status=4).stderr
    assert contents(daemon.store) == before
