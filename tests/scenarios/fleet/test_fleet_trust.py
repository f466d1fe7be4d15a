"""Entries are code, so a daemon uses only data that a host of the fleet has signed."""

import json
import pwd
import signal
import subprocess
from pathlib import Path

import pytest

import wire
from engines import on_redis_and_s3
from fleets import (
    OTHER_SECRET,
    SECRET,
    SHORT_TIMEOUT,
    Fleet,
    holder_on,
    publish_on,
    settle,
    wait_for_fleet,
    worker_on,
)
from harness import ROOT, wait_until
from servers_redis import Redis
from tools import needs, root_only
from wire import Wire


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    "what", ["mac", "record", "junk", "other key", "other namespace", "part", "swapped part"]
)
@on_redis_and_s3
def test_what_is_forged_moved_or_damaged_is_a_counted_miss_and_is_repaired(fleet, what):
    a, b, engine = fleet.join("namespace.team.publish=*"), fleet.join(), fleet.engine
    key, other = publish_on(a, "code"), publish_on(a, "evil", "other")
    publish_on(a, "evil", ONCECACHE_NAMESPACE="team")
    signed = engine.get_cell(fleet.slot(key))
    [blob], [other_blob] = (
        [b for b in engine.blobs() if f"{fleet.space}/blobs/{k}" in b] for k in (key, other)
    )
    if "part" in what:
        engine.set(
            blob, engine.get(other_blob) if "swapped" in what else flip(engine.get(blob), -2)
        )
    else:
        forged = {
            "mac": flip(signed, 0),
            "record": flip(signed, len(signed) - 20),
            "junk": b"x",
            "other key": engine.get_cell(fleet.slot(other)),
            "other namespace": engine.get_cell(f"v1/shared.team/keys/{key}"),
        }
        engine.set_cell(fleet.slot(key), forged[what])

    publish_on(b, "again")
    b.expect(fleet_refused=1, fleet_hits=0, misses=1)
    assert b.json("explain")[0]["fleet"] == "refused"
    assert worker_on(fleet.join()).ask("fetch") == "hit again 5"


@pytest.mark.threads
def test_large_entry_with_one_flipped_byte_is_a_miss(fleet):
    a, b, engine = fleet.join(), fleet.join(), fleet.engine
    with Wire(a.socket) as client:
        client.put(wire.key_of(1), wire.content_of(1, 6 << 20))
    settle(a)
    engine.set(engine.blobs()[1], flip(engine.get(engine.blobs()[1]), 1000))
    with Wire(b.socket) as client:
        assert client.get(wire.key_of(1)) is None
    b.wait_for_log("fails its digest")


def test_secret_is_rotated_without_a_restart(fleet):
    a = fleet.join()
    for name in ("one", "two"):
        publish_on(a, "old", name)
    assert worker_on(fleet.join(secrets=[OTHER_SECRET]), "one").ask("lookup") == "miss"
    both = fleet.join(secrets=[f"\ufeff# new\r\n {OTHER_SECRET} \r\n\r\n{SECRET}"])
    assert worker_on(both, "two").ask("lookup") == "hit old 3"
    publish_on(both, "new", "three")
    assert worker_on(a, "three").ask("lookup") == "miss"

    a.secret.write_text("short")
    a.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "keeping the old settings" in a.log.read_text(), "it refuses that")
    a.secret.write_text(f"{SECRET}\n{OTHER_SECRET}")
    a.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in a.log.read_text(), "it has reloaded")
    assert worker_on(a, "three").ask("lookup") == "hit new 3"
    assert "restart" not in a.log.read_text()


def test_rotation_raises_no_alarm_until_a_host_is_left_behind(fleet):
    hosts = [fleet.join() for _ in range(2)]
    for lines in (SECRET, OTHER_SECRET), (OTHER_SECRET, SECRET), (OTHER_SECRET,):
        for daemon in hosts:
            daemon.secret.write_text("\n".join(lines))
            daemon.restart()
            wait_for_fleet(daemon, joined=True)
            assert not daemon.stats()["fleet"]["secret_differs"]
    behind = fleet.join()
    assert behind.stats()["fleet"]["secret_differs"]
    behind.secret.write_text(OTHER_SECRET)
    behind.process.send_signal(signal.SIGHUP)
    wait_for_fleet(behind, secret_differs=False)


def test_secret_that_was_replaced_everywhere_is_reported_for_a_day(fleet):
    fleet.join().stop()
    mark = fleet.engine.get_cell("v1/secret-mark")
    for hours, differs in (23, True), (25, False):
        written_ms = int.from_bytes(mark[32:], "big") - hours * 3600_000
        fleet.engine.set_cell("v1/secret-mark", mark[:32] + written_ms.to_bytes(8, "big"))
        assert fleet.join(secrets=[OTHER_SECRET]).stats()["fleet"]["secret_differs"] is differs
    assert fleet.join().stats()["fleet"]["secret_differs"]


@root_only
@pytest.mark.parametrize("match", ["name", "uid", "never"])
def test_private_namespace_is_shared_with_the_same_user_only(host, fleet, match):
    named, other, nameless = pwd.getpwnam("daemon").pw_uid, pwd.getpwnam("bin").pw_uid, 12001
    a, b = (fleet.join(f"fleet.match_users={match}") for _ in range(2))

    def ask(daemon, uid, line):
        return host.worker(env=daemon.env, user=uid, group=uid).ask(line)

    for uid in (named, nameless):
        assert ask(a, uid, f"put by{uid}") == "ok"
    settle(a)
    assert [ask(b, uid, "lookup").split()[0] for uid in (named, nameless, other)] == {
        "name": ["hit", "miss", "miss"],
        "uid": ["hit", "hit", "miss"],
        "never": ["miss"] * 3,
    }[match]


@root_only
def test_user_is_known_by_name_where_uids_differ(host, fleet):
    a = fleet.join()
    users = Path("/etc/passwd").read_text().replace("daemon:x:1:", "daemon:x:12001:")
    users = host.write("passwd", users + "stranger:x:1:1::/:/bin/false\n")
    b = fleet.join()
    b.stop()
    mount = f'mount --bind {users} /etc/passwd && exec "$@"'
    if subprocess.run(["unshare", "-m", "true"], check=False).returncode != 0:
        pytest.skip("this user may not mount")
    b.start(before=["unshare", "-m", "sh", "-c", mount, "sh"])

    assert host.worker(env=a.env, user=1, group=1).ask("put code") == "ok"
    settle(a)
    assert host.worker(env=b.env, user=1, group=1).ask("lookup") == "miss"
    assert host.worker(env=b.env, user=12001, group=1).ask("lookup") == "hit code 4"


def scope_of(daemon):
    with Wire(daemon.socket, greet=False) as client:
        return client.call({wire.HELLO: {1: 1, 2: 1}})[1][2]


def test_daemons_of_one_fleet_count_as_one_while_they_share_leases(host, fleet):
    a, b = fleet.join(), fleet.join(wait=False)
    wait_until(lambda: "joined the fleet" in b.log.read_text(), "it has joined")
    assert scope_of(a) == scope_of(b)
    apart = [
        fleet.join(secrets=[OTHER_SECRET]),
        fleet.join("fleet.read_only=yes"),
        fleet.join("fleet.match_users=never"),
        Fleet(host, Redis(host).start()).join(),
    ]
    assert len({scope_of(daemon) for daemon in [a, *apart]}) == 5
    fleet.engine.kill()
    holder_on(b)
    wait_for_fleet(b, up=False)
    assert scope_of(a) != scope_of(b)


def test_secrets_stay_out_of_logs_and_stats(host):
    password = "open-sesame"
    engine = Redis(host, arguments=["--requirepass", password]).start()
    file = host.write("password", "wrong-sesame\n")
    a = Fleet(host, engine).join(
        SHORT_TIMEOUT, f"fleet.password_file={file}", "log.level=debug", wait=False
    )
    wait_for_fleet(a, up=False)
    shown = a.cli("stats").stdout
    file.write_text(password)
    wait_for_fleet(a, up=True)
    publish_on(a, "code")
    shown += (
        a.log.read_text() + a.cli("stats", "--json").stdout + a.cli("stats", "--prometheus").stdout
    )
    shown += host.run(*a.process.args, "--check-config").stdout
    assert "sesame" not in shown
    assert SECRET[:16] not in shown


@pytest.mark.parametrize(
    ("settings", "secret", "words"),
    [
        ("fleet.url=redis://:sesame@127.0.0.1", SECRET, "use fleet.password_file"),
        ("fleet.url=memcached://127.0.0.1", SECRET, "redis://"),
        ("fleet.url=redis://127.0.0.1 fleet.secret_file=", SECRET, "needs fleet.secret_file"),
        ("fleet.url=redis://127.0.0.1 fleet.secret_file=none", SECRET, "No such file"),
        ("fleet.url=redis://127.0.0.1", "sesame", "at least 32 characters"),
        ("fleet.url=redis://127.0.0.1", "", "no secret in it"),
        ("fleet.url=redis://127.0.0.1", f"{SECRET}\n" * 3, "at most 2"),
        ("fleet.url=redis://127.0.0.1", "a\0" * 40, "not a short file of text"),
        ("fleet.read_only=maybe", SECRET, "not yes or no"),
        ("fleet.match_users=all", SECRET, "not name, uid or never"),
    ],
)
def test_bad_settings_name_their_cause_and_no_secret(host, settings, secret, words):
    host.write("secret", secret).chmod(0o600)
    flags = [f"--set={word}" for word in ["fleet.secret_file=secret", *settings.split()]]
    said = host.run(host.build.daemon, *flags, "--check-config", status=2).stderr
    assert words in said
    assert "sesame" not in said


@needs("strace")
def test_without_a_url_it_opens_no_network_socket(host, plain_build):
    host.build = plain_build
    trace = ["strace", "-D", "-f", "-qq", "-e", "trace=socket", "-o", "sockets"]
    daemon = host.start_daemon(before=trace)
    holder_on(daemon).ask("publish code")
    daemon.cli("show", "abcdef", status=1)
    daemon.stop()
    assert {
        line.split("(")[1].split(",")[0]
        for line in (host.folder / "sockets").read_text().splitlines()
        if "socket(" in line
    } == {"AF_UNIX"}


@needs("systemd-analyze")
def test_drop_in_opens_the_network_and_nothing_else(host):
    unit = host.write(
        "oncecached.service", (ROOT / "systemd/system/oncecached.service").read_text()
    )

    def exposed():
        table = host.run(
            "systemd-analyze", "security", "--offline=true", "--json=short", unit
        ).stdout
        return {row["name"] for row in json.loads(table) if row["set"] is False}

    before = exposed()
    (host.folder / "oncecached.service.d").mkdir()
    host.write("oncecached.service.d/fleet.conf", (ROOT / "systemd/fleet.conf").read_text())
    assert exposed() - before == {
        "PrivateNetwork=",
        "IPAddressDeny=",
        "RestrictAddressFamilies=~AF_(INET|INET6)",
        "RestrictAddressFamilies=~AF_NETLINK",
    }
