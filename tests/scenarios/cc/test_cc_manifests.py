"""A manifest serves a copy of its folders, but only where the probes would find the same there."""

import fcntl
import mmap
import os
import shutil
import sys
import time

import pytest

from cc_projects import FORWARD, HIT, MISS, Project, needs_tracer, tally
from harness import wait_until
from tools import needs, on_disk_only

pytestmark = [pytest.mark.cc, needs("gcc", "g++"), needs_tracer]

PROBES = {"A_VARIABLE_THAT_NO_MANIFEST_HAS": 1}
LONGER = "a-second-folder-whose-name-moves-the-line-breaks"

FILES = {
    "src/k.c": '#include "near.h"\n#include <far.h>\nint f(void) { return NEAR + FAR; }\n',
    "src/near.h": '#include "../common/up.h"\n',
    "common/up.h": "#define NEAR 1\n",
    "include/far.h": "#include <deep/leaf.h>\n",
    "include/deep/leaf.h": "#define FAR 20\n",
    "early/.keep": "",
    "out/.keep": "",
}
SEARCH = "-I{}/early -I{}/include"
COMPILE = f"gcc -I{{}}/absent {SEARCH} -c {{}}/src/k.c -o {{}}/out/k.o"


def results(daemon):
    return [entry for entry in daemon.json("ls") if not entry["name"].startswith(".")]


def check_moves(first, command):
    """The copy hits without probes, and the probes then lead to the same entry."""
    first.check(command, MISS)
    second = first.copy(LONGER)
    shutil.rmtree(first.folder)
    made = second.collect(lambda: second.hit_without_probes(command))
    assert second.check(command, HIT, env=PROBES) == made
    assert len(results(first.daemon)) == 1


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=needs("clang"))])
@pytest.mark.parametrize(
    "flags",
    [
        f"{SEARCH} -c {{}}/src/k.c -o {{}}/out/k.o -MD -MP",
        "-isystem {}/include -c src/k.c -MMD -MT {}/out/k.o",
        f"{SEARCH} -g -ffile-prefix-map={{}}=. -include {{}}/common/up.h -shared {{}}/src/k.c",
        f"{SEARCH} -g1 -E -P {{}}/src/k.c -o {{}}/out/k.i",
    ],
)
def test_a_copy_hits_without_probes(daemon, compiler, flags):
    check_moves(Project(daemon, "first", FILES), f"{compiler} {flags}")


@pytest.mark.cuda
@needs("nvcc")
def test_a_copy_of_an_nvcc_build_hits_without_probes(daemon):
    files = FILES | {"src/k.cu": FILES["src/k.c"].replace("int f", "__device__ int f")}
    command = "nvcc -isystem {}/include -MD -MF out/k.d -ptx {}/src/k.cu -o {}/out/k.ptx"
    check_moves(Project(daemon, "first", files), command)


@pytest.mark.parametrize(
    "change",
    [
        {"common/up.h": "#define NEAR 2\n"},
        {"early/deep/leaf.h": "#define FAR 30\n"},
        {"absent/far.h": "#define FAR 40\n"},
    ],
)
def test_each_query_is_repeated_in_the_copy(daemon, change):
    check_moves(Project(daemon, "first", FILES), COMPILE)
    Project(daemon, "second", FILES | change).check(COMPILE, MISS)


# Each reaches the first folder by something other than a path on the command line.
VALUE = "int f(void) { return FAR; }\n"
STRINGS = "#define TEXT(x) #x\n#define PATH(x) TEXT(x)\n"
OTHER_WAYS = {
    "include": ('#include "{first}/include/deep/leaf.h"\n', "", {}),
    "macro": (STRINGS + "#include PATH(BASE/first/include/deep/leaf.h)\n", "-DBASE={base}", {}),
    "pasted": (
        STRINGS + "#define J(a, b) a##b\n#include PATH(BASE/J(fir, st)/include/deep/leaf.h)\n",
        "-DBASE={base}",
        {},
    ),
    "split name": (
        STRINGS + "#define J(a, b) a##b\n#inc\\\nlude PATH(BASE/J(fir, st)/include/deep/leaf.h)\n",
        "-DBASE={base}",
        {},
    ),
    "form feed": (
        STRINGS + "#define J(a, b) a##b\n#\finclude PATH(BASE/J(fir, st)/include/deep/leaf.h)\n",
        "-DBASE={base} -w",
        {},
    ),
    "split line": ('#include "{base}/fir\\\nst/include/deep/leaf.h"\n', "", {}),
    "variable": ("#include <leaf.h>\n", "", {"CPATH": "{first}/include/deep"}),
    "folder above": ("#include <first/include/deep/leaf.h>\n", "", {"CPATH": "{base}"}),
    "link": (
        "#include <leaf.h>\n",
        "-isystem {base}/a-link-with-a-name-longer-than-its-target",
        {},
    ),
}


@pytest.mark.parametrize("way", OTHER_WAYS)
def test_a_path_that_does_not_move_is_checked_where_it_was(daemon, way):
    base = daemon.host.folder
    names = {"base": base, "first": base / "first"}
    code, flags, env = OTHER_WAYS[way]
    env = {name: value.format(**names) for name, value in env.items()}
    first = Project(daemon, "first", FILES | {"src/k.c": code.format(**names) + VALUE})
    (base / "a-link-with-a-name-longer-than-its-target").symlink_to("first/include/deep")
    command = f"{COMPILE} {flags.format(**names)}"
    before = first.check(command, MISS, env=env)
    second = first.copy("second")
    first.write({"include/deep/leaf.h": "#define FAR 30\n"})
    assert second.check(command, MISS, env=env) != before


PASTED = "#define J(a, b) a##b\n#define FILE BASE/J(fir,st)/common/up.h\n"


@pytest.mark.parametrize(
    "question",
    [
        "#if __has_include(PATH(FILE))",
        "#define HAS __has_include\n#if HAS(PATH(FILE))",
        "#define HAS __has_include(<FILE>)\n#if HAS",
        "%:if __has_include(PATH(FILE))",
        "#/**/if __has_include(PATH(FILE))",
        "/* # */ #if __has_include(PATH(FILE))",
        "#if __has_include /**/ (PATH(FILE))",
        "#define OPEN (\n#if __has_include OPEN PATH(FILE))",
        "#include <stddef.h>\r#if __has_include(PATH(FILE))",
        "#if __has_\\\ninclude(PATH(FILE))",
        "/* *\\\r\n/ #if __has_include(PATH(FILE))",
        "#if J(__has_,include)(PATH(FILE))",
        "#define HAS(x) __has_ ## x\n#if HAS(include)(PATH(FILE))",
        "#define HAS(x) x ## ude\n#if HAS(__has_incl)(PATH(FILE))",
        "#define HAS(x, y) x %:%: y\n#if HAS(__has_,include)(PATH(FILE))",
        "#define HAS(x, y) x /* z */ ## y\n#if HAS(__has_,include)(PATH(FILE))",
        "#define HAS(x /* ) */, y) x ## y\n#if HAS(__has_,include)(PATH(FILE))",
        "#define HAS(x, ...) x ## __VA_ARGS__\n#if HAS(__has_,include)(PATH(FILE))",
        "#define HAS(x, \u00e9) x ## \\u00e9\n#if HAS(__has_,include)(PATH(FILE))",
        "#define ASK_1 J(__has_,include)\n#define ASK(n) ASK_ ## n\n#if ASK(1)(PATH(FILE))",
        "#define B_A_1 J(__has_,include)\n#define A(m, n) m ## _A_ ## n\n#if A(B, 1)(PATH(FILE))",
        "#define N(c) c ## L\n#define xL J(__has_,include)\n#if N(1) && N(x)(PATH(FILE))",
        "#define $ J(__has_,include)\n#if $(PATH(FILE))",
        "#define HASL __has_include\n#if __INT64_C(HAS)(PATH(FILE))",
        "#define int __has_include\n#if __WCHAR_TYPE__(PATH(FILE))\n#undef int",
        "#define undefined(x, y) x ## y\n#if undefined(__has_include,)(PATH(FILE))",
        "#define SAME(x) x\n#define A B + __has_include(PATH(FILE))\n#if SAME(defined A)",
        "#define N_defined\n#define N(x) N_ ## x\n#if N(defined __has_include)(PATH(FILE))",
        "#define SAME(x) x\n#if SAME(__has_include(<FILE>))",
        '#define NO(x)\n#if NO("/*") /*/\n*/ __has_include(PATH(FILE))',
    ],
)
def test_a_pasted_path_that_is_only_asked_about_stays_where_it_was(daemon, question):
    check_stays(daemon, question)


def check_stays(daemon, question, flags="", files=None, prepare=lambda project: None):
    """The question is about a file of the first folder, which is gone when the copy asks."""
    source = f"{STRINGS}{PASTED}{question}\nint is_there;\n#endif\n"
    first = Project(daemon, "first", FILES | {"src/k.c": source} | (files or {}))
    command = f"{COMPILE} -I{{}}/common -DBASE={daemon.host.folder} {flags}"
    prepare(first)
    before = first.check(command, MISS)
    second = Project(daemon, "second", {})
    shutil.copytree(first.folder, second.folder, dirs_exist_ok=True)
    shutil.rmtree(first.folder)
    assert second.check(command, MISS) != before


def test_a_macro_of_the_flags_may_hide_a_question(daemon):
    check_stays(daemon, "#if HAS(__has_,include)(PATH(FILE))", "'-DHAS(a,b)=a##b'")


def test_two_slashes_hide_no_question_in_c89(daemon):
    check_stays(daemon, "#define NO(x)\n#if NO(//) J(__has_,include)(PATH(FILE))", "-std=c89")


def test_a_macro_of_a_system_header_may_hide_a_question(daemon):
    outside = Project(daemon, "outside", {"has.h": "#define HAS(x) __has_include(<x>)\n"})
    check_stays(daemon, f'#include "{outside.folder}/has.h"\n#if HAS(FILE)')


def precompile(project):
    project.plain("gcc -x c-header src/all.h -o src/all.h.gch")


@pytest.mark.parametrize(
    ("header", "question"),
    [
        ("#define HAS(x) __has_include(x)\n", "#if HAS(PATH(FILE))"),
        ('#define HAS __has_include("{}/first/common/up.h")\n', "#if HAS"),
    ],
)
def test_a_macro_of_a_precompiled_header_may_hide_a_question(daemon, header, question):
    files = {"src/all.h": header.format(daemon.host.folder)}
    check_stays(daemon, question, "-include {}/src/all.h", files, precompile)


POP = '#pragma pop_macro("HAS")\n'
PASTED_POP = '#define DO(x) _Pragma(#x)\n#define PASTE(a, b) DO(a##b("HAS"))\nPASTE(pop_, macro)\n'


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("-include {}/src/all.h", POP),
        ("-include {}/src/all.h", PASTED_POP),
        ("-include {}/src/all.h -include {}/src/pop.h", ""),
        ("", '#include "all.h"\n' + PASTED_POP),
    ],
    ids=["plain", "pasted", "next header", "included by the source"],
)
def test_a_macro_that_a_precompiled_header_has_pushed_may_hide_a_question(daemon, flags, code):
    header = f'#define HAS __has_include("{daemon.host.folder}/first/common/up.h")\n'
    header += '#pragma push_macro("HAS")\n#undef HAS\n'
    files = {"src/all.h": header, "src/pop.h": PASTED_POP}
    check_stays(daemon, f"{code}#if HAS", flags, files, precompile)


@pytest.mark.parametrize("compiler", ["g++", pytest.param("clang++", marks=needs("clang++"))])
def test_macros_that_hide_no_question_leave_the_manifest_free(daemon, compiler):
    source = """#include <algorithm>
#include <cstdint>
#include <string>
#ifndef __has_include
#define __has_include(x) 0
#endif
#define UNUSED(x) __has_include(x)
#pragma push_macro("J")
#if __cplusplus > 1 && defined(UNUSED) // not __has_include
#elif __has_include(<linux/version.h>) || INTPTR_MAX == INT64_MAX
#endif
#define J(a, b) a##b
#define LEVEL(x) LEVEL_ ## x
#define LEVEL_HIGH __has_include(<far.h>)
#if defined(__has_include) && LEVEL(HIGH) && __has_include("near.h")
int J(is_, there);
#endif
"""
    first = Project(daemon, "first", FILES | {"src/k.cc": source})
    check_moves(first, f"{compiler} {SEARCH} -c {{}}/src/k.cc -o {{}}/out/k.o")


def test_a_compiler_in_the_first_folder_is_checked_there(daemon):
    first = Project(daemon, "first", FILES)
    command = COMPILE.replace(
        "gcc", str(first.write_script("src/cc", FORWARD.format("/usr/bin/gcc")))
    )
    before = first.check(command, MISS)
    second = first.copy("second")
    shutil.copy(first.folder / "src/cc", second.folder / "src")
    first.write_script("src/cc", FORWARD.format("/usr/bin/g++"))
    assert second.check(command, MISS) != before


def test_a_folder_of_the_compilers_own_search_path_is_checked_where_it_is(daemon):
    source = "#if __has_include(<option.h>)\nint is_there;\n#endif\n"
    build = Project(daemon, "build", {"k.c": source})
    system = Project(daemon, "first", {"usr/local/include/.keep": "", "usr/include/.keep": ""})
    copy = Project(daemon, "second", {})
    # A variable with `local` in it would tie the folder by chance.
    env = {name: None for name, value in daemon.host.env.items() if "local" in str(value)}
    env["PATH"] = "/usr/bin:/bin"
    command = f"gcc --sysroot={system.folder} -c k.c -I"
    before = build.check(f"{command}{system.folder}/usr/local/include", MISS, env=env)
    system.write({"usr/local/include/option.h": ""})
    assert build.check(f"{command}{copy.folder}", MISS, env=env) != before


def test_strings_that_seem_to_open_comments_take_little_memory(daemon):
    routes = "".join(f'#define ROUTE_{n} "/api/{n}/*"\n' for n in range(8000))
    project = Project(daemon, "first", {"k.c": routes})
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = f"{sys.executable} -c '{measure}' {daemon.host.build.cli} cc gcc -c {{}}/k.c"
    assert int(project.plain(command).stdout) < 300 * 1024  # KiB; all the overlaps are 1 GiB
    assert tally(daemon) == {MISS: 1}


def test_preprocessed_text_follows_its_headers_and_its_path(daemon):
    command = f"gcc {SEARCH} -E -P {{}}/src/k.c -o k.i"
    first = Project(daemon, "first", FILES)
    before = first.check(command, MISS, HIT)
    first.write({"common/up.h": "#define NEAR sizeof __FILE__\n"})
    assert first.check(command, MISS, HIT) != before
    Project(daemon, "second", FILES | {"common/up.h": "#define NEAR sizeof __FILE__\n"}).check(
        command, MISS
    )
    first.check(command.replace("-P", ""), "cc.not_a_compile")
    first.check(command.replace("-E", "-c"), "cc.unknown_flag")


def test_a_path_that_was_elsewhere_may_be_in_the_copy(daemon):
    """The second folder's prefix map applies to the header, and the first one's does not."""
    second = Project(daemon, "second", {"name.h": "int size = sizeof __FILE__;\n"})
    source = {"k.c": f'#include "{second.folder}/name.h"\n'}
    second.write(source)
    command = "gcc -ffile-prefix-map={}=. -c {}/k.c"
    Project(daemon, "first", source).check(command, MISS)
    second.check(command, MISS)


@pytest.mark.parametrize("flags", ["", "-ffile-prefix-map=/=/x/"])
def test_any_number_of_folders_keep_a_manifest_that_is_tied_to_them(daemon, flags):
    """The output has only the path's length, so no search of it would find the tie."""
    files = {"k.c": "int size = sizeof __FILE__;\n"}
    projects = [Project(daemon, "copy" + "y" * length, files) for length in range(6)]
    command = f"gcc {flags} -c {{}}/k.c"
    for project in projects:
        project.check(command, MISS)
    for project in projects:
        project.hit_without_probes(command)


# No other path has these names, which would tie their folders by chance.
UPWARDS = {
    "beside it": {"zeta/far.h": '#include "../theta/value.h"\n'},
    "through -I": {"zeta/far.h": "#include <on.h>\n", "iota/on.h": '#include "../theta/value.h"\n'},
    "by the search path": {"zeta/far.h": "#include <../theta/value.h>\n"},
}


@pytest.mark.parametrize("way", UPWARDS)
def test_a_system_header_above_its_folder_is_checked_where_it_is_found(daemon, way):
    """gcc opens it by its resolved path, which is in no folder of the command line."""
    build = Project(daemon, "build", {"k.c": "#include <far.h>\n" + VALUE})
    for value, name in enumerate(["first", "second"]):
        files = UPWARDS[way] | {"theta/value.h": f"#define FAR {value}\n"}
        folder = Project(daemon, name, files).folder
        search = f"-I{folder}/iota" if "iota/on.h" in files else ""
        build.check(f"gcc -isystem {folder}/zeta {search} -c k.c", MISS)


SYSTEM = "#pragma GCC system_header\n"
DEEP = "a/b/c/d/e/f/g/h/i/j/k/l/m/n/o/p/q/r/s/t/u/v/w/x/y/z/" * 2
UP = "../" * DEEP.count("/")
# The working folder, the flags, and the headers that lead to theta/value.h.
OUTER_FOLDERS = {
    "-isystem": ("zeta", "-isystem {}/../theta", {"theta/far.h": '#include "value.h"\n'}),
    "-idirafter": ("zeta", "-idirafter {}/../theta", {"theta/far.h": '#include "value.h"\n'}),
    "the parent": ("theta/zeta", "-isystem {}/..", {"theta/far.h": '#include "value.h"\n'}),
    "-I, from a system header": (
        "zeta",
        "-isystem {} -I{}/../theta",
        {"zeta/far.h": "#include <on.h>\n", "theta/on.h": '#include "value.h"\n'},
    ),
    "a pragma": (
        "zeta",
        "-I{}",
        {"zeta/far.h": '#include "../theta/on.h"\n', "theta/on.h": SYSTEM + '#include "value.h"\n'},
    ),
    "relative": (DEEP, f"-I{UP}theta", {"theta/far.h": SYSTEM + '#include "value.h"\n'}),
    "relative, from a system header": (
        DEEP,
        f"-isystem {{}}/zeta -I{UP}theta",
        {f"{DEEP}zeta/far.h": "#include <on.h>\n", "theta/on.h": '#include "value.h"\n'},
    ),
    "relative, in the directive": (
        DEEP,
        "-I.",
        {f"{DEEP}far.h": f'{SYSTEM}#include "{UP}theta/value.h"\n'},
    ),
}


@pytest.mark.parametrize("way", OUTER_FOLDERS)
def test_a_folder_that_is_reached_by_going_up_moves_with_the_copy(daemon, way):
    """gcc resolves the path of a system header there, and the trace then has no `..`."""
    inner, flags, headers = OUTER_FOLDERS[way]
    for value, name in enumerate(["first", "second"]):
        files = {f"{inner}/k.c": "#include <far.h>\n" + VALUE}
        project = Project(daemon, name, files | headers | {"theta/value.h": f"#define FAR {value}"})
        project.folder /= inner
        project.check(f"gcc {flags} -MD -c k.c", MISS, HIT)


def test_a_line_directive_may_name_an_absent_folder_that_only_the_copy_maps(daemon):
    source = '#line 1 "/nonesuch/theta/g.y"\nconst char *name = __FILE__;\n'
    project = Project(daemon, "first", {"k.c": source})
    for name in "zeta", "theta":
        project.check(f"gcc -ffile-prefix-map=/nonesuch/{name}=. -S k.c", MISS)


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ('#pragma GCC dependency "k.y"', ""),
        ('#pragma GCC \t dependency "k.y"', ""),
        ('#pragma GCC/**/depend\\\nency "k.y"', ""),
        ('#define DO(x) _Pragma(#x)\n#define OF_GCC(x) DO(GCC x)\nOF_GCC(dependency "k.y")', ""),
        (
            "#define DO(x) _Pragma(#x)\n#define X(x) DO(x)\nX(WORDS)",
            "'-DWORDS=GCC dependency \"k.y\"'",
        ),
    ],
    ids=range(5),
)
def test_a_pragma_that_compares_times_is_not_answered_by_a_manifest(daemon, source, flags):
    project = Project(daemon, "first", {"k.c": f"{source}\n", "k.y": ""})
    os.utime(project.folder / "k.y", (0, 0))
    project.check(f"gcc {flags} -c k.c", MISS, HIT)
    os.utime(project.folder / "k.c", (0, 0))
    os.utime(project.folder / "k.y")
    assert "older than" in project.check(f"gcc {flags} -c k.c", MISS)["stderr"]


def test_a_link_in_the_copy_is_noticed(daemon):
    """gcc looks beside a system header's resolved path, if that is the shorter one."""
    files = FILES | {"include/far.h": '#include "leaf.h"\n', "include/leaf.h": "#define FAR 1\n"}
    command = "gcc -isystem {}/include -c {}/src/k.c"
    Project(daemon, "first", files).check(command, MISS)
    moved = {"include/far.h": None, "x/far.h": files["include/far.h"], "x/leaf.h": "#define FAR 2"}
    second = Project(daemon, "second", files)
    second.write(moved)
    (second.folder / "include/far.h").symlink_to("../x/far.h")
    second.check(command, MISS)


@on_disk_only
@needs("strace")
def test_a_header_is_not_read_again_until_its_id_changes(daemon):
    project = Project(daemon, "first", FILES)
    mapped, copied = project.folder / "common/up.h", project.folder / "include/deep/leaf.h"
    before = copied.stat()
    env = {"ASAN_OPTIONS": "detect_leaks=0"}  # that does not work under strace
    with mapped.open("r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[-2:] = b"2\n"  # the page is now dirty, so the next write would change no timestamp
        wait_until(lambda: time.time() > mapped.stat().st_ctime + 2.1, "its id may be kept")
        project.check(COMPILE, MISS, env=env)
        words = ["strace", "-eopenat", daemon.host.build.cli, "cc", *project.words(COMPILE)]
        assert "leaf.h" not in daemon.host.run(*words, cwd=project.folder, env=env).stderr
        pages[-2:] = b"3\n"
        project.check(COMPILE, MISS, env=env)
    copied.write_text("#define FAR 21\n")
    os.utime(copied, ns=(before.st_atime_ns, before.st_mtime_ns))
    mapped.write_text("#define NEAR 2\n")
    project.check(COMPILE, MISS, env=env)


def test_sources_share_the_link_probe_until_a_library_changes(daemon):
    sources = {f"{name}.c": f"int g(void); int {name}(void) {{ return g(); }}\n" for name in "abc"}
    project = Project(daemon, "first", sources | {"g.c": "int g(void) { return 1; }\n"})
    (project.folder / "early").mkdir()
    project.plain("sh -c 'gcc -fPIC -c g.c && ar rcD libg.a g.o'")
    link = "gcc -shared -fPIC {}/%s.c -L{}/early -L{} -lg"

    def probes():
        return {e["key"]: e["hits"] for e in daemon.json("ls") if e["name"] == "..probe gcc"}

    project.check(link % "a", MISS)
    before = probes()
    project.check(link % "b", MISS)
    assert before and probes().keys() == before.keys()
    wait_until(lambda: all(probes().values()), "the second source has used each probe")
    for value in 2, 3:
        project.write({"g.c": f"int g(void) {{ return {value}; }}\n"})
        project.plain("sh -c 'gcc -fPIC -c g.c && ar rcD early/libg.a g.o'")
        project.check(link % "c", MISS)


# ---- Precompiled headers, as Inductor builds and uses them ----

DEFER = {"ONCECACHE_CC_DEFER_HEADER": 1}
KERNELS = {"pch/all.h": "#include <value.h>\n"} | {
    f"{name}/k.cpp": f"int {name}() {{ return value(); }}\n" for name in ("old", "fresh")
}


class Inductor:
    """A folder that has had a hit on the header."""

    def __init__(self, daemon):
        self.shared = Project(daemon, "shared", {"value.h": "inline int value() { return 1; }\n"})
        self.flags = f"-g1 -fPIC -I{self.shared.folder}"
        self.header = f"g++ {self.flags} -x c++-header {{}}/pch/all.h -o {{}}/pch/all.h.gch"
        first = Project(daemon, "first", KERNELS)
        first.cached(self.header, MISS, env=DEFER)
        self.built = (first.folder / "pch/all.h.gch").read_bytes()
        self.old = first.check(self.kernel("old"), MISS, env=DEFER)
        self.project = first.copy(LONGER)
        shutil.rmtree(first.folder)
        self.project.hit_without_probes(self.header, DEFER)
        self.precompiled = self.project.folder / "pch/all.h.gch"

    def kernel(self, name):
        maps = "-ffile-prefix-map={}=. -include {}/pch/all.h"
        return f"g++ {{}}/{name}/k.cpp {self.flags} {maps} -shared -o k.so"

    def remove(self, name):
        daemon = self.project.daemon
        daemon.cli("rm", *(entry["key"] for entry in results(daemon) if entry["name"] == name))

    def compile(self, name):
        """Returns how it was counted. The result must be what g++ then makes in that folder."""
        project, before = self.project, tally(self.project.daemon)
        project.spawn(self.kernel(name), env=DEFER).finish()
        made, counted = (project.folder / "k.so").read_bytes(), tally(project.daemon) - before
        project.plain(self.kernel(name))
        assert (project.folder / "k.so").read_bytes() == made
        return counted


def test_a_hit_on_a_kernel_needs_no_precompiled_header(daemon):
    inductor = Inductor(daemon)
    project, kernel = inductor.project, inductor.kernel("old")
    assert project.collect(lambda: project.hit_without_probes(kernel, DEFER)) == inductor.old
    assert not inductor.precompiled.exists()

    # A file that someone else has built is the one that counts.
    inductor.shared.write({"value.h": "inline int value() { return 2; }\n"})
    project.plain(inductor.header)
    assert project.check(kernel, MISS, env=DEFER) != inductor.old


def test_ranks_that_share_a_folder_are_spared_its_header_once(daemon):
    project = Project(daemon, "first", {"all.h": "#include <regex>\n"})
    command = "g++ -x c++-header {}/all.h -o {}/all.h.gch"
    project.cached(command, MISS, env=DEFER)
    (project.folder / "all.h.gch").unlink()
    for is_first in True, False:
        daemon.cli("stats", "--zero")
        project.spawn(command, env=DEFER).finish()
        stats = daemon.stats()
        assert (stats["hits"], stats["spared_ns"] > 0) == (1, is_first)


@pytest.mark.parametrize("kernel", ["old", "fresh"])
@pytest.mark.parametrize("is_evicted", [False, True])
def test_a_miss_gets_the_precompiled_header_first(daemon, kernel, is_evicted):
    """The old kernel still has its manifest, and the fresh one has to be probed."""
    inductor = Inductor(daemon)
    inductor.remove("k.cpp")
    if is_evicted:
        inductor.remove("all.h")
    assert inductor.compile(kernel) == ({MISS: 2} if is_evicted else {HIT: 1, MISS: 1})
    assert is_evicted or inductor.precompiled.read_bytes() == inductor.built
    inductor.project.check(inductor.kernel(kernel), HIT, env=PROBES)


@pytest.mark.parametrize("is_evicted", [False, True])
def test_a_header_that_has_changed_since_its_hit_is_read_as_text(daemon, is_evicted):
    inductor = Inductor(daemon)
    if is_evicted:
        inductor.remove("k.cpp")
    inductor.shared.write({"value.h": "inline int value() { return 2; }\n"})
    assert inductor.compile("old") == {MISS: 1}
    assert not inductor.precompiled.exists()


@pytest.mark.slow
def test_a_compile_goes_on_without_the_header_if_its_fetcher_has_stopped(daemon):
    inductor = Inductor(daemon)
    with inductor.precompiled.with_suffix("").open() as header:
        fcntl.flock(header, fcntl.LOCK_EX)
        assert inductor.compile("fresh") == {MISS: 1}
    assert not inductor.precompiled.exists()
