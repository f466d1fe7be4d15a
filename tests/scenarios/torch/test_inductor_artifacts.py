"""standalone_compile(), as vLLM calls it: a hit must give an artifact that stands on its own."""

import pytest

from entries import plant
from torch_children import corrupt, entries_named, needing, uncached

pytestmark = needing("torch")


@pytest.fixture
def jobs(torch_jobs):
    return torch_jobs


def save(path="artifact", aot=True, shapes="from_graph", shares_tracing=True, swapped=False):
    """Prints how many graphs it has compiled, and how many results of AOTAutograd's it loaded."""
    import torch
    import torch_artifacts
    import torch_cases

    if not shares_tracing:
        # Tracing runs the program's code.
        mm = torch.library.custom_op(
            "test::mm", lambda x, w: x @ w, mutates_args=(), schema="(Tensor x, Tensor w) -> Tensor"
        )
        mm.register_fake(lambda x, w: torch.empty_like(x))
    operator = (lambda x, w: w @ x) if swapped else torch.mm if shares_tracing else mm
    product = torch_cases.product_with(lambda x, w: operator(x, w) @ w)
    x, w = torch.rand(8, 8), torch.rand(8, 8)
    artifact, inputs = torch_artifacts.compile_for(product, x, w, aot=aot, dynamic_shapes=shapes)
    artifact.save(path=path)
    print(len(torch_cases.compiles), torch_cases.autograd_lookups("hit"))
    assert torch.equal(artifact(*inputs)[0], product(x, w))


def load(path):
    import sys

    import torch
    import torch_artifacts
    import torch_cases

    torch.library.custom_op(
        "test::mm", lambda x, w: x @ w, mutates_args=(), schema="(Tensor x, Tensor w) -> Tensor"
    )
    x, w = torch.rand(8, 8), torch.rand(8, 8)
    assert torch.equal(torch_artifacts.load(path)(x, w)[0], x @ w @ w)
    assert not torch_cases.compiles and "oncecache" not in sys.modules


@pytest.mark.smoke
def test_workers_compile_once_between_them(host, daemon, jobs):
    hold = host.write("hold", "")
    workers = [jobs.spawn(save, path, env={"HOLD": hold}) for path in ("first", "second")]
    daemon.wait_for(compiling=1, waiting=1)
    hold.unlink()
    assert sorted(worker.finish().stdout for worker in workers) == ["0 0\n", "1 0\n"]
    assert jobs.run(save, "third", flags=["--require-hits"]).stdout == "0 1\n"
    daemon.expect(leases=1, uncached={})
    for path in ("first", "second", "third"):
        jobs.run(load, path, cached=False)


@pytest.mark.parametrize("aot", [True, False])
@pytest.mark.parametrize(
    ("shapes", "shares_tracing"),
    [("from_graph", False), ("from_example_inputs", True), ("from_tracing_context", True)],
)
def test_the_artifact_of_a_hit_loads_without_the_cache(daemon, jobs, aot, shapes, shares_tracing):
    assert jobs.run(save, "miss", aot, shapes, shares_tracing).stdout == "1 0\n"
    assert jobs.run(save, "hit", aot, shapes, shares_tracing).stdout == f"0 {shares_tracing:d}\n"
    assert uncached(daemon) == ({} if shares_tracing else {"autograd.custom_operator": 2})
    jobs.run(load, "hit", cached=False)


def test_a_result_whose_graph_is_gone_or_damaged_still_gives_an_artifact(daemon, jobs):
    jobs.run(save)
    for damage in (lambda key: daemon.cli("rm", key), lambda key: corrupt(daemon, key)):
        [graph] = entries_named(daemon, "graph")
        damage(graph)
        assert [jobs.run(save).stdout for _ in range(2)] == ["1 0\n", "0 1\n"]


def test_without_a_daemon_torchs_folder_serves_the_graph(daemon, jobs):
    jobs.run(save, folder="same")
    daemon.stop()
    assert jobs.run(save, folder="same").stdout == "0 0\n"
    jobs.run(load, "artifact", cached=False)


def test_a_failed_compile_releases_its_waiters(host, daemon, jobs):
    def fail_and_live_on():
        import torch
        import torch_artifacts
        import torch_cases

        torch_cases.during_compile.append(lambda: 1 / 0)
        product = torch_cases.product_with(lambda x, w: torch.mm(x, w) @ w)
        try:
            torch_artifacts.compile_for(product, torch.rand(8, 8), torch.rand(8, 8))
        except Exception as error:
            print("ZeroDivisionError" in str(error))
            input()

    hold = host.write("hold", "")
    holder = jobs.spawn(fail_and_live_on, env={"HOLD": hold})
    daemon.wait_for(compiling=1)
    waiter = jobs.spawn(save)
    daemon.wait_for(waiting=1)
    hold.unlink()
    assert holder.read_line() == "True"
    assert waiter.finish().stdout == "1 0\n"


def test_verify_passes_right_entries_and_finds_a_planted_one(daemon, jobs):
    jobs.run(save)
    assert "2 verified, 0 differed" in jobs.run(save, flags=["--verify"]).stderr
    [right] = entries_named(daemon, "graph")
    jobs.run(save, "other", True, "from_graph", True, True)
    [other] = set(entries_named(daemon, "graph")) - {right}
    plant(daemon, other, right)
    assert "1 differed" in jobs.run(save, flags=["--verify"], status=1).stderr
    jobs.run(load, "artifact", cached=False)


def test_each_rank_gets_the_graph_that_was_compiled_for_it(daemon, jobs):
    def rank(number, rendezvous):
        import torch
        import torch_artifacts
        import torch_cases
        from torch._inductor.custom_graph_pass import CustomGraphPass

        class ScaleByRank(CustomGraphPass):
            def __call__(self, graph):
                [node] = graph.find_nodes(op="call_function", target=torch.ops.aten.addmm.default)
                node.kwargs = {"alpha": 2 + torch.distributed.get_rank()}

            def uuid(self):
                return "1"

        torch_cases.join(number, 2, rendezvous)
        patches = {"post_grad_custom_pre_pass": ScaleByRank()}
        artifact, inputs = torch_artifacts.compile_for(
            lambda x: torch.addmm(x, x, x), torch.ones(8, 8), patches=patches
        )
        print(artifact(*inputs)[0].max().item(), len(torch_cases.compiles))
        torch.distributed.barrier()

    for compiles in (1, 0):
        ranks = [jobs.spawn(rank, number, f"rendezvous{compiles}") for number in range(2)]
        printed = [each.finish().stdout.splitlines()[-1] for each in ranks]
        assert printed == [f"17.0 {compiles}", f"25.0 {compiles}"]


def test_a_size_that_torch_stores_no_guards_for_is_in_the_key(daemon, jobs):
    def piece_without_its_symbol():
        import torch
        import torch_cases

        def backend(graph, inputs):
            [symbol] = [n for n in graph.graph.nodes if n.op == "placeholder" and not n.users]
            graph.graph.erase_node(symbol)
            graph.recompile()
            tensors = [
                node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")
            ]
            piece = torch._inductor.standalone_compile(graph, tensors, aot=True)
            return lambda *arguments: piece(*filter(torch.is_tensor, arguments))

        def count(rows):
            torch_cases.start_afresh()
            before, x, w = len(torch_cases.compiles), torch.rand(rows, 8), torch.rand(8, 8)
            torch._dynamo.mark_dynamic(x, 0)
            assert torch.equal(torch.compile(torch_cases.product, backend=backend)(x, w), x @ w)
            return len(torch_cases.compiles) - before

        torch_cases.during_compile.append(torch_cases.guard_on_rows)
        print([count(rows) for rows in (5, 200, 5)])

    assert jobs.run(piece_without_its_symbol).stdout == "[1, 1, 0]\n"


def test_both_graphs_of_training_are_shared(daemon, jobs):
    def train():
        import torch
        import torch_cases

        torch._functorch.config.bundled_autograd_cache = True
        print(torch_cases.count(backward=True), torch_cases.count(backward=True))

    assert jobs.run(train).stdout == "2 0\n"
    assert uncached(daemon) == {"autograd.bundled_backward": 2}


def test_a_precompiled_function_is_shared(daemon, jobs):
    def precompile(is_loaded):
        import torch
        import torch_cases

        x, w = torch.rand(4, 8), torch.rand(8, 8)
        if is_loaded:
            with open("function", "rb") as file:
                function = torch.compiler.load_compiled_function(file)
        else:
            torch._dynamo.config.enable_aot_compile = True
            compiled = torch.compile(torch_cases.product, fullgraph=True)
            function = compiled.aot_compile(((x, w), {}))
            function.save_compiled_function("function")
        assert torch.equal(function(x, w), x @ w)
        print(len(torch_cases.compiles))

    assert [jobs.run(precompile, False).stdout for _ in range(2)] == ["1\n", "0\n"]
    assert jobs.run(precompile, True, cached=False).stdout == "0\n"


def test_aotinductor_is_left_to_torch(daemon, jobs):
    def export():
        import torch
        import torch_cases

        class Product(torch.nn.Module):
            def forward(self, x):
                return x @ x

        # That it comes to a compile is enough: building the library would take long.
        torch_cases.during_compile.append(lambda: print("compiles") or exit())
        inputs = (torch.rand(4, 4),)
        torch._inductor.aot_compile(torch.export.export(Product(), inputs).module(), inputs)

    assert jobs.run(export).stdout == "compiles\n"
    assert uncached(daemon) == {"inductor.ahead_of_time": 1}
    daemon.expect(leases=0, entries=0)
