"""The cases that move machine code through the C library, and through its peers."""

import concurrent.futures
import functools
import itertools
import statistics

from results import Row
from targets import SMALL_STORE, TARGETS
from testbed import KIB, MIB, OURS, SPINNING, VALKEY, in_turns, medians_in_turns

SMALL = 4 * KIB
PEERS = [OURS, VALKEY, "memcached", "zstd file", "raw file"]


def large_size(testbed):
    return testbed.scaled(128 * MIB, 16 * MIB)


def drivers_with(testbed, names, size, count):
    """A driver for each, with payloads 0 to `count`, which it has fetched once."""
    drivers = {name: testbed.driver(name) for name in names}
    for driver in drivers.values():
        driver.do("put", 0, size, count)
        driver.do("get", 0, size, count)
    testbed.settle()
    return drivers


def hits(testbed, names, size, count, rounds, verb="get"):
    measures = {
        name: functools.partial(driver.do, verb, 0, size, count)
        for name, driver in drivers_with(testbed, names, size, count).items()
    }
    return medians_in_turns(testbed.scaled(rounds, 1), measures)


def small(testbed):
    spinning = [name + SPINNING for name in (VALKEY, "memcached", "bare socket")]
    figures = hits(testbed, [*PEERS, "bare socket", *spinning], SMALL, count=200, rounds=300)
    yield Row("Hit from memory, 4 KiB", figures, TARGETS["small hit"])


def batch(testbed):
    figures = hits(testbed, PEERS, SMALL, 1000, rounds=60, verb="get-all")
    yield Row("1,000 hits of 4 KiB in one call", figures, TARGETS["batch of hits"])


def medium(testbed):
    figures = hits(testbed, [*PEERS, "bare memfd"], MIB, count=16, rounds=120)
    yield Row("Hit from memory, 1 MiB", figures, TARGETS["medium hit"])


def large(testbed):
    figures = hits(testbed, [*PEERS, "bare memfd"], large_size(testbed), count=1, rounds=12)
    yield Row("Hit from memory, 128 MiB", figures, TARGETS["large hit"])


def all_at_once(drivers, size):
    """From the first one's start to the last one's end."""
    for driver in drivers:
        driver.start("get", 0, size)
    began, ended = zip(*(driver.finish()[0] for driver in drivers), strict=True)
    return [max(ended) - min(began)]


def restart(testbed):
    size, names = large_size(testbed), [OURS, "zstd file", "raw file"]
    alone = drivers_with(testbed, [*names, "zstd alone"], size, 1)["zstd alone"]
    hasher = testbed.driver("SHA-256 alone")
    groups = {name: [testbed.driver(name) for _ in range(8)] for name in names}
    for group in groups.values():
        all_at_once(group, size)

    def first_hit(name, workers):
        if name == OURS:
            testbed.daemon.restart()
        return all_at_once(groups[name][:workers], size)

    for workers, who in (1, "one worker"), (8, "eight workers"):
        measures = {name: functools.partial(first_hit, name, workers) for name in names}
        if workers == 1:
            measures["zstd alone"] = functools.partial(alone.do, "get", 0, size)
            measures["SHA-256 alone"] = functools.partial(hasher.do, "put", 0, size)
        figures = medians_in_turns(testbed.scaled(9, 1), measures)
        yield Row(f"First hit after a restart, 128 MiB, {who}", figures, TARGETS[f"restart, {who}"])


def waiters(testbed):
    size, numbers = large_size(testbed), itertools.count()
    holder, *crowd = (testbed.driver(OURS) for _ in range(1 + testbed.scaled(64, 4)))
    limit = testbed.driver("copy and hash")

    def publish():
        number = next(numbers)
        holder.do("lease", number, size)
        for waiter in crowd:
            waiter.start("await", number, size)
        testbed.daemon.wait_for(waiting=len(crowd))
        holder.start("put", number, size)
        [(began, _)] = holder.finish()
        ended = max(waiter.finish()[0][1] for waiter in crowd)
        testbed.daemon.cli("clear", "--yes")
        testbed.settle()
        return [ended - began]

    measures = {OURS: publish, "copy and hash": functools.partial(limit.do, "put", 0, size)}
    figures = medians_in_turns(testbed.scaled(9, 1), measures)
    yield Row("Publish of 128 MiB to 64 waiters", figures, TARGETS["publish to waiters"])


def busy(testbed):
    """Eight large entries pass through a memory that holds two, and a store that holds three."""
    size = large_size(testbed)
    daemon = testbed.host.start_daemon(f"memory.max_size={5 * size // 2}", f"store.max_size={size}")
    reader, writer = testbed.driver(OURS, daemon), testbed.driver(OURS, daemon)
    reader.do("put-durably", 0, SMALL, 200)
    daemon.cli("pin", "--name=kernel")
    quiet = [time for _ in range(100) for time in reader.do("get", 0, SMALL, 200)]
    times = []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        writing = pool.submit(lambda: (writer.do("put", 1000, size, 8), testbed.settle(daemon)))
        while not writing.done():
            times += reader.do("get", 0, SMALL, 200)
        writing.result()
    assert daemon.stats()["evictions"] > 0

    def percentile(samples, share):
        return sorted(samples)[int(share * (len(samples) - 1))]

    case = "Small hits while 1 GiB is published and evicted"
    for name, share, targets in ("p99", 0.99, TARGETS["p99 while busy"]), ("the slowest", 1, []):
        figures = {OURS: percentile(times, share), "undisturbed": percentile(quiet, share)}
        yield Row(f"{case}: {name}", figures, targets)


def million(testbed):
    size, sample, numbers = 512, 1000, itertools.count(2_000_000, 100)
    counts = {OURS: testbed.scaled(1_000_000, 2 * sample), SMALL_STORE: sample}
    daemons = {name: testbed.host.start_daemon(name=f"d{count}") for name, count in counts.items()}
    drivers = {name: testbed.driver(OURS, daemon) for name, daemon in daemons.items()}
    for name, count in counts.items():
        for first in range(0, count, sample):
            drivers[name].do("put", first, size, sample)
    testbed.settle(*daemons.values())

    def measure(name):
        daemons[name].restart()
        get = functools.partial(drivers[name].do, "get", 0, size, sample, counts[name] // sample)
        steps = get(), get(), drivers[name].do("put-durably", next(numbers), size, 10)
        steps += (drivers[name].do("put", next(numbers), size, 10),)
        testbed.settle(daemons[name])
        return steps

    results = in_turns(testbed.scaled(15, 1), {n: functools.partial(measure, n) for n in counts})
    steps = ["hit from the store", "hit from memory", "durable publish", "publish"]
    for step, what in enumerate(steps):
        figures = {
            name: statistics.median(time for times in rounds for time in times[step])
            for name, rounds in results.items()
        }
        yield Row(f"At 1,000,000 entries: {what}", figures, TARGETS["a million entries"])


CASES = [small, batch, medium, large, restart, waiters, busy, million]
