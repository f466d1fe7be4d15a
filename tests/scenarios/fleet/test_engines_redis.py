"""What only Redis and Valkey have: URLs, passwords, ACLs, TLS, their refusals, and broken ones."""

import os

import pytest

from engine_driver import MIB, connect_fixture, failed, make_certificate  # noqa: F401
from engines import on_engines
from harness import wait_until
from redis_stand_ins import Relay, greet, scripted
from servers import reserve_port
from servers_redis import READER_ACL, WRITER_ACL, Redis, RedisError, Valkey, encode

PASSWORD = "hunter2 %s/@"


on_both = on_engines(Redis, Valkey)
# For a test that starts the server itself, with arguments.
on_both_classes = on_engines(Redis, Valkey, argument="server_class")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("redis://:hunter2@localhost", "fleet.password_file"),
        ("redis://me:hunter2/x@y#@localhost/0", "fleet.password_file"),
        ("redis://hunter2@localhost", "fleet.password_file"),
        ("redis://localhost?password=hunter2", "fleet.password_file"),
        ("redis://localhost?db=1", "no options"),
        ("redis://::1", "brackets"),
        ("redis://[::1", "brackets"),
        ("redis://localhost:65536", "port"),
        ("redis://localhost/zero", "database"),
        ("redis://", "no valid name"),
        ("localhost:6379", "redis://"),
        ("redis://a,,b", "no valid name"),
        ("redis://a:1,b:0", "port"),
        ("redis://" + "a," * 16 + "b", "more than 16"),
        ("redis+sentinel://a:1,b:2", "name that the Sentinels monitor"),
        ("redis+sentinel://a/name/zero", "database"),
        ("redis+sentinel://:hunter2@a:1,b:2/name", "fleet.password_file"),
        ("valkeys+sentinel://hunter2@a:1,b:2/name", "fleet.password_file"),
    ],
)
def test_a_bad_url_is_explained_and_not_echoed(connect, url, words):
    assert "hunter2" not in failed(connect(f"fleet.url={url}").opened, "invalid", words)


@on_both
def test_databases_are_apart_and_keys_expire(connect, engine):
    third = connect(f"fleet.url=valkey://localhost:{engine.port}/3/")
    assert third.write("third") == "ok"
    driver = connect(*engine.settings, "fleet.max_age=2h")
    driver.write()
    driver.put("a", b"x")
    assert engine.names() == ["oncecache:blob/a:0", "oncecache:cell/a"]
    assert all(3600 < engine.command("TTL", name) <= 7200 for name in engine.names())
    failed(connect(f"fleet.url=redis://{engine.authority}/99").try_read(), "invalid", "database")


def test_ipv6(connect, host):
    try:
        engine = Redis(host, "::1")
    except OSError:
        pytest.skip("this host has no IPv6 loopback")
    assert connect(*engine.start().settings).write() == "ok"


@on_both
def test_foreign_values_can_be_replaced(connect, engine):
    driver = connect(*engine.settings)
    engine.set("oncecache:cell/short", b"\0x")
    engine.set("oncecache:cell/long", b"\xff" * 100)
    engine.command("LPUSH", "oncecache:cell/list", "x")
    engine.command("LPUSH", "oncecache:blob/list:0", "x")
    for name in ("short", "long", "list"):
        cell = driver.read(name)
        assert cell.data is None
        assert driver.write(name, expected="") == "conflict"
        assert driver.write(name, b"mended", cell.version) == "ok"
    assert driver.get("list", 1) == "miss"


@on_both
def test_a_password_is_read_at_each_connect(connect, host, engine):
    file = host.folder / "password"
    driver = connect(*engine.settings, f"fleet.password_file={file}")
    failed(driver.try_read(), "denied", str(file), "No such file")
    file.write_text("hunter2, the wrong one")
    failed(driver.try_read(), "denied", "has no password")
    engine.command("CONFIG", "SET", "requirepass", PASSWORD)
    assert "hunter2" not in failed(driver.try_read(), "denied", "refuses the password")
    file.write_bytes(f"{PASSWORD}\r\n".encode())
    assert driver.write() == "ok"
    failed(connect(*engine.settings).try_read(), "denied", "wants a password")


@on_both_classes
def test_a_server_that_quotes_the_password_is_not_quoted(connect, host, server_class):
    engine = server_class(host, arguments=["--rename-command", "AUTH", ""]).start()
    driver = connect(*engine.settings, f"fleet.password_file={host.write('password', PASSWORD)}")
    assert "hunter2" not in failed(driver.try_read(), "denied")


@on_both
def test_the_least_acls_suffice(connect, host, engine):
    def user(name, rules):
        engine.command("ACL", "SETUSER", name, "on", f">{PASSWORD}", *rules.split())
        url = f"fleet.url=redis://{name}@{engine.authority}/1"
        return connect(url, f"fleet.password_file={host.write('password', PASSWORD)}")

    writer, reader = user("writer", WRITER_ACL), user("reader", READER_ACL)
    listener = user("listener", READER_ACL)
    listener.process.send("listen")
    wait_until(lambda: engine.listeners(1), "it listens")
    assert writer.write(announce=True) == writer.put("a", b"x") == "ok"
    assert listener.answer() == "changed a"
    assert reader.read().data == b"x" and reader.has_blob("a", b"x") and reader.find("") == {"a"}
    failed(reader.write(), "denied", "ACL")
    failed(user("scripter", f"{READER_ACL} +eval").write(), "denied", "ACL")
    assert user("mute", f"{WRITER_ACL} resetchannels").write(announce=True) == "ok"
    assert writer.ask("remove a 1") == "ok"


@on_both
def test_a_full_server_keeps_no_half_blob(connect, engine):
    driver = connect(*engine.settings)
    engine.command("CONFIG", "SET", "maxmemory", 8 * MIB)
    failed(driver.put("a", bytes(16 * MIB)), "limit", "maxmemory")
    assert engine.names() == []
    engine.command("CONFIG", "SET", "maxmemory", 1)
    failed(driver.write(), "limit", "maxmemory")
    assert driver.read() is None


@on_both
def test_a_replica_serves_only_a_read_only_host(connect, host, engine):
    driver = connect(*engine.settings)
    driver.write()
    engine.command("REPLICAOF", "127.0.0.1", reserve_port(host))
    failed(driver.write(), "denied", "is a replica")
    # Not even one that takes writes, which no other host would see.
    engine.command("CONFIG", "SET", "replica-read-only", "no")
    for line in (driver.try_read(), driver.write(expected=""), driver.put("a", b"x")):
        failed(line, "denied", "is a replica", "fleet.url")
    assert connect(*engine.settings, "fleet.read_only=yes").read().data == b"x"


@on_both_classes
def test_a_server_without_hello_works(connect, host, server_class):
    engine = server_class(host, arguments=["--rename-command", "HELLO", ""]).start()
    driver = connect(*engine.settings)
    assert driver.write() == "ok"
    engine.command("REPLICAOF", "127.0.0.1", reserve_port(host))
    failed(driver.write(), "denied", "is a replica")


@on_both
def test_an_address_that_moves_to_a_new_primary_is_followed(connect, host, engine):
    promoted, data = type(engine)(host).start(), os.urandom(2 * MIB)
    with Relay(engine) as relay:
        writer, uploader = connect(*relay.settings), connect(*relay.settings)
        assert writer.write("early") == uploader.write("early") == "ok"
        relay.target = promoted
        engine.command("REPLICAOF", "127.0.0.1", promoted.port)
        assert writer.write("late") == uploader.put("a", data) == "ok"
    assert promoted.cells() == ["late"] and connect(*promoted.settings).has_blob("a", data)


def test_a_list_of_servers_that_are_no_cluster_is_refused(connect, host, engine):
    other = Redis(host).start()
    driver = connect(f"fleet.url=redis://{engine.authority},{other.authority}")
    failed(driver.write(), "invalid", engine.authority, "not part of a cluster")
    assert engine.names() == other.names() == []


def test_a_stalled_connection_is_replaced(connect, engine):
    data = os.urandom(12 * MIB)
    with Relay(engine) as relay:
        driver = connect(*relay.settings, "fleet.timeout=4s")
        assert driver.write() == "ok"
        relay.stall()
        assert driver.write("b", expected="") == "ok"
        assert driver.put("a", data) == "ok"
        relay.stall(after=3 * MIB)
        assert driver.has_blob("a", data)
        assert relay.connections == 3


def test_an_upload_starts_again_if_the_server_may_have_lost_its_start(connect, host, engine):
    successor, data = Redis(host).start(), os.urandom(12 * MIB)
    with Relay(engine) as relay:
        driver = connect(*relay.settings)
        assert driver.write() == "ok"
        relay.target = successor
        relay.stall(after=8 * MIB)
        driver.start_put("a", data)
        wait_until(lambda: len(engine.blobs()) > engine.pieces_in_flight, "some chunks are there")
        relay.hang_up()
        assert driver.answer() == "ok"
    assert connect(*successor.settings).has_blob("a", data)


@on_both
def test_tls_checks_the_authority_and_the_name(connect, host, engine):
    certificate, key = make_certificate(host.folder / "ours", "IP:127.0.0.1")
    stranger, _ = make_certificate(host.folder / "theirs", "IP:127.0.0.1")
    port = reserve_port(host)
    files = ["tls-cert-file", certificate, "tls-key-file", key, "tls-auth-clients", "no"]
    try:
        engine.command("CONFIG", "SET", *files, "tls-port", port)
    except RedisError as error:
        pytest.skip(f"needs a {engine.program} with TLS: {error}")

    url, trust = f"fleet.url=rediss://127.0.0.1:{port}", f"fleet.ca_file={certificate}"
    driver, data = connect(url, trust), os.urandom(9 * MIB)
    assert driver.put("a", data) == "ok"
    engine.command("CLIENT", "KILL", "TYPE", "normal")
    assert driver.has_blob("a", data)
    for settings in (
        [url],
        [url, f"fleet.ca_file={stranger}"],
        [f"fleet.url=rediss://localhost:{port}", trust],
    ):
        failed(connect(*settings).try_read(), "denied", "cannot trust")
    failed(connect(url, "fleet.ca_file=/no/such/file").try_read(), "invalid", "fleet.ca_file")
    failed(connect(*engine.settings, trust).opened, "invalid", "rediss://")


@on_both
@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
def test_a_client_certificate(connect, host, engine, protocol):
    certificate, key = make_certificate(host.folder / "server", "IP:127.0.0.1")
    ours, theirs = (make_certificate(host.folder / name, "DNS:host") for name in ("ours", "theirs"))
    port = reserve_port(host)
    files = ["tls-cert-file", certificate, "tls-key-file", key, "tls-ca-cert-file", ours[0]]
    engine.command("CONFIG", "SET", *files, "tls-protocols", protocol, "tls-port", port)

    def offering(*files):
        offer = [
            f"fleet.{name}_file={file}" for name, file in zip(("cert", "key"), files, strict=False)
        ]
        return connect(
            f"fleet.url=rediss://127.0.0.1:{port}", f"fleet.ca_file={certificate}", *offer
        )

    driver, data = offering(*ours), os.urandom(2 * MIB)
    assert driver.put("a", data) == "ok" and driver.has_blob("a", data)
    without, stranger = offering(), offering(*theirs)
    # The server's alert races with our first write.
    for _ in range(30):
        failed(without.try_read(), "denied", "demands a client certificate", "fleet.cert_file")
        failed(stranger.try_read(), "denied", "refuses this host's certificate")
    failed(connect(f"fleet.url=redis://127.0.0.1:{port}").try_read(), "unavailable", "rediss")


@pytest.mark.parametrize(
    ("reply", "endless", "status", "words"),
    [
        (b"-LOADING Redis is loading\r\n" * 2, b"", "unavailable", "loading"),
        (encode(("1", "2")) + b"-MOVED 1 no/host:1\r\n", b"", "unavailable", "redirects"),
        (b"HTTP/1.1 400 Bad Request\r\n", b"", "protocol", "like Redis"),
        (b"*2\r\n:1\r\n*0\r\n$-1\r\n", b"", "protocol", "invalid reply"),
        (b"*2000000000\r\n", b"", "protocol", "too many parts"),
        (b"", b"*1\r\n", "protocol", "too many parts"),
        (b"$9000000000\r\n", b"x", "protocol", "too long"),
        (b"+", b"x", "protocol", "too long"),
        (b"$5\r\nab", b"", "unavailable", "closed"),
    ],
)
def test_a_broken_server_is_an_error(connect, reply, endless, status, words):
    def script(connection):
        greet(connection)
        connection.recv(MIB)
        connection.sendall(reply)
        while endless:
            connection.sendall(endless * 65536)

    with scripted(script, script) as setting:
        failed(connect(setting).try_read(), status, words)


@on_both
def test_a_write_whose_answer_is_lost_still_wins(connect, engine):
    def relay(*passed):
        def script(connection):
            greet(connection)
            with connection.makefile("rb") as commands:
                for passes in passed:
                    outcome = engine.command(*Redis.read_reply(commands))
                    if passes:
                        connection.sendall(b":%d\r\n" % outcome)

        return script

    with scripted(relay(True, False), relay(True)) as setting:
        driver = connect(setting)
        assert driver.write("first") == "ok"
        assert driver.write(expected="") == "ok"
        assert driver.requests() == len(["HELLO", "first", "lost", "HELLO", "again"])
