"""The daemon that `oncecache run` starts for a user, and that the job's workers bring back."""

import os
import resource
import signal
import socket
import struct
import sys

import pytest

from harness import is_running, open_files, wait_until
from python_children import Binding, calling, under_env
from tools import root_only
from wire import Wire


def start(host, *command, **options):
    return host.spawn(host.build.cli, "run", "--", *command, **options)


class OwnDaemon:
    """The daemon that `run` starts in a test's own XDG_CACHE_HOME."""

    def __init__(self, host):
        self.folder = host.folder / "cache" / "oncecache"

    def pid(self):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(self.folder / "socket")) != 0:
                return None
            return struct.unpack(
                "iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )[0]

    def starts(self):
        return (self.folder / "log").read_text().count("listening on")

    def stats(self):
        with Wire(self.folder / "socket") as client:
            return client.stats()

    def stop(self, how=signal.SIGTERM):
        if pid := self.pid():
            os.kill(pid, how)
            wait_until(lambda: not is_running(pid), "the daemon has stopped")


@pytest.fixture
def own_daemon(host):
    if os.path.exists("/run/oncecache/socket"):
        pytest.skip("this machine has a system daemon, which `run` would use")
    del host.env["ONCECACHE_SOCKET"]
    daemon = OwnDaemon(host)
    yield daemon
    # A worker that still held a lease would start the daemon again.
    host.kill_children()
    daemon.stop()


@pytest.mark.jax
def test_jobs_under_env_start_one_daemon_and_run_works_inside(host, own_daemon):
    step = [sys.executable, "-c", "import jax; print(jax.jit(lambda x: x * 2)(4.0))"]
    for job in [host.spawn(*under_env(host.build, *step)) for _ in range(2)]:
        done = job.finish()
        assert (done.stdout, done.stderr) == ("8.0\n", "")
    host.run(*under_env(host.build, host.build.cli, "run", "--require-hits", "--", *step))
    stats = own_daemon.stats()
    assert (own_daemon.starts(), stats["leases"], stats["hits"]) == (1, 1, 2)


def test_racing_runs_start_one_daemon(host, own_daemon):
    racers = [start(host, "sh", "-c", "echo $ONCECACHE_SOCKET") for _ in range(8)]
    # finish() also shows that the daemon does not keep the job's pipes open.
    assert {racer.finish().stdout for racer in racers} == {f"{own_daemon.folder}/socket\n"}
    wait_until(own_daemon.starts, "it has logged its start")
    assert own_daemon.starts() == 1
    assert own_daemon.folder.stat().st_mode & 0o777 == 0o700
    assert os.getsid(own_daemon.pid()) not in {racer.pid for racer in racers}


@pytest.mark.slow
def test_longer_timeout_gives_it_longer_to_start(host, own_daemon, faults):
    faults.order("slow reads")
    command = "sh", "-c", "echo $ONCECACHE_SOCKET"
    patient = start(host, *command, env=faults.env)
    faults.wait()
    assert start(host, *command, env={"ONCECACHE_TIMEOUT": None}).finish().stdout == "\n"
    faults.clear()
    assert patient.finish().stdout == f"{own_daemon.folder}/socket\n"


def test_other_commands_start_it_only_once_it_has_a_store(host, own_daemon):
    host.cli("ls", status=3)
    host.cli("run", "--", host.build.cli, "put", "ab" * 32, host.write("in", "kept"))
    own_daemon.stop()
    assert host.cli("get", "ab" * 32, "-o-").stdout == "kept"


def test_commands_within_a_run_start_its_daemon_again(host, own_daemon):
    child = start(host, "sh", "-c", f"echo ready; read go; {host.build.cli} ls --json")
    child.read_line()
    own_daemon.stop()
    child.send("go")
    assert child.finish().stdout == "[]\n"


def test_own_daemon_does_not_keep_the_first_jobs_limits(host, own_daemon, plain_build):
    def limit():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        resource.setrlimit(resource.RLIMIT_CPU, (50, resource.RLIM_INFINITY))
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))

    # Sanitizers need far more address space.
    assert "0 compiled" in host.run(plain_build.cli, "run", "true", preexec_fn=limit).stderr
    assert os.sched_getaffinity(own_daemon.pid()) >= os.sched_getaffinity(0)
    assert resource.prlimit(own_daemon.pid(), resource.RLIMIT_CPU)[0] == resource.RLIM_INFINITY


def test_daemon_that_cannot_start_fails_no_job(host, own_daemon):
    own_daemon.folder.mkdir(parents=True)
    (own_daemon.folder / "store").write_text("in the way")
    result = start(host, "echo", "ran").finish()
    assert result.stdout == "ran\n"
    assert f"the daemon would not start; {own_daemon.folder}/log says why" in result.stderr
    assert "cannot make the folder" in (own_daemon.folder / "log").read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can always raise a priority")
def test_own_daemon_does_not_keep_the_first_jobs_priority(host, own_daemon):
    lowered = ("nice", "-n19", "chrt", "--idle", "0", "ionice", "-c3")
    host.run(*lowered, host.build.cli, "run", "true")
    pid = own_daemon.pid()
    assert os.getpriority(os.PRIO_PROCESS, pid) == 0
    assert os.sched_getscheduler(pid) == os.SCHED_OTHER
    assert host.run("ionice", "-p", pid).stdout.startswith("none")


def test_own_daemon_says_so_if_it_may_not_raise_its_priority(host, own_daemon):
    lowered = ["prlimit", "--nice=0", "nice", "-n19", "chrt", "--batch", "0"]
    if os.geteuid() == 0:
        lowered += ["setpriv", "--bounding-set=-sys_nice"]
    host.run(*lowered, host.build.cli, "run", "true")
    assert os.sched_getscheduler(own_daemon.pid()) == os.SCHED_OTHER
    assert "keeps the low priority" in (own_daemon.folder / "log").read_text()


@pytest.fixture
def outliving(host, own_daemon):
    """The environment of workers that outlive their `run`, as those of `ray start` do."""
    lines = host.cli("run", "--", "env", "-0").stdout.split("\0")
    return dict(line.split("=", 1) for line in lines if line.startswith("ONCECACHE_"))


@pytest.mark.threads
def test_workers_bring_back_a_daemon_that_is_killed_in_mid_compile(host, own_daemon, outliving):
    holder, *waiters = [host.worker(env=outliving) for _ in range(8)]
    assert holder.ask("fetch") == "lease"
    for waiter in waiters:
        waiter.send("fetch")
    wait_until(lambda: own_daemon.stats()["waiting"] == 7, "all wait")
    own_daemon.stop(signal.SIGKILL)
    wait_until(lambda: own_daemon.starts() > 1, "it is back")
    back = {"compiling": 1, "waiting": 7}
    wait_until(lambda: back.items() <= own_daemon.stats().items(), "all are back")
    assert holder.ask("publish once") == "ok"
    assert [waiter.read_line() for waiter in waiters] == ["hit once 4"] * 7
    assert [worker.finish().stderr for worker in (holder, *waiters)] == [""] * 8
    log = (own_daemon.folder / "log").read_text()
    assert (own_daemon.starts(), "is using it" in log) == (2, False), log


def test_worker_that_brings_it_back_notices_nothing(host, own_daemon, outliving):
    def worker():
        import os
        import signal

        from oncecache import Client, Key

        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGTERM})
        os.register_at_fork(before=os.abort)
        with open("inheritable", "w") as file:
            os.set_inheritable(file.fileno(), True)
            key = Key({"unit": "u", "compiler": "c", "target": "t"})
            before = len(os.listdir("/proc/self/fd"))
            Client().fetch(key).publish(b"code")
            assert len(os.listdir("/proc/self/fd")) == before
        assert signal.sigpending() == set()
        with open(f"/proc/self/task/{os.getpid()}/children") as children:
            assert children.read() == ""

    own_daemon.stop()
    # finish() also shows that the daemon does not keep the worker's pipes open.
    host.run(*calling(worker), env=outliving | Binding(host).env)
    assert own_daemon.stats()["publishes"] == 1
    assert str(host.folder / "inheritable") not in open_files(own_daemon.pid())


def test_worker_with_another_home_brings_back_the_same_daemon(host, own_daemon, outliving):
    settings = host.folder / "config" / "oncecache" / "oncecached.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text("store.max_size = 200G")
    own_daemon.stop()
    elsewhere = host.folder / "elsewhere"
    moved = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], elsewhere)
    assert host.worker(env=outliving | moved).ask("fetch") == "lease"
    assert own_daemon.starts() == 2
    assert "of 200.0 GiB" in host.cli("stats").stdout
    assert not elsewhere.exists()


@root_only
def test_worker_starts_no_daemon_in_a_folder_of_another_user(host, own_daemon, outliving):
    own_daemon.stop()
    os.chown(own_daemon.folder, 12345, 12345)
    moved = {"XDG_CACHE_HOME": host.folder / "elsewhere"}
    assert host.worker(env=outliving | moved).ask("fetch") == "pass unavailable"
    assert own_daemon.starts() == 1


def test_worker_starts_no_daemon_for_a_socket_that_it_chose(host, own_daemon, outliving):
    own_daemon.stop()
    chosen = outliving | {"ONCECACHE_SOCKET": host.folder / "other.socket"}
    assert host.worker(env=chosen).ask("fetch") == "pass unavailable"
    explicit = outliving | {"ONCECACHE_FOUND_SOCKET": None}
    assert host.worker(env=explicit).ask("fetch") == "pass unavailable"
    assert own_daemon.pid() is None


def test_workers_try_once_to_start_a_daemon_that_cannot(host, own_daemon, outliving):
    own_daemon.stop()
    settings = host.folder / "config" / "oncecache" / "oncecached.conf"
    settings.parent.mkdir(parents=True)
    settings.write_text("nonsense")
    first = host.worker(env=outliving)
    assert first.ask("fetch") == "pass unavailable"
    log = (own_daemon.folder / "log").read_text()
    assert "oncecached.conf" in log
    assert first.ask("fetch") == "pass unavailable"
    assert host.worker(env=outliving).ask("fetch") == "pass unavailable"
    host.cli("exec", "-k", "ab" * 32, "-o", "out", "--", "touch", "out", env=outliving)
    assert (own_daemon.folder / "log").read_text() == log
    # The user's next command does not have to wait for the pause to end.
    settings.unlink()
    host.cli("ls")


def test_workers_stop_starting_a_daemon_that_keeps_dying(host, own_daemon, outliving):
    worker, answers = host.worker(env=outliving), []
    for _ in range(6):
        own_daemon.stop(signal.SIGKILL)
        answers.append(worker.ask("lookup").split()[0])
    assert answers == ["miss"] * 5 + ["error"]
