"""Random pairs of programs that differ in one thing: the first must not change the second's result.

PAIRS and FIRST_SEED in the environment choose more pairs, or others.
"""

import json
import os
import sys

from harness import WORKLOADS
from torch_children import needing

pytestmark = needing("torch", "expecttest")

# By default, one pair for each kind of difference.
COUNT, FIRST_SEED = int(os.environ.get("PAIRS", 10)), int(os.environ.get("FIRST_SEED", 0))


def test_the_second_program_of_a_pair_gets_its_own_result(daemon, torch_jobs):
    def run(which, env=None, **options):
        # All share a folder, so that each C++ kernel is built once.
        env = {"TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": None} | (env or {})
        # OpInfo takes some arguments from a set, whose order must be the same in each run.
        env["PYTHONHASHSEED"] = 0
        command = (sys.executable, WORKLOADS / "torch_pairs.py", which, FIRST_SEED, COUNT)
        job = torch_jobs.spawn(*command, env=env, folder="kernels", **options)
        pairs = [json.loads(job.read_line()) for _ in range(COUNT)]
        job.finish()
        return [pair[:-1] for pair in pairs], [pair[-1] for pair in pairs]

    results, _ = run("both")
    no_caches = {"TORCHINDUCTOR_FX_GRAPH_CACHE": 0, "TORCHINDUCTOR_AUTOGRAD_CACHE": 0}
    assert run("second", env=no_caches, cached=False) == (results, [0] * COUNT)
    # This exits with 1 if it compares nothing, or if a stored graph differs from a new one.
    assert run("second", flags=["--verify"])[0] == results
