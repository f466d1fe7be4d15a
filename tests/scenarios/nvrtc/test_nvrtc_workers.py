"""Workers that compile with NVRTC together, how they reach it, and what can go wrong."""

import json
import os
import shutil
import sys

import pytest

from entries import differences, plant
from tools import needs

pytestmark = [pytest.mark.cuda, needs("nvcc", "cc")]

PATCHELF = shutil.which("patchelf", path=os.path.dirname(sys.executable)) or "patchelf"
PAUSED = '#include "a.h"\n#include "pause.h"\n'


def holder_and_waiter(nvrtc, program, value):
    """One worker has stopped in its compile, having read a.h, and another waits for it."""
    nvrtc.write("a.h", f"#define VALUE {value}\n")
    nvrtc.write("pause.h", "")
    pause = nvrtc.compile_c("nvrtc_pause.c", "pause.so", "-shared", "-fPIC")
    holder = nvrtc.spawn(*nvrtc.command(program), env={"LD_PRELOAD": pause})
    assert holder.read_line() == "paused"
    waiter = nvrtc.spawn(*nvrtc.command(program))
    nvrtc.daemon.wait_for(waiting=1)
    return holder, waiter


def compile_together(nvrtc, program, value, later_value=None):
    holder, waiter = holder_and_waiter(nvrtc, program, value)
    if later_value:
        nvrtc.write("a.h", f"#define VALUE {later_value}\n")
    holder.send("")
    return [json.loads(worker.finish().stdout) for worker in (holder, waiter)]


@pytest.mark.smoke
def test_two_workers_compile_once_and_a_third_not_at_all(nvrtc):
    program = nvrtc.program(PAUSED)
    outputs = compile_together(nvrtc, program, 3)
    assert nvrtc.counts() == {"compiled": 1, "loaded": 1}
    assert outputs == 2 * [nvrtc.check(program, "loaded", flags=["--require-hits"])]
    assert ", 6;" in outputs[0]["PTX"][3]
    assert list(nvrtc.daemon.json("stats")["compilers"]) == ["nvrtc"]


def test_a_failed_compile_leaves_nobody_waiting(nvrtc):
    program = nvrtc.program(PAUSED)
    outputs = compile_together(nvrtc, program, "undeclared")
    assert outputs == 2 * [nvrtc.check(program, "nvrtc.compile_failed")]
    assert "undeclared" in outputs[0]["ProgramLog"][3]


def test_nobody_waits_for_the_second_compile_of_a_program_that_uses_the_date(nvrtc):
    program = nvrtc.program(PAUSED)
    holder, waiter = holder_and_waiter(nvrtc, program, "sizeof __DATE__")
    holder.send("again")
    assert holder.read_line() == "paused"
    first = json.loads(waiter.finish().stdout)
    holder.send("")
    assert first == json.loads(holder.finish().stdout) == nvrtc.check(program, "nvrtc.time_macro")
    assert ", 24;" in first["PTX"][3]


def test_a_compile_whose_header_changes_is_not_stored(nvrtc):
    program = nvrtc.program(PAUSED)
    first, second = compile_together(nvrtc, program, 3, later_value=4)
    assert ", 6;" in first["PTX"][3]
    assert ", 8;" in second["PTX"][3]
    assert nvrtc.counts() == {"compiled": 1, "loaded": 0, "nvrtc.input_changed": 1}
    nvrtc.check(program, "loaded")


def test_a_hit_and_a_compile_work_in_a_forked_child(nvrtc):
    first, second = nvrtc.program(fork=True), nvrtc.program("#define VALUE 4\n")
    nvrtc.same({"compiled": 2, "loaded": 1}, *nvrtc.command(first, first, second))


def test_a_removed_result_is_compiled_once_more(nvrtc):
    nvrtc.check(nvrtc.program(), "compiled")
    nvrtc.daemon.cli("rm", *nvrtc.keys())
    nvrtc.check(nvrtc.program(), "compiled")
    nvrtc.check(nvrtc.program(), "loaded")
    nvrtc.check(nvrtc.program(), "compiled", flags=["--recompile"])


def test_an_archive_of_nvrtcs_entries_has_all_that_a_hit_needs(nvrtc):
    nvrtc.check(nvrtc.program(), "compiled")
    nvrtc.daemon.cli("export", "--compiler", "nvrtc 1", "nvrtc.tar.zst")
    nvrtc.daemon.cli("clear", "--yes")
    nvrtc.daemon.cli("import", "nvrtc.tar.zst")
    nvrtc.check(nvrtc.program(), "loaded")


def test_verify_passes_a_right_entry_and_finds_a_planted_one(nvrtc):
    right, other = nvrtc.program(), nvrtc.program("#define VALUE 4\n")
    nvrtc.check(right, "compiled")
    [right_key] = nvrtc.keys()
    nvrtc.check(other, "compiled")
    [other_key] = nvrtc.keys() - {right_key}
    nvrtc.check(right, "loaded", flags=["--verify"])
    nvrtc.daemon.expect(verified_hits=1, differing_hits=0)

    plant(nvrtc.daemon, other_key, right_key)
    verified = nvrtc.spawn(*nvrtc.command(right), flags=["--verify"]).finish(1)
    assert ", 6;" in verified.stdout
    assert "1 verified, 1 differed" in verified.stderr
    [difference] = differences(nvrtc.daemon)
    assert ", 8;" in json.dumps(difference["versions"])


def test_names_with_a_process_id_are_not_comparable(nvrtc):
    program = nvrtc.program("namespace { __device__ int count; }\n#define VALUE count++\n")
    nvrtc.counted({"compiled": 1}, *nvrtc.command(program))
    nvrtc.spawn(*nvrtc.command(program), flags=["--verify"]).finish(1)
    assert nvrtc.daemon.json("stats")["unverified"] == {"nvrtc.random_names": 1}


@pytest.mark.parametrize("lacking", ["daemon", "cache library", "interception"])
def test_nvrtc_compiles_as_ever_without(nvrtc, host, lacking):
    command, cli, env = nvrtc.command(nvrtc.program()), nvrtc.build.cli, {}
    if lacking == "daemon":
        env = {"ONCECACHE_SOCKET": host.folder / "no.socket"}
    elif lacking == "interception":
        env = {"ONCECACHE_INTERCEPT": 0}
    else:
        leave_out = shutil.ignore_patterns("liboncecache-nvrtc.so", "*.a")
        for name in "bin", "lib":
            shutil.copytree(nvrtc.build.folder / name, host.folder / "p" / name, ignore=leave_out)
        cli = host.folder / "p" / "bin" / "oncecache"
    assert host.run(cli, "run", "--", *command, env=env).stdout == host.run(*command).stdout
    assert nvrtc.counts() == {"compiled": 0, "loaded": 0}


def test_a_global_nvrtc_is_found_through_the_default_handle(nvrtc):
    nvrtc.check(nvrtc.program(), "compiled")
    nvrtc.check(nvrtc.program(scope=os.RTLD_GLOBAL), "loaded")


def link(nvrtc, output, library, *flags):
    flags = [library, f"-Wl,-rpath,{library.parent}", *flags]
    return nvrtc.compile_c("nvrtc_linked.c", output, *flags)


@pytest.mark.parametrize("flags", [["-Wl,-z,lazy"], ["-fno-plt", "-Wl,-z,now"]], ids=str)
def test_a_program_that_is_linked_with_nvrtc_hits(nvrtc, flags):
    program = link(nvrtc, "linked", nvrtc.library, *flags)
    nvrtc.same({"compiled": 1}, program)
    assert ", 7;" in nvrtc.same({"loaded": 1}, program)


@needs(PATCHELF)
def test_each_of_two_nvrtcs_serves_its_own_callers(nvrtc):
    """The second is renamed, as by auditwheel, and signs its PTX differently."""
    copy, _ = nvrtc.library_copy(b"Generated by NVIDIA NVVM", b"Generated by SECOND NVVM")
    renamed = copy.rename(copy.with_name("libnvrtc-1a2b3c4d.so"))
    nvrtc.host.run(PATCHELF, "--set-soname", renamed.name, renamed)
    libraries = nvrtc.library, renamed
    callers = [link(nvrtc, f"{n}.so", path, "-shared", "-fPIC") for n, path in enumerate(libraries)]
    script = (
        "import ctypes, sys\nfor c in [*map(ctypes.CDLL, sys.argv[1:])]: assert not c.ptx_print()"
    )
    for outcome in "compiled", "loaded":
        linked = nvrtc.same({outcome: 2}, sys.executable, "-c", script, *callers)
        programs = (nvrtc.program(library=str(path)) for path in libraries)
        for output in linked, nvrtc.same({outcome: 2}, *nvrtc.command(*programs)):
            assert output.index("by NVIDIA") < output.index("by SECOND")


@pytest.mark.smoke
def test_a_job_can_load_its_own_newer_openssl_after_a_compile(nvrtc, host):
    """As conda's libssl, which finds its libcrypto by RPATH, unless one is loaded already."""
    nvrtc.write("newer/crypto.map", "OPENSSL_3.99.0 { global: newer; };")
    nvrtc.write("newer/crypto.c", "int newer(void) { return 7; }")
    nvrtc.write("newer/ssl.c", "int newer(void); int call(void) { return newer(); }")
    for flags in (
        "crypto.c -Wl,-soname,libcrypto.so.3,--version-script=crypto.map -o libcrypto.so.3",
        "ssl.c libcrypto.so.3 -Wl,-rpath,$ORIGIN -o libssl.so.3",
    ):
        host.run("cc", "-shared", "-fPIC", *flags.split(), cwd=host.folder / "newer")
    caller = link(nvrtc, "caller.so", nvrtc.library, "-shared", "-fPIC")
    script = f"""from ctypes import CDLL
assert not CDLL("{caller}").ptx_print()
CDLL("{nvrtc.build.folder}/lib/liboncecache.so.0")
print(CDLL("newer/libssl.so.3").call())"""
    for outcome in "compiled", "loaded":
        assert nvrtc.counted({outcome: 1}, sys.executable, "-c", script).endswith("\n7\n")


def test_a_library_that_interposes_a_getter_turns_caching_off(nvrtc, host):
    program = link(nvrtc, "linked", nvrtc.library)
    nvrtc.same({"compiled": 1}, program)
    host.write(
        "tracer.c",
        "#include <dlfcn.h>\nint nvrtcGetPTXSize(void *program, void *size) {\n"
        'return ((int (*)(void *, void *))dlsym(RTLD_NEXT, "nvrtcGetPTXSize"))(program, size); }',
    )
    host.run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "tracer.c", "-o", "tracer.so", "-ldl")
    nvrtc.same({"nvrtc.interposed": 1}, program, env={"LD_PRELOAD": host.folder / "tracer.so"})
