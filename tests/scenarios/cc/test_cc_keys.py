"""`oncecache cc` with gcc and clang: each input is changed alone, and the result stays right."""

import os
import shutil
import time

import pytest

from cc_projects import HIT, MISS, Project, needs_tracer
from harness import wait_until
from tools import needs, on_disk_only

pytestmark = [pytest.mark.cc, needs("gcc", "g++")]

COMPILERS = ["gcc", pytest.param("clang", marks=needs("clang"))]

FILES = {
    "src/k.c": """#include "near.h"
#include <far.h>
#define HAS(name) __has_include(name)
#if HAS(<extra.h>)
int extra = 1;
#endif
int f(void) { return NEAR + FAR + VALUE; }
""",
    "src/near.h": "#define NEAR 1\n",
    "first/other.h": "",
    "second/far.h": '#include "deep/leaf.h"\n',
    "second/deep/leaf.h": "#define FAR 20\n",
}
FLAGS = "-DVALUE=300 -Iabsent -Ifirst -Isecond"
COMPILE = f"{FLAGS} -c src/k.c -o k.o"

CHANGES = {
    "source": {"src/k.c": FILES["src/k.c"] + "int more;\n"},
    "header": {"src/near.h": "#define NEAR 2\n"},
    "header of a header": {"second/deep/leaf.h": "#define FAR 30\n"},
    "shadow in an earlier folder": {"first/far.h": "#define FAR 40\n"},
    "shadow in a new folder": {"absent/far.h": "#define FAR 50\n"},
    "header that is only tested for": {"second/extra.h": ""},
    "header that gives way": {"src/near.h": None, "second/near.h": "#define NEAR 3\n"},
}


@pytest.fixture
def project(daemon):
    return Project(daemon, "a", FILES)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_each_changed_file_misses_and_the_old_state_hits_again(project, compiler):
    command = f"{compiler} {COMPILE}"
    first = project.check(command, MISS, HIT)
    for what, change in CHANGES.items():
        project.write(change)
        assert project.check(command, MISS) != first, what
        project.write({name: FILES.get(name) for name in change})
        assert project.collect(lambda: project.cached(command, HIT)) == first, what


def test_flags_and_their_order_are_in_the_key(project):
    for flags in ("", "-O2", "-O2 -O0", "-O0 -O2", "-fPIC", "-UVALUE -DVALUE=1", "-x c++", "-S"):
        project.check(f"gcc {FLAGS} {flags} -c src/k.c -o k.o", MISS)
    project.check(f"g++ {COMPILE}", MISS)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_same_source_in_another_folder_hits(project, compiler):
    absolute = "-DVALUE=300 -I{}/first -I{}/second -c {}/src/k.c -o {}/other.o"
    project.check(f"{compiler} {COMPILE}", MISS)
    project.copy("b").check(f"{compiler} {COMPILE}", HIT)
    project.copy("c d").check(f"{compiler} {absolute}", HIT)


@needs_tracer
def test_a_manifest_avoids_the_probes_in_any_folder_and_rank(project):
    project.check(f"gcc {COMPILE}", MISS)
    other = project.copy("b")
    shutil.rmtree(project.folder)
    other.hit_without_probes(f"gcc {FLAGS} -c src/k.c -o else.o", env={"RANK": 3})
    other.write(CHANGES["shadow in an earlier folder"])
    other.check(f"gcc {COMPILE}", MISS)


def test_a_folder_that_was_searched_under_another_name_is_not_forgotten(project):
    command = f"gcc -Ifirst -I{project.folder}/first {COMPILE}"
    project.check(command, MISS)
    project.write({"first/far.h": "#define FAR 40\n"})
    project.copy("b").check(command, MISS)


def test_a_link_that_leads_elsewhere_misses(project):
    project.write({"1/far.h": "#define FAR 1\n", "2/far.h": "#define FAR 2\n"})
    link = project.folder / "a-link-with-a-long-name"
    for target in ("1", "2"):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        project.check(f"gcc -DVALUE=1 -isystem {link} -c src/k.c", MISS, HIT)


def test_a_comment_that_changes_only_a_warning_misses(daemon):
    source = "int f(int x) { switch (x) { case 1: x++; /* %s */ case 2: x++; } return x; }\n"
    project = Project(daemon, "a", {"k.c": source % "fall through"})
    assert not project.check("gcc -Wextra -c k.c", MISS)["stderr"]
    project.write({"k.c": source % "fall thrxugh"})
    assert project.check("gcc -Wextra -c k.c", MISS, HIT)["stderr"]


@pytest.mark.parametrize("variable", ["CPATH", "C_INCLUDE_PATH"])
def test_search_paths_in_the_environment_count(project, variable):
    project.write({"first/far.h": "#define FAR 40\n"})
    for folder in ("first", "second"):
        project.check("gcc -DVALUE=1 -c src/k.c", MISS, HIT, env={variable: folder})


def test_response_files_count_by_what_they_say(project):
    project.write({"outer": "@inner -c 'src/k.c'\n-o k.o", "inner": FLAGS})
    project.check("gcc @outer", MISS)
    project.check(f"gcc {COMPILE}", HIT)
    project.write({"inner": FLAGS.replace("300", "400")})
    project.check("gcc @outer", MISS)


@pytest.mark.parametrize(
    ("compiler", "flags", "code"),
    [
        ("gcc", "", "const char *name = __FILE__;"),
        ("gcc", "-g", ""),
        ("gcc", "-g -gz -ffile-prefix-map=/nowhere=.", ""),
        ("gcc", "-fsanitize=undefined", "int f(int x) { return x + 1; }"),
        ("gcc", "-O2", "void f(char *to) { __builtin_strcpy(to, __builtin_FILE()); }"),
        ("gcc", "-isystem{}/system", "#include <where.h>"),
        pytest.param(
            "clang",
            "-x c++",
            "template <class T> auto f(T) { return __PRETTY_FUNCTION__; } auto name = f([] {});",
            marks=needs("clang"),
        ),
    ],
)
def test_a_path_in_the_output_gives_each_folder_its_own_entry(daemon, compiler, flags, code):
    where = "const char *where(void) { return __builtin_FILE(); }\n"
    first = Project(daemon, "a", {"k.c": f"{code}\nint x;\n", "system/where.h": where})
    second = first.copy("b")
    command = f"{compiler} {flags} -c {{}}/k.c -o k.o"
    assert first.check(command, MISS, HIT) != second.check(command, MISS, HIT)
    first.check(command, HIT)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_prefix_map_lets_debug_builds_hit_across_folders(project, compiler):
    command = f"{compiler} -g -ffile-prefix-map={{}}=%s {FLAGS} -c {{}}/src/k.c -o k.o"
    project.check(command % "/src", MISS)
    other = project.copy("b")
    other.check(command % "/src", HIT)
    other.check(command % "/else", MISS)
    other.check((command % "/src").replace("{}=", "{}/src="), MISS)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_only_a_map_that_reaches_the_code_hides_a_name_that_it_asks_for(daemon, compiler):
    # The one letter in which the folders differ, so no search of the output could find the path.
    letter = f"__builtin_FILE()[{len(str(daemon.host.folder)) + 1}]"
    first = Project(daemon, "a", {"k.c": f"char f(void) {{ return {letter}; }}\n"})
    second = first.copy("b")
    for flag, outcome in (("-ffile-prefix-map", HIT), ("-fdebug-prefix-map", MISS)):
        command = f"{compiler} -O2 -w {flag}={{}}=/{'x' * 80} -c {{}}/k.c"
        first.check(command, MISS)
        second.check(command, outcome)


def test_the_compilers_own_parts_count_by_their_bytes(project):
    for folder in ("one", "two"):
        (project.folder / folder).mkdir()
        shutil.copy(shutil.which("as"), project.folder / folder / "as")
    project.check(f"gcc -B{{}}/one {COMPILE}", MISS)
    project.check(f"gcc -B{{}}/two {COMPILE}", HIT)
    with (project.folder / "two" / "as").open("ab") as assembler:
        assembler.write(b"the same version, and the same build id")
    project.check(f"gcc -B{{}}/two {COMPILE}", MISS)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_native_counts_as_what_it_resolves_to(project, compiler):
    project.check(f"{compiler} -march=native {COMPILE}", MISS, HIT)
    (entry,) = (entry for entry in project.daemon.json("ls") if entry["name"] == "k.c")
    shown = project.daemon.json("show", entry["key"])
    fields = {field["name"]: field["text"] for field in shown["fields"]}
    resolved = fields["target"].split()[0]
    assert resolved != "native"
    assert resolved in project.plain(f"{compiler} -### -march=native {COMPILE}").stderr
    version = project.plain(f"{compiler} -dumpversion").stdout.strip()
    assert fields["compiler"].startswith(f"{compiler} {version}")


LIBRARY = {
    "k.c": "int helper(void);\nint f(void) { return helper(); }\n",
    "one.c": "int helper(void) { return 1; }\n",
    "two.c": "int helper(void) { return 2; }\n",
    "early/.keep": "",
    "late/.keep": "",
}


@pytest.fixture
def library(daemon):
    project = Project(daemon, "a", LIBRARY)
    project.plain("gcc -fPIC -c one.c two.c")
    project.plain("ar rcD late/libhelper.a one.o")
    return project


@pytest.mark.parametrize(
    "driver",
    [
        "gcc",
        pytest.param("gcc -fuse-ld=gold", marks=needs("ld.gold")),
        pytest.param("clang -fuse-ld=lld", marks=needs("clang", "ld.lld")),
    ],
)
def test_a_shared_library_depends_on_what_the_linker_finds(library, driver):
    command = f"{driver} -shared -fPIC k.c -o k.so -Learly -Llate -lhelper -Wl,-z,now,-rpath,/x"
    results = [library.check(command, MISS, HIT)]
    for change in (
        "ar rcDb one.o late/libhelper.a two.o",
        "gcc -shared one.o -o late/libhelper.so",
        "sh -c 'echo \"INPUT({}/one.o)\" > early/libhelper.so'",
        "gcc -fPIC -O2 -c two.c -o one.o",
    ):
        library.plain(change)
        results.append(library.check(command, MISS))
        assert results[-1] != results[-2], change


def test_linked_files_and_variables_count(library):
    library.plain("ar rcD early/libhelper.a two.o")
    link = "gcc -shared -fPIC k.c -o k.so"
    for folder in ("early", "late"):
        library.check(f"{link} -lhelper", MISS, env={"LIBRARY_PATH": folder})
    library.check(f"{link} -lhelper", MISS, env={"LIBRARY_PATH": "late", "LD_RUN_PATH": "/x"})
    library.check(f"{link} one.o", MISS, HIT)
    library.plain("cp two.o one.o")
    library.check(f"{link} one.o", MISS)
    library.plain("ar rcT thin.a two.o")
    library.check(f"{link} thin.a", "cc.hidden_input")


@on_disk_only
def test_a_large_files_remembered_digest_does_not_outlive_its_bytes(library):
    library.write({"large.c": 'char large[1 << 20] = "first";\n'})
    library.plain("gcc -fPIC -c large.c")
    large, command = library.folder / "large.o", "gcc -shared -fPIC k.c large.o -o k.so"
    before = large.stat()

    def let_it_settle():
        wait_until(lambda: time.time() > large.stat().st_ctime + 2.1, "its digest may be kept")

    let_it_settle()
    library.check(command, MISS)
    assert "..digest large.o" in (entry["name"] for entry in library.daemon.json("ls"))
    large.write_bytes(large.read_bytes().replace(b"first", b"other"))
    os.utime(large, ns=(before.st_atime_ns, before.st_mtime_ns))
    let_it_settle()
    library.check(command, MISS)


def test_a_library_that_is_named_by_its_path_must_be_at_the_same_path(library):
    other = library.copy("b")
    for project in (library, other):
        project.plain("gcc -shared -fPIC one.c -o late/libone.so")
    for project, outcome in ((library, MISS), (other, HIT)):
        project.check("gcc -shared -fPIC k.c -o k.so -L{}/late -lone", outcome)
        project.check("gcc -shared -fPIC k.c -o k.so {}/late/libone.so", MISS, HIT)


PRECOMPILED = {
    "pch/all.h": "#include <value.h>\n",
    "build/k.cpp": "int f() { return value(); }\n",
}


def test_precompiled_headers_hit_across_folders_as_inductor_uses_them(daemon):
    shared = Project(daemon, "shared", {"value.h": "inline int value() { return 1; }\n"})
    flags = f"-g1 -ffile-prefix-map={{}}=. -fPIC -fopenmp -march=native -I{shared.folder}"
    header = f"g++ {flags} -x c++-header {{}}/pch/all.h -o {{}}/pch/all.h.gch"
    kernel = f"g++ {{}}/build/k.cpp {flags} -shared -include {{}}/pch/all.h -o k.so -lgomp"
    for name, outcome in (("a", MISS), ("longer", HIT)):
        project = Project(daemon, name, PRECOMPILED)
        project.plain(header)
        with_its_own = project.collect(lambda project=project: project.plain(kernel))
        project.cached(header, outcome)
        assert project.check(kernel, outcome) == with_its_own

    # gcc does not notice that a precompiled header is out of date, so we may not either.
    shared.write({"value.h": "inline int value() { return 2; }\n"})
    assert project.check(kernel, HIT) == with_its_own
    project.cached(header, MISS)
    assert project.check(kernel + " -MD", MISS, HIT)["k.so"] != with_its_own["k.so"]


def test_a_precompiled_header_as_cmake_builds_it(daemon):
    files = {"all.h": "#define V 1\n", "all.h.c": "", "k.c": "int v = V;\n"}
    project = Project(daemon, "a", files)
    header = "gcc -Winvalid-pch -x c-header -include {}/all.h -o all.h.gch -c all.h.c"
    user = "gcc -Winvalid-pch -include {}/all.h -S k.c"
    for value, outcome in (1, MISS), (1, HIT), (2, MISS):
        project.write({"all.h": f"#define V {value}\n"})
        project.cached(header, outcome)
        assert f"\t{value}\n".encode() in project.check(user, outcome)["k.s"][0]
    project.cached(header.replace("-o all.h.gch", "-o other.gch"), "cc.hidden_input")
    project.cached(f"{header} -save-temps", "cc.hidden_input", status=None)


def test_a_precompiled_header_that_appears_misses(daemon):
    project = Project(daemon, "a", {"all.h": "#define V 1\n", "k.c": "int v = V;\n"})
    project.plain("gcc all.h -o later.gch")
    project.write({"all.h": "#define V 2\n"})
    without = project.check("gcc -include all.h -c k.c", MISS)
    project.plain("mv later.gch all.h.gch")
    assert project.check("gcc -include all.h -c k.c", MISS) != without


@needs("clang")
def test_clang_still_refuses_a_precompiled_header_that_is_out_of_date(daemon):
    project = Project(daemon, "a", {"all.h": "#define V 1\n", "k.c": "int v = V;\n"})
    project.cached("clang -x c-header all.h -o all.h.pch", "cc.language")
    project.check("clang -include all.h -c k.c", MISS, HIT)
    project.write({"all.h": "#define V 22\n"})
    project.check("clang -include all.h -c k.c", None, status=1)


def changes_of(daemon):
    return [miss["changes"] for miss in daemon.json("explain", "k.c")]


def test_explain_names_the_one_input_that_was_changed(host):
    # The shared daemon remembers the misses of other tests.
    daemon = host.start_daemon()
    project = Project(daemon, "a", FILES)
    project.check(f"gcc {COMPILE}", MISS)
    for what in "source", "header":
        project.write(CHANGES[what])
        project.check(f"gcc {COMPILE}", MISS)
    other_value = COMPILE.replace("=300", "=400")
    project.check(f"gcc {other_value}", MISS)
    project.check(f"gcc -g {other_value}", MISS)
    edited = FILES | CHANGES["header"] | {"src/k.c": FILES["src/k.c"] + "int third;\n"}
    Project(daemon, "b", edited).check(f"gcc -g {other_value}", MISS)

    assert changes_of(daemon)[1:] == [
        ["the source changed"],
        ["the headers changed: now 4 files, newest near.h"],
        ["flags: -DVALUE=300 → 400"],
        ["flags: with -g", f"paths: with src/k.c in {project.folder}"],
        [
            f"paths: src/k.c in {project.folder} → {project.folder.with_name('b')}",
            "the source changed",
        ],
    ]


@pytest.mark.parametrize(("what", "line"), [("source", "the source"), ("header", "the headers")])
def test_explain_blames_an_edit_for_the_miss_of_each_set_of_flags(host, what, line):
    daemon = host.start_daemon()
    project = Project(daemon, "a", FILES)
    for edit in {}, {name: "#include <stddef.h>\n" + FILES[name] for name in CHANGES[what]}:
        project.write(edit)
        for flags in "-g -O1", "-g -O2":
            project.check(f"gcc {flags} {COMPILE}", MISS)
    assert [[text.split(":")[0] for text in lines] for lines in changes_of(daemon)[2:]] == [
        [f"{line} changed"]
    ] * 2


@pytest.mark.parametrize(
    ("before", "after", "line"),
    [
        ("gcc", "g++", "the compiler is another program, or another build of this version"),
        ("gcc -O2 -DN", "gcc -DN -O2", "flags: the same in another order"),
        ("gcc '-DN=f (12345678)'", "gcc '-DN=f (12345679)'", "flags: (12345678) → (12345679)"),
    ],
)
def test_explain_says_only_what_is_true_of_the_command(host, before, after, line):
    daemon = host.start_daemon()
    project = Project(daemon, "a", FILES)
    for command in before, after:
        project.check(f"{command} {COMPILE}", MISS)
    assert changes_of(daemon)[1] == [line]
