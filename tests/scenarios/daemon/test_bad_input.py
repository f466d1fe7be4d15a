"""Bad input on the socket gets a clear error. The daemon keeps serving, and loses nothing."""

import os
import random

import pytest

import wire
from harness import open_files, wait_until
from wire import Wire, error_text, part, publish

KEY = bytes(range(32))
EXECUTABLE = part("executable", 4)


@pytest.fixture
def daemon(host):
    """A daemon with one entry. After the test it must still have that entry, and no other."""
    daemon = host.start_daemon()
    worker = host.worker()
    assert worker.ask("put precious") == "ok"
    yield daemon
    assert worker.ask("lookup") == "hit precious 8"
    daemon.expect(entries=1)


@pytest.fixture
def client(daemon):
    with Wire(daemon.socket) as client:
        yield client


def test_client_written_from_the_docs_works(host):
    with Wire(host.start_daemon().socket) as client:
        assert client.call({wire.FETCH: {1: {1: KEY}, 3: 1000}})[0] == wire.LEASE
        parts = [part("executable", 4), part("more", 2, offset=64)]
        kind, published = client.call(publish(KEY, *parts), b"code".ljust(64, b"\0") + b"hi")
        assert (kind, published[1]) == (wire.PUBLISHED, 1)
        kind, hit = client.call(wire.lookup(KEY))
        assert (kind, hit[1], client.payload[:4]) == (wire.HIT, published[2], b"code")
    assert host.cli("get", KEY.hex(), "--part", "more", "-o", "-").stdout == "hi"


def test_greeting_settles_on_the_highest_version_that_both_know(daemon):
    with Wire(daemon.socket, greet=False) as client:
        kind, welcome = client.call({wire.HELLO: {1: 1, 2: 99, 77: "from the future"}})
        assert (kind, welcome[1]) == (wire.WELCOME, 1)


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (wire.frame({wire.HELLO: {1: 5, 2: 9}}), "versions 5 to 9, and the daemon 1 to 1"),
        (wire.frame(wire.lookup(KEY)), "may be sent only once"),
        (b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", "oversized frame"),
        (wire.HEADER.pack(0, 0, 1), "oversized frame"),
    ],
)
def test_bad_greeting_closes_the_connection(daemon, sent, words):
    with Wire(daemon.socket, greet=False) as client:
        client.socket.sendall(sent)
        assert words in error_text(client.reply())
        assert client.is_closed()


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (wire.HEADER.pack(0xFFFFFFFF, 0, 0), "a message of 4294967295 bytes, where the limit is"),
        (wire.HEADER.pack(0, 0, 1 << 40), "a payload of 1099511627776 bytes, where the limit is"),
        (wire.HEADER.pack(0, 6, 0), "unknown flags"),
        (wire.HEADER.pack(5, 0, 0) + b"\xff" * 5, "garbled Request message"),
    ],
)
def test_bad_frame_closes_the_connection(client, sent, words):
    client.socket.sendall(sent)
    assert words in error_text(client.reply())
    assert client.is_closed()


FIELDS = [{1: name, 2: b"x" * 32} for name in ("compiler", "target", "unit")]


@pytest.mark.parametrize(
    ("message", "payload", "words"),
    [
        (wire.lookup(b"short"), b"", "malformed key: 5 bytes, not 32"),
        ({wire.FETCH: {}}, b"", "has no key"),
        ({14: {}}, b"", "does not know the request"),
        ({wire.PUBLISH: {1: {1: KEY, 3: FIELDS}, 2: EXECUTABLE}}, b"code", "not the hash of its"),
        (publish(KEY), b"", "no part named 'executable'"),
        (publish(KEY, EXECUTABLE, part("../up", 0, 64)), bytes(64), "has a '..' component"),
        (publish(KEY, EXECUTABLE, part(b"a\xff", 0, 64)), bytes(64), "is not UTF-8"),
        (publish(KEY, EXECUTABLE, part("executable", 0, 64)), bytes(64), "two parts are named"),
        (publish(KEY, part("executable", 5)), b"code", "not in its place"),
        (publish(KEY, part("executable", 2, (1 << 64) - 1)), b"code", "not in its place"),
        (publish(KEY, part("executable", 3)), b"code", "larger than its parts"),
        (publish(KEY, EXECUTABLE | {6: 1}), b"", "is left out"),
        (publish(KEY, *[part(f"p{n}", 0) for n in range(257)]), b"", "limit of 256"),
        ({wire.ATTACH: {1: part("/etc/passwd", 4)}}, b"text", "starts with '/'"),
        ({wire.READ: {1: KEY, 3: "a/../../b"}}, b"", "has a '..' component"),
    ],
)
def test_bad_request_is_refused_and_the_connection_goes_on(client, message, payload, words):
    assert words in error_text(client.call(message, payload))
    assert client.call(wire.lookup(KEY))[0] == wire.MISS


@pytest.mark.parametrize(
    ("make", "size", "words"),
    [
        (lambda: [wire.memfd(4, seals=0)], 4, "the memfd is not sealed"),
        (lambda: [wire.memfd(4, wire.ALL_SEALS & ~wire.SEAL_WRITE)], 4, "is not sealed"),
        (lambda: [wire.memfd(4, wire.ALL_SEALS & ~wire.SEAL_SHRINK)], 4, "is not sealed"),
        (lambda: [os.open(__file__, os.O_RDONLY)], 4, "sealed"),
        (lambda: [wire.memfd(1 << 40)], 4, "does not hold the 4 bytes"),
        (lambda: [wire.memfd(9 << 30)], 9 << 30, "larger than the limit of 8.0 GiB"),
        (lambda: [wire.memfd(1 << 30)], 1 << 30, "the memfd has holes"),
        (lambda: [], 4, "none came"),
        (lambda: [wire.memfd(4) for _ in range(20)], 4, "several descriptors"),
    ],
)
def test_bad_descriptor_is_refused_and_closed(daemon, client, make, size, words):
    message = publish(KEY, part("executable", size))
    client.send_with_descriptors(message, size, make())
    assert words in error_text(client.reply())
    client.socket.close()

    def holds_none():
        return not any("memfd:test" in name for name in open_files(daemon.process.pid))

    wait_until(holds_none, "the daemon has closed the descriptors")


def test_refused_publish_frees_the_waiters(daemon, client):
    digest = bytes.fromhex(daemon.host.worker("leased").key)
    assert client.call({wire.FETCH: {1: {1: digest}}})[0] == wire.LEASE
    [waiter] = daemon.queue(1, "leased")
    assert "no part named" in error_text(client.call(publish(digest)))
    assert waiter.read_line() == "pass holder_failed"


def test_frame_that_is_cut_short_stores_nothing(client):
    client.socket.sendall(wire.frame(publish(KEY, part("executable", 99_000)), bytes(99_000))[:-1])
    client.socket.close()


def test_mangled_requests_do_not_stop_the_daemon(daemon):
    dice = random.Random(3)
    requests = [
        {wire.FETCH: {1: {1: KEY, 2: "name", 3: FIELDS}, 4: "token"}},
        {wire.ATTACH: {1: [part("a", 4)]}},
        {wire.PUBLISH: {1: {1: KEY, 3: FIELDS}, 2: part("other", 4)}},
        {wire.REJECT: {1: KEY, 2: bytes(16), 3: "why"}},
        {wire.COMPARED: {1: 2, 2: {1: KEY, 2: "name"}, 3: bytes(16), 4: KEY, 5: "why"}},
        {wire.READ: {1: KEY, 3: "name", 4: 7}},
        {wire.LIST: {1: KEY, 2: 5}},
    ]
    for _ in range(600):
        packed = bytearray(wire.encode(dice.choice(requests)))
        for _ in range(dice.randint(1, 3)):
            packed[dice.randrange(1, len(packed))] = dice.randrange(256)
        with Wire(daemon.socket) as client:
            client.socket.sendall(wire.HEADER.pack(len(packed), 0, 4) + packed + b"code")
            assert client.reply()[0] not in (wire.HIT, wire.PUBLISHED)
