"""A daemon that is stopped for a while, or for good, and the compiles that fall back meanwhile.

A worker's clock jumps 30 s ahead on SIGUSR1. So most of these tests stall for that long in no time.
"""

import os
import re
import select
import signal
import socket
from pathlib import Path

import pytest

from harness import let_time_pass, wait_until, wait_until_polling
from python_children import Binding

KEY = "ab" * 32


@pytest.fixture
def daemon(host):
    del host.env["ONCECACHE_TIMEOUT"]
    # A clock that jumps puts off the renewals.
    return host.start_daemon("lease.ttl=1d")


def start_job(host, *flags):
    """An `oncecache run` that lasts until finish(). Its workers are those with its `env`."""
    script = "env | grep ^ONCECACHE_; echo; cat"
    job = host.spawn(host.build.cli, "run", *flags, "--", "sh", "-c", script)
    job.env = dict(line.split("=", 1) for line in iter(job.read_line, ""))
    return job


def outlast(*workers):
    """Lets 30 s of silence pass for each worker, which must then still be waiting."""
    for worker in workers:
        wait_until_polling(worker.pid)
        worker.send_signal(signal.SIGUSR1)
        assert worker.read_line(worker.stderr).endswith("has stalled; waiting for up to 70.0 s")


def answer_at_last(worker):
    def answered():
        worker.send_signal(signal.SIGUSR1)
        return select.select([worker.stdout], [], [], 0.05)[0]

    wait_until(answered, "the worker gives up")
    return worker.read_line()


def queued_connections(daemon):
    """How many the daemon has not accepted yet. The kernel lists each under the listener's path."""
    return Path("/proc/net/unix").read_text().count(str(daemon.socket)) - 1


def exchange(daemon, worker, count):
    """Lets the stopped daemon answer what the worker has sent, that many times, and no more."""
    for _ in range(count):
        wait_until_polling(worker.pid)
        worker.freeze()
        daemon.process.thaw()
        daemon.stats()
        daemon.process.freeze()
        worker.thaw()


@pytest.mark.threads
@pytest.mark.parametrize("exchanges", [0, 1, 2], ids=["hello", "brief fetch", "full fetch"])
def test_worker_that_starts_in_a_stall_waits_with_its_job(host, daemon, exchanges):
    job = start_job(host)
    holder = daemon.holder(env=job.env)
    daemon.process.freeze()
    # The stall is longer than this, and is no wait for a compile.
    worker = host.worker(env=job.env | {"ONCECACHE_WAIT": "20s"})
    worker.send("fetch")
    exchange(daemon, worker, exchanges)
    outlast(worker)
    daemon.process.thaw()
    daemon.wait_for(waiting=1)
    assert holder.ask("publish once") == "ok"
    assert worker.read_line() == "hit once 4"
    assert job.finish().stderr.startswith("oncecache: 1 compiled, 1 loaded")


@pytest.mark.threads
def test_eight_workers_compile_once_and_dump_once(host, daemon):
    holder = daemon.holder(dumps="dumps")
    waiters = daemon.queue(7, dumps="dumps")
    Path(holder.ask("dump_folder"), "ir").write_text("dumped")
    daemon.process.freeze()
    holder.send("publish once")
    outlast(holder, *waiters)
    daemon.process.thaw()
    assert holder.read_line() == "ok"
    assert [waiter.read_line() for waiter in waiters] == ["hit once 4"] * 7
    assert [path.name for path in (host.folder / "dumps").iterdir()] == [f"unit-{holder.key[:12]}"]
    assert waiters[0].ask("attachment files/ir") == "hit dumped 6"
    daemon.expect(leases=1, passes=0, fallbacks=0)


def test_publish_outlasts_a_stall_while_its_bytes_are_sent(host, daemon):
    holder = daemon.holder()
    # Without a memfd, the payload goes through the socket.
    holder.ask("use_up_descriptors")
    daemon.process.freeze()
    holder.send("publish large 5000000")
    outlast(holder)
    daemon.process.thaw()
    assert holder.read_line() == "ok"


def test_hit_outlasts_a_stall_while_its_bytes_are_sent(host, daemon):
    worker = host.worker()
    assert worker.ask("put large 50000000") == "ok"
    worker.ask("use_up_descriptors")
    daemon.process.freeze()
    worker.send("fetch")
    exchange(daemon, worker, 2)
    outlast(worker)
    daemon.process.thaw()
    assert worker.read_line() == "hit large 50000000"


@pytest.mark.parametrize("connection", ["pooled", "new"])
def test_worker_outlasts_a_stall_between_two_programs(host, daemon, connection):
    worker = daemon.holder("first")
    # A lease keeps its connection, so a fetch from within the compile needs another.
    if connection == "pooled":
        assert worker.ask("publish first") == "ok"
    daemon.process.freeze()
    worker.ask("key second")
    worker.send("fetch")
    outlast(worker)
    daemon.process.thaw()
    assert worker.read_line() == "lease"


def test_worker_that_has_loaded_its_hit_does_not_wait_for_a_stall_to_end(host, daemon):
    def load_twice():
        from oncecache import Client, Key

        client, key = Client(), Key.from_hex("ab" * 32)
        for _ in range(2):
            print(client.fetch_and_load(key, lambda _: input("loading\n"), front_end="test"))

    daemon.cli("put", KEY, host.write("code", "code"))
    worker = Binding(host).spawn(load_twice)
    assert worker.read_line() == "loading"
    daemon.process.freeze()
    assert worker.ask("first") == "first"
    daemon.process.thaw()
    assert (worker.read_line(), worker.ask("second")) == ("loading", "second")
    # It has neither waited long enough to say so, nor given up on the daemon.
    assert worker.finish().stderr == ""
    daemon.expect(hits=2, fallbacks=0)


def test_holder_that_gives_up_does_not_wait_for_a_stall_to_end(daemon):
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    daemon.process.freeze()
    assert holder.ask("give_up") == "ok"
    daemon.process.thaw()
    assert waiter.read_line() == "lease"
    daemon.expect(holder_deaths=0)
    # The holder has waited for 2 s of real time, which the daemon notices.
    wait_until(lambda: daemon.json("stats")["daemon"]["stalled_ms"] > 0, "the stall is counted")
    assert "Stalls" in daemon.cli("stats").stdout
    metrics = daemon.cli("stats", "--prometheus").stdout
    assert re.search(r"^oncecache_stalls_total [1-9]", metrics, re.MULTILINE)


@pytest.mark.threads
def test_holder_takes_its_lease_again_from_a_daemon_that_stalls_after_a_restart(daemon):
    holder = daemon.holder()
    holder.freeze()
    daemon.restart()
    daemon.process.freeze()
    holder.thaw()
    wait_until(lambda: queued_connections(daemon) == 1, "the holder has connected")
    holder.send("publish once")
    outlast(holder)
    daemon.process.thaw()
    assert holder.read_line() == "ok"


def test_worker_outlasts_a_stall_in_which_the_backlog_is_full(host, daemon):
    job = start_job(host)
    daemon.process.freeze()
    with pytest.raises(BlockingIOError):
        while True:
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as filler:
                filler.connect(str(daemon.socket))
    worker = host.worker(env=job.env)
    worker.send("fetch")
    outlast(worker)
    daemon.process.thaw()
    assert worker.read_line() == "lease"


def test_timeout_that_is_set_is_the_limit_for_every_silence(host, daemon):
    job = start_job(host)
    holder = daemon.holder(env=job.env)
    [patient] = daemon.queue(1, env=job.env)
    [hasty] = daemon.queue(1, env=job.env | {"ONCECACHE_TIMEOUT": "25s"})
    daemon.process.freeze()
    hasty.send_signal(signal.SIGUSR1)
    assert answer_at_last(hasty) == "pass unavailable"
    assert "has not answered for 25" in hasty.ask("message")
    outlast(patient)
    daemon.process.thaw()
    assert holder.ask("publish once") == "ok"
    assert patient.read_line() == "hit once 4"


def test_job_gives_up_once_on_a_daemon_that_is_frozen_for_good(host, daemon):
    job = start_job(host, "--require-hits")
    holder = daemon.holder(env=job.env)
    first, second = daemon.queue(2, env=job.env)
    daemon.process.freeze()
    assert answer_at_last(first) == "pass unavailable"
    assert first.ask("message").endswith("has not answered for 70.0 s")
    # No clock jumps for the others, and none waits for as long.
    late = host.worker(env=job.env)
    late.send("fetch")
    for worker in second, late:
        assert worker.read_line() == "pass unavailable"
        assert worker.ask("message").endswith("still does not answer")
    assert holder.ask("publish lost").endswith("still does not answer")
    assert first.ask("fetch") == "pass unavailable"
    assert first.ask("message") == "the daemon did not answer a moment ago"
    summary, verdict = job.finish(1).stderr.splitlines()
    assert summary.endswith("; 4 compiled without the daemon; 1 could not be published")
    assert verdict.startswith("oncecache: --require-hits")
    daemon.process.thaw()
    daemon.wait_for(fallbacks=4, publishes_failed=1)


def test_new_job_waits_once_for_a_frozen_daemon_and_uses_it_when_it_wakes(host, daemon):
    daemon.process.freeze()
    job = start_job(host)
    gone, worker = host.worker(env=job.env), host.worker(env=job.env)
    for each in gone, worker:
        assert each.ask("fetch") == "pass unavailable"
        assert each.ask("message").endswith("still does not answer")
    gone.kill()
    daemon.process.thaw()
    daemon.expect(fallbacks=0)
    assert worker.ask("fetch") == "lease"
    daemon.expect(fallbacks=2)
    summary = job.finish().stderr
    assert summary.startswith("oncecache: 3 compiled (2 without the daemon), 0 loaded")
    daemon.expect(fallbacks=2)


@pytest.mark.threads
@pytest.mark.parametrize("then", ["thaw", "restart"])
def test_client_that_gave_up_tries_again_at_its_next_compile(host, daemon, then):
    daemon.holder()
    [waiter] = daemon.queue(1)
    daemon.process.freeze()
    assert answer_at_last(waiter) == "pass unavailable"
    waiter.ask("key next")
    # However long it lasts, the client does not wait again.
    for _ in range(3):
        waiter.send_signal(signal.SIGUSR1)
        assert waiter.ask("fetch") == "pass unavailable"
        assert waiter.ask("message") == "the daemon did not answer a moment ago"
        waiter.ask("give_up")
    if then == "thaw":
        daemon.process.thaw()
    else:
        daemon.kill()
        daemon.start()
    daemon.expect(fallbacks=0)
    assert waiter.ask("fetch") == "lease"
    daemon.expect(fallbacks=4)
    assert "compiles that went ahead without the daemon" in daemon.cli("stats").stdout
    assert waiter.finish().stderr.count("compiling without the cache") == 1
    daemon.expect(fallbacks=4)


def test_fallback_fails_require_hits_and_counts_in_the_outer_job(host, daemon):
    host.cli("put", KEY, host.write("in", "code"))
    command = f"{host.build.cli} exec -k {KEY} -o out -- cp in out"
    inner = (host.build.cli, "run", "--require-hits", "--")
    job = host.cli(
        "run", "--", *inner, "sh", "-c", f"{command}; ONCECACHE_SOCKET=none {command}", status=1
    )
    *_, summary, verdict, outer_summary = job.stderr.splitlines()
    assert summary.startswith("oncecache: 1 compiled (1 without the daemon), 1 loaded")
    assert verdict == "oncecache: --require-hits: a worker had to compile, without the daemon"
    assert outer_summary == summary


def test_workers_leave_alone_a_file_that_is_not_their_jobs_state(host, daemon):
    job = start_job(host)
    path, name = job.env["ONCECACHE_JOB_STATE"].split(":")
    content = bytes(os.stat(path).st_size)
    # On another host, the same path can lead anywhere.
    with host.write("other", content).open() as other:
        elsewhere = f"/proc/{os.getpid()}/fd/{other.fileno()}:{name}"
        env = job.env | {"ONCECACHE_JOB_STATE": elsewhere, "ONCECACHE_SOCKET": "none"}
        assert host.worker(env=env).ask("fetch") == "pass unavailable"
    assert (host.folder / "other").read_bytes() == content


def test_ctrl_c_ends_exec_while_its_publish_waits(host, daemon):
    command = ("sh", "-c", "echo ready; read go; touch out")
    child = host.spawn(host.build.cli, "exec", "-k", KEY, "-o", "out", "--", *command)
    child.read_line()
    daemon.process.freeze()
    child.send("go")
    wait_until((host.folder / "out").exists, "the command has ended")
    wait_until_polling(child.pid)
    child.send_signal(signal.SIGINT)
    assert child.finish(-signal.SIGINT).stderr == ""


def test_publish_that_fails_is_logged_and_counted(host, daemon):
    job = start_job(host)
    holder = daemon.holder(env=job.env)
    assert holder.ask("publish_nothing") == "error there is no part named 'executable'"
    assert holder.finish().stderr == "could not publish unit: there is no part named 'executable'\n"
    assert " 0 loaded, 1 could not be published; " in job.finish().stderr
    daemon.expect(publishes_failed=1)


@pytest.mark.slow
def test_real_stall_of_a_minute(host):
    del host.env["ONCECACHE_TIMEOUT"]
    # Its renewals would more than fill the socket.
    daemon = host.start_daemon("lease.ttl=500ms")
    job = start_job(host)
    env = job.env | {"ONCECACHE_WAIT": "50s"}
    compiling = daemon.holder("long", env=env)
    holder = daemon.holder(env=env)
    waiters = daemon.queue(5, env=env)
    daemon.process.freeze()
    holder.send("publish once")
    waiters.append(host.worker(env=env))
    waiters[-1].send("fetch")
    command = ("exec", "-k", holder.key, "-o", "out", "--", "false")
    late = host.spawn(host.build.cli, *command, env=env)
    let_time_pass(60)
    daemon.process.thaw()
    assert holder.read_line() == "ok"
    assert [waiter.read_line() for waiter in waiters] == ["hit once 4"] * 6
    late.finish()
    daemon.expect(compiling=1, holder_timeouts=0)
    assert compiling.ask("publish long") == "ok"
    assert job.finish().stderr.startswith("oncecache: 2 compiled, 7 loaded")
