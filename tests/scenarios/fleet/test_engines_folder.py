"""What only the folder engine has: its URLs, writers that die, hung mounts, and its helpers.

test_nfs.py runs the tests that take `engine` again, on NFS.
"""

import itertools
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from engine_driver import SHORT_TIMEOUT, connect_fixture, failed  # noqa: F401
from fleets import MEDIUM_TIMEOUT, publish_on, race, wait_for_fleet, worker_on
from folder_drivers import (  # noqa: F401
    disturbed_fixture,
    driver_fixture,
    kill_all,
    kill_spawner,
    local_fixture,
    on_folder,
    user_driver,
    wait_until_idle,
)
from harness import is_running, open_files, wait_until
from servers_folder import TOP, bindfs, children_of, helpers_of, unkillable_bindfs, url_of
from tools import needs, root_only
from wire import key_of

HELPERS_MAX = 48


# ---- URLs ----


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("a b", "file://{}/a b"),
        ("a b%?é", "file://{}/a%20b%25%3f%C3%A9"),
        ("me@x:y", "FILE://localhost{}/me@x:y///"),
    ],
)
def test_a_url_names_a_folder(host, connect, name, url):
    (host.folder / name).mkdir()
    assert connect(f"fleet.url={url.format(host.folder)}").write() == "ok"
    assert os.listdir(host.folder / name) == [TOP]


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("file://", "file:///path"),
        ("file://server/export", "file:///path"),
        ("file://me:hunter2@server/export", "file:///path"),
        ("file:///a?b", "%3F"),
        ("file:///a%", "%25"),
        ("file:///a%4", "%25"),
        ("file:///a%00", "%25"),
    ],
)
def test_a_wrong_url_says_how_to_write_it(connect, url, advice):
    assert "hunter2" not in failed(connect(f"fleet.url={url}").opened, "invalid", advice)


def test_a_folder_that_is_not_there_is_not_created(host, connect):
    (host.folder / "mount").mkdir()
    path = host.folder / "mount" / "fleet"
    driver = connect(url_of(path))
    for line in driver.try_read(), driver.write(), driver.put("a", b"x"), driver.ask("find a"):
        failed(line, "unavailable", f"{path} is not there", "mount")
    assert not path.exists()
    path.mkdir()
    assert driver.write() == "ok"


@on_folder
def test_no_name_leads_out_of_the_folder(driver, engine):
    names = ["..", ".", "../../x", "/x", "a", "a/b", "a//b/", "x/ab/" + "c" * 300]
    for name in names:
        assert driver.write(name, name.encode()) == driver.put(name, name.encode()) == "ok"
    for name in names:
        assert driver.read(name).data == name.encode() and driver.has_blob(name, name.encode())
    assert driver.find("x/ab/c") == {names[-1]}
    assert os.listdir(engine.data) == [TOP]
    assert sorted(os.listdir(engine.data / TOP)) == ["ab", "clock", "xx"]


# ---- Compare-and-swap ----


@on_folder
@pytest.mark.parametrize("fate", ["dies", "resumes", "resumes after eviction"])
@pytest.mark.parametrize("exists", [False, True], ids=["create", "replace"])
def test_a_writer_that_stops_at_any_step_blocks_nobody(disturbed, connect, engine, exists, fate):
    settings = engine.settings
    other = connect(*engine.settings)
    assert other.write("makes-the-folders") == "ok"
    for step in itertools.count(1):
        name = f"cell{step}"
        if exists:
            assert other.write(name, b"first") == "ok"
        version = other.read(name).version if exists else ""
        slow = disturbed.pausing(step, *settings)
        slow.start_write(name, b"slow", version)
        paused = disturbed.pauses_before_answer(slow)
        # A helper prunes after its reply, and may pause there before the driver prints the answer.
        if not paused or ((cell := other.read(name)) and cell.data == b"slow"):
            break
        assert other.write(name, b"quick", version) == "ok"
        if fate == "resumes after eviction":
            # The cell has the same bytes and the same counter as before.
            assert other.ask(f"forget {name}") == "ok"
            assert other.write(name, b"first", expected="") == "ok"
        last = other.read(name)
        if fate == "dies":
            disturbed.kill()
            failed(slow.answer(), "unavailable", "has ended")
        else:
            disturbed.resume()
            assert slow.answer() == "conflict"
        slow.close()
        assert (other.read(name).version, other.read(name).data) == (last.version, last.data)
    assert step > 2 and slow.answer() == "ok"
    assert other.read(name).data == b"slow"


@on_folder
@pytest.mark.parametrize("step", [2, 3])
def test_a_removal_that_stops_halfway_blocks_nobody(disturbed, connect, engine, step):
    remover, other = disturbed.pausing(step, *engine.settings), connect(*engine.settings)
    other.write()
    version = other.read().version
    remover.process.send("forget a")
    assert disturbed.pauses_before_answer(remover)
    assert other.read() is None
    assert other.write("a", b"late", version) == "conflict"
    assert other.write("a", b"anew", expected="") == "ok"
    disturbed.resume()
    assert remover.answer() == "ok"
    assert other.read().data == b"anew"


@on_folder
def test_calls_that_fail_after_they_succeeded(disturbed, engine):
    driver = disturbed.repeating(*engine.settings)
    assert driver.write("a", b"first", expected="") == "ok"
    first = driver.read()
    assert driver.write("a", b"second", first.version) == "ok"
    assert driver.write("a", b"third", first.version) == "conflict"
    assert driver.read().data == b"second"
    assert driver.put("a", b"blob") == "ok" and driver.has_blob("a", b"blob")
    assert driver.ask("forget a") == driver.ask("remove a 4") == "ok"
    wait_until_idle(driver)
    assert engine.names() == list(engine.data.rglob("*.tmp")) == []


@on_folder
def test_old_versions_are_removed(driver, engine):
    for number in range(5):
        assert driver.write("a", b"%d" % number) == "ok"
    version = driver.read().version
    left = {version, f"head.{version}"}
    wait_until(lambda: set(os.listdir(engine.path_of("cell/a"))) == left, "one version is left")


@on_folder
def test_hosts_go_on_after_everything_was_removed(connect, engine):
    drivers = [connect(*engine.settings) for _ in range(2)]
    for lap in range(2):
        for driver in drivers:
            assert driver.write("a", b"%d" % lap) == driver.put("a", b"%d" % lap) == "ok"
        for driver in drivers:
            assert driver.read().data == b"%d" % lap and driver.has_blob("a", b"%d" % lap)
            wait_until_idle(driver)
        shutil.rmtree(engine.data / TOP)
    assert drivers[0].read() is None and drivers[1].get("a", 1) == "miss"


def test_an_age_is_zero_where_hosts_may_stamp_files_themselves(host, connect, local):
    direct, through_fuse = connect(*local.settings), connect(url_of(bindfs(host, local.data)[1]))
    direct.write()
    wait_until(lambda: direct.read().age_ms > 0, "the cell has aged")
    assert through_fuse.read().age_ms == 0


@on_folder
def test_daemons_compile_once(fleet):
    daemons = [fleet.join() for _ in range(4)]
    for number in range(3):
        leases, executables = race(daemons, key_of(number), lambda: None)
        assert len(leases) == 1 and set(executables) == {b"by %d" % leases[0]}


# ---- Hung mounts ----


@on_folder
def test_a_hung_mount_blocks_no_hit_no_check_and_no_stop(host, fleet, engine):
    daemon = fleet.join(MEDIUM_TIMEOUT)
    publish_on(daemon, "kept")
    engine.freeze()
    missing = worker_on(daemon, "other")
    missing.send("fetch")
    assert worker_on(daemon).ask("fetch") == "hit kept 4"
    assert missing.read_line() == "lease"
    daemon.wait_for_log("fleet.timeout")
    host.run(host.build.daemon, "--check-config", *(f"--set={word}" for word in daemon.settings))
    daemon.restart()
    assert worker_on(daemon).ask("fetch") == "hit kept 4"
    engine.thaw()
    wait_for_fleet(daemon, joined=True)


def test_helpers_that_cannot_be_killed_are_bounded_and_left_behind(host, connect, local):
    stopped, mount = unkillable_bindfs(host, local.data)
    driver = connect(url_of(mount), "fleet.timeout=100ms")
    wait_until(lambda: driver.write() == "ok", "it works")
    wait_until_idle(driver)
    stopped.freeze()

    def is_full():
        failed(driver.try_read(), "unavailable", "fleet.timeout")
        return len(helpers_of(driver.process)) == HELPERS_MAX

    wait_until(is_full, "no more helpers are started")
    helpers = helpers_of(driver.process)
    for _ in range(3):
        failed(driver.try_read(), "unavailable", "fleet.timeout")
        assert len(helpers_of(driver.process)) <= HELPERS_MAX
    driver.close()
    assert any(map(is_running, helpers))
    stopped.thaw()
    wait_until(lambda: not any(map(is_running, helpers)), "the helpers have ended")


def test_the_program_itself_may_be_on_the_hung_mount(host, connect, local):
    shutil.copy(host.build.program("engine_driver"), local.data)
    stopped, mount = bindfs(host, local.data)
    driver = connect(url_of(mount), SHORT_TIMEOUT, command=[mount / "engine_driver"])
    # With all its pages in memory, the program needs the mount only in order to start again.
    (mount / "engine_driver").read_bytes()
    stopped.freeze()
    failed(driver.try_read(), "unavailable", "fleet.timeout")
    stopped.thaw()
    wait_until(lambda: driver.write() == "ok", "it works")


@on_folder
def test_a_helper_holds_nothing_of_the_daemon_and_ends_with_it(fleet):
    daemon = fleet.join()
    helpers = helpers_of(daemon.process)
    assert helpers
    helpers += children_of(daemon.process.pid)
    for pid in helpers:
        assert not [file for file in open_files(pid) if daemon.store.name in file]
        # As when a terminal or Slurm signals the whole job.
        os.kill(pid, signal.SIGTERM)
    publish_on(daemon, "text")
    assert all(map(is_running, helpers))
    daemon.kill()
    wait_until(lambda: not any(map(is_running, helpers)), "the helpers have ended")


def test_a_long_flush_keeps_calling_the_source(disturbed, local, connect):
    assert connect(*local.settings).put("makes-the-folders", b"x") == "ok"
    driver = disturbed.pausing(1, *local.settings)
    driver.start_put("a", b"blob", "4 idle")
    assert disturbed.pauses_before_answer(driver)
    assert driver.answer() == "store the source failed"
    assert "blob/a" not in local.names()


# ---- Starting helpers ----


def test_opening_starts_no_process(connect, local):
    driver = connect(*local.settings)
    assert driver.opened == "ok" and children_of(driver.process.pid) == []


@needs("patchelf")
def test_helpers_start_after_the_program_and_its_libraries_were_removed(
    host, plain_build, connect, local
):
    wheel = host.folder / "wheel"
    wheel.mkdir()
    program = shutil.copy(plain_build.program("engine_driver"), wheel)
    name, path = re.search(r"(libcurl\S+) => (\S+)", host.run("ldd", program).stdout).groups()
    host.run("patchelf", "--replace-needed", name, shutil.copy(path, wheel / "hashed.so"), program)
    driver = connect(*local.settings, command=[program])
    assert driver.write("a", b"before") == "ok"
    spawner = children_of(driver.process.pid)
    shutil.rmtree(wheel)

    kill_all(helpers_of(driver.process))
    wait_until(lambda: str(open_files(*spawner)).count("socket:") == 1, "they are reaped")
    assert driver.ask("crowd") == "ok" and children_of(driver.process.pid) == spawner
    for _ in range(2):
        kill_spawner(driver.process)
        assert driver.ask("crowd") == "ok" and driver.read().data == b"before"
        assert len(children_of(driver.process.pid)) == 1


def test_a_daemon_that_was_started_through_the_loader_joins(host, plain_build, local):
    host.build = plain_build
    loader = re.search(r"/\S+/ld-linux\S+", host.run("ldd", plain_build.daemon).stdout)[0]
    secret = host.write("secret", "1" * 64)
    secret.chmod(0o600)
    daemon = host.start_daemon(*local.settings, f"fleet.secret_file={secret}", before=[loader])
    wait_for_fleet(daemon, joined=True)
    kill_spawner(daemon.process)
    publish_on(daemon, "text")
    wait_until(lambda: any("/blobs/" in name for name in local.blobs()), "it has uploaded")
    (spawner,) = children_of(daemon.process.pid)
    assert daemon.store.name in Path(f"/proc/{daemon.process.pid}/maps").read_text()
    held = [Path(f"/proc/{spawner}/maps").read_text(), *open_files(spawner)]
    assert not [text for text in held if daemon.store.name in text]
    daemon.stop()
    assert not is_running(spawner)


@root_only
@needs("setpriv", "prlimit")
@pytest.mark.parametrize("processes", [1, 2], ids=["no spawner", "no helper"])
def test_a_helper_that_cannot_start_says_what_to_do(host, plain_build, connect, local, processes):
    # The limit counts all processes of a user, and a sanitizer needs some of its own.
    host.build, uid = plain_build, 1_000_000 + os.getpid()
    limit = ["prlimit", f"--nproc={processes}"]
    driver = user_driver(host, connect, uid, *local.settings, before=limit)
    for _ in range(HELPERS_MAX + 1):
        line = driver.try_read()
        failed(line, "unavailable", "cannot start a helper", "temporarily", "restart the daemon")
