"""`oncecache cc`, with inline assembly that makes the assembler read a file."""

import os

import pytest

from cc_projects import HIT, MISS, Project, needs_tracer, tally
from tools import needs

pytestmark = [pytest.mark.cc, needs("gcc", "g++")]

COMPILERS = ["gcc", pytest.param("clang", marks=needs("clang"))]
MACRO = r'asm(".macro twice a\n\\a\n\\a\n.endm\ntwice nop");' "\n"

# Each makes the assembler read the file `data`.
READS = {
    "capitals": r'asm(".INCBIN \"data\"");',
    "pieces": 'asm(".inc"\n#line 90\n"bin \\"data\\"");',
    "include": r'asm(".inc" "lude \"data\"");',
    "hex escape": r'asm("\x2eincbin \"data\"");',
    "octal escape": r'asm(".\151ncbin \"data\"");',
    "raw strings": r"""int n = 1'0, q = '"'; auto s = R"(")"; asm(R"x(.inc)x" R"(bin "data")");""",
    "after a number": "double d = 1.e1'0;\n" r'asm(".incbin \"data\"");',
    "after a raw string": 'auto s = R"x(\n# 1 )x"; ' r'asm(".incbin \"data\"");',
    "around a definition": 'asm("nop\\n"\n#define X\n' r'".incbin \"data\"");',
    "macro": r'asm(".macro m a\n.inc\\a \"data\"\n.endm\nm bin");',
    "loop": r'asm(".irp a,bin\n.inc\\a \"data\"\n.endr");',
    "dialect": r'void f() { asm volatile(".inc{bin|} \"data\"" ::); }',
    "operand": r'extern "C" void bin(); void f() { asm(".inc%c0 \"data\"" :: "i"(bin)); }',
    "symbol": r'void g() asm(".incb"); void f() { asm("%c0in \"data\"" :: "i"(g)); }',
}


def check_not_stale(project, command, name="data", outcome="cc.hidden_input"):
    results = []
    for value in (1, 2):
        project.write({name: f".byte {value}\n"})
        results.append(project.check(command, outcome))
    assert results[0] != results[1]


@pytest.mark.parametrize("compiler", [*COMPILERS, pytest.param("bin/clang", marks=needs("clang"))])
@pytest.mark.parametrize("how", READS)
def test_an_assembler_that_reads_a_file_is_not_cached(daemon, compiler, how):
    if how in ("dialect", "operand", "symbol") and os.uname().machine != "x86_64":
        pytest.skip("this assembly is for x86-64")
    project = Project(daemon, "a", {"k.cc": f"{READS[how]}\n"})
    # A compile behind a script is not traced.
    project.write_script("bin/clang", '#!/bin/sh\nclang "$@"\n')
    check_not_stale(project, f"{compiler} -fno-pie -c k.cc")


@needs("clang")
@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", '#define USAGE R"(\nusage: tool FILE\n)"\n' r'asm(".incbin \"data\"");'),
        ("-fms-extensions", 'void f() { __asm { .incbin "data" } }'),
    ],
    ids=["definition of several lines", "block"],
)
def test_a_read_that_only_clang_accepts_is_not_cached(daemon, flags, code):
    if flags and os.uname().machine != "x86_64":
        pytest.skip("these blocks are for x86-64")
    project = Project(daemon, "a", {"k.cc": f"{code}\n", "data": ".byte 1\n"})
    project.write_script("bin/clang", '#!/bin/sh\nclang "$@"\n')
    for compiler in ("clang", "bin/clang"):
        project.check(f"{compiler} {flags} -c k.cc", "cc.hidden_input")


@pytest.mark.parametrize(
    "command",
    [
        "gcc -pipe -c k.c",
        "gcc -g -shared k.c -o k.so",
        "gcc -c section.c",
        "gcc -include k.h -c empty.c",
        pytest.param("clang -S k.c", marks=needs("clang")),
        pytest.param("clang -include-pch k.pch -c empty.c", marks=needs("clang")),
        pytest.param("bin/clang -c k.c", marks=needs("clang")),
    ],
)
def test_a_read_is_caught_however_the_assembler_is_reached(daemon, command):
    code = f"{READS['loop']}\n"
    section = r'__attribute__((section(".data\n\056incbin \"data\"\n#"))) int k = 1;'
    files = {"k.c": code, "k.h": code, "empty.c": "", "section.c": f"{section}\n"}
    project = Project(daemon, "a", files)
    project.write_script("bin/clang", '#!/bin/sh\nexec clang -fno-integrated-as "$@"\n')
    if "k.h" in command:
        project.plain("gcc k.h")
    if "k.pch" in command:
        project.plain("clang k.h -o k.pch")
    check_not_stale(project, command)


def test_a_read_of_a_file_with_the_sources_name_is_in_the_key(daemon):
    """The assembler's report has that name in any case."""
    project = Project(daemon, "a", {"src/k.c": r'asm("\x2eincbin \"k.c\"");' "\n"})
    check_not_stale(project, "gcc -c src/k.c", "k.c", MISS)


def test_an_assembler_that_does_not_report_is_not_cached(daemon):
    project = Project(daemon, "a", {"k.c": "int k;\n"})
    drop = 'for word; do shift; case "$word" in --MD=*) ;; *) set -- "$@" "$word";; esac; done'
    project.write_script("bin/as", f'#!/bin/sh\n{drop}\nexec as "$@"\n')
    project.check("gcc -Bbin -c k.c", "cc.hidden_input")


@pytest.mark.parametrize("compiler", COMPILERS)
def test_assembly_that_reads_no_file_is_cached(daemon, compiler):
    source = r"""#include <cstdio>
#include <thread>
#define UNUSED asm(".incbin \"data\"")
const char *text = "asm(\".incbin\")", *message = "asm is not supported";
void alias(const char *);
void describe() { alias("The short name."); }
void f() { asm volatile("nop\n\t.p2align 4\n.L%=:" ::: "memory"); }
"""
    if compiler == "gcc":
        source += MACRO
    project = Project(daemon, "a", {"my $k.cc": source})
    project.check(f"{compiler} -c 'my $k.cc'", MISS, HIT)


@needs("clang")
@needs_tracer
@pytest.mark.parametrize("flags", ["-c", "-S", "-g -shared", "-save-temps -c"])
def test_clang_is_judged_by_what_it_opens(daemon, flags):
    files = {"k.c": f"{READS['loop']}\n", "macro.c": f"#include <stdio.h>\n{MACRO}", "data": ""}
    project = Project(daemon, "a", files)
    verbose = {"ONCECACHE_CC_VERBOSE": "1"}
    refused = project.cached(f"clang {flags} k.c -o out", "cc.hidden_input", env=verbose)
    assert "the assembler read data" in refused.stderr
    for outcome in (MISS, HIT):
        project.cached(f"clang {flags} macro.c -o out", outcome)


@needs("clang")
@pytest.mark.parametrize("name", ["data", "./data", "{}/data"])
@pytest.mark.parametrize("look", ['#if __has_include("data")\n#endif', '#include "data"'])
def test_a_read_of_a_file_that_the_preprocessor_opened_too_is_caught(daemon, look, name):
    project = Project(daemon, "a", {"data": "// 1\n"})
    name = name.format(project.folder)
    project.write({"k.c": f'{look}\nasm(".incbin \\"{name}\\"");\n'})
    project.check("clang -c k.c", "cc.hidden_input")


@needs("clang", "strace")
@needs_tracer
@pytest.mark.parametrize("first", ["traced", "untraced"])
def test_without_seccomp_clang_is_judged_by_the_text(daemon, first):
    """The second call finds the first one's manifest, if there is one."""
    files = {"k.c": f"{READS['loop']}\n", "data": "", "macro.c": MACRO, "plain.c": 'asm("nop");\n'}
    project = Project(daemon, "a", files)
    refuse = "strace -f -o /dev/null -e trace=seccomp -e inject=seccomp:error=EINVAL"

    def counted(source):
        before = tally(daemon)
        command = f"{refuse} {daemon.host.build.cli} cc clang -c {source}"
        project.plain(command, env={"ASAN_OPTIONS": "detect_leaks=0"})
        return [*(tally(daemon) - before)]

    if first == "traced":
        project.cached("clang -c k.c", "cc.hidden_input")
    assert counted("k.c") == counted("macro.c") == ["cc.hidden_input"]
    assert counted("plain.c") == [MISS]
    project.cached("clang -c macro.c", MISS)
    assert counted("macro.c") == [HIT]


@needs("clang")
@pytest.mark.parametrize("compiler", ["clang", "bin/clang"])
def test_a_read_that_only_the_precompiled_header_has_is_caught(daemon, compiler):
    header = f"#ifdef EMBED\n{READS['capitals']}\n#endif\n"
    project = Project(daemon, "a", {"k.h": header, "k.c": "int k;\n"})
    project.write_script("bin/clang", '#!/bin/sh\nclang "$@"\n')
    project.plain("clang -DEMBED k.h -o k.pch")
    check_not_stale(project, f"{compiler} -include-pch k.pch -c k.c")


@needs("clang")
@needs_tracer
def test_a_precompiled_header_that_reads_no_file_is_cached(daemon):
    project = Project(daemon, "a", {"k.h": f"#include <stdio.h>\n{MACRO}", "k.c": "int k;\n"})
    project.plain("clang k.h -o k.h.pch")
    project.check("clang -include k.h -c k.c", MISS, HIT)


@needs("clang")
def test_a_compile_succeeds_with_any_number_of_free_descriptors(daemon):
    """With one of these limits, the wrapper has no room for the trace's listener."""
    project = Project(daemon, "a", {"k.c": "int k = V;\n"})
    for limit in range(10, 20):
        command = f"prlimit --nofile={limit} {daemon.host.build.cli} cc clang -DV={limit} -c k.c"
        wanted = project.collect(lambda limit=limit: project.plain(f"clang -DV={limit} -c k.c"))
        assert project.collect(lambda command=command: project.plain(command)) == wanted
