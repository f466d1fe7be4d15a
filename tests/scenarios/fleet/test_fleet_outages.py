"""The fleet is never the reason that a job fails or hangs."""

import contextlib
import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

import wire
from disks import MIB, Faults
from engines import on_engines, on_redis_and_s3
from fleets import (
    MEDIUM_TIMEOUT,
    SHORT_LEASES,
    SHORT_TIMEOUT,
    Fleet,
    doctor_on,
    entry_id,
    holder_on,
    private_network,
    publish_on,
    settle,
    wait_for_fleet,
    waiters_on,
    worker_on,
)
from harness import wait_until
from latency_proxy import slow_link_to
from servers_redis import Redis
from servers_s3 import Minio, Proxy
from wire import Wire, content_of, key_of


def finish(worker, text):
    """Returns the executable that a waiter ends with: a hit, or `text` if it gets the lease."""
    answer = worker.read_line()
    if answer.startswith("hit"):
        return answer.split()[1]
    assert answer == "lease"
    assert worker.ask(f"publish {text}") in ("ok", "exists")
    return text


@on_redis_and_s3
def test_holders_daemon_is_killed(fleet):
    a, b = fleet.join(*SHORT_LEASES), fleet.join()
    holder = holder_on(a)
    successor, other = waiters_on(b, 2)
    a.kill()
    assert successor.read_line() == "lease"
    successor.ask("publish code")
    assert other.read_line() == "hit code 4"
    assert holder.ask("publish code").startswith("error")
    b.expect(leases=1, passes=0)


@pytest.mark.threads
@on_redis_and_s3
def test_engine_is_restarted_mid_compile(fleet):
    a, b = fleet.join(*SHORT_LEASES), fleet.join(*SHORT_LEASES)
    holder = holder_on(a)
    waiters = waiters_on(b, 2)
    fleet.engine.restart()
    assert holder.ask("publish code") == "ok"
    assert [finish(waiter, "code") for waiter in waiters] == ["code"] * 2
    settle(a, b)
    assert worker_on(fleet.join()).ask("fetch") == "hit code 4"


@pytest.mark.threads
@on_redis_and_s3
def test_frozen_engine_costs_one_timeout_and_uploads_resume(fleet):
    a, b = fleet.join(*SHORT_LEASES), fleet.join(MEDIUM_TIMEOUT)
    publish_on(b, "local", "earlier")
    holder = holder_on(a)
    successor, other = waiters_on(b, 2)
    fleet.engine.freeze()
    assert worker_on(b, "earlier").ask("fetch") == "hit local 5"
    assert successor.read_line() == "lease"
    successor.ask("publish by_b")
    assert other.read_line() == "hit by_b 4"
    assert holder.ask("publish by_a") == "ok"

    for number in range(5):
        holder_on(b, f"later{number}").ask("publish code")
    stats = b.stats()
    assert (stats["fleet_skips"], stats["fleet"]["up"], stats["fleet"]["owing"]) == (5, False, 6)
    assert "The fleet was down" in b.cli("explain").stdout
    assert [finding["state"] for finding in doctor_on(b, status=1)] == ["problem"]

    fleet.engine.thaw()
    settle(a, b)
    late = fleet.join()
    assert worker_on(late, "later4").ask("fetch") == "hit code 4"
    assert len({worker_on(daemon).ask("fetch") for daemon in (a, b, late)}) == 1


@on_redis_and_s3
def test_local_hits_go_on_while_a_miss_waits_for_the_fleet(fleet):
    a = fleet.join()
    publish_on(a, "local", "earlier")
    fleet.engine.freeze()
    requests, asker = a.stats()["fleet"]["requests"], worker_on(a)
    asker.send("fetch")
    wait_until(lambda: a.stats()["fleet"]["requests"] > requests, "the miss has gone to the engine")
    assert worker_on(a, "earlier").ask("fetch") == "hit local 5"
    a.expect(leases=1, fleet_skips=0)
    fleet.engine.thaw()
    assert asker.read_line() == "lease"


@on_redis_and_s3
def test_daemon_starts_without_its_engine_and_takes_the_lease_later(fleet):
    fleet.engine.stop()
    a = fleet.join(MEDIUM_TIMEOUT, wait=False)
    holder = holder_on(a)
    fleet.engine.start()
    wait_until(lambda: fleet.slot(holder.key) in fleet.engine.cells(), "it holds the lease")
    [waiter] = waiters_on(fleet.join(), 1)
    holder.ask("publish code")
    assert waiter.read_line() == "hit code 4"


@on_redis_and_s3
def test_daemon_stops_while_its_engine_is_frozen(fleet):
    a = fleet.join(SHORT_TIMEOUT)
    holder = holder_on(a)
    fleet.engine.freeze()
    holder.ask("publish code")
    worker_on(a, "other").send("fetch")
    a.stop()
    assert "1 uploads or removals have not reached" in a.log.read_text()


@on_redis_and_s3
def test_clean_stop_finishes_its_uploads(fleet):
    a = fleet.join()
    with Wire(a.socket) as client:
        for number in range(20):
            client.put(key_of(number), content_of(number, 100_000), durable=False)
    a.stop()
    with Wire(fleet.join().socket) as client:
        assert all(client.get(key_of(n)) == content_of(n, 100_000) for n in range(20))


@on_engines(Redis, Minio, argument="server_class")
def test_partition(host, server_class):
    with private_network() as network:
        with network.inside(0):
            fleet = Fleet(host, server_class(host, network.address).start())
        daemons = []
        for settings in SHORT_LEASES, (), ():
            with network.inside(network.add()):
                daemons.append(fleet.join(*settings))
        a, b, c = daemons
        holder = holder_on(a)
        [beside], [successor] = waiters_on(a, 1), waiters_on(b, 1)
        network.plug(1, "down")
        assert successor.read_line() == "lease"
        [other] = waiters_on(c, 1)
        holder.ask("publish by_a")
        successor.ask("publish by_b")
        assert (beside.read_line(), other.read_line()) == ("hit by_a 4", "hit by_b 4")

        network.plug(1, "up")
        settle(a)
        assert worker_on(a).ask("fetch") == "hit by_b 4"
        for daemon in daemons:
            daemon.stop()


@on_redis_and_s3
def test_entry_whose_chunk_was_evicted_is_compiled_again_once(fleet):
    a, b, c = fleet.join(), fleet.join(), fleet.join()
    publish_on(a, "code")
    fleet.engine.delete(fleet.engine.blobs()[-1])
    holder = holder_on(b)
    [waiter] = waiters_on(c, 1)
    holder.ask("publish again")
    assert waiter.read_line() == "hit again 5"
    b.expect(fleet_incomplete=1, fleet_refused=0)


def test_full_engine_does_not_have_hosts_compile_one_after_another(host):
    fleet = Fleet(host, Redis(host, arguments=["--maxmemory", "8mb"]).start())
    a, b, c = fleet.join(), fleet.join(), fleet.join()
    holder = holder_on(a)
    waiters = waiters_on(b, 1) + waiters_on(c, 1)
    with Wire(a.socket) as client:
        assert client.put(bytes.fromhex(holder.key), content_of(1, 20 * MIB))
    assert [waiter.read_line() for waiter in waiters] == ["pass holder_failed"] * 2
    assert "could not be uploaded" in waiters[0].ask("message")
    wait_until(lambda: not fleet.engine.blobs(), "no attempt has left anything behind")
    assert a.stats()["fleet"]["outages"] == 0


def test_engine_that_evicts_each_upload_does_not_have_hosts_compile_one_after_another(host):
    limits = ["--maxmemory", "8mb", "--maxmemory-policy", "volatile-lru"]
    fleet = Fleet(host, Redis(host, arguments=limits).start())
    a, *others = (fleet.join() for _ in range(4))
    holder = holder_on(a)
    waiters = [waiters_on(daemon, 1)[0] for daemon in others]
    # volatile-lru spares keys that do not expire, so it evicts the upload and not the lease.
    fleet.engine.command("PERSIST", f"oncecache:cell/{fleet.slot(holder.key)}")
    with Wire(a.socket) as client:
        assert client.put(bytes.fromhex(holder.key), content_of(1, 20 * MIB))
    assert [waiter.read_line() for waiter in waiters] == ["pass holder_failed"] * 3


def test_tombstone_arrives_though_the_replacement_cannot(host):
    fleet = Fleet(host, Redis(host, arguments=["--maxmemory", "8mb"]).start())
    a = fleet.join()
    key, old = publish_on(a, "bad"), fleet.engine.blobs()
    a.cli("put", "--replace", key, host.write("in", content_of(1, 20 * MIB)))
    wait_until(
        lambda: not any(name in old for name in fleet.engine.blobs()), "the old one has gone"
    )
    assert worker_on(fleet.join()).ask("lookup") == "miss"


@pytest.mark.parametrize("how", ["put", "import"])
@on_redis_and_s3
def test_replacement_in_an_outage_is_not_undone_after_it(host, fleet, how):
    key, good = publish_on(fleet.join(), "bad"), host.write("in", "good")
    apart, b = host.start_daemon(), fleet.join(SHORT_TIMEOUT)
    apart.cli("put", key, good)
    apart.cli("export", "archive")
    fleet.engine.freeze()
    operands = [key, good] if how == "put" else ["archive"]
    assert "the fleet is unavailable" in b.cli(how, "--replace", *operands).stderr
    fleet.engine.thaw()
    settle(b)
    assert worker_on(b).ask("fetch") == worker_on(fleet.join()).ask("fetch") == "hit good 4"


@pytest.mark.parametrize("how", ["by id", "by token"])
def test_old_entry_goes_though_its_replacement_does_not_fit_the_store(host, fleet, how):
    a, b = fleet.join(), fleet.join("store.max_size=8M")
    key, large = publish_on(a, "bad"), content_of(1, 20 * MIB)
    if how == "by id":
        seen = entry_id(b, key)
        with Wire(b.socket) as client:
            assert client.put(bytes.fromhex(key), large, durable=False, replaces=seen)
    else:
        compile = ["exec", "--key", key, "--output=out", "--", "cp", host.write("in", large), "out"]
        b.cli("run", "--recompile", "--", host.build.cli, *compile)
    wait_until(lambda: not fleet.engine.blobs(), "the old entry has gone")
    assert worker_on(fleet.join()).ask("lookup") == "miss"


@pytest.mark.parametrize("trouble", ["full", "frozen", "frozen in a recompile"])
def test_rm_fails_unless_the_engine_has_its_tombstone(fleet, trouble):
    a = fleet.join(SHORT_TIMEOUT)
    key = publish_on(a, "bad")
    if "recompile" in trouble:
        holder_on(a, ONCECACHE_RECOMPILE="token")
    if trouble == "full":
        fleet.engine.command("CONFIG", "SET", "maxmemory", "1")
    else:
        fleet.engine.freeze()
    error = a.cli("rm", "--fleet", key, status=4).stderr
    # A renewal of the lease may have noticed the outage before `rm` started.
    assert "may still serve" in error or ("recompile" in trouble and "removing nothing" in error)


def test_engine_that_will_not_be_searched_is_not_down(fleet):
    a = fleet.join()
    fleet.engine.command("ACL", "SETUSER", "default", "-scan")
    assert "cannot search the fleet" in a.cli("show", "abcdef", status=1).stderr
    assert a.stats()["fleet"]["outages"] == 0


@on_engines(Minio)
def test_misses_do_not_queue_for_long_behind_each_other(host, fleet):
    proxy = Proxy(host, fleet.engine)
    a = fleet.join("fleet.timeout=2s", via=proxy)
    proxy.delay = 0.9
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Wire(a.socket)) for _ in range(200)]
        for number, client in enumerate(clients):
            client.socket.sendall(wire.frame(wire.lookup(key_of(number))))
        assert {client.reply()[0] for client in clients} == {wire.MISS}
    # Within one timeout, each of the 24 threads can begin three requests. Allow one more.
    assert sum(miss["fleet"] == "absent" for miss in a.json("explain", "-n200")) <= 4 * 24
    proxy.delay = 0


def test_holder_whose_disk_fails_frees_the_other_hosts(host, plain_build, fleet):
    faults = Faults(host, plain_build)
    a, b = fleet.join(env=faults.env), fleet.join()
    holder = holder_on(a)
    [waiter] = waiters_on(b, 1)
    faults.order(f"from 1 {errno.ENOSPC}")
    assert holder.ask("publish code") == "ok"
    assert waiter.read_line() == "pass holder_failed"
    faults.clear()


def test_downloads_that_share_a_link_are_judged_together(fleet):
    a, numbers = fleet.join(), range(8)
    with Wire(a.socket) as client:
        for number in numbers:
            client.put(key_of(number), content_of(number, 8 << 20))
    settle(a)
    # Each download gets 1 MB/s: half of the rate that the downloads must keep up together.
    b = fleet.join(MEDIUM_TIMEOUT, via=slow_link_to(fleet.engine, 0, 8e6))

    def get(number):
        with Wire(b.socket) as client:
            return client.get(key_of(number)) == content_of(number, 8 << 20)

    with ThreadPoolExecutor(len(numbers)) as pool:
        assert all(pool.map(get, numbers))
    assert b.stats()["fleet"]["outages"] == 0


@on_engines(Minio)
def test_slow_engine_counts_as_down(host, fleet):
    proxy = Proxy(host, fleet.engine)
    a = fleet.join(MEDIUM_TIMEOUT, via=proxy)
    # One request fits within the timeout, but a fetch needs two.
    proxy.delay = 2
    holder_on(a)
    assert a.stats()["fleet"]["up"] is False
    proxy.delay = 0
    wait_for_fleet(a, up=True)


@on_engines(Minio)
@pytest.mark.parametrize("manner", ["ignore_conditions", "refuse_conditions"])
def test_server_without_conditional_writes_shares_entries_and_not_leases(host, fleet, manner):
    proxy = Proxy(host, fleet.engine)
    setattr(proxy, manner, True)
    a, b = fleet.join(via=proxy), fleet.join(via=proxy)
    assert a.stats()["fleet"]["leases"] is False
    a.wait_for_log("ignores conditional writes")
    first, _second = holder_on(a), holder_on(b)
    first.ask("publish code")
    settle(a)
    assert worker_on(fleet.join(via=proxy)).ask("fetch") == "hit code 4"
