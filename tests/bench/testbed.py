"""What the cases of peers.py share: a host, the contenders' processes, and taking turns."""

import functools
import importlib.util
import os
import shutil
import socket
import statistics
import struct
from dataclasses import dataclass
from pathlib import Path

from harness import Build, Host, wait_until

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
OURS = "oncecache"
VALKEY = "Valkey" if shutil.which("valkey-server") else "Redis"
# A suffix for a peer's name: its client polls for the reply, where its usual libraries sleep.
SPINNING = " (spinning)"
DRIVERS = {
    OURS: "oncecache",
    VALKEY: "valkey",
    "memcached": "memcached",
    "zstd file": "zstd",
    "raw file": "raw",
    "bare socket": "bare-socket",
    "bare memfd": "bare-memfd",
    "SHA-256 alone": "bare-sha256",
    "zstd alone": "bare-zstd",
    "copy and hash": "bare-copy-and-hash",
}
PT_LOAD, PF_X = 1, 1


def machine_code():
    """The executable segment of jaxlib's largest library."""
    folder = Path(importlib.util.find_spec("jaxlib").origin).parent
    with max(folder.glob("*.so"), key=lambda path: path.stat().st_size).open("rb") as library:
        table, entry_size, count = struct.unpack("<32xQ14xHH", library.read(58))
        library.seek(table)
        segments = [struct.unpack_from("<IIQ16xQ", library.read(entry_size)) for _ in range(count)]
        size, offset = max((s, o) for kind, f, o, s in segments if kind == PT_LOAD and f & PF_X)
        library.seek(offset)
        return library.read(size)


class Driver:
    """A process of driver/main.c."""

    def __init__(self, process):
        self.process = process

    def start(self, verb, first, size, count=1, step=1):
        self.process.send(f"{verb} {first} {step} {count} {size}")

    def finish(self):
        """When each operation began and ended, in seconds of time.monotonic()."""
        times = [int(word) / 1e9 for word in self.process.stdout.readline().split()]
        assert times, self.process.stderr.read()
        return list(zip(times[::2], times[1::2], strict=True))

    def do(self, *arguments, **keywords):
        """How long each operation took."""
        self.start(*arguments, **keywords)
        return [ended - began for began, ended in self.finish()]


def accepts(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@dataclass
class Testbed:
    """What one case runs on. `host` runs the installed programs, and `build` has the driver."""

    host: Host
    build: Build
    quick: bool

    def scaled(self, full, quick):
        return quick if self.quick else full

    @functools.cached_property
    def code(self):
        return self.host.write("code", machine_code())

    @functools.cached_property
    def daemon(self):
        return self.host.start_daemon()

    def driver(self, name, daemon=None):
        kind = DRIVERS[name.removesuffix(SPINNING)]
        place = (daemon or self.daemon).socket if name == OURS else self.place(kind)
        env = {"BENCH_SPIN": 1 if name.endswith(SPINNING) else None}
        program = self.build.program("bench_driver")
        return Driver(self.host.spawn(program, kind, place, self.code, env=env))

    def place(self, kind):
        place = self.host.folder / kind
        valkey = [f"{VALKEY.lower()}-server", "--port", 0, "--save", "", "--unixsocket", place]
        memcached = ["memcached", "-u", "root", "-m", 2048, "-I", "256m", "-s", place]
        if server := {"valkey": valkey, "memcached": memcached}.get(kind):
            if not place.exists():
                self.host.spawn(*server)
            wait_until(lambda: accepts(place), f"{kind} listens")
        else:
            place.mkdir(exist_ok=True)
        return place

    def settle(self, *daemons):
        """Waits until all writes are on disk, so that they do not slow the next step."""
        for daemon in daemons or [self.daemon]:
            daemon.wait_for(writing=0)
        os.sync()


def in_turns(rounds, measures):
    """Calls each measure once a round, a different one first each time. Gives all results."""
    names, results = list(measures), {name: [] for name in measures}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            results[name].append(measures[name]())
    return results


def medians_in_turns(rounds, measures):
    """For measures that each give a list of times."""
    return {
        name: statistics.median(time for times in results for time in times)
        for name, results in in_turns(rounds, measures).items()
    }
