"""`run --verify` with Triton: wrong entries are found, and right ones raise no alarm."""

import pytest

from entries import differences, plant
from harness import WORKLOADS
from torch_children import Ptxas, entries_named, needing

pytestmark = needing("triton")

VERIFY = ["--verify"]


@pytest.fixture
def jobs(triton_jobs):
    return triton_jobs


def build(backend, case):
    import triton_cases

    target = triton_cases.GPUTarget(
        *{"cuda": ("cuda", 90, 32), "hip": ("hip", "gfx942", 64)}[backend]
    )
    print(triton_cases.digest(triton_cases.build(target, **case)))


def plant_second(daemon, jobs, right, wrong):
    """Runs both commands, and gives the first one's key the second one's entry."""
    outputs = [jobs.run(*right).stdout]
    [target] = entries_named(daemon)
    outputs.append(jobs.run(*wrong).stdout)
    [source] = set(entries_named(daemon)) - {target}
    plant(daemon, source, target)
    return outputs


@pytest.mark.parametrize(
    ("backend", "case", "shown"),
    [
        ("cuda", {"factor": 4}, "arith.constant dense<4.0"),
        ("hip", {"factor": 4}, "+hsaco .text: sha256"),
        # Only the binary tells these apart, up to the option in the metadata.
        ("cuda", {"options": {"ptx_options": "-O0"}}, "+cubin .text.scale: sha256"),
    ],
)
def test_a_planted_kernel_is_found_and_the_job_gets_the_right_one(
    daemon, jobs, backend, case, shown
):
    plain = (build, backend, {})
    right, wrong = plant_second(daemon, jobs, plain, (build, backend, case))
    assert jobs.run(*plain).stdout == wrong != right

    assert jobs.run(*plain, flags=VERIFY, status=1).stdout == right
    [difference] = differences(daemon)
    assert shown in difference["versions"]["diff"]
    assert jobs.run(*plain).stdout == right


def test_a_hit_whose_compile_fails_is_a_difference_and_the_job_gets_the_error(host, daemon, jobs):
    Ptxas(host)
    jobs.run(build, "cuda", {})
    failed = jobs.run(build, "cuda", {}, flags=VERIFY, env={"FAIL": "no room"}, status=1)
    assert "PTXASError" in failed.stderr
    [difference] = differences(daemon)
    assert "+The compile failed: PTXASError" in difference["versions"]["diff"]


def test_other_paths_raise_no_alarm_and_nothing_is_dumped(host, daemon, jobs):
    def build_all(folder):
        import sys

        sys.path.insert(0, folder)
        import triton_cases

        for case in "plain", "AMD", "line info", "ptxas knob":
            print(triton_cases.digest(triton_cases.CASES[case]()))
        print(triton_cases.digest(triton_cases.build(triton_cases.GPUTarget("cuda", 100, 32))))

    def run(folder, **options):
        (host.folder / folder).mkdir()
        host.write(f"{folder}/triton_cases.py", (WORKLOADS / "triton_cases.py").read_text())
        env = {"TRITON_KERNEL_DUMP": 1, "TRITON_DUMP_DIR": host.folder / folder / "dumps"}
        return jobs.run(build_all, str(host.folder / folder), env=env, **options).stdout.split()

    cold, checked = run("here"), run("somewhere_else", flags=[*VERIFY, "--require-hits"])
    # The binaries do differ, except for the one without line info.
    assert [a == b for a, b in zip(cold, checked, strict=True)] == [
        False,
        False,
        True,
        False,
        False,
    ]
    daemon.expect(verified_hits=5, unverified={})
    assert list(host.folder.glob("here/dumps/*/*/*.ttgir"))
    assert not list(host.folder.glob("somewhere_else/dumps/**/*.*"))


def generated(name, factor, asserts):
    """Compiles a kernel as Inductor does, from a module whose name and path differ by rank."""
    import importlib.util
    import sys
    from pathlib import Path

    import triton
    from triton_cases import HOPPER, ASTSource

    path = Path(f"{name}.py").resolve()
    path.write_text(
        "import triton\nimport triton.language as tl\n"
        f"@triton.jit(noinline=True)\ndef helper(x):\n    tl.store(x, tl.load(x) * {factor})\n"
        "@triton.jit\ndef kernel(x):\n    helper(x)\n"
        + "    tl.device_assert(tl.load(x) < 9, 'out of bounds')\n"
        * asserts
    )
    spec = importlib.util.spec_from_file_location(f"torch._inductor.tasks.{name}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    triton.compile(ASTSource(module.kernel, {"x": "*fp32"}), HOPPER, {"debug": True})


def test_paths_in_the_assertions_of_generated_kernels_are_not_comparable(daemon, jobs):
    jobs.run(generated, "first", 2, False)
    jobs.run(generated, "second_rank", 2, False, flags=VERIFY)

    jobs.run(generated, "first", 2, True)
    jobs.run(generated, "first", 2, True, flags=VERIFY)
    jobs.run(generated, "second_rank", 2, True, flags=VERIFY, status=1)
    daemon.expect(verified_hits=2, differing_hits=0, unverified={"triton.assertion_paths": 1})

    daemon.cli("clear", "--yes")
    plant_second(daemon, jobs, (generated, "first", 2, True), (generated, "second_rank", 3, True))
    jobs.run(generated, "first", 2, True, flags=VERIFY, status=1)
    daemon.expect(differing_hits=1)
