"""The product inside gVisor, with no network: with the host's daemon, and with one of its own."""

import os
import shlex
import sys

import pytest

from harness import WORKLOADS
from tools import needs, root_only
from wire import key_of

pytestmark = [pytest.mark.guest, needs("runsc"), root_only]

KEY = key_of(0).hex()
LARGE = os.urandom(5 << 20)
# Every volume is 9p in gVisor's view.
START_DAEMON = """
oncecached --socket "$ONCECACHE_SOCKET" --store store --set store.assume_local=yes 2> log &
until grep -q listening log; do kill -0 $!; done
"""


@pytest.fixture
def sandbox(host):
    """Runs a script in a new sandbox. What it writes to files is gone afterwards."""
    public = host.public_build()
    runsc = "runsc", f"--root={host.folder}/runsc", "--ignore-cgroups", "--network=none"
    env = {"PATH": f"{host.build.cli.parent}:{os.environ['PATH']}", "PUBLIC": public}

    def run(script):
        return host.run(*runsc, "--host-uds=open", "do", "sh", "-ec", script, env=env)

    return run


def test_large_entries_pass_between_the_sandbox_and_the_hosts_daemon(host, daemon, sandbox):
    other = key_of(1).hex()
    daemon.cli("put", other, host.write("in", LARGE))
    done = sandbox(f"oncecache put {KEY} in; oncecache get {other} -o out; cmp in out")
    assert done.stderr == ""
    daemon.expect(publishes=2, hits=1)
    daemon.cli("get", KEY, "-o", "out")
    assert (host.folder / "out").read_bytes() == LARGE


@pytest.mark.parametrize("daemon_is", ["outside", "inside"])
def test_each_front_end_compiles_once(host, sandbox, daemon_is):
    if daemon_is == "outside":
        host.start_daemon()
    host.write("in", LARGE)
    host.write("k.c", "char large[1 << 20] = {1};\n")
    train = shlex.join([sys.executable, str(WORKLOADS / "jax_train.py"), "1"])
    script = f"""
        oncecache exec --key {KEY} --sole-writer --output made -- cp in made
        oncecache exec --key {KEY} --output loaded -- false
        cmp in loaded
        oncecache doctor
        oncecache run -- sh -c 'oncecache cc gcc -c k.c -o 1.o; : > build.ninja; gcc -c k.c -o 2.o'
        cmp 1.o 2.o
        oncecache run -- {train} > first
        oncecache run -- {train} | cmp first
    """
    said = sandbox(script if daemon_is == "outside" else START_DAEMON + script).stderr
    compiler, cold, warm = said.splitlines()
    assert compiler.startswith("oncecache: 1 compiled, 1 loaded")
    programs = int(cold.split()[1])
    assert programs > 10
    assert warm.startswith(f"oncecache: 0 compiled, {programs} loaded")


def test_run_starts_the_users_own_daemon_and_a_worker_brings_it_back(host, sandbox):
    host.write("in", LARGE)
    done = sandbox(f"""
        unset ONCECACHE_SOCKET
        export XDG_CACHE_HOME=/dev/shm
        oncecache run -- oncecache put {KEY} in
        oncecache get {KEY} -o- | cmp in
        oncecache run -- sh -ec '
            kill -KILL $(pidof oncecached)
            while [ -n "$(pidof oncecached)" ]; do :; done
            printf "key unit\\nfetch\\n" | {host.build.program("worker")}'
    """)
    assert done.stdout.splitlines()[-1] == "lease"


def test_worker_with_no_free_descriptor_gets_bytes(host, sandbox):
    """gVisor drops the descriptor without a sign."""
    host.write("steps", "key unit\nput large 1000000\nuse_up_descriptors\nfetch\n")
    done = sandbox(f"{START_DAEMON} {host.build.program('worker')} < steps")
    assert done.stdout.splitlines()[-1] == "hit large 1000000"


def test_users_who_cannot_be_told_apart_share_no_daemon(sandbox):
    """This gVisor tells each end of a socket that the other is itself."""
    other = "env LD_LIBRARY_PATH=$PUBLIC/lib setpriv --reuid=4321 --regid=4321 --clear-groups"
    done = sandbox(f"""
        {START_DAEMON}
        echo secret | oncecache put {KEY} -
        {other} $PUBLIC/bin/oncecache get {KEY} -o- || echo refused

        # As if another user had come first to this user's default socket, and opened it to all.
        mkdir /dev/shm/oncecache
        chown 4321 /dev/shm/oncecache
        chmod 666 "$ONCECACHE_SOCKET"
        ln -s "$ONCECACHE_SOCKET" /dev/shm/oncecache/socket
        unset ONCECACHE_SOCKET
        XDG_CACHE_HOME=/dev/shm {other} $PUBLIC/bin/oncecache get {KEY} -o- || echo distrusted
    """)
    assert done.stdout == "refused\ndistrusted\n"
    assert "belongs to uid 0, not to you" in done.stderr
