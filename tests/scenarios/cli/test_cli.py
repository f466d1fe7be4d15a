"""The commands that work on keys and entries, as a user types them."""

import hashlib
import json
import os
import random
import signal

import pytest

from harness import ROOT

KEY = "ab" * 32
VECTORS = json.loads((ROOT / "tests" / "key_vectors.json").read_text())


def documented_key(fields):
    def sized(data):
        return len(data).to_bytes(4, "big") + data

    pairs = sorted((name.encode(), text.encode()) for name, text in fields.items())
    body = b"".join(sized(name) + sized(hashlib.sha256(value).digest()) for name, value in pairs)
    return hashlib.sha256(sized(b"oncecache key v1") + body).hexdigest()


@pytest.mark.parametrize("vector", VECTORS)
def test_key_matches_the_vectors_and_the_documented_formula(host, vector):
    fields = dict(vector["fields"])
    arguments = ["--unit", host.write("unit", fields.pop("unit"))]
    arguments += ["--compiler", fields.pop("compiler"), "--target", fields.pop("target")]
    arguments += [f"--field={name}={value}" for name, value in fields.items()]
    assert host.cli("key", *arguments).stdout == vector["key"] + "\n"
    assert documented_key(vector["fields"]) == vector["key"]


@pytest.mark.parametrize("size", [0, 1, 65535, 65536, 9_000_001])
def test_put_and_get_round_trip(host, daemon, size):
    content = random.Random(size).randbytes(size)
    host.cli("put", KEY.upper(), host.write("in", content), "--attach", "ir/same=in")
    for _ in ("from memory", "from the disk"):
        host.cli("get", KEY, "-o", "out")
        host.cli("get", KEY, "--part", "ir/same", "--output=attached")
        assert (host.folder / "out").read_bytes() == content
        assert (host.folder / "attached").read_bytes() == content
        daemon.restart()


def test_put_reads_a_pipe_and_get_follows_a_link(host, daemon):
    putter = host.spawn(host.build.cli, "put", KEY, "-")
    putter.send("piped")
    putter.finish()
    (host.folder / "link").symlink_to(host.write("target", "old"))
    host.cli("get", KEY, "-o", "link")
    assert (host.folder / "target").read_text() == "piped\n"


def test_second_put_is_told_and_replace_overrides(host, daemon):
    host.cli("put", KEY, host.write("first", "1"))
    assert "already has an entry" in host.cli("put", KEY, host.write("second", "2")).stderr
    assert host.cli("get", KEY, "-o-").stdout == "1"
    host.cli("put", "--replace", KEY, "second")
    assert host.cli("get", KEY, "-o-").stdout == "2"


def test_miss_leaves_the_output_alone(host, daemon):
    output = host.write("out", "old")
    assert "there is no entry" in host.cli("get", KEY, "-o", "out", status=1).stderr
    host.cli("show", KEY, status=1)
    host.cli("dump", KEY, "folder", status=1)
    host.cli("put", KEY, host.write("in", "x"))
    assert "no part 'ptx'" in host.cli("get", KEY, "--part=ptx", "-o", "out", status=1).stderr
    assert "no attachments" in host.cli("dump", KEY, "folder", status=1).stderr
    assert output.read_text() == "old"


def test_show_tells_what_was_published(host, daemon):
    worker = daemon.holder("step")
    worker.ask("publish code")
    shown = daemon.json("show", worker.key[:8].upper())
    assert (shown["key"], shown["name"], shown["size"]) == (worker.key, "step", 4)
    assert (shown["uid"], shown["pid"]) == (os.geteuid(), worker.pid)
    assert shown["compile_ns"] > 0
    assert [(field["name"], field["text"]) for field in shown["fields"]] == [
        ("compiler", "c"),
        ("target", "t"),
        ("unit", "step"),
    ]
    assert shown["parts"][0]["sha256"] == hashlib.sha256(b"code").hexdigest()
    assert shown["parts"][0]["sha256"][:12] in host.cli("show", worker.key).stdout


def test_prefix_must_be_unique(host, daemon):
    for key in ("abcdef0" + "0" * 57, "abcdef1" + "0" * 57):
        host.cli("put", key, host.write("in", "x"))
    assert "several keys" in host.cli("show", "abcdef", status=2).stderr
    assert daemon.json("show", "abcdef1")["key"] == key


def test_ls_lists_every_entry_once_in_order(host, daemon):
    assert (daemon.json("ls"), host.cli("ls").stdout) == ([], "")
    # A page of a listing has 256 entries.
    host.worker().ask("threads 1 300")
    for key in ("00" * 32, "ff" * 32):
        host.cli("put", key, host.write("in", "x"))
    keys = [entry["key"] for entry in daemon.json("ls")]
    assert len(keys) == 302
    assert keys == sorted(set(keys))
    assert [line.split()[0] for line in host.cli("ls").stdout.splitlines()] == ["KEY", *keys]
    daemon.wait_for(writing=0)
    stats = daemon.json("stats")
    assert stats["stored_bytes"] == sum(entry["stored_bytes"] for entry in daemon.json("ls")) > 0
    assert daemon.stats().items() <= stats.items(), "the command prints what is on the wire"


def test_names_stay_text(host, daemon):
    host.cli("put", KEY, host.write("in", "x"), "--name", 'λ "q" %s \x1b[2J\n')
    assert daemon.json("ls")[0]["name"] == 'λ "q" %s ?[2J '
    assert "\x1b" not in host.cli("ls").stdout + host.cli("show", KEY).stdout


BAD_USAGES = [
    ("frobnicate", 2, "no command 'frobnicate'"),
    ("get abc -o out", 2, "no entry is named 'abc', and a key has 4 to 64 hex digits"),
    ("get xyz -o out", 1, "no entry on this host named 'xyz'"),
    (f"get {KEY}0 -o out", 2, "malformed key"),
    (f"get {KEY}", 2, "needs --output FILE"),
    (f"get {KEY} -o", 2, "-o needs a value"),
    (f"get {KEY} -o a -o b", 2, "given twice"),
    (f"get {KEY} --part ../up -o out", 2, "climbs out of its folder"),
    (f"put {KEY} missing", 4, "cannot open missing: No such file"),
    (f"put {KEY} .", 4, "Is a directory"),
    (f"put {KEY} huge", 4, "huge is larger than the limit of 8.0 GiB"),
    (f"put {KEY} in --attach ../../up=in", 2, "climbs out of its folder"),
    (f"put {KEY} in --attach a=in --attach a=in", 2, "two parts are named 'a'"),
    (f"put {KEY} in --attach a=missing", 4, "cannot open missing"),
    (f"put {KEY} in --attach in", 2, "needs a name and '='"),
    (f"put {KEY} in extra", 2, "unexpected argument 'extra'"),
    (f"show {KEY}0", 2, "a key has 4 to 64 hex digits"),
    ("ls --jsno", 2, "unknown option '--jsno'"),
    ("key --unit in --compiler c", 2, "needs --target"),
    ("key --unit missing --compiler c --target t", 4, "cannot open missing"),
    ("key --unit /dev/null --compiler c --target t", 2, "'unit' is empty"),
    ("key --unit in --compiler c --target t --field target=u", 2, "already has a field"),
    ("clear", 2, "add --yes"),
    ("rm", 2, "needs KEY..."),
    (f"pin {KEY} 123", 2, "malformed key '123'"),
    ("run --", 2, "needs -- COMMAND"),
    ("exec --key nokey --output out -- true", 2, "malformed key"),
]


def test_bad_usage_names_its_cause(host, daemon):
    host.write("in", "x")
    os.truncate(host.write("huge", ""), 9 << 30)
    for arguments, status, words in BAD_USAGES:
        result = host.cli(*arguments.split(), status=status)
        assert words in result.stderr, arguments
        assert (result.stdout, len(result.stderr.splitlines())) == ("", 1), arguments
    daemon.expect(entries=0)


@pytest.mark.parametrize("arguments", ["stats", "ls", f"get {KEY} -o out", f"put {KEY} in"])
def test_unreachable_daemon_is_status_3(host, arguments):
    host.write("in", "x")
    assert "cannot reach a daemon at" in host.cli(*arguments.split(), status=3).stderr


def test_output_that_cannot_be_written_is_an_error(host, daemon):
    with open("/dev/full", "w") as full:
        assert "No space left" in host.cli("stats", stdout=full, status=4).stderr


def execute(host, script, output="out", **options):
    arguments = ["exec", "--key", KEY, "--output", output, "--", "sh", "-c", script]
    return host.spawn(host.build.cli, *arguments, **options)


def test_exec_runs_once_and_restores_the_executable_bit(host, daemon):
    script = "echo wait=$ONCECACHE_WAIT; read go; echo made > out; chmod +x out"
    first = execute(host, script)
    assert first.read_line() == "wait=0"
    others = [execute(host, script, f"out{number}") for number in range(3)]
    daemon.wait_for(waiting=3)
    first.send("go")
    first.finish()
    for number, other in enumerate(others):
        assert other.finish().stdout == ""
        assert (host.folder / f"out{number}").read_text() == "made\n"
        assert os.access(host.folder / f"out{number}", os.X_OK)


@pytest.mark.parametrize(
    ("script", "status"), [("echo partial > out; exit 7", 7), ("true", 0), ("chmod +x out", 0)]
)
def test_exec_publishes_neither_a_failure_nor_a_stale_file(host, daemon, script, status):
    host.write("out", "stale")
    execute(host, script).finish(status)
    daemon.expect(entries=0, compiling=0)


def test_exec_publishes_a_file_that_was_written_again(host, daemon):
    host.write("out", "same")
    execute(host, "printf same > out").finish()
    daemon.expect(entries=1)


def test_exec_gives_up_the_lease_when_its_command_is_killed(host, daemon):
    first = execute(host, "echo ready; read go; kill -KILL $$")
    first.read_line()
    second = execute(host, "echo second > out")
    daemon.wait_for(waiting=1)
    first.send("go")
    first.finish(-signal.SIGKILL)
    second.finish()
    daemon.expect(leases=2, publishes=1)


def test_exec_within_exec_does_not_wait_for_itself(host, daemon):
    inner = f"{host.build.cli} exec --key {KEY} --output in -- sh -c 'echo inner > in'; cp in out"
    execute(host, inner).finish()
    assert host.cli("get", KEY, "-o-").stdout == "inner\n"


@pytest.mark.parametrize("ends_first", ["holder", "passer"])
def test_exec_publishes_no_file_that_another_wrote_at_the_same_time(host, daemon, ends_first):
    script = "printf HEAD > out; echo started; read go; printf TAIL >> out"
    holder = execute(host, script)
    holder.read_line()
    passer = execute(host, script, "./out", env={"ONCECACHE_WAIT": "0"})
    passer.read_line()
    for child in (holder, passer) if ends_first == "holder" else (passer, holder):
        child.send("go")
        assert "wrote the output at the same time" in child.finish().stderr
    daemon.expect(entries=0)


def test_exec_publishes_nothing_after_an_interrupt(host, daemon):
    script = "trap 'exit 0' TERM; printf HEAD > out; echo started; read go; printf TAIL >> out"
    child = execute(host, script)
    child.read_line()
    child.terminate()
    child.wait()
    child.finish(0)
    daemon.expect(entries=0, compiling=0)


def test_exec_hit_replaces_a_link_and_not_its_target(host, daemon):
    host.cli("put", KEY, host.write("in", "new"))
    (host.folder / "out").symlink_to(host.write("other", "another executable"))
    execute(host, "false").finish()
    assert (host.folder / "out").read_text() == "new"
    assert (host.folder / "other").read_text() == "another executable"


def test_exec_without_a_daemon_runs_the_command(host):
    result = execute(host, "echo ran; exit 5").finish(5)
    assert result.stdout == "ran\n"
    assert "compiling without the cache" in result.stderr


def test_exec_runs_the_command_where_a_hit_cannot_be_written(host, daemon):
    host.cli("put", KEY, host.write("in", "cached"))
    execute(host, "mkdir new; echo made > new/out", "new/out").finish()
    assert (host.folder / "new" / "out").read_text() == "made\n"
