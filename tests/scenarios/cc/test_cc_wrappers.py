"""`oncecache cc` where a script or a launcher stands in the compiler's place."""

import fcntl
import json
import os
import shutil
import sys

import pytest

from cc_projects import FORWARD, HIT, MISS, Project, needs_tracer
from harness import wait_until
from tools import needs, root_only

pytestmark = [pytest.mark.cc, needs("gcc", "g++")]

FILES = {
    "k.c": "#include <v.h>\nint f(int x) { return x * V; }\n",
    "early/.keep": "",
    "late/v.h": "#define V 3\n",
}
COMPILE = "-Iearly -Ilate -c k.c -o k.o"


@pytest.fixture
def project(daemon):
    return Project(daemon, "a", FILES)


def build_launcher(project, name, first="", then="gcc"):
    """A program, and no script, that runs the statements `first` and then becomes another."""
    headers = ["fcntl", "stdlib", "string", "sys/file", "sys/wait", "unistd"]
    source = "".join(f"#include <{header}.h>\n" for header in headers)
    source += f"""int main(int count, char **words) {{
    {first}
    return execvp(words[0] = "{then}", words);
}}
"""
    project.write({"bin/launcher.c": source})
    project.plain(f"gcc bin/launcher.c -o {name}")
    return project.folder / name


def test_what_a_script_adds_counts(project):
    project.write_script("bin/gcc", '#!/bin/sh\nexec gcc $(cat added) "$@"\n')
    project.write({"added": ""})
    project.check(f"bin/gcc {COMPILE}", MISS, HIT)
    project.write({"added": "-O2"})
    project.check(f"bin/gcc {COMPILE}", MISS)
    project.write({"added": "-ftest-coverage"})
    project.check(f"bin/gcc {COMPILE} -frandom-seed=1", "cc.unknown_flag")


def test_each_run_of_a_script_has_the_callers_signal_mask(host, project):
    """The probes that follow a compile too: with SIGCHLD blocked, dash would wait for ever."""
    masks = host.folder / "masks"
    script = f"""#!{sys.executable}
import os, signal, sys
print(sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])), file=open("{masks}", "a"), flush=True)
os.execvp("gcc", ["gcc", *sys.argv[1:]])
"""
    project.write_script("bin/gcc", script)
    project.check(f"bin/gcc {COMPILE}", MISS)
    plain, *others = masks.read_text().splitlines()
    assert set(others) == {plain}
    project.write_script("bin/gcc", '#!/bin/sh\ngcc "$@" &\nwait $!\n')
    project.check(f"bin/gcc {COMPILE}", MISS, HIT)


@needs_tracer
@pytest.mark.parametrize(
    ("compiler", "script"),
    [
        pytest.param("clang", FORWARD, marks=needs("clang")),
        ("gcc", '#! /bin/sh\n# On PATH.\n\n  exec\t{}  "$@" '),
    ],
    ids=["clang", "gcc, oddly spaced"],
)
def test_a_script_that_only_forwards_counts_as_its_target(project, compiler, script):
    path = project.write_script(f"../{compiler}", script.format(shutil.which(compiler)))
    command = f"{path} {COMPILE} -MD"
    project.check(command, MISS)
    project.check(f"{compiler} {COMPILE} -MD", HIT)
    other = project.copy("b")
    other.hit_without_probes(command)
    other.write({"early/v.h": "#define V 4\n"})
    other.check(command, MISS, HIT)


def test_a_script_that_comes_to_forward_elsewhere_misses(project):
    path = project.write_script("bin/cc", FORWARD.format(project.folder / "inner"))
    results = []
    for compiler in ("gcc", "g++"):
        project.write_script("inner", FORWARD.format(shutil.which(compiler)))
        results.append(project.check(f"{path} {COMPILE}", MISS, HIT))
    assert results[0] != results[1]


@pytest.mark.parametrize(("scripts", "outcome"), [(8, MISS), (9, "cc.unknown_compiler")])
def test_scripts_are_followed_only_so_far(project, scripts, outcome):
    path = shutil.which("gcc")
    for number in range(scripts):
        path = project.write_script(f"{number}/gcc", FORWARD.format(path))
    project.check(f"{path} {COMPILE}", outcome)


def test_a_script_that_forwards_to_another_cache_is_not_cached(project):
    path = project.write_script("bin/gcc", FORWARD.format(build_launcher(project, "ccache")))
    project.check(f"{path} {COMPILE}", "cc.unknown_compiler")


@pytest.mark.parametrize(
    "script",
    [
        '#!/bin/sh\nexec GCC -O$RANK "$@"\n',
        '#!/bin/sh\nexec GCC "$@" -O$RANK\n',
        '#!/bin/sh\nexec GCC "$@"\0 -O$RANK\n',
        '#!/bin/sh\nexec GCC "$@" \\\n-O$RANK\n',
        '#!/bin/sh\nexec GCC${IFS}-O$RANK "$@"\n',
        '#!/bin/sh\nset -- -O$RANK "$@"\nexec GCC "$@"\n',
        '#!/bin/sh\nexec GCC "$@"' + " " * 5000 + "-O$RANK\n",
        '#!/bin/sh\nexec INNER "$@"\n',
        '#!/bin/bash\nexec GCC "$@"\n',
    ],
    ids=["before", "after", "nul", "next line", "path", "earlier", "far", "inner", "BASH_ENV"],
)
def test_a_script_that_may_do_more_is_probed_each_time(project, script):
    """The rank is left out of a manifest's key, so only probes can show what it changes."""
    gcc = shutil.which("gcc")
    inner = project.write_script("inner", f'#!/bin/sh\nexec {gcc} -O$RANK "$@"\n')
    start = project.write_script("start", 'set -- -O$RANK "$@"\n')
    path = project.write_script("bin/gcc", script.replace("GCC", gcc).replace("INNER", str(inner)))
    first, second = (
        project.check(f"{path} {COMPILE}", MISS, env={"RANK": rank, "BASH_ENV": start})
        for rank in (0, 2)
    )
    assert first != second


@needs_tracer
@pytest.mark.parametrize("name", ["program", "to-program", "script", "to-script", "runs-script"])
def test_no_probe_starts_a_server(project, name):
    """It would keep the probe's filter and its temporary folder. Only the compile may start one."""
    report = "printenv TMPDIR >> servers"
    program = build_launcher(
        project,
        "program-gcc",
        f'if (!fork()) _exit(setsid() < 0 || system("{report}")); wait(NULL);',
    )
    script = project.write_script("script-gcc", f'#!/bin/sh\nsetsid -w {report}\nexec gcc "$@"\n')
    build_launcher(project, "runs-script-gcc", then=script)
    for target in (program, script):
        project.write_script(f"to-{target.name}", FORWARD.format(target))

    env = {"TMPDIR": project.host.folder}
    project.cached(f"./{name}-gcc {COMPILE}", "cc.unknown_compiler", env=env)
    assert (project.folder / "servers").read_text() == f"{project.host.folder}\n"


@needs_tracer
@pytest.mark.parametrize(("run", "outcome"), [("", MISS), ("setsid -w", "cc.unknown_compiler")])
def test_a_probe_is_left_to_release_its_lock(project, run, outcome):
    script = f'#!/bin/sh\nmkdir lock || exit\ntrap "rmdir lock" EXIT\n{run} gcc "$@"\n'
    path = build_launcher(project, "bin/gcc", then=project.write_script("locking", script))
    project.check(f"{path} {COMPILE}", outcome)


@pytest.mark.threads
def test_what_a_filter_prints_after_the_compiler_has_ended_counts(project):
    """The filter prints just after the script has exited, which closes descriptor 3.

    It uses only builtins, as starting programs on a busy machine could outlast the wrapper's wait.
    """
    os.mkfifo(project.host.folder / "silent")
    script = f"""#!/bin/bash
kept={project.host.folder}/$$
replay() {{ IFS= read -r -d '' text <$kept.$1; printf %s "$text" >&$1; }}
exec 3> >(read; read -t 0.02 <>{project.host.folder}/silent; replay 1; replay 2)
gcc "$@" >$kept.1 2>$kept.2
"""
    path = project.write_script("bin/gcc", script)
    for value in (4, 5):
        project.write({"late/v.h": f"#warning about {value}\n#define V {value}\n"})
        assert f"about {value}" in project.check(f"{path} {COMPILE}", MISS, HIT)["stderr"]


@pytest.mark.threads
@pytest.mark.parametrize("when", ["probe", "compile"])
def test_a_process_that_could_print_for_ever_is_not_waited_for(project, when):
    # It ends with the test's folder.
    lingering = f"while [ -d {project.folder} ]; do sleep 0.1; done &"
    if when == "probe":
        in_probe = f'case "$*" in *oncecache-cc-*) {lingering} esac'
        project.write_script("bin/gcc", f'#!/bin/sh\n{in_probe}\nexec gcc "$@"\n')
    else:
        project.wrap("gcc", before_compile=lingering)
    project.cached(f"bin/gcc {COMPILE}", "cc.unknown_compiler")
    assert (project.folder / "k.o").exists()


@root_only
def test_a_script_that_only_others_may_run_is_passed_over(host):
    project = Project(host.start_daemon(), "a", FILES)
    project.write_script("private/gcc", FORWARD.format(shutil.which("g++"))).chmod(0o744)
    project.folder.chmod(0o777)
    options = {"user": 4321, "env": {"PATH": f"{project.folder}/private:/usr/bin"}}

    def run(compiler, status=0):
        return project.collect(
            lambda: project.spawn(f"{compiler} {COMPILE}", **options).finish(status)
        )

    assert run("gcc")["k.o"] != run("g++")["k.o"]
    assert json.loads(project.host.cli("stats", "--json", **options).stdout)["publishes"] == 2
    assert "k.o" not in run("private/gcc", status=126)


@needs_tracer
def test_what_a_traced_probe_leaves_running_is_ended(project):
    lingering = """if (getenv("TMPDIR") && strstr(getenv("TMPDIR"), "oncecache-cc-")) {
        flock(open("lock", O_CREAT | O_RDWR, 0600), LOCK_SH);
        /* Do not go on before the child has let go of the wrapper's pipes. */
        int closed[2];
        if (!pipe(closed) && !fork())
            _exit(close(1) || close(2) || close(closed[1]) || sleep(600));
        close(closed[1]);
        read(closed[0], closed, 1);
    }"""
    project.cached(f"{build_launcher(project, 'bin/gcc', lingering)} {COMPILE}", MISS)

    def is_free(lock):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    with (project.folder / "lock").open() as lock:
        wait_until(lambda: is_free(lock), "no probe's child holds the lock")
