"""A run that hits does what a run without the cache does, with autotuning and CUDA graphs on.

On the null GPU, it must launch the same kernels, on the same devices and in the same order. On a
real GPU, it must give the same numbers.
"""

import json
import math
import shutil
import sys

import pytest

from gpu_jobs import JAX_PLUGIN, needing
from harness import WORKLOADS
from python_children import our_lines

pytestmark = pytest.mark.gpu

JAX = sys.executable, WORKLOADS / "jax_gpu_steps.py"
TORCH = sys.executable, WORKLOADS / "torch_gpu_steps.py"
PLAIN, COLD, WARM = {"cached": False}, {}, {"flags": ("--quiet", "--require-hits")}

with_jax = needing(JAX_PLUGIN)


def with_torch(test):
    return pytest.mark.torch(needing("torch", "triton")(test))


def steps_of(job):
    """For each step, the launches on each device. Devices keep no order between them."""
    steps = [{}]
    for launch in job.launches:
        if launch.kernel == "end_of_step":
            steps.append({})
        else:
            steps[-1].setdefault(launch.device, []).append(launch)
    return steps[:-1]


def is_subsequence(part, whole):
    remaining = iter(whole)
    return all(each in remaining for each in part)


def assert_same_launches(plain, hit):
    (plain_first, *plain_rest), (hit_first, *hit_rest) = steps_of(plain), steps_of(hit)
    assert hit_rest == plain_rest and all(hit_rest)
    # Without the cache, the first step also launches the candidates that an autotuner times.
    assert hit_first.keys() == plain_first.keys()
    for device, launches in hit_first.items():
        assert is_subsequence(launches, plain_first[device])
        own = [launch for launch in hit_rest[0][device] if "code=" in launch.details]
        assert is_subsequence(own, launches)


def assert_same_numbers(plain, hit):
    expected, found = (json.loads(job.stdout.splitlines()[-1]) for job in (plain, hit))
    assert all(math.isfinite(number) and number != 0 for number in expected)
    # Two compiles may time their candidates differently, and so add in another order.
    assert found == pytest.approx(expected, rel=2e-3)


@pytest.fixture
def compare(host, daemon, gpu_jobs):
    """Runs a job without the cache, cold and warm. Gives the launches of the warm run's ranks."""
    if not gpu_jobs.real:
        # A kernel's line table names the folder that Inductor wrote it to, which is the job's own.
        host.env["TRITON_DISABLE_LINE_INFO"] = 1

    def compare(*command, ranks=False, **options):
        def run(how):
            if ranks:
                return gpu_jobs.run_ranks(*command, **how, **options)
            return [gpu_jobs.run(*command, **how, **options)]

        plain, cold, warm = map(run, (PLAIN, COLD, WARM))
        daemon.expect(uncached={}, rejections=0)
        assert daemon.stats()["hits"] > 0
        for expected, miss, hit in zip(plain, cold, warm, strict=True):
            assert our_lines(miss.stderr) == our_lines(hit.stderr) == []
            if gpu_jobs.real:
                assert_same_numbers(expected, miss)
                assert_same_numbers(expected, hit)
            else:
                assert steps_of(miss)[1:] == steps_of(expected)[1:]
                assert_same_launches(expected, hit)
        return [launch for job in warm for launch in job.launches]

    return compare


def devices_of(launches, kernel):
    return {launch.device for launch in launches if kernel in launch.kernel}


@with_jax
@pytest.mark.smoke
@pytest.mark.null_gpu
def test_a_whole_jax_run_without_autotuning(daemon, gpu_jobs):
    def launches(**how):
        env = {"XLA_FLAGS": "--xla_gpu_autotune_level=0"}
        return gpu_jobs.run(sys.executable, WORKLOADS / "jax_train.py", 1, env=env, **how).launches

    plain, cold, warm = (launches(**how) for how in (PLAIN, COLD, WARM))
    assert len(plain) > 100
    assert cold == plain and warm == plain
    programs = daemon.stats()["leases"]
    daemon.expect(hits=programs, uncached={})


@with_jax
def test_jax_on_one_gpu(compare, gpu_jobs):
    launches = compare(*JAX, "train")
    assert gpu_jobs.real or devices_of(launches, "cuGraphLaunch") == {0}


@with_jax
def test_a_jax_hit_dumps_nothing(host, daemon, gpu_jobs):
    """XLA forms CUDA graphs when it loads a program, and would dump that step."""
    env = {"XLA_FLAGS": "--xla_dump_to=dumps --xla_dump_hlo_as_text"}

    def files():
        return [*host.folder.glob("dumps/**/*"), *host.folder.glob("tmp/oncecache-load*")]

    cold = gpu_jobs.run(*JAX, "train", env=env)
    dumped = files()
    warm = gpu_jobs.run(*JAX, "train", env=env, **WARM)
    assert len(warm.stdout.splitlines()) == len(cold.stdout.splitlines())
    assert files() == dumped != []


@with_jax
@pytest.mark.gpus(2)
def test_jax_on_two_gpus(compare, gpu_jobs):
    launches = compare(*JAX, "train", gpus=[0, 1])
    assert gpu_jobs.real or devices_of(launches, "ncclAllReduce") == {0, 1}


@with_jax
@pytest.mark.gpus(2)
def test_jax_on_two_ranks(compare, gpu_jobs):
    launches = compare(*JAX, "train", ranks=True)
    assert gpu_jobs.real or devices_of(launches, "ncclAllReduce") == {0, 1}


@needing(JAX_PLUGIN, "absl")
def test_a_mosaic_gpu_kernel(compare, gpu_jobs):
    launches = compare(*JAX, "mosaic")
    assert gpu_jobs.real or devices_of(launches, "mosaic") == {0}


@with_torch
@pytest.mark.parametrize(
    "gpus",
    [pytest.param([0], marks=pytest.mark.smoke), pytest.param([0, 1], marks=pytest.mark.gpus(2))],
    ids=["one", "two"],
)
def test_an_autotuned_triton_kernel(compare, gpu_jobs, gpus):
    launches = compare(*TORCH, "triton", gpus=gpus)
    assert gpu_jobs.real or devices_of(launches, "scale") == set(gpus)


@with_torch
def test_torch_with_compile_workers(compare, gpu_jobs):
    launches = compare(*TORCH, "train", env={"TORCHINDUCTOR_COMPILE_THREADS": 2})
    assert gpu_jobs.real or devices_of(launches, "triton_") == {0}


@with_torch
def test_torch_with_cuda_graphs(compare, gpu_jobs):
    launches = compare(*TORCH, "cuda_graphs")
    assert gpu_jobs.real or devices_of(launches, "cuGraphLaunch") == {0}


@with_torch
def test_an_artifact_as_vllm_makes_it(host, compare, gpu_jobs):
    launches = compare(*TORCH, "artifact")
    assert gpu_jobs.real or devices_of(launches, "triton_") == {0}
    # The hit has saved it last. It must load without the folders of any job before.
    for folder in host.folder.glob("job*"):
        shutil.rmtree(folder)
    loaded = gpu_jobs.run(*TORCH, "load_artifact", **PLAIN)
    # Nor may it write its timings to the folder of the job that compiled.
    assert not (host.folder / "job1").exists()
    plain = gpu_jobs.run(*TORCH, "artifact", **PLAIN)
    if gpu_jobs.real:
        assert_same_numbers(plain, loaded)
    else:
        assert steps_of(loaded)[1:] == steps_of(plain)[1:]


@with_torch
@pytest.mark.gpus(2)
def test_torch_on_two_gpus(compare, gpu_jobs):
    launches = compare(*TORCH, "train", gpus=[0, 1])
    assert gpu_jobs.real or devices_of(launches, "triton_") == {0, 1}


@with_torch
@pytest.mark.gpus(2)
def test_torch_on_two_ranks(compare, gpu_jobs):
    launches = compare(*TORCH, "train", ranks=True)
    assert gpu_jobs.real or devices_of(launches, "nccl") == {0, 1}
