"""Ray's workers keep the adapter whatever their runtime_env does to PYTHONPATH."""

import importlib.util
import sys

import pytest

from python_children import under_run
from tools import needs, root_only

pytestmark = [
    pytest.mark.slow,
    root_only,
    needs("ip"),
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray"),
]

JOB = """
import json, os, sys, ray

ray.init(
    address="local", num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20,
    resources={"TPU": 0}, _node_ip_address="127.0.0.1",
    _temp_dir=os.path.abspath("ray"), log_to_driver=False,
    runtime_env=json.loads(sys.argv[1]),
)

@ray.remote(max_calls=1)
def step(modules):
    import jax
    for name in modules:
        __import__(name)
    return float(jax.jit(lambda x: x * 2)(4.0))

for variables in {}, {"PYTHONPATH": "src"}:
    print(ray.get(step.options(runtime_env={"env_vars": variables}).remote(sys.argv[2:])))
"""
# With only loopback, Ray can ask no metadata server. Its processes end with the pid namespace.
APART = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c"]
APART += ['ip link set lo up && "$@"', "-"]
QUIET_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "NO_GCE_CHECK": "true", "TPU_SKIP_MDS_QUERY": "1"}


@pytest.mark.parametrize(
    "arguments", [["{}"], ['{"working_dir": "work", "py_modules": ["module"]}', "own", "module"]]
)
def test_workers_with_a_runtime_env_share_one_compile(host, daemon, arguments):
    for file in "work/own.py", "module/__init__.py":
        (host.folder / file).parent.mkdir()
        host.write(file, "")
    done = host.run(*APART, *under_run(host, sys.executable, "-c", JOB, *arguments), env=QUIET_RAY)
    assert done.stdout == "8.0\n8.0\n" and "no cache for" not in done.stderr
    daemon.expect(leases=1, hits=1)
