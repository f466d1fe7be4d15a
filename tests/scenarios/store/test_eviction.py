"""The store stays within its bounds, and keeps what is worth the most."""

import math
import random
import signal

import pytest

import wire
from disks import KIB, MIB, Faults, fill_up, free_space, small_disk
from eviction_trace import replay
from harness import wait_until
from wire import RefusedError, Wire, content_of, key_of


def put_all(client, numbers, size, **options):
    for number in numbers:
        assert client.put(key_of(number), content_of(number, size), **options)


def kept(client, numbers):
    return [number for number in numbers if client.get(key_of(number)) is not None]


@pytest.mark.threads
@pytest.mark.parametrize("capacity", [MIB, 4 * MIB])
def test_writing_20_times_the_capacity_never_fails_or_overflows(host, capacity):
    daemon = host.start_daemon(f"store.max_size={capacity}", "memory.max_size=0")
    dice, written, number = random.Random(capacity), 0, 0
    with Wire(daemon.socket) as client:
        while written < 20 * capacity:
            size = int(math.exp(dice.uniform(math.log(KIB), math.log(capacity / 10))))
            content = content_of(number, size)
            client.put(key_of(number), content, compile_ms=dice.uniform(1, 1000))
            assert client.get(key_of(number)) == content
            assert daemon.disk_use() <= capacity
            written, number = written + size, number + 1
    stats = daemon.stats()
    assert (stats["unwritten"], stats["damaged"]) == (0, 0)
    assert stats["evictions"] > 0
    assert stats["stored_bytes"] > (0.15 if capacity == MIB else 0.5) * capacity
    daemon.cli("verify")


def test_what_saves_the_most_time_for_each_byte_stays(host):
    daemon = host.start_daemon("store.max_size=4M")
    with Wire(daemon.socket) as client:
        put_all(client, ["costly"], 100 * KIB, compile_ms=10_000)
        put_all(client, ["small"], 2 * KIB, compile_ms=100)
        put_all(client, ["used", "unused"], 100 * KIB, compile_ms=100)
        for _ in range(20):
            client.get(key_of("used"))
        put_all(client, range(100), 100 * KIB, compile_ms=100)
        assert kept(client, ["costly", "small", "used", "unused"]) == ["costly", "small", "used"]


def test_what_was_costly_long_ago_ages_out(host):
    daemon = host.start_daemon("store.max_size=2M")
    with Wire(daemon.socket) as client:
        put_all(client, ["costly"], 100 * KIB, compile_ms=400)
        put_all(client, range(100), 100 * KIB, compile_ms=100)
        assert kept(client, ["costly"]) == []


def test_it_saves_more_time_than_lru_on_a_seeded_trace(host):
    daemon = host.start_daemon("store.max_size=4M")
    result = replay(daemon, requests=1500, programs=400, largest=3e5)
    assert result.saved > 1.2 * result.saved_by_lru


def test_attachments_go_before_executables_and_stay_listed(host):
    daemon = host.start_daemon("store.max_size=16M")
    with Wire(daemon.socket) as client:
        for number in range(40):
            client.put(key_of(number), b"code", attached=content_of(number, MIB))
        assert len(kept(client, range(40))) == 40
    stats = daemon.stats()
    assert (stats["evictions"], stats["attachment_evictions"] > 20) == (0, True)
    [oldest] = daemon.json("show", key_of(0).hex())["attachments"]
    assert (oldest["name"], oldest["size"], oldest["state"]) == ("ir", MIB, "evicted")
    daemon.cli("get", key_of(0).hex(), "--part=ir", "-o", "out", status=1)
    daemon.cli("get", key_of(39).hex(), "--part=ir", "-o", "out")
    daemon.cli("verify")


@pytest.mark.parametrize("size", [8 * MIB, 20 * MIB])
def test_no_executable_is_evicted_for_an_attachment(host, size):
    daemon = host.start_daemon("store.max_size=16M")
    with Wire(daemon.socket) as client:
        put_all(client, range(8), MIB)
        client.put(key_of("new"), b"code", attached=content_of("ir", size))
        assert len(kept(client, [*range(8), "new"])) == 9
    assert daemon.json("show", key_of("new").hex())["attachments"][0]["state"] == "evicted"
    daemon.cli("verify")


def test_entry_that_cannot_fit_evicts_nothing_and_one_that_compresses_fits(host):
    daemon = host.start_daemon("store.max_size=8M")
    with Wire(daemon.socket) as client:
        put_all(client, range(4), MIB)
        with pytest.raises(RefusedError, match=r"9\.1 MiB is more than one entry may take"):
            put_all(client, ["huge"], 9 * MIB)
        assert client.get(key_of("huge")) == content_of("huge", 9 * MIB), "from memory"
        client.put(key_of("zeros"), bytes(30 * MIB))
    daemon.restart()
    daemon.expect(entries=5)


def test_entry_that_pins_leave_no_room_for_evicts_nothing(host):
    daemon = host.start_daemon("store.max_size=64M")
    with Wire(daemon.socket) as client:
        put_all(client, ["pinned"], 12 * MIB)
        daemon.cli("pin", key_of("pinned").hex())
    daemon.settings = ["store.max_size=32M"]
    daemon.restart()
    with Wire(daemon.socket) as client:
        put_all(client, range(20), 10 * KIB)
        put_all(client, ["large"], 17 * MIB, durable=False)
        put_all(client, range(20, 40), 10 * KIB)
        assert len(kept(client, range(40))) == 40
    # The failed write is retried once, and not after every later publish.
    daemon.wait_for(writing=0)
    daemon.expect(evictions=0, unwritten=2)


def test_attachments_that_cannot_fit_evict_no_others(host):
    daemon = host.start_daemon("store.max_size=16M")
    with Wire(daemon.socket) as client:
        for number in range(8):
            client.put(key_of(number), content_of(number, MIB), attached=b"small")
        client.put(key_of("new"), b"code", attached=content_of("ir", 8 * MIB))
    daemon.expect(attachment_evictions=0)


@pytest.mark.parametrize(("size", "count"), [(1, 2500), (1000, 1000), (2100, 600), (5000, 300)])
def test_quota_counts_the_disk_that_small_entries_really_take(host, size, count):
    daemon = host.start_daemon("store.max_size_per_user=1M")
    with Wire(daemon.socket) as client:
        put_all(client, range(count), size, durable=False)
    daemon.wait_for(writing=0)
    assert daemon.stats()["evictions_quota"] > 0
    daemon.cli("compact")
    assert 0.6 * MIB < daemon.disk_use() < 1.4 * MIB


def test_quota_holds_after_many_publishes_are_written_in_one_batch(host, plain_build):
    faults = Faults(host, plain_build)
    daemon = host.start_daemon("store.max_size_per_user=1M", env=faults.env)
    faults.order("hang")
    with Wire(daemon.socket) as client:
        put_all(client, range(40), 100 * KIB, durable=False)
        faults.clear()
        daemon.wait_for(writing=0)
        assert 0.8 * MIB < daemon.stats()["stored_bytes"] <= MIB
        assert kept(client, [39]) == [39]


def test_replaced_entry_stays_gone_when_its_replacement_cannot_be_stored(host):
    daemon = host.start_daemon("store.max_size_per_user=1M")
    daemon.cli("put", key_of(0).hex(), host.write("old", "old"))
    new = host.write("new", content_of(0, 2 * MIB))
    daemon.cli("put", "--replace", key_of(0).hex(), new, status=4)
    daemon.restart()
    daemon.cli("get", key_of(0).hex(), "-o-", status=1)


def test_pinned_entry_stays_until_it_is_unpinned(host):
    daemon = host.start_daemon("store.max_size=8M")
    pinned = key_of("pinned").hex()
    with Wire(daemon.socket) as client:
        client.put(key_of("pinned"), content_of(0, 300 * KIB), attached=b"the IR")
        daemon.cli("pin", pinned[:12])
        daemon.cli("put", "--replace", pinned, host.write("in", "new"), "--attach", "ir=in")
        put_all(client, range(50), 200 * KIB, compile_ms=1e6)
        assert daemon.json("show", pinned)["pinned"]
        assert daemon.cli("get", pinned, "--part=ir", "-o-").stdout == "new"

        put_all(client, ["large"], 2 * MIB)
        assert (
            "pinned entries may take" in daemon.cli("pin", key_of("large").hex(), status=4).stderr
        )
        daemon.cli("unpin", pinned)
        put_all(client, range(50, 100), 200 * KIB, compile_ms=1e6)
        assert kept(client, ["pinned"]) == []
    daemon.cli("verify")


def test_max_age_evicts_only_what_is_neither_used_nor_pinned(host):
    daemon = host.start_daemon("store.max_age=3s")
    with Wire(daemon.socket) as client:
        put_all(client, ["pinned", "used"], 10)
        daemon.cli("pin", key_of("pinned").hex())
        put_all(client, ["unused"], 10)
        wait_until(lambda: kept(client, ["used"]) and daemon.stats()["expired"], "one expires")
        assert kept(client, ["pinned", "used", "unused"]) == ["pinned", "used"]


def test_removing_works_on_a_full_store_and_compact_gives_the_space_back(host):
    daemon = host.start_daemon("store.max_size=32M")
    with Wire(daemon.socket) as client:
        put_all(client, range(1200), 30 * KIB, durable=False)
        put_all(client, ["last"], KIB)
        daemon.cli("rm", key_of("last").hex())
        daemon.cli("rm", key_of("last").hex(), status=1)
        assert daemon.cli("clear", "--yes").stdout.startswith("removed ")
        daemon.kill()
    daemon.start()
    daemon.expect(entries=0, stored_bytes=0)
    assert daemon.disk_use() > 20 * MIB
    assert "and now takes" in daemon.cli("compact").stdout
    assert daemon.disk_use() < 100 * KIB


@pytest.mark.threads
def test_compacting_goes_on_beside_hits_and_publishes(host):
    daemon = host.start_daemon("memory.max_size=0")
    with Wire(daemon.socket) as client:
        put_all(client, range(40), MIB)
        compactor = host.spawn(
            "sh", "-ec", f"for i in 1 2 3 4 5; do {host.build.cli} compact; done"
        )
        number = 40
        while compactor.poll() is None:
            assert client.get(key_of(number % 40)) == content_of(number % 40, MIB)
            put_all(client, [number], KIB)
            number += 1
        compactor.finish()
    daemon.kill()
    daemon.start()
    daemon.expect(entries=number)
    daemon.cli("verify")


def test_lowering_the_limit_shrinks_the_file_without_a_restart(host):
    config = host.write("conf", "store.max_size = 64M")
    daemon = host.start_daemon(f"--config={config}")
    with Wire(daemon.socket) as client:
        put_all(client, range(40), MIB)
        config.write_text("store.max_size = 8M")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: (daemon.store / "data.mdb").stat().st_size <= 8 * MIB, "it has shrunk")
        assert kept(client, [0, 39]) == [39]


def test_store_on_a_small_disk_leaves_min_free_and_still_takes_new_entries(host):
    with small_disk(host, "24m") as disk:
        daemon = host.start_daemon("store.min_free=8M", store=disk / "store")
        with Wire(daemon.socket) as client:
            for number in range(200):
                put_all(client, [number], 300 * KIB)
                assert free_space(disk) >= 8 * MIB
            assert len(kept(client, range(200))) > 25

            fill_up(disk, leave=6 * MIB)
            before = daemon.stats()["entries"]
            assert "the disk lacks room for the copy" in daemon.cli("compact", status=4).stderr
            assert daemon.files() == {"data.mdb", "format-1"}
            assert len(kept(client, range(200))) == before
        daemon.cli("clear", "--yes")
        daemon.cli("compact")
        assert free_space(disk) > 16 * MIB


@pytest.mark.parametrize("how", ["rm", "clear", "evict"])
def test_worker_that_has_mapped_or_is_compiling_is_not_disturbed(host, how):
    daemon = host.start_daemon("store.max_size=8M")
    reader = host.worker()
    with Wire(daemon.socket) as client:
        reader.ask(f"put mapped {4 * MIB}")
        assert reader.ask("fetch") == f"hit mapped {4 * MIB}"
        holder = daemon.holder(env={"ONCECACHE_RECOMPILE": "again"})
        [waiter] = daemon.queue(1, env={"ONCECACHE_RECOMPILE": "again"})
        if how == "evict":
            put_all(client, range(60), 200 * KIB, compile_ms=1e6)
        else:
            daemon.cli(*{"rm": ("rm", reader.key), "clear": ("clear", "--yes")}[how])
        assert client.get(bytes.fromhex(reader.key)) is None
    assert reader.ask("reread") == f"hit mapped {4 * MIB}"
    assert [holder.ask("publish new"), waiter.read_line()] == ["ok", "hit new 3"]


@pytest.mark.threads
def test_fetch_that_races_a_removal_is_a_whole_hit_or_a_miss(host):
    daemon = host.start_daemon("memory.max_size=0")
    content = content_of(0, 12 * MIB)
    with Wire(daemon.socket) as client, Wire(daemon.socket) as remover:
        for _ in range(8):
            client.put(key_of(0), content)
            client.socket.sendall(wire.frame(wire.lookup(key_of(0))))
            remover.call({wire.REMOVE: {1: key_of(0)}})
            kind, _ = client.reply()
            assert kind == wire.MISS or (kind, client.payload) == (wire.HIT, content)
    daemon.expect(damaged=0, entries=0)
