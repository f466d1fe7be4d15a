"""The library that `run` puts into every process changes nothing for a program of any kind."""

import os
import platform
import shutil

import pytest

from harness import Build
from python_children import under_run
from tools import needs, root_only

pytestmark = needs("gcc")

NAME = "liboncecache-preload.so"
PROGRAM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
    char *volatile memory = malloc(1);
    if (argc > 1)
        memory[1] = 0;
    printf("uid %d\n", geteuid());
    free(memory);
#ifndef STATIC
    printf("%d %d\n", !!dlsym(RTLD_NEXT, "malloc"), !!dlsym(RTLD_DEFAULT, "nvrtcCreateProgram"));
#endif
}
"""
# It needs no C library, so that any machine can build it for 32 bits.
EXIT_32 = ".globl _start\n_start: mov $1, %eax\nmov $7, %ebx\nint $0x80\n"
SAYS = r"""
#include <unistd.h>
unsigned la_version(unsigned version) { return version; }
__attribute__((constructor)) static void say(void) { (void)!write(1, "loaded\n", 7); }
"""


@pytest.fixture(autouse=True)
def _daemon(daemon):
    pass


def compile_c(host, *flags, compiler="gcc", source=PROGRAM, output="program"):
    host.run(compiler, "-w", host.write("source.c", source), *flags, "-o", output)
    return host.folder / output


def same_under_run(host, *command, status=0):
    """Returns what it printed."""
    plain = host.run(*command, status=status)
    cached = host.run(*under_run(host, *command, flags=["--quiet"]), status=status)
    assert (cached.stdout, cached.stderr) == (plain.stdout, plain.stderr)
    return plain.stdout


def installed_copy(host, plain_build, name):
    host.run("cmake", "--install", plain_build.folder, "--prefix", host.folder / name)
    return Build(host.folder / name)


def test_it_is_loaded_and_needs_no_library_and_no_version_of_one(host):
    maps = host.run(*under_run(host, "cat", "/proc/self/maps")).stdout
    [path] = {line.split()[-1] for line in maps.splitlines() if NAME in line}
    about = host.run("readelf", "--wide", "--dynamic", "--dyn-syms", "--segments", path).stdout
    assert "NEEDED" not in about and "VERNEED" not in about and " TLS " not in about
    imports = [line.split() for line in about.splitlines() if " UND " in line][1:]
    assert imports and all(words[4] == "WEAK" for words in imports)


@pytest.mark.parametrize("flags", [[], ["-static", "-DSTATIC"], ["-no-pie", "-Wl,-z,now"]])
def test_a_program_however_it_is_linked(host, flags):
    assert same_under_run(host, compile_c(host, *flags)).startswith("uid ")


@pytest.mark.parametrize("sanitizer", ["address", "thread", "undefined", "leak"])
@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=needs("clang"))])
def test_a_sanitized_program(host, compiler, sanitizer):
    program = compile_c(host, f"-fsanitize={sanitizer}", compiler=compiler)
    # Older sanitizers cannot start under some kernels' random layouts.
    command = ["setarch", "-R", "env", "ASAN_OPTIONS=", "UBSAN_OPTIONS=", program]
    assert same_under_run(host, *command).endswith("1 0\n")
    if sanitizer == "address":
        found = host.run(*under_run(host, *command, "overflow"), status=1).stderr
        assert "heap-buffer-overflow" in found


@pytest.mark.skipif(platform.machine() != "x86_64", reason="builds an i386 program")
def test_a_32_bit_program(host):
    loader = "/lib/ld-linux.so.2"
    if not os.path.exists(loader):
        pytest.skip("needs libc6-i386")
    source = host.write("exit.s", EXIT_32)
    host.run("gcc", "-m32", "-nostdlib", "-pie", f"-Wl,-dynamic-linker,{loader}", source)
    same_under_run(host, "./a.out", status=7)


@root_only
def test_a_setuid_program(host, plain_build):
    if os.statvfs(host.folder).f_flag & os.ST_NOSUID:
        pytest.skip("TMPDIR is mounted nosuid")
    program = compile_c(host)
    program.chmod(0o4755)
    cli = installed_copy(host, plain_build, "prefix").cli
    drop = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    result = host.run(cli, "run", "--quiet", "--", *drop, "env", program)
    assert (result.stdout, result.stderr) == ("uid 0\n1 0\n", "")


@pytest.mark.parametrize("variable", ["LD_PRELOAD", "LD_AUDIT"])
def test_the_users_own_library_is_still_loaded(host, plain_build, variable):
    library = compile_c(host, "-shared", "-fPIC", source=SAYS, output="says.so")
    program = compile_c(host)
    plain = host.run(program, env={variable: library})
    cached = host.run(plain_build.cli, "run", "--quiet", "--", program, env={variable: library})
    # Once more, for `run` itself.
    assert (cached.stdout, cached.stderr) == (f"loaded\n{plain.stdout}", "")


@needs("gdb")
def test_a_debugger(host):
    gdb = ["gdb", "-nx", "-batch", "-ex", "set print frame-arguments none"]
    gdb += ["-ex", "break main", "-ex", "run", "-ex", "print argc"]
    assert "$1 = 1" in same_under_run(host, *gdb, compile_c(host, "-g"))


def test_the_variable_keeps_the_users_libraries_first_and_has_ours_once(host, plain_build):
    def seen(*flags, own=None):
        inner = [plain_build.cli, "run", "--quiet", *flags, "--", "env"]
        lines = host.run(plain_build.cli, "run", "--", *inner, env={"LD_PRELOAD": own}).stdout
        return dict(line.partition("=")[::2] for line in lines.splitlines()).get("LD_PRELOAD")

    ours = seen()
    assert ours.endswith(NAME) and ":" not in ours
    assert seen(own="libm.so.6 libdl.so.2") == f"libm.so.6 libdl.so.2:{ours}"
    assert seen("--no-intercept", own="libm.so.6 libdl.so.2") == "libm.so.6 libdl.so.2"
    assert seen("--no-intercept") is None


def test_a_launcher_that_passes_the_variable_through_a_shell(host):
    """As ssh and pdsh do, whose shell expands the $PLATFORM in it to nothing."""
    script = 'sh -c "LD_PRELOAD=$LD_PRELOAD cat /proc/self/maps"'
    result = host.run(*under_run(host, "sh", "-c", script, flags=["--quiet"]))
    assert f"/preload/{NAME}" in result.stdout and not result.stderr


@pytest.mark.parametrize(
    ("name", "cause"), [("with space", "has a space"), ("lost", "cannot load")]
)
def test_a_library_that_could_not_be_loaded_is_left_out(host, plain_build, name, cause):
    build = installed_copy(host, plain_build, name)
    if name == "lost":
        shutil.rmtree(build.folder / "lib/oncecache/preload")
    result = host.run(build.cli, "run", "--quiet", "--", "sh", "-c", "echo ${LD_PRELOAD-none}")
    [warning] = result.stderr.splitlines()
    assert result.stdout == "none\n" and cause in warning
