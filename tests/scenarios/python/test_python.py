"""The Python binding: keys, entries, publishing, and bad input."""

import json
import sys

import pytest

from harness import ROOT
from python_children import Binding, our_lines


@pytest.fixture
def python(host):
    return Binding(host)


def test_keys_match_the_vectors(python):
    def worker(path):
        import json
        from pathlib import Path

        from oncecache import Key

        for vector in json.loads(Path(path).read_bytes()):
            print(Key(vector["fields"]).hex)

    path = ROOT / "tests" / "key_vectors.json"
    expected = [vector["key"] for vector in json.loads(path.read_bytes())]
    assert expected
    assert python.run(worker, str(path)).stdout.split() == expected


def test_every_form_of_a_field_hashes_as_the_cli_does(host, python):
    def worker():
        from pathlib import Path

        from oncecache import Key

        unit = "a\0\N{SNOWMAN}".encode()
        strided = memoryview(bytes(byte for pair in zip(unit, unit, strict=True) for byte in pair))
        pieces = iter([unit[:2], b"", bytearray(unit[2:])])
        for form in unit, unit.decode(), bytearray(unit), strided[::2], Path("unit"), pieces:
            print(Key({"target": "t", "unit": form, "compiler": "c", "empty": iter([])}).hex)

    (host.folder / "unit").write_text("a\0\N{SNOWMAN}", encoding="utf-8")
    key = host.cli("key", "--unit", "unit", "--compiler", "c", "--target", "t", "--field", "empty=")
    assert python.run(worker).stdout.split() == key.stdout.split() * 6


def test_what_is_dumped_or_kept_is_in_the_key_and_where_is_not(python):
    def worker():
        import os

        from oncecache import Dump, Key

        def key(dump=None, **options):
            fields = {"unit": "u", "compiler": "c", "target": "t"}
            return Key(fields, dumps={"ir": dump} if dump else None, **options)

        assert key(Dump("text", "here")) == key(Dump("text", "there"), name="other")
        assert len({key(), key(Dump("text", "here")), key(Dump("proto", "here"))}) == 3
        assert key(offers_ir=True) == key() == Key.from_hex(key().hex)
        assert not key(offers_ir=True).keeps_ir
        assert key(Dump("text", "here"), offers_ir=True).keeps_ir
        os.environ["ONCECACHE_KEEP_IR"] = "1"
        assert key(offers_ir=True).keeps_ir
        assert key(offers_ir=True) != key()

    python.run(worker)


def test_one_process_compiles_and_the_next_loads(daemon, python):
    def worker():
        from oncecache import Client, Draft, Key

        def compile(lease):
            print("compiling", lease.pass_reason)
            parts, attachments = {"meta/a": b"meta", "empty": b""}, {"ir": b"text"}
            return Draft(bytearray(b"code"), parts, attachments, compile_ns=1234)

        client = Client()
        key = Key({"unit": "u", "compiler": "c", "target": "t"}, name="kernel")
        entry = client.get_or_compile(key, compile)
        assert all(view.readonly for view in entry.parts.values())
        parts = {name: bytes(view) for name, view in entry.parts.items()}
        assert parts == {"executable": b"code", "meta/a": b"meta", "empty": b""}
        assert (entry.executable, entry.compile_ns) == (b"code", 1234)
        assert client.read_attachment(key, "ir") == b"text"
        assert client.read_attachment(key, "other") is None
        print("hit", entry.hit)

    assert python.run(worker).stdout == "compiling None\nhit False\n"
    assert python.run(worker).stdout == "hit True\n"
    assert [entry["name"] for entry in daemon.json("ls")] == ["kernel"]


@pytest.mark.parametrize("size", [100, 8 << 20])
def test_a_view_outlives_its_entry_and_its_client(daemon, python, size):
    def worker(size):
        import gc
        import os
        from pathlib import Path

        from oncecache import Client, Key

        def mappings():
            return Path("/proc/self/maps").read_text().count("memfd:")

        key, data = Key.from_hex("ab" * 32), os.urandom(size)
        Client().publish(key, data)
        before = mappings()
        tail = Client().lookup(key).executable[10:].cast("H")
        gc.collect()
        assert tail.tobytes() == data[10:]
        # A large hit is mapped, not copied, and is let go with its last view.
        assert mappings() - before == (size > 100)
        try:
            tail[0] = 0
        except TypeError:
            print("read-only")
        del tail
        assert mappings() == before

    assert python.run(worker, size).stdout == "read-only\n"


def test_the_first_publish_wins_until_replaced_or_rejected(daemon, python):
    def worker():
        from oncecache import Client, Draft, Dump, Key, Published

        client, key = Client(), Key.from_hex("01" * 32)
        assert client.lookup(key) is None
        assert client.publish(key, Draft(b"first", durable=True)) is Published.WON
        assert client.publish(key, b"second") is Published.LOST
        first = client.lookup(key)
        assert first.executable == b"first"
        assert client.publish(key, Draft(b"third", replaces=first.id)) is Published.WON
        assert not client.reject(key, first, "stale")
        assert client.lookup(key).executable == b"third"
        assert client.reject(key, client.lookup(key), "will not load")
        assert client.lookup(key) is None
        dumped = Key({"unit": "u", "compiler": "c", "target": "t"}, dumps={"d": Dump("all", "d")})
        assert client.publish(dumped, b"no dumps") is Published.SKIPPED

    python.run(worker)
    assert daemon.stats()["rejections"] == 1


def test_bad_input_gets_a_clear_error_and_spoils_nothing(daemon, python):
    def worker():
        from pathlib import Path

        from oncecache import Client, Draft, Error, Key

        client, key = Client(), Key.from_hex("02" * 32)
        fields = {"unit": "u", "compiler": "c", "target": "t"}
        ended = client.fetch(key)
        ended.give_up()
        for attempt in (
            lambda: Key.from_hex("not hex"),
            lambda: Key({"unit": "u", "compiler": "c"}),
            lambda: Key(fields | {"bad name": ""}),
            lambda: Key(fields | {"cut\0short": ""}),
            lambda: Key(fields | {"unit": Path("absent")}),
            lambda: client.publish(key, Draft(b"x", {"../up": b"x"})),
            lambda: client.publish(key, Draft(b"x", replaces=b"short")),
            lambda: client.fetch(key, wait=-1),
            lambda: ended.publish(b"x"),
        ):
            try:
                print("accepted", attempt())
            except Error as error:
                print(type(error).__name__, error)
        # A draft that cannot be published still gives the caller what was compiled.
        assert client.get_or_compile(key, lambda lease: Draft(b"x", {"/": b""})).executable == b"x"
        assert not client.get_or_compile(key, lambda lease: b"x").hit

    done = python.run(worker)
    errors, [refused] = done.stdout.splitlines(), our_lines(done.stderr)
    assert "cannot publish" in refused
    words = ["hex", "target", "name", "NUL", "absent", "name", "16 bytes", "-1", "ended"]
    for error, word in zip(errors, words, strict=True):
        assert error.startswith("Error " if word == "absent" else "InvalidError ")
        assert word in error
    assert daemon.stats()["entries"] == 1


def test_values_that_would_collide_are_refused_and_a_miss_looks_like_a_hit(python, daemon):
    def worker():
        from oncecache import Client, Draft, InvalidError, Key

        fields = {"unit": "u", "compiler": "c", "target": "t"}
        for flags in {b"opt": b"1"}, [b"-DA", b"B"]:
            try:
                Key(fields | {"flags": flags})
            except InvalidError as error:
                print(str(error).split(",")[0])
        draft = Draft(memoryview(bytes(24)).cast("f", (2, 3)), attachments={"../up": b"x"})
        for _ in range(2):
            entry = Client().get_or_compile(Key(fields), lambda lease: draft)
            print(entry.hit, entry.executable.shape)

    done = python.run(worker)
    assert done.stdout.splitlines() == [
        "the field 'flags' is a dict",
        "the field 'flags' is a list",
        "False (24,)",
        "True (24,)",
    ]
    assert "leaving out an attachment" in done.stderr


def test_without_a_daemon_it_compiles_and_says_so_once(python):
    def worker():
        from oncecache import Client, Key, UnavailableError

        client = Client()
        for digit in "123":
            entry = client.get_or_compile(
                Key.from_hex(digit * 64), lambda lease: lease.pass_reason.encode()
            )
            print(bytes(entry.executable).decode())
        lines = []
        try:
            Client(log=lines.append).lookup(Key.from_hex("1" * 64))
        except UnavailableError as error:
            print("daemon.socket" in str(error))

    done = python.run(worker)
    assert done.stdout.split() == ["unavailable"] * 3 + ["True"]
    assert done.stderr.splitlines() == our_lines(done.stderr)
    assert len(our_lines(done.stderr)) == 1


def test_clients_of_one_daemon_share_a_scope(host, daemon, python):
    def worker(other):
        from oncecache import Client

        assert Client().scope() == Client().scope() != Client(socket=other).scope()
        Client(socket=other).count_uncached("test.reason")

    other = host.start_daemon(name="other")
    python.run(worker, str(other.socket))
    other.wait_for(uncached={"test.reason": 1})
    assert daemon.stats()["uncached"] == {}


def test_it_needs_only_the_standard_library_and_finds_its_own_build(host, python):
    script = (
        "import sys, oncecache; oncecache.install(); assert 'jax' not in sys.modules;"
        "print(oncecache.library_version()); print(open('/proc/self/maps').read())"
    )
    out = host.run(sys.executable, "-S", "-c", script, env=python.env).stdout
    assert out.split()[0] in host.cli("--version").stdout
    assert str(host.build.library.resolve()) in out
    missing = python.env | {"ONCECACHE_LIBRARY": "/absent.so"}
    failed = host.run(sys.executable, "-c", script, env=missing, status=1)
    assert "cannot load liboncecache: /absent.so" in failed.stderr


def test_namespace_is_chosen_and_its_rights_hold(host, python):
    def worker():
        from oncecache import Client, DeniedError, Key

        key = Key({"unit": "u", "compiler": "c", "target": "t"})
        Client(namespace="open").publish(key, b"shared")
        print(bytes(Client(namespace="open").lookup(key).executable), Client().lookup(key))
        try:
            Client(namespace="closed").publish(key, b"poison")
        except DeniedError as error:
            print(error)

    host.start_daemon("namespace.open.publish=*", "namespace.closed.read=*")
    found, refusal = python.run(worker).stdout.splitlines()
    assert found == "b'shared' None"
    assert refusal.endswith("may not change the namespace 'closed'")
