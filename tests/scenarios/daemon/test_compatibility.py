"""What each released format stored, said and exported still works. Never edit those fixtures."""

import json
import lzma

import pytest

import wire
from compatibility import ENTRIES, NAMESPACE, SETTINGS, describe_store
from harness import ROOT
from wire import Wire

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("format-*"))
# Reply kind: its fields that differ from run to run, or are meant to grow.
VOLATILE = {
    wire.WELCOME: {2},
    wire.PUBLISHED: {2},
    wire.ATTACHMENTS: {1},
    # Counts, and times.
    wire.COUNTERS: {1, 5, 6, 7},
    # The same, the version, and sizes on this machine.
    wire.STATISTICS: {1, 2, 3, 9, 10, 11, 12},
    # The size of an entry that the conversation publishes, which holds a pid.
    wire.VERIFIED: {2},
}

pytestmark = pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)


@pytest.fixture
def daemon(host, fixture):
    store = host.folder / "daemon.store"
    store.mkdir()
    (store / fixture.name).touch()
    (store / "data.mdb").write_bytes(lzma.decompress((fixture / "data.mdb.xz").read_bytes()))
    host.env["ONCECACHE_NAMESPACE"] = NAMESPACE
    return host.start_daemon(*SETTINGS)


def within(old, new):
    """Whether `new` says all that `old` did. It may say more."""
    if isinstance(old, dict):
        return all(name in new and within(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    if isinstance(old, bytes) and old != new:
        return within(wire.decode(old), wire.decode(new))
    return old == new


def test_store_opens_whole(host, daemon, fixture):
    recorded = json.loads((fixture / "entries.json").read_text())
    assert len(recorded) == 5
    assert within(recorded, describe_store(daemon))
    for key, (executable, attachments) in ENTRIES.items():
        for name, content in {"executable": executable, **attachments}.items():
            daemon.cli("get", key, "--part", name, "-o", "out")
            assert (host.folder / "out").read_bytes() == content
    assert "0 faults" in host.cli("verify", env={"ONCECACHE_NAMESPACE": None}).stdout
    assert "checked 5 entries" in daemon.cli("verify").stdout
    daemon.cli("put", "04" * 32, "out")


def test_recorded_clients_get_the_same_answers(daemon, fixture):
    conversations = json.loads((fixture / "conversations.json").read_text())
    assert sum(map(len, conversations)) > 30
    for conversation in conversations:
        with Wire(daemon.socket, greet=False) as client:
            for turn in conversation:
                recorded = bytes.fromhex(turn["reply"])
                end = wire.HEADER.size + wire.HEADER.unpack_from(recorded)[0]
                [(kind, body)] = wire.decode(recorded[wire.HEADER.size : end]).items()
                fields = {
                    n: v for n, v in wire.decode(body).items() if n not in VOLATILE.get(kind, ())
                }
                client.socket.sendall(bytes.fromhex(turn["request"]))
                reply = client.reply()
                assert within([kind, fields], list(reply)), (kind, fields, reply)
                assert client.payload == recorded[end:]


def test_library_still_exports_every_symbol(host, plain_build, fixture):
    exported = host.run("nm", "-D", "--defined-only", plain_build.library).stdout.split()
    recorded = (fixture / "symbols.txt").read_text().split()
    assert len(recorded) > 50
    assert set(recorded) <= set(exported)
