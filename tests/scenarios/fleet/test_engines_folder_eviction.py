"""How hosts keep the folder engine within its size and age, with no server to do it."""

import os
import time

import pytest

from disks import fill_up, small_disk
from engine_driver import MIB, connect_fixture, failed  # noqa: F401
from folder_drivers import (  # noqa: F401
    USERS,
    blob,
    disturbed_fixture,
    kill_spawner,
    local_fixture,
    on_folder,
    snapshot,
    user_driver,
    wait_until_idle,
)
from harness import wait_until
from servers_folder import NO_SWEEP, TOP, Usage, url_of
from tools import needs, root_only

DAY = 24 * 3600
ITEM_COST = 64 << 10
KEEP_LONG = "fleet.max_age=30d"


def make_older(path, seconds):
    then = time.time() - seconds
    os.utime(path, (then, then), follow_symlinks=False)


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
