"""The ranks of a torch.distributed job share their compiles, and never hang each other."""

import sys

import pytest

from harness import WORKLOADS
from python_children import our_lines
from torch_children import entries_named, needing, uncached

pytestmark = needing("torch")

RANK = [sys.executable, WORKLOADS / "count_graphs.py", WORKLOADS / "torch_ranks.py"]


@pytest.fixture
def jobs(torch_jobs):
    return torch_jobs


def start_rank(jobs, rank, ranks, job, env=None, **options):
    """A new process that probes the C++ compiler, and finds no precompiled header in its TMPDIR."""
    name = f"{job}{rank}"
    temporary = jobs.host.folder / f"{name}.tmp"
    temporary.mkdir()
    tracing = ["strace", "-f", "--seccomp-bpf", "-qq", "-z", "-s99", "-eexecve", f"-o{name}.trace"]
    command = [*tracing, *RANK, rank, ranks, jobs.host.folder / job]
    env = {"TMPDIR": temporary, "TORCHINDUCTOR_VEC_ISA_OK": None} | (env or {})
    return jobs.spawn(*command, env=env, **options)


def cpp_compiles(host, job):
    traces = "".join(log.read_text() for log in host.folder.glob(f"{job}*.trace"))
    # When cc1plus only preprocesses or prints its version, its first argument is not -quiet.
    return traces.count('/cc1plus", "-quiet"')


def results_and_graphs(ranks):
    printed = [rank.finish().stdout.splitlines()[-2:] for rank in ranks]
    return {lines[0] for lines in printed}, sum(int(lines[1].split()[1]) for lines in printed)


def test_three_ranks_compile_two_graphs_and_a_later_run_nothing(host, daemon, jobs):
    plain, graphs = results_and_graphs([start_rank(jobs, 0, 1, "plain", cached=False)])
    assert graphs == 2
    assert cpp_compiles(host, "plain") > 2

    hold = host.write("hold", "")
    ranks = [start_rank(jobs, rank, 3, "cold", env={"HOLD": hold}) for rank in range(3)]
    daemon.wait_for(waiting=2, compiling=1)
    hold.unlink()
    [result], graphs = results_and_graphs(ranks)
    assert graphs == 2
    assert cpp_compiles(host, "cold") == cpp_compiles(host, "plain")
    total, gradient = (word.partition("=")[2] for word in result.split())
    assert {f"total={float(total) / 3:.4f} grad={gradient}"} == plain

    assert results_and_graphs([start_rank(jobs, 0, 1, "warm")]) == (plain, 0)
    assert cpp_compiles(host, "warm") == 0
    assert uncached(daemon) == {}


def test_a_collective_inside_a_compile_lets_the_waiters_go(host, daemon, jobs):
    def rank(number):
        import torch
        import torch_cases

        torch_cases.join(number, 2, "rendezvous")
        methods = dict(vars(torch.distributed.ProcessGroup))
        torch_cases.during_compile.append(torch.distributed.barrier)
        print(torch_cases.count(), torch_cases.count())
        assert vars(torch.distributed.ProcessGroup) == methods

    hold = host.write("hold", "")
    ranks = [jobs.spawn(rank, number, env={"HOLD": hold}) for number in range(2)]
    daemon.wait_for(waiting=1)
    hold.unlink()
    for done in [rank.finish() for rank in ranks]:
        assert done.stdout.endswith("1 1\n")
        assert "runs a collective" in our_lines(done.stderr)[-1]
    assert entries_named(daemon, "product") == []
    assert uncached(daemon) == {"inductor.collective_compile": 4}


def test_settings_that_make_ranks_compile_together(daemon, jobs):
    def rank(number):
        import torch
        import torch_cases
        from torch._inductor import config

        torch_cases.join(number, 2, "rendezvous")
        for setting in (
            "reorder_for_compute_comm_overlap",
            "distributed_max_autotune_gemm",
            "aten_distributed_optimizations.enable_overlap_scheduling",
        ):
            with config.patch({setting: True, "aten_distributed_optimizations.spmd_check": True}):
                assert torch_cases.count() == 1

        # With this the ranks synchronize before Inductor starts, so graphs are still shared.
        torch._functorch.config._sync_decision_cross_ranks = True
        print(torch_cases.count(backward=True))

    ranks = [jobs.spawn(rank, number) for number in range(2)]
    assert sum(int(rank.finish().stdout.split()[-1]) for rank in ranks) == 2
    assert uncached(daemon) == {"inductor.collective_compile": 6}
    assert entries_named(daemon, ".autograd") == []
    daemon.expect(leases=2)


def test_ranks_may_compile_in_different_orders(host, daemon, jobs):
    def rank(number):
        import torch
        import torch_cases

        torch_cases.join(number, 2, "rendezvous")
        graphs = sum(torch_cases.count(rows=rows) for rows in [(4, 5), (5, 4)][number])
        torch.distributed.barrier()
        print(graphs)

    hold = host.write("hold", "")
    ranks = [jobs.spawn(rank, number, env={"HOLD": hold}) for number in range(2)]
    daemon.wait_for(compiling=2)
    hold.unlink()
    assert [rank.finish().stdout.split()[-1] for rank in ranks] == ["1", "1"]
