"""export, import, and checking that an imported cache is warm."""

import collections
import errno
import io
import json
import os
import random
import re
import socketserver
import sys
import tarfile
import threading

import pytest

import wire
from disks import KIB, MIB, Faults, small_disk
from entries import compile_once, names
from fleets import MEDIUM_TIMEOUT
from harness import ROOT, WORKLOADS, wait_until
from python_children import under_run
from terminals import AtTerminal
from tools import needs
from wire import Wire, content_of, key_of

LONG_NAME = "dümp/" + "x" * 200 + " y.txt"
ARCHIVES = sorted(ROOT.glob("tests/fixtures/format-*/archive.tar.zst"))

pytestmark = needs("zstd")


@pytest.fixture
def keys(host, daemon):
    irs = {"ir": b"text", LONG_NAME: content_of(9, 70 * KIB), "empty": b""}
    keys = [compile_once(daemon, "stép", content_of(1, 300 * KIB), 1500, irs, flags="-O3")]
    keys += [compile_once(daemon, "empty", b""), "ab" * 32]
    host.write("program", content_of(2, 5000)).chmod(0o755)
    host.cli("put", keys[2], "program")
    return keys


@pytest.fixture
def other(host):
    return host.start_daemon(name="other")


def contents(daemon):
    """For each key, all that an archive must carry. It is read over the socket, which is cheap."""

    def parts(message, number):
        # Without the offset, which is only a position in one reply.
        return [part | {2: 0} for part in wire.decode_repeated(message, number)]

    found = {}
    with Wire(daemon.socket) as client:
        client.call({wire.LIST: {}})
        for listed in wire.decode_repeated(client.body, 1):
            entry = wire.decode(listed[1])
            digest = wire.decode(entry[1])[1]
            assert client.call({wire.READ: {1: digest, 5: 1}})[0] == wire.ATTACHMENTS
            found[digest.hex()] = {
                "key": entry[1],
                "compile_ns": entry.get(4),
                "parts": parts(listed[1], 3),
                "attachments": parts(client.body, 2),
            }
    return found


def remove(daemon, keys):
    with Wire(daemon.socket) as client:
        digests = [bytes.fromhex(key) for key in keys]
        assert client.call({wire.REMOVE: {1: digests}})[0] == wire.REMOVED


def members(host, archive="a.tar.zst"):
    host.run("zstd", "-qdf", archive, "-o", "plain.tar")
    with tarfile.open(host.folder / "plain.tar") as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def repack(host, files):
    with tarfile.open(host.folder / "b.tar", "w", format=tarfile.GNU_FORMAT) as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return "b.tar"


def test_round_trip_can_be_repeated_and_counts_no_hits(host, daemon, other, keys):
    assert daemon.json("export", "a.tar.zst")["entries"] == 3
    daemon.expect(hits=0)
    assert [entry["hits"] for entry in daemon.json("ls")] == [0] * 3
    assert "imported 3 entries" in other.cli("import", "a.tar.zst").stdout
    other.kill()
    other.start()
    assert contents(other) == contents(daemon)
    assert other.json("explain", keys[0])[0]["cause"] == "imported"

    ids = [entry["id"] for entry in other.json("ls")]
    assert other.json("import", "a.tar.zst")["already_there"] == 3
    assert [entry["id"] for entry in other.json("ls")] == ids
    assert other.json("import", "--replace", "a.tar.zst")["entries"] == 3
    assert not {entry["id"] for entry in other.json("ls")} & set(ids)
    other.expect(compile_ns=0, publishes=0, publishes_lost=0)


def test_through_a_pipe_with_a_filter(host, daemon, other, keys):
    cli = host.build.cli
    line = f"{cli} export --name 'st*' --no-attachments - | "
    line += f"ONCECACHE_SOCKET={other.socket} {cli} import -"
    assert "exported 1 entry" in host.run("sh", "-c", line).stderr
    other.expect(entries=1)
    entry = other.json("show", keys[0])
    assert entry["parts"] == daemon.json("show", keys[0])["parts"]
    assert {item["name"]: item["state"] for item in entry["attachments"]} == dict.fromkeys(
        ["ir", LONG_NAME, "empty"], "left_out"
    )


def test_ordinary_tools_read_it_and_may_pack_it_again(host, daemon, other, keys):
    host.cli("export", "a.tar.zst")
    (host.folder / "x").mkdir()
    host.run("tar", "-xf", "a.tar.zst", "-C", "x")
    head, *lines = map(json.loads, (host.folder / "x/manifest.jsonl").read_text().splitlines())
    assert head["format"] == 1
    assert {line["key"]: line["name"] for line in lines} == dict(
        zip(keys, ["stép", "empty", "program"], strict=True)
    )
    host.run("sha256sum", "-c", "entry.json.sha256", cwd=host.folder / "x" / keys[0])
    assert (host.folder / "x" / keys[0] / "attachments" / "ir").read_text() == "text"

    host.run("tar", "--zstd", "-cf", "again.tar.zst", "-C", "x", ".")
    other.cli("import", "again.tar.zst")
    assert other.json("show", keys[2])["parts"] == daemon.json("show", keys[2])["parts"]
    other.expect(entries=3)


def flip(data):
    return data[:-1] + bytes([data[-1] ^ 1])


# A member of the first entry, how it changes (None removes it), and the error's words.
DAMAGES = [
    ("parts/executable", flip, "'executable' fails its digest"),
    ("parts/executable", lambda data: data[:-1], "'executable' fails its digest"),
    ("parts/executable", None, "'executable' is missing"),
    ("attachments/ir", flip, "'ir' fails its digest"),
    ("parts/extra", lambda _: b"more", "'extra' does not belong"),
    ("parts/../../up", lambda _: b"more", "climbs out of its folder"),
    ("entry.json", lambda data: data.replace(b"1500", b"1501"), "entry.json fails its digest"),
    ("entry.json", None, "entry.json is missing"),
    ("", None, "the archive lacks it"),
]


def test_damage_names_its_entry_and_spares_the_rest(host, daemon, other, keys):
    host.cli("export", "a.tar.zst")
    whole, right = members(host), contents(daemon)
    for member, change, words in DAMAGES:
        name = f"{keys[0]}/{member}"
        if change:
            files = whole | {name: change(whole.get(name))}
        else:
            files = {
                path: data
                for path, data in whole.items()
                if not path.startswith(name) or (path.endswith("256") and member)
            }
        damaged = repack(host, dict(sorted(files.items())))
        [line] = other.cli("import", damaged, status=1).stderr.splitlines()
        assert keys[0] in line
        assert words in line
        assert contents(other) == {key: right[key] for key in keys[1:]}, words
        other.cli("import", "a.tar.zst")
        assert contents(other) == right, words
        remove(other, keys)


def test_entry_in_another_keys_folder_is_refused(host, daemon, other, keys):
    host.cli("export", "a.tar.zst", keys[2])
    files = {name.replace(keys[2], "cd" * 32): data for name, data in members(host).items()}
    assert "the name of another key" in other.cli("import", repack(host, files), status=1).stderr
    other.expect(entries=0)


@pytest.mark.parametrize("form", ["a.tar.zst", "plain.tar"])
def test_no_flip_and_no_cut_imports_anything_wrong(host, daemon, other, keys, form):
    host.cli("rm", keys[0])
    compile_once(daemon, "text", b"compressible " * 3000, irs={"ir": b"more " * 100})
    host.cli("export", "a.tar.zst")
    members(host)
    whole, right, dice = (host.folder / form).read_bytes(), contents(daemon), random.Random(1)
    refused = 0
    for turn in range(24):
        data, place = bytearray(whole), dice.randrange(len(whole) - 1100)
        data[place:] = b"" if turn % 3 == 0 else [data[place] ^ 1 << turn % 8, *data[place + 1 :]]
        result = other.cli("import", host.write("bad", bytes(data)), status=None)
        found = contents(other)
        assert found.items() <= right.items()
        assert (found == right) if result.returncode == 0 else result.returncode in (1, 4)
        assert result.returncode != 0 or turn % 3 != 0
        refused += result.returncode != 0
        remove(other, found)
    assert refused > 12


def test_what_is_no_archive_is_refused(host, daemon):
    host.write("junk", content_of(0, 5000))
    repack(host, {"README": b"hello"})
    for name in ("junk", "b.tar", "/dev/null"):
        assert "not an archive of `oncecache export`" in host.cli("import", name, status=4).stderr
    assert "is a folder" in host.cli("import", ".", status=2).stderr
    assert "not for a terminal" in AtTerminal(host, host.build.cli, "export", "-").finish(2)


def test_part_past_the_limit_is_refused_from_its_header(host, daemon):
    member = tarfile.TarInfo(f"{'ab' * 32}/parts/executable")
    member.size = 9 << 30
    result = host.cli("import", host.write("huge", member.tobuf(tarfile.GNU_FORMAT)), status=1)
    assert "larger than the limit of 8.0 GiB" in result.stderr


def test_empty_archive_and_a_check_without_a_daemon(host, daemon):
    compile_once(daemon, "step")
    host.cli("export", "a.tar.zst")
    head, _ = host.run("tar", "-xOf", "a.tar.zst", "manifest.jsonl").stdout.splitlines()
    host.write("manifest.jsonl", f"{head}\n")
    host.run("tar", "-cf", "none.tar", "manifest.jsonl")
    assert "imported 0 entries" in host.cli("import", "none.tar").stdout
    daemon.stop()
    assert "checked 1 entry" in host.cli("import", "-n", "a.tar.zst").stdout


def test_failed_or_empty_export_leaves_the_old_file(host, daemon):
    host.write("a.tar.zst", "old")
    assert "namespace has no entries" in host.cli("export", "a.tar.zst", status=1).stderr
    key = compile_once(daemon, "step")
    assert "No space left" in host.cli("export", "/dev/full", status=4).stderr
    assert "looks like a key" in host.cli("export", key[:12], status=2).stderr
    host.cli("export", "a.tar.zst", key, "deadbeef", status=1)
    host.cli("export", "a.tar.zst", "--name=none", status=1)
    for script, status in ((f"{host.build.cli} get {key} -o out; exit 3", 3), ("true", 4)):
        result = host.cli("run", "--export=a.tar.zst", "--", "sh", "-c", script, status=status)
        assert "not writing a.tar.zst" in result.stderr
    daemon.stop()
    host.cli("export", "a.tar.zst", status=3)
    assert (host.folder / "a.tar.zst").read_text() == "old"
    assert not list(host.folder.glob(".oncecache-*"))


def test_archives_may_be_joined(host, daemon, other, keys):
    host.cli("export", "first", keys[2])
    host.cli("export", "second", keys[1], keys[0])
    both = (host.folder / "first").read_bytes() + (host.folder / "second").read_bytes()
    assert "cut short" in other.cli("import", host.write("cut", both[:-99]), status=1).stderr
    other.cli("import", host.write("both", both))
    assert contents(other) == contents(daemon)


def test_store_that_is_too_small_is_pointed_out(host, daemon):
    for number in range(8):
        compile_once(daemon, f"p{number}", content_of(number, MIB if number else 4 * MIB))
    host.cli("export", "a.tar.zst")
    result = host.start_daemon("store.max_size=4M", name="small").cli(
        "import", "a.tar.zst", status=1
    )
    assert "p0: " in result.stderr
    assert "raise store.max_size" in result.stderr


def test_disk_that_is_too_small_is_pointed_out(host, daemon):
    for number in range(16):
        compile_once(daemon, f"p{number}", content_of(number, MIB))
    host.cli("export", "a.tar.zst")
    with small_disk(host, 12 * MIB) as disk:
        small = host.start_daemon("store.min_free=1M", name="small", store=disk / "store")
        result = small.cli("import", "a.tar.zst", status=1)
        kept = small.stats()["entries"]
        assert f"imported {kept} entries ({kept}.0 MiB)" in result.stdout
        assert "Free some of the store's disk" in small.cli("doctor", status=None).stdout
        small.stop()
    assert "free some of the store's disk" in result.stderr
    assert "store.max_size" not in result.stderr


def fill(daemon, count, size=200):
    with Wire(daemon.socket) as client:
        for number in range(count):
            client.put(key_of(number), content_of(number, size), durable=False)
    daemon.wait_for(writing=0)


def commits(daemon):
    """Each is a sync of the disk. LMDB counts them in the two header pages of its file."""
    with (daemon.store / "data.mdb").open("rb") as file:
        page_size = int.from_bytes(os.pread(file.fileno(), 4, 40), "little")
        counts = (os.pread(file.fileno(), 8, page + 144) for page in (0, page_size))
        return max(int.from_bytes(count, "little") for count in counts)


@pytest.fixture
def faulty(host, daemon, plain_build):
    """An archive of 1,500 entries, which is more than a batch; and faults for another daemon."""
    fill(daemon, 1500)
    host.cli("export", "a.tar.zst")
    return Faults(host, plain_build)


def test_import_shares_its_syncs_and_ends_with_all_on_disk(host, faulty):
    other = host.start_daemon(name="other", env=faulty.env)
    before = commits(other)
    faulty.order("hang")
    importer = host.spawn(host.build.cli, "import", "a.tar.zst", env=other.env)
    other.wait_for(writing=1024)
    faulty.clear()
    assert "imported 1500 entries" in importer.finish().stdout
    other.kill()
    # Only the entries that came after the disk was back can have had a commit of their own.
    assert 0 < commits(other) - before < 1500 - 1024 + 20
    other.start()
    other.expect(entries=1500)


class CountingProxy(socketserver.ThreadingUnixStreamServer):
    """Counts a daemon's requests by kind. It refuses the `unknown` kind, as an old daemon does."""

    daemon_threads = True

    def __init__(self, daemon, unknown):
        super().__init__(f"{daemon.socket}.proxy-{unknown}", None)
        self.daemon, self.unknown, self.counts = daemon, unknown, collections.Counter()
        self.env = {"ONCECACHE_SOCKET": self.server_address}

    def finish_request(self, client, _):
        with Wire(self.daemon.socket, greet=False) as daemon, client.makefile("rb") as requests:
            while header := requests.read(wire.HEADER.size):
                request = wire.decode(requests.read(wire.HEADER.unpack(header)[0]))
                self.counts.update(request.keys())
                if self.unknown in request:
                    client.sendall(wire.frame({wire.ERROR: {1: 4, 2: "unknown request"}}))
                else:
                    kind, _ = daemon.call(request)
                    client.sendall(wire.frame({kind: daemon.body}, daemon.payload))


def requests_of_export(host, daemon, archive, unknown=None):
    with CountingProxy(daemon, unknown) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            host.cli("export", archive, env=proxy.env)
        finally:
            proxy.shutdown()
    return proxy.counts


def test_export_reads_small_entries_in_batches_and_past_the_memory(host, daemon, other, keys):
    fill(daemon, 637, 2000)
    daemon.restart()
    counts = requests_of_export(host, daemon, "a.tar.zst")
    # Only the large entry is fetched by itself, and it ends its batch.
    assert (counts[wire.LIST], counts[wire.PEEKS], counts[wire.FETCH]) == (3, 11, 1)
    daemon.expect(disk_reads=1, hits=0)
    other.cli("import", "a.tar.zst")
    assert contents(other) == contents(daemon)

    counts = requests_of_export(host, daemon, "b.tar.zst", unknown=wire.PEEKS)
    assert (counts[wire.PEEKS], counts[wire.FETCH]) == (1, 640)
    batched, single = members(host), members(host, "b.tar.zst")
    assert batched | {"manifest.jsonl": b""} == single | {"manifest.jsonl": b""}


def test_export_takes_an_entry_that_is_not_yet_on_disk(host, plain_build):
    faults = Faults(host, plain_build)
    daemon = host.start_daemon(env=faults.env)
    with Wire(daemon.socket) as client:
        client.put(key_of(0), b"old")
        old = client.call(wire.lookup(key_of(0)))[1][1]
        faults.order("hang")
        client.put(key_of(0), b"new", durable=False, replaces=old)
        assert client.call({wire.PEEKS: {1: key_of(0)}}) == (
            wire.FINDINGS,
            {1: wire.encode({4: 1})},
        )
        assert "limit of 64" in wire.error_text(client.call({wire.PEEKS: {1: [key_of(0)] * 65}}))
    host.cli("export", "a.tar.zst")
    faults.clear()
    assert members(host)[f"{key_of(0).hex()}/parts/executable"] == b"new"


@pytest.mark.parametrize("memory", ["4G", "0"])
def test_import_reports_a_failed_write_and_outlasts_a_passing_one(host, daemon, faulty, memory):
    """Without memory, an entry whose write has failed is gone at once."""
    host.cli("export", "few.tar.zst", *(key_of(number).hex() for number in range(5)))
    other = host.start_daemon(f"memory.max_size={memory}", name="other", env=faulty.env)
    faulty.order(f"from 1 {errno.EIO}")
    result = other.cli("import", "few.tar.zst", status=4)
    assert re.search("cannot import .*Input/output error", result.stderr)

    importer = host.spawn(host.build.cli, "import", "-", env=other.env, text=False)
    failed = other.stats()["unwritten"]
    # More than the reader's buffer, and less than a batch.
    host.run("zstd", "-qd", "a.tar.zst")
    whole = (host.folder / "a.tar").read_bytes()
    importer.stdin.write(whole[:MIB])
    wait_until(lambda: other.stats()["unwritten"] > failed + 100, "many writes have failed")
    faulty.clear()
    importer.stdin.write(whole[MIB:])
    importer.finish()
    other.kill()
    other.start()
    other.expect(entries=1500)


def test_import_that_a_crash_interrupts_still_replaces_every_entry(host, daemon, faulty):
    other = host.start_daemon(name="other", env=faulty.env)
    other.cli("import", "a.tar.zst")
    old = {entry["id"] for entry in other.json("ls")}
    host.run("zstd", "-qd", "a.tar.zst")
    whole = (host.folder / "a.tar").read_bytes()
    faulty.order("hang")
    importer = host.spawn(host.build.cli, "import", "--replace", "-", env=other.env, text=False)
    # An entry is handed on when the next one begins.
    cut = whole.index(sorted(key_of(n).hex() for n in range(1500))[10].encode()) + 1024
    importer.stdin.write(whole[:cut])
    importer.stdin.flush()
    other.wait_for(writing=10)
    other.kill()
    faulty.clear()
    other.start()
    importer.stdin.write(whole[cut:])
    importer.finish()
    assert not old & {entry["id"] for entry in other.json("ls")}


@pytest.mark.slow
def test_import_that_outruns_the_fleet_says_so(host, daemon, fleet):
    fill(daemon, 10_050)
    host.cli("export", "a.tar.zst")
    member = fleet.join(MEDIUM_TIMEOUT)
    fleet.engine.freeze()
    assert "will not get 50 entries" in member.cli("import", "a.tar.zst").stderr
    member.expect(entries=10_050)
    member.kill()
    fleet.engine.thaw()


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.parent.name)
def test_released_archive_imports_whole(daemon, archive):
    assert daemon.json("import", archive)["entries"] == 5


def builds(host, *letters, flags=(), **options):
    """A job that makes one file for each letter."""
    steps = [f"{host.build.cli} exec -k {x * 64} -o {x} -- sh -c 'echo made >{x}'" for x in letters]
    return host.run(
        *under_run(host, "sh", "-c", ";".join(["true", *steps]), flags=flags), **options
    )


def test_run_exports_just_what_it_used(host, daemon, other):
    builds(host, "a", "b")
    assert "exported 2 entries" in builds(host, "b", "c", "c", flags=["--export=used"]).stderr
    other.cli("import", "used")
    assert names(other) == ["b", "c"]


def test_run_within_a_run_counts_in_both(host, daemon, other):
    builds(host, "a")
    step = f"{host.build.cli} exec -k {'b' * 64} -o b -- touch b"
    script = f"{host.build.cli} get {'a' * 64} -o a; {host.build.cli} run -- {step}"
    flags = ["--require-hits", "--export=used"]
    inner, outer, *_ = host.run(
        *under_run(host, "sh", "-c", script, flags=flags), status=1
    ).stderr.splitlines()
    assert ("1 compiled, 0 loaded" in inner, "1 compiled, 1 loaded" in outer) == (True, True)
    other.cli("import", "used")
    assert names(other) == ["a", "b"]


@pytest.mark.parametrize("misdirection", ["ONCECACHE_SOCKET=absent", "ONCECACHE_NAMESPACE=none"])
def test_require_hits_knows_of_a_worker_that_the_daemon_never_saw(host, daemon, misdirection):
    builds(host, "a")
    step = f"{host.build.cli} exec -k {'a' * 64} -o a -- touch a"
    job = under_run(host, "sh", "-c", f"{step}; {misdirection} {step}", flags=["--require-hits"])
    result = host.run(*job, status=1, env={"TMPDIR": host.folder})
    assert "a worker had to compile" in result.stderr
    assert not list(host.folder.glob("oncecache-marker-*"))


def test_require_hits(host, daemon):
    strict, lenient = ["--require-hits"], ["--require-hits=cacheable"]
    assert "had to compile" in builds(host, "a", flags=strict, status=1).stderr
    assert builds(host, "a", flags=[*strict, "-q"]).stderr == ""
    assert "loaded nothing" in builds(host, flags=strict, status=1).stderr

    cli = host.build.cli
    mixed = ["sh", "-c", f"{cli} cc true; {cli} get {'a' * 64} -o a"]
    assert "1 not cached" in host.run(*under_run(host, *mixed, flags=strict), status=1).stderr
    host.run(*under_run(host, *mixed, flags=lenient))
    host.run(*under_run(host, "sh", "-c", "exit 7", flags=strict), status=7)
    host.run(*under_run(host, "true", flags=["--require-hits=some"]), status=2)
    daemon.stop()
    assert "may have compiled" in builds(host, "a", flags=strict, status=1).stderr


@pytest.mark.jax
def test_jax_job_on_an_empty_daemon_compiles_nothing_after_an_import(host, daemon, other):
    script = "import jax.numpy as jnp\nprint(jnp.tanh(jnp.ones((8, 16)) @ jnp.ones((16, 4))).sum())"
    train = [sys.executable, WORKLOADS / "count_compiles.py", host.write("job.py", script)]
    cold = host.run(*under_run(host, *train, flags=["--export=warm.tar.zst"])).stdout.splitlines()
    other.cli("import", "warm.tar.zst")
    flags = ["--require-hits", "--trace=t"]
    warm = host.run(*under_run(host, *train, flags=flags), env=other.env).stdout.splitlines()
    assert int(cold[-1].split()[1]) > 3
    assert warm == [cold[0], "compiles 0 0"]
    events = json.loads((host.folder / "t").read_text())["traceEvents"]
    kinds = {event["cat"] for event in events if "cat" in event}
    assert (
        {"starting", "loading"}
        <= kinds
        <= {"running", "starting", "tracing", "lowering", "hashing", "loading"}
    )
    # The spans go on past the daemon's answer, through JAX's deserializing.
    metrics = other.cli("stats", "--prometheus").stdout
    answering = float(re.search(r"hit_duration_seconds_sum\S+ (\S+)", metrics)[1])
    assert sum(event["dur"] for event in events if event.get("cat") == "loading") / 1e6 > answering
