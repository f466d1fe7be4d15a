"""What `run` costs each process of a job, and what a hit of a FlashInfer module costs."""

import functools
import os
import shutil
import sys
import time

from harness import ROOT, WORKLOADS
from jobs import children_cpu
from results import Row
from targets import COMPILE, TARGETS, WITHOUT
from testbed import OURS, medians_in_turns

# It has torch and FlashInfer. `./dev bench` installs it where nvcc is on PATH.
LIBRARIES_PYTHON = ROOT / "build" / "libraries" / "bin" / "python"


def job_environments(testbed):
    """A job's variables with what `run` puts into every process, and without."""
    lines = testbed.daemon.cli("run", "--", "env").stdout.splitlines()
    job = dict(line.split("=", 1) for line in lines)
    packages = job["PYTHONPATH"].split(":")[-1]
    return {OURS: job, WITHOUT: job | {"LD_PRELOAD": None, "PYTHONPATH": packages}}


def timed(host, command, env, repeats):
    began = time.monotonic()
    host.run("sh", "-c", f'for _ in $(seq {repeats}); do "$@"; done', "-", *command, env=env)
    return [(time.monotonic() - began) / repeats]


def compare(testbed, command, rounds, repeats):
    measures = {
        name: functools.partial(timed, testbed.host, command, env, repeats)
        for name, env in job_environments(testbed).items()
    }
    medians_in_turns(1, measures)
    return medians_in_turns(testbed.scaled(rounds, 1), measures)


def compare_on_one_core(testbed, command, rounds):
    """Mean CPU times. Run together, both meet the same noise, which in turns is several percent."""
    environments = list(job_environments(testbed).items())
    pinned = ["taskset", "--cpu-list", max(os.sched_getaffinity(0)), *command]
    figures = dict.fromkeys(dict(environments), 0)
    testbed.host.run(*command, env=dict(environments)[OURS])
    for _ in range(rounds):
        children = {name: testbed.host.spawn(*pinned, env=env) for name, env in environments}
        for name, child in children.items():
            before = children_cpu()
            child.finish()
            figures[name] += (children_cpu() - before) / rounds
        environments.reverse()
    return figures


def has_libraries(case):
    if not LIBRARIES_PYTHON.exists():
        print(f"leaving out {case}, as nvcc is not on PATH", file=sys.stderr)
    return LIBRARIES_PYTHON.exists()


def process_start(testbed):
    figures = compare(testbed, ["/bin/true"], 41, 100)
    yield Row("A start of `true` inside `run`", figures, TARGETS["process start"])
    figures = compare(testbed, [sys.executable, "-c", "pass"], 101, 10)
    yield Row("A start of Python inside `run`", figures, TARGETS["process start"])


def import_torch(testbed):
    if has_libraries("import_torch"):
        command = [LIBRARIES_PYTHON, "-c", "import torch"]
        figures = compare_on_one_core(testbed, command, testbed.scaled(30, 1))
        yield Row("`import torch` inside `run`: CPU time", figures, TARGETS["import torch"])


def flashinfer(testbed):
    """Times the ninja that FlashInfer starts, and so leaves out Python's imports."""
    if not has_libraries("flashinfer"):
        return
    host, daemon = testbed.host, testbed.daemon
    module = testbed.scaled("flashinfer", "flashinfer_generated")
    daemon.cli("run", "--", LIBRARIES_PYTHON, WORKLOADS / "nvcc_libraries.py", module, "90")
    [plan] = host.folder.rglob("build.ninja")
    ninja = [shutil.which("ninja"), "-j1", "-C", plan.parent]
    under_run = [host.build.cli, "run", "--require-hits", "--", *ninja]

    def build(command, **env):
        host.run(*ninja, "-t", "clean")
        before = children_cpu()
        host.run(*command, env=daemon.env | env)
        return [children_cpu() - before]

    # A variable that no manifest has seen makes the wrapper run its probes.
    measures = {
        OURS: lambda: build(under_run),
        "a hit with probes": lambda: build(under_run, UNSEEN=time.monotonic()),
        COMPILE: lambda: build(ninja),
    }
    measures[OURS]()
    figures = medians_in_turns(testbed.scaled(3, 1), measures)
    yield Row("A hit of a FlashInfer module: CPU time", figures, TARGETS["FlashInfer hit"])


CASES = [process_start, import_torch, flashinfer]
