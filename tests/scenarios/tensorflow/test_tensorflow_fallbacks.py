"""TensorFlow's dumps, what is not cached, and that no trouble fails or hangs a job."""

import os
import shlex
import signal

import pytest

from python_children import calling, our_lines
from tensorflow_jobs import MARKS, STEP
from tools import needs

pytestmark = MARKS


def files(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*"))


def test_only_the_publisher_dumps(host, daemon, jobs):
    def dumping(folder):
        return {"XLA_FLAGS": f"--xla_dump_to={folder} --xla_dump_hlo_as_text"}

    plain = jobs.run(*STEP, env=dumping("plain"), cached=False)
    workers = [jobs.spawn(*STEP, env=dumping("dümps")) for _ in range(2)]
    assert [worker.finish().stdout for worker in workers] == [plain.stdout] * 2
    assert jobs.run(*STEP, env=dumping("later"), flags=["--verify"]).stdout == plain.stdout

    [entry] = daemon.json("ls")
    [folder] = (host.folder / "dümps").iterdir()
    assert folder.name == f"step-{entry['key'][:12]}"
    assert files(folder) == files(host.folder / "plain") != []
    assert not (host.folder / "later").exists()
    daemon.expect(leases=1, hits=2)


def test_without_a_daemon_it_compiles_and_dumps_as_usual(host, jobs):
    def installed(script):
        import runpy
        import sys

        import oncecache

        oncecache.install()
        sys.argv = [script]
        runpy.run_path(script)

    plain = jobs.run(*STEP, env={"XLA_FLAGS": "--xla_dump_to=plain"}, cached=False)
    env = {"XLA_FLAGS": "--xla_dump_to=dumps", "PYTHONPATH": host.build.python_path}
    alone = jobs.run(installed, str(STEP[-1]), env=env, cached=False)
    assert alone.stdout == plain.stdout
    assert len(our_lines(alone.stderr)) == 1
    assert files(host.folder / "dumps") == files(host.folder / "plain")


def failing():
    import tensorflow as tf

    # Without the pass that expands it, XLA has no code for this.
    cholesky = tf.function(tf.linalg.cholesky, jit_compile=True, autograph=False)
    try:
        print(cholesky(tf.eye(2)))
    except tf.errors.OpError as error:
        print(type(error).__name__, error.message.splitlines()[0])


def test_a_failed_compile_leaves_nobody_waiting(daemon, jobs):
    env = {"XLA_FLAGS": "--xla_disable_hlo_passes=cholesky_expander"}
    expected = jobs.run(failing, env=env, cached=False).stdout
    assert "Error" in expected
    assert jobs.run(failing, env=env).stdout == expected

    holder = jobs.hold(daemon.json("explain")[0]["key"])
    workers = [jobs.spawn(failing, env=env) for _ in range(3)]
    daemon.wait_for(waiting=3)
    holder.finish()
    assert [worker.finish().stdout for worker in workers] == [expected] * 3
    daemon.expect(leases=3, passes=2, entries=0, waiting=0)


def test_a_hit_that_will_not_load_is_compiled_again(host, daemon, jobs):
    expected = jobs.run(*STEP).stdout
    [entry] = daemon.json("ls")
    host.cli("put", "--replace", entry["key"], host.write("damaged", "not an executable"))
    done = jobs.run(*STEP)
    assert done.stdout == expected
    assert "would not load" in done.stderr
    daemon.expect(rejections=1, leases=2)
    assert jobs.run(*STEP, flags=["--require-hits"]).stdout == expected


def test_a_compile_needs_no_gil(daemon, jobs):
    def holding_the_gil():
        import tensorflow as tf

        step = tf.function(lambda x: tf.where(x > 1), jit_compile=True, autograph=False)
        concrete = step.get_concrete_function(tf.range(4.0))
        tf.config.experimental.set_synchronous_execution(False)
        # Asking for the shape waits for the result, and does not release the GIL.
        print(concrete(tf.range(4.0)).shape)

    assert [jobs.run(holding_the_gil).stdout for _ in range(2)] == ["(2, 1)\n"] * 2
    daemon.expect(leases=1, hits=1)


def test_threads_and_forked_children_share_compiles(daemon, jobs):
    def everywhere():
        import os
        from concurrent.futures import ThreadPoolExecutor

        import tensorflow as tf

        def run(number):
            times = tf.function(lambda x: x * (2 + number % 2), jit_compile=True, autograph=False)
            return int(times(tf.constant(5)))

        # TensorFlow does not survive a fork once it has run anything.
        child = os.fork()
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(run, range(4)))
        if child:
            assert os.waitpid(child, 0)[1] == 0
        print(results)

    assert jobs.run(everywhere).stdout == "[10, 15, 10, 15]\n" * 2
    daemon.expect(leases=2, hits=6)


def test_a_job_ends_while_a_thread_waits_for_a_compile(daemon, jobs):
    def leaving(script):
        import runpy
        import sys
        import threading

        sys.argv = [script]
        threading.Thread(target=runpy.run_path, args=[script], daemon=True).start()
        sys.stdin.read()

    jobs.run(*STEP)
    [entry] = daemon.json("ls")
    daemon.cli("rm", entry["key"])
    holder = jobs.hold(entry["key"])
    job = jobs.spawn(leaving, str(STEP[-1]))
    daemon.wait_for(waiting=1)
    assert job.finish().stdout == ""
    daemon.wait_for(waiting=0)
    holder.finish()


def test_ctrl_c_during_a_wait_is_raised_once_the_compile_has_ended(daemon, jobs):
    jobs.run(*STEP)
    [entry] = daemon.json("ls")
    daemon.cli("rm", entry["key"])
    holder = jobs.hold(entry["key"])
    job = jobs.spawn(*STEP, "print(os.getpid())")
    pid = int(job.read_line())
    daemon.wait_for(waiting=1)
    os.kill(pid, signal.SIGINT)
    holder.finish()
    done = job.finish(None)
    assert done.stdout == ""
    assert "KeyboardInterrupt" in done.stderr
    daemon.expect(entries=1, waiting=0)


def worker_of_two():
    import json
    import os
    import sys

    cluster = {"worker": ["localhost:2220", "localhost:2221"]}
    task = {"type": "worker", "index": int(sys.argv[1])}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    square = tf.function(lambda x: x * x, jit_compile=True, autograph=False)
    squares = strategy.run(square, [tf.constant(2.0 + task["index"])])
    sys.stdout.write(f"{strategy.reduce('sum', squares, None).numpy()}\n")


@needs("ip")
def test_the_workers_of_a_strategy_compile_once(daemon, jobs):
    worker = shlex.join(calling(worker_of_two))
    script = f"ip link set lo up; {worker} 0 & {worker} 1; wait $!"
    assert jobs.run("sh", "-ec", script).stdout == "13.0\n" * 2
    daemon.expect(leases=1, hits=1)


def test_programs_that_are_more_than_their_hlo_are_not_cached(daemon, jobs):
    def programs():
        import tensorflow as tf
        from tensorflow.compiler.tf2xla.ops import gen_xla_ops
        from tensorflow.compiler.tf2xla.python import xla

        def compiled(function):
            return tf.function(function, jit_compile=True, autograph=False)

        x = tf.ones(2)
        draws = [compiled(lambda x: x * tf.random.uniform([2]))(x).numpy() for _ in range(2)]
        assert draws[0][0] != draws[1][0]
        print(draws)
        print(compiled(lambda x: gen_xla_ops.xla_all_reduce(x, [[0]], "Add", "CrossReplica"))(x))
        text = compiled(lambda x: x + x).experimental_get_compiler_ir(x)("optimized_hlo")
        print(text.splitlines()[0])
        try:
            compiled(lambda x: xla.custom_call_v2("absent", [x], [tf.TensorSpec([2])]))(x)
        except tf.errors.OpError as error:
            print(type(error).__name__)

    assert jobs.run(programs).stdout == jobs.run(programs, cached=False).stdout
    reasons = {"random_state": 2, "communication": 1, "other_caller": 1, "custom_call": 1}
    daemon.expect(leases=0, uncached={f"tensorflow.{k}": count for k, count in reasons.items()})


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [
        ("TF_XLA_FLAGS", "--tf_xla_persistent_cache_directory=own", "own_cache"),
        ("XLA_FLAGS", "--xla_dump_to=own --xla_dump_hlo_unoptimized_snapshots", "unmovable_dumps"),
        ("XLA_FLAGS", "--xla_dump_hlo_as_text", "unmovable_dumps"),
        ("XLA_FLAGS", "--xla_fuel=algsimp=1", "debug_flag"),
        ("XLA_FLAGS", "--xla_gpu_algorithm_denylist_path=list", "flag_input"),
        ("XLA_FLAGS", "--xla_gpu_per_fusion_autotune_cache_dir=choices", "flag_input"),
        ("XLA_FLAGS", "--xla_gpu_experimental_autotuner_cache_dir=choices", "flag_input"),
    ],
)
def test_settings_that_rule_the_cache_out(host, daemon, jobs, variable, value, reason):
    done = jobs.run(*STEP, env={variable: value})
    assert len(our_lines(done.stderr)) == 1
    assert bool(list(host.folder.glob("own/xla_compile_cache*"))) == (reason == "own_cache")
    assert done.stdout == jobs.run(*STEP, env={variable: value}, cached=False).stdout
    daemon.expect(leases=0, uncached={f"tensorflow.{reason}": 1})


def test_an_unknown_release_is_left_alone_and_counted_only_if_it_uses_xla(daemon, jobs):
    def unknown():
        from oncecache.adapters import tensorflow as adapter

        adapter._KNOWN_BUILDS.clear()
        import tensorflow as tf

        for jit_compile in None, True:
            double = tf.function(lambda x: x * 2, jit_compile=jit_compile, autograph=False)
            print(double(tf.constant(4)).numpy())

    done = jobs.run(unknown)
    assert done.stdout == "8\n8\n"
    [line] = our_lines(done.stderr)
    assert "does not recognise 2.21.0" in line
    daemon.expect(leases=0, uncached={"tensorflow.unrecognised": 1})
