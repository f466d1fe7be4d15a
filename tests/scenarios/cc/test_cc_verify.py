"""`run --verify` with the wrapper: wrong entries are found, and right ones raise no alarm."""

import pytest

from cc_projects import MISS, Project
from entries import differences, plant
from python_children import under_run
from tools import needs

pytestmark = [pytest.mark.cc, needs("gcc")]

FILES = {
    "k.c": "int scale(int x) { return x * FACTOR; }\n",
    "k.h": "int scale(int x);\n",
    "k.cu": "__global__ void k(int *x) { *x *= FACTOR; }\nvoid run(int *x) { k<<<1, 1>>>(x); }\n",
    "private.cu": "namespace { __global__ void k(int *x) { *x = 1; } }\n"
    'static auto *p = (k<<<1, 1>>>(0), "");\n',
}


def nvcc(*values, tools=()):
    return pytest.param(*values, marks=[pytest.mark.cuda, needs("nvcc", *tools)])


@pytest.fixture
def project(host):
    """With a daemon of its own, as these tests read the miss log and reject entries."""
    return Project(host.start_daemon(), "a", FILES)


def verify(project, command, status=0, **options):
    host = project.host
    job = under_run(host, host.build.cli, "cc", *project.words(command), flags=["--verify"])
    return host.run(*job, cwd=project.folder, status=status, **options)


def compile_new(project, command):
    """Returns the key of the entry that the compile publishes."""

    def keys():
        return {entry["key"] for entry in project.daemon.json("ls") if entry["name"][0] != "."}

    before = keys()
    project.cached(command, MISS)
    [key] = keys() - before
    return key


@pytest.mark.parametrize(
    "command",
    [
        "gcc -c k.c",
        pytest.param("clang -shared -fPIC k.c", marks=needs("clang")),
        nvcc("nvcc -c k.cu"),
        nvcc("nvcc -cubin -lineinfo k.cu"),
        nvcc("nvcc -shared -Xcompiler -fPIC -Xlinker --build-id k.cu"),
    ],
)
def test_a_right_entry_passes_and_a_planted_one_is_found(host, project, command):
    output, right = project.folder / "out", f"{command} -DFACTOR=3 -o out"
    target = compile_new(project, right)
    assert "1 verified, 0 differed" in verify(project, right).stderr

    source = compile_new(project, f"{command} -DFACTOR=5 -o out")
    wrong = output.read_bytes()
    plant(project.daemon, source, target)
    assert "1 verified, 1 differed" in verify(project, right, status=1).stderr
    [difference] = differences(project.daemon)
    host.cli("dump", difference["versions"]["key"], "both")
    assert (host.folder / "both/cached").read_bytes() == wrong
    assert (host.folder / "both/fresh").read_bytes() == output.read_bytes() != wrong
    project.cached(right, MISS)


@pytest.mark.parametrize(
    "command", ["gcc -g -ffile-prefix-map={}=. -MD -c {}/k.c", nvcc("nvcc -MD -c {}/k.cu")]
)
def test_another_folder_raises_no_alarm(project, command):
    project.cached(f"{command} -DFACTOR=3", MISS)
    other = project.copy("another")
    verify(other, f"{command} -DFACTOR=3")
    assert (other.folder / "k.d").exists()


def test_a_verifying_compile_writes_no_intermediate_files(project):
    command = "gcc -save-temps -DFACTOR=3 -c k.c"
    project.cached(command, MISS)
    assert list(project.folder.rglob("*.i"))
    other = project.copy("b")
    verify(other, command)
    assert {path.name for path in other.folder.iterdir()} == {*FILES, "k.o"}


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("gcc -x c-header k.h -o k.h.gch", "cc.precompiled_header"),
        nvcc(
            "nvcc -shared -Xcompiler -fPIC,-fuse-ld=gold -Xlinker --build-id,-soname,k.so k.cu",
            "cc.linker",
            tools=["ld.gold"],
        ),
        nvcc("nvcc -G -c k.cu", "cc.debug_info"),
        nvcc("nvcc -g -c k.cu", "cc.debug_info"),
        nvcc("nvcc --keep -c k.cu", "cc.intermediate_files"),
        nvcc(
            "nvcc -shared -Xcompiler -fPIC,-fuse-ld=lld -Xlinker --build-id k.cu",
            "cc.linker",
            tools=["ld.lld"],
        ),
        nvcc("nvcc -c private.cu", "cc.random_names"),
    ],
)
def test_an_output_with_random_bytes_is_not_comparable(host, project, command, reason):
    project.cached(f"{command} -DFACTOR=3", MISS)
    verify(project, f"{command} -DFACTOR=3", status=1, env={"TMPDIR": host.folder})
    project.daemon.expect(verified_hits=0, unverified={reason: 1})


def test_a_failed_compile_is_a_difference_unless_an_input_changed(project):
    project.wrap("gcc", before_compile='eval "$BEFORE"')
    command = "bin/gcc -DFACTOR=3 -c k.c"
    project.cached(command, MISS)
    for edit in "int more;", "broken":
        verify(project, command, status=1, env={"BEFORE": f"echo '{edit}' >> k.c"})
        project.write(FILES)
    project.daemon.expect(verified_hits=0, unverified={"cc.input_changed": 2})

    failed = verify(project, command, status=9, env={"BEFORE": "echo no room >&2; exit 9"})
    assert "no room" in failed.stderr
    project.daemon.expect(differing_hits=1)
