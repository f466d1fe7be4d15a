"""Being a service: the settings file, reloading, and systemd."""

import os
import re
import signal
import socket

import pytest

from disks import MIB
from harness import PATIENCE, ROOT, wait_until
from tools import needs, root_only
from wire import Wire, content_of, key_of

SAMPLE = ROOT / "config" / "oncecached.conf"
UNIT = ROOT / "systemd" / "system" / "oncecached.service"

needs_systemd = needs("systemd-analyze", "systemd-socket-activate", "systemd-sysusers")


def settings_of(host, *arguments):
    lines = host.run(host.build.daemon, "--check-config", *arguments).stdout.splitlines()
    return dict(line.split(" = ") for line in lines)


def test_sample_shows_every_setting_with_its_default(host):
    defaults = settings_of(host)
    assert settings_of(host, "--config", SAMPLE) == defaults
    # The group need not exist here.
    text = re.sub(r"^#(?=\w+ =)", "", SAMPLE.read_text(), flags=re.M).replace(
        "= oncecache-admin", "="
    )
    assert len(re.findall(r"^\w+ =", text, re.M)) == len(defaults)
    assert settings_of(host, "--config", host.write("conf", text)) == defaults | {
        "server.socket": "/run/oncecache/socket",
        "store.path": "/var/lib/oncecache",
        "admin.group": "",
    }


def test_flags_override_the_file_wherever_they_stand(host):
    config = host.write("conf", "[lease]\nttl = 1m\n[memory]\nmax_size = 1G\n")
    settings = settings_of(host, "--set=lease.ttl=5s", "--config", config)
    assert (settings["lease.ttl"], settings["memory.max_size"]) == ("5.0 s", "1.0 GiB")


def test_deleted_account_does_not_keep_the_service_down(host):
    setting = f"--set=namespace.team.publish=no-such-user,{os.geteuid()}"
    host.run(host.build.daemon, setting, "--check-config", status=2)
    assert "there is no user 'no-such-user'" in host.start_daemon(setting).log.read_text()
    assert host.worker(env={"ONCECACHE_NAMESPACE": "team"}).ask("fetch") == "lease"


def test_utf16_file_is_named_as_such(host):
    config = host.write("conf", "[lease]\r\nttl = 1m\r\n".encode("utf-16"))
    result = host.run(host.build.daemon, "--check-config", "--config", config, status=2)
    assert "conf:1: this is not text, or is UTF-16" in result.stderr


@pytest.mark.threads
def test_reload_applies_a_good_file_and_survives_a_bad_one(host):
    config = host.write("conf", "lease.ttl = 1h")
    daemon = host.start_daemon(f"--config={config}")

    def reload(text, words):
        config.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: words in daemon.log.read_text(), f"the log says '{words}'")

    host.cli("put", key_of(0).hex(), host.write("in", bytes(MIB)))
    daemon.holder()
    reload("memory.max_size = 0\nlease.tll = 1s", "keeping the old settings")
    assert (
        "conf:2: there is no setting 'lease.tll'; did you mean lease.ttl?" in daemon.log.read_text()
    )
    assert daemon.stats()["memory_bytes"] > MIB

    reload("memory.max_size = 0\nlease.ttl = 100ms\nadmin.socket = new", "reloaded")
    assert "admin.socket stays '' until the daemon is restarted" in daemon.log.read_text()
    # The holder renews as it was told, and keeps its lease.
    assert host.worker().ask("fetch 500") == "pass deadline"
    daemon.expect(memory_bytes=0, entries=1)


@pytest.fixture
def installed(host, plain_build):
    host.run("cmake", "--install", plain_build.folder, "--prefix", host.folder / "prefix")
    return host.folder / "prefix"


@needs_systemd
@pytest.mark.parametrize("scope", ["system", "user"])
def test_units_verify_cleanly(host, installed, scope):
    units = sorted((installed / "lib" / "systemd" / scope).iterdir())
    assert len(units) == {"system": 3, "user": 2}[scope]
    command = ["systemd-analyze", "verify", f"--{scope}", "--recursive-errors=no", *units]
    result = host.run(*command, env={"XDG_RUNTIME_DIR": host.folder})
    assert result.stdout + result.stderr == ""


@pytest.mark.parametrize("scope", ["system", "user"])
def test_watchdog_leaves_room_for_a_stall_of_a_minute(scope):
    unit = (ROOT / "systemd" / scope / UNIT.name).read_text()
    count, suffix = re.search(r"^WatchdogSec=(\d+)(s|min)$", unit, re.M).groups()
    timeout = int(count) * {"s": 1, "min": 60}[suffix]
    # The stall may begin just before a feed, and feeds come three times in each timeout.
    assert timeout - timeout / 3 > 60


@needs_systemd
def test_exposure_is_at_most_2(host):
    report = host.run("systemd-analyze", "security", "--offline=true", UNIT).stdout
    exposure = float(re.search(r"Overall exposure level for \S+: ([\d.]+)", report)[1])
    print("exposure", exposure)
    assert exposure <= 2.0


@needs_systemd
@root_only
def test_sysusers_makes_the_user_and_the_admin_group(host, installed):
    (host.folder / "etc").mkdir()
    host.run("systemd-sysusers", "--root", host.folder, installed / "lib/sysusers.d/oncecache.conf")
    assert (host.folder / "etc" / "passwd").read_text().startswith("oncecache:")
    assert "oncecache-admin:" in (host.folder / "etc" / "group").read_text()


class Activated:
    """A daemon started as its unit would: on passed sockets, with a manager that listens."""

    def __init__(self, host, program, wrapper=(), watchdog_us=60_000_000):
        self.socket, self.admin = host.folder / "daemon.socket", host.folder / "admin" / "socket"
        self.admin.parent.mkdir()
        self.manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.manager.bind(str(host.folder / "notify"))
        self.manager.settimeout(PATIENCE)
        self.log = host.write("journal", "")
        env = {
            "NOTIFY_SOCKET": host.folder / "notify",
            "WATCHDOG_USEC": watchdog_us,
            "STATE_DIRECTORY": host.folder / "state",
            "JOURNAL_STREAM": f"{self.log.stat().st_dev}:{self.log.stat().st_ino}",
        }
        env |= {name: host.env[name] for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS")}
        command = [*wrapper, "systemd-socket-activate", "--fdname=oncecached.socket:admin"]
        command += ["-l", self.socket, "-l", self.admin, *(f"-E{k}={v}" for k, v in env.items())]
        command += [program, "--config-if-exists", host.folder / "conf"]
        with self.log.open("a") as log:
            self.process = host.spawn(*command, stderr=log)
        wait_until(lambda: self.log.read_text().count("Listening on") == 2, "the sockets listen")

    def wait_for(self, state):
        while self.manager.recv(100).decode() != state:
            pass


@needs_systemd
def test_socket_activation_notification_and_the_journal(host):
    service = Activated(host, host.build.daemon, watchdog_us=3_000_000)
    with service.manager:
        assert not (host.folder / "state").exists()
        assert host.worker().ask("put first") == "ok"
        for state in ("READY=1", "WATCHDOG=1", "WATCHDOG=1"):
            service.wait_for(state)
        assert "ENTRIES" in host.cli("namespaces").stdout

        host.write("conf", "nonsense")
        service.process.send_signal(signal.SIGHUP)
        service.wait_for("RELOADING=1")
        service.wait_for("READY=1")
        service.process.terminate()
        service.wait_for("STOPPING=1")
    service.process.finish()
    assert service.socket.exists() and service.admin.exists(), "they are the manager's"
    assert (host.folder / "state" / "data.mdb").exists()
    assert re.search(r"^<6>version .*^<3>keeping the old", service.log.read_text(), re.M | re.S)


def calls_in(host, names):
    calls = set()
    for name in names:
        if name.startswith("@"):
            listing = host.run("systemd-analyze", "syscall-filter", name).stdout
            calls |= calls_in(host, re.findall(r"^ +(@?[\w-]+)$", listing, re.M))
        else:
            calls.add(name)
    return calls


@needs_systemd
@needs("strace")
def test_system_calls_stay_within_the_units_filter(host, plain_build):
    allowed, denied = re.findall(r"^SystemCallFilter=~?(.*)", UNIT.read_text(), re.M)
    permitted = calls_in(host, allowed.split()) - calls_in(host, denied.split())
    trace = host.folder / "trace"
    host.write("conf", "store.max_size = 8M\n[namespace team]\nread = root, @root\n")
    service = Activated(host, plain_build.daemon, wrapper=["strace", "-f", "-o", trace])

    with service.manager:
        with Wire(service.socket) as client:
            for number in range(10):
                client.put(key_of(number), content_of(number, MIB), attached=b"ir")
            client.get(key_of(9))
        for command in (["ls"], ["verify", "--repair"], ["compact"], ["clear", "--yes"]):
            host.cli(*command)
        pid = int(trace.read_text().split()[0])
        os.kill(pid, signal.SIGHUP)
        service.wait_for("RELOADING=1")
        service.wait_for("READY=1")
        # The daemon starts itself again, on the same sockets.
        os.truncate(host.folder / "state" / "data.mdb", 8192)
        assert host.worker().ask("fetch") == "lease"
        service.wait_for("READY=1")
        os.kill(pid, signal.SIGTERM)
        service.wait_for("STOPPING=1")
    service.process.finish()

    text = trace.read_text()
    text = text[text.index(f'execve("{plain_build.daemon}"') :]
    made = set(re.findall(r"^\d+ +(\w+)\(", text, re.M))
    assert {"memfd_create", "fdatasync", "execve", "sendmsg", "renameat"} <= made
    assert made - permitted == set()
    assert set(re.findall(r"socket\((\w+)", text)) == {"AF_UNIX"}
    assert "PROT_WRITE|PROT_EXEC" not in text
