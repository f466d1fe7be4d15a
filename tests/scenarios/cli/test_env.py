"""`oncecache env` turns the cache on without `run`, and ONCECACHE_DISABLE turns it off."""

import json
import sys

import pytest

from harness import Build
from python_children import under_env, under_run
from tools import needs

PYTHON = sys.executable
STEP = "import jax; print(jax.jit(lambda x: x * 2)(4.0))"
OFF = {"ONCECACHE_DISABLE": "1"}
OFF_WORDS = ["", "0", "false", "No", "OFF"]
CC = "gcc -c a.c -o a.o"


def variables(done):
    return dict(each.split("=", 1) for each in done.stdout.split("\0") if each)


def ninja_project(host):
    host.write("a.c", "int a;")
    host.write("build.ninja", "")


@pytest.mark.parametrize("shell", ["sh", "bash", pytest.param("zsh", marks=needs("zsh"))])
@pytest.mark.parametrize("own", [{}, {"PYTHONPATH": "my code", "LD_PRELOAD": "libm.so.6"}])
def test_a_shell_gets_what_run_gives_however_often_it_reads_it(
    host, daemon, plain_build, shell, own
):
    by_run = variables(host.run(plain_build.cli, "run", "--", "env", "-0", env=own))
    for times in 1, 2:
        command = under_env(plain_build, "env", "-0", shell=shell, times=times)
        found = variables(host.run(*command, env=own))
        for name in "PYTHONPATH", "LD_PRELOAD", "ONCECACHE_PROGRAM", "ONCECACHE_PYTHON_FOLDER":
            assert found[name] == by_run[name]


def test_a_folder_with_any_name_is_quoted(host, plain_build):
    build = Build(host.folder / "a b'$x`y`!*")
    host.run("cmake", "--install", plain_build.folder, "--prefix", build.folder)
    done = host.run(*under_env(build, "env", "-0", times=2))
    path = f"{build.python_path}/oncecache_hooks/startup:{build.python_path}"
    assert variables(done)["PYTHONPATH"] == path and "LD_PRELOAD" not in variables(done)
    assert "nvcc and NVRTC will run without the cache" in done.stderr
    assert f"PYTHONPATH={path}\n" in host.run(build.cli, "env", "--format=env-file").stdout
    program = str(build.cli).replace("$", "\\$")
    docker = host.run(build.cli, "env", "--format=dockerfile").stdout
    assert f'ENV ONCECACHE_PROGRAM="{program}"\n' in docker


def test_the_formats_agree(host):
    def read(script, syntax):
        text = host.cli("env", "--format", syntax).stdout
        return variables(host.run("sh", "-c", f"{script(text)}\nexec env -0"))

    by_shell = read(str, "sh")
    # Docker documents these quotes and ${NAME:+WORD} as the shell's.
    assert read(lambda text: text.replace("ENV ", "export "), "dockerfile") == by_shell
    lines = host.cli("env", "--format", "env-file").stdout.splitlines()
    assert len(lines) >= 6 and all(by_shell[n] == v for n, v in (x.split("=", 1) for x in lines))
    assert "LD_PRELOAD" not in host.cli("env", "--no-intercept").stdout
    assert "is not one of" in host.cli("env", "--format=fish", status=2).stderr


@needs("gcc")
def test_a_compiler_is_intercepted_unless_the_cache_is_off(host, daemon):
    ninja_project(host)
    for env in {}, {}, OFF, {"ONCECACHE_INTERCEPT": "false"}:
        assert host.run(*under_env(host.build, *CC.split()), env=env).stderr == ""
    daemon.expect(leases=1, hits=1, fallbacks=0, uncached={})


def test_a_named_socket_starts_no_daemon(host):
    worker = host.spawn(*under_env(host.build, host.build.program("worker")))
    worker.ask("key unit")
    assert worker.ask("fetch").startswith("pass")
    assert not (host.folder / "cache").exists()


# ---- Switches ----

ADAPTERS = "import sys, oncecache_hooks; oncecache_hooks.enter(); print('oncecache' in sys.modules)"


@pytest.mark.parametrize("word", [*OFF_WORDS, "1", "true", "Yes", "on", "00", "nope"])
def test_c_and_python_read_the_same_words(host, daemon, word):
    is_on = word not in OFF_WORDS
    path = {"PYTHONPATH": host.build.python_path}
    done = host.run(PYTHON, "-c", ADAPTERS, env=path | {"ONCECACHE_INSTALLED": word})
    assert done.stdout == f"{is_on}\n"
    done = host.run(
        *under_run(host, PYTHON, "-c", ADAPTERS), env=path | {"ONCECACHE_DISABLE": word}
    )
    assert done.stdout == f"{not is_on}\n" and ("DISABLE is set" in done.stderr) == is_on
    done = host.run(*under_run(host, "env", "-0"), env={"ONCECACHE_INTERCEPT": word})
    # This one is on by default, and empty is as if unset.
    assert ("LD_PRELOAD" in variables(done)) == (is_on or not word)


def test_recompile_is_off_as_a_variable_but_takes_any_token(host, daemon):
    def lines(*flags, env=None):
        command = ["exec", "--key", "a" * 64, "-o", "out", "--", "sh", "-c", "echo ran; echo >out"]
        return host.cli("run", *flags, "--", host.build.cli, *command, env=env).stdout

    assert lines() == "ran\n"
    assert lines(env={"ONCECACHE_RECOMPILE": "0"}) == ""
    assert [lines("--recompile=0"), lines("--recompile=0")] == ["ran\n", ""]


def test_under_the_off_switch_run_only_runs_the_command(host):
    env = OFF | {"ONCECACHE_SOCKET": None}
    done = host.cli("run", "--quiet", "--", "env", "-0", env=env)
    assert variables(done) == variables(host.run("env", "-0", env=env)) and not done.stderr
    assert not (host.folder / "cache").exists()


@pytest.mark.parametrize(
    ("flag", "status"),
    [("--require-hits", 1), ("--verify", 1), ("--trace=t", 4), ("--export=t", 4)],
)
def test_what_needs_the_cache_fails_after_the_command_has_run(host, flag, status):
    done = host.cli("run", flag, "--", "echo", "ran", env=OFF, status=status)
    assert done.stdout == "ran\n" and "ONCECACHE_DISABLE has turned it off" in done.stderr
    host.cli("run", flag, "--", "sh", "-c", "exit 7", env=OFF, status=7)


@needs("gcc")
def test_cc_exec_and_the_library_leave_the_daemon_alone(host, daemon):
    ninja_project(host)
    assert host.cli("cc", *CC.split(), env=OFF).stderr == ""
    done = host.cli("exec", "--key", "a" * 64, "-o", "out", "--", "cp", "a.o", "out", env=OFF)
    assert done.stderr == "" and (host.folder / "out").exists()
    assert host.worker(env=OFF).ask("fetch").startswith("pass")
    daemon.expect(misses=0, entries=0, fallbacks=0)
    host.cli("stats", env=OFF)


@pytest.mark.jax
def test_the_off_switch_inside_a_job_beats_install(host, daemon):
    script = f"import oncecache; oncecache.install(); {STEP}"
    job = under_run(host, "env", "ONCECACHE_DISABLE=1", PYTHON, "-c", script, flags=["--quiet"])
    done = host.run(*job)
    assert (done.stdout, done.stderr) == ("8.0\n", "")
    daemon.expect(misses=0, fallbacks=0)


def test_doctor_says_that_it_is_set(host, daemon):
    report = json.loads(
        host.cli("doctor", "--json", "--", "touch", "ran", env=OFF, status=1).stdout
    )
    [problem] = [each["text"] for each in report if each["state"] == "problem"]
    assert "ONCECACHE_DISABLE is set" in problem and not (host.folder / "ran").exists()
