"""Users on one host: what each can see and do. All with real uids."""

import json
import os
import re
import signal
import subprocess

import pytest

import wire
from disks import KIB, MIB
from harness import as_user, wait_until
from tools import needs, root_only
from wire import Wire, content_of, error_text, key_of

ALICE, BOB, CAROL, DAVE = 12001, 12002, 12003, 12004
READERS, ADMINS = 13001, 13002
TEAM = {"ONCECACHE_NAMESPACE": "team"}
CONFIG = f"""
[admin]
socket = admin/socket
group = {ADMINS}

[namespace team]
publish = {ALICE}
read = @{READERS}
"""

pytestmark = root_only


def who(uid, *groups, **env):
    return {"user": uid, "group": uid, "extra_groups": list(groups), "env": env}


@pytest.fixture
def daemon(host):
    return host.start_daemon(f"--config={host.write('conf', CONFIG)}")


def reload(daemon, config):
    before = daemon.log.read_text().count("reloaded")
    daemon.host.write("conf", config)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.log.read_text().count("reloaded") > before, "it has reloaded")


def test_one_user_can_neither_see_nor_touch_anothers_entries(host, daemon):
    alice, bob = host.worker(**who(ALICE)), host.worker(**who(BOB))
    untouched = host.cli("stats", "--json", **who(BOB)).stdout
    assert [alice.ask("put alice"), alice.ask("fetch")] == ["ok", "hit alice 5"]
    daemon.holder("leased", **who(ALICE))

    assert host.cli("stats", "--json", **who(BOB)).stdout == untouched
    assert host.cli("ls", **who(BOB)).stdout == ""
    assert "checked 0 entries" in host.cli("verify", "--repair", **who(BOB)).stdout
    for command in ("show", "rm", "pin"):
        host.cli(command, alice.key, status=1, **who(BOB))
    host.cli("clear", "--yes", **who(BOB))
    assert host.worker("leased", **who(BOB)).ask("fetch") == "lease"
    # Rejecting twice bars a key, but only his own.
    for _ in range(2):
        assert [bob.ask(step) for step in ("put poison", "lookup", "reject")][-1] == "ok"
    assert alice.ask("fetch") == "hit alice 5"


@pytest.mark.parametrize("name", [f"uid:{ALICE}", "team", "no-such", "../x"])
def test_namespace_that_is_not_yours_looks_like_one_that_does_not_exist(host, daemon, name):
    host.worker(**who(ALICE)).ask("put secret")
    refusal = f"there is no namespace '{name}' that uid {BOB} may read"
    assert refusal in host.cli("ls", "--namespace", name, status=4, **who(BOB)).stderr
    worker = host.worker(**who(BOB, ONCECACHE_NAMESPACE=name))
    assert [worker.ask("fetch"), worker.ask("message")] == ["pass unavailable", refusal]


def test_reader_by_a_supplementary_group_reads_and_nothing_else(host, daemon):
    publisher = host.worker(**who(ALICE, **TEAM))
    reader = host.worker(**who(BOB, 77, READERS, ONCECACHE_NAMESPACE="Team"))
    assert [reader.ask("fetch"), reader.ask("publish mine")] == ["pass read_only", "skipped"]
    assert [publisher.ask("fetch"), publisher.ask("publish shared")] == ["lease", "ok"]
    assert reader.ask("fetch") == "hit shared 6"

    denied = f"uid {BOB} may not change the namespace 'team'"
    for step in ("reject", "replace poison", "put poison"):
        assert reader.ask(step) == f"error {denied}"
    for command in (
        ["rm", reader.key],
        ["pin", reader.key],
        ["clear", "-y"],
        ["verify", "--repair"],
    ):
        assert denied in host.cli(*command, status=4, **who(BOB, READERS, **TEAM)).stderr
    with as_user(BOB, groups=[READERS]):
        client = Wire(daemon.socket, namespace="team")
    with client:
        assert denied in error_text(client.call({wire.RESUME: {1: key_of(0)}}))
    assert publisher.ask("fetch") == "hit shared 6"
    assert host.worker(**who(ALICE)).ask("lookup") == "miss", "her private one is another"


def test_reload_takes_rights_from_clients_that_are_connected(host, daemon):
    publisher = host.worker(**who(ALICE, **TEAM))
    assert publisher.ask("put shared") == "ok"
    reload(daemon, CONFIG.replace(f"publish = {ALICE}", f"publish = {CAROL}"))
    assert publisher.ask("lookup") == f"error uid {ALICE} may not read the namespace 'team'"
    assert host.worker(**who(CAROL, **TEAM)).ask("lookup") == "hit shared 6"


@pytest.mark.parametrize("admin", [who(0), who(DAVE, ADMINS)])
def test_administrator_sees_and_acts_on_every_namespace(host, daemon, admin):
    alice = host.worker(**who(ALICE))
    host.cli("put", alice.key, host.write("in", "private"), **who(ALICE))
    host.cli("put", alice.key, "in", **who(ALICE, **TEAM))
    overview = json.loads(host.cli("namespaces", "--json", **admin).stdout)
    assert [(item["name"], item["entries"]) for item in overview["namespaces"]] == [
        ("team", 1),
        (f"uid:{ALICE}", 1),
    ]
    assert "(shared)" in host.cli("namespaces", **admin).stdout
    assert "checked 2 entries" in host.cli("verify", **admin).stdout
    host.cli("compact", **admin)
    assert "a user's is uid:NUMBER" in host.cli("ls", "--namespace=alice", status=4, **admin).stderr
    host.cli("rm", alice.key, "--namespace", f"uid:{ALICE}", **admin)
    assert alice.ask("lookup") == "miss"


@pytest.mark.parametrize("command", ["namespaces", "compact"])
def test_others_do_not_administer(host, daemon, command):
    assert f"uid {BOB} is not an administrator" in host.cli(command, status=4, **who(BOB)).stderr


def test_without_an_admin_socket_not_even_root_sees_others(host):
    host.start_daemon()
    host.worker(**who(ALICE)).ask("put secret")
    assert "only an administrator" in host.cli("namespaces", status=4).stderr
    assert "only an administrator" in host.cli("compact", status=4, **who(BOB)).stderr
    host.cli("ls", "--namespace", f"uid:{ALICE}", status=4)


@needs("unshare")
@pytest.mark.parametrize("own_users", [False, True])
def test_root_in_a_container_works_and_administers_nobody(host, own_users):
    if subprocess.run(["unshare", "--mount", "--user", "-r", "true"], check=False).returncode != 0:
        pytest.skip("this machine does not allow user and mount namespaces")
    for folder in ("run", "mounted"):
        (host.folder / folder).mkdir()
    daemon = host.start_daemon(f"--config={host.write('conf', CONFIG)}", name="run/daemon")
    host.worker(**who(ALICE, ONCECACHE_SOCKET=daemon.socket)).ask("put secret")

    def contained(*command, **options):
        """Sees the socket's folder in another place, and nothing of the admin socket's."""
        setup = 'mount --bind run mounted && mount -t tmpfs none admin && exec "$@"'
        flags = ["--mount", "--pid", "--fork", *(["--user", "-r"] if own_users else [])]
        identity = who(BOB if own_users else 0, ONCECACHE_SOCKET="mounted/daemon.socket")
        # LeakSanitizer cannot find its threads through the host's /proc.
        identity["env"]["LSAN_OPTIONS"] = "detect_leaks=0"
        return host.run("unshare", *flags, "sh", "-c", setup, "sh", *command, **identity, **options)

    assert contained("id", "-u").stdout == "0\n"
    contained(host.build.cli, "put", key_of(0).hex(), host.write("in", "x" * MIB))
    assert contained(host.build.cli, "get", key_of(0).hex(), "-o-").stdout == "x" * MIB
    for command in (["ls", "--namespace", f"uid:{ALICE}"], ["namespaces"], ["compact"]):
        contained(host.build.cli, *command, status=4)
    assert "checked 1 entries" in contained(host.build.cli, "verify").stdout


@pytest.mark.parametrize(
    ("setting", "name"),
    [("store.max_size_per_user=2M", ""), ("namespace.team.max_size=2M", "team")],
)
def test_namespace_over_its_quota_evicts_only_its_own(host, setting, name):
    daemon = host.start_daemon("store.max_size=5M", setting, f"namespace.team.publish={ALICE}")
    modest = host.worker(**who(BOB))
    modest.ask("put cheap")
    with as_user(ALICE):
        greedy = Wire(daemon.socket, namespace=name)
    with greedy:
        for number in range(20):
            greedy.put(key_of(number), content_of(number, 300 * KIB), compile_ms=1e7)
        with pytest.raises(wire.RefusedError, match=r"than the namespace's quota of 2\.0 MiB"):
            greedy.put(key_of("huge"), content_of(0, 3 * MIB))
    daemon.restart()
    stats = json.loads(host.cli("stats", "--json", **who(ALICE, ONCECACHE_NAMESPACE=name)).stdout)
    assert MIB < stats["stored_bytes"] <= 2 * MIB
    assert modest.ask("lookup") == "hit cheap 5"


def test_client_does_not_trust_a_user_socket_that_another_serves(host):
    if os.path.exists("/run/oncecache/socket"):
        pytest.skip("this machine has a system daemon, which clients would use")
    folder = host.folder / "cache" / "oncecache"
    folder.mkdir(parents=True)
    os.chown(host.folder, BOB, BOB)
    os.chown(folder, ALICE, ALICE)
    (folder / "socket").symlink_to(host.start_daemon(user=BOB).socket)
    worker = host.worker(**who(ALICE, ONCECACHE_SOCKET=None))
    assert worker.ask("fetch") == "pass unavailable"
    assert f"belongs to uid {BOB}, not to you" in worker.ask("message")


def test_clients_text_stays_text_everywhere(host):
    daemon = host.start_daemon("log.level=debug")
    nasty = b'\x1b]0;title\x07\n<3>forged "line" \xff\xc2\x9b %n'
    with Wire(daemon.socket) as client:
        key = {1: key_of(0), 2: nasty}
        _, published = client.call({wire.PUBLISH: {1: key, 2: wire.part("executable", 1)}}, b"x")
        shown = host.cli("ls").stdout + host.cli("show", key_of(0).hex()).stdout
        assert daemon.json("ls")[0]["name"] == '?]0;title? <3>forged "line" ??? %n'
        client.call({wire.REJECT: {1: key_of(0), 2: published[2], 3: nasty}})
        assert "not one word" in error_text(client.call({12: {1: nasty}}))
    daemon.wait_for_log("could not load")
    log = daemon.log.read_text()
    assert log.count("forged") >= 3
    assert all(line.startswith("oncecached: ") for line in log.splitlines())
    assert all(character.isprintable() or character == "\n" for character in log + shown)


def test_misses_leases_and_counters_stay_within_what_a_user_may_read(host, daemon):
    def seen(command, *identity):
        return host.cli(*command.split(), **who(*identity)).stdout

    private = daemon.holder("alices_secret", **who(ALICE))
    shared = daemon.holder("teams_step", **who(ALICE, **TEAM))
    for command in ("leases", "explain", "stats --all", "stats --prometheus"):
        assert not re.search(f"secret|team|{ALICE}", seen(command, BOB)), command
    assert "store_used" not in seen("stats --prometheus", BOB)
    assert re.findall("secret|teams_step", seen("leases", CAROL, READERS)) == ["teams_step"]
    assert "alices_secret" in seen("leases", DAVE, ADMINS)
    assert f"uid:{ALICE}" in seen("stats", DAVE, ADMINS)

    host.cli("leases", "--revoke", private.key, status=1, **who(BOB))
    for command in (f"leases --revoke {shared.key}", "stats --zero", "gc"):
        result = host.cli(*command.split(), status=4, **who(CAROL, READERS, **TEAM))
        assert "may not change" in result.stderr
    seen("stats --zero --all", CAROL, READERS)
    assert json.loads(seen("stats --json --namespace=team", ALICE))["leases"] == 1
    assert "revoked" in seen(f"leases --revoke {private.key}", DAVE, ADMINS)
