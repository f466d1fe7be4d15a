"""Stores with pages of 32 KiB, as LMDB makes them on arm64 kernels whose pages have 64 KiB."""

import lzma
import struct

import pytest

from disks import KIB, MIB
from harness import ROOT
from wire import Wire, content_of, key_of

PAGE = 32 * KIB
# Release 0.1.0 wrote it: empty_store(), and then content_of(n, 17_000) under key_of(n), for n < 3.
RELEASED_STORE = ROOT / "tests" / "fixtures" / "large-pages.mdb.xz"


def empty_store():
    """The two header pages that LMDB writes into a new file. It takes its page size from them."""
    is_meta, magic, version, free_list_flags, no_page = 0x08, 0xBEEFC0DE, 1, 0x4008, -1
    table = struct.Struct("<IH34xq")
    meta = struct.pack("<II8xQ", magic, version, MIB)
    meta += table.pack(PAGE, free_list_flags, no_page) + table.pack(0, 0, no_page)
    meta += struct.pack("<QQ", 1, 0)
    pages = (struct.pack("<Q2xH4x", number, is_meta) + meta for number in range(2))
    return b"".join(page.ljust(PAGE, b"\0") for page in pages)


def add_store(host, data):
    (host.folder / "daemon.store").mkdir()
    host.write("daemon.store/format-1", "")
    host.write("daemon.store/data.mdb", data)


@pytest.mark.parametrize(("size", "count"), [(17_000, 300), (50_000, 150)])
def test_quota_counts_the_disk_that_entries_really_take(host, size, count):
    add_store(host, empty_store())
    daemon = host.start_daemon("store.max_size_per_user=4M")
    with Wire(daemon.socket) as client:
        for number in range(count):
            client.put(key_of(number), content_of(number, size), durable=False)
    daemon.wait_for(writing=0)
    assert daemon.stats()["evictions_quota"] > 0
    daemon.cli("compact")
    assert 0.7 * 4 * MIB < daemon.disk_use() < 1.2 * 4 * MIB
    daemon.cli("verify")


def test_smallest_store_takes_many_times_its_size_and_never_overflows(host):
    add_store(host, empty_store())
    daemon = host.start_daemon("store.max_size=8M", "memory.max_size=0")
    with Wire(daemon.socket) as client:
        for number, size in enumerate([100, 17_000, 100_000, 1_500_000] * 25):
            content = content_of(number, size)
            client.put(key_of(number), content)
            assert client.get(key_of(number)) == content
            assert daemon.disk_use() <= 8 * MIB
    daemon.expect(unwritten=0, damaged=0)
    daemon.cli("verify")


def test_limit_of_too_few_pages_is_refused(host):
    add_store(host, empty_store())
    places = ["--socket=socket", "--store=daemon.store"]
    refused = host.run(host.build.daemon, *places, "--set=store.max_size=7M", status=None)
    assert refused.returncode != 0
    assert "pages of 32.0 KiB, so store.max_size must be at least 8.0 MiB" in refused.stderr


def test_released_store_opens_whole_and_its_counts_add_up(host):
    add_store(host, lzma.decompress(RELEASED_STORE.read_bytes()))
    host.env["ONCECACHE_NAMESPACE"] = "fixture"
    daemon = host.start_daemon("namespace.fixture.publish=*")
    before = daemon.stats()["stored_bytes"]
    assert before < 3 * 20_000
    with Wire(daemon.socket, namespace="fixture") as client:
        for number in range(3):
            assert client.get(key_of(number)) == content_of(number, 17_000)
        client.put(key_of(3), content_of(3, 17_000))
    assert daemon.stats()["stored_bytes"] > before + PAGE
    assert "0 faults" in host.cli("verify", env={"ONCECACHE_NAMESPACE": None}).stdout
    daemon.cli("gc", "--max-size=0", "--yes")
    daemon.expect(entries=0, stored_bytes=0)
