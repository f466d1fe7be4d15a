"""Runs a function of a test in a Python process of its own, so pytest never loads our library."""

import inspect
import re
import sys
import textwrap

from harness import WORKLOADS

# For JAX's children: lets them import count_compiles.
WORKLOADS_PATH = {"PYTHONPATH": WORKLOADS}


def calling(function, *arguments):
    """The command that calls `function`, which must import all that it uses."""
    source = textwrap.dedent(inspect.getsource(function))
    return [sys.executable, "-u", "-c", f"{source}\n{function.__name__}(*{arguments!r})"]


def under_env(build, *command, shell="sh", times=1):
    """The command, after a shell has read `oncecache env` that often."""
    return shell, "-uc", 'eval "$("$0" env)"; ' * times + 'exec "$@"', build.cli, *command


def under_run(host, *command, flags=()):
    return [host.build.cli, "run", *flags, "--", *command]


def run_jax(host, function, *arguments, flags=("--quiet",), env=None, **options):
    """Calls `function` under `oncecache run`, to its end."""
    command = under_run(host, *calling(function, *arguments), flags=flags)
    return host.run(*command, env=WORKLOADS_PATH | (env or {}), **options)


def our_lines(stderr):
    return [line for line in stderr.splitlines() if line.startswith("oncecache: ")]


class Binding:
    """Children that import the package of the build under test, and so load its library."""

    def __init__(self, host):
        self.host = host
        self.env = {"PYTHONPATH": host.build.python_path, "ONCECACHE_LIBRARY": None}
        linked = host.run("ldd", host.build.library).stdout
        if sanitizer := re.search(r"=> (\S+/libasan\S+)", linked):
            # It must be the first library of a process. Python itself does not free all it holds.
            self.env["LD_PRELOAD"] = sanitizer[1]
            self.env["ASAN_OPTIONS"] = f"{host.env['ASAN_OPTIONS']}:detect_leaks=0"

    def command(self, function, *arguments):
        """For a launcher, which must not get this environment, as it may preload a sanitizer."""
        own = [f"{name}={value or ''}" for name, value in self.env.items()]
        return ["env", *own, *calling(function, *arguments)]

    def spawn(self, function, *arguments, env=None):
        return self.host.spawn(*calling(function, *arguments), env=self.env | (env or {}))

    def run(self, function, *arguments, env=None):
        return self.spawn(function, *arguments, env=env).finish()
