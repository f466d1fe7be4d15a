"""The fixtures that start TensorFlow: `jobs` on the CPU, and `gpu_jobs` on the null GPU."""

import pytest

from tensorflow_jobs import TensorFlowJobs
from tools import cuda_toolkit

# TensorFlow 2.21 is built for CUDA 12, and uses no GPU unless all of these libraries load.
_NULL_LIBRARIES = {
    "libcudart.so.12": "libcudart.so.13",
    "libcublasLt.so.12": "libcublasLt.so.13",
    **dict.fromkeys(
        ("libcublas.so.12", "libcufft.so.11", "libcusolver.so.11", "libcusparse.so.12"),
        "libcublas.so.13",
    ),
}


@pytest.fixture
def jobs(host):
    return TensorFlowJobs(host, {"CUDA_VISIBLE_DEVICES": ""})


@pytest.fixture
def gpu_jobs(host, plain_build):
    null_gpu, links = plain_build.program("null_gpu") / "lib", host.folder / "cuda12"
    if not (null_gpu / "libcuda.so.1").exists():
        pytest.skip("needs the null GPU, which is built with CUDA 13's toolkit, cuDNN and NCCL")
    links.mkdir()
    for name, target in _NULL_LIBRARIES.items():
        (links / name).symlink_to(null_gpu / target)
    env = {
        "LD_LIBRARY_PATH": f"{null_gpu}:{links}",
        # The ptxas that is first on PATH may be a script, with which nothing is cached.
        "PATH": f"{cuda_toolkit(host)}/bin:{host.env['PATH']}",
        "CUDA_VISIBLE_DEVICES": None,
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "XLA_FLAGS": "--xla_gpu_autotune_level=0",
    }
    return TensorFlowJobs(host, env)
