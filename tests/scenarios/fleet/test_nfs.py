"""The folder engine on Linux's NFS server and client, in QEMU, with two mounts that cache apart."""

import concurrent.futures
from pathlib import Path

import pytest

from engine_driver import MIB, connect_fixture, failed  # noqa: F401
from guest import INSIDE, Guest, needs_qemu
from guest_kernels import LINUX_6_1_NFS
from harness import wait_until
from servers_folder import NFS_VERSION, Nfs
from tools import needs

pytestmark = pytest.mark.guest
HERE = Path(__file__).parent


@needs_qemu
@needs("rpc.nfsd", "rpcbind", "mount.nfs", "setfacl")
@pytest.mark.parametrize("version", ["3", "4"])
def test_nfs(request, version):
    """Runs the conformance suite, the folder's own tests and the class below."""
    files = [HERE / "test_engines.py", *sorted(HERE.glob("test_engines_folder*.py")), __file__]
    Guest(LINUX_6_1_NFS).pytest(
        request.config, "-rP", "-k", "[folder or folder] or InGuest", *files, TEST_NFS=version
    )


class TestInGuest:
    __test__ = INSIDE and bool(NFS_VERSION)

    @pytest.fixture(params=["fine", "coarse"])
    def nfs(self, request, host):
        return Nfs(host, NFS_VERSION, request.param)

    def test_the_mounts_cache_apart(self, nfs):
        """Or the other tests would prove nothing."""
        here, there = nfs.mounts

        def hides(number):
            assert not (there / f"{number}").exists()
            (here / f"{number}").touch()
            return not (there / f"{number}").exists()

        assert any(map(hides, range(20)))

    def test_the_next_read_sees_a_write(self, connect, nfs):
        drivers = [connect(*nfs.settings) for _ in range(2)]
        assert drivers[0].write() == "ok"
        for lap in range(40):
            writer, reader = drivers[lap % 2], drivers[1 - lap % 2]
            version = reader.read().version
            assert writer.write("a", b"%d" % lap, version) == "ok"
            assert reader.read().data == b"%d" % lap
            assert reader.write("a", b"late", version) == "conflict"

    def test_a_name_that_was_absent_appears(self, connect, nfs):
        writer, reader = (connect(*nfs.settings) for _ in range(2))
        for name in (f"keys/{number // 4:02}{number}" for number in range(12)):
            assert reader.read(name) is None and reader.get(name, 1) == "miss"
            assert writer.write(name) == writer.put(name, b"x") == "ok"
            # Without a later change of its folder, the client would never look again.
            wait_until(lambda name=name: reader.read(name), "the cell is seen")
            wait_until(lambda name=name: reader.get(name, 1) == "ok", "the blob is seen")

    def test_the_loser_of_a_creation_reads_the_winner(self, connect, nfs):
        winner, loser = (connect(*nfs.settings) for _ in range(2))
        for lap in range(20):
            assert loser.read() is None
            assert winner.write("a", b"%d" % lap, expected="") == "ok"
            assert loser.write("a", b"late", expected="") == "conflict"
            assert loser.read().data == b"%d" % lap
            assert winner.ask("forget a") == "ok"

    def test_no_increment_is_lost_or_made_twice(self, connect, nfs):
        drivers = [connect(*nfs.settings) for _ in range(4)]

        def increment(driver):
            written = []
            while len(written) < 15:
                cell = driver.read()
                number, version = (int(cell.data) + 1, cell.version) if cell else (1, "")
                outcome = driver.write("a", b"%d" % number, version)
                assert outcome in ("ok", "conflict")
                written += [number] * (outcome == "ok")
            return written

        with concurrent.futures.ThreadPoolExecutor(len(drivers)) as pool:
            numbers = [number for written in pool.map(increment, drivers) for number in written]
        assert sorted(numbers) == list(range(1, 61))

    def test_a_poll_takes_few_operations(self, connect, host):
        nfs = Nfs(host, NFS_VERSION)
        writer, reader = (connect(*nfs.settings) for _ in range(2))

        def operations(mount, action):
            action()
            before = nfs.operations(mount)
            for _ in range(50):
                action()
            used = nfs.operations(mount) - before
            print(action.__name__, {name: count / 50 for name, count in used.items()})
            return used.total() / 50

        def poll():
            assert reader.read().data == b"x"

        def miss():
            assert reader.read("b") is None

        def write():
            assert writer.write() == "ok"

        assert operations(nfs.mounts[0], write) < 20
        # Version 4 opens and closes the file, where version 3 only checks it.
        assert operations(nfs.mounts[1], poll) < {"3": 5, "4": 6}[NFS_VERSION]
        assert operations(nfs.mounts[1], miss) < 2

    def test_a_server_that_stops_during_an_upload(self, connect, host):
        """The helper then has data to write back, and so cannot exit."""
        nfs = Nfs(host, NFS_VERSION)
        driver = connect(*nfs.settings, "fleet.timeout=3s")
        wait_until(lambda: driver.write() == "ok", "it works")
        with (host.folder / "endless").open("wb") as endless:
            endless.truncate(6000 * MIB)
        driver.process.send(f"put a {endless.name}")
        wait_until(lambda: any(file.stat().st_size > MIB for file in nfs.uploads()), "it uploads")
        nfs.stop()
        failed(driver.answer(), "unavailable", "fleet.timeout")
        driver.close()
        nfs.start()
        assert connect(*nfs.settings, "fleet.timeout=1h").get("a", 6000 * MIB) == "miss"
