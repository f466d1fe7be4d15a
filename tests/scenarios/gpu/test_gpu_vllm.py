"""Real vLLM compiles a model with its own passes, saves the artifact, and loads it again."""

import json
import shutil
import subprocess
import sys

import pytest

from gpu_jobs import needing
from harness import WORKLOADS
from python_children import our_lines

pytestmark = [pytest.mark.vllm, needing("vllm")]

# vLLM reports its use, and asks which cloud it is in. It is told not to, and has no network.
OFFLINE = "unshare", "--map-current-user", "--net"
# The model's first piece, the pieces between two attentions, and its last piece.
GRAPHS = 3


@pytest.fixture
def start(host, gpu_jobs):
    """Starts a worker that keeps all its caches in the folder `home`."""
    if subprocess.run([*OFFLINE, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")
    host.env |= {"VLLM_NO_USAGE_STATS": 1, "DO_NOT_TRACK": 1, "TRITON_DISABLE_LINE_INFO": 1}
    host.env["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] = 0

    def start(home, device="cpu", config=None, env=None, **options):
        command = sys.executable, WORKLOADS / "vllm_model.py", device, json.dumps(config or {})
        folders = {"HOME": host.folder / home, "VLLM_CACHE_ROOT": host.folder / home / "vllm"}
        return gpu_jobs.spawn(*OFFLINE, *command, env=folders | (env or {}), **options)

    return start


def graphs_of(job):
    [line] = [line for line in job.stdout.splitlines() if line.startswith("graphs ")]
    return int(line.split()[1])


def numbers_of(job):
    return json.loads(job.stdout.splitlines()[-1])


def last_step_of(job):
    kernels = [launch.kernel for launch in job.launches]
    return job.launches[-2 - kernels[-2::-1].index("end_of_step") :]


def keep_only_the_artifact(host, home):
    folders = list(host.folder.glob(f"{home}/vllm/**/inductor_cache"))
    assert folders
    for folder in folders:
        shutil.rmtree(folder)


def test_workers_compile_once_between_them_and_a_hit_makes_a_whole_artifact(host, daemon, start):
    plain = start("plain", cached=False).finish()
    hold = host.write("hold", "")
    workers = [start(home, env={"HOLD": hold}) for home in ("first", "second")]
    daemon.wait_for(compiling=1, waiting=1)
    hold.unlink()
    jobs = [worker.finish() for worker in workers]
    assert sum(map(graphs_of, jobs)) == graphs_of(plain) == GRAPHS

    hit = start("third", flags=["--require-hits"]).finish()
    keep_only_the_artifact(host, "third")
    loaded = start("third", cached=False).finish()
    assert graphs_of(hit) == graphs_of(loaded) == 0
    assert all(numbers_of(job) == numbers_of(plain) for job in (*jobs, hit, loaded))

    verified = start("fourth", flags=["--verify"]).finish()
    assert graphs_of(verified) == GRAPHS and "verified, 0 differed" in verified.stderr
    assert list(daemon.stats()["uncached"]) == ["autograd.custom_operator"]


@pytest.mark.null_gpu
@pytest.mark.parametrize("aot", ["1", "0"], ids=["aot", "not_aot"])
def test_a_hit_and_its_artifact_launch_the_same_kernels(host, daemon, start, aot):
    def run(home, **options):
        return start(home, "cuda", env={"VLLM_USE_MEGA_AOT_ARTIFACT": aot}, **options).finish()

    plain, miss, hit = run("plain", cached=False), run("cold"), run("warm")
    keep_only_the_artifact(host, "warm")
    loaded = run("warm", cached=False)
    assert [graphs_of(job) for job in (plain, miss, hit, loaded)] == [GRAPHS, GRAPHS, 0, 0]
    assert any("triton_" in launch.kernel for launch in last_step_of(plain))
    assert all(last_step_of(job) == last_step_of(plain) for job in (miss, hit, loaded))


def test_what_a_pass_of_vllms_inserts_is_in_the_key(daemon, start):
    """vLLM's own key has the file of an implementation, and not the values that it reads."""
    factors = {"two": 2, "three": 3, "again": 2}
    # Each compares its result with the model's own.
    jobs = [start(home, env={"SCALE_THE_NORM": by}).finish() for home, by in factors.items()]
    # Only the first piece has that operator.
    assert [graphs_of(job) for job in jobs] == [GRAPHS, 1, 0]
    assert numbers_of(jobs[0]) == numbers_of(jobs[2]) != numbers_of(jobs[1])


@pytest.mark.null_gpu
def test_a_pass_that_cannot_be_keyed_leaves_the_kernels_shared(daemon, start):
    config = {"pass_config": {"fuse_norm_quant": True}}
    first, second = (start(home, "cuda", config, flags=()).finish() for home in ("first", "second"))
    assert graphs_of(first) == graphs_of(second) == GRAPHS
    assert any("traced or compiled in every run" in line for line in our_lines(second.stderr))
    assert "oncecache: 0 compiled" in second.stderr
    assert daemon.stats()["uncached"]["inductor.foreign_code"] == 2 * GRAPHS
