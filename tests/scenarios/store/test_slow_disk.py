"""A disk or a log that makes its callers wait, and a daemon that goes on serving meanwhile."""

import errno
import fcntl
import re

import pytest

import wire
from harness import let_time_pass
from wire import Wire, decode_repeated, error_text, key_of


def send(daemon, message, payload=b""):
    """Returns the connection once a heartbeat has shown that the request is open."""
    client = Wire(daemon.socket)
    client.socket.sendall(wire.frame(message, payload))
    size = wire.HEADER.unpack(client.read(wire.HEADER.size))[0]
    assert wire.HEARTBEAT in wire.decode(client.read(size)), message
    return client


def start_with_entries_on_disk(host, faults, count):
    """Returns the daemon, with nothing in memory, and the entries' ids."""
    daemon = host.start_daemon()
    with Wire(daemon.socket) as client:
        for number in range(count):
            client.put(key_of(number), b"old")
        ids = [client.call(wire.lookup(key_of(number)))[1][1] for number in range(count)]
    daemon.stop()
    daemon.start(env=faults.env)
    return daemon, ids


def test_hits_from_memory_go_on_while_every_kind_of_request_waits_for_a_read(host, faults):
    daemon, ids = start_with_entries_on_disk(host, faults, 6)
    requests = [
        (wire.lookup(key_of(1)), wire.HIT),
        ({wire.FETCH: {1: {1: key_of("new")}}}, wire.LEASE),
        ({wire.LOOKUPS: {1: {1: key_of(2)}}}, wire.FINDINGS),
        (wire.publish(key_of("empty"), wire.part("executable", 0)), wire.PUBLISHED),
        ({wire.REJECT: {1: key_of(3), 2: ids[3]}}, wire.DONE),
        ({wire.REMOVE: {1: key_of(4)}}, wire.REMOVED),
        ({wire.READ: {1: key_of(5)}}, wire.ATTACHMENTS),
        ({wire.LIST: {}}, wire.LISTING),
        ({wire.STATS: {}}, wire.COUNTERS),
        ({wire.REPORT: {1: 1}}, wire.STATISTICS),
    ]
    with Wire(daemon.socket) as worker:
        assert worker.get(key_of(0)) == b"old"
        faults.order("slow reads")
        clients = [send(daemon, message) for message, _ in requests]
        assert worker.get(key_of(0)) == b"old"
    faults.clear()
    for client, (_, kind) in zip(clients, requests, strict=True):
        with client:
            assert client.reply()[0] == kind


def test_requests_that_share_a_slow_read_see_each_others_changes(host, faults):
    daemon, [first] = start_with_entries_on_disk(host, faults, 1)
    faults.order("slow reads")
    with (
        send(daemon, wire.lookup(key_of(0))) as before,
        send(daemon, {wire.REJECT: {1: key_of(0), 2: first}}) as rejecter,
        send(daemon, wire.lookup(key_of(0))) as after,
        send(daemon, wire.publish(key_of(0), wire.part("executable", 3)), b"new") as winner,
        send(daemon, wire.publish(key_of(0), wire.part("executable", 4)), b"late") as loser,
    ):
        faults.clear()
        assert [rejecter.reply(), after.reply()] == [(wire.DONE, {}), (wire.MISS, {})]
        assert [1 in winner.reply()[1], 1 in loser.reply()[1]] == [True, False]
        # Its entry was rejected before its parts had been read.
        assert (before.reply()[0], before.payload) == (wire.HIT, b"new")


def test_listing_merges_what_is_on_disk_with_what_waits_for_it(host, faults):
    daemon, _ = start_with_entries_on_disk(host, faults, 8)
    faults.order("hang")
    with Wire(daemon.socket) as client, send(daemon, {wire.REMOVE: {1: key_of(3)}}):
        for number in range(8, 16):
            client.put(key_of(number), b"new", durable=False)
        listed, first = [], b""
        while first is not None:
            first = client.call({wire.LIST: {1: first, 2: 3}})[1].get(2)
            for row in decode_repeated(client.body, 1):
                listed.append((wire.decode(wire.decode(row[1])[1])[1], 2 in row))
    assert listed == sorted((key_of(number), number < 8) for number in range(16) if number != 3)
    daemon.expect(entries=15)


def test_rejection_is_on_disk_when_it_is_answered(host, faults):
    daemon, [first] = start_with_entries_on_disk(host, faults, 1)
    rejection = {wire.REJECT: {1: key_of(0), 2: first}}
    faults.order("hang")
    # The second names an entry that has gone already, and must wait all the same.
    with send(daemon, rejection) as client, send(daemon, rejection) as second:
        faults.clear()
        assert [second.reply(), client.reply()] == [(wire.DONE, {1: 1}), (wire.DONE, {})]
    daemon.kill()
    daemon.start()
    daemon.expect(entries=0)


@pytest.mark.parametrize(
    ("order", "cause"),
    [(f"from 1 {errno.EIO}", "Input/output error"), ("hang", "the disk is too slow")],
)
def test_rejection_that_does_not_reach_the_disk_says_so_and_holds(host, faults, order, cause):
    daemon, [first] = start_with_entries_on_disk(host, faults, 1)
    faults.order(order)
    with Wire(daemon.socket) as client:
        refusal = error_text(client.call({wire.REJECT: {1: key_of(0), 2: first}}))
        assert "could come back if the daemon restarts" in refusal
        assert cause in refusal
        assert client.get(key_of(0)) is None
    faults.clear()
    daemon.restart()
    daemon.expect(entries=0)


def test_stall_does_not_count_as_waiting_for_the_disk(host, faults):
    daemon, [first] = start_with_entries_on_disk(host, faults, 1)
    faults.order("hang")
    with send(daemon, {wire.REJECT: {1: key_of(0), 2: first}}) as client:
        daemon.process.freeze()
        let_time_pass(5)
        daemon.process.thaw()
        daemon.wait_for_log("stalled for")
        faults.clear()
        assert client.reply() == (wire.DONE, {})


def test_stopping_daemon_serves_until_its_writes_are_done(host, faults):
    daemon = host.start_daemon(env=faults.env)
    faults.order("hang")
    assert host.worker("early").ask("put early") == "ok"
    faults.wait()
    daemon.process.terminate()
    daemon.wait_for_log("stopping")

    assert host.worker("early").ask("fetch") == "hit early 5"
    holder = daemon.holder("late")
    [waiter] = daemon.queue(1, "late")
    assert [holder.ask("publish late"), waiter.read_line()] == ["ok", "hit late 4"]
    faults.clear()
    daemon.restart()
    daemon.expect(entries=2)


def test_stopping_daemon_serves_while_it_tries_a_failed_write_again(host, faults):
    daemon = host.start_daemon(env=faults.env)
    faults.order(f"from 1 {errno.EIO}")
    assert host.worker().ask("put code") == "ok"
    daemon.wait_for(unwritten=1)
    faults.order("hang")
    daemon.process.terminate()
    faults.wait()

    answer = host.worker().ask("fetch")
    faults.clear()
    assert answer == "hit code 4"
    daemon.restart()
    daemon.expect(entries=1)


def test_daemon_stops_while_a_client_keeps_publishing(daemon):
    published = 0
    with Wire(daemon.socket) as client, pytest.raises(ConnectionError):
        while True:
            published += client.put(key_of(published), b"code", durable=False)
            if published == 100:
                daemon.process.terminate()
    daemon.restart()
    assert daemon.stats()["entries"] - published in (0, 1)


def test_log_that_nobody_reads_holds_up_nothing(host):
    socket = host.env["ONCECACHE_SOCKET"]
    flags = ["--socket", socket, "--store", host.folder / "store", "--set=log.level=debug"]
    process = host.spawn(host.build.daemon, *flags)
    fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
    while "listening on" not in process.read_line(process.stderr):
        pass
    count = 5000
    with Wire(socket) as client:
        for _ in range(count):
            assert "not one word" in error_text(client.call({wire.UNCACHED: {1: "x " * 50}}))

    process.terminate()
    log = process.finish().stderr
    dropped = sum(int(number) for number in re.findall(r"dropped (\d+) log lines", log))
    assert dropped > 0
    assert log.count("not one word") + log.count("stopping") + dropped == count + 1


def test_stall_is_logged_and_counted(daemon):
    before = daemon.json("stats")["daemon"]
    daemon.process.freeze()
    let_time_pass(1.5)
    daemon.process.thaw()
    daemon.wait_for_log("no client was served: the daemon was stopped")
    assert daemon.json("stats")["daemon"]["stalls"] > before["stalls"]
