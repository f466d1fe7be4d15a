"""TensorFlow's jit_compile on the CPU: hits are right, and each input is in the key."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from entries import differences, names, plant
from harness import ROOT, WORKLOADS
from tensorflow_jobs import MARKS, NO_NETWORK, PACKAGE, STEP
from tools import needs

pytestmark = MARKS


@pytest.mark.smoke
def test_two_workers_compile_once_and_a_third_compiles_nothing(daemon, jobs):
    workers = [jobs.spawn(*STEP) for _ in range(2)]
    results = [worker.finish().stdout for worker in workers]
    daemon.expect(leases=1, hits=1, uncached={})
    third = jobs.run(*STEP, flags=["--require-hits"])
    assert [*results, third.stdout] == [jobs.run(*STEP, cached=False).stdout] * 3
    assert "SIGILL" not in third.stderr
    assert names(daemon) == ["step"]
    assert "tensorflow" in daemon.cli("stats").stdout


@pytest.mark.parametrize(("workload", "programs"), [("operations", 26), ("train", 2)])
def test_hits_give_the_bytes_of_an_uncached_run_and_verify(daemon, jobs, workload, programs):
    command = sys.executable, WORKLOADS / f"tensorflow_{workload}.py"
    expected = jobs.run(*command, cached=False).stdout
    for flags in [], ["--require-hits"], ["--verify"]:
        assert jobs.run(*command, flags=flags).stdout == expected
    daemon.expect(leases=programs, verified_hits=programs, differing_hits=0, uncached={})


def test_auto_clustering_is_cached(daemon, jobs):
    def clustered():
        import tensorflow as tf

        step = tf.function(lambda x: tf.tanh(x * x + x) * 3 - tf.exp(x), autograph=False)
        print([step(tf.range(4.0)).numpy() for _ in range(3)])

    env = {"TF_XLA_FLAGS": "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"}
    expected = jobs.run(clustered, env=env, cached=False).stdout
    assert [jobs.run(clustered, env=env).stdout for _ in range(2)] == [expected] * 2
    daemon.expect(leases=1, hits=1)


def test_each_input_alone_is_a_miss_that_explain_names(daemon, jobs):
    jobs.run(*STEP)
    changes = [
        (["scale = 0.75"], {}, "the program changed"),
        (["table[13] = -1.0"], {}, "the program changed"),
        (["size = 5"], {}, "f32[4,4] → f32[5,5]"),
        (["dtype = tf.float64"], {}, "f64[4,4]"),
        ([], {"XLA_FLAGS": "--xla_cpu_enable_fast_math=true"}, "xla_cpu_enable_fast_math=true"),
        (["os.environ['XLA_FLAGS'] = '--xla_cpu_max_isa=SSE4_2'"], {}, "SSE4_2"),
        ([], {"TF_ENABLE_ONEDNN_OPTS": "0"}, "TF_ENABLE_ONEDNN_OPTS=0"),
        (["os.environ['ONEDNN_MAX_CPU_ISA'] = 'AVX2'"], {}, "ONEDNN_MAX_CPU_ISA=AVX2"),
        (["tf.config.experimental.enable_op_determinism()"], {}, "op_determinism=0 → 1"),
        (["tf.config.threading.set_intra_op_parallelism_threads(61)"], {}, "61"),
    ]
    for count, (statements, env, cause) in enumerate(changes, 2):
        plain = jobs.spawn(*STEP, *statements, env=env, cached=False)
        assert jobs.run(*STEP, *statements, env=env).stdout == plain.finish().stdout
        daemon.expect(leases=count, hits=0)
        assert cause in daemon.cli("explain").stdout.rpartition("\nstep ")[2]


def test_another_processor_is_a_miss(host, daemon, jobs):
    def on_processor(path, script):
        import runpy
        import sys

        from oncecache.adapters import machine

        machine.CPUINFO, sys.argv = path, [script]
        runpy.run_path(script)

    other = Path("/proc/cpuinfo").read_text().replace(" sse4_2", "")
    jobs.run(*STEP)
    jobs.run(on_processor, str(host.write("cpuinfo", other)), str(STEP[-1]))
    daemon.expect(leases=2, hits=0)
    assert "without sse4_2" in daemon.cli("explain").stdout


def test_another_install_hits_and_another_build_is_left_alone(host, daemon, jobs):
    site, library = host.folder / "site", "libtensorflow_framework.so.2"
    shutil.copytree(
        PACKAGE, site / "tensorflow", copy_function=os.symlink, ignore=lambda *_: ["include"]
    )
    [record] = Path(PACKAGE).parent.glob("tensorflow*.dist-info")
    shutil.copytree(record, site / record.name)
    expected = jobs.run(*STEP).stdout
    assert jobs.run(*STEP, env={"PYTHONPATH": site}).stdout == expected
    daemon.expect(leases=1, hits=1)

    (site / "tensorflow" / library).unlink()
    (site / "tensorflow" / library).write_bytes(Path(PACKAGE, library).read_bytes() + b"\0")
    for env, cause in (
        ({"PYTHONPATH": site}, "does not recognise 2.21.0 as this tensorflow build"),
        ({"LD_LIBRARY_PATH": site / "tensorflow"}, f"the loaded {library} is not the one"),
    ):
        done = jobs.run(*STEP, env=env)
        assert done.stdout == expected
        assert cause in done.stderr
    daemon.expect(leases=1, hits=1, uncached={"tensorflow.unrecognised": 2})


def test_what_was_traced_before_is_not_in_the_key(daemon, jobs):
    jobs.run(*STEP)
    jobs.run(*STEP, "tf.function(tf.sin, jit_compile=True, autograph=False)(tf.ones(1))")
    daemon.expect(leases=2, hits=1)


def test_explain_shows_the_constant_that_changed(daemon, jobs):
    for statement in "", "scale = 0.75":
        jobs.run(*STEP, statement, flags=["--keep-ir"])
    lines = [line.strip() for line in daemon.cli("explain").stdout.splitlines()]
    [before, after] = [line for line in lines if line.startswith(("-", "+"))]
    assert "constant(0.25)" in before
    assert "constant(0.75)" in after


def test_verify_finds_a_planted_entry_and_the_job_gets_the_right_result(daemon, jobs):
    right = jobs.run(*STEP).stdout
    [target] = [entry["key"] for entry in daemon.json("ls")]
    wrong = jobs.run(*STEP, "table[13] = -1.0").stdout
    [source] = {entry["key"] for entry in daemon.json("ls")} - {target}
    plant(daemon, source, target)
    assert jobs.run(*STEP).stdout == wrong != right

    assert jobs.run(*STEP, flags=["--verify"], status=1).stdout == right
    [difference] = differences(daemon)
    assert "12, -1, 14" in difference["versions"]["diff"]


@pytest.mark.parametrize("own_cache", [False, True])
def test_doctor_says_whether_it_engages(host, daemon, jobs, own_cache):
    env = {"TF_XLA_FLAGS": "--tf_xla_persistent_cache_directory=own"} if own_cache else {}
    doctor = [*NO_NETWORK, host.build.cli, "doctor", "--python", sys.executable, "--json"]
    report = json.dumps(json.loads(host.run(*doctor, env=env, status=None).stdout))
    problem = "without the cache: it has a persistent cache of its own"
    assert f"2.21.0 compiles {problem if own_cache else 'through the cache'}" in report
    daemon.expect(uncached={})
    assert "_increment" not in daemon.cli("explain").stdout


@needs("g++")
def test_the_layouts_in_c_are_those_of_the_headers(host):
    include = Path(PACKAGE, "include")
    external = (
        *("highwayhash", "farmhash_archive/src", "ml_dtypes_py"),
        *("llvm-project/llvm/include", "llvm-project/mlir/include"),
    )
    folders = [ROOT, include, *(include / "external" / name for name in external)]
    flags = ["-std=c++17", "-fsyntax-only", "-fno-access-control", "-w", "-DNDEBUG"]
    source = Path(__file__).with_name("layouts.cc")
    host.run("g++", *flags, *(f"-I{folder}" for folder in folders), source)
