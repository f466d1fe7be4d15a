"""`oncecache run` around any command."""

import os
import pty
import re
import signal
import sys
from pathlib import Path

import pytest

from harness import is_running, wait_until

# Answers each line with the signals that it got since the last one.
SIGNAL_REPORTER = """
import signal, sys
watched = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("ready", flush=True)
while True:
    print(signal.sigwaitinfo(watched).si_signo, flush=True)
"""


def start(host, *command, **options):
    return host.spawn(host.build.cli, "run", "--", *command, **options)


def test_program_without_an_adapter_runs_as_usual(host, daemon):
    child = start(host, "sh", "-c", 'cat; echo "$1" >&2; exit 42', "sh", "--quiet")
    child.send("typed")
    result = child.finish(42)
    assert result.stdout == "typed\n"
    assert result.stderr == (
        "--quiet\noncecache: 0 compiled, 0 loaded; if it did compile, see `oncecache doctor`\n"
    )
    assert host.cli("run", "--quiet", "true").stderr == ""


def test_summary_counts_this_job_alone(host, daemon):
    child = start(host, host.build.program("worker"))
    for line in ("key a", "fetch", "publish a", "fetch", "fetch", "key b", "fetch", "give_up"):
        child.ask(line)
    assert host.worker("a").ask("fetch") == "hit a 1"
    assert re.fullmatch(
        r"oncecache: 2 compiled, 2 loaded; about [\d.]+ m?s faster.*\n",
        child.finish().stderr,
    )


def test_run_that_wanted_dumps_and_only_hit_says_where_they_are(host, daemon):
    for steps, hints in ((["fetch", "publish a", "fetch"], 0), (["fetch", "fetch"], 1)):
        child = start(host, host.build.program("worker"))
        key = child.ask("key step dumps")
        for line in steps:
            child.ask(line)
        assert child.finish().stderr.count(f"`oncecache dump {key[:12]} DIR`") == hints


def test_flags_become_the_environment(host, daemon):
    script = "echo $ONCECACHE_KEEP_IR,$ONCECACHE_RECOMPILE,$ONCECACHE_SHARE_ACROSS_RANKS"
    script += ",$ONCECACHE_PJRT_PLUGINS"

    def seen(*flags):
        return host.cli("run", *flags, "--", "sh", "-c", script).stdout.strip()

    assert seen() == ",,,"
    assert seen("--keep-ir", "--recompile=job 7", "--share-across-ranks") == "1,job 7,1,"
    assert seen("--pjrt-plugins") == ",,,1"
    assert len({seen("--recompile"), seen("--recompile"), ",,,"}) == 3


def test_users_python_path_and_sitecustomize_keep_working(host, daemon):
    host.write("sitecustomize.py", "print('customized')")
    script = "import sys; print(sys.path[1], 'oncecache' in sys.modules); import oncecache"
    result = start(host, sys.executable, "-c", script, env={"PYTHONPATH": host.folder}).finish()
    assert result.stdout == f"customized\n{host.folder} False\n"


@pytest.mark.parametrize(("command", "status"), [("no-such-program", 127), ("/dev/null", 126)])
def test_command_that_cannot_run(host, daemon, command, status):
    assert f"cannot run {command}" in start(host, command).finish(status).stderr


def test_death_by_signal_is_passed_back(host, daemon):
    assert "0 compiled" in start(host, "sh", "-c", "kill $$").finish(-signal.SIGTERM).stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(host, daemon, send):
    child = start(host, sys.executable, "-c", SIGNAL_REPORTER)
    assert child.read_line() == "ready"
    # Real-time signals queue, so a second copy would show ahead of the next.
    for number in [
        signal.SIGRTMIN,
        signal.SIGINT,
        signal.SIGTERM,
        signal.SIGUSR1,
        signal.SIGHUP,
    ] * 3:
        send(child.pid, number)
        assert child.read_line() == str(int(number))


def test_nothing_but_run_itself_looks_like_run(host, daemon):
    child = start(host, "sh", "-c", "echo ready; read go")
    child.read_line()

    def others():
        pids = Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text().split()
        return {Path(f"/proc/{pid}/cmdline").read_text().split("\0")[0] for pid in pids}

    wait_until(lambda: others() == {"sh", "signal-witness"}, "the witness has its own name")


def test_command_has_the_terminal(host, daemon):
    keyboard, terminal = pty.openpty()
    script = """
import os, select
print(os.tcgetpgrp(0) == os.getpgrp(), flush=True)
# Not input(), which would miss a signal that comes just before it reads.
while True:
    select.select([0], [], [], 0.1)
"""
    child = host.spawn(
        host.build.cli,
        *("run", "--", sys.executable, "-c", script),
        stdin=terminal,
        preexec_fn=lambda: os.close(os.open(os.ttyname(0), os.O_RDWR)),
    )
    assert child.read_line() == "True"
    os.write(keyboard, b"\x03")
    assert "KeyboardInterrupt" in child.finish(-signal.SIGINT).stderr
    os.close(keyboard)
    os.close(terminal)


def test_ignored_signals_stay_ignored(host, daemon):
    def ignore():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    command = ("grep", "^Sig[IB]", "/proc/self/status")
    plain = host.run(*command, preexec_fn=ignore).stdout
    assert start(host, *command, preexec_fn=ignore).finish().stdout == plain


def test_killing_run_kills_the_command(host, daemon):
    child = start(host, "sh", "-c", "echo $$; exec sleep 1000")
    pid = int(child.read_line())
    child.kill()
    wait_until(lambda: not is_running(pid), "the command has died")


def test_explicit_socket_never_starts_a_daemon(host):
    result = start(host, "echo", "ran").finish()
    assert result.stdout == "ran\n"
    assert result.stderr.startswith("oncecache: ran without the cache: cannot reach a daemon at")
    assert not (host.folder / "cache").exists()
