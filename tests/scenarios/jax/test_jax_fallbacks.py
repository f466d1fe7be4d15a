"""When the JAX adapter cannot help, the program runs as it would without it."""

import importlib.util
import json
import signal
from pathlib import Path

import pytest

from harness import WORKLOADS
from python_children import calling, our_lines

pytestmark = pytest.mark.jax


def double():
    import count_compiles
    import jax

    compiles = count_compiles.watch()
    print(jax.jit(lambda x: x * 2)(4.0), len(compiles))


def test_programs_that_no_cache_can_hold_are_counted_by_reason(daemon, jobs):
    def worker():
        import jax
        import numpy as np
        from jax.experimental.custom_partitioning import custom_partitioning
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        rows = NamedSharding(Mesh(jax.devices(), "a"), PartitionSpec("a"))
        x = jax.device_put(np.ones(2, "float32"), rows)
        for factor in 2, 3:

            def partition(mesh, arguments, result, factor=factor):
                return mesh, lambda x: x * factor, rows, (rows,)

            scale = custom_partitioning(lambda x: x)
            scale.def_partition(partition, lambda *_: rows, sharding_rule="i -> i")
            print(jax.jit(scale)(x))
        jax.jit(lambda x: jax.debug.inspect_array_sharding(x, callback=print) or x)(x)
        jax.jit(lambda x: x + 1, compiler_options={"fdo_profile": b"profile"})(1.0)
        jax.config.update("jax_compilation_cache_expect_pgle", True)
        print(jax.jit(lambda x: x + 1)(1.0))
        client = type(jax.devices()[0].client)
        client.runtime_type = "remote"
        print(jax.jit(lambda x: x + 2)(1.0))
        client.supports_executable_serialization = False
        print(jax.jit(lambda x: x + 3)(1.0))

    env = {"JAX_NUM_CPU_DEVICES": 2}
    plain = jobs.run(worker, env=env, cached=False).stdout
    assert plain.startswith("[2. 2.]\n[3. 3.]\n")
    done = jobs.run(worker, env=env, flags=[])
    assert done.stdout == plain
    assert "7 not cached" in done.stderr
    reasons = {"jax.custom_partitioning": 2, "jax.host_callbacks": 1, "jax.pgle": 2}
    reasons |= {"jax.other_platform": 1, "jax.cannot_serialize": 1}
    daemon.expect(leases=0, uncached=reasons)


def test_automatic_pgle_is_left_to_jax(daemon, jobs):
    assert jobs.run(double, env={"JAX_ENABLE_PGLE": "true"}).stdout == "8.0 1\n"
    daemon.expect(leases=0, uncached={"jax.pgle": 1})


@pytest.mark.parametrize("when", ["never", "before the backend", "after the backend"])
def test_compiler_passes_written_in_python_are_not_skipped(daemon, jobs, when):
    def worker(when):
        import jax
        from jax.extend import xla

        seen = []
        if when == "after the backend":
            jax.devices()
        if when != "never":
            xla.register_hlo_module_transformation(
                lambda module: seen.append(b"lambda" in module), name="mine", platforms="cpu"
            )
        print(jax.jit(lambda x: x * 2)(4.0), any(seen))

    if not (Path(importlib.util.find_spec("jax").origin).parent / "extend" / "xla.py").exists():
        pytest.skip("this JAX cannot register compiler passes")
    assert jobs.run(worker, when).stdout == f"8.0 {when != 'never'}\n"
    if when == "never":
        daemon.expect(entries=1, uncached={})
    else:
        daemon.expect(entries=0, uncached={"jax.custom_passes": 1})


def test_a_backend_that_cannot_serialize_releases_its_waiters_together(daemon, jobs):
    def worker():
        import jax
        from jax._src.lib import xla_client

        def refuse(client, executable):
            print("compiled")
            input()
            raise jax.errors.JaxRuntimeError("UNIMPLEMENTED: no serialization")

        xla_client.Client.serialize_executable = refuse
        print(jax.jit(lambda x: x * 2)(4.0))

    workers = [jobs.spawn(worker) for _ in range(3)]
    daemon.wait_for(waiting=2)
    for child in workers:
        child.send("go on")
    for child in workers:
        done = child.finish()
        assert done.stdout == "compiled\n8.0\n"
        assert any("UNIMPLEMENTED" in line for line in our_lines(done.stderr))
    daemon.expect(leases=1, passes=2, entries=0, uncached={"jax.cannot_serialize": 3})


@pytest.mark.parametrize(
    "change",
    [
        "old = compiler.compile_or_get_cached; compiler.compile_or_get_cached = lambda *a: old(*a)",
        "cache_key.get = lambda module, devices, compile_options, backend, new=None: 'key'",
        "cache_key.get = lambda module, devices, compile_options, backend: 'rewritten'",
        "del cache_key._hash_xla_flags",
    ],
)
def test_unrecognised_internals_are_left_alone_with_one_line(daemon, jobs, change):
    def worker(change):
        import jax
        from jax._src import cache_key, compiler

        jax.config.update("jax_enable_compilation_cache", False)
        exec(change, {"cache_key": cache_key, "compiler": compiler})
        print(jax.jit(lambda x: x * 2)(4.0), jax.jit(lambda x: x * 3)(4.0))

    done = jobs.run(worker, change)
    assert done.stdout == "8.0 12.0\n"
    [line] = our_lines(done.stderr)
    assert "does not recognise" in line
    daemon.expect(leases=0, uncached={"jax.unrecognised": 2})


def test_a_hit_that_will_not_load_is_rejected_and_compiled_once(host, daemon, jobs):
    def damage():
        (host.folder / "damaged").write_bytes(b"not an executable")
        host.cli("put", "--replace", entry["key"], "damaged")

    jobs.run(double)
    [entry] = daemon.json("ls")
    damage()
    done = [child.finish() for child in [jobs.spawn(double) for _ in range(3)]]
    assert sorted(worker.stdout for worker in done) == ["8.0 0\n", "8.0 0\n", "8.0 1\n"]
    assert any("would not load" in worker.stderr for worker in done)
    daemon.expect(rejections=1, leases=2)
    assert jobs.run(double).stdout == "8.0 0\n"

    # The second rejection in a row makes the key pass, and the job still runs.
    damage()
    assert jobs.run(double).stdout == "8.0 1\n"
    daemon.expect(rejections=2, leases=2, passes=1)


def test_a_worker_that_can_load_nothing_stops_trying(host, daemon, jobs):
    def worker():
        import jax
        from jax._src.lib import xla_client

        def refuse(*arguments):
            print("loading")
            raise MemoryError(input())

        xla_client.Client.deserialize_executable = refuse
        print(jax.jit(lambda x: x * 2)(4.0))

    jobs.run(double)
    [entry] = daemon.json("ls")
    host.cli("get", entry["key"], "-o", "sound")
    child = jobs.spawn(worker)
    for _ in range(2):
        assert child.read_line() == "loading"
        # Another worker's publish, so that there is a hit again however often it rejects.
        host.cli("put", "--replace", entry["key"], "sound")
        child.send("no room")
    assert child.finish().stdout == "8.0\n"
    daemon.expect(entries=1, uncached={"jax.will_not_load": 1})


def test_result_with_a_layout_of_its_own_is_right_after_a_hit(daemon, jobs):
    def worker():
        import jax
        import numpy as np
        from jax.experimental import layout

        kind = getattr(layout, "DeviceLocalLayout", None) or layout.Layout
        by_column = layout.Format(kind((1, 0)), jax.sharding.SingleDeviceSharding(jax.devices()[0]))
        x = np.arange(6, dtype="float32").reshape(2, 3)
        y = jax.jit(lambda x: x + 1, out_shardings=by_column)(x)
        print(np.asarray(jax.jit(lambda y: y * 2)(y)).tolist())

    for _ in ("cold", "warm"):
        assert jobs.run(worker).stdout == "[[2.0, 4.0, 6.0], [8.0, 10.0, 12.0]]\n"
    stats = daemon.stats()
    assert stats["hits"] == 2 or stats["uncached"] == {"jax.layouts": 4}


def test_jaxs_own_off_switch_is_honoured(daemon, jobs):
    def worker():
        import jax

        print(jax.jit(lambda x: x + 1)(1))

    assert jobs.run(worker, env={"JAX_ENABLE_COMPILATION_CACHE": "false"}).stdout == "2\n"
    daemon.expect(leases=0, uncached={"jax.cache_disabled": 1})


def test_a_compile_error_is_jaxs_own_and_stores_nothing(daemon, jobs):
    def worker():
        import jax

        try:
            jax.jit(lambda x: x * 2, compiler_options={"xla_no_such_option": 1})(4.0)
        except jax.errors.JaxRuntimeError as error:
            print(error)

    plain = jobs.run(worker, cached=False).stdout
    assert "xla_no_such_option" in plain
    assert jobs.run(worker).stdout == plain
    daemon.expect(leases=1, compiling=0, entries=0)


def test_ctrl_c_ends_a_worker_that_waits(daemon, jobs):
    def worker():
        import jax
        from jax._src import compiler

        def stall(backend, module, executable_devices, options, host_callbacks):
            print("compiling")
            input()

        compiler.backend_compile_and_load = stall
        jax.jit(lambda x: x * 2)(4.0)

    assert jobs.spawn(worker).read_line() == "compiling"
    waiter = jobs.spawn(worker, fork=False)
    daemon.wait_for(waiting=1)
    waiter.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in waiter.finish(status=None).stderr


@pytest.mark.parametrize("missing", [{}, {"ONCECACHE_LIBRARY": "/absent.so"}])
def test_without_a_daemon_or_a_library_jax_keeps_its_own_cache_and_dumps(host, jobs, missing):
    env = missing | {
        "PYTHONPATH": f"{WORKLOADS}:{host.build.python_path}",
        "ONCECACHE_JOB": "job",
        "XLA_FLAGS": "--xla_dump_to=dumps",
        "JAX_COMPILATION_CACHE_DIR": "jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
    }
    done = jobs.run(double, env=env, cached=False)
    assert done.stdout == "8.0 1\n"
    assert len(our_lines(done.stderr)) == 1
    assert list((host.folder / "dumps").glob("module_*before_optimizations.txt"))
    assert list((host.folder / "jax").glob("jit__lambda*"))


def test_program_that_is_not_cached_is_named_once_for_all_workers(host, daemon, jobs):
    def worker():
        import jax

        def train_step(x):
            return x * 2

        jax.jit(train_step, compiler_options={"fdo_profile": b"profile"})(1.0)

    twice = ["sh", "-c", '"$@"; "$@"', "sh", *calling(worker)]
    done = jobs.run(*twice, env={"ONCECACHE_SLOW_COMPILE": "0"}, flags=["--trace=t"])
    named, closing = our_lines(done.stderr)
    assert named.startswith("oncecache: jit_train_step is not cached (jax.pgle), and took ")
    assert named.endswith("pass no fdo_profile.")
    assert "2 not cached (jax.pgle: jit_train_step took " in closing
    assert "Not cached (jax.pgle)" in daemon.cli("explain", "jit_train_step").stdout
    events = json.loads((host.folder / "t").read_text())["traceEvents"]
    assert sum(event["name"] == "not cached jit_train_step" for event in events) == 2
    assert {"starting", "lowering"} <= {event.get("cat") for event in events}
