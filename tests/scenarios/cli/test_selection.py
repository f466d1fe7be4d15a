"""Choosing entries for ls, rm, pin and gc, and the question before removing them."""

import json
from pathlib import Path

import pytest

from disks import KIB, MIB, Faults
from entries import compile_once, names
from harness import let_time_pass, wait_until
from terminals import AtTerminal
from wire import Wire, content_of, key_of


@pytest.fixture
def keys(daemon):
    made = {
        "step[2]": (3 * KIB, 10, "jax 0.9.0"),
        "step10": (1 * KIB, 30, "jax 0.10.2"),
        "step9": (2 * KIB, 20, "Triton 3.6"),
    }
    keys = {}
    for name, (size, compile_ms, compiler) in made.items():
        keys[name] = compile_once(daemon, name, bytes(size), compile_ms, compiler=compiler)
        # Each in a millisecond of its own.
        let_time_pass(0.002)
    daemon.cli("get", keys["step10"][:4], "-o", "out")
    return keys


LISTINGS = [
    ("--sort name", ["step9", "step10", "step[2]"]),
    ("--sort size", ["step[2]", "step9", "step10"]),
    ("--sort=Compile -r", ["step[2]", "step9", "step10"]),
    ("-s age", ["step9", "step10", "step[2]"]),
    ("-s used", ["step10", "step9", "step[2]"]),
    ("-s hits -n 1", ["step10"]),
    ("--name step[2]", ["step[2]"]),
    ("--name step?", ["step9"]),
    ("--name step", []),
    ("--compiler triton", ["step9"]),
    ("--compiler jax --larger-than 1k", ["step[2]"]),
    ("--older-than 1h", []),
    ("--newer-than 1h -s size -n 2", ["step[2]", "step9"]),
    ("--pinned", []),
]


def test_ls_filters_and_sorts(daemon, keys):
    assert [(flags, names(daemon, *flags.split())) for flags, _ in LISTINGS] == LISTINGS


def test_unused_for_counts_hits_and_older_than_does_not(daemon, keys):
    def only_the_hit_is_recent():
        daemon.cli("get", keys["step9"], "-o", "out")
        return names(daemon, "--unused-for=1s", "-s", "name") == ["step10", "step[2]"]

    let_time_pass(1)
    # On a busy machine the hit itself may be a second old by the time of the listing.
    wait_until(only_the_hit_is_recent, "ls follows the hit within a second")
    assert len(names(daemon, "--older-than=1s")) == 3


def test_top_few_of_many_are_those_of_the_whole_order(host, daemon):
    host.worker().ask("threads 1 700")
    for order in (["-s", "name"], ["-s", "compile", "-r"], ["-r"], []):
        whole = host.cli("ls", "-q", *order).stdout.split()
        assert len(set(whole)) == 700
        assert host.cli("ls", "-q", "-n", "5", *order).stdout.split() == whole[:5]


def test_rm_by_filter_lists_first_and_spares_pins(host, daemon, keys):
    assert host.cli("pin", "--compiler", "0.9.0").stdout == "pinned 1 entry\n"
    shown = host.cli("rm", "--name", "step*", "--dry-run").stdout
    assert [name for name in keys if name in shown] == ["step10", "step9"]
    assert "would remove 2 entries" in shown
    assert daemon.json("rm", "-n", keys["step9"][:8], keys["step9"])["entries"] == 1
    assert "add --yes" in host.cli("rm", "--name", "step*", status=2).stderr
    daemon.expect(entries=3)

    result = daemon.json("rm", "--name", "step*", "--yes")
    assert (result["entries"], result["pinned_kept"]) == (2, 1)
    assert set(result["keys"]) == {keys["step10"], keys["step9"]}
    assert names(daemon) == ["step[2]"]
    assert "removed 1 entry" in host.cli("rm", "--pinned", "-y").stdout


def test_rm_refuses_a_filter_that_could_mean_too_much(host, daemon, keys):
    for arguments, words in (
        (["--older-than", "30"], "needs a unit, such as 30d"),
        (["--unused-for", "3m"], "minutes or months"),
        (["--compiler", ""], "--compiler is empty"),
        (["--larger-than", "big"], "--larger-than"),
        (["step9"], "for a name, use --name"),
    ):
        assert words in host.cli("rm", "--yes", *arguments, status=2).stderr
    daemon.expect(entries=3)


@pytest.mark.parametrize("command", ["clear", "rm --name=*", "gc --max-size=0"])
def test_asks_before_destroying(host, daemon, keys, command):
    for answer, left in ("\n", 3), ("no\n", 3), ("\x04", 3), (" Y\n", 0):
        asked = AtTerminal(host, host.build.cli, *command.split())
        asked.read_until("? [y/N] ")
        asked.type(answer)
        asked.finish(1 if left else 0)
        daemon.expect(entries=left)


def test_what_comes_after_the_question_stays(host, daemon, keys):
    asked = AtTerminal(host, host.build.cli, "clear")
    asked.read_until("Remove 3 entries")
    compile_once(daemon, "later")
    asked.type("y\n")
    asked.finish()
    assert names(daemon) == ["later"]


def test_gc_keeps_the_costliest_and_gives_the_space_back(host, daemon):
    for number in range(8):
        key = compile_once(daemon, f"p{number}", content_of(number, MIB), compile_ms=1000 * number)
        if number == 0:
            host.cli("pin", key)
    assert daemon.json("gc")["entries"] == 0
    result = json.loads(host.cli("gc", "--max-size", "3.5M", "--yes", "--json").stdout)
    assert names(daemon, "-s", "name") == ["p0", "p6", "p7"]
    assert result["entries"] == 5
    file_size = (daemon.store / "data.mdb").stat().st_size
    assert file_size == result["bytes_after"] < 4 * MIB < result["bytes_before"]
    assert "needs a unit" in host.cli("gc", "--max-size", "5", "-y", status=2).stderr
    assert daemon.json("verify")["faults"] == 0


def test_entry_looks_used_while_its_hits_are_being_written(host, plain_build):
    faults = Faults(host, plain_build)
    daemon = host.start_daemon(env=faults.env)
    key = compile_once(daemon, "used")
    daemon.cli("get", key, "-o", "out")
    faults.order("hang")
    host.worker().ask("put code")
    faults.wait()
    assert daemon.json("show", key)["hits"] == 1
    faults.clear()
    daemon.wait_for(writing=0)
    assert daemon.json("show", key)["hits"] == 1


@pytest.mark.parametrize(("connections", "at_once"), [(100, 32), (3, 1)])
def test_pins_share_their_syncs(host, plain_build, connections, at_once):
    faults = Faults(host, plain_build)
    daemon = host.start_daemon(f"limits.connections={connections}", env=faults.env)
    with Wire(daemon.socket) as client:
        for number in range(100):
            client.put(key_of(number), b"code", durable=number == 99)
    faults.order("hang")
    pinner = host.spawn(host.build.cli, "pin", "--name=*")
    descriptors = Path(f"/proc/{pinner.pid}/fd")
    wait_until(lambda: len(list(descriptors.iterdir())) >= 3 + at_once, "the pins wait together")
    faults.clear()
    assert pinner.finish().stdout == "pinned 100 entries\n"
    daemon.kill()
    daemon.start()
    assert len(names(daemon, "--pinned")) == 100


def test_pins_leave_a_connection_for_the_next_page_of_the_listing(host):
    daemon = host.start_daemon()
    with Wire(daemon.socket) as client:
        for number in range(300):
            client.put(key_of(number), b"code", durable=False)
    daemon.stop()
    host.start_daemon("limits.connections=1")
    assert host.cli("pin", "--name=*").stdout == "pinned 300 entries\n"
