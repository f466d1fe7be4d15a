"""What `run` and `stats` say was saved.

The entries claim compiles of days, beside which the speed of this machine does not show. How close
the estimate comes to a stopwatch is for `./dev bench saved`.
"""

import os
import re
from pathlib import Path

import pytest

from cgroups import Cgroup
from harness import let_time_pass
from python_children import Binding, our_lines, under_run

DAY = 24 * 3600 * 10**9


def worker(steps):
    """A step is "pause", a program to get, or (program, a helper's command to run meanwhile)."""
    import subprocess

    from oncecache import Draft, Key
    from oncecache.adapters import core

    class Program:
        framework = "test"

        def __init__(self, name, helper=("true",)):
            self.key = Key({"unit": name, "compiler": "c", "target": "t"}, name=name)
            self.helper = helper

        def load(self, entry):
            subprocess.run(self.helper, check=True)
            if entry.executable == b"broken":
                raise ValueError("it will not load")

        def compile(self, lease):
            subprocess.run(self.helper, check=True)

        def draft(self, executable):
            return Draft(b"code")

    for step in steps:
        if step == "pause":
            print("paused")
            input()
        else:
            core.serve(Program(*step) if isinstance(step, tuple) else Program(step))


def store(days):
    from oncecache import Client, Draft, Key

    for name, count in days.items():
        ns = count * 24 * 3600 * 10**9
        key = Key({"unit": name, "compiler": "c", "target": "t"}, name=name)
        Client().publish(key, Draft(name.encode(), compile_ns=ns, compile_cpu_ns=ns // 100))


class Jobs:
    def __init__(self, host, daemon):
        self.host, self.daemon, self.binding = host, daemon, Binding(host)
        self.binding.run(store, {"graph": 10, "kernel": 4, "broken": 7})

    def worker(self, *steps):
        return self.binding.command(worker, list(steps))

    def run(self, *command):
        return our_lines(self.host.run(*under_run(self.host, *command)).stderr)[-1]

    def saved(self):
        """Days off the clock, and hundredths of a day of CPU time, since the last call."""
        stats = self.daemon.json("stats", "--zero")
        clock = stats["job_saved_ns"] - stats["job_lost_ns"]
        return round(clock / DAY), round(stats["spared_ns"] * 100 / DAY)


@pytest.fixture
def jobs(host, daemon):
    return Jobs(host, daemon)


@pytest.mark.parametrize("job", ["a-job", None])
def test_ranks_count_once_on_the_clock_and_each_for_the_work(host, daemon, jobs, job):
    command = jobs.worker("pause", "graph", "pause")
    ranks = [host.spawn(*command, env={"ONCECACHE_JOB": job}) for _ in range(3)]
    assert [rank.read_line() for rank in ranks] == [rank.ask("") for rank in ranks]
    # Existing counters keep their meaning.
    daemon.expect(hits=3, saved_ns=30 * DAY)
    shown = daemon.cli("stats").stdout
    assert re.search(r"Time saved +10\.0 d .*\n +Work spared +7\.2 h ", shown), shown
    assert jobs.saved() == (10, 30)


@pytest.mark.parametrize(
    "script", ['"$@"; "$@"; true', '"$@"; exec "$@"', '("$@"; true); exec "$@"']
)
def test_commands_in_a_row_add_up(jobs, script):
    closing = jobs.run("sh", "-c", script, "sh", *jobs.worker("graph", "kernel"))
    assert (
        closing == "oncecache: 0 compiled, 4 loaded; about 28.0 d faster, with 6.7 h less CPU time"
    )
    assert jobs.saved() == (28, 28)


def test_nested_run_counts_once(host, jobs):
    assert "about 10.0 d faster" in jobs.run(*under_run(host, *jobs.worker("graph")))
    assert jobs.saved() == (10, 10)


def test_helpers_hit_inside_a_load_is_not_counted_again(jobs):
    jobs.run(*jobs.worker(("graph", jobs.worker("kernel"))))
    # An entry's CPU time leaves out that of the compiles inside it.
    assert jobs.saved() == (10, 14)


def test_helpers_hit_inside_a_compile_is_part_of_that_programs_cost(host, jobs):
    jobs.run(*jobs.worker(("new", jobs.worker("kernel"))))
    assert jobs.saved() == (4, 4)
    jobs.run(*jobs.worker("new"))
    assert jobs.saved() == (4, 0)

    host.cli("export", "all.tar.zst")
    host.cli("clear", "--yes")
    host.cli("import", "all.tar.zst")
    jobs.run(*jobs.worker("new", "graph"))
    assert jobs.saved() == (14, 10)


def test_hit_that_will_not_load_saves_nothing(jobs):
    assert " 1 compiled, 0 loaded; " in jobs.run(*jobs.worker("broken"))
    assert jobs.saved() == (0, 0)


def test_clients_that_report_no_times_are_estimated_by_the_daemon(daemon, jobs):
    def plain():
        from oncecache import Client, Key

        client = Client()
        for name in ("graph", "broken"):
            key = Key({"unit": name, "compiler": "c", "target": "t"}, name=name)
            entry = client.fetch(key)
        client.reject(key, entry, "it will not load")

    jobs.binding.run(plain)
    assert jobs.saved()[0] == 10


def test_waiting_is_subtracted(host, daemon):
    holder = daemon.holder()
    job = host.spawn(*under_run(host, host.build.program("worker")))
    job.ask("key unit")
    job.send("fetch")
    daemon.wait_for(waiting=1)
    let_time_pass(0.05)
    holder.ask("give_up")
    assert job.read_line() == "lease"
    assert re.search(r"; about [\d.]+ m?s slower, with ", job.finish().stderr)
    stats = daemon.stats()
    assert stats["job_lost_ns"] - stats["job_saved_ns"] == stats["waited_ns"] > 0


def whole_cores(count):
    """That many cores, as text. Skips the test if there are fewer, or if a quota may limit them."""
    quotas = map(Path, ["/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"])
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < count or any(q.exists() and q.read_text()[0].isdigit() for q in quotas):
        pytest.skip(f"this process does not have {count} cores without a quota")
    return [str(core) for core in cores[:count]]


@pytest.fixture
def heavy_job(host, jobs):
    """The command of a job whose hit spares three days of CPU time, and none on the clock."""

    def heavy():
        from oncecache import Client, Draft, Key

        key = Key({"unit": "heavy", "compiler": "c", "target": "t"}, name="heavy")
        Client().publish(key, Draft(b"code", compile_ns=1, compile_cpu_ns=3 * 24 * 3600 * 10**9))

    jobs.binding.run(heavy)
    return under_run(host, *jobs.worker("heavy"))


def test_work_that_would_have_queued_for_cores_counts_on_the_clock(host, jobs, heavy_job):
    done = host.run("taskset", "-c", *whole_cores(1), *heavy_job)
    assert "about 3.0 d faster" in done.stderr
    assert jobs.saved() == (3, 300)


def test_nested_runs_on_a_core_each_do_not_add_up(host, jobs, heavy_job):
    one, other = whole_cores(2)
    script = f'taskset -c {one} "$@" & taskset -c {other} "$@"; wait'
    both = under_run(host, "sh", "-c", script, "sh", *heavy_job)
    done = host.run("taskset", "-c", f"{one},{other}", *both)
    assert done.stderr.count("about 3.0 d faster") == 3
    assert jobs.saved() == (3, 600)


def test_a_containers_cpu_quota_limits_the_cores(host, heavy_job):
    controller = Path("/sys/fs/cgroup/cpu")
    if not os.access(controller / "cpu.cfs_quota_us", os.W_OK):
        pytest.skip("this user may not make a v1 CPU cgroup")
    if host.run("unshare", "--mount", "true", status=None).returncode != 0:
        pytest.skip("this user may not make a mount namespace")
    cgroup = Cgroup(controller / host.folder.name)
    try:
        (cgroup.folder / "cpu.cfs_quota_us").write_text(
            str(int(cgroup.read("cpu.cfs_period_us")) // 2)
        )
        # A container has its own cgroup mounted as the root.
        contained = f'mount --bind {cgroup.folder} {controller} && exec "$@"'
        command = "unshare", "--mount", "sh", "-c", contained, "sh", *heavy_job
        assert "about 6.0 d faster" in host.run(*command, preexec_fn=cgroup.enter).stderr
    finally:
        cgroup.remove()
