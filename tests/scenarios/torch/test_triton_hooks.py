"""How Triton and PyTorch load the adapters, and that no other Python does."""

import functools
import shutil

import pytest

from harness import WORKLOADS
from python_children import calling, our_lines
from torch_children import needing

pytestmark = needing("torch", "triton")


@pytest.fixture
def jobs(triton_jobs):
    """These tests are about what happens during imports, so each job is a new process."""
    triton_jobs.spawn = functools.partial(triton_jobs.spawn, fork=False)
    return triton_jobs


def on_path(host, *folders):
    return {"PYTHONPATH": ":".join(map(str, [WORKLOADS, host.build.python_path, *folders]))}


def build():
    import triton
    import triton_cases

    triton_cases.build()
    print(*sorted(triton.backends.backends))


def test_python_loads_nothing_before_a_framework_needs_it(daemon, jobs):
    def modules():
        import sys

        print([name for name in sys.modules if "oncecache" in name])
        import torch

        assert torch and "oncecache.adapters" in sys.modules
        print([name for name in sys.modules if name.endswith((".compile_fx", ".graph_cache"))])

    assert jobs.run(modules).stdout == "[]\n[]\n"


def test_hooks_do_nothing_outside_a_job(host, daemon, jobs):
    def outside():
        import sys

        import torch
        import triton_cases

        triton_cases.build()
        assert torch and "oncecache_hooks" in sys.modules
        assert "oncecache" not in sys.modules

    jobs.run(outside, env=on_path(host), cached=False)
    daemon.expect(misses=0)


def test_hooks_that_are_found_twice_act_once(host, daemon, jobs):
    [ours] = host.build.python_path.glob("*.dist-info")
    again = shutil.copytree(ours, host.folder / "site" / "oncecache-1.dist-info")
    (again / "METADATA").write_text("Metadata-Version: 2.1\nName: oncecache\nVersion: 1\n")
    done = jobs.run(build, env=on_path(host, again.parent))
    assert (done.stdout, our_lines(done.stderr)) == ("amd nvidia\n", [])
    daemon.expect(leases=1, passes=0)


@pytest.mark.parametrize("intercept", [0, 1])
def test_a_child_with_a_path_of_its_own_still_compiles(daemon, jobs, intercept):
    jobs.run("env", f"PYTHONPATH={WORKLOADS}", f"ONCECACHE_INTERCEPT={intercept}", *calling(build))
    daemon.expect(leases=intercept)


@pytest.mark.parametrize("first", ["oncecache", "triton"])
def test_install(host, daemon, jobs, first):
    def install(first):
        __import__(first)
        import oncecache

        oncecache.install()
        oncecache.install()
        import triton_cases

        triton_cases.build()

    jobs.run(install, first, env=on_path(host), cached=False)
    daemon.expect(leases=1, passes=0, publishes=1)


def test_install_reaches_inductors_compile_workers(host, daemon, jobs):
    host.write("work.py", "def build():\n    import triton_cases\n    triton_cases.build()\n")

    def in_worker():
        import work
        from torch._inductor.compile_worker.subproc_pool import SubprocPool

        import oncecache

        oncecache.install()
        pool = SubprocPool(1)
        pool.submit(work.build).result()
        pool.shutdown()

    jobs.run(in_worker, env=on_path(host, host.folder), cached=False)
    daemon.expect(publishes=1)
