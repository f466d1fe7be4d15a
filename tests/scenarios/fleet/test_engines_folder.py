"""What only the folder engine has: its URLs, writers that die, hung mounts, eviction, and users.

test_nfs.py runs the tests that take `engine` again, on NFS.
"""

import contextlib
import itertools
import os
import re
import select
import shutil
import signal
import time
from pathlib import Path

import pytest

from disks import fill_up, small_disk
from engine_driver import ENDLESS_TIMEOUT, MIB, SHORT_TIMEOUT, connect_fixture, failed  # noqa: F401
from engines import on_engines
from fleets import MEDIUM_TIMEOUT, publish_on, race, wait_for_fleet, worker_on
from harness import is_running, open_files, wait_until
from servers_folder import (
    NO_SWEEP,
    TOP,
    Folder,
    Usage,
    bindfs,
    children_of,
    helpers_of,
    unkillable_bindfs,
    url_of,
)
from tools import needs, root_only
from wire import key_of

on_folder = on_engines(Folder)
HELPERS_MAX = 48
DAY = 24 * 3600
ITEM_COST = 64 << 10
KEEP_LONG = "fleet.max_age=30d"


@pytest.fixture
def driver(connect, engine):
    return connect(*engine.settings)


@pytest.fixture
def local(host):
    return Folder(host).start()


def snapshot(folder):
    """Every path, with the time of its last change of any kind."""
    return {path: path.lstat().st_ctime_ns for path in [folder, *folder.rglob("*")]}


def is_idle(driver):
    """Whether the helpers have done what they do after a reply, and wait for a request."""
    recvfrom = {"x86_64": "45", "aarch64": "207"}[os.uname().machine]

    def waits(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            if Path(f"/proc/{pid}/syscall").read_text().split()[0] == recvfrom:
                return True
        return not is_running(pid)

    return all(map(waits, helpers_of(driver.process)))


def wait_until_idle(driver):
    wait_until(lambda: is_idle(driver), "its helpers are idle")


def make_older(path, seconds):
    then = time.time() - seconds
    os.utime(path, (then, then), follow_symlinks=False)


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


class Disturbed:
    """Starts drivers whose helpers have folder_faults.c, and controls the one that pauses."""

    def __init__(self, host, plain_build, connect):
        # ASan refuses to run after another preload.
        host.build = plain_build
        self.connect, self.mark = connect, host.folder / "paused"
        self.env = {"LD_PRELOAD": plain_build.program("libfolder_faults.so")}

    def repeating(self, *settings):
        return self.connect(*settings, env=self.env | {"FOLDER_FAULT_TWICE": 1})

    def pausing(self, step, *settings):
        env = self.env | {"FOLDER_FAULT_PAUSE": step, "FOLDER_FAULT_MARK": self.mark}
        return self.connect(*settings, ENDLESS_TIMEOUT, env=env)

    def pid(self):
        return int(self.mark.read_text() or 0) if self.mark.exists() else 0

    def pauses_before_answer(self, driver):
        def answered():
            return select.select([driver.process.stdout], [], [], 0)[0]

        wait_until(lambda: self.pid() or answered(), "it pauses or answers")
        return not answered()

    def pauses_before_idle(self, driver):
        wait_until(lambda: self.pid() or is_idle(driver), "it pauses or is done")
        return bool(self.pid())

    def resume(self):
        self.mark.unlink(missing_ok=True)

    def kill(self):
        os.kill(self.pid(), signal.SIGKILL)
        self.resume()


@pytest.fixture
def disturbed(host, plain_build, connect):
    return Disturbed(host, plain_build, connect)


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


def kill_all(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)), "they have ended")


def kill_spawner(process):
    helpers = helpers_of(process)
    kill_all(children_of(process.pid))
    wait_until(lambda: not any(map(is_running, helpers)), "its helpers have ended")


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


# ---- Eviction ----


def blob(number):
    return f"blobs/{number * 37 % 256:02x}-{number}"


def plant(folder, name, age, size=0):
    """A blob that no host has counted."""
    folder.set(f"blob/{name}", b"")
    os.truncate(folder.path_of(f"blob/{name}"), size)
    make_older(folder.path_of(f"blob/{name}"), age)
    return f"blob/{name}"


def plant_many(folder, count, age_of):
    return [plant(folder, blob(number), age_of(number)) for number in range(count)]


@on_folder
def test_the_oldest_items_go_when_the_folder_is_full(connect, engine):
    engine.set_cell("v1/identity", b"stays")
    engine.set_cell("oldest", b"goes")
    for name in "v1/identity", "oldest":
        make_older(engine.path_of(f"cell/{name}"), 1000)
    drivers = [connect(*engine.settings, "fleet.max_size=4MiB") for _ in range(2)]
    for number in range(40):
        assert drivers[number % 2].put(blob(number), bytes(MIB // 4)) == "ok"
        make_older(engine.path_of(f"blob/{blob(number)}"), 900 - number)
        wait_until_idle(drivers[number % 2])
        kept = min(len(engine.blobs()), 16)
        assert kept >= min(number + 1, 13)
        newest = range(number + 1 - kept, number + 1)
        assert set(engine.blobs()) == {f"blob/{blob(each)}" for each in newest}
    assert engine.cells() == ["v1/identity"]
    failed(drivers[0].put("a", bytes(2 * MIB + 1)), "limit", "fleet.max_size")


def test_small_cells_count_towards_the_size(connect, local):
    drivers = [connect(*local.settings, "fleet.max_size=1MiB") for _ in range(3)]
    for number in range(30):
        for index, driver in enumerate(drivers):
            driver.start_write(f"keys/{number:02x}{index}")
        assert [driver.answer() for driver in drivers] == ["ok"] * 3
    for driver in drivers:
        wait_until_idle(driver)
    assert 0 < len(local.cells()) <= 16


@on_folder
def test_a_sweep_removes_what_is_ours_and_old_and_nothing_else(host, connect, engine):
    shard = engine.path_of("cell/a").parent
    outside = host.folder / "outside"
    outside.mkdir()
    (outside / "far.blob").touch()
    (outside / f"{1:016x}-{'0' * 32}").touch()
    for name in "cell/old", "blob/old", "cell/new", "blob/new", "cell/mixed", "cell/unborn":
        engine.set(name, b"x")
    dead = [shard / f"{digit * 32}.tmp" for digit in "ab"]
    engine.path_of("cell/unborn").rename(dead[0])
    dead[1].touch()
    running = shard / f"{'c' * 32}.tmp"
    running.touch()
    foreign = [shard / name for name in ("notes", "notes.tmp", "my notes.blob", "mixed.cell/notes")]
    foreign += [engine.data / "old.blob", engine.data / TOP / "old.blob"]
    for path in foreign:
        path.touch()
    for link in shard / "link.cell", shard / "link.blob", shard / f"{'d' * 32}.tmp":
        link.symlink_to(outside)
        foreign.append(link)
    (engine.data / TOP / "ab").symlink_to(outside)
    old = [engine.path_of(name) for name in ("cell/old", "blob/old", "cell/mixed")]
    for path in [*old, *foreign, *outside.iterdir()]:
        make_older(path, 31 * DAY)
    for path in dead:
        make_older(path, 2 * 3600)
    before = snapshot(outside)

    driver = connect(*engine.settings, "fleet.max_age=30d")
    assert driver.write() == "ok"
    wait_until_idle(driver)
    assert engine.cells() == ["a", "new"] and engine.get("blob/new") == b"x"
    assert not any(path.exists() for path in [*old[:2], *dead])
    assert all(map(os.path.lexists, [*foreign, running]))
    assert snapshot(outside) == before


@pytest.mark.parametrize(
    ("began_ago", "cursor", "left"),
    [
        (60, NO_SWEEP, ["10", "90"]),
        (DAY, NO_SWEEP, []),
        (-DAY, NO_SWEEP, []),
        (0, 0x80_0000, ["10"]),
    ],
    ids=["recent", "due", "wrong clock", "unfinished"],
)
def test_a_host_sweeps_what_is_due(connect, local, began_ago, cursor, left):
    for shard in "10", "90":
        plant(local, f"blobs/{shard}", 31 * DAY)
    local.set_usage(Usage(0, 100 << 30, int((time.time() - began_ago) * 1000), cursor))
    driver = connect(*local.settings, "fleet.max_age=30d")
    assert driver.write() == "ok"
    wait_until_idle(driver)
    assert local.blobs() == [f"blob/blobs/{shard}" for shard in left]
    assert local.usage().cursor == NO_SWEEP


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_short_lived_daemons_bound_the_folder(disturbed, local, end):
    """Each ends after 300 changes, which is less than a tenth of the work."""
    names = plant_many(local, 5000, lambda number: 1000 + number * 100)
    counts = [len(names)]
    while True:
        driver = disturbed.pausing(300, *local.settings, "fleet.max_size=64MiB", KEEP_LONG)
        assert driver.write() == "ok"
        if not disturbed.pauses_before_idle(driver):
            break
        if end == "kill":
            kill_spawner(driver.process)
        driver.close()
        disturbed.resume()
        counts.append(len(local.blobs()))
        assert counts[-1] < counts[-2] - 250
    assert len(counts) > 10 and local.usage().cursor == NO_SWEEP
    assert 512 < len(local.blobs()) <= 1024 and set(names[:400]) <= set(local.blobs())


def test_hosts_that_sweep_at_once_evict_no_more_than_one(connect, local):
    names = plant_many(local, 3000, lambda number: 1000 + number * 100)
    drivers = [connect(*local.settings, "fleet.max_size=160MiB", KEEP_LONG) for _ in range(4)]
    for driver in drivers:
        driver.start_write()
    for driver in drivers:
        assert driver.answer() == "ok"
        wait_until_idle(driver)
    assert 2560 * 0.85 < len(local.blobs()) <= 2560 * 0.95
    assert set(names[:1400]) <= set(local.blobs())


def test_a_host_that_pauses_in_a_sweep_blocks_nobody(disturbed, connect, local):
    plant_many(local, 2000, lambda number: 1000 + number * 100)
    settings = [*local.settings, "fleet.max_size=64MiB", KEEP_LONG]
    slow, other = disturbed.pausing(50, *settings), connect(*settings)
    assert slow.write() == "ok" and disturbed.pauses_before_idle(slow)
    assert other.write() == "ok"
    wait_until_idle(other)
    # The target is 921, and what the paused host has removed is not subtracted yet.
    assert 921 - 50 <= len(local.blobs()) <= 1024 and local.usage().cursor == NO_SWEEP
    disturbed.resume()
    wait_until_idle(slow)
    assert 600 < len(local.blobs()) <= 1024 and local.usage().cursor == NO_SWEEP


@pytest.mark.parametrize(
    ("fresh", "old"), [("00", ["e0", "e8", "f0", "ff"]), ("ff", ["00", "01", "40", "80"])]
)
def test_fresh_items_stay_while_old_ones_are_in_other_shards(connect, local, fresh, old):
    staying = {*plant_many(local, 3000, lambda number: 1000 + number)}
    staying.add(plant(local, f"blobs/{fresh}-large", 5000, 300 * MIB))
    for shard in old:
        plant(local, f"blobs/{shard}-large", 20 * DAY, 200 * MIB)
    driver = connect(*local.settings, "fleet.max_size=1GiB", KEEP_LONG)
    assert driver.write() == "ok"
    wait_until_idle(driver)
    assert staying <= set(local.blobs()) and len(local.blobs()) == len(staying) + 2


def test_an_estimate_that_is_too_high_evicts_nothing(connect, local):
    names = plant_many(local, 3600, lambda number: 1000 + number * 100)
    local.set_usage(Usage(1 << 40, 256 * MIB, int(time.time() * 1000)))
    driver = connect(*local.settings, "fleet.max_size=256MiB", KEEP_LONG)
    assert driver.write() == "ok"
    wait_until_idle(driver)
    assert local.blobs() == sorted(names) and local.usage().bytes == 3601 * ITEM_COST


@root_only
@needs("setpriv")
def test_a_sweep_ends_even_if_nothing_can_be_removed(host, connect, local):
    names = plant_many(local, 2000, lambda number: 1000 + number * 100)
    (local.data / TOP).chmod(0o777)
    driver = user_driver(host, connect, USERS[0], *local.settings, "fleet.max_size=8MiB", KEEP_LONG)
    assert driver.write() == "ok"
    wait_until_idle(driver)
    assert local.blobs() == sorted(names) and local.usage().cursor == NO_SWEEP


def test_a_full_disk_is_a_refusal_and_a_lower_size_mends_it(host, connect):
    with small_disk(host, "8M") as disk:
        driver = connect(url_of(disk))
        for number in range(4):
            assert driver.put(blob(number), bytes(MIB)) == "ok"
        assert driver.write("a", b"first") == "ok"
        wait_until_idle(driver)
        fill_up(disk)
        for line in driver.write("a"), driver.write("b"), driver.put("b", bytes(2 * MIB)):
            failed(line, "limit", "No space left", "fleet.max_size")
        assert driver.read().data == b"first"
        wait_until_idle(driver)
        assert not list(disk.rglob("*.tmp"))
        smaller = connect(url_of(disk), "fleet.max_size=2MiB")
        wait_until(lambda: smaller.put("b", bytes(MIB)) == "ok", "a sweep has made room")


# ---- Permissions ----


@on_folder
def test_a_read_only_host_writes_nothing(connect, engine):
    writer, reader = connect(*engine.settings), connect(*engine.settings, "fleet.read_only=yes")
    assert reader.read() is None and reader.find("") == set() and reader.get("a", 1) == "miss"
    assert os.listdir(engine.data) == []
    assert writer.write() == writer.put("a", b"x") == "ok"
    writer.close()
    before = snapshot(engine.data)
    assert reader.read().data == b"x" and reader.has_blob("a", b"x") and reader.find("") == {"a"}
    for line in reader.write(), reader.put("b", b"x"), reader.ask("forget a"):
        failed(line, "denied", "fleet.read_only")
    reader.close()
    assert snapshot(engine.data) == before


TEAM = 4000
USERS = (4001, 4002)


def user_driver(host, connect, uid, *settings, before=()):
    program = host.folder / "driver-for-all"
    if not program.exists():
        shutil.copy(host.build.program("engine_driver"), program)
    become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", f"--groups={TEAM}", *before]
    driver = connect(*settings, command=[*become, "sh", "-c", 'umask 77; exec "$@"', "-", program])
    driver.file.touch()
    driver.file.chmod(0o666)
    return driver


@root_only
@needs("setfacl", "setpriv")
@on_folder
@pytest.mark.parametrize(
    "set_up",
    [
        f"chgrp {TEAM} . && chmod 2770 .",
        f"chgrp {TEAM} . && chmod 3770 .",
        f"chgrp {TEAM} . && chmod 0770 .",
        "chmod 1777 .",
        "chmod 700 . && setfacl -m u:4001:rwx,u:4002:rwx,d:u:4001:rwx,d:u:4002:rwx .",
    ],
    ids=["setgid", "setgid and sticky", "group", "sticky", "acl"],
)
def test_users_replace_and_evict_what_others_wrote(host, connect, engine, set_up):
    host.run("sh", "-c", set_up, cwd=engine.data)
    for mount in getattr(engine, "mounts", []):
        host.run("stat", "--cached=never", mount)
    alice, bob = (
        user_driver(host, connect, uid, *engine.settings, "fleet.max_size=1MiB") for uid in USERS
    )
    for writer, reader in (alice, bob), (bob, alice):
        assert writer.write("keys/ab", b"first") == writer.put("blobs/ab", b"first") == "ok"
        assert reader.has_blob("blobs/ab", b"first")
        assert reader.write("keys/ab", b"second", reader.read("keys/ab").version) == "ok"
        assert reader.put("blobs/ab", b"second") == "ok"
        assert writer.read("keys/ab").data == b"second"
        wait_until(lambda reader=reader: reader.read("keys/ab").age_ms > 0, "it reads the clock")
        for number in range(3):
            wait_until_idle(writer)
            wait_until_idle(reader)
            assert writer.put(blob(number), bytes(MIB // 2)) == "ok"
        wait_until_idle(writer)
        assert not {"cell/keys/ab", "blob/blobs/ab"} & set(engine.names())
    if "777" not in set_up:
        assert not any(path.stat().st_mode & 0o007 for path in engine.data.glob(f"{TOP}/*/*"))


@root_only
@needs("setpriv")
def test_a_folder_that_may_not_be_written_says_what_to_do(host, connect, local):
    driver = user_driver(host, connect, USERS[0], *local.settings)
    failed(driver.write(), "denied", local.authority, "Permission denied", "SupplementaryGroups=")
    with small_disk(host, "1M") as disk:
        host.run("mount", "-o", "remount,ro", disk)
        failed(connect(url_of(disk)).write(), "denied", "Read-only", "ReadWritePaths=")


# ---- What other users may put there ----


@on_folder
@pytest.mark.parametrize("kind", ["link", "fifo", "folder", "huge"])
def test_a_file_that_is_something_else_has_no_data(host, driver, engine, kind):
    outside = host.write("outside", b"x")
    for name in "cell/a", "blob/a":
        engine.set(name, b"x")
    for path in *engine.path_of("cell/a").glob("0*"), engine.path_of("blob/a"):
        path.unlink()
        if kind == "link":
            path.symlink_to(outside)
        elif kind == "fifo":
            os.mkfifo(path)
        elif kind == "folder":
            path.mkdir()
        else:
            path.touch()
            os.truncate(path, 1 << 40)
    cell = driver.read()
    assert cell.data is None and driver.get("a", 1) == "miss"
    assert driver.write("a", b"mended", cell.version) == "ok"
    assert driver.read().data == b"mended"
    if kind == "folder":
        failed(driver.put("a", b"mended"), "protocol", "a.blob", "remove that file")
    else:
        assert driver.put("a", b"mended") == "ok" and driver.has_blob("a", b"mended")
    assert outside.read_bytes() == b"x"


@on_folder
@pytest.mark.parametrize("link", [TOP, f"{TOP}/xx", f"{TOP}/xx/a.cell", f"{TOP}/clock"])
def test_a_link_in_place_of_a_folder_is_not_followed(host, driver, engine, link):
    outside = host.folder / "outside"
    outside.mkdir()
    outside.chmod(0o777)
    engine.set_cell("b", b"x")
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(engine.data / link)
    (engine.data / link).symlink_to(outside)
    before = snapshot(outside)
    if link.endswith("clock"):
        assert driver.write() == "ok" and driver.read().age_ms == 0
    else:
        for line in driver.write(), driver.try_read(), driver.ask("forget a"):
            failed(line, "protocol", link.split("/")[-1], "remove that file")
    driver.close()
    assert snapshot(outside) == before
