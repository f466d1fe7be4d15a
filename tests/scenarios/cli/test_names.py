"""`ls` shows programs, and `show`, `dump` and `get` take their names."""

import pytest

from entries import compile_once, names
from harness import let_time_pass
from terminals import screen_of


def rows(result):
    return [line.split()[-1] for line in result.stdout.splitlines()[1:]]


def test_only_the_table_leaves_out_auxiliary_entries(daemon):
    compile_once(daemon, "step")
    note = compile_once(daemon, ".autotune", bytes(2048))
    compile_once(daemon, "graph", b"This graph depends on the host.\n")
    for order in ([], ["--sort=size"], ["--sort=size", "--limit=1"]):
        listed = daemon.cli("ls", *order)
        assert rows(listed) == ["step"]
        assert listed.stderr == (
            "oncecache: 2 auxiliary entries (2.0 KiB) left out; --all lists them\n"
        )
    everything = daemon.cli("ls", "--all", "--sort=name")
    assert (rows(everything), everything.stderr) == ([".autotune", "(marker)", "step"], "")
    assert rows(daemon.cli("ls", note)) == rows(daemon.cli("ls", "--name=.a*")) == [".autotune"]
    assert daemon.cli("ls", "--bare-names").stdout == "step\n"
    assert len(names(daemon)) == len(daemon.cli("ls", "-q").stdout.split()) == 3
    assert note in daemon.cli("rm", "--dry-run", "--name=*").stdout


def test_compiler_checks_are_listed_on_request(daemon):
    compile_once(daemon, "step")
    compile_once(daemon, "compiler check for AVX2")
    assert rows(daemon.cli("ls")) == ["step"]
    assert rows(daemon.cli("ls", "--all", "--sort=name")) == ["AVX2", "step"]
    assert rows(daemon.cli("ls", "--name=compiler check*")) == ["AVX2"]
    assert "AVX2" in daemon.cli("show", "compiler check for AVX2").stdout
    assert len(names(daemon)) == 2
    daemon.expect(publishes=2)


@pytest.mark.parametrize(
    ("width", "column", "shown"),
    [
        (80, 44, "GPT2LMHeadModel.tr…nné.forward-line7"),
        (120, 60, "GPT2LMHeadModel.transformer.h.0.attentionné.forward-line7"),
    ],
)
def test_each_entry_is_one_row_on_a_screen(host, daemon, width, column, shown):
    long = "GPT2LMHeadModel.transformer.h.0.attentionné.forward-line7"
    fitting = "cpp_fused_native_dropout_softmax_0"
    for name in long, fitting:
        compile_once(daemon, name)
    with screen_of(host, host.build.cli, "ls", "--sort=name", width=width) as screen:
        screen.wait_for("ended with 0")
        lines = screen.text().splitlines()
    assert [line[column:] for line in lines[:3]] == ["NAME", shown, fitting]
    assert long in daemon.cli("ls").stdout


def test_no_match_has_attachments(daemon):
    for unit in "ab":
        compile_once(daemon, "step", unit=unit)
    assert daemon.cli("dump", "step", "out", status=1).stderr == (
        "oncecache: 2 entries match, and none has attachments; "
        "as for the newest, it was compiled without dumps or `run --keep-ir`\n"
    )


def test_several_matches(host, daemon):
    older = compile_once(daemon, "step", b"1", irs={"ir": b"one"}, unit="a")
    assert daemon.cli("get", "step", "-o-").stdout == "1"
    compile_once(daemon, "step bare", unit="b")
    compile_once(daemon, ".manifest step", irs={"ir": b"note"})
    assert "only one has attachments" in daemon.cli("dump", "*step*", "one").stderr
    assert (host.folder / "one/ir").read_text() == "one"

    let_time_pass(0.002)  # Entries are dated in milliseconds.
    newer = compile_once(daemon, "step", b"2", irs={"ir": b"two"}, unit="c")
    shown = daemon.cli("show", "step")
    assert newer in shown.stdout
    assert "the newest of 2 matches" in shown.stderr
    assert "2 entries match" in daemon.cli("get", "step", "-o", "out", status=2).stderr
    assert not (host.folder / "out").exists()
    assert "its own subfolder" in daemon.cli("dump", "st*", "all").stderr
    assert {path.parent.name: path.read_text() for path in host.folder.glob("all/*/ir")} == {
        f"step-{older[:12]}": "one",
        f"step-{newer[:12]}": "two",
    }
    assert daemon.cli("get", ".manifest*", "--part=ir", "-o-").stdout == "note"
    assert "without dumps or" in daemon.cli("dump", "step bare", "none", status=1).stderr


def test_names_that_look_like_keys_or_patterns(host, daemon):
    odd = ["add", "face", "f[0]", "f0", "long " * 15 + "name", "a/../../up"]
    for name in odd:
        compile_once(daemon, name, name.encode(), irs={"ir": b""})
    compile_once(daemon, "")
    for name in odd:
        assert daemon.cli("get", name, "-o-").stdout == name
    assert "is empty" in daemon.cli("get", "", "-o-", status=2).stderr
    daemon.cli("dump", "*", "out/in")
    assert len(list(host.folder.glob("out/in/*/ir"))) == len(odd)

    daemon.cli("put", "face" + "0" * 60, host.write("in", "by key"))
    got = daemon.cli("get", "face", "-o-")
    assert got.stdout == "by key"
    assert "write '[f]ace'" in got.stderr
    assert daemon.cli("get", "[f]ace", "-o-").stdout == "face"


def test_dump_says_that_an_archive_had_no_attachments(daemon):
    key = compile_once(daemon, "step", irs={"ir": b"text"}, keep_ir="1")
    daemon.cli("export", "--no-attachments", "archive")
    daemon.cli("rm", key)
    daemon.cli("import", "archive")
    assert "not in its archive" in daemon.cli("dump", "step", "out", status=1).stderr
