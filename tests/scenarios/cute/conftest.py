"""The `jobs` fixture: copies of cute_job.py on the null GPU, each in an empty home of its own."""

import itertools
import json
import os
import sys
from pathlib import Path

import pytest

from gpu_jobs import GpuJobs

SOURCE = Path(__file__).with_name("cute_job.py").read_text()


class CuteJobs:
    def __init__(self, host, null_gpu_folder):
        self._host, self._jobs = host, GpuJobs(host, null_gpu_folder)
        self._numbers = itertools.count()
        host.env = {name: value for name, value in host.env.items() if "CUTE_DSL" not in name}

    def spawn(
        self, source=SOURCE, home=None, before=(), env=None, cached=True, flags=(), **settings
    ):
        """`before` is the start of the command, and `settings` are those of cute_job.py."""
        home = self._host.folder / (home or f"home{next(self._numbers)}")
        home.mkdir(exist_ok=True)
        (home / "job.py").write_text(source)
        os.utime(home / "job.py", (1, 1))  # Line info has the file's time.
        own = dict.fromkeys(("HOME", "TMPDIR", "CUTE_DSL_CACHE_DIR", "CUTE_DSL_DUMP_DIR"), home)
        command = [*before, sys.executable, home / "job.py", json.dumps(settings)]
        job = self._jobs.spawn(*command, env=own | (env or {}), cached=cached, flags=flags)
        job.home = home
        return job

    def finish(self, job, status=0):
        """The result also has `compiles`, and `result`: all that must equal an uncached job's."""
        done = job.finish(status)
        lines = done.stdout.splitlines()
        done.home, done.compiles = job.home, lines.count("compiling")
        done.result = sorted(line for line in lines if line != "compiling"), done.launches
        return done

    def run(self, status=0, **options):
        return self.finish(self.spawn(**options), status)

    def edited(self, old, new):
        assert old in SOURCE
        return SOURCE.replace(old, new, 1)


@pytest.fixture
def jobs(host, plain_build):
    folder = plain_build.program("null_gpu") / "lib"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("needs the null GPU, which is built with CUDA 13's toolkit, cuDNN and NCCL")
    return CuteJobs(host, folder)
