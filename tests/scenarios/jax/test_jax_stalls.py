"""JAX workers, and a daemon that stalls while one of them compiles."""

import pytest

from harness import let_time_pass

pytestmark = pytest.mark.jax


def ten_programs():
    import jax
    import numpy as np

    from oncecache.adapters.jax.program import Program

    original = Program.compile

    def compile_when_told(*arguments):
        Program.compile = original
        input()
        return original(*arguments)

    jax.devices()
    if input() == "first":
        Program.compile = compile_when_told
    for number in range(10):
        jax.jit(lambda x, number=number: x + number)(np.float32(1))


@pytest.mark.parametrize("count", [2, pytest.param(8, marks=pytest.mark.slow)])
def test_stall_costs_no_compile_and_no_loose_dump(host, daemon, jobs, count):
    env = {"XLA_FLAGS": "--xla_dump_to=dumps", "ONCECACHE_TIMEOUT": None}
    holder, *waiters = [jobs.spawn(ten_programs, env=env) for _ in range(count)]
    holder.send("first")
    daemon.wait_for(leases=1)
    for waiter in waiters:
        waiter.send("go")
    daemon.wait_for(waits=count - 1)
    daemon.process.freeze()
    holder.send("go")
    # Longer than a job waits for a daemon that has never answered it.
    let_time_pass(2.5)
    daemon.process.thaw()
    for worker in holder, *waiters:
        assert "without the cache" not in worker.finish().stderr
    daemon.expect(leases=10, passes=0, fallbacks=0, hits=10 * (count - 1))
    assert [path.is_dir() for path in (host.folder / "dumps").iterdir()] == [True] * 10
