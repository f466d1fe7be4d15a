"""What each engine must show with real daemons. test_engines.py has the engines' own contract."""

import json
import os
import shlex
import sys

import pytest

from dump_writes import dump_sets
from engines import EVERY_ENGINE, on_engines
from fleets import (
    OTHER_SECRET,
    Fleet,
    doctor_on,
    holder_on,
    race,
    settle,
    waiters_on,
    worker_on,
)
from harness import WORKLOADS, wait_until
from packages import build_of_last_release
from python_children import under_run
from servers_folder import Folder
from servers_gcs import Gcs
from servers_redis import Redis, Sentinel, Valkey
from servers_s3 import Minio
from wire import Wire, content_of, key_of

on_every_engine = on_engines(*EVERY_ENGINE)


@pytest.mark.threads
@on_engines(*EVERY_ENGINE, Valkey, smoke=(Minio, Gcs, Sentinel, Valkey))
def test_one_host_compiles_and_the_others_wait_and_ask_once(fleet):
    a, b, c = fleet.join(), fleet.join(), fleet.join()
    holder = holder_on(a)
    waiters = waiters_on(b, 3) + waiters_on(c, 1) + waiters_on(a, 1)
    [lease] = b.json("leases")
    assert (lease["holder"]["pid"], len(lease["waiters"])) == (holder.pid, 3)
    assert lease["holder"]["host"]
    assert worker_on(b).ask("fetch 0") == "pass no_wait"
    assert worker_on(c).ask("lookup") == "miss"

    assert holder.ask("publish code") == "ok"
    assert [waiter.read_line() for waiter in waiters] == ["hit code 4"] * 5
    b.expect(leases=0, hits=3, fleet_hits=1, fleet_waits=1)
    shown = [daemon.json("show", holder.key) for daemon in (a, b)]
    assert len({str([entry[n] for n in ("id", "name", "fields", "parts")]) for entry in shown}) == 1


@pytest.mark.crowd
@on_every_engine
def test_hundred_daemons_compile_once(host, plain_build, engine):
    host.build = plain_build
    fleet = Fleet(host, engine)
    daemons = [fleet.join("store.max_size=16M", wait=False) for _ in range(100)]

    def until_all_have_asked():
        for daemon in daemons:
            wait_until(lambda d=daemon: d.json("leases"), "it waits, or compiles too")

    leases, got = race(daemons, key_of(1), until_all_have_asked)
    assert len(leases) == 1
    assert set(got) == {b"by %d" % leases[0]}
    assert [daemon.stats()["fleet"]["outages"] for daemon in daemons] == [0] * 100


@pytest.mark.jax
@on_every_engine
def test_four_hosts_of_two_jax_workers_compile_once_and_dump_once(host, fleet):
    train = [sys.executable, str(WORKLOADS / "jax_train.py")]
    plain = host.run(*train, env={"XLA_FLAGS": "--xla_dump_to=plain"})
    daemons = [fleet.join() for _ in range(4)]
    two = under_run(host, "sh", "-c", f"{shlex.join(train)} & {shlex.join(train)}; wait")
    env = {"XLA_FLAGS": "--xla_dump_to=dumps", "PYTHONUNBUFFERED": None}
    jobs = [host.spawn(*two, env=daemon.env | env) for daemon in daemons]
    assert [job.finish().stdout for job in jobs] == [plain.stdout * 2] * 4

    programs = dump_sets(host.folder / "plain")
    assert dump_sets(host.folder / "dumps") == programs
    stats = [daemon.stats() for daemon in daemons]
    totals = [sum(own[name] for own in stats) for name in ("leases", "passes", "hits")]
    assert totals == [programs.total(), 0, 7 * programs.total()]


@on_every_engine
def test_doctor_sends_an_entry_there_and_back_and_leaves_nothing(fleet):
    a = fleet.join()
    before = fleet.engine.cells(), fleet.engine.blobs()
    [finding] = doctor_on(a)
    assert finding["state"] == "ok" and "an entry went there and back" in json.dumps(finding)
    assert (fleet.engine.cells(), fleet.engine.blobs()) == before
    assert sorted(before[0]) == ["v1/identity", "v1/secret-mark"]
    a.expect(fleet_uploads=0, fleet_hits=0)


# ---- Mistakes ----


def job_runs_unharmed(host, daemon):
    """Compiles once and then hits. Returns what `run` said the first time."""
    job = [host.build.cli, "exec", "--key", "ab" * 32, "--output=out", "--", "cp", "in", "out"]
    host.write("in", "code")
    said = daemon.cli("run", "--quiet", "--", *job).stderr
    (host.folder / "out").unlink()
    daemon.cli("run", "--require-hits", "--", *job)
    assert (host.folder / "out").read_text() == "code"
    return said


def wrong_url(_host, engine):
    [url] = (setting for setting in engine.settings if setting.startswith("fleet.url="))
    if isinstance(engine, Folder):
        return [f"{url}/not-mounted"], "not-mounted"
    if isinstance(engine, Sentinel):
        return [f"{url}-mistyped"], "-mistyped"
    if isinstance(engine, Redis):
        return [f"{url}/99"], "database"
    return [url.replace(engine.bucket, "no-such-bucket")], "bucket"


def wrong_credential(host, engine):
    if isinstance(engine, Folder):
        engine.data.chmod(0o555)
        return [], "Permission denied"
    if isinstance(engine, Gcs):
        engine.tokens.public_keys.clear()
        return [], "invalid_grant"
    if isinstance(engine, Redis):
        return [f"fleet.password_file={host.write('password', 'sesame')}"], "password"
    keys = f"[default]\naws_access_key_id = {engine.key_id}\naws_secret_access_key = sesame\n"
    return [f"fleet.credentials_file={host.write('keys', keys)}"], "secret"


@on_every_engine
@pytest.mark.parametrize("mistake", [wrong_url, wrong_credential])
def test_wrong_url_or_credential_is_named_in_one_line(host, fleet, mistake):
    settings, words = mistake(host, fleet.engine)
    # Permissions do not bind root while it has its capabilities.
    unprivileged = ["setpriv", "--bounding-set=-all"] * (os.geteuid() == 0)
    a = fleet.join(*settings, wait=False, before=unprivileged)
    [said] = job_runs_unharmed(host, a).splitlines()
    a.wait_for_log("the fleet is down")
    [logged], [finding] = a.warnings(), doctor_on(a, status=1)
    for line in said, logged, json.dumps(finding):
        assert words in line and "sesame" not in line, line


@on_every_engine
def test_wrong_secret_is_named_in_one_line(host, fleet):
    right, wrong = fleet.join(), fleet.join(secrets=[OTHER_SECRET])
    assert job_runs_unharmed(host, wrong) == ""
    wrong.wait_for_log("fleet.secret_file does not hold the secret that other hosts have used")
    assert len(wrong.warnings()) == 1
    assert [finding["state"] for finding in doctor_on(wrong)] == ["ok", "warning"]
    assert "its secret differs from other hosts" in wrong.cli("stats").stdout
    assert right.warnings() == [] and not fleet.join().stats()["fleet"]["secret_differs"]


# ---- The last release ----


@pytest.mark.fleet
@on_engines(Redis, Minio)
@pytest.mark.parametrize("old_compiles", [True, False])
def test_entries_leases_and_tombstones_are_shared_with_the_last_release(host, fleet, old_compiles):
    new, old = fleet.join(), fleet.join(build=build_of_last_release())
    first, second = (old, new) if old_compiles else (new, old)
    holder = holder_on(first)
    [waiter] = waiters_on(second, 1)
    holder.ask("publish bad")
    assert waiter.read_line() == "hit bad 3"

    waiter.ask("reject")
    assert waiter.ask("fetch") == "lease"
    settle(second)
    first.cli("rm", holder.key)
    [other] = waiters_on(first, 1)
    waiter.ask("publish good")
    assert other.read_line() == "hit good 4"

    with Wire(first.socket) as client:
        client.put(key_of(1), content_of(1, 20 << 20))
    settle(first)
    with Wire(second.socket) as client:
        assert client.get(key_of(1)) == content_of(1, 20 << 20)
    # This release's commands work with the old daemon.
    assert job_runs_unharmed(host, old) == ""
    assert [finding["state"] for finding in doctor_on(old)] == ["ok"]
