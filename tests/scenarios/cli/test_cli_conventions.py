"""What every command does alike: help, man pages, completion, colour, progress and pipes."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest

from disks import KIB
from entries import compile_once
from harness import ROOT, let_time_pass
from terminals import AtTerminal, screen_of
from tools import needs
from wire import content_of


@pytest.fixture(scope="module")
def helps(build):
    """Each command's --help."""

    def help_of(*command):
        return subprocess.check_output([build.cli, *command, "--help"], text=True)

    commands = re.findall(r"^  (\w+)  ", help_of(), re.M)
    assert len(commands) > 25
    return {command: help_of(command) for command in commands}


def options_of(help_text):
    return re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", help_text, re.M)


def test_help_fits_and_has_examples_that_use_real_options(host, helps):
    for command, text in helps.items():
        assert text.startswith(f"Usage: oncecache {command} ")
        body, examples = re.split(r"\nExamples?:\n", text)
        assert max(map(len, body.splitlines()[1:])) <= 80, command
        examples = re.sub(r"\$\(.*?\)", "", examples)
        used = re.findall(rf"oncecache {command}\b((?: (?!--? )[^|\s]+)*)", examples)
        assert used, command
        if command != "cc":
            assert set(re.findall(r" (--[\w-]+)", " ".join(used))) <= set(options_of(text))
    assert host.cli("help", "ls").stdout == helps["ls"]
    assert re.fullmatch(r"oncecache \d+\.\d+\.\d+\n", host.cli("--version").stdout)


def test_manual_lists_every_command(helps):
    text = (ROOT / "docs" / "cli.md").read_text()
    assert [command for command in helps if not re.search(rf"`{command}[ `]", text)] == []


@needs("mandoc")
def test_man_pages_are_sound_and_have_every_option(host, helps):
    pages = host.build.folder / "share" / "man"

    def rendered(page):
        host.run("mandoc", "-Tlint", "-Wwarning", pages / page)
        return re.sub(".\b", "", host.run("mandoc", "-Tascii", pages / page).stdout)

    overview = rendered("man1/oncecache.1")
    for command, text in helps.items():
        page = rendered(f"man1/oncecache-{command}.1")
        assert f"oncecache-{command}(1)" in overview
        assert all(line.strip() in page for line in options_of(text) + text.splitlines()[-1:])
    both = rendered("man8/oncecached.8") + rendered("man5/oncecached.conf.5")
    terms = re.findall(r"^  (\S+)", host.run(host.build.daemon, "--help").stdout, re.M)
    assert len(terms) > 25
    assert [term for term in terms if term not in both] == []


def test_bash_offers_every_option(host, helps):
    script = f"source <({host.build.cli} completion bash)\n"
    for command in helps:
        script += f"COMP_WORDS=(oncecache {command} --) COMP_CWORD=2\n"
        script += "_oncecache; echo ${COMPREPLY[*]}\n"
    offered = host.run("bash", "-c", script).stdout.splitlines()
    assert [line.split() for line in offered] == [options_of(text) for text in helps.values()]


@pytest.mark.parametrize("shell", ["bash", pytest.param("zsh", marks=needs("zsh"))])
def test_completion_in_a_real_shell(host, daemon, shell):
    key, leased = compile_once(daemon, "step"), daemon.holder().key
    host.write("warm.tar.zst", "")
    for number, name in enumerate(["Net.forward backward", "x $(touch expanded)"]):
        host.cli("put", f"{key[0] == '0':d}{number}" * 32, "warm.tar.zst", "--name", name)
    host.env["PATH"] = f"{host.build.cli.parent}:{os.environ['PATH']}"
    start = {"bash": ["--norc"], "zsh": ["-f"]}[shell]
    setup = "autoload compinit; compinit -uD; " if shell == "zsh" else ""
    with screen_of(host, shell, *start, width=120) as screen:
        screen.keys(f"{setup}source <(oncecache completion {shell}); echo ready$?", "Enter")
        screen.wait_for("ready0")
        for typed, completed in {
            "expl": "explain",
            "ls --sort si": "ls --sort size",
            "ls --sort=hi": "ls --sort=hits",
            "rm --dry": "rm --dry-run",
            f"show --json {key[:2]}": f"show --json {key[:12]}",
            "dump Net": "dump Net.forward\\ backward",
            "get Net.forward\\ b": "get Net.forward\\ backward",
            "show 'Net.forward b": "show 'Net.forward backward'",
            "explain x": "explain x\\ \\$\\(touch\\ expanded\\)",
            f"leases --revoke {leased[:2]}": f"leases --revoke {leased[:12]}",
            "import wa": "import warm.tar.zst",
            f"export out {key[:2]}": f"export out {key[:12]}",
            "run --export wa": "run --export warm.tar.zst",
            "run -q -- sha256s": "run -q -- sha256sum",
            "completion z": "completion zsh",
        }.items():
            screen.keys("C-u", f"oncecache {typed}", "Tab")
            screen.wait_for(f"oncecache {completed}")
    assert not (host.folder / "expanded").exists()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("stast", "stats"),
        ("expalin", "explain"),
        ("Doctor", "doctor"),
        ("list", "ls"),
        ("prune", "gc"),
    ],
)
def test_mistyped_command_gets_a_suggestion(host, typed, meant):
    assert f"did you mean `oncecache {meant}`?" in host.cli(typed, status=2).stderr


def test_mistyped_option_gets_a_suggestion_and_nonsense_none(host):
    assert "did you mean --dry-run?" in host.cli("rm", "--dryrun", status=2).stderr
    assert "takes no value" in host.cli("ls", "--json=yes", status=2).stderr
    assert "did you mean" not in host.cli("frobnicate", status=2).stderr


def test_json_wherever_it_is_offered(host, helps):
    daemon = host.start_daemon("admin.socket=admin")
    key = compile_once(daemon, 'λ "q"')
    operands = {
        **dict.fromkeys(["show", "pin", "unpin"], key),
        **dict.fromkeys(["export", "import"], "archive"),
        "rm": f"-n {key}",
        "clear": "-n",
        "key": "--unit daemon.log --compiler c --target t",
        "units": str(ROOT / "tests/fuzz/corpus/units/cuda.o"),
    }
    silent = {"run", "cc", "exec", "top", "dump", "put", "get", "completion", "manual"}
    assert {
        command for command, text in helps.items() if "--json" not in options_of(text)
    } == silent
    for command in (command for command in helps if command not in silent):
        arguments = shlex.split(operands.get(command, ""))
        result = host.cli(command, "--json", *arguments, env={"PATH": "/nowhere"})
        assert isinstance(json.loads(result.stdout), list | dict)


def test_colour_and_short_keys_only_at_a_terminal(host, daemon):
    key = compile_once(daemon, "step")
    shown = AtTerminal(host, host.build.cli, "ls").finish()
    assert "\x1b[1mKEY" in shown
    assert f"{key[:12]} " in shown
    for env in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        assert "\x1b" not in AtTerminal(host, host.build.cli, "stats", env=env).finish()
    assert "\x1b" not in host.cli("stats").stdout
    assert key in host.cli("ls").stdout


def test_progress_shows_on_long_work_at_a_terminal_only(host, daemon):
    # Far more than the pipe and the compressor can buffer.
    for number in range(12):
        compile_once(daemon, f"p{number}", content_of(number, 256 * KIB))
    os.mkfifo(host.folder / "slow")

    def read_slowly():
        """Blocks the export for longer than the 300 ms after which progress shows."""
        with (host.folder / "slow").open("rb") as pipe:
            pipe.read(512 * KIB)
            let_time_pass(0.4)
            pipe.read()

    terminal = AtTerminal(host, host.build.cli, "export", "slow")
    read_slowly()
    assert re.search(r"exporting \[.*\r\x1b\[Kexported 12 entries", terminal.finish(), re.S)

    piped = host.spawn(host.build.cli, "export", "slow")
    read_slowly()
    assert piped.finish().stderr == ""


@pytest.mark.parametrize("inherited", [signal.SIG_DFL, signal.SIG_IGN])
def test_quiet_on_a_closed_pipe(host, daemon, inherited):
    compile_once(daemon, "step")
    reading, writing = os.pipe()
    os.close(reading)
    for command in (["ls"], ["ls", "--help"], ["stats", "--json"], ["export", "-"]):
        result = host.cli(
            *command,
            stdout=writing,
            status=-signal.SIGPIPE,
            preexec_fn=lambda: signal.signal(signal.SIGPIPE, inherited),
        )
        assert result.stderr == ""
    os.close(writing)
