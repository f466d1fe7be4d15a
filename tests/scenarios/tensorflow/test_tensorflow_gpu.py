"""TensorFlow's jit_compile on the null GPU, where a hit must launch what a compile launches."""

import shutil
import sys

import pytest

from entries import plant
from harness import WORKLOADS
from tensorflow_jobs import MARKS, STEP
from tools import cuda_toolkit, needs

pytestmark = [*MARKS, needs("nvcc")]


def compiled_launches(job):
    """Without TensorFlow's own kernels, which the null GPU names by their place in a library."""
    launches = [launch for launch in job.launches if "code=" in launch.details]
    # Eigen goes on after this, with uninitialized properties that it now and then divides by.
    assert launches and "Failed to initialize GPU device" not in job.stderr
    return launches


@pytest.mark.smoke
def test_two_workers_compile_and_dump_once_and_a_third_loads(host, daemon, gpu_jobs):
    env = {"XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_dump_to=dumps"}
    workers = [gpu_jobs.spawn(*STEP, env=env) for _ in range(2)]
    done = [worker.finish() for worker in workers]
    done.append(gpu_jobs.run(*STEP, env=env, flags=["--require-hits"]))
    plain = gpu_jobs.run(*STEP, cached=False)
    assert [compiled_launches(job) for job in done] == [compiled_launches(plain)] * 3
    assert [job.stdout for job in done] == [plain.stdout] * 3
    [folder] = (host.folder / "dumps").iterdir()
    assert len(list(folder.glob("*.ptx"))) == 1
    daemon.expect(leases=1, hits=2, uncached={})


# The null GPU has no cuFFT, and its kernels compute no sizes.
_LEFT_OUT = ["fft", "dynamic_shape", "unique", "bound"]


@pytest.mark.parametrize(("workload", "programs"), [("operations", 21), ("train", 2)])
def test_hits_launch_the_kernels_of_an_uncached_run_and_verify(
    daemon, gpu_jobs, workload, programs
):
    command = sys.executable, WORKLOADS / f"tensorflow_{workload}.py", *_LEFT_OUT
    expected = compiled_launches(gpu_jobs.run(*command, cached=False))
    for flags in [], ["--require-hits"], ["--verify"]:
        assert compiled_launches(gpu_jobs.run(*command, flags=flags)) == expected
    daemon.expect(leases=programs, verified_hits=programs, differing_hits=0, uncached={})


def test_a_difference_that_autotuning_could_cause_is_not_comparable(daemon, gpu_jobs):
    def keys():
        return {entry["key"] for entry in daemon.json("ls", "--name", "step")}

    env = {"XLA_FLAGS": ""}
    tuned = gpu_jobs.run(*STEP, env=env)
    [target] = keys()
    hit = compiled_launches(gpu_jobs.run(*STEP, env=env, flags=["--require-hits"]))
    assert hit == compiled_launches(tuned)[-len(hit) :]

    gpu_jobs.run(*STEP, "scale = 0.75", env=env)
    [source] = keys() - {target}
    plant(daemon, source, target)
    gpu_jobs.run(*STEP, env=env, flags=["--verify"], status=1)
    daemon.expect(differing_hits=0, unverified={"tensorflow.autotuned": 1}, rejections=0)


def test_a_hit_runs_on_the_gpu_that_asks(daemon, gpu_jobs):
    gpu_jobs.run(*STEP)
    second = [*STEP, "device = 'GPU:1'"]
    launches = compiled_launches(gpu_jobs.run(*second, env={"NULLGPU_COUNT": 2}))
    assert launches == compiled_launches(
        gpu_jobs.run(*second, env={"NULLGPU_COUNT": 2}, cached=False)
    )
    assert {launch.device for launch in launches} == {1}
    daemon.expect(leases=1, hits=1)


def test_the_allocators_limit_is_in_the_key_but_not_its_last_digits(daemon, gpu_jobs):
    def run(*statements):
        compiled_launches(gpu_jobs.run(*STEP, *statements))

    def split(*limits):
        devices = f"list(map(tf.config.LogicalDeviceConfiguration, {limits}))"
        gpu = "tf.config.list_physical_devices('GPU')[0]"
        return f"tf.config.set_logical_device_configuration({gpu}, {devices})"

    run(split(1024))
    run(split(300, 1100), "device = 'GPU:1'")
    daemon.expect(leases=1, hits=1)
    run(split(300, 1100))
    daemon.expect(leases=2, hits=1, uncached={})
    assert "1024 MiB → 256 MiB" in daemon.cli("explain").stdout


def test_a_sessions_fraction_of_the_memory_is_in_the_key(daemon, gpu_jobs):
    def session(fraction):
        import tensorflow.compat.v1 as tf

        tf.disable_eager_execution()
        options = tf.GPUOptions(per_process_gpu_memory_fraction=fraction)
        # Before a trace, which would make the process's allocator with the default limit.
        first = tf.Session(config=tf.ConfigProto(gpu_options=options))
        x = tf.placeholder("float32", [2])
        y = tf.function(tf.sin, jit_compile=True, autograph=False)(x)
        first.run(y, {x: [1, 2]})

    for fraction in 0.01, 0.02, 0.01:
        compiled_launches(gpu_jobs.run(session, fraction))
    daemon.expect(leases=2, hits=1, uncached={})
    assert "memory_limit" in daemon.cli("explain").stdout


def toolkit_copy(host, name, changed=""):
    """The flags that choose a copy of the toolkit, in which one file may have a byte more."""
    toolkit = cuda_toolkit(host)
    for path in "bin/ptxas", "bin/nvlink", "nvvm/libdevice/libdevice.10.bc":
        copy = host.folder / name / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(toolkit / path, copy)
        if copy.name == changed:
            with copy.open("ab") as file:
                file.write(bytes(4))
    return {"XLA_FLAGS": f"--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={host.folder / name}"}


def test_each_input_alone_is_a_miss_that_explain_names(host, daemon, gpu_jobs):
    gpu_jobs.run(*STEP)
    gpu_jobs.run(*STEP, env=toolkit_copy(host, "same"))
    changes = [
        ({"NULLGPU_NAME": "NVIDIA H200"}, "H200"),
        ({"NULLGPU_MEMORY_MIB": 40000}, "device_memory_size"),
        ({"NULLGPU_DRIVER": 13010}, "13000 → 13010"),
        ({"XLA_FLAGS": ""}, "xla_gpu_autotune_level"),
        (toolkit_copy(host, "a", "ptxas"), "ptxas"),
        (toolkit_copy(host, "b", "nvlink"), "nvlink"),
        (toolkit_copy(host, "c", "libdevice.10.bc"), "libdevice"),
    ]
    for count, (env, cause) in enumerate(changes, 2):
        gpu_jobs.run(*STEP, env=env)
        daemon.expect(leases=count, hits=1)
        assert cause in daemon.cli("explain").stdout.rpartition("\nstep ")[2]


def test_tools_that_cannot_be_identified_rule_the_cache_out(host, daemon, gpu_jobs):
    env, ptxas = toolkit_copy(host, "tools"), host.folder / "tools/bin/ptxas"
    first = "tf.function(tf.sin, jit_compile=True, autograph=False)(tf.constant([1.0]))"
    gpu_jobs.run(*STEP, first, f"open({str(ptxas)!r}, 'ab').write(b'0')", env=env)
    daemon.expect(leases=1, uncached={"tensorflow.cuda_tools": 1})

    ptxas.write_text(f'#!/bin/sh\nexec {cuda_toolkit(host)}/bin/ptxas "$@"\n')
    compiled_launches(gpu_jobs.run(*STEP, env=env))
    daemon.expect(leases=1, uncached={"tensorflow.cuda_tools": 2})
