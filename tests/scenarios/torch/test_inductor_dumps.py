"""The IRs and dumps of Inductor's graphs, and how its entries appear in `oncecache ls`."""

import re

import pytest

from entries import plant
from python_children import our_lines
from torch_children import entries_named, needing, uncached

pytestmark = needing("torch")

IRS = [
    *("fx_graph_readable.py", "fx_graph_transformed.py"),
    *("ir_pre_fusion.txt", "ir_post_fusion.txt", "output_code.py"),
]


@pytest.fixture
def jobs(torch_jobs):
    return torch_jobs


def attachments(daemon, key):
    return [each["name"] for each in daemon.json("show", key)["attachments"]]


def real_files(folder, name):
    return sorted(path for path in folder.rglob(name) if not path.parent.is_symlink())


def test_three_ranks_write_one_set_and_a_later_run_says_how_to_get_it(host, daemon, jobs):
    def rank(number, ranks):
        import torch_cases

        torch_cases.join(number, ranks, f"rendezvous{ranks}")
        print(torch_cases.count(backward=True))

    debug = {"TORCH_COMPILE_DEBUG": 1, "TORCH_COMPILE_DEBUG_DIR": host.folder / "cold"}
    hold = host.write("hold", "")
    ranks = [jobs.spawn(rank, number, 3, env=debug | {"HOLD": hold}) for number in range(3)]
    daemon.wait_for(compiling=1, waiting=2)
    hold.unlink()
    done = [each.finish() for each in ranks]
    assert sum(int(each.stdout.split()[-1]) for each in done) == 2
    assert uncached(daemon) == {}

    root = host.folder / "cold/torch_compile_debug"
    folders = [path.parent for path in real_files(root, "output_code.py")]
    assert [folder.parent for folder in folders] == [root / "torchinductor"] * 2
    # Torch's own log lines and folders lead to those files, and to no empty folder.
    logged = re.findall(r"debug trace: (\S+)", "".join(each.stderr for each in done))
    assert sorted(logged) == sorted(map(str, folders))
    assert sorted(path.resolve() for path in root.glob("run_*/torchinductor/model*")) == folders

    elsewhere = debug | {"TORCH_COMPILE_DEBUG_DIR": host.folder / "warm"}
    warm = jobs.run(rank, 0, 1, env=elsewhere, flags=["--require-hits"])
    assert real_files(host.folder / "warm", "output_code.py") == []
    [key] = re.findall(r"`oncecache dump (\w+) DIR`", warm.stderr)
    daemon.cli("dump", key, "again")
    [first] = [folder for folder in folders if folder.name.endswith(key)]
    assert {path.name: path.read_bytes() for path in first.iterdir()} == {
        path.name: path.read_bytes() for path in (host.folder / "again/inductor").iterdir()
    }


def test_keep_ir_attaches_the_stages_and_changes_nothing_else(host, daemon, jobs):
    def scaled(factor):
        import torch
        import torch_cases
        from torch._inductor.utils import run_and_get_code

        torch._dynamo.config.debug_dir_root = "debug"
        compiled = torch.compile(torch_cases.product_with(lambda x, w: (x * factor).sin() + w))
        print(run_and_get_code(compiled, torch.ones(4), torch.ones(4))[1][0])

    plain = jobs.run(scaled, 0.25).stdout
    [without] = entries_named(daemon, "product")
    assert attachments(daemon, without) == []
    kept = jobs.run(scaled, 0.25, flags=["--keep-ir", "--quiet"])
    assert (kept.stdout, our_lines(kept.stderr)) == (plain, [])
    [key] = set(entries_named(daemon, "product")) - {without}
    assert attachments(daemon, key) == IRS
    assert daemon.cli("get", key, "--part=output_code.py", "-o-").stdout + "\n" == plain
    assert "ops.sin" in daemon.cli("get", key, "--part=ir_post_fusion.txt", "-o-").stdout
    assert not (host.folder / "debug").exists()
    assert list(host.folder.rglob("*.debug")) == list(host.folder.rglob("ir_p*")) == []

    jobs.run(scaled, 0.75, flags=["--keep-ir"])
    [changed] = set(entries_named(daemon, "product")) - {without, key}
    assert re.search(r"-.*mul.*0\.25.*\n.*\+.*mul.*0\.75", daemon.cli("explain", changed).stdout)
    assert len(entries_named(daemon, "cpp_fused_add_mul_sin_0")) == 2


def test_a_further_variant_is_stored_with_its_dumps(host, daemon, jobs):
    def small_and_large():
        import torch
        import torch_cases

        torch._inductor.config.trace.enabled = True
        torch._inductor.config.trace.debug_dir = "debug"
        torch_cases.during_compile.append(torch_cases.guard_on_rows)
        print([torch_cases.count(rows=rows, dynamic=True) for rows in (5, 200, 300, 7)])

    assert jobs.run(small_and_large).stdout == "[1, 1, 0, 0]\n"
    assert len(real_files(host.folder / "debug", "output_code.py")) == 2
    [key] = entries_named(daemon, "product")
    assert "200" in daemon.cli("get", key, "--part=inductor/output_code.py", "-o-").stdout


def test_a_verifying_compile_keeps_its_dumps_only_if_it_differs(host, daemon, jobs):
    def job(transposed):
        import torch
        import torch_cases

        torch._functorch.config.enable_autograd_cache = False
        product = torch_cases.product_with((lambda x, w: x.T @ w) if transposed else torch.mm)
        torch_cases.count(product, rows=8)

    def run(folder, transposed=False, **options):
        debug = {"TORCH_COMPILE_DEBUG": 1, "TORCH_COMPILE_DEBUG_DIR": host.folder / folder}
        said = jobs.run(job, transposed, env=debug, **options).stderr
        return len(real_files(host.folder / folder, "output_code.py")), said

    assert run("cold")[0] == 1
    [right] = entries_named(daemon, "product")
    count, said = run("equal", flags=["--verify"])
    assert count == 0 and "wrote no dumps here" in said and "debug trace:" not in said

    run("other", transposed=True)
    [other] = set(entries_named(daemon, "product")) - {right}
    plant(daemon, other, right)
    count, said = run("differs", flags=["--verify"], status=1)
    assert count == 1 and "1 differed" in said and "wrote no dumps here" not in said


def test_a_failed_compile_keeps_its_dumps(host, daemon, jobs):
    def fail():
        import torch
        import torch_cases

        torch._inductor.config.trace.enabled = True
        torch._inductor.config.trace.debug_dir = "debug"
        torch._inductor.config.cpp.inject_relu_bug_TESTING_ONLY = "compile_error"
        torch_cases.count(lambda x, w: x.relu())

    failed = jobs.run(fail, status=1)
    [graph] = real_files(host.folder / "debug", "fx_graph_readable.py")
    assert f"debug trace: {graph.parent.relative_to(host.folder)}" in failed.stderr
    assert [path.name for path in graph.parent.parent.iterdir()] == [graph.parent.name]


def test_graphs_that_read_the_rank_each_have_dumps_and_their_marker_is_no_row(host, daemon, jobs):
    def rank(number):
        import torch
        import torch_cases

        torch._inductor.config.trace.enabled = True
        torch._inductor.config.trace.debug_dir = "debug"
        torch_cases.join(number, 2, "rendezvous")
        torch_cases.during_compile.append(lambda: torch.distributed.group.WORLD.rank())
        print(torch_cases.count())

    for each in [jobs.spawn(rank, number) for number in range(2)]:
        assert each.finish().stdout.endswith("1\n")
    keys, table = entries_named(daemon, "product"), daemon.cli("ls").stdout
    [marker] = [key for key in keys if key not in table]
    assert len(keys) == 3
    assert "(marker)" in daemon.cli("ls", marker).stdout
    assert "only a marker" in daemon.cli("dump", marker, "none", status=1).stderr
    daemon.cli("dump", "product*", "both")
    assert len(list(host.folder.glob("both/*/inductor/output_code.py"))) == 2
    assert len(real_files(host.folder / "debug", "output_code.py")) == 2
