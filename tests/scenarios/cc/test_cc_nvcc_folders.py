"""Which of nvcc's results serve other folders, and that nobody waits for one that does not."""

import shutil

import pytest

from cc_projects import HIT, MISS, Project, needs_tracer, tally
from elf_files import machine_code
from python_children import under_run
from tools import needs

pytestmark = [pytest.mark.cc, pytest.mark.cuda, needs("nvcc", "gcc")]

PLAIN = "__global__ void k(int *x) { *x = VALUE; }\n"
# What libcu++ and CUTLASS declare, which gets a hash of the source's path into its name.
PRIVATE = "namespace lib { struct Tag {}; __device__ constexpr Tag tag{}; }\n" + PLAIN
ANONYMOUS = f"namespace {{ {PLAIN} }}\nvoid launch() {{ k<<<1, 1>>>(nullptr); }}\n"
# Line tables name an inlined function, as they do those of cuda_fp16.h, with that hash too.
INLINED = """static __device__ __forceinline__ int scale(int x) { return VALUE * x; }
__global__ void k(int *x) { *x = scale(*x); }
"""
# With no external symbol, nvcc's process id is in the names too.
INSTANTIATED = f"namespace {{ template <int N> {PLAIN} auto keep = k<1>; }}\n"
HOST_FUNCTION = f"namespace {{ int one() {{ return 1; }} }}\nint f() {{ return one(); }}\n{PLAIN}"
# The host compiler drops it, but only when it optimizes.
HOST_CONSTANT = f"namespace {{ const int n = 3; }}\n{PLAIN}"
SHARED_VARIABLE = """static __device__ __forceinline__ int sum(int i) noexcept(true) {
    if (i < 0) { return 0; }
    __shared__ int parts[32];
    parts[i] = VALUE;
    __syncthreads();
    return parts[0];
}
__global__ void k(int *x) { *x = sum(*x); }
"""
LAMBDA = """template <class F> __global__ void k(F f) { f(); }
static void launch(int *x) { k<<<1, 1>>>([=] __device__() { *x = VALUE; }); }
void run(int *x) { launch(x); }
"""
SHARED_IN_NAMESPACE = """namespace lib { static __shared__ int parts[32]; }
__global__ void k(int *x) { lib::parts[*x] = VALUE; __syncthreads(); *x = lib::parts[0]; }
"""
MANAGED = "namespace lib { static __managed__ int n; }\n__global__ void k() { lib::n++; }\n"
VARIABLE_TEMPLATE = """namespace lib {
template <class T = int> __device__ const T table[] = {1, 2};
}
__global__ void k(int *x) { *x = lib::table<int>[*x]; }
"""


def two_folders(daemon, source):
    """Their names differ in length, and so do the line tables."""
    first = Project(daemon, "a", {"k.cu": source})
    return first, first.copy("another")


def held_compile(project, flags):
    """Starts a compile that keeps its lease until it is sent a line. Gives the command too."""
    script = f"""#!/bin/sh
case "$*" in *oncecache-out-*) [ -z "$HOLD" ] || read -r _;; esac
exec {shutil.which("nvcc")} "$@"
"""
    command = f"{project.write_script('../nvcc', script)} -w {flags} -DVALUE=7 {{}}/k.cu"
    holder = project.spawn(command, env={"HOLD": 1})
    project.daemon.wait_for(leases=1)
    return command, holder


def verify(project, command, status=0):
    host = project.host
    job = under_run(host, *project.words(command), flags=["--verify"])
    return host.run(*job, cwd=project.folder, status=status).stderr


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        pytest.param(PRIVATE, "-arch=sm_90", marks=pytest.mark.smoke, id="private"),
        pytest.param(ANONYMOUS, "-arch=sm_80 -lineinfo", id="anonymous"),
        pytest.param(INSTANTIATED, "-arch=sm_90a -Xptxas -lineinfo", id="process id"),
        pytest.param(
            f"#include <cuda/std/tuple>\n{INSTANTIATED}", "-arch=sm_100a -lineinfo", id="new"
        ),
    ],
)
def test_a_cubin_hits_from_any_folder(daemon, source, flags):
    first, second = two_folders(daemon, source)
    command = f"nvcc -w -cubin {flags} -DVALUE=7 {{}}/k.cu"
    published = first.collect(lambda: first.cached(command, MISS))["k.cubin"][0]
    loaded = second.collect(lambda: second.cached(command, HIT))["k.cubin"][0]
    own = second.collect(lambda: second.plain(command))["k.cubin"][0]
    assert published == loaded != own
    assert machine_code(loaded) == machine_code(own)
    assert "1 verified, 0 differed" in verify(second, command)

    changed = second.check(command.replace("=7", "=8"))["k.cubin"][0]
    loaded = second.collect(lambda: second.cached(command.replace("=7", "=8"), MISS))["k.cubin"][0]
    assert machine_code(loaded) == machine_code(changed) != machine_code(own)


@pytest.mark.parametrize(
    "mode", [pytest.param("-c", marks=pytest.mark.smoke), "-ptx", "-fatbin -Xfatbin -compress-all"]
)
def test_line_tables_name_whoever_compiled(daemon, mode):
    first, second = two_folders(daemon, INLINED)
    command = f"nvcc {mode} -lineinfo -DVALUE=7 {{}}/k.cu"
    published = first.collect(lambda: first.cached(command, MISS))
    assert second.collect(lambda: second.cached(command, HIT)) == published
    assert "1 verified, 0 differed" in verify(second, command)


@pytest.mark.parametrize("mode", ["-cubin", "-ptx", "-c"])
def test_a_path_beside_the_line_tables_still_counts(daemon, mode):
    """The preprocessor does not show this path, and PTX spells it in numbers."""
    header = "#pragma GCC system_header\n"
    header += "__device__ inline auto here(const char *file = __builtin_FILE()) { return file; }\n"
    source = '#include "here.h"\n__global__ void k(const char **x) { *x = here(); }\n'
    first = Project(daemon, "a", {"k.cu": source, "here.h": header})
    command = f"nvcc {mode} -lineinfo {{}}/k.cu"
    first.cached(command, MISS)
    first.copy("b").check(command, MISS, HIT)


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        pytest.param(f"#include <cuda/std/utility>\n{PLAIN}", "-c", id="libcu++"),
        pytest.param(PRIVATE, "-fatbin", marks=pytest.mark.smoke, id="private"),
        pytest.param(ANONYMOUS, "-c", id="anonymous"),
        pytest.param(INLINED.replace("forceinline", "noinline"), "-c", id="not inlined"),
        pytest.param(HOST_FUNCTION, "-c", id="host function"),
        pytest.param(HOST_CONSTANT, "-c", id="host constant"),
        pytest.param(SHARED_VARIABLE, "-ptx", id="shared variable"),
        pytest.param(
            SHARED_VARIABLE.replace("__shared__", "static"), "-fatbin", id="static variable"
        ),
        pytest.param(SHARED_IN_NAMESPACE, "-ptx", id="shared in a namespace"),
        pytest.param(LAMBDA, "-ptx --extended-lambda", id="lambda"),
        pytest.param(MANAGED, "-c", id="managed"),
        pytest.param(VARIABLE_TEMPLATE, "-ptx", id="variable template"),
        pytest.param(PLAIN, "-dc", id="relocatable"),
        pytest.param(PLAIN, "-cubin -G", id="debug"),
    ],
)
def test_nobody_waits_for_a_result_that_is_tied_to_another_path(host, source, flags):
    daemon = host.start_daemon()
    first, second = two_folders(daemon, source)
    command, holder = held_compile(first, flags)
    second.spawn(command).finish()
    holder.send("go on")
    holder.finish()
    daemon.expect(leases=2, publishes=2, hits=0, waits=0)
    second.cached(f"{command} -o elsewhere", HIT)
    first.copy("third").cached(command, MISS)


def test_a_relative_file_macro_is_not_taken_for_a_hash_of_the_path(daemon):
    source = f"const char *name() {{ return __FILE__; }}\n{HOST_CONSTANT}"
    first = Project(daemon, "a", {"src/k.cu": source})
    first.cached("nvcc -c -O2 -DVALUE=7 src/k.cu", MISS)
    first.copy("b").check("nvcc -c -O2 -DVALUE=7 src/k.cu", HIT)


def test_a_result_that_only_seemed_tied_to_its_path_serves_later_workers(daemon):
    first, second = two_folders(daemon, HOST_CONSTANT)
    command = "nvcc -c -O2 -DVALUE=7 {}/k.cu"
    first.check(command, MISS, HIT)
    second.check(command, HIT)
    assert "1 verified, 0 differed" in verify(second, command)

    daemon.cli("export", "--compiler", "nvcc", "nvcc.tar.zst")
    daemon.cli("rm", "--yes", "--compiler", "nvcc")
    assert not [entry for entry in daemon.json("ls") if ".source_path" in entry["name"]]
    daemon.cli("import", "nvcc.tar.zst")
    second.check(command, HIT)

    # The entry is gone and its record is not. The next compile serves everyone again.
    entries = daemon.json("ls")
    daemon.cli("rm", *[entry["key"] for entry in entries if entry["name"] == "k.cu"])
    second.check(command, MISS)
    first.check(command, HIT)


@pytest.mark.parametrize(
    ("flags", "anonymous"),
    [
        ("-c", "using Number = int;"),
        ("-ptx", "const int n = 3; int host() { return n; } __device__ int one() { return 1; }"),
    ],
    ids=["object", "ptx"],
)
def test_workers_in_two_folders_compile_a_result_with_no_such_names_once(host, flags, anonymous):
    source = f"""#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>
#include <string>
#include <vector>
static __device__ int at_top;
namespace lib {{
__device__ int external;
static __device__ int function() {{ return 1; }}
__device__ __noinline__ const int *exported() {{ return nullptr; }}
static int on_host() {{ static int count; return count++; }}
__device__ int sum() {{ __shared__ int parts[2]; return parts[0]; }}
struct Member {{ __device__ Member &operator=(const Member &) = default; }};
}}
namespace {{ {anonymous} }}
static __device__ int *dynamic() {{ extern __shared__ int rest[]; return rest; }}
static __device__ int width() {{ static constexpr int lanes = 32; return lanes; }}
template <class T> static __device__ T never_called() {{ __shared__ T parts[2]; return parts[0]; }}
__global__ void calls(int *x) {{ *x = dynamic()[width()]; }}
const char *text = "namespace {{ __global__ void k(";
{PLAIN}"""
    daemon = host.start_daemon()
    first, second = two_folders(daemon, source)
    command, holder = held_compile(first, flags)
    waiter = second.spawn(command)
    daemon.wait_for(waits=1)
    holder.send("go on")
    holder.finish()
    waiter.finish()
    daemon.expect(leases=1, publishes=1, hits=1)
    second.check(f"{command} -o elsewhere", HIT)


def test_explain_names_the_file_macro(host):
    daemon = host.start_daemon()
    first, second = two_folders(daemon, "const char *name() { return __FILE__; }\n")
    first.cached("nvcc -c {}/k.cu", MISS)
    second.check("nvcc -c {}/k.cu", MISS)
    reasons = daemon.cli("explain").stdout.split("Differs from")[1].splitlines()[1:]
    assert len(reasons) == 1
    assert reasons[0] == f"    file_macro: __FILE__ is {first.folder}/k.cu → {second.folder}/k.cu"


@needs_tracer
def test_a_worker_with_its_own_home_and_output_needs_no_probes(daemon):
    source = Project(daemon, "package", {"k.cu": PLAIN}).folder / "k.cu"
    first, second = (Project(daemon, name, {}) for name in ("a", "another"))
    command = f"nvcc -c -DVALUE=7 -MD -MF {{}}/k.d {source} -o {{}}/k.o"
    first.cached(command, MISS, env={"HOME": first.folder})
    loaded = second.collect(lambda: second.hit_without_probes(command, {"HOME": second.folder}))
    assert loaded == second.check(command)
    assert tally(daemon) == {MISS: 1, HIT: 1}


@needs_tracer
def test_a_manifest_that_looked_into_home_serves_only_that_home(daemon):
    project = Project(daemon, "home", {"k.cu": PLAIN})
    command = "nvcc -ptx -DVALUE=7 {}/k.cu"
    project.cached(command, MISS, env={"HOME": project.folder})
    project.hit_without_probes(command, {"HOME": project.folder})
    elsewhere = {"HOME": "/elsewhere", "TMPDIR": "/nonexistent"}
    project.cached(command, "cc.system_error", status=None, env=elsewhere)
