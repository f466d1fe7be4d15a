"""A client written from docs/protocol.md, which can also send invalid requests."""

import fcntl
import hashlib
import itertools
import os
import socket
import struct

# Seconds. Only a hung test waits this long. An emulated processor (guest.py) is many times slower.
PATIENCE = 900 if "TEST_GUEST" in os.environ else 180

HELLO, FETCH, ATTACH, PUBLISH, RENEW, RESUME, RELEASE, REJECT, READ, LIST, STATS = range(1, 12)
ERROR, WELCOME, HEARTBEAT, HIT, MISS, LEASE, PASS, PUBLISHED, DONE = range(1, 10)
REMOVE, PIN, VERIFY, AUDIT, COMPACT, SURVEY = range(16, 22)
REPORT, LEASES, REVOKE, MISSES, WATCH, COLLECT, PULL, LOOKUPS, BEGIN, FORESEE = range(22, 32)
UNCACHED, LOADED = range(12, 14)
COMPARED, PEEKS, SHARED = range(32, 35)
TIMING, UNCACHED_PROGRAM, ACTIVITY = range(37, 40)
ATTACHMENTS, LISTING, COUNTERS, REMOVED, VERIFIED, COMPACTED, OVERVIEW, STATISTICS = range(10, 18)
FINDINGS, FORESEEN = range(22, 24)
# From <linux/fcntl.h>. Pythons that were built on an old system do not have these.
ADD_SEALS, GET_SEALS, SEAL_SHRINK, SEAL_WRITE, ALL_SEALS = 1033, 1034, 2, 8, 15
HEADER = struct.Struct("<IIQ")


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(fields):
    """Protobuf from {number: value}. A dict is a message, and a list repeats."""
    out = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                out += varint(number << 3) + varint(value)
                continue
            data = encode(value) if isinstance(value, dict) else value
            data = data.encode() if isinstance(data, str) else data
            out += varint(number << 3 | 2) + varint(len(data)) + data
    return out


def read_fields(data):
    """Yields (number, value) for one level of protobuf. A value is an int or bytes."""
    stream = iter(data)

    def number_from(byte):
        return byte if byte < 128 else byte & 127 | number_from(next(stream)) << 7

    for byte in stream:
        tag, value = number_from(byte), number_from(next(stream))
        yield tag >> 3, bytes(itertools.islice(stream, value)) if tag & 7 else value


def decode(data):
    """One level of protobuf as {number: last value}."""
    return dict(read_fields(data))


def decode_repeated(data, number):
    """Each message of the repeated field `number`, decoded."""
    return [decode(value) for field, value in read_fields(data) if field == number]


def decode_counters(data, number=1):
    """The repeated Counter field `number` of a Counters message, as {name: value}."""
    return {counter[1].decode(): counter.get(2, 0) for counter in decode_repeated(data, number)}


def decode_fleet_state(data):
    fields = decode(data)
    flags = {"up": 2, "joined": 3, "leases": 6, "read_only": 7, "secret_differs": 11}
    counts = {"outages": 8, "requests": 9, "owing": 10}
    return {
        "url": fields[1].decode(),
        "write_refusal": fields.get(13, b"").decode() or None,
        "failure": fields.get(12, b"").decode() or None,
        "cause": None if 2 in fields else fields.get(4, b"").decode(),
        **{name: number in fields for name, number in flags.items()},
        **{name: fields.get(number, 0) for name, number in counts.items()},
    }


def frame(message, payload=b""):
    packed = encode(message)
    return HEADER.pack(len(packed), 0, len(payload)) + packed + payload


def memfd(size, seals=ALL_SEALS, content=b""):
    descriptor = os.memfd_create("test", os.MFD_ALLOW_SEALING)
    os.write(descriptor, content)
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, ADD_SEALS, seals)
    return descriptor


def part(name, size, offset=0):
    return {1: name, 2: offset, 3: size}


def publish(digest, *parts):
    return {PUBLISH: {1: {1: digest}, 2: list(parts)}}


def lookup(digest):
    return {FETCH: {1: {1: digest}, 2: 1}}


def key_of(number):
    return hashlib.sha256(str(number).encode()).digest()


def content_of(number, size):
    """Bytes that do not compress, and that only this number gives."""
    return hashlib.shake_128(str(number).encode()).digest(size)


class RefusedError(Exception):
    pass


class Wire:
    def __init__(self, path, greet=True, namespace="", job=""):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))
        self.body, self.payload, self.flags, self.descriptors = b"", b"", 0, []
        if greet:
            assert self.call({HELLO: {1: 1, 2: 1, 3: job, 4: namespace}})[0] == WELCOME

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def read(self, size):
        data = b""
        while len(data) < size:
            piece, descriptors, _, _ = socket.recv_fds(self.socket, size - len(data), 1)
            if not piece:
                raise ConnectionResetError("the daemon hung up")
            data += piece
            self.descriptors += descriptors
        return data

    def reply(self):
        """The next reply, as (kind, fields). Sets `payload`, and `body` to the raw fields."""
        while True:
            message_size, self.flags, size = HEADER.unpack(self.read(HEADER.size))
            [(kind, self.body)] = decode(self.read(message_size)).items()
            if self.flags:
                with open(self.descriptors.pop(), "rb") as memory:
                    self.payload = os.pread(memory.fileno(), size, 0)
            else:
                self.payload = self.read(size)
            if kind != HEARTBEAT:
                return kind, decode(self.body)

    def put(self, digest, content, compile_ms=0, durable=True, attached=b"", replaces=b""):
        """Publishes, and returns whether that won."""
        if attached:
            assert self.call({ATTACH: {1: part("ir", len(attached))}}, attached)[0] == DONE
        message = publish(digest, part("executable", len(content)))
        message[PUBLISH] |= {3: int(compile_ms * 1e6), 4: int(durable)}
        if replaces:
            message[PUBLISH][5] = replaces
        kind, fields = self.call(message, content)
        if kind == ERROR:
            raise RefusedError(fields[2].decode())
        return 1 in fields

    def get(self, digest):
        """The executable, or None."""
        kind, fields = self.call(lookup(digest))
        if kind == ERROR:
            raise RefusedError(fields[2].decode())
        return self.payload if kind == HIT else None

    def stats(self):
        """This namespace's counters, reasons and `fleet`, named as in `stats --json`."""
        reply = self.call({REPORT: {}})
        assert reply[0] == STATISTICS, reply
        counters, fleet = reply[1][1], reply[1].get(13)
        return {
            **decode_counters(counters),
            "uncached": decode_counters(counters, 2),
            "unverified": decode_counters(counters, 10),
            "fleet": fleet and decode_fleet_state(fleet),
        }

    def call(self, message, payload=b""):
        self.socket.sendall(frame(message, payload))
        return self.reply()

    def send_with_descriptors(self, message, size, descriptors):
        packed = encode(message)
        socket.send_fds(self.socket, [HEADER.pack(len(packed), 1, size) + packed], descriptors)
        for descriptor in descriptors:
            os.close(descriptor)

    def is_closed(self):
        try:
            return self.socket.recv(1) == b""
        except ConnectionResetError:
            return True


def error_text(reply):
    kind, fields = reply
    assert kind == ERROR, reply
    return fields[2].decode()
