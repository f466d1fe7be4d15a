"""Programs that are not cached are named, with their compile time, the reason and the way out."""

import json
import re
import shutil

import pytest

from harness import ROOT
from python_children import Binding, our_lines, under_run
from tools import needs

SLOW = {"ONCECACHE_SLOW_COMPILE": "1s"}


def note(programs):
    from oncecache import Client

    client = Client()
    for name, reason, seconds, detail in programs:
        client.count_uncached(reason)
        client.note_uncached(name, reason, int(seconds * 1e9), detail)


def noting(host, *programs):
    return our_lines(Binding(host).run(note, programs, env=SLOW).stderr)


def test_only_slow_ones_are_printed_and_each_cause_is_explained_once(host, daemon):
    step, quick = ("step", "jax.pgle", 12.3, ""), ("add", "jax.pgle", 0.02, "")
    assert noting(host, quick, step, step, ("eval", "jax.pgle", 4, "")) == [
        "oncecache: step is not cached (jax.pgle), and took 12.3 s to compile. Profile-guided "
        "latency estimation is on. Turn off jax_enable_pgle, and pass no fdo_profile.",
        "oncecache: eval is not cached (jax.pgle), and took 4.0 s to compile.",
    ]


@pytest.mark.parametrize("in_job", [True, False])
def test_a_cause_that_a_quick_compile_has_printed_is_not_repeated(host, daemon, in_job):
    def quick_then_slow():
        from oncecache import Client, _messages

        _messages.say_once("jax.pgle", "a profile is taken")
        Client().note_uncached("step", "jax.pgle", 5 * 10**9, "a profile is taken")

    command = Binding(host).command(quick_then_slow)
    command = under_run(host, *command, flags=["--quiet"]) if in_job else command
    assert our_lines(host.run(*command, env=SLOW).stderr) == [
        "oncecache: a profile is taken",
        "oncecache: step is not cached (jax.pgle), and took 5.0 s to compile. The cause is printed "
        "above. Turn off jax_enable_pgle, and pass no fdo_profile.",
    ]


def test_a_second_cause_for_one_program_is_printed_too(host, daemon):
    first, second = (("step", "mine.odd", 2, detail) for detail in ("a is odd", "b is odd."))
    assert noting(host, first, second, first) == [
        f"oncecache: step is not cached (mine.odd), and took 2.0 s to compile. Details: {x} is odd."
        for x in "ab"
    ]


def test_a_program_is_named_once_after_more_messages_than_are_remembered(host, daemon):
    def crowded():
        from oncecache import Client, _messages

        for number in range(2000):
            _messages.is_first_in_job(f"message {number}")
        for _ in range(3):
            Client().note_uncached("step", "jax.pgle", 5 * 10**9, "")

    assert len(our_lines(Binding(host).run(crowded, env=SLOW).stderr)) == 1


def test_stats_and_explain_show_them_after_a_restart_too(host, daemon):
    step = ("st\x1bep", "cc.unknown_flag", 12, "-flto is not known")
    noting(host, ("add", "mine.odd", 0.5, ""), step, step)
    daemon.restart()

    stats = daemon.json("stats")
    assert stats["uncached_ns"] == 24.5e9
    first, second = stats["uncached_programs"]
    assert first.items() >= {"name": "st?ep", "count": 2, "total_ns": 24e9}.items()
    assert (second["name"], second["detail"], second["way_out"]) == ("add", None, None)
    assert re.search(r"cc.unknown_flag +2 +24.0 s +st\?ep\n", daemon.cli("stats").stdout)

    assert re.fullmatch(
        r"st\?ep, .* ago: compiled by pid \d+ in 12.0 s; 2 times in 24.0 s so far\n"
        r"  Not cached \(cc.unknown_flag\). Details: -flto is not known.\n"
        r"  Remove it, or report it.\n",
        daemon.cli("explain", "st*").stdout,
    )
    assert daemon.json("explain", "--uncached") == [second, first]
    # Each item of this list has a key, as in earlier versions.
    assert daemon.json("explain") == []


def test_the_costliest_are_kept(host, daemon):
    noting(host, *((f"program{n}", "jax.pgle", n / 1000, "") for n in range(100)))
    kept = [program["name"] for program in daemon.json("stats")["uncached_programs"]]
    assert kept == [f"program{n}" for n in range(99, 67, -1)]


def test_slow_one_is_printed_without_a_daemon(host):
    def alone():
        from oncecache import Client

        print(Client().note_uncached("step", "jax.pgle", 5 * 10**9))

    done = Binding(host).run(alone, env=SLOW)
    assert (done.stdout, done.stderr.count("step is not cached")) == ("True\n", 1)


def test_every_reason_in_the_manual_has_a_way_out(host, daemon):
    pages = ["jax", "jax-distributed", "torch", "triton", "cute", "tensorflow", "cc", "nvrtc"]
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in pages)
    cells = re.findall(r"^\| (`[a-z]+\.[^|]*) \|", text, re.M)
    names = re.findall(
        r"`((?:jax|inductor|autograd|triton|cute|tensorflow|cc|nvrtc)\.\w+)`", "".join(cells)
    )
    # These are fields of keys.
    reasons = set(names) - {"triton.source", "triton.rest"}
    assert len(reasons) > 100
    lines = noting(host, *(("p", reason, 1, "detail") for reason in sorted(reasons)))
    assert lines
    assert [line for line in lines if line.endswith(" detail.")] == []


@needs("gcc")
@pytest.mark.parametrize("under", ["run", "nothing"])
def test_compile_that_the_wrapper_does_not_cache(host, daemon, under):
    host.write("k.c", "int f(void) { return 1; }")
    command = [host.build.cli, "cc", shutil.which("gcc"), "-flto", "-c", "k.c"]
    if under == "run":
        command = under_run(host, "sh", "-c", '"$@"; "$@"', "sh", *command, flags=["--trace=t"])
    lines = our_lines(host.run(*command, env={"ONCECACHE_SLOW_COMPILE": "0"}).stderr)

    [program] = daemon.json("stats")["uncached_programs"]
    assert (program["name"], program["reason"]) == ("k.c", "cc.unknown_flag")
    assert "-flto" in program["detail"]
    if under == "nothing":
        assert lines == []
        return
    named, closing = lines
    assert named.startswith("oncecache: k.c is not cached (cc.unknown_flag), and took ")
    assert ", 2 not cached (cc.unknown_flag: k.c took " in closing
    events = json.loads((host.folder / "t").read_text())["traceEvents"]
    assert [e["name"] for e in events if e.get("cat") == "not cached"] == ["not cached k.c"] * 2
