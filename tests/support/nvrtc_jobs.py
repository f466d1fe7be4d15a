"""Jobs that compile with NVRTC, with and without the cache, for the scenarios to compare."""

import json
import shutil
import sys
import tempfile

from harness import WORKLOADS
from tools import cuda_toolkit

TARGET = "-arch=sm_90"
KERNEL = "template <int N> __global__ void k(int *x) { *x = N * VALUE; }\n"


class NvrtcJobs:
    """A program is a dict of arguments for workloads/nvrtc_programs.py."""

    def __init__(self, host, plain_build):
        self.host, self.daemon = host, host.start_daemon()
        # A sanitized build does not cache NVRTC.
        self.build = plain_build
        self.toolkit = cuda_toolkit(host)
        self.library = next(self.toolkit.glob("lib*/libnvrtc.so")).resolve()
        host.env["LD_LIBRARY_PATH"] = self.library.parent

    def write(self, name, text):
        (self.host.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.host.write(name, text)

    def program(self, before="#define VALUE 3\n", options=(), **rest):
        return {
            "library": str(self.library),
            "source": before + KERNEL,
            "options": [TARGET, *options],
            "expressions": ["k<2>"],
        } | rest

    def command(self, *programs):
        return [sys.executable, WORKLOADS / "nvrtc_programs.py", *map(json.dumps, programs)]

    def spawn(self, *command, flags=(), env=None, **options):
        """Under `run`, with an empty home of its own."""
        env = {"HOME": tempfile.mkdtemp(dir=self.host.folder)} | (env or {})
        return self.host.spawn(self.build.cli, "run", *flags, "--", *command, env=env, **options)

    def counts(self):
        """Compiles, hits, and the count of each reason for not caching."""
        stats = self.daemon.stats()
        counts = {"compiled": stats["leases"] + stats["passes"], "loaded": stats["hits"]}
        return counts | self.daemon.json("stats")["uncached"]

    def counted(self, expected, *command, flags=(), **options):
        """Runs a command under `run`, checks what it added to the counts, and gives its output."""
        before = self.counts()
        result = self.spawn(*command, flags=flags, **options).finish()
        added = {name: count - before.get(name, 0) for name, count in self.counts().items()}
        assert {name: count for name, count in added.items() if count} == expected, result.stderr
        return result.stdout

    def same(self, expected, *command, flags=(), **options):
        """Also checks that the output is the same as without the cache."""
        output = self.counted(expected, *command, flags=flags, **options)
        assert output == self.host.run(*command, **options).stdout
        return output

    def check(self, program, outcome, **options):
        """`outcome` is "compiled", "loaded" or a reason. Returns the program's outputs."""
        return json.loads(self.same({outcome: 1}, *self.command(program), **options))

    def keys(self):
        return {entry["key"] for entry in self.daemon.json("ls") if entry["name"][0] != "."}

    def compile_c(self, source, output, *flags):
        self.host.run("cc", "-D_GNU_SOURCE", WORKLOADS / source, "-o", output, *flags, "-ldl")
        return self.host.folder / output

    def library_copy(self, old=b"", new=b""):
        """Copies NVRTC, with one edit, and its builtins. Later jobs look in the copy's folder."""
        folder = self.host.folder / "copy"
        folder.mkdir()
        builtins = min(self.library.parent.glob("libnvrtc-builtins.so.*"))
        shutil.copy(builtins, folder)
        (folder / self.library.name).write_bytes(self.library.read_bytes().replace(old, new))
        self.host.env["LD_LIBRARY_PATH"] = folder
        return folder / self.library.name, folder / builtins.name
