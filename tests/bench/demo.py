"""Eight JAX workers with JAX's own cache and with oncecache, cold and warm, side by side.

Compiles and dump writes come from one run of each with dumps on, under strace. Times are medians of
further runs with neither, in which the two caches take turns at going first. Ratios are taken
within a round, as a machine's speed drifts between them.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from dump_writes import opened_for_writing, strace
from harness import Build, Host
from jobs import run_job
from targets import JAX_CACHE, TARGETS
from testbed import OURS

COLUMNS = [(cache, state) for state in ("cold", "warm") for cache in (JAX_CACHE, OURS)]


@contextlib.contextmanager
def empty_host(build):
    # Unbuffered, the workers would write their lines in pieces, which could interleave.
    foreign = ("ONCECACHE_", "JAX_", "XLA_", "PYTHONUNBUFFERED")
    env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    with tempfile.TemporaryDirectory(prefix="oncecache-demo-") as folder:
        host = Host(build, Path(folder).resolve(), env | {"JAX_PLATFORMS": "cpu"})
        try:
            yield host
        finally:
            host.close()


def run_with_dumps(host, cache, workers):
    log = host.folder / "trace"
    run = run_job(
        host, cache, workers, prefix=strace(log), env={"XLA_FLAGS": "--xla_dump_to=dumps"}
    )
    run.dump_writes = len(opened_for_writing(log, host.folder, host.folder / "dumps"))
    return run


def cold_and_warm(build, caches, workers, run):
    """Both cold runs and then both warm ones, so that those compared are close in time."""
    with empty_host(build) as first, empty_host(build) as second:
        runs = {}
        for state in "cold", "warm":
            for cache, host in zip(caches, (first, second), strict=True):
                runs[cache, state] = run(host, cache, workers)
                print(f"  {cache}, {state}: {runs[cache, state].wall:.1f} s", file=sys.stderr)
        return runs


def measure(build, workers, rounds):
    print("Counting compiles and dump writes", file=sys.stderr)
    counted = cold_and_warm(build, (JAX_CACHE, OURS), workers, run_with_dumps)
    timed, alone = [], []
    for index in range(rounds):
        print(f"Timing, round {index + 1} of {rounds}", file=sys.stderr)
        with empty_host(build) as host:
            alone.append(run_job(host, None, workers=1))
        caches = (OURS, JAX_CACHE) if index % 2 else (JAX_CACHE, OURS)
        timed.append(cold_and_warm(build, caches, workers, run_job))
    return counted, timed, alone


def print_row(label, cells):
    print(f"{label:<14}" + "".join(f"{cell:>14}" for cell in cells))


def print_ratio(what, ratios, targets):
    [target] = (target.times for target in targets)
    ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    verdict = "met" if ratio <= target else "MISSED"
    print(f"{what}: {ratio:.2f} (rounds: {spread}; target: at most {target:.2f}, {verdict})")


def report(counted, timed, alone):
    wall = {column: statistics.median(runs[column].wall for runs in timed) for column in COLUMNS}
    cpu = {column: statistics.median(runs[column].cpu for runs in timed) for column in COLUMNS}
    print_row("", [state for _, state in COLUMNS])
    print_row("", [cache for cache, _ in COLUMNS])
    print_row("compiles", [counted[column].compiles for column in COLUMNS])
    print_row("dump writes", [counted[column].dump_writes for column in COLUMNS])
    print_row("wall time", [f"{wall[column]:.1f} s" for column in COLUMNS])
    print_row("CPU time", [f"{cpu[column]:.1f} s" for column in COLUMNS])

    one_compile = statistics.median(run.compile_cpu for run in alone)
    print(f"\nAlone and with no cache, a worker compiles {alone[0].compiles} programs", end=" ")
    print(f"in {one_compile:.1f} s of CPU time.")
    cold = [runs[OURS, "cold"].cpu / (runs[OURS, "warm"].cpu + one_compile) for runs in timed]
    print_ratio("Cold CPU time / (warm + one compile)", cold, TARGETS["cold CPU time"])
    warm = [(runs[OURS, "warm"], runs[JAX_CACHE, "warm"]) for runs in timed]
    for what, member in ("wall", "wall"), ("CPU", "cpu"):
        ratios = [getattr(ours, member) / getattr(theirs, member) for ours, theirs in warm]
        print_ratio(f"Warm {what} time / that of {JAX_CACHE}", ratios, TARGETS[f"warm {what} time"])


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a build folder, or a prefix")
    parser.add_argument("--workers", type=positive, default=8)
    parser.add_argument("--rounds", type=positive, default=3, help="timed runs of each kind")
    arguments = parser.parse_args()
    build = Build(arguments.build.resolve())
    for program in build.cli, "strace":
        if not shutil.which(program):
            parser.error(f"cannot find {program}")

    counted, timed, alone = measure(build, arguments.workers, arguments.rounds)
    runs = [*alone, *(run for runs in [counted, *timed] for run in runs.values())]
    losses = {loss for run in runs for loss in run.losses}
    if len(losses) != 1:
        sys.exit(f"the workers disagree on the loss: {sorted(losses)}")
    cores = len(os.sched_getaffinity(0))
    print(f"\n{arguments.workers} workers, JAX {version('jax')}, {cores} cores.", end=" ")
    print(f"Every worker printed plain JAX's loss, {losses.pop()}.\n")
    report(counted, timed, alone)


if __name__ == "__main__":
    main()
