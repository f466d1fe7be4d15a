"""Where a store may lie. Two FUSE mounts of one folder stand for two hosts that share it."""

import pytest

from disks import Faults
from sandbox import Sandbox
from tools import needs, root_only

pytestmark = [root_only, needs("bindfs", "fuse-overlayfs", "unshare", "ip")]

KEY = "ab" * 32
NINE_P = "0x01021997"


@pytest.fixture
def machine(host, plain_build):
    """A copy of this machine, on overlayfs, with `home` mounted at `a` and at `b`."""
    for name in ("home", "a", "b"):
        (host.folder / name).mkdir()
    machine = Sandbox(host, host.build.folder, plain_build.folder)
    machine.build = host.build
    machine.env |= {"XDG_CACHE_HOME": None, "HOME": host.folder / "a"}
    if machine.run("bindfs", "home", "a", status=None).returncode != 0:
        pytest.skip("this machine cannot mount FUSE")
    machine.run("bindfs", "home", "b")
    return machine


def serve(machine, store, *settings, before=()):
    """Starts a daemon, and gives its pid in the machine, its process and its log so far."""
    command = [*before, machine.build.daemon, "--socket=socket", f"--store={store}", *settings]
    daemon = machine.spawn("sh", "-c", 'echo $$ && exec "$@"', "-", *command)
    pid, log = daemon.read_line(), ""
    while "listening on" not in log:
        log += daemon.read_line(daemon.stderr)
    return pid, daemon, log


def refusal(machine, *arguments):
    return machine.run(machine.build.daemon, "--socket=other", *arguments, status=4).stderr


def test_two_mounts_of_one_home_get_one_daemon_on_a_local_disk(host, machine):
    for home in ("a", "b"):
        put = [host.build.cli, "exec", "-k", KEY, "-o", "out", "--", "touch", "out"]
        summary = machine.cli("run", "--", *put, env={"HOME": host.folder / home}).stderr
    assert "0 compiled, 1 loaded" in summary
    assert machine.exists("/var/tmp/oncecache-0/store/data.mdb")
    assert not list((host.folder / "home").iterdir())


def test_user_whose_folder_has_moved_is_told(host, machine):
    left = host.folder / "a" / ".cache" / "oncecache" / "store"
    machine.run("mkdir", "-p", left)
    assert "cache starts empty in /var/tmp/oncecache-0" in machine.cli("run", "--", "true").stderr
    assert "starts empty" not in machine.cli("run", "--", "true").stderr
    report = machine.cli("doctor", "--python=/bin/false", status=1).stdout
    assert f"/var/tmp/oncecache-0, on overlayfs, because {left.parent} is not known to" in report
    assert f"the store {left} is no longer used" in report


def test_tmp_is_the_last_resort_unless_it_is_in_memory(host, machine):
    machine.shell("mkdir /shared; bindfs /shared /var/tmp")
    machine.cli("run", "--", "true")
    assert machine.exists("/tmp/oncecache-0/store/data.mdb")

    machine.shell("mount -t tmpfs tmpfs /tmp/oncecache-0")
    result = machine.cli("run", "--", "echo", "ran")
    assert result.stdout == "ran\n"
    assert "set XDG_CACHE_HOME" in result.stderr
    assert "/tmp/oncecache-0 is in memory" in result.stderr
    assert machine.shell("find /shared /tmp/oncecache-0 -mindepth 1") == ""


def test_container_with_a_read_only_root_uses_its_volume_at_tmp(machine):
    machine.shell("mount -o bind,ro /var/tmp /var/tmp")
    machine.cli("run", "--", "true")
    assert machine.exists("/tmp/oncecache-0/store/data.mdb")


def test_root_of_a_rootless_container_is_local(machine):
    machine.shell(
        "mkdir lower upper work root\n"
        "fuse-overlayfs -o lowerdir=lower,upperdir=upper,workdir=work root"
    )
    machine.cli("run", "--", "true", env={"HOME": machine.folder / "root"})
    assert machine.exists("root/.cache/oncecache/store/data.mdb")


def test_default_store_of_the_system_must_be_known_to_be_local(machine):
    machine.shell("mkdir -p /var/lib/oncecache; bindfs home /var/lib/oncecache")
    assert "it is on fuse, which is not known to be local" in refusal(machine)
    assert not list((machine.folder / "home").iterdir())


def test_given_store_on_an_unknown_file_system_has_one_daemon_at_a_time(machine):
    pid, daemon, log = serve(machine, "a/store")
    assert "not known to be local" in log
    assert "through another mount" in refusal(machine, "--store=b/store")
    assert "another oncecached is using it" in refusal(machine, "--store=a/store")
    assert "through another mount" in refusal(machine, "--store=b/store")
    # Another boot id, while the daemon still runs: a second host with the same name.
    rebooted = 'mount --bind boot /proc/sys/kernel/random/boot_id && exec "$@"'
    machine.write("boot", "01234567-89ab-cdef-0123-456789abcdef\n")
    twin = ["unshare", "--mount", "sh", "-c", rebooted, "-", machine.build.daemon]
    refused = machine.run(*twin, "--socket=other", "--store=b/store", status=4)
    assert "through another mount" in refused.stderr
    machine.shell(f"kill {pid}")
    daemon.finish()

    # A daemon that was killed holds up neither its own mount, nor its host's next boot.
    for store, before in [
        ("b/store", []),
        ("b/store", ["unshare", "--uts", "sh", "-c", 'hostname pod && exec "$@"', "-"]),
        ("b/store", []),
        ("a/store", ["unshare", "--mount", "sh", "-c", rebooted, "-"]),
    ]:
        pid, daemon, _ = serve(machine, store, before=before)
        machine.shell(f"kill -KILL {pid}")
        daemon.finish(None)

    machine.shell("hostname another")
    assert "delete the store's file 'owner'" in refusal(machine, "--store=a/store")
    assert "warning" not in serve(machine, "a/store", "--set=store.assume_local=yes")[2]


def test_setting_overrides_the_refusal_of_a_network_file_system(host, plain_build):
    """gVisor reports each volume as 9p. Here statfs() is made to."""
    env = Faults(host, plain_build).env | {"FAULT_FILE_SYSTEM": NINE_P}
    command = [host.build.daemon, "--socket=socket", "--store=store"]
    assert "store.assume_local" in host.run(*command, env=env, status=4).stderr
    daemon = host.start_daemon("store.assume_local=yes", env=env)
    host.cli("put", KEY, host.write("in", "code"))
    daemon.expect(entries=1, writing=0, unwritten=0)
