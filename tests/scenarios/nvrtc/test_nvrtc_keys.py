"""What is in the key of an NVRTC compile, and what is refused. Each run is compared with NVRTC."""

import json
import os
import re
import shutil

import pytest

from tools import needs

pytestmark = [pytest.mark.cuda, needs("nvcc")]

INCLUDE = '#include "a.h"\n'
UNUSED = "#define VALUE 3\n__device__ void f() { int unused; }\n"


@pytest.mark.parametrize(
    "option", ["-std=c++17", "-arch=compute_90", "-dlto", "-lineinfo", "-G", "-dc", "--optix-ir"]
)
def test_a_hit_gives_every_output_of_a_compile(nvrtc, option):
    program = nvrtc.program(UNUSED, expressions=["k<2>", "k<5>"])
    program["options"] = [option] if "arch" in option else [*program["options"], option]
    nvrtc.check(program, "compiled")
    outputs = nvrtc.check(program, "loaded")
    assert outputs["code"] == 0
    assert outputs["k<5>"] == [0, "_Z1kILi5EEvPi"]
    assert "never referenced" in outputs["ProgramLog"][3]


def test_each_part_of_the_request_is_in_the_key(nvrtc):
    base = nvrtc.program(INCLUDE, headers={"a.h": "#define VALUE 3"})
    changes = [
        {},
        {"source": base["source"].replace("N *", "N +")},
        {"name": "other.cu"},
        {"name": None},
        {"options": ["-arch=sm_80"]},
        {"options": ["-arch=sm_90", "-D", "UNUSED"]},
        {"headers": {"a.h": "#define VALUE 4"}},
        {"expressions": ["k<3>"]},
    ]
    command = nvrtc.command(*(base | change for change in changes))
    nvrtc.same({"compiled": len(changes)}, *command)
    nvrtc.same({"loaded": len(changes)}, *command)


def test_versions_of_a_header_are_kept_side_by_side(nvrtc):
    program = nvrtc.program(INCLUDE, ["-Ifirst", "-Isecond"])
    for outcome in "compiled", "loaded":
        for value in range(6):
            nvrtc.write("second/a.h", f"#define VALUE {value}\n")
            nvrtc.check(program, outcome)
    explained = nvrtc.daemon.cli("explain").stdout
    assert re.search(r"headers: .*second/a\.h", explained), explained
    assert re.search(r"\+\s+mov.* 10;", explained), explained


def test_a_header_that_appears_is_a_miss(nvrtc):
    before = '#if __has_include("b.h")\n#define VALUE 9\n#else\n#include "a.h"\n#endif\n'
    program = nvrtc.program(before, ["-Ifirst", "-Isecond"])
    files = ["second/a.h", "first/a.h", "a.h", "second/b.h"]
    codes = set()
    for value, name in enumerate(files):
        nvrtc.write(name, f"#define VALUE {value}\n")
        codes.add(nvrtc.check(program, "compiled")["CUBIN"][3])
    assert len(codes) == len(files)
    for name in reversed(files[1:]):
        (nvrtc.host.folder / name).unlink()
        nvrtc.check(program, "loaded")


def test_two_paths_of_one_header_differ_from_two_copies(nvrtc):
    nvrtc.write("a.h", "#pragma once\n#ifdef VALUE\n#undef VALUE\n#define VALUE 2\n"
                "#else\n#define VALUE 1\n#endif\n")  # fmt: skip
    first, second = nvrtc.host.folder / "a.h", nvrtc.host.folder / "b.h"
    program = nvrtc.program(INCLUDE + '#include "b.h"\n')
    os.link(first, second)
    nvrtc.check(program, "compiled")
    second.unlink()
    shutil.copy(first, second)
    nvrtc.check(program, "compiled")


@needs("strace")
def test_the_key_has_every_path_that_strace_sees(nvrtc):
    nvrtc.write("sub/a.h", '#include <cuda_fp16.h>\n#include "../b.h"\n')
    nvrtc.write("b.h", "#define VALUE 3\n")
    nvrtc.write("early.h", "")
    options = ["-Inowhere", f"-I{nvrtc.toolkit}/include", "--pre-include=early.h", "-lineinfo"]
    program = nvrtc.program(INCLUDE, options, name="sub/k.cu")
    nvrtc.check(program, "compiled")
    [key] = nvrtc.keys()
    nvrtc.daemon.cli("dump", key, "dumped")
    [listing] = (nvrtc.host.folder / "dumped").rglob("paths")
    recorded = {line.split("\t")[0] for line in listing.read_text().splitlines()}

    # Without the cache. The first compile loads the builtins, and each compile prints one line.
    command = nvrtc.command(nvrtc.program(), program)
    env = {"PWD": nvrtc.host.folder}
    nvrtc.host.run("strace", "-f", "-o", "calls", "-e", "trace=%file,write", *command, env=env)
    calls = (nvrtc.host.folder / "calls").read_text().split('write(1, "{')[1].splitlines()[1:]
    calls = [call for call in calls if not re.search(r" (write|getcwd)\(", call)]
    seen = {match[1] for call in calls if (match := re.search(r'"([^"]+)"', call))}
    assert {"nowhere/cuda_fp16.h", "sub/../b.h", "early.h"} <= seen

    def absolute(paths):
        return {os.path.normpath(nvrtc.host.folder / path) for path in paths}

    # The time zone is for __TIME__, which is refused.
    assert absolute(seen) - {"/etc/localtime"} == absolute(recorded)


@pytest.mark.parametrize(
    ("option", "elsewhere"), [("-w", "loaded"), ("-lineinfo", "compiled"), ("-dlto", "compiled")]
)
def test_the_working_folder_counts_only_if_the_output_names_it(nvrtc, option, elsewhere):
    program = nvrtc.program(INCLUDE, [option], name="sub/k.cu")
    first, second = (nvrtc.write(f"{name}/sub/a.h", "#define VALUE 3\n") for name in "xy")
    nvrtc.check(program, "compiled", cwd=first.parents[1], env={"PWD": first.parents[1]})
    shutil.rmtree(first.parents[1])
    nvrtc.check(program, elsewhere, cwd=second.parents[1], env={"PWD": second.parents[1]})


def test_line_tables_have_the_times_of_the_files(nvrtc):
    header = nvrtc.write("a.h", "#define VALUE f()\n__device__ int f() { return threadIdx.x; }\n")
    program = nvrtc.program(INCLUDE, ["-lineinfo"])
    nvrtc.check(program, "compiled")
    os.utime(header, (1, 1))
    nvrtc.check(program, "compiled")
    nvrtc.check(program, "loaded")


def test_a_program_in_a_new_temporary_folder_hits_with_its_own_path_in_the_log(nvrtc):
    program = nvrtc.program(UNUSED, temporary=True)
    nvrtc.check(program, "compiled")
    assert "/FOLDER/k.cu" in nvrtc.check(program, "loaded")["ProgramLog"][3]


@pytest.mark.parametrize(
    ("before", "options"),
    [
        ("#define VALUE 3\n", ["-lineinfo"]),
        ("#define VALUE __FILE__[threadIdx.x]\n", []),
        (INCLUDE, ["-I."]),
        (INCLUDE, ["-I.", "-arch=compute_90"]),
    ],
)
def test_code_that_names_a_temporary_folder_is_not_stored(nvrtc, before, options):
    nvrtc.write("a.h", "#define VALUE __FILE__[threadIdx.x]\n")
    program = nvrtc.program(before, temporary=True) | {"options": options}
    for _ in range(2):
        output = nvrtc.counted({"nvrtc.temporary_path": 1}, *nvrtc.command(program))
        assert json.loads(output)["code"] == 0


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("#define VALUE __TIME__[2]\n", ord(":")),
        (INCLUDE, ord("2")),
        ("#define JOIN(a, b) a##b\n#define VALUE JOIN(__DA, TE__)[7]\n", ord("2")),
        ("#define Q(x) #x\n#define S(x) Q(x)\n#define J(a, b) S(a##b)\n"
         "#define VALUE J(__TI, ME__)[3]\n", ord(":")),
    ],
)  # fmt: skip
def test_a_compile_that_uses_the_time_is_not_stored(nvrtc, before, expected):
    nvrtc.write("a.h", "#define VALUE __DATE__[7]\n")
    for _ in range(2):
        outputs = nvrtc.check(nvrtc.program(before), "nvrtc.time_macro")
        assert f", {2 * expected};" in outputs["PTX"][3]


@pytest.mark.parametrize(
    ("option", "reason", "written"),
    [
        ("--create-pch=k.pch", "nvrtc.precompiled_header", "k.pch"),
        ("--time=times.csv", "nvrtc.unknown_option", "times.csv"),
        ("-Xptxas=-lineinfo", "nvrtc.unknown_option", None),
        ("--no-such-option", "nvrtc.unknown_option", None),
    ],
)
def test_an_option_that_is_not_known_to_be_safe_goes_to_nvrtc(nvrtc, option, reason, written):
    nvrtc.write("a.h", "#define VALUE 3\n")
    program = nvrtc.program(INCLUDE, [option])
    nvrtc.counted({reason: 1}, *nvrtc.command(program))
    assert not written or (nvrtc.host.folder / written).exists()


@pytest.mark.parametrize(
    "env", [{"NVRTC_APPEND_FLAGS": "-DUNUSED"}, {"CAN_FINALIZE_DEBUG": "0"}], ids=["known", "seen"]
)
def test_a_variable_that_nvrtc_reads_rules_out_a_hit_and_a_publish(nvrtc, env):
    nvrtc.check(nvrtc.program(), "nvrtc.environment", env=env)
    nvrtc.check(nvrtc.program(), "compiled")
    nvrtc.check(nvrtc.program(), "nvrtc.environment", env=env)


def test_a_flow_callback_can_still_cancel(nvrtc):
    nvrtc.check(nvrtc.program(), "compiled")
    assert nvrtc.check(nvrtc.program(callback=True), "nvrtc.flow_callback")["code"] != 0


def test_what_a_hit_cannot_answer_is_compiled(nvrtc):
    nvrtc.check(nvrtc.program(), "compiled")
    late = {"loaded": 1, "nvrtc.guard_miss": 1}
    nvrtc.same(late, *nvrtc.command(nvrtc.program(also_ask=["k<9>"])))
    again = nvrtc.command(nvrtc.program(again=["-arch=sm_80"]))
    nvrtc.same(late | {"nvrtc.compiled_again": 1}, *again)


def test_the_key_has_the_bytes_of_nvrtc_and_its_builtins_but_not_their_paths(nvrtc):
    nvrtc.check(nvrtc.program(), "compiled")
    files = nvrtc.library_copy()
    program = nvrtc.program(library=str(files[0]))
    nvrtc.check(program, "loaded")
    for file in files:
        with file.open("ab") as grown:
            grown.write(b"\0")
        nvrtc.check(program, "compiled")


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"\0_ITM_registerTMCloneTable\0", b"\0unknown_import_0123456789\0"),
     (b"\0nvrtcGetSupportedArchs\0", b"\0nvrtcSetSomethingNewer\0")],
    ids=["import", "export"],
)  # fmt: skip
def test_an_nvrtc_with_an_unknown_symbol_is_left_alone(nvrtc, old, new):
    library, _ = nvrtc.library_copy(old, new)
    nvrtc.check(nvrtc.program(library=str(library)), "nvrtc.unknown_library")
