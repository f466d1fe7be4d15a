"""Each row of the lease table, with real processes."""

import select
import signal

import pytest

from harness import PATIENCE

# So long that a test would give up before a lease expired.
ENDLESS_TTL = "lease.ttl=1d"

pytestmark = pytest.mark.threads


@pytest.fixture
def daemon(host):
    return host.start_daemon(ENDLESS_TTL)


def test_64_racers_compile_once(host, daemon):
    racers = [host.worker() for _ in range(64)]
    for number, racer in enumerate(racers):
        racer.send(f"compile by{number:02}")
    daemon.wait_for(compiling=1, waiting=63)
    [output], _, _ = select.select([racer.stdout for racer in racers], [], [], PATIENCE)
    number = [racer.stdout for racer in racers].index(output)
    winner = racers.pop(number)
    assert winner.read_line() == "compiling"
    assert winner.ask("go") == f"compiled by{number:02} 4"
    assert {racer.read_line() for racer in racers} == {f"hit by{number:02} 4"}
    daemon.expect(leases=1, passes=0, publishes=1, hits=63, misses=1, entries=1)


def test_threads_share_a_client_and_compile_each_key_once(host, daemon):
    assert host.worker().ask("threads 16 40") == "40 compiles 0 faults"
    daemon.expect(leases=40, passes=0, hits=15 * 40)


def test_killed_holder_is_replaced_by_the_oldest_waiter_at_once(daemon):
    holder = daemon.holder()
    oldest, youngest = daemon.queue(2)
    holder.kill()
    assert oldest.read_line() == "lease"
    assert oldest.ask("publish second") == "ok"
    assert youngest.read_line() == "hit second 6"
    daemon.expect(holder_deaths=1, holder_timeouts=0)


def test_giving_up_hands_the_lease_on_however_often(daemon):
    holder = daemon.holder()
    for waiter in daemon.queue(4):
        assert holder.ask("give_up") == "ok"
        assert waiter.read_line() == "lease"
        holder = waiter
    daemon.expect(holder_deaths=0, passes=0)


def test_after_two_deaths_in_a_row_all_pass(daemon):
    holder = daemon.holder()
    second, *rest = daemon.queue(3)
    holder.kill()
    assert second.read_line() == "lease"
    second.kill()
    assert [waiter.read_line() for waiter in rest] == ["pass holders_died"] * 2
    assert [waiter.ask("publish mine") for waiter in rest] == ["ok", "exists"]


def test_failed_compile_passes_all_and_stores_nothing(host, daemon):
    holder = daemon.holder()
    waiters = daemon.queue(3)
    assert holder.ask("fail ptxas: too many \x1b[31mregisters") == "ok"
    for waiter in waiters:
        assert waiter.read_line() == "pass holder_failed"
        assert waiter.ask("message") == "ptxas: too many ?[31mregisters"
        assert "compile failed: ptxas: too many" in waiter.finish().stderr
    daemon.expect(entries=0, passes_holder_failed=3)
    assert host.worker().ask("fetch") == "lease"


def test_frozen_holder_loses_its_lease_and_its_publish(host):
    daemon = host.start_daemon("lease.ttl=2s")
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    holder.freeze()
    assert waiter.read_line() == "lease"
    assert waiter.ask("publish successor") == "ok"
    holder.thaw()
    assert holder.ask("publish late") == "exists"
    assert holder.ask("lookup") == "hit successor 9"
    daemon.expect(holder_timeouts=1, publishes=1, publishes_lost=1)


def test_live_holder_outlasts_the_ttl_and_the_waiters_deadline(host):
    daemon = host.start_daemon("lease.ttl=2s")
    daemon.holder()
    # The wait is also longer than the default timeout of 2 s, which heartbeats keep resetting.
    waiter = host.worker(env={"ONCECACHE_WAIT": "3s", "ONCECACHE_TIMEOUT": None})
    assert waiter.ask("fetch") == "pass deadline"
    daemon.expect(compiling=1, holder_timeouts=0, passes_deadline=1)
    assert "the wait for another worker's compile ran out" in waiter.finish().stderr


def test_time_that_the_daemon_was_frozen_expires_no_lease(host):
    daemon = host.start_daemon("lease.ttl=1s")
    daemon.holder()
    daemon.process.freeze()
    # This takes longer than the ttl.
    assert host.worker("other", env={"ONCECACHE_TIMEOUT": None}).ask("fetch") == "pass unavailable"
    daemon.process.thaw()
    assert host.worker().ask("fetch 500") == "pass deadline"
    daemon.expect(holder_timeouts=0)


def test_forked_child_does_not_end_the_lease(daemon):
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    assert holder.ask("fork") == "child"
    assert holder.ask("publish child") == "error the lease belongs to the parent process"
    # Waiting here would be waiting for its own parent.
    assert holder.ask("fetch") == "pass no_wait"
    assert holder.ask("exit") == "parent"
    daemon.expect(compiling=1, waiting=1)
    assert holder.ask("publish parent") == "ok"
    assert waiter.read_line() == "hit parent 6"


def test_forked_child_does_not_keep_the_lease_alive(daemon):
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    assert holder.ask("fork") == "child"
    holder.kill()
    assert waiter.read_line() == "lease"
    assert holder.ask("lookup") == "miss", "the child lives, and its client works"


def test_holders_never_wait_for_each_other(daemon):
    first, second = daemon.holder("a"), daemon.holder("b")
    first.ask("key b")
    second.ask("key a")
    assert (first.ask("fetch"), second.ask("fetch")) == ("pass no_wait", "pass no_wait")


def test_thread_waits_again_once_its_lease_has_ended(daemon):
    worker, _ = daemon.holder("a"), daemon.holder("b")
    assert worker.ask("publish a") == "ok"
    worker.ask("key b")
    worker.send("fetch")
    daemon.wait_for(waiting=1)


def test_lookup_and_fetch_without_wait_never_wait(host, daemon):
    worker = host.worker()
    assert worker.ask("lookup") == "miss"
    daemon.holder()
    assert worker.ask("lookup") == "miss"
    assert worker.ask("fetch 0") == "pass no_wait"
    assert host.worker(env={"ONCECACHE_WAIT": "0"}).ask("fetch") == "pass no_wait"
    daemon.expect(leases=1, waits=0)


def test_publish_by_a_passer_frees_the_waiters(host, daemon):
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    passer = host.worker()
    assert passer.ask("fetch 0") == "pass no_wait"
    assert passer.ask("publish quick") == "ok"
    assert waiter.read_line() == "hit quick 5"
    assert holder.ask("publish slow") == "exists"


def test_long_wait_says_once_whom_it_waits_for(host, daemon):
    holder = daemon.holder("train_step")
    [waiter] = daemon.queue(1, "train_step")
    # Its clock jumps 30 s ahead.
    waiter.send_signal(signal.SIGUSR1)
    told = waiter.read_line(waiter.stderr)
    assert told.startswith(f"waiting for pid {holder.pid}, which has been compiling train_step")
    # Meanwhile both get more heartbeats, and neither reports them.
    brief = host.worker("train_step")
    assert brief.ask("fetch 700") == "pass deadline"
    assert "waiting for" not in brief.finish().stderr
    holder.ask("publish code")
    assert (waiter.read_line(), waiter.finish().stderr) == ("hit code 4", "")


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_holder_takes_its_lease_again_after_a_restart(daemon, how):
    holder = daemon.holder()
    waiters = daemon.queue(3)
    # The waiters come back first, and must hold back for it.
    holder.freeze()
    getattr(daemon, how)()
    daemon.start()
    daemon.wait_for(waiting=3)
    holder.thaw()
    daemon.wait_for(compiling=1)
    assert holder.ask("publish once") == "ok"
    assert [waiter.read_line() for waiter in waiters] == ["hit once 4"] * 3
    # Only a clean stop keeps the count of the first lease.
    daemon.expect(leases=int(how == "stop"), passes=0)


def test_waiter_takes_over_when_the_holder_died_with_the_daemon(daemon):
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    daemon.kill()
    holder.kill()
    daemon.start()
    assert waiter.read_line() == "lease"


def test_idle_client_reconnects_after_a_restart(host, daemon):
    worker = host.worker()
    assert worker.ask("put kept") == "ok"
    daemon.restart()
    assert worker.ask("fetch") == "hit kept 4"


def test_all_finish_when_the_daemon_stays_away(daemon):
    quick = {"env": {"ONCECACHE_TIMEOUT": None}}
    holder = daemon.holder(**quick)
    [waiter] = daemon.queue(1, **quick)
    daemon.kill()
    assert waiter.read_line() == "pass unavailable"
    assert holder.ask("publish lost").startswith("error cannot reach a daemon")


def test_mistyped_wait_is_reported_and_ignored(host, daemon):
    worker = host.worker(env={"ONCECACHE_WAIT": "soon"})
    assert worker.ask("fetch") == "lease"
    assert "ignoring ONCECACHE_WAIT: 'soon' is not a duration" in worker.finish().stderr
