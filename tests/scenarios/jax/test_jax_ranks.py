"""Jobs under jax.distributed: real processes on loopback."""

import socket
import sys

import pytest

from engines import Redis
from fleets import Fleet
from harness import PATIENCE, WORKLOADS
from python_children import our_lines

pytestmark = pytest.mark.jax

RING = [WORKLOADS / "jax_ranks.py"]
COLLECTIVE = [WORKLOADS / "jax_collective.py", PATIENCE // 2]
# A rank is (flags of `oncecache run`, or None for no adapter; its environment).
PLAIN, CACHED, SHARING = (None, {}), ([], {}), (["--share-across-ranks"], {})


def run_job(jobs, script, *ranks, status=0):
    # A bound socket keeps the port from other tests. As it never listens, rank 0 can bind it too.
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        # All or none: a fork has other stack frames, which JAX puts into the programs it compiles.
        fork, children = all(jobs.can_fork(env) for _, env in ranks), []
        for rank, (flags, env) in enumerate(ranks):
            command = [sys.executable, *script, rank, len(ranks), port]
            cache = {"cached": False} if flags is None else {"flags": ["--quiet", *flags]}
            children.append(jobs.spawn(*command, env=env, fork=fork, **cache))
        return [child.finish(status) for child in children]


def lines(job, word):
    """For each rank, its lines that start with `word`. Gloo prints lines of its own."""
    return [[line for line in rank.stdout.splitlines() if line.startswith(word)] for rank in job]


def spanning_compiles(job):
    return [line.split()[1] for rank in lines(job, "spanning") for line in rank]


def test_ranks_share_one_compile_and_keep_their_own_results(host, daemon, jobs):
    plain = lines(run_job(jobs, RING, *[PLAIN] * 3), "result")
    assert len({line.split(maxsplit=2)[2] for [line] in plain}) == 3
    assert lines(run_job(jobs, RING, *[CACHED] * 3), "result") == plain
    programs = daemon.stats()["entries"]
    assert "jit_ring_step" in [entry["name"] for entry in daemon.json("ls")]
    daemon.expect(leases=programs, hits=2 * programs, uncached={})

    # In some versions of JAX, a collective hangs between a rank that loaded its executable and one
    # that compiled it, or between executables from different source lines. These jobs mix them.
    cold, absent = host.start_daemon(name="cold").env, {"ONCECACHE_SOCKET": "absent"}
    own_dumps = {"XLA_FLAGS": "--xla_gpu_dump_autotune_results_to=tuned"}
    moved = host.folder / "moved.py"
    moved.write_text("\n" + RING[0].read_text())
    for script, *ranks in (
        (RING, CACHED, PLAIN, CACHED),
        (RING, CACHED, ([], absent), ([], own_dumps)),
        ([moved], CACHED, ([], cold), ([], {"XLA_FLAGS": "--xla_dump_to=dumps"})),
    ):
        assert lines(run_job(jobs, script, *ranks), "result") == plain


def test_meshes_devices_donation_and_custom_calls_give_plain_results(daemon, jobs):
    def run(flags):
        rank = (flags, {"JAX_NUM_CPU_DEVICES": 2})
        return lines(run_job(jobs, [WORKLOADS / "jax_cases.py"], rank, rank), "case")

    plain = run(None)
    assert list(map(len, plain)) == [2 * 4 + 6 * 5] * 2
    assert run([]) == plain
    cold = daemon.stats()
    assert cold["hits"] >= 3 * 4 + 4 * 5
    assert run([]) == plain
    daemon.expect(leases=cold["leases"], passes=0, rejections=0, uncached={})


def test_a_collective_compile_would_hang_on_a_lease(daemon, jobs):
    """Shows the hang that the next test expects the adapter to avoid."""
    unaware = ([], {"ADAPTER_UNAWARE": 1})
    job = run_job(jobs, [WORKLOADS / "jax_collective.py", 1], unaware, unaware, status=None)
    assert "spanning stuck" in "".join(rank.stdout for rank in job)


def test_collective_compiles_are_shared_only_when_all_ranks_agree(host, daemon, jobs):
    expected = lines(run_job(jobs, RING, PLAIN, PLAIN), "result")

    def run(*ranks):
        job = run_job(jobs, COLLECTIVE, *ranks)
        assert lines(job, "result") == expected
        return spanning_compiles(job), [our_lines(rank.stderr) for rank in job]

    def assert_left_to_jax(why, *ranks):
        compiles, said = run(*ranks)
        assert compiles == ["together"] * 2
        assert [why in line for line in said[0]] == [True]

    assert_left_to_jax("run --share-across-ranks", CACHED, CACHED)
    daemon.expect(uncached={"jax.collective_compile": 2})
    assert run(SHARING, SHARING) == (["alone"], [[], []])
    assert run(SHARING, SHARING) == ([], [[], []])

    # From here on the first rank would hit, and so leave the other alone at the barrier.
    cold = host.start_daemon(name="cold")
    flags, _ = SHARING
    assert_left_to_jax("only 1 of 2 ranks", SHARING, PLAIN)
    assert_left_to_jax("only 1 of 2 ranks", SHARING, (flags, {"ONCECACHE_SOCKET": "absent"}))
    assert_left_to_jax("the same daemon", SHARING, (flags, cold.env))
    assert_left_to_jax("differ in their flags", SHARING, (flags, {"JAX_DUMP_IR_TO": "dumps"}))
    daemon.expect(uncached={"jax.collective_compile": 2, "jax.ranks_differ": 5})


def test_ranks_on_different_daemons_of_one_fleet_share_a_collective_compile(host, jobs):
    fleet = Fleet(host, Redis(host).start())
    expected = lines(run_job(jobs, RING, PLAIN, PLAIN), "result")
    flags, _ = SHARING
    job = run_job(jobs, COLLECTIVE, *[(flags, fleet.join().env) for _ in range(2)])
    assert (lines(job, "result"), spanning_compiles(job)) == (expected, ["alone"])


def test_a_rank_that_compiles_out_of_turn_hangs_nobody(host, daemon, jobs):
    """One rank compiles the spanning program twice; a barrier at each compile would hang."""
    script = host.folder / "uneven.py"
    script.write_text(
        RING[0].read_text()
        + """
if rank == 1:
    jax.clear_caches()
    jax.jit(jax.shard_map(ring_step, mesh=mesh, in_specs=rows, out_specs=rows)).lower(x).compile()
    print("again")
"""
    )
    aware = "from oncecache.adapters.jax import ranks; ranks.COLLECTIVE_PLATFORMS.add('cpu')"
    launcher = ["-c", f"{aware}; import runpy; runpy.run_path('uneven.py')"]
    assert lines(run_job(jobs, launcher, SHARING, SHARING), "again") == [[], ["again"]]
    stats = daemon.stats()
    # Two programs on each rank and the one more, all of them through the cache.
    assert (stats["leases"] + stats["hits"], stats["uncached"]) == (5, {})


def test_jaxs_own_sharing_of_binaries_is_left_to_jax(daemon, jobs):
    env = {"JAX_SHARE_BINARY_BETWEEN_HOSTS": "true"}
    # Only the sender: on CPU, JAX's keys differ with the rank, and a receiver would wait in vain.
    assert all(lines(run_job(jobs, RING, ([], env), PLAIN), "result"))
    daemon.expect(uncached={"jax.share_binary": 1})
