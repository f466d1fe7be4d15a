"""Folders of sources for `oncecache cc`, whose every compile is compared with a plain one."""

import json
import os
import re
import shlex
import shutil
from collections import Counter

import pytest

from harness import Daemon

HIT, MISS = "hit", "miss"
FORWARD = '#!/bin/sh\nexec {} "$@"\n'

# nvcc names a temporary file in each object, after its own process id.
NVCC_TEMPORARY = re.compile(rb"tmpxft_[0-9a-f]{8}")


class SharedDaemon(Daemon):
    """One test's view of a running daemon: empty but for file digests, and with counters at 0."""

    def __init__(self, host, running, cli):
        super().__init__(host, "shared", ())
        self.socket, self.env = running.socket, running.env
        host.env |= self.env
        entries = json.loads(host.run(cli, "ls", "--json").stdout)
        keys = [e["key"] for e in entries if not e["name"].startswith("..digest ")]
        if keys:
            host.run(cli, "rm", *keys)
        self.earlier = counts(self)


def counts(daemon):
    stats = daemon.stats()
    return Counter({MISS: stats["publishes"], HIT: stats["hits"], **stats["uncached"]})


def tally(daemon):
    """This test's published compiles, its hits, and each of its reasons for not caching."""
    return counts(daemon) - getattr(daemon, "earlier", Counter())


class Project:
    def __init__(self, daemon, name, files):
        self.daemon, self.host = daemon, daemon.host
        self.folder = self.host.folder / name
        self.folder.mkdir()
        self.files = files
        self.write(files)

    def write(self, files):
        """None removes a file."""
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                path.unlink()
            else:
                path.write_text(text)

    def copy(self, name):
        return Project(self.daemon, name, self.files)

    def words(self, command):
        """{} stands for the project's folder."""
        return [word.replace("{}", str(self.folder)) for word in shlex.split(command)]

    def plain(self, command, **options):
        return self.host.run(*self.words(command), cwd=self.folder, **options)

    def spawn(self, command, **options):
        words = (self.host.build.cli, "cc", *self.words(command))
        return self.host.spawn(*words, cwd=self.folder, **options)

    def cached(self, command, expected, status=0, **options):
        """Runs it through the wrapper, and checks how that was counted."""
        before = tally(self.daemon)
        result = self.spawn(command, **options).finish(status)
        counted = tally(self.daemon) - before
        assert counted == Counter([expected] if expected else []), (command, counted, result.stderr)
        return result

    def snapshot(self):
        paths = [path for path in self.folder.rglob("*") if path.is_file()]
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}

    def collect(self, run):
        """Gives all that a run printed and wrote, and removes the files again."""
        before = self.snapshot()
        result = run()
        made = {"status": result.returncode, "stdout": result.stdout, "stderr": result.stderr}
        for path, _ in self.snapshot().items() - before.items():
            content = NVCC_TEMPORARY.sub(b"tmpxft", path.read_bytes())
            made[str(path.relative_to(self.folder))] = (content, os.access(path, os.X_OK))
            path.unlink()
        return made

    def check(self, command, *outcomes, status=0, env=None):
        """Once for each outcome, the wrapper must print and write just what the compiler does."""
        options = {"status": status, "env": env}
        wanted = self.collect(lambda: self.plain(command, **options))
        for outcome in outcomes:
            got = self.collect(lambda outcome=outcome: self.cached(command, outcome, **options))
            differing = [name for name in got | wanted if got.get(name) != wanted.get(name)]
            assert not differing, (command, outcome, differing, got["stderr"], wanted["stderr"])
        return wanted

    def hit_without_probes(self, command, env=None):
        """Probes need a temporary folder, so this hit can only come from a manifest."""
        return self.cached(command, HIT, env={"TMPDIR": "/nonexistent", **(env or {})})

    def wrap(self, compiler, before_compile="", after_compile=""):
        """Makes bin/COMPILER, a script that does more around a compile, but not around a probe."""
        real = shutil.which(compiler)
        script = f"""#!/bin/sh
case "$*" in *oncecache-cc-*|*" -E "*|*--version*|*-print-prog-name*) exec {real} "$@";; esac
{before_compile}
{real} "$@" || exit
{after_compile}
"""
        self.write_script(f"bin/{compiler}", script)

    def write_script(self, name, text):
        self.write({name: text})
        (self.folder / name).chmod(0o755)
        return (self.folder / name).resolve()


def tracer_is_available():
    release = tuple(int(number) for number in re.findall(r"\d+", os.uname().release)[:2])
    return release >= (5, 7) and os.uname().machine in ("x86_64", "aarch64")


needs_tracer = pytest.mark.skipif(not tracer_is_available(), reason="manifests need Linux 5.7")
