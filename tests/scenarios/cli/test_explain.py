"""`oncecache explain`: why a key missed."""

import importlib.metadata
import os
import sys

import pytest

from disks import KIB, MIB
from entries import compile_once
from fleets import settle
from python_children import calling, run_jax, under_run
from wire import Wire, content_of, key_of


def latest(daemon, *topic):
    return daemon.json("explain", *topic)[-1]


def changes(miss):
    return {item["field"]: item["change"] for item in miss["differences"] if item["change"]}


def test_nothing_to_explain(host, daemon):
    assert "Nothing has missed" in host.cli("explain").stdout
    assert daemon.json("explain") == []
    assert "no recent miss" in host.cli("explain", "step", status=1).stderr


def test_first_seen_and_hits_are_not_misses(host, daemon):
    key = compile_once(daemon, "step")
    compile_once(daemon, "step")
    [miss] = daemon.json("explain")
    assert (miss["key"], miss["cause"], miss["outcome"]) == (key, "first_seen", "lease")
    assert "First seen" in host.cli("explain").stdout


def test_names_the_fields_that_differ_from_the_nearest_entry(host, daemon):
    nearest = compile_once(daemon, "step", compiler="jaxlib 0.9.0", flags="a=1, b=2")
    compile_once(daemon, "step", compiler="jaxlib 0.6.2", flags="a=1", target="other")
    compile_once(daemon, "other", unit="step", compiler="jaxlib 0.10.2", flags="a=1, b=2", x="1")
    key = compile_once(daemon, "step", compiler="jaxlib 0.10.2", flags="a=1, b=2", x="#hidden")
    # Nearer still, but it came too late to be the cause.
    compile_once(daemon, "step", compiler="jaxlib 0.10.2", flags="a=1, b=2", x="#other")

    assert latest(daemon, key[:8].upper())["nearest"] == nearest
    lines = host.cli("explain", key).stdout.splitlines()
    assert lines[2:] == [
        "    compiler: jaxlib 0.9.0 → 0.10.2",
        "    x: changed, in a part that the key does not describe",
    ]
    assert [miss["name"] for miss in daemon.json("explain", "st*")] == ["step"] * 4
    assert "3 earlier misses" in host.cli("explain", "step", "-n1").stdout


def test_digests_are_never_the_explanation(host, daemon):
    for version, digit in (1, "a"), (1, "b"), (2, "c"):
        compile_once(daemon, "step", compiler=f"cc {version}, cc build {digit * 64}")
    rebuilt, upgraded = (miss["changes"] for miss in daemon.json("explain")[1:])
    assert (rebuilt, upgraded) == (["compiler: cc build changed"], ["compiler: cc 1 → 2"])

    for version, digit in (1, "a"), (2, "b"):
        compile_once(daemon, "other", compiler=f"driver {version}, ptxas {digit * 64}")
    assert latest(daemon)["changes"] == ["compiler: ptxas changed, driver 1 → 2"]


def test_summary_from_a_client_stays_text(host, daemon):
    odd = "source , operator  (0 times), setting =, setting a (not , later kind, , constant #"
    compile_once(daemon, "step", unit="#1", summary=f"constant 1.5, {odd}")
    compile_once(daemon, "step", unit="#2", summary=f"constant \x1b[2J, {odd}, " + "é" * 9000)
    assert latest(daemon)["changes"] == [
        "the program changed: without constant 1.5; with constant ?[2J"
    ]


def test_says_why_no_detail_is_known(daemon):
    for name, summaries in {"old": ("", ""), "mixed": ("", "constant 1")}.items():
        for unit, summary in zip(("#1", "#2"), summaries, strict=True):
            compile_once(daemon, name, unit=unit + name, compiler="jax 0.10.2", summary=summary)
    assert [latest(daemon, name)["changes"] for name in ("old", "mixed")] == [
        [f"the program changed: no details, as {why}"]
        for why in (
            "neither entry has a summary; an older daemon or adapter keeps none",
            "that entry is gone or was stored without a summary",
        )
    ]


def test_answer_stays_when_the_earlier_entry_has_gone(host, daemon):
    host.cli("rm", compile_once(daemon, "step", compiler="jaxlib 0.9.0"))
    compile_once(daemon, "step", compiler="jaxlib 0.10.2")
    assert changes(latest(daemon)) == {"compiler": "jaxlib 0.9.0 → 0.10.2"}


def test_shows_how_the_irs_differ(host, daemon):
    lines = [f"line {number}\n" for number in range(200)]
    before = {"same": b"x\n", "ir": "".join(lines).encode()}
    compile_once(daemon, "step", unit="#1", irs=before)
    lines[::4] = ["\x1b[2Jchanged\n"] * 50
    compile_once(daemon, "step", unit="#2", irs=before | {"ir": "".join(lines).encode()})

    shown = host.cli("explain", "-n1").stdout
    assert "  ir differs:\n    @@ -1,2 +1,2 @@\n    -line 0\n    +?[2Jchanged\n" in shown
    assert "which --full shows" in shown
    assert host.cli("explain", "--full").stdout.count("[2Jchanged") == 50
    assert latest(daemon)["ir"]["diff"].count("changed") == 50
    assert "there is no diff(1)" in host.cli("explain", env={"PATH": "/nowhere"}).stdout

    compile_once(daemon, "step", unit="#3")
    assert "--keep-ir" in host.cli("explain", "-n1").stdout


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("store.max_size=4M", "to stay within store.max_size"),
        ("store.max_size_per_user=1M", "to stay within the namespace's quota"),
    ],
)
def test_evicted_and_that_outlasts_a_restart(host, settings, words):
    daemon = host.start_daemon(settings)
    compile_once(daemon, "cheap", content_of(0, 300 * KIB))
    for number in range(16):
        compile_once(daemon, f"costly{number}", content_of(number, 300 * KIB), compile_ms=60_000)
    daemon.restart()
    compile_once(daemon, "cheap")
    miss = latest(daemon)
    assert miss["cause"] == "evicted"
    assert words in miss["text"]
    assert 0 < miss["cause_ms"] <= miss["at_ms"]


def test_expired(host):
    daemon = host.start_daemon("store.max_age=200ms")
    compile_once(daemon, "step")
    daemon.wait_for(expired=1)
    compile_once(daemon, "step")
    assert latest(daemon)["cause"] == "expired"


def test_removed_and_collected(host, daemon):
    host.cli("rm", compile_once(daemon, "step"))
    compile_once(daemon, "step", content_of(0, MIB))
    assert latest(daemon)["text"].endswith(f"by uid {os.geteuid()}.")
    host.cli("gc", "--max-size=0", "--yes")
    compile_once(daemon, "step")
    assert "by `oncecache gc`" in latest(daemon)["text"]


def test_rejected_failed_died_and_recompiled(host, daemon):
    worker = daemon.holder()
    for step in ("publish code", "fetch", "reject"):
        worker.ask(step)
    assert worker.ask("fetch") == "lease"
    assert latest(daemon)["cause"] == "rejected"

    waiters = daemon.queue(3)
    worker.ask("fail out_of_registers")
    for waiter in waiters:
        waiter.read_line()
    miss = latest(daemon)
    assert (miss["cause"], miss["outcome"], miss["count"]) == ("compile_failed", "holder_failed", 3)
    assert miss["text"].endswith(": out_of_registers")

    holder = daemon.holder()
    [successor] = daemon.queue(1)
    holder.kill()
    assert successor.read_line() == "lease"
    assert (latest(daemon)["cause"], latest(daemon)["pid"]) == ("holder_died", successor.pid)

    successor.ask("publish code")
    daemon.holder(env={"ONCECACHE_RECOMPILE": "token"})
    assert latest(daemon)["cause"] == "recompile"


def test_entry_is_explained_after_its_miss_is_forgotten(host, daemon):
    compile_once(daemon, "step", target="sm_80")
    key = compile_once(daemon, "step", target="sm_90")
    daemon.stop()
    [history] = daemon.store.glob("history-*")
    history.write_bytes(history.read_bytes()[:-9] + bytes(9))
    daemon.start()
    assert "start again" in daemon.log.read_text()
    assert daemon.json("explain") == []
    assert changes(latest(daemon, key)) == {"target": "sm_80 → sm_90"}


def test_miss_log_is_bounded(host, daemon):
    with Wire(daemon.socket) as client:
        for number in range(1100):
            client.get(key_of(number))
    assert len(daemon.json("explain", "--limit=5000")) == 1000


def test_bookkeeping_is_neither_counted_nor_explained(daemon):
    for _ in range(2):
        compile_once(daemon, ".autotune add")
    daemon.expect(hits=0, misses=0, leases=0, publishes=0, entries=1)
    assert daemon.json("explain") == []


def step(row_counts, cores=None):
    import os

    if cores:
        os.sched_setaffinity(0, cores)
    import jax
    import numpy

    def train_step(x, w):
        return jax.numpy.tanh(x @ w).sum()

    for rows in row_counts:
        jax.jit(train_step)(numpy.ones((rows, 16), "f"), numpy.ones((16, 4), "f"))


@pytest.mark.jax
def test_jax_shape_flag_and_cores(host, daemon):
    run_jax(host, step, [8, 32], flags=["--keep-ir"])
    first, miss = daemon.json("explain", "jit_train_step")
    assert first["cause"] == "first_seen"
    shown = daemon.json("show", first["key"])
    [target] = (field["text"] for field in shown["fields"] if field["name"] == "target")
    assert {"sse2", "asimd"} & set(target.split(", "))
    assert changes(miss) == {"unit": "argument f32[8,16] → f32[32,16]"}
    assert miss["ir"]["name"] == "stablehlo.mlir"
    assert "+  func.func public @main(%arg0: tensor<32x16xf32>" in miss["ir"]["diff"]

    cores, env = os.sched_getaffinity(0), {"XLA_FLAGS": "--xla_cpu_enable_fast_math=true"}
    run_jax(host, step, [8], [min(cores)], flags=["--keep-ir"], env=env)
    changed = changes(latest(daemon, "jit_train_step"))
    if len(cores) > 1:
        assert f"usable {len(cores)} → 1" in changed.pop("cores")
    assert changed == {"flags": "with xla_cpu_enable_fast_math=true"}


@pytest.mark.jax
@pytest.mark.slow
def test_jax_version(host, daemon):
    other = os.environ.get("OTHER_JAX_PYTHON")
    if not other:
        pytest.skip("needs OTHER_JAX_PYTHON, a Python with another JAX")
    script = "import importlib.metadata; print(importlib.metadata.version('jaxlib'))"
    before, after = (
        host.run(other, "-c", script).stdout.strip(),
        importlib.metadata.version("jaxlib"),
    )
    if before == after:
        pytest.skip("OTHER_JAX_PYTHON has this JAX")
    for python in (other, sys.executable):
        # The other shape's key differs in fewer fields than the old JAX's, but is not the cause.
        host.run(*under_run(host, python, *calling(step, [8, 32])[1:]))
    miss = latest(daemon)
    assert f"jaxlib {before} → {after}" in changes(miss)["compiler"]
    assert "unit" not in changes(miss)


@pytest.mark.fleet
def test_summary_comes_with_an_entry_from_the_fleet(fleet):
    a = fleet.join()
    compile_once(a, "step", unit="#1", summary="constant 0.001")
    settle(a)
    b = fleet.join()
    compile_once(b, "step", unit="#1")
    compile_once(b, "step", unit="#2", summary="constant 0.003")
    assert latest(b)["changes"] == ["the program changed: constant 0.001 → 0.003"]
