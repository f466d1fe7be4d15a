"""Monitoring: leases, top, traces, stats and metrics."""

import json
import os
import re
import signal

import pytest

from entries import compile_once
from harness import wait_until
from python_children import under_run
from terminals import screen_of
from tools import needs
from wire import ACTIVITY, HELLO, WELCOME, Wire


def test_leases_lists_the_holder_and_its_waiters(host, daemon):
    assert (daemon.json("leases"), host.cli("leases").stdout[:9]) == ([], "No worker")
    holder = daemon.holder("step", env={"RANK": "3"})
    waiters = daemon.queue(2, "step")
    [lease] = daemon.json("leases")
    assert (lease["key"], lease["name"]) == (holder.key, "step")
    assert (lease["holder"]["pid"], lease["holder"]["label"]) == (holder.pid, "worker rank 3")
    assert [waiter["pid"] for waiter in lease["waiters"]] == [waiter.pid for waiter in waiters]
    assert lease["holder"]["for_ms"] >= lease["waiters"][0]["for_ms"]
    row = rf"{holder.key[:12]} +[\d.]+ \w+ +2  {holder.pid} worker rank 3 +step"
    assert re.fullmatch(row, host.cli("leases").stdout.splitlines()[1])

    daemon.restart()
    daemon.wait_for(compiling=1, waiting=2)
    assert daemon.json("leases")[0]["name"] == "step"


def test_revoke_frees_the_waiters_of_a_stuck_holder(host, daemon):
    stuck = daemon.holder()
    successor, *others = daemon.queue(3)
    assert (
        f"pid {successor.pid} now compiles" in host.cli("leases", "--revoke", stuck.key[:6]).stdout
    )
    assert successor.read_line() == "lease"
    assert successor.ask("publish fresh") == "ok"
    assert [other.read_line() for other in others] == ["hit fresh 5"] * 2
    assert stuck.ask("publish late") == "exists"
    daemon.expect(revocations=1, compiling=0)
    assert daemon.json("explain")[-1]["cause"] == "revoked"
    assert "nobody holds" in host.cli("leases", "--revoke", stuck.key, status=1).stderr


def test_top_follows_a_compile(host, daemon):
    holder = daemon.holder("train_step" + "_long" * 30)
    waiters = daemon.queue(2, "train_step" + "_long" * 30)
    with screen_of(host, host.build.cli, "top", "--interval=0.1") as screen:
        shown = screen.wait_for(
            "1 compiling, 2 waiting",
            re.compile(r"Store   \[ +\] .* of 20.0 GiB"),
            re.compile(rf"{holder.key[:12]} .* 2  {holder.pid} worker +train_step"),
        )
        assert shown.count("_long\n") <= 1

        holder.ask("publish code")
        assert [waiter.read_line() for waiter in waiters] == ["hit code 4"] * 2
        screen.wait_for("Hits    2 of 3 (66%)", re.compile(r"100% \| *█"), without="train_step")

        daemon.stop()
        screen.wait_for("cannot reach a daemon")
        daemon.start()
        daemon.holder("again")
        screen.wait_for("again", without="cannot reach")
        screen.tmux("resize-window", "-x", "12", "-y", "3")
        screen.tmux("resize-window", "-x", "100", "-y", "30")
        screen.wait_for("again")
        screen.keys("q")
        screen.wait_for("ended with 0")


def test_top_needs_a_terminal(host, daemon):
    assert "oncecache leases" in host.cli("top", status=2).stderr


def test_trace_has_a_row_for_each_worker(host, daemon):
    job = host.spawn(
        *under_run(host, "sh", "-c", "echo $ONCECACHE_JOB; read go", flags=["--trace=t"])
    )
    env = {"ONCECACHE_JOB": job.read_line()}
    holder = daemon.holder('st"ep', env=env | {"RANK": "0"})
    [waiter] = daemon.queue(1, 'st"ep', env=env | {"RANK": "1"})
    [stranger] = daemon.queue(1, 'st"ep')
    holder.ask("publish code")
    assert waiter.read_line() == stranger.read_line() == "hit code 4"
    assert holder.ask("key other") and holder.ask("fetch") == "lease"
    holder.ask("fail no")
    job.send("go")
    job.finish()

    events = json.loads((host.folder / "t").read_text())["traceEvents"]
    rows = {
        event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"
    }
    assert rows == {job.pid: "job", holder.pid: "worker rank 0", waiter.pid: "worker rank 1"}
    spans = {event["name"]: event for event in events if "key" in event["args"]}
    assert {name: (span["pid"], span["args"].get("outcome")) for name, span in spans.items()} == {
        'compiling st"ep': (holder.pid, "published"),
        "compiling other": (holder.pid, "failed"),
        'waiting st"ep': (waiter.pid, None),
        'loading st"ep': (waiter.pid, None),
    }
    compiling, waiting, loading = (spans[f'{n} st"ep'] for n in ("compiling", "waiting", "loading"))
    assert compiling["ts"] < waiting["ts"] < compiling["ts"] + compiling["dur"] <= loading["ts"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert [names[span["tid"]] for span in (compiling, waiting, loading)] == [
        "compiling",
        "waiting",
        "loading",
    ]


def test_trace_shows_the_start_of_a_worker_that_seems_older_than_the_job(host, daemon):
    """The kernel rounds a process's start down, and `run` takes less time than that."""
    script = "echo $ONCECACHE_JOB; read go"
    job = host.spawn(*under_run(host, "sh", "-c", script, flags=["--trace=t"]))
    with Wire(daemon.socket, greet=False) as wire:
        assert wire.call({HELLO: {1: 1, 2: 1, 3: job.read_line(), 10: 10**11}})[0] == WELCOME
        wire.call({ACTIVITY: {1: "tracing", 2: "step", 3: 1}})
    job.send("go")
    job.finish()
    events = json.loads((host.folder / "t").read_text())["traceEvents"]
    assert [event["cat"] for event in events if "cat" in event] == [
        "running",
        "starting",
        "tracing",
    ]


def test_trace_keeps_overlapping_threads_apart_over_many_pages(host, daemon):
    job = host.spawn(*under_run(host, host.build.program("worker"), flags=["--trace=t"]))
    job.ask("key unit")
    # A page has 4,096 spans.
    job.ask("threads 16 260")
    job.finish()
    events = json.loads((host.folder / "t").read_text())["traceEvents"]
    spans = [event for event in events if "key" in event["args"]]
    assert sum(span["cat"] != "waiting" for span in spans) == 16 * 260
    ends = {}
    for span in sorted(spans, key=lambda span: span["ts"]):
        assert span["ts"] >= ends.get(span["tid"], 0) - 0.002
        ends[span["tid"]] = span["ts"] + span["dur"]


def test_trace_that_cannot_be_recorded_or_written_is_an_error(host, daemon):
    result = host.run(*under_run(host, "touch", "ran", flags=["--trace=no/such/t"]), status=4)
    assert "cannot write no/such/t" in result.stderr
    assert not (host.folder / "ran").exists()

    job = host.spawn(*under_run(host, "sh", "-c", "echo up; read go", flags=["--trace=t"]))
    job.read_line()
    daemon.restart()
    job.send("go")
    assert "was not there throughout" in job.finish(4).stderr


@pytest.fixture
def busy(host):
    daemon = host.start_daemon(
        "namespace.team.publish=*", "metrics.file=o.prom", "metrics.interval=0.1"
    )
    for _ in range(3):
        compile_once(daemon, "step", compile_ms=2000, compiler="jax 0.10.2, jaxlib")
    compile_once(daemon, "kernel", compile_ms=500, compiler="triton 3.6", namespace="team")
    compile_once(daemon, "odd", compiler='"quoted\\')
    host.cli("cc", "true")
    return daemon


def test_stats_by_compiler_reason_and_namespace(host, busy):
    stats = busy.json("stats", "--all")
    assert stats["compilers"] == {
        "jax": {"hits": 2, "misses": 1, "saved_ns": 4 * 10**9, "compile_ns": 2 * 10**9},
        "other": {"hits": 0, "misses": 1, "saved_ns": 0, "compile_ns": 0},
    }
    assert [list(space["compilers"]) for space in stats["namespaces"]] == [
        ["jax", "other"],
        ["triton"],
    ]
    [reason] = stats["uncached"]

    shown = host.cli("stats").stdout
    for row in (
        r"Hits +2  50% of 4",
        r"jax +2 +1 +66% +2.0 s",
        rf"{reason} +1\n",
        r"team +0 +1 +0",
    ):
        assert re.search(row, shown), shown
    assert "triton" not in shown
    assert "triton" in host.cli("stats", "--all").stdout


def test_counters_outlast_a_restart_until_they_are_zeroed(host, busy):
    def counted():
        stats = busy.json("stats", "--all")
        return [
            (s["hits"], s["misses"], s["uncached"], s["compilers"]) for s in stats["namespaces"]
        ]

    before = counted()
    busy.restart()
    assert counted() == before
    assert busy.json("stats", "--zero")["hits"] == 2
    busy.restart()
    assert counted() == [(0, 0, {}, {}), before[1]]
    busy.expect(entries=2)


def test_prometheus_text_from_the_command_and_the_file(host, busy):
    own = f'cache_namespace="uid:{os.geteuid()}"'
    file = host.folder / "o.prom"
    wait_until(
        lambda: file.exists() and "oncecache_uncached_total{" in file.read_text(), "it is current"
    )
    assert file.stat().st_mode & 0o777 == 0o644
    busy.restart()
    for text in (host.cli("stats", "--prometheus").stdout, file.read_text()):
        samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
        expected = {
            f"hits_total{{{own}}}": 2,
            f"saved_seconds_total{{{own}}}": 4,
            'compiler_misses_total{cache_namespace="team",compiler="triton"}': 1,
            f'compile_duration_seconds_bucket{{{own},le="1"}}': 0,
            f'compile_duration_seconds_bucket{{{own},le="3"}}': 1,
            f'hit_duration_seconds_bucket{{{own},le="+Inf"}}': 2,
            "store_limit_bytes": 20 << 30,
        }
        assert {name: float(samples[f"oncecache_{name}"]) for name in expected} == expected


# The suite `packages` installs Prometheus.
@pytest.mark.package
@needs("promtool")
def test_promtool_accepts_the_text_from_the_command_and_the_file(host, busy):
    busy.restart()
    for file in (host.write("text", host.cli("stats", "--prometheus").stdout), "o.prom"):
        assert "oncecache_uncached_total{" in (host.folder / file).read_text()
        with (host.folder / file).open() as stream:
            host.run("promtool", "check", "metrics", stdin=stream)


def test_metrics_file_that_cannot_be_written_is_logged_and_follows_a_reload(host):
    config = host.write("conf", "[metrics]\nfile = missing/o.prom\ninterval = 0.1\n")
    daemon = host.start_daemon(f"--config={config}")
    wait_until(lambda: "metrics.file: cannot write" in daemon.log.read_text(), "it says so")
    compile_once(daemon, "step")
    config.write_text("[metrics]\nfile = o.prom\n")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until((host.folder / "o.prom").exists, "it is written")
