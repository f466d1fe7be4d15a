"""The folder engine among several users: permissions, and what others may put there."""

import contextlib
import os
import shutil

import pytest

from disks import small_disk
from engine_driver import MIB, connect_fixture, failed  # noqa: F401
from folder_drivers import (  # noqa: F401
    TEAM,
    USERS,
    blob,
    driver_fixture,
    local_fixture,
    on_folder,
    snapshot,
    user_driver,
    wait_until_idle,
)
from harness import wait_until
from servers_folder import TOP, url_of
from tools import needs, root_only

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
