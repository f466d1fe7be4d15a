"""The cross-build for arm64, under qemu-user. It runs the real instructions on this kernel."""

import json
import lzma
import shlex

import pytest

from compatibility import ENTRIES, NAMESPACE, SETTINGS
from harness import ROOT, WORKLOADS, Build
from wire import content_of

pytestmark = pytest.mark.arm64

CROSS_BUILD = Build(ROOT / "build" / "arm64")
QEMU = ["qemu-aarch64-static", "-L", ROOT / "build" / "arm64-sysroot"]
FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Scripts that stand for the programs, so that the kernel needs no handler for their format."""
    if not CROSS_BUILD.daemon.exists():
        pytest.skip("needs what `./dev test arm64` builds")
    folder = tmp_path_factory.mktemp("arm64")
    for name in "bin/oncecache", "bin/oncecached", "tests/worker", "tests/unit_tests":
        script, command = folder / name, shlex.join(map(str, [*QEMU, CROSS_BUILD.folder / name]))
        script.parent.mkdir(exist_ok=True)
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)
    return Build(folder)


def start_on(host, compressed_store):
    (host.folder / "daemon.store").mkdir()
    host.write("daemon.store/format-1", "")
    host.write("daemon.store/data.mdb", lzma.decompress(compressed_store.read_bytes()))
    host.env["ONCECACHE_NAMESPACE"] = NAMESPACE
    return host.start_daemon(*SETTINGS)


def get(daemon, key, part="executable"):
    daemon.cli("get", key, "--part", part, "-o", "out")
    return (daemon.host.folder / "out").read_bytes()


def test_unit_tests_pass(host):
    # qemu-user cannot install a seccomp filter.
    env = {"CK_EXCLUDE_TAGS": "seccomp", "CK_TIMEOUT_MULTIPLIER": 10}
    tests = host.spawn(host.build.program("unit_tests"), env=env)
    out, _ = tests.communicate()
    assert tests.returncode == 0 and "100%: Checks: " in out and "Checks: 0," not in out, out


@pytest.mark.parametrize("size", [100, 9 << 20])
def test_entry_goes_there_and_back_and_outlives_the_daemon(host, daemon, size):
    key, content = "01" * 32, content_of(1, size)
    daemon.cli("put", key, host.write("in", content))
    assert get(daemon, key) == content
    daemon.restart()
    assert get(daemon, key) == content
    assert "0 faults" in daemon.cli("verify").stdout


def test_waiter_gets_what_the_holder_publishes(daemon):
    holder = daemon.holder()
    [waiter] = daemon.queue(1)
    holder.ask("publish code")
    assert waiter.read_line().startswith("hit")


def test_store_that_x86_64_wrote_opens_whole(host):
    daemon = start_on(host, FIXTURES / "format-1" / "data.mdb.xz")
    recorded = json.loads((FIXTURES / "format-1" / "entries.json").read_text())
    assert {entry["key"] for entry in daemon.json("ls")} == {entry["key"] for entry in recorded}
    for key, (executable, attachments) in ENTRIES.items():
        for part, content in {"executable": executable, **attachments}.items():
            assert get(daemon, key, part) == content
    assert "0 faults" in host.cli("verify", env={"ONCECACHE_NAMESPACE": None}).stdout


def test_store_with_large_pages_takes_entries(host):
    daemon = start_on(host, FIXTURES / "large-pages.mdb.xz")
    key, content = "01" * 32, content_of(1, 1 << 20)
    daemon.cli("put", key, host.write("in", content))
    daemon.restart()
    assert get(daemon, key) == content
    assert "checked 4 entries" in daemon.cli("verify").stdout


def test_x86_64_and_arm64_share_a_daemon_and_agree_on_keys(host, daemon, plain_build):
    fields = ["--unit", host.write("unit", bytes(range(256))), "--compiler=é", "--target=t"]
    key = host.run(plain_build.cli, "key", *fields).stdout.strip()
    assert daemon.cli("key", *fields).stdout.strip() == key
    content = content_of(1, 1 << 20)
    host.run(plain_build.cli, "put", key, host.write("in", content))
    assert get(daemon, key) == content


def test_the_preload_library_passes_on_dlsym(host):
    compiler = ["aarch64-linux-gnu-gcc", f"--sysroot={QEMU[-1]}", "-D_GNU_SOURCE"]
    host.run(
        *compiler, "-shared", "-fPIC", "-Wl,-z,now", WORKLOADS / "dlsym_calls.c", "-o", "calls.so"
    )
    host.run(*compiler, "./calls.so", "-o", "calls")
    preload = CROSS_BUILD.folder / "lib/oncecache/preload/$PLATFORM/liboncecache-preload.so"
    plain = host.run(*QEMU, "./calls")
    preloaded = host.run(*QEMU, "-E", f"LD_PRELOAD={preload}", "./calls")
    assert plain.stdout.startswith("42 1 0\nmain: found")
    assert (preloaded.stdout, preloaded.stderr) == (plain.stdout, "")
