"""The store at full size. Usage: store.py --build FOLDER [CASE]...

docs/performance.md and docs/archives.md hold the figures. The scenarios check the same things at
sizes that fit CI.
"""

import argparse
import contextlib
import filecmp
import math
import os
import random
import re
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import wire
from eviction_trace import replay
from harness import Build, Host
from random_kills import kill_under_load
from wire import Wire, content_of, key_of

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def heap_mib(daemon):
    return heap_of(daemon.process.pid)


def heap_of(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) / 1024


@contextlib.contextmanager
def heap_samples(daemon):
    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.005):
            samples.append(heap_mib(daemon))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def eviction(host):
    result = replay(host.start_daemon("store.max_size=64M"), requests=30_000, programs=3000)
    print(
        f"saved {result.saved / 3600:.1f} h of compile time, LRU {result.saved_by_lru / 3600:.1f} h"
        f" ({result.saved / result.saved_by_lru:.2f} times),"
        f" a store without limit {result.saved_without_limit / 3600:.1f} h"
    )


def churn(host):
    capacity, dice, number = 256 * MIB, random.Random(1), 0
    daemon = host.start_daemon(f"store.max_size={capacity}")
    with Wire(daemon.socket) as client:
        for quarter in range(1, 5):
            written, seconds, small = 0, 0, []
            while written < 5 * capacity:
                size = int(math.exp(dice.uniform(math.log(KIB), math.log(capacity / 10))))
                content, began = dice.randbytes(size), time.perf_counter()
                client.put(key_of(number), content, compile_ms=dice.uniform(1, 1000))
                took = time.perf_counter() - began
                small += [took] if size < 64 * KIB else []
                written, seconds, number = written + size, seconds + took, number + 1
            print(
                f"after {5 * quarter} times the capacity:"
                f" file {daemon.disk_use() / capacity:.3f} of it,"
                f" durable publishes {written / MIB / seconds:.0f} MiB/s,"
                f" median under 64 KiB {statistics.median(small) * 1000:.1f} ms"
            )
    print(f"{number} publishes, {daemon.stats()['unwritten']} failed")


def large(host):
    source, key = host.folder / "in", key_of(0).hex()
    with source.open("wb") as file:
        for _ in range(40):
            file.write(os.urandom(64 * MIB))
    daemon = host.start_daemon()
    with heap_samples(daemon) as writing:
        daemon.cli("put", key, source)
    daemon.restart()
    with heap_samples(daemon) as reading:
        daemon.cli("get", key, "-o", "out")
    assert filecmp.cmp(source, host.folder / "out", shallow=False)
    print(f"2.5 GiB: peak heap {max(writing):.0f} MiB writing, {max(reading):.0f} MiB reading")


def put_small(client, numbers):
    messages = [wire.publish(key_of(n), wire.part("executable", 200)) for n in numbers]
    # The last is durable, which keeps the writer's queue short.
    messages[-1][wire.PUBLISH][4] = 1
    contents = (content_of(number, 200) for number in numbers)
    client.socket.sendall(b"".join(map(wire.frame, messages, contents)))
    assert all(client.reply()[0] == wire.PUBLISHED for _ in messages)


def million(host):
    daemon = host.start_daemon()
    with Wire(daemon.socket) as client, heap_samples(daemon) as filling:
        for first in range(0, 1_000_000, 200):
            put_small(client, range(first, first + 200))
    daemon.stop()
    with (daemon.store / "data.mdb").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    began = time.perf_counter()
    daemon.start()
    with Wire(daemon.socket) as client:
        assert client.get(key_of(500_000)) == content_of(500_000, 200)
        first_hit, idle = time.perf_counter() - began, heap_mib(daemon)
        for number in range(0, 1_000_000, 4):
            assert client.get(key_of(number)) == content_of(number, 200)
    print(
        f"{daemon.stats()['entries']} entries in {daemon.disk_use() / MIB:.0f} MiB:"
        f" first hit {first_hit * 1000:.0f} ms after the start, with a cold page cache;"
        f" heap {idle:.0f} MiB then, {heap_mib(daemon):.0f} MiB after 250,000 different hits,"
        f" at most {max(filling):.0f} MiB while filling"
    )
    for arguments in (["ls"], ["ls", "--sort=hits", "--limit=10"]):
        began = time.perf_counter()
        lister, rows, peak = host.spawn(host.build.cli, *arguments, env=daemon.env), 0, 0
        for rows, _ in enumerate(lister.stdout):
            if rows % 10_000 == 5000:
                peak = max(peak, heap_of(lister.pid))
        heap = f", heap {peak:.1f} MiB" if peak else ""
        print(f"{' '.join(arguments)}: {rows} rows in {time.perf_counter() - began:.1f} s{heap}")


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def timed(daemon, *arguments):
    """Runs a command, and describes its wall time and the CPU time of both processes."""
    before, daemon_before = os.times(), cpu_seconds(daemon.process.pid)
    daemon.cli(*arguments, stdout=subprocess.DEVNULL)
    after, daemon_cpu = os.times(), cpu_seconds(daemon.process.pid) - daemon_before
    client_cpu = sum(after[2:4]) - sum(before[2:4])
    return (
        f"{arguments[0]:6} {after.elapsed - before.elapsed:6.2f} s;"
        f" CPU {client_cpu:5.2f} s in the command, {daemon_cpu:5.2f} s in the daemon"
    )


def archives(host):
    for count in (10_000, 100_000):
        source = host.start_daemon(name=f"source-{count}")
        with Wire(source.socket) as client:
            for first in range(0, count, 200):
                put_small(client, range(first, first + 200))
        print(f"{count:7} entries: {timed(source, 'export', 'a.tar.zst')}", flush=True)
        source.stop()
        target = host.start_daemon(name=f"target-{count}")
        print(f"{count:7} entries: {timed(target, 'import', 'a.tar.zst')}", flush=True)
        target.kill()
        target.start()
        assert target.stats()["entries"] == count
        for arguments in (["ls"], ["verify"], ["pin", "--name=*"], ["clear", "--yes"]):
            print(f"{count:7} entries: {timed(target, *arguments)}", flush=True)
        target.stop()


def kills(host):
    confirmed = kill_under_load(host.start_daemon("store.max_size=128M"), rounds=500)
    print(f"500 kills, {confirmed} durable publishes: none lost, none partial")


def main():
    cases = {case.__name__: case for case in (eviction, churn, large, million, archives, kills)}
    parser = argparse.ArgumentParser()
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    arguments = parser.parse_args()
    for name in arguments.cases or cases:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="oncecache-bench-", dir="/var/tmp") as folder:
            host = Host(Build(arguments.build.resolve()), Path(folder), {})
            with contextlib.closing(host):
                cases[name](host)


if __name__ == "__main__":
    main()
