"""`oncecache cc nvcc`, with the real toolkit. No test needs a GPU."""

import os
import shutil

import pytest

from cc_projects import FORWARD, HIT, MISS, Project, needs_tracer, tally
from tools import cuda_toolkit, needs

pytestmark = [pytest.mark.cc, pytest.mark.cuda, needs("nvcc", "gcc")]

FILES = {
    "k.cu": """#include <scale.h>
#if __CUDA_ARCH__ == 900
#include "hopper.h"
#else
#define EXTRA 0
#endif
__global__ void k(float *x) { x[0] = x[1] / x[2] * SCALE + EXTRA; }
""",
    "hopper.h": "#define EXTRA 1\n",
    "early/.keep": "",
    "late/scale.h": "#define SCALE 2\n",
}
SEARCH = "-Iearly -Ilate"
TWO_ARCHITECTURES = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
LZ4 = "-compress-mode=speed -Xfatbin -compress-all"
CUBIN = f"nvcc {SEARCH} -cubin -arch=sm_90 k.cu"


@pytest.fixture
def project(daemon):
    return Project(daemon, "a", FILES)


def smoke(case):
    return pytest.param(case, marks=pytest.mark.smoke)


def require_flags(project, flags):
    if "-compress-mode" in flags and "--compress-mode" not in project.plain("nvcc -h").stdout:
        pytest.skip("needs CUDA 12.8")


@pytest.mark.parametrize("mode", [smoke("-c"), "-ptx", "-fatbin", smoke(f"-fatbin {LZ4}")])
def test_each_kind_of_output_hits_in_another_folder(project, mode):
    require_flags(project, mode)
    project.check(f"nvcc {SEARCH} {mode} -MD k.cu", MISS)
    project.copy("b").check(f"nvcc {SEARCH} {mode} -MD k.cu", HIT)


def test_a_shared_library_depends_on_what_is_linked(project):
    project.write({"k.cu": FILES["k.cu"] + 'extern "C" int one();\nint two() { return one(); }\n'})
    command = f"nvcc {SEARCH} -shared -Xcompiler -fPIC k.cu -Llate -lone -o k.so"
    for value in ("first", "second"):
        project.write({"one.c": f'const char *one(void) {{ return "the {value} one"; }}\n'})
        project.plain("sh -c 'gcc -fPIC -c one.c && ar rcD late/libone.a one.o'")
        # Its device link is named after nvcc's process, so no plain compile is quite the same.
        made = project.collect(lambda: project.cached(command, MISS))
        assert f"the {value} one".encode() in made["k.so"][0]
        assert project.collect(lambda: project.cached(command, HIT)) == made


@pytest.mark.parametrize("mode", ["-c", "-shared -Xcompiler -fPIC"])
def test_a_file_that_the_hosts_assembler_reads_is_not_missed(project, mode):
    code = r'void f() { asm(".irp a,bin\n.inc\\a \"data\"\n.endr"); }'
    project.write({"k.cu": f"{FILES['k.cu']}{code}\n"})
    for text in ("the first data", "the second data"):
        project.write({"data": text})
        project.cached(f"nvcc {SEARCH} {mode} k.cu -o out", "cc.hidden_input")
        assert text.encode() in (project.folder / "out").read_bytes()


def test_headers_of_one_architecture_and_new_shadows_miss(project):
    command = f"nvcc {SEARCH} {TWO_ARCHITECTURES} --threads 2 -fatbin k.cu"
    results = [project.check(command, MISS)]
    for change in ({"hopper.h": "#define EXTRA 5\n"}, {"early/scale.h": "#define SCALE 3\n"}):
        project.write(change)
        results.append(project.check(command, MISS))
        assert results[-1] != results[-2]


def test_flags_count_wherever_they_come_from(project):
    plain = project.check(CUBIN, MISS)
    assert project.check(CUBIN.replace("sm_90", "sm_80"), MISS) != plain
    assert project.check(f"{CUBIN} -Xptxas -O1,-warn-spills", MISS) != plain
    project.check(f"{CUBIN} -Xptxas=-uumn", MISS, HIT)  # as FlashInfer gives it
    assert project.check(CUBIN, MISS, env={"NVCC_APPEND_FLAGS": "-use_fast_math -t2"}) != plain
    assert project.check(CUBIN, MISS, env={"PTXAS_FLAGS": "-O0"}) != plain
    project.write({"flags": '"-Iearly" -Ilate -cubin\n-arch=sm_90'})
    assert project.check("nvcc --options-file flags k.cu", HIT) == plain


@needs("clang++")
def test_the_host_compiler_counts(project):
    project.cached(CUBIN, MISS)
    project.cached(CUBIN, MISS, env={"NVCC_CCBIN": "clang++"})
    project.cached(f"{CUBIN} -ccbin clang++", HIT)


def test_the_toolkits_parts_count_by_their_bytes(project):
    real, copy = cuda_toolkit(project.host), project.host.folder / "cuda"
    for folder in ("", "bin", "nvvm", "nvvm/libdevice"):
        (copy / folder).mkdir(parents=True, exist_ok=True)
        for path in (real / folder).iterdir():
            if str(path.relative_to(real)) not in ("bin", "nvvm", "nvvm/libdevice"):
                (copy / folder / path.name).symlink_to(path)

    def own(name, more=b""):
        content = (copy / name).read_bytes()
        (copy / name).unlink()
        (copy / name).write_bytes(content + more)
        (copy / name).chmod(0o755)

    own("bin/nvcc")
    project.cached(f"{real}/bin/{CUBIN}", MISS)
    project.cached(f"{copy}/bin/{CUBIN}", HIT)
    for name, more in (("bin/ptxas", b"patched"), ("bin/nvcc.profile", b"PTXAS_FLAGS += -O1\n")):
        own(name, more)
        project.cached(f"{copy}/bin/{CUBIN}", MISS)


@pytest.mark.parametrize(
    "flags",
    [
        smoke("-fatbin -compress-mode=size"),
        smoke(f"-fatbin {LZ4}"),
        "-cubin -G -DNAMED",
        "-cubin -lineinfo -src-in-ptx -DNAMED",
        "-cubin -rdc=true",
        "-dc -DNAMED",
    ],
)
def test_a_path_or_its_hash_in_the_output_gives_each_folder_its_own_entry(daemon, flags):
    source = """#ifndef NAMED
namespace {
#endif
__global__ void k(int *x) { *x = 1; }
#ifndef NAMED
}
#endif
void launch() { k<<<1, 1>>>(nullptr); }
"""
    first = Project(daemon, "a", {"k.cu": source})
    require_flags(first, flags)
    second = first.copy("b")
    command = f"nvcc {flags} k.cu"
    made = first.collect(lambda: first.cached(command, MISS))
    assert made != second.check(command, MISS, HIT)


def test_objects_with_random_symbol_names_are_not_cached_and_still_link(daemon):
    hidden = "namespace { __global__ void k() {} auto keep = k; }\n"
    project = Project(daemon, "a", {"k.cu": hidden, "main.cu": "int main() {}\n"})
    for name in "ab":
        project.cached(f"nvcc -dc k.cu -o {name}.o", "cc.random_names")
    project.plain("nvcc -rdc=true main.cu a.o b.o")
    project.write({"k.c++": hidden})
    project.cached("nvcc -x cu -dc k.c++", "cc.random_names")
    for flags in "-c", "-dc --frandom-seed=3":
        require_flags(project, flags)
        project.cached(f"nvcc {flags} k.cu", MISS)


def test_a_dependency_file_names_the_output_only_where_the_call_does(project):
    project.check(f"nvcc {SEARCH} -ptx k.cu -MMD -o k.ptx", MISS)
    project.check(f"nvcc {SEARCH} -ptx k.cu -MMD", HIT)


def test_debugging_information_depends_on_the_times_of_files(project):
    project.cached(f"{CUBIN} -G", MISS)
    os.utime(project.folder / "k.cu", (1e9, 1e9))
    project.cached(f"{CUBIN} -G", MISS)
    project.cached(f"{CUBIN} -G", HIT)


def test_warnings_and_dependencies_are_the_callers_own(project):
    files = {"k.cu": '#include "w.h"\n', "w.h": "__global__ void k() { int unused; }\n"}
    first = Project(project.daemon, "first", files)
    command = "nvcc -cubin {}/k.cu -o {}/out.cubin"
    first.cached(command, MISS)
    other = first.copy("other")
    assert f"{other.folder}/w.h(1)" in other.check(f"{command} -MMD -MP", HIT)["stderr"]


def test_what_is_not_understood_is_counted(project):
    project.cached(f"{CUBIN} -Xptxas --no-such-flag", "cc.unknown_flag", status=None)
    project.cached(f"{CUBIN} -Xcompiler -fstack-usage", "cc.unknown_flag")
    project.cached(f"{CUBIN} -Xcompiler -MD", "cc.unknown_flag")
    project.cached(CUBIN, "cc.environment", env={"NVCC_PREPEND_FLAGS": "--keep"})
    project.cached(f"{CUBIN} -Xcompiler '-DX=$HOME'", "cc.quoting")


@needs_tracer
@pytest.mark.parametrize("forwarded", [False, smoke(True)])
def test_racers_probe_once_and_compile_once(project, forwarded):
    nvcc = cuda_toolkit(project.host) / "bin" / "nvcc"
    if forwarded:
        nvcc = project.write_script("bin/nvcc", FORWARD.format(nvcc))
    command = f"{nvcc.parent}/{CUBIN} -MD"
    folders = [project.copy(f"rank{rank}") for rank in range(8)]
    for racer in [folder.spawn(command) for folder in folders]:
        assert not racer.finish().stderr
    assert tally(project.daemon) == {MISS: 1, HIT: 7}
    project.hit_without_probes(command)


def test_a_host_compiler_behind_a_script_is_cached(project):
    script = project.write_script("bin/g++", FORWARD.format(shutil.which("g++")))
    project.check(f"{CUBIN} -ccbin {script}", MISS, HIT)


def test_native_is_probed_each_time(project):
    command = CUBIN.replace("sm_90", "native")
    project.check(command, MISS, HIT)
    project.cached(command, "cc.system_error", status=None, env={"TMPDIR": "/nonexistent"})


@pytest.mark.smoke
def test_kept_files_are_dumped_once(project):
    wanted = project.collect(lambda: project.plain(CUBIN))
    folders = [project.copy(f"rank{rank}") for rank in range(3)]
    kept = project.host.folder / "kept"
    kept.mkdir()
    for racer in [folder.spawn(f"{CUBIN} --keep --keep-dir {kept}") for folder in folders]:
        racer.finish()
    assert tally(project.daemon) == {MISS: 1, HIT: 2}
    (dump,) = kept.iterdir()
    assert dump.name.startswith("k.cu-") and (dump / "k.ptx").exists()
    assert {(folder.folder / "k.cubin").read_bytes() for folder in folders} == {
        wanted["k.cubin"][0]
    }


@needs("cmake", "make")
def test_it_works_as_cmakes_launcher(project):
    lists = """cmake_minimum_required(VERSION 3.18)
project(k CUDA)
add_library(k STATIC k.cu)
target_include_directories(k PRIVATE early late)
target_compile_options(k PRIVATE -Wall)
"""
    project.write({"CMakeLists.txt": lists})
    configure = (
        f"cmake -S . -B build -G 'Unix Makefiles' -DCMAKE_CUDA_COMPILER={shutil.which('nvcc')} "
        "-DCMAKE_BUILD_TYPE=Release -DCMAKE_CUDA_ARCHITECTURES=90 "
        f"'-DCMAKE_CUDA_COMPILER_LAUNCHER={project.host.build.cli};cc'"
    )
    project.plain(configure)
    project.plain("cmake --build build")
    project.plain("cmake --build build --clean-first")
    assert tally(project.daemon) == {MISS: 1, HIT: 1}
    # Only the dependency file of the hit can tell make of this header.
    project.write({"hopper.h": "#define EXTRA 5\n"})
    project.plain("cmake --build build")
    assert tally(project.daemon) == {MISS: 2, HIT: 1}
