"""`run --verify` apart from any compiler: the sample, the verdict, and what a difference does."""

import contextlib
import socketserver
import threading

import pytest

import wire
from entries import compile_once, differences, plant
from fleets import Fleet, entry_id, settle
from harness import as_user
from python_children import Binding, calling, our_lines, under_run
from servers_redis import Redis
from tools import root_only
from wire import Wire, error_text


def front_end(programs, pause):
    """Fetches each program, whose compile gives the bytes that `programs` has for it."""
    from oncecache import Entry, Key
    from oncecache.adapters import core

    for name, fresh in programs.items():
        key = Key({"unit": name, "compiler": "c 1", "target": "t"}, name=name)
        found = core.client().fetch(key)
        if pause:
            print("fetched")
            input()
        if not isinstance(found, Entry):
            found.publish(fresh)
        elif core.should_verify(key) and fresh is None:
            core.count_unverified("test.random")
        elif core.should_verify(key):
            print(name, core.compare(key, found, found.executable.tobytes(), fresh))


def start(host, programs, *flags, env=None, pause=False, shell=None):
    """`shell` is a script in which "$@" is the worker."""
    worker = calling(front_end, programs, pause)
    # Only the worker gets the binding's environment, which may preload a sanitizer.
    own = [f"{name}={value or ''}" for name, value in Binding(host).env.items()]
    command = ["sh", "-c", shell or '"$@"', "sh", "env", *own, *worker]
    return host.spawn(*under_run(host, *command, flags=flags or ["--verify"]), env=env)


def test_equal_hits_pass(host, daemon):
    compile_once(daemon, "a", b"code", compile_ms=5000)
    compile_once(daemon, "b", b"code", compile_ms=2000)
    done = start(host, {"a": b"code", "b": None}, "--verify", "--require-hits").finish()
    assert done.stdout == "a True\n"
    [closing] = our_lines(done.stderr)
    assert closing.startswith(
        "oncecache: 0 compiled, 2 loaded, 1 verified, 0 differed, 1 not comparable (test.random); "
    )
    daemon.expect(saved_ns=7 * 10**9, verified_ns=5 * 10**9)
    daemon.restart()
    daemon.expect(verified_hits=1, differing_hits=0, entries=2, unverified={"test.random": 1})
    assert daemon.json("stats")["unverified"] == {"test.random": 1}
    assert "NOT COMPARABLE" in daemon.cli("stats").stdout
    assert 'reason="test.random"} 1' in daemon.cli("stats", "--prometheus").stdout

    assert start(host, {"a": b"other"}, "--quiet").finish().stdout == ""
    daemon.expect(verified_hits=1)


def test_a_difference_rejects_the_entry_and_keeps_both_versions(host, daemon):
    key = compile_once(daemon, "a", b"same\nwrong\n")
    done = start(host, {"a": b"same\nright\n"}, "--verify", "--quiet").finish(1)
    assert done.stdout == "a False\n"
    assert f"`oncecache explain {key[:12]}`" in done.stderr
    assert "--verify: the cache differs" in done.stderr
    daemon.expect(verified_hits=1, differing_hits=1, rejected_hits=0, misses=1)
    daemon.cli("show", key, status=1)

    daemon.restart()
    assert "    -wrong\n    +right\n" in daemon.cli("explain", key[:12]).stdout
    [difference] = differences(daemon)
    daemon.cli("dump", difference["versions"]["key"], "both")
    kept = {path.name: path.read_text() for path in (host.folder / "both").iterdir()}
    assert kept == {"cached": "same\nwrong\n", "fresh": "same\nright\n"}
    daemon.cli("rm", difference["versions"]["key"])
    assert "versions are not in the cache" in daemon.cli("explain", "a").stdout

    compile_once(daemon, "a", b"same\nright\n")
    assert daemon.json("explain", "a")[-1]["cause"] == "differed"
    start(host, {"a": b"same\nright\n"}).finish()


def test_a_late_difference_spares_the_new_entry_and_a_second_one_bars_the_key(host, daemon):
    compile_once(daemon, "a", b"wrong")
    late = start(host, {"a": b"right"}, pause=True)
    assert late.read_line() == "fetched"
    start(host, {"a": b"right"}).finish(1)
    key = compile_once(daemon, "a", b"wrong again")
    late.send("go")
    late.finish(1)
    assert daemon.cli("get", key, "-o", "-").stdout == "wrong again"

    # The command's own failure wins.
    start(host, {"a": b"right"}, shell='"$@"; exit 7').finish(7)
    compile_once(daemon, "a", b"wrong")
    daemon.expect(differing_hits=3, passes_rejected=1)


def test_a_job_that_compared_nothing_fails_the_check(host, daemon):
    def verdict(programs, *flags):
        return our_lines(start(host, programs, "--quiet", *flags).finish(1).stderr)[-1]

    assert "the job had no hit" in verdict({"a": b"code"}, "--verify")
    assert "the job had no hit" in verdict({"a": b"code"}, "--verify", "--recompile")
    assert "1 not comparable (test.random)" in verdict({"a": None}, "--verify")
    daemon.stop()
    assert "not there throughout" in verdict({"a": b"code"}, "--verify")


def test_the_workers_of_a_job_share_one_sample_and_the_next_job_takes_another(host, daemon):
    programs = {f"p{number}": b"code" for number in range(200)}
    start(host, programs, "--quiet").finish()
    samples = []
    for flag in "--verify=0.25", "--verify=25%":
        out = start(host, programs, flag, shell='"$@"; echo; "$@"').finish().stdout
        first, second = (worker.split()[::2] for worker in out.split("\n\n"))
        # Fifty are expected, and these bounds are six standard deviations from that.
        assert first == second
        assert 13 < len(first) < 87
        samples.append(first)
    assert samples[0] != samples[1]


@pytest.mark.parametrize(
    ("words", "said"),
    [(["--verify=10"], "such as 0.1 or 10%"), (["--verify", "10%"], "write --verify=10%")],
)
def test_a_bad_fraction_is_refused_before_the_job_starts(host, words, said):
    assert said in host.cli("run", *words, "--", "touch", "ran", status=2).stderr
    assert not (host.folder / "ran").exists()


def test_a_difference_that_this_daemon_never_saw_fails_each_enclosing_run(host, daemon):
    other = host.start_daemon(name="other")
    compile_once(daemon, "a", b"right")
    compile_once(other, "a", b"wrong")
    inner = f"{host.build.cli} run --verify -- env ONCECACHE_SOCKET={other.socket}"
    job = start(
        host, {"a": b"right"}, shell=f'"$@"; {inner} "$@"; true', env={"TMPDIR": host.folder}
    )
    assert job.finish(1).stderr.count("--verify: a worker found") == 2
    daemon.expect(verified_hits=1, differing_hits=0)
    assert not list(host.folder.glob("oncecache-marker-*"))


def test_exec_verifies_only_a_command_that_is_said_to_be_deterministic(host, daemon):
    right, wrong, output = "a" * 64, "b" * 64, host.folder / "out"

    def build(key, script, *flags, status):
        command = [
            host.build.cli,
            "exec",
            "-k",
            key,
            "-o",
            output,
            *flags,
            "--",
            "sh",
            "-c",
            script,
        ]
        host.run(*under_run(host, *command, flags=["--verify"]), status=status)
        return output.read_text()

    build(right, "printf right > out", status=1)
    build(wrong, "printf wrong > out", status=1)
    assert build(right, "printf right > out", "--deterministic", status=0) == "right"
    plant(daemon, wrong, right)
    assert build(right, "printf right > out", status=1) == "wrong"
    build(right, "true", "--deterministic", status=1)
    unverified = {"exec.not_deterministic": 1, "exec.output_unknown": 1}
    daemon.expect(verified_hits=1, differing_hits=0, unverified=unverified)

    assert build(right, "printf right > out", "--deterministic", status=1) == "right"
    build(wrong, "exit 5", "--deterministic", status=5)
    planted, failed = (miss["versions"]["diff"] for miss in differences(daemon))
    assert ("+right" in planted, "+The command failed" in failed) == (True, True)


def test_a_difference_removes_the_entry_from_the_fleet(host):
    fleet = Fleet(host, Redis(host).start())
    first, second = fleet.join(), fleet.join()
    key = compile_once(first, "a", b"wrong")
    settle(first)
    start(host, {"a": b"right"}, env=second.env).finish(1)
    settle(second)
    second.expect(fleet_hits=1, fleet_uploads=0)
    assert entry_id(second, key) is None
    assert entry_id(fleet.join(), key) is None


@root_only
def test_a_reader_reports_a_difference_but_removes_nothing(host):
    config = host.write("conf", "[namespace team]\npublish = 0\nread = 12001\n")
    daemon = host.start_daemon(f"--config={config}")
    host.env["ONCECACHE_NAMESPACE"] = "team"
    digest = bytes.fromhex(compile_once(daemon, "a", namespace="team"))
    with as_user(12001), Wire(daemon.socket, namespace="team") as reader:
        hit = reader.call(wire.lookup(digest))[1]
        reply = reader.call({wire.COMPARED: {1: 2, 2: {1: digest}, 3: hit[1]}})
        assert "may" in error_text(reply)
        assert reader.get(digest) == b"code"
    daemon.expect(differing_hits=1)


@contextlib.contextmanager
def as_version_0_1(daemon):
    """A socket at which the daemon knows neither the request Compared nor its counter."""

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            with Wire(daemon.socket, greet=False) as real:
                while header := self.rfile.read(wire.HEADER.size):
                    size, _, payload_size = wire.HEADER.unpack(header)
                    request = wire.decode(self.rfile.read(size))
                    request = {99: b""} if wire.COMPARED in request else request
                    kind, _ = real.call(request, self.rfile.read(payload_size))
                    body = real.body.replace(b"verified_hits", b"another_thing")
                    self.wfile.write(wire.frame({kind: body}, real.payload))

    path = daemon.host.folder / "old.socket"
    with socketserver.ThreadingUnixStreamServer(str(path), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield {"ONCECACHE_SOCKET": path}
        finally:
            server.shutdown()


def test_an_old_daemon_fails_the_check_and_still_loses_a_wrong_entry(host, daemon):
    key = compile_once(daemon, "a", b"code")
    with as_version_0_1(daemon) as env:
        assert "too old" in start(host, {"a": b"code"}, env=env).finish(1).stderr
        assert "a worker found" in start(host, {"a": b"other"}, env=env).finish(1).stderr
    daemon.expect(rejections=1, verified_hits=0)
    daemon.cli("show", key, status=1)
