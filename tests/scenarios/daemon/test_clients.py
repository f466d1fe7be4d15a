"""Clients that stall, flood, never read, hoard, or are just many."""

import contextlib
import os
import resource
import socket
import struct
import threading

import pytest

import wire
from disks import MIB
from harness import as_user, wait_until
from tools import root_only
from wire import Wire, content_of, error_text, key_of

DAEMON, ROGUE, OTHER = 12000, 12001, 12002
LARGE = content_of(0, MIB)
SHARED = [f"namespace.team.publish={ROGUE}", f"namespace.team.read={OTHER}"]


def start_unprivileged(host, *settings, files):
    """Root would be exempt from the kernel's limit on descriptors in flight."""
    os.chown(host.folder, DAEMON, DAEMON)
    daemon = host.start_daemon(
        *settings,
        user=DAEMON,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (files, files)),
    )
    for uid in (ROGUE, OTHER):
        with connect(daemon, uid) as client:
            client.put(key_of(0), LARGE)
    return daemon


def connect(daemon, uid, **options):
    with as_user(uid):
        return Wire(daemon.socket, **options)


def assert_others_are_served(daemon):
    with connect(daemon, OTHER) as client:
        assert client.get(key_of(0)) == LARGE
        assert client.flags == 1, "as a descriptor"
        client.put(os.urandom(32), LARGE)


def send_until_full(client, data):
    client.socket.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            client.socket.send(data)


@root_only
def test_clients_that_stall_or_never_read_hold_up_nobody(host):
    daemon = start_unprivileged(host, files=256)
    with contextlib.ExitStack() as stack:
        silent, half_header, half_payload, deaf = (
            stack.enter_context(connect(daemon, ROGUE, greet=greet))
            for greet in (False, True, True, True)
        )
        half_header.socket.send(b"\1\0\0")
        message = wire.publish(key_of(1), wire.part("executable", MIB))
        half_payload.socket.sendall(wire.frame(message, LARGE)[: MIB // 2])
        send_until_full(deaf, wire.frame(wire.lookup(key_of(0)) | {15: 1}))
        assert_others_are_served(daemon)
        assert silent.call({wire.HELLO: {1: 1, 2: 1}})[0] == wire.WELCOME


@root_only
@pytest.mark.parametrize("hang_up", [False, True])
def test_hoarded_descriptors_cost_others_nothing(host, hang_up):
    daemon = start_unprivileged(host, files=128)
    with contextlib.ExitStack() as stack:
        for _ in range(30):
            hoarder = stack.enter_context(connect(daemon, ROGUE))
            hoarder.socket.sendall(wire.frame(wire.lookup(key_of(0))) * 10)
            # A barrier: the daemon has answered.
            hoarder.socket.recv(1, socket.MSG_PEEK)
            if hang_up:
                hoarder.socket.shutdown(socket.SHUT_WR)
            assert_others_are_served(daemon)
        with connect(daemon, ROGUE) as client:
            assert (client.get(key_of(0)), client.flags) == (LARGE, 0), "as bytes"

    with connect(daemon, ROGUE) as client:
        wait_until(lambda: client.get(key_of(0)) and client.flags == 1, "it gets descriptors again")


@root_only
@pytest.mark.threads
def test_flood_of_requests_and_of_huge_publishes_holds_up_nobody(host):
    daemon = start_unprivileged(host, *SHARED, files=512)
    flooder, done = connect(daemon, ROGUE), threading.Event()

    def flood():
        while not done.is_set():
            flooder.socket.sendall(wire.frame({wire.RENEW: {}}) * 1000)

    with flooder, contextlib.ExitStack() as stack:
        # More than there are threads, and each takes a while to hash.
        publishers = [
            stack.enter_context(connect(daemon, ROGUE, namespace="team")) for _ in range(40)
        ]
        other, size = stack.enter_context(connect(daemon, OTHER)), 16 * MIB
        memory = wire.memfd(size, content=bytes(size))
        stack.callback(os.close, memory)
        daemon.process.freeze()
        for publisher in publishers:
            message = wire.publish(key_of(0), wire.part("executable", size))
            publisher.send_with_descriptors(message, size, [os.dup(memory)])
        message = wire.publish(key_of(1), wire.part("executable", MIB))
        other.send_with_descriptors(message, MIB, [wire.memfd(MIB, content=LARGE)])
        # The daemon answers this right after that publish, however slowly the test runs.
        other.socket.sendall(wire.frame({wire.REPORT: {1: 1}}))
        daemon.process.thaw()

        thread = threading.Thread(target=flood)
        thread.start()
        try:
            assert other.reply()[0] == wire.PUBLISHED
            team = other.reply()[1][1]
            assert wire.decode(team)[4] == b"team"
            assert wire.decode_counters(team)["publishes_lost"] < 24, "it did not queue behind them"
            assert_others_are_served(daemon)
            with connect(daemon, ROGUE) as client:
                assert client.get(key_of(0)) == LARGE
        finally:
            done.set()
            thread.join()
        assert {publisher.reply()[0] for publisher in publishers} == {wire.PUBLISHED}


@root_only
def test_costly_requests_on_many_connections_wait_their_turn(host):
    daemon = host.start_daemon(*SHARED)
    keys = sorted(key_of(number) for number in range(256))
    with contextlib.ExitStack() as stack:
        other, *flooders = (
            stack.enter_context(connect(daemon, uid, namespace="team"))
            for uid in [OTHER] + [ROGUE] * 200
        )
        for key in keys[:-1]:
            flooders[0].put(key, b"code", durable=False)
        flooders[0].put(keys[-1], b"code")
        daemon.process.freeze()
        for flooder in flooders:
            flooder.socket.sendall(wire.frame({wire.LIST: {}}))
        other.socket.sendall(wire.frame(wire.lookup(keys[-1])))
        daemon.process.thaw()
        assert other.reply()[0] == wire.HIT
        # A listing that shows this hit on its last entry was made after the lookup.
        hits = [wire.decode(flooder.reply()[1][1]).get(4, 0) for flooder in flooders]
        assert sum(hits) > 100, "the lookup came last, and did not wait for all the listings"


@pytest.mark.parametrize("where", ["in a frame", "left unread"])
def test_descriptor_that_lingers_when_closed_holds_up_nobody(daemon, where):
    with socket.create_server(("127.0.0.1", 0)) as sink, Wire(daemon.socket) as client:
        lingering = socket.create_connection(sink.getsockname())
        lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
        lingering.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                lingering.send(LARGE)
        # So that the daemon's copy is the last.
        daemon.process.freeze()
        if where == "left unread":
            client.socket.sendall(b"\xff" * 16)
        client.send_with_descriptors({wire.PUBLISH: {}}, 4, [lingering.detach()])
        daemon.process.thaw()
        assert client.reply()[0] == wire.ERROR
        daemon.expect(entries=0)


def test_2000_clients_at_once(host, daemon):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 6200:
        pytest.skip("the limit on open files is below 6,200")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    content = content_of(0, 100_000)
    with contextlib.ExitStack() as stack:
        holder, *waiters = (stack.enter_context(Wire(daemon.socket)) for _ in range(2001))
        fetch = {wire.FETCH: {1: {1: key_of(0)}, 3: 10**9}}
        assert holder.call(fetch)[0] == wire.LEASE
        for waiter in waiters:
            waiter.socket.sendall(wire.frame(fetch))
        daemon.wait_for(waiting=2000)
        holder.put(key_of(0), content)
        for waiter in waiters:
            assert (waiter.reply()[0], waiter.payload) == (wire.HIT, content)


def test_running_out_of_descriptors_is_survived_and_logged(host, daemon):
    pid, served = daemon.process.pid, host.worker()
    served.ask("put code")
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    late = host.worker()
    late.send("fetch")
    wait_until(lambda: "Too many open files" in daemon.log.read_text(), "it is logged")
    assert served.ask("fetch") == "hit code 4"
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert late.read_line() == "hit code 4"
    assert daemon.log.read_text().count("Too many open files") == 1


@root_only
def test_one_uid_cannot_take_all_connections(host):
    daemon = host.start_daemon("limits.connections=3")
    holders = [daemon.holder(f"unit{number}", user=ROGUE) for number in range(3)]
    refused = host.worker(user=ROGUE)
    assert refused.ask("fetch") == "pass unavailable"
    assert f"uid {ROGUE} has its 3 connections (limits.connections" in refused.ask("message")
    assert host.worker(user=OTHER).ask("fetch") == "lease"
    holders[0].finish()
    wait_until(lambda: refused.ask("lookup") == "miss", "there is room again")


def test_bytes_in_transit_are_limited_and_released(host):
    daemon = host.start_daemon("limits.bytes=3M")
    host.write("in", bytes(2 * MIB))
    message = wire.publish(key_of(0), wire.part("executable", 2 * MIB))
    with Wire(daemon.socket) as stalled:
        stalled.socket.sendall(wire.frame(message, bytes(2 * MIB))[:MIB])
        refusal = daemon.cli("put", key_of(1).hex(), "in", status=4).stderr
        assert "would have 4.0 MiB in transit, and limits.bytes is 3.0 MiB" in refusal
        daemon.expect(entries=0)
    for number in range(3):
        daemon.cli("put", key_of(number).hex(), "in")


def test_unread_hits_and_staged_attachments_count_as_in_transit(host):
    daemon = host.start_daemon("limits.bytes=5M")
    as_bytes = wire.lookup(key_of(0)) | {15: 1}
    with Wire(daemon.socket) as client, Wire(daemon.socket) as deaf:
        for _ in range(6):
            assert client.call({wire.ATTACH: {1: wire.part("ir", MIB)}}, LARGE)[0] == wire.DONE
        client.put(key_of(0), bytes(3 * MIB))
        deaf.socket.sendall(wire.frame(as_bytes))
        deaf.socket.recv(1, socket.MSG_PEEK)
        assert "limits.bytes is 5.0 MiB" in error_text(client.call(as_bytes))
        assert deaf.reply()[0] == client.call(as_bytes)[0] == wire.HIT


def test_request_that_would_be_slow_to_unpack_is_refused(daemon):
    with Wire(daemon.socket) as client:
        reply = client.call({wire.FETCH: {1: {1: key_of(0), 2: "x" * 2 * MIB}}})
        assert "larger than the limit of 1.0 MiB" in error_text(reply)
        assert "garbled" in error_text(client.call({wire.PUBLISH: b"\x12\0" * 4 * MIB}))


def test_clients_cannot_flood_the_log(daemon):
    for _ in range(400):
        with Wire(daemon.socket, greet=False) as client:
            client.socket.sendall(b"\xff" * 16)
            client.reply()
    daemon.wait_for_log("too many messages")
