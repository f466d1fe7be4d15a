"""`oncecache cc`, with inputs that leave no trace in the preprocessed text or in a file's bytes."""

import os
import shlex
import struct

import pytest

from cc_projects import HIT, MISS, Project, needs_tracer, tally
from harness import ROOT
from tools import needs

pytestmark = [pytest.mark.cc, needs("gcc", "g++")]

COMPILERS = ["gcc", pytest.param("clang", marks=needs("clang"))]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        pytest.param(
            "clang -x c++ -c",
            "template <class T> auto f(T) { return __PRETTY_FUNCTION__; } auto name = f([] {});",
            marks=needs("clang"),
        ),
        pytest.param(
            "clang -c",
            "struct { int a; } s; int printf(const char *, ...);"
            "void f(void) { __builtin_dump_struct(&s, &printf); }",
            marks=needs("clang"),
        ),
        ("gcc -isystem system -c", "#include <where.h>\nconst char *name = WHERE;"),
        ("gcc -S", 'void f(void) { __asm__("nop"); }'),
    ],
)
def test_a_source_without_a_folder_can_still_be_named_in_the_output(daemon, flags, code):
    files = {"k.c": f"{code}\n", "system/where.h": "#define WHERE __builtin_FILE()\n"}
    project = Project(daemon, "a", files)
    assert project.check(f"{flags} k.c", MISS, HIT) != project.check(f"{flags} {{}}/k.c", MISS)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_macro_that_would_name_the_source_counts_only_if_it_is_used(daemon, compiler):
    project = Project(daemon, "a", {"k.c": "#include <assert.h>\nint k;\n"})
    project.check(f"{compiler} -c k.c", MISS)
    project.check(f"{compiler} -c {{}}/k.c", HIT)


def test_a_precompiled_header_depends_on_its_macros(daemon):
    header = "#if __has_include(<extra.h>)\n#define V 1\n#else\n#define V 2\n#endif\n"
    project = Project(daemon, "a", {"all.h": header, "k.c": "int v = V;\n"})
    project.cached("gcc -I. all.h", MISS)
    without = project.collect(lambda: project.plain("gcc -include all.h -S k.c"))
    project.write({"extra.h": ""})
    project.cached("gcc -I. all.h", MISS)
    assert project.collect(lambda: project.plain("gcc -include all.h -S k.c")) != without


@pytest.mark.parametrize(
    ("compiler", "values", "code"),
    [
        pytest.param(
            "clang",
            (1, 8),
            "#pragma pack(V)\nstruct s { char c; long l; };\nint size = sizeof(struct s);",
            marks=needs("clang"),
        ),
        ("gcc", ("x", "y"), "#pragma redefine_extname f V\nvoid f(void);\nvoid *p = f;"),
    ],
    ids=["clang", "gcc"],
)
def test_a_macro_that_only_a_pragma_uses_counts(daemon, compiler, values, code):
    choice = '#if __has_include("extra.h")\n#define V {}\n#else\n#define V {}\n#endif\n'
    project = Project(daemon, "a", {"k.c": f"{choice.format(*values)}{code}\n"})
    without = project.check(f"{compiler} -c k.c", MISS, HIT)
    project.write({"extra.h": ""})
    assert project.check(f"{compiler} -c k.c", MISS) != without


POP = '#define POP _Pragma("pop_macro(\\"V\\")")\n'
PASTE = '#define PRAGMA(text) _Pragma(#text)\n#define PASTE(a, b) PRAGMA(a##b("V"))\n'
PACKED = "struct s { char c; long l; };\nint size = sizeof(struct s);"


def popping_source(pop, code):
    pushed = '#define V 1\n#pragma push_macro("V")\n#undef V\n#define V 8\n#define SAME(v) v\n'
    return f'{pushed}#if __has_include("extra.h")\n{pop}\n#endif\n{code}\n'


@needs("clang")
@pytest.mark.parametrize(
    ("flags", "pop", "pragma"),
    [
        ("", '#pragma pop_macro("V")', "#pragma pack(V)"),
        ("", '#pragma pop_macro("V")', '  _Pragma("pack(push,SAME(V))")'),
        ("-include pop.h", "POP", "#pragma pack(V)"),
        (shlex.quote(r'-DPOP=_Pragma("pop_macro(\"V\")")'), "POP", "#pragma pack(V)"),
        ("-include paste.h", "PASTE(pop_, macro)", "#pragma pack(V)"),
        ("-imacros early.h", "", "#pragma pack(EARLY)"),
    ],
    ids=["plain", "operator", "header", "flag", "pasted", "imacros"],
)
def test_a_pragma_whose_macro_may_have_been_popped_is_not_cached(daemon, flags, pop, pragma):
    files = {
        "k.c": popping_source(pop, f"{pragma}\n{PACKED}"),
        "pop.h": POP,
        "paste.h": PASTE,
        "early.h": popping_source('#pragma pop_macro("V")', "").replace("V", "EARLY"),
    }
    project = Project(daemon, "a", files)
    command = f"clang {flags} -c k.c"
    without = project.check(command, MISS, HIT)
    project.write({"extra.h": ""})
    assert project.check(command, "cc.hidden_input")["k.o"] != without["k.o"]


@needs("clang")
@pytest.mark.parametrize("pop", ["POP", "PASTE(pop_, macro)"])
def test_a_macro_may_be_popped_in_the_arguments_of_a_pragma(daemon, pop):
    source = '#define V 1\n#pragma push_macro("V")\n#undef V\n#define V 8\n'
    source += '#if __has_include("extra.h")\n#pragma push_macro("V")\n#endif\n'
    source += f"#pragma pack({pop} V)\n{PACKED}\n"
    project = Project(daemon, "a", {"k.c": POP + PASTE + source})
    without = project.check("clang -c k.c", "cc.hidden_input")
    project.write({"extra.h": ""})
    assert project.check("clang -c k.c", "cc.hidden_input")["k.o"] != without["k.o"]


@needs("clang")
@needs_tracer
@pytest.mark.parametrize("flags", ["-c", "-shared -lm -Werror", "-E -P -o k.i"])
def test_a_pragma_whose_macro_is_not_popped_hits_without_probes(daemon, flags):
    project = Project(daemon, "a", {"k.c": f"#define V 1\n#pragma pack(V)\n{PACKED}\n"})
    project.check(f"clang {flags} k.c", MISS)
    project.hit_without_probes(f"clang {flags} k.c")


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_popped_macro_that_no_pragma_uses_is_cached(daemon, compiler):
    source = popping_source('#pragma pop_macro("V")', "#pragma pack(4)\nint v = V;")
    project = Project(daemon, "a", {"k.c": source})
    without = project.check(f"{compiler} -c k.c", MISS, HIT)
    project.write({"extra.h": ""})
    assert project.check(f"{compiler} -c k.c", MISS, HIT) != without


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_warning_of_the_preprocessor_alone_is_not_lost(daemon, compiler):
    source = "#if !__has_include(<fast.h>)\n#warning slow\n#endif\n"
    project = Project(daemon, "a", {"k.c": source, "fast.h": ""})
    command = f"{compiler} -I. -c {{}}/k.c"
    project.check(command, MISS)
    project.check(f"{command} -Werror", MISS)
    project.write({"fast.h": None})
    assert "slow" in project.check(command, MISS, HIT)["stderr"]
    project.check(f"{command} -Werror", None, status=1)
    other = project.copy("b")
    other.write({"fast.h": None})
    other.check(command, HIT)


def test_a_warning_about_a_file_that_is_not_used_is_not_lost(daemon):
    project = Project(daemon, "a", {"k.c": "int k;\n", "all.h": ""})
    command = "gcc -Winvalid-pch -Ifolder -include all.h -c k.c"
    project.check(command, MISS)
    for name in ("folder", "all.h.gch"):
        project.write({name: "neither a folder nor a precompiled header\n"})
        assert name in project.check(command, MISS, HIT)["stderr"]


@needs("clang")
def test_a_warning_that_only_a_probe_gets_is_no_error(daemon):
    project = Project(daemon, "a", {"k.c": "int k;\n"})
    for flag in ("-Werror", "-Werror=unused-command-line-argument"):
        project.check(f"clang {flag} -shared k.c -o k.so -lm -Wl,-z,now", MISS, HIT)


@needs("clang")
def test_a_path_in_the_words_of_a_warning_gives_each_folder_its_own_entry(daemon):
    files = {"k.c": '#include "k.h"\n#include "k.h"\n', "k.h": "typedef int number;\n"}
    project = Project(daemon, "a", files)
    for each in (project, project.copy("b")):
        made = each.check("clang -std=c99 -c {}/k.c", MISS, HIT)
        assert f"'{each.folder}/k.h' included multiple times" in made["stderr"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_key_shows_whether_pragma_once_merges_two_equal_headers(daemon, compiler):
    """For `#pragma once`, gcc goes by the time and clang by the inode."""
    header = "#pragma once\n1,\n"
    source = 'int list[] = {\n#include "one.h"\n#include "two.h"\n};\n'
    project = Project(daemon, "a", {"k.c": source, "one.h": header})
    two = project.folder / "two.h"
    two.symlink_to("one.h")
    once = project.check(f"{compiler} -c k.c", MISS, HIT)
    two.unlink()
    two.write_text(header)
    os.utime(two, (1, 1))
    assert project.check(f"{compiler} -c k.c", MISS, HIT) != once
    os.utime(project.folder / "one.h", (1, 1))
    project.check(f"{compiler} -c k.c", HIT)


def test_a_header_behind_a_macro_that_a_pragma_defines_is_not_missed(daemon):
    source = '#pragma GCC optimize("O2")\n#ifdef __OPTIMIZE__\n#include "fast.h"\n#endif\n'
    project = Project(daemon, "a", {"k.c": source, "fast.h": "int v = 1;\n"})
    project.check("gcc -c k.c", "cc.hidden_input")
    project.check("g++ -c k.c", MISS)
    if os.uname().machine == "x86_64":
        project.write({"k.c": "#include <emmintrin.h>\n#include <pmmintrin.h>\n"})
        project.check("gcc -c k.c", MISS, HIT)


@needs_tracer
def test_a_shadow_is_noticed_through_the_working_folders_name_in_proc(daemon):
    files = {"k.c": "#include <v.h>\n", "first/.keep": "", "second/v.h": "int v = 1;\n"}
    project = Project(daemon, "a", files)
    command = "gcc -I/proc/self/cwd/first -Isecond -c k.c"
    project.check(command, MISS, HIT)
    project.write({"first/v.h": "int v = 2;\n"})
    project.check(command, MISS)


@pytest.mark.parametrize(
    "rest",
    [
        "-include <(echo '#define V 1') k.c",
        "-imacros <(echo '#define V 1') k.c",
        pytest.param("includes.c 9< <(echo '#define V 1')", marks=needs_tracer),
    ],
)
def test_a_probe_does_not_drain_a_pipe(daemon, rest):
    source = "#ifdef V\nint v;\n#endif\n"
    project = Project(daemon, "a", {"k.c": source, "includes.c": f'#include "/dev/fd/9"\n{source}'})

    def run(launcher):
        line = shlex.quote(f"{launcher} gcc -S -o k.s {rest}")
        return project.collect(lambda: project.plain(f"bash -c {line}"))

    assert run(f"{daemon.host.build.cli} cc") == run("")
    assert tally(daemon) == {"cc.hidden_input": 1}


def test_a_warning_quotes_the_file_that_a_line_directive_names(daemon):
    project = Project(daemon, "a", {"k.c": '#line 1 "k.y"\nvoid f(void) { int unused; }\n'})
    project.check("gcc -Wall -c k.c", MISS)
    for grammar in ("first", "second"):
        project.write({"k.y": f"{grammar}\n"})
        assert grammar in project.check("gcc -Wall -c k.c", MISS, HIT)["stderr"]


@needs("clang")
def test_a_library_that_only_the_source_names_is_not_missed(daemon):
    project = Project(daemon, "a", {"k.c": '#pragma comment ( lib, "m")\n'})
    project.cached("clang -shared k.c -o k.so", "cc.hidden_input")
    project.cached("clang -c k.c", MISS)


@needs("clang")
@pytest.mark.parametrize("flag", ["-g", "-fsanitize=undefined"])
def test_the_output_never_names_the_folder_of_a_dump(daemon, flag):
    project = Project(daemon, "a", {"k.c": "int k;\n"})
    project.check(f"clang {flag} -c k.c", MISS)
    project.check(f"clang {flag} -save-temps -c k.c", "cc.unknown_flag")


def test_a_fat_binary_that_cannot_be_decompressed_may_hold_any_path(daemon):
    """gcc embeds nvcc's output as an array, which lets the test alter its headers."""
    samples = ROOT / "tests" / "fuzz" / "corpus" / "cc_results"
    lz4, zstd = ((samples / name).read_bytes() for name in ("lz4", "zstd"))

    def altered(offset, data):
        return lz4[:offset] + data + lz4[offset + len(data) :]

    first, second = Project(daemon, "a", {}), Project(daemon, "b", {})
    for what, content, outcome in [
        ("both encodings", lz4 + zstd, HIT),
        ("the magic by chance", lz4[:4] + b"anything", HIT),
        ("a new version", altered(4, b"\2"), MISS),
        ("a longer header", altered(6, b"\x18"), MISS),
        ("a new encoding", altered(16 + 41, b"\x40"), MISS),
        ("a stream that is cut short", altered(16 + 16, struct.pack("<I", 20)), MISS),
    ]:
        source = {"k.c": f"char data[] = {{{str(list(content))[1:-1]}}}; // {what}\n"}
        for project, expected in (first, MISS), (second, outcome):
            project.write(source)
            project.cached("gcc -c {}/k.c", expected)


@needs("ld.gold")
def test_the_output_never_names_the_private_folder(daemon):
    project = Project(daemon, "a", {"k.c": '#include <stdio.h>\nvoid f(void) { puts("f"); }\n'})
    command = "gcc -shared -fPIC -fuse-ld=gold k.c -o k.so"
    project.check(command, "cc.system_error")
    project.check(f"{command} -Wl,-soname,k.so", MISS, HIT)
