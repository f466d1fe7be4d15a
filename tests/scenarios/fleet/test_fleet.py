"""One compile per fleet: entries and leases across hosts."""

import json
import re
import select

import pytest

import wire
from compatibility import ENTRIES, FLEET_KEY, NAMESPACE, SETTINGS
from disks import MIB
from engines import on_engines, on_redis_and_s3
from entries import compile_once
from fleets import (
    SHORT_LEASES,
    entry_id,
    holder_on,
    publish_on,
    settle,
    waiters_on,
    worker_on,
)
from harness import ROOT
from servers_folder import Folder
from servers_gcs import Gcs
from servers_redis import Redis
from servers_s3 import Minio
from terminals import screen_of
from wire import Wire, content_of, key_of


@pytest.mark.threads
@pytest.mark.parametrize("size", [0, 100, 21 * MIB])
@on_redis_and_s3
def test_entry_travels_compressed_and_then_is_local(fleet, size):
    a, b = fleet.join(), fleet.join()
    content = content_of(1, size) + bytes(size)
    with Wire(a.socket) as client:
        client.put(key_of(1), content)
    settle(a)
    for _ in ("from the fleet", "from its own disk"):
        with Wire(b.socket) as client:
            assert client.get(key_of(1)) == content
        b.restart()
    b.expect(fleet_hits=1, fleet_received_bytes=a.stats()["fleet_sent_bytes"])
    assert size <= b.stats()["fleet_received_bytes"] < size * 1.01 + 50


@on_redis_and_s3
def test_attachments_come_only_when_asked_for_and_dump_works_anywhere(host, fleet):
    a, b, c = fleet.join(), fleet.join(), fleet.join()
    irs = {"ir": b"text", "xla/big": content_of(1, 5 * MIB), "empty": b""}
    key = compile_once(a, "step", irs=irs)
    settle(a)
    compile_once(b, "step")
    assert "are in the fleet" in b.cli("show", key).stdout
    assert "leaving out the attachments of 1 entry" in b.cli("export", "archive").stderr
    assert b.stats()["fleet_received_bytes"] < 100
    # Host c has never had the entry.
    assert "no entry on this host" in c.cli("dump", "step", "none", status=1).stderr
    for daemon, wanted in ((b, "step"), (c, key[:12])):
        daemon.cli("dump", wanted, daemon.socket.stem)
        assert {name: (host.folder / daemon.socket.stem / name).read_bytes() for name in irs} == irs
        assert daemon.json("show", key)["id"] == a.json("show", key)["id"]
    fleet.engine.stop()
    assert c.cli("get", key, "--part=ir", "-o-").stdout == "text"


@on_redis_and_s3
def test_failed_compile_frees_all_hosts_together_and_stores_nothing(fleet):
    a, b, c = fleet.join(), fleet.join(), fleet.join()
    holder = holder_on(a)
    waiters = waiters_on(b, 2) + waiters_on(c, 1)
    holder.ask("fail out_of_registers")
    for waiter in waiters:
        assert waiter.read_line() == "pass holder_failed"
        assert "out_of_registers" in waiter.ask("message")
    holder_on(b)


@pytest.mark.parametrize("how", ["give_up", "kill"])
@on_redis_and_s3
def test_lease_goes_to_another_host(fleet, how):
    a, b = fleet.join(), fleet.join()
    holder = holder_on(a)
    successor, other = waiters_on(b, 2)
    holder.kill() if how == "kill" else holder.ask("give_up")
    assert successor.read_line() == "lease"
    [back] = waiters_on(a, 1)
    successor.ask("publish code")
    assert other.read_line() == back.read_line() == "hit code 4"


def test_live_compile_outlasts_the_ttl_and_a_restart_of_its_daemon(fleet):
    a, b = fleet.join(*SHORT_LEASES), fleet.join()
    holder = holder_on(a)
    [waiter] = waiters_on(b, 1)
    a.restart()
    # Without renewals, the waiter would have the lease after the ttl and one poll: 7.5 s.
    assert not select.select([waiter.stdout], [], [], 9)[0], waiter.read_line()
    holder.ask("publish code")
    assert waiter.read_line() == "hit code 4"


@on_redis_and_s3
def test_waiter_keeps_its_deadline_and_a_stuck_holder_can_be_revoked(fleet):
    a, b, c = fleet.join(), fleet.join(), fleet.join()
    stuck = holder_on(a)
    assert worker_on(b).ask("fetch 300") == "pass deadline"
    [successor], [other] = waiters_on(b, 1), waiters_on(c, 1)
    b.cli("leases", "--revoke", stuck.key)
    assert successor.read_line() == "lease"
    successor.ask("publish fresh")
    assert other.read_line() == "hit fresh 5"


@on_redis_and_s3
def test_first_publish_wins_and_the_loser_takes_the_winner(fleet):
    a, b = fleet.join(), fleet.join()
    key = publish_on(a, "first")
    blobs = fleet.engine.blobs()
    assert worker_on(b).ask("put second") == "ok"
    settle(b)
    b.expect(fleet_uploads=0, fleet_uploads_lost=1)
    assert worker_on(b).ask("fetch") == worker_on(fleet.join()).ask("fetch") == "hit first 5"
    assert fleet.engine.blobs() == blobs
    assert (
        "already has an entry" in fleet.join().cli("put", key, fleet.host.write("in", "3")).stderr
    )


@pytest.mark.parametrize("how", ["reject", "replace", "recompile", "rm"])
@on_redis_and_s3
def test_bad_entry_is_replaced_everywhere_with_one_compile(fleet, how):
    a, b, c = fleet.join(), fleet.join(), fleet.join()
    key, env = publish_on(a, "bad"), {"ONCECACHE_RECOMPILE": "job"} if how == "recompile" else {}
    [old_blob] = fleet.engine.blobs()
    worker = worker_on(b, **env)
    if how == "replace":
        b.cli("put", "--replace", key, fleet.host.write("in", "good"))
    else:
        if how == "reject":
            assert worker.ask("fetch") == "hit bad 3"
            worker.ask("reject")
        if how == "rm":
            b.cli("rm", "--fleet", key[:8])
        assert worker.ask("fetch") == "lease"
        [waiter] = waiters_on(a if env else c, 1, **env)
        worker.ask("publish good")
        assert waiter.read_line() == "hit good 4"
    settle(b)
    assert worker_on(fleet.join()).ask("fetch") == "hit good 4"
    assert old_blob not in fleet.engine.blobs()


@on_redis_and_s3
def test_read_only_host_takes_and_waits_and_writes_nothing(fleet):
    a, reader = fleet.join(), fleet.join("fleet.read_only=yes")
    holder = holder_on(a)
    [waiter] = waiters_on(reader, 1)
    holder.ask("publish code")
    assert waiter.read_line() == "hit code 4"
    settle(a)

    before = {name: fleet.engine.get(name) for name in fleet.engine.names()}
    publish_on(reader, "own", "other")
    waiter.ask("reject")
    assert waiter.ask("fetch") == "lease"
    reader.stop()
    assert {name: fleet.engine.get(name) for name in fleet.engine.names()} == before


@on_engines(Folder, Redis, Minio, Gcs)
def test_what_a_released_format_left_in_an_engine_is_read_whole(host, fleet):
    folders = sorted(ROOT.glob("tests/fixtures/format-*"))
    assert folders
    for folder in folders:
        recorded = json.loads((folder / "fleet.json").read_text())
        for name, data in recorded["cells"].items():
            fleet.engine.set_cell(name, bytes.fromhex(data))
        for name, data in recorded["blobs"].items():
            chunk = ":0" if isinstance(fleet.engine, Redis) else ""
            fleet.engine.set(f"{fleet.engine.prefix}blob/{name}{chunk}", bytes.fromhex(data))
        daemon = fleet.join(*SETTINGS)
        executable, attachments = ENTRIES[FLEET_KEY]
        for name, content in {"executable": executable, **attachments}.items():
            daemon.cli("get", FLEET_KEY, "--namespace", NAMESPACE, "--part", name, "-o", "out")
            assert (host.folder / "out").read_bytes() == content


def test_host_specific_entries_are_not_uploaded(fleet):
    a, b = fleet.join(), fleet.join()
    for name in ("..manifest", ".autotune"):
        publish_on(a, "note", name)
    assert [worker_on(b, name).ask("fetch") for name in ("..manifest", ".autotune")] == [
        "lease",
        "hit note 4",
    ]
    assert sum("/keys/" in name for name in fleet.engine.cells()) == 1


@on_redis_and_s3
def test_commands_show_the_fleet(host, fleet):
    a, b = fleet.join(), fleet.join()
    publish_on(a, "code", "first")
    assert worker_on(b, "first").ask("fetch") == "hit code 4"
    holder = holder_on(a)
    waiters_on(b, 1)
    [lease] = b.json("leases")
    assert (lease["holder"]["pid"], lease["holder"]["uid"]) == (holder.pid, None)
    assert "The fleet did not have it either" in a.cli("explain").stdout
    shown = b.cli("stats").stdout
    assert re.search(r"Fleet +1  entries came from it", shown)
    assert re.search(r"Fleet +\w+://\S+, up for", shown)
    assert "oncecache_fleet_up 1\n" in b.cli("stats", "--prometheus").stdout
    with screen_of(host, "env", f"ONCECACHE_SOCKET={b.socket}", host.build.cli, "top") as screen:
        screen.wait_for("Fleet   1 in, 0 out; up for", f"{holder.pid} on ")


def test_rejection_counts_when_this_host_has_lost_its_copy(fleet):
    a, b = fleet.join(), fleet.join()
    key, workers = publish_on(a, "bad"), [worker_on(b) for _ in range(3)]
    assert [worker.ask("fetch") for worker in workers] == ["hit bad 3"] * 3
    b.cli("rm", key)
    for worker in workers:
        worker.ask("reject")
    holder_on(b)


def test_replacement_counts_when_this_host_has_lost_its_copy(fleet):
    a, b = fleet.join(), fleet.join()
    key = publish_on(a, "bad")
    seen = entry_id(b, key)
    b.cli("rm", key)
    with Wire(b.socket) as client:
        assert client.put(bytes.fromhex(key), b"good", replaces=seen)
    settle(b)
    assert worker_on(b).ask("fetch") == worker_on(fleet.join()).ask("fetch") == "hit good 4"


@pytest.mark.parametrize("how", ["rm", "put"])
def test_operator_reaches_the_fleets_entry_where_this_host_has_another(host, fleet, how):
    a, b = fleet.join(), fleet.join()
    key = publish_on(a, "first")
    b.cli("put", "--replace", key, host.write("in", "bad"))
    settle(b)
    if how == "rm":
        a.cli("rm", "--fleet", key[:8])
    else:
        a.cli("put", "--replace", key, host.write("in", "good"))
    settle(a)
    for daemon in (a, fleet.join()):
        assert worker_on(daemon).ask("lookup") == ("miss" if how == "rm" else "hit good 4")
    reader = fleet.join("fleet.read_only=yes")
    assert "removing nothing" in reader.cli("rm", "--fleet", key, status=4).stderr


def test_filter_spares_the_fleets_later_entry(host, fleet):
    a, b = fleet.join(), fleet.join()
    key = publish_on(a, "large_and_stale")
    b.cli("put", "--replace", key, host.write("in", "fresh"))
    settle(b)
    assert a.json("rm", "--fleet", "--larger-than=10B", "--yes")["keys"] == [key]
    assert worker_on(a).ask("lookup") == "hit fresh 5"
    a.cli("rm", "--fleet", "--larger-than=1B", "--yes")
    assert worker_on(fleet.join()).ask("lookup") == "miss"


def test_dump_in_the_middle_of_a_recompile_holds_up_no_waiter(fleet):
    a, b = fleet.join(), fleet.join()
    key = compile_once(a, "unit", irs={"ir": b"text"}, compiler="c")
    settle(a)
    compile_once(b, "unit", compiler="c")
    for blob in fleet.engine.blobs():
        if ".parts" not in blob:
            fleet.engine.delete(blob)
    holder, waiter = holder_on(a, ONCECACHE_RECOMPILE="t"), worker_on(b, ONCECACHE_RECOMPILE="t")
    assert holder.key == key

    # Both requests reach the daemon while its one transaction on the key's slot is held up.
    fleet.engine.freeze()
    with Wire(b.socket) as fetcher, Wire(b.socket) as dumper:
        digest = bytes.fromhex(key)
        fetcher.socket.sendall(wire.frame({wire.FETCH: {1: {1: digest}, 3: 10**6, 4: "t"}}))
        b.stats()
        dumper.socket.sendall(wire.frame({wire.READ: {1: digest}}))
        b.stats()
        fleet.engine.thaw()
        assert "has lost them" in wire.error_text(dumper.reply())
        waiter.send("fetch")
        holder.ask("publish new")
        assert (fetcher.reply()[0], waiter.read_line()) == (wire.HIT, "hit new 3")


def test_downloaded_entry_keeps_its_publisher_and_records_its_arrival(fleet):
    a = fleet.join()
    key = publish_on(a, "code")
    b = fleet.join()
    there, here = a.json("show", key), b.json("show", key)
    assert (there["arrived_ms"], here["published_ms"]) == (None, there["published_ms"])
    assert here["arrived_ms"] >= b.json("stats")["daemon"]["started_ms"]
    [explained] = b.json("explain", key)
    assert (explained["cause"], explained["at_ms"]) == ("downloaded", here["arrived_ms"])
    assert f"published by pid {there['pid']} on {here['host']}" in b.cli("explain", key).stdout
