"""A worker keeps its adapter where that is safe, and is named where it does not."""

import importlib.util
import json
import os
import re
import signal
import sys
import sysconfig
import venv

import pytest

from python_children import under_run
from torch_children import needing

PYTHON = sys.executable
STEP = "import jax; print(jax.jit(lambda x: x * 2)(4.0))"
# It stays until it is told to go, for what only a look at /proc can find.
HELD = "import jax; input()"


@pytest.fixture(autouse=True)
def _daemon(daemon):
    pass


def run(host, *command, flags=("--quiet",), **options):
    return host.run(*under_run(host, *command, flags=flags), **options)


def shell(script):
    """In which $0 is Python and $1 is STEP."""
    return "sh", "-c", script, PYTHON, STEP


def processes(done):
    return [each for each in json.loads(done.stdout) if each["check"] == "process"]


@pytest.fixture
def wheel_python(host):
    """A Python with the tests' packages, and with ours as the wheel lays them out."""
    venv.create(host.folder / "venv", symlinks=True)
    [site] = host.folder.glob("venv/lib/*/site-packages")
    (site / "tests.pth").write_text(sysconfig.get_path("purelib"))
    for package in "oncecache", "oncecache_hooks", "jax_plugins":
        (site / package).symlink_to(host.build.python_path / package)
    return host.folder / "venv/bin/python"


# ---- Keeping it ----


@pytest.mark.parametrize("own", ["src", "src::lib", "", None])
def test_a_replaced_path_gets_our_folders_back_around_it(host, own):
    change = ["-u", "PYTHONPATH"] if own is None else [f"PYTHONPATH={own}"]
    script = "import os; print(os.environ['PYTHONPATH'])"
    ours = host.build.python_path
    expected = ":".join(filter(None, [f"{ours}/oncecache_hooks/startup", own, str(ours)]))
    assert run(host, "env", *change, PYTHON, "-c", script).stdout == f"{expected}\n"


def test_the_users_modules_and_sitecustomize_still_win(host):
    (host.folder / "src").mkdir()
    host.write("src/sitecustomize.py", "print('customized')")
    host.write("src/oncecache_hooks.py", "print('own')")
    done = run(host, "env", "PYTHONPATH=src", PYTHON, "-c", "import oncecache_hooks")
    assert (done.stdout, done.stderr) == ("customized\nown\n", "")


@pytest.mark.parametrize("switch", ["ONCECACHE_INTERCEPT=no", "ONCECACHE_DISABLE=1", None])
def test_other_programs_and_those_with_a_switch_keep_their_path(host, switch):
    script = "import os; print(os.environ['PYTHONPATH'])"
    command = [switch, PYTHON, "-c", script] if switch else ["printenv", "PYTHONPATH"]
    assert run(host, "env", "PYTHONPATH=src", *command).stdout == "src\n"


@pytest.mark.parametrize("flag", ["-I", "-E", "-S"])
def test_a_python_that_imports_no_framework_is_as_it_was_and_is_not_reported(host, flag):
    script = "import sys, _json, _ctypes; print([name for name in sys.modules if 'once' in name])"
    done = run(host, PYTHON, flag, "-c", script)
    assert (done.stdout, done.stderr) == ("[]\n", "")


RESET = "import sys; sys.path[:] = [each for each in sys.path if 'oncecache/python' not in each]"


@pytest.mark.jax
def test_jax_hits_however_the_path_was_lost(host, daemon):
    (host.folder / "src/jax_plugins").mkdir(parents=True)
    run(host, PYTHON, "-c", STEP)
    for command in (
        shell('PYTHONPATH=src "$0" -c "$1"'),
        (PYTHON, "-c", f"{RESET}; {STEP}"),
        # With another plugin, as CUDA's is, JAX no longer sees ours in the namespace package.
        ("env", "PYTHONPATH=src", PYTHON, "-c", f"import jax; {RESET}; {STEP}"),
    ):
        done = run(host, *command, flags=["--quiet", "--require-hits"])
        assert (done.stdout, done.stderr) == ("8.0\n", "")
    daemon.expect(leases=1, hits=3)


@pytest.mark.jax
def test_a_python_that_has_the_wheel_loses_nothing(host, daemon, wheel_python):
    run(host, PYTHON, "-c", STEP)
    both = '"$0" -I -c "import jax"; "$0" -I -c "$1"'
    done = run(host, "sh", "-c", both, wheel_python, STEP, flags=["--quiet", "--require-hits"])
    assert (done.stdout, done.stderr) == ("8.0\n", "")
    daemon.expect(leases=1, hits=1)


@pytest.mark.jax
def test_install_after_the_import_makes_up_for_a_loss(host, daemon):
    script = f"import jax, sys; sys.path.append({str(host.build.python_path)!r}); import oncecache"
    assert run(host, PYTHON, "-I", "-c", f"{script}; oncecache.install(); {STEP}").stderr == ""
    daemon.expect(leases=1)


# ---- Naming it ----


@pytest.mark.jax
@pytest.mark.parametrize(
    ("flag", "check"), [("-I", "--require-hits"), ("-E", "--require-hits=cacheable")]
)
def test_lost_workers_get_one_line_and_fail_require_hits(host, flag, check):
    run(host, PYTHON, "-c", STEP)
    script = f'"$0" -c "$1"; "$0" {flag} -c "$1" & echo $! >pid; wait; "$0" {flag} -c "$1"'
    done = run(host, *shell(script), flags=["--quiet", check], status=1)
    pid = (host.folder / "pid").read_text().strip()
    who = f"pid {pid} ({os.path.basename(PYTHON)} {flag} -c {STEP})"
    cause, verdict = done.stderr.splitlines()
    # The cause is printed while the job runs, so on a slow machine before the second loss.
    cause = cause.replace(" and 1 more", "")
    assert cause.startswith(f"oncecache: no cache for jax in {who}: Python was started with {flag}")
    assert f"Leave out {flag}" in cause
    assert verdict.startswith(f"oncecache: --require-hits: {who} and 1 more ran without the cache")
    assert done.stdout == "8.0\n" * 3


@pytest.mark.jax
def test_a_worker_that_is_killed_is_named_safely_and_once_by_nested_runs(host):
    worker = [PYTHON, "-I", "-c", "import jax, os; os.kill(os.getpid(), 9)", "\x1b[2J\t\n"]
    done = run(host, *under_run(host, *worker, flags=["--quiet"]), status=-signal.SIGKILL)
    [line] = done.stderr.splitlines()
    assert "no cache for jax" in line and line.isprintable()


@pytest.mark.parametrize(
    "framework", [pytest.param(f, marks=needing(f)) for f in ("torch", "triton")]
)
def test_torch_and_triton(host, framework):
    script = f"import {framework}"
    assert f"no cache for {framework} in" in run(host, PYTHON, "-I", "-c", script).stderr
    command = ["env", "PYTHONPATH=src", PYTHON, "-c", f"{RESET}; {script}"]
    [found] = processes(host.cli("doctor", "--json", "--", *command))
    assert found["frameworks"] == [framework] and found["reached_daemon"]


@pytest.mark.parametrize(
    ("framework", "variable"),
    [
        pytest.param("torch", "TORCH_DEVICE_BACKEND_AUTOLOAD=0", marks=needing("torch")),
        pytest.param("triton", "TRITON_BACKENDS_IN_TREE=1", marks=needing("triton")),
    ],
)
def test_a_framework_that_loads_no_plugins(host, framework, variable):
    done = run(host, "env", variable, PYTHON, "-c", f"import {framework}")
    assert variable.partition("=")[0] in done.stderr


@pytest.mark.parametrize(
    "module",
    [
        pytest.param("tensorflow", marks=pytest.mark.tensorflow),
        pytest.param("cutlass.cute", marks=pytest.mark.kernel_libraries),
    ],
)
def test_a_framework_that_needs_our_sitecustomize(host, module):
    if not importlib.util.find_spec(module.partition(".")[0]):
        pytest.skip(f"needs {module}")
    host.write("sitecustomize.py", "")
    done = run(host, *shell(f'PYTHONPATH=.:$PYTHONPATH "$0" -c "import {module}"'))
    assert "another sitecustomize ran" in done.stderr
    assert "oncecache" not in run(host, *shell(f'PYTHONPATH=. "$0" -c "import {module}"')).stderr


@pytest.mark.jax
@pytest.mark.parametrize(
    ("breakage", "line"),
    [
        ("export ONCECACHE_LIBRARY=missing.so", "jax runs without the cache"),
        ("echo 'raise OSError(7)' >oncecache.py", "this Python runs without the cache: 7"),
    ],
)
def test_an_adapter_that_fails_says_so_once_and_fails_require_hits(host, breakage, line):
    run(host, PYTHON, "-c", STEP)
    script = f'"$0" -c "$1"; {breakage}; "$0" -c "$1" & "$0" -c "$1"; wait'
    done = run(host, *shell(script), flags=["--quiet", "--require-hits=cacheable"], status=1)
    cause, verdict = done.stderr.splitlines()
    assert line in cause and "and 1 more ran without the cache" in verdict


@pytest.mark.jax
@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "launcher", "cause"),
    [
        ([], [PYTHON, "-I"], "started with -I"),
        ([], ["env", "-i", PYTHON], "cleared the environment"),
        (["--no-intercept"], ["env", "PYTHONPATH=src", PYTHON], "PYTHONPATH was replaced"),
        (["--no-intercept"], [PYTHON, "-W", "ignore::ImportWarning", "-uE"], "started with -E"),
    ],
)
def test_a_loss_is_named_while_the_job_runs(host, flags, launcher, cause):
    job = host.spawn(*under_run(host, *launcher, "-c", HELD, flags=["--require-hits", *flags]))
    assert cause in job.read_line(job.stderr)
    job.send("go")
    assert "ran without the cache" in job.finish(1).stderr


# ---- doctor -- COMMAND ----


@pytest.mark.jax
def test_doctor_reports_on_each_process(host):
    script = """echo output; "$0" -c pass; "$0" -c "$1"; "$0" -I -c "$1"
        ONCECACHE_SOCKET=nowhere "$0" -c "$1"; "$0" -c "import jax" """
    done = host.cli("doctor", "--json", "--", *shell(script), status=1)
    found = processes(done)
    fields = ("state", "adapter_active", "reached_daemon", "cause")
    assert [tuple(map(each.get, fields)) for each in found] == [
        ("ok", True, True, None),
        ("problem", False, False, "isolated"),
        ("problem", True, False, "no_daemon"),
        ("skipped", False, False, None),
    ]
    assert [bool(each["advice"]) for each in found] == [False, True, True, False]
    assert found[1]["command"] == f"{PYTHON} -I -c {STEP}" and found[1]["frameworks"] == ["jax"]
    assert "output" in done.stderr


@pytest.mark.jax
def test_doctor_speaks_while_the_job_runs_and_ends_with_ctrl_c(host):
    doctor = host.spawn(host.build.cli, "doctor", "--", PYTHON, "-c", f"{STEP}; input()")
    while " process " not in (line := doctor.read_line()):
        pass
    assert re.fullmatch(
        r"ok +process +pid .* has its adapter for jax, and reached the daemon", line
    )
    os.killpg(doctor.pid, signal.SIGINT)
    assert "was interrupted" in doctor.finish().stdout


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("true", "no process was seen to load JAX"),
        ("false", "false exited with status 1 before any process was seen to load JAX"),
        ("no-such", "cannot run no-such: No such file or directory"),
        ("/dev/null", "cannot run /dev/null: Permission denied"),
    ],
)
def test_doctor_fails_if_no_framework_was_loaded(host, command, said):
    done = host.cli("doctor", "--", command, status=1)
    [line] = (line for line in done.stdout.splitlines() if line[8:].startswith("command"))
    assert line.startswith(f"problem command   {said}")
    assert ("another host" in done.stdout) == (command == "true")
    assert "cannot run" not in done.stderr


def test_a_log_that_is_not_ours_is_not_written(host):
    """As on another host, where the same path leads to another file."""
    file = host.write("file", "")
    (host.folder / "link").symlink_to(file)
    script = "from oncecache_hooks import worker_log; worker_log.write('active', 'jax')"
    run(host, "env", "ONCECACHE_WORKER_LOG=link:oncecache-workers-1-0", PYTHON, "-c", script)
    assert file.read_text() == ""
