"""A program's changes to the data of torch's compiler are in the key, and torch's own are not."""

import re

from torch_children import needing

pytestmark = needing("torch")


def test_only_what_the_program_changes_is_in_the_key(daemon, torch_jobs):
    def describe_thrice():
        import torch
        from torch._inductor import constant_folding, lowering
        from torch._inductor.fx_passes import joint_graph, post_grad, reinplace
        from torch._inductor.runtime import hints

        from oncecache.adapters.inductor import builtin_data

        aten = torch.ops.aten
        print(builtin_data.describe_changes())
        x = torch.ones(4, 4, requires_grad=True)
        torch.compile(lambda x: torch.vmap(torch.sin)(x @ x), dynamic=True)(x).sum().backward()
        torch.compile(lambda x: torch.linalg.eigh(x.detach() + 1))(x)
        # Dynamo compiles a function of torch's here, and adds to its globals.
        torch.compile(torch.vmap(torch.cos))(x.detach())
        torch._dynamo.reset()
        print(builtin_data.describe_changes())

        hints.TRITON_MAX_BLOCK["X"] = 123456
        del reinplace.inplaceable_ops[aten.index_put.default]
        lowering.add_needs_realized_inputs(aten.sin.default)
        constant_folding.add_dont_constant_fold(aten.cos.default)
        torch.utils.checkpoint._enable_checkpoint_early_stop = "never"
        post_grad.pass_patterns.reverse()
        # The compile has registered it, as one of the patterns for attention.
        joint_graph.patterns["call_function", aten.view.default].pop()
        # An import adds entries of torch's own, which must not hide the program's.
        import torch._inductor.fx_passes.quantization
        import torch.distributed.tensor

        print(builtin_data.describe_changes())

    before, after, changed = torch_jobs.run(describe_thrice, fork=False).stdout.splitlines()
    assert before == after == "none"
    for change in [
        r"TRITON_MAX_BLOCK\['X'\]=123456",
        r"inplaceable_ops without aten.index_put.default",
        r"needs_realized_inputs._dict\[aten.sin.default\]",
        r"_dont_constant_fold with #0 aten.cos.default",
        r"checkpoint._enable_checkpoint_early_stop='never'",
        r"pass_patterns=\(\S*pass_patterns\[\d\],",
        r"patterns\[\('call_function',aten.view.default\)\] without #\d+",
    ]:
        assert re.search(change, changed)


def test_a_change_that_comes_before_install_is_in_the_key(host, daemon, torch_jobs):
    def install_late(limit):
        import torch_cases
        from torch._inductor.runtime import hints

        import oncecache

        hints.TRITON_MAX_BLOCK["X"] = limit
        oncecache.install()
        print(torch_cases.count())

    path = {"PYTHONPATH": f"{host.env['PYTHONPATH']}:{host.build.python_path}"}
    options = {"env": path, "cached": False, "fork": False}
    runs = [torch_jobs.run(install_late, limit, **options) for limit in (64, 128, 64)]
    assert [run.stdout for run in runs] == ["1\n", "1\n", "0\n"]


def test_a_program_that_installs_first_shares_with_one_under_run(host, daemon, torch_jobs):
    def count():
        import oncecache

        oncecache.install()
        import torch_cases

        print(torch_cases.count())

    path = {"PYTHONPATH": f"{host.env['PYTHONPATH']}:{host.build.python_path}"}
    assert torch_jobs.run(count, fork=False).stdout == "1\n"
    assert torch_jobs.run(count, env=path, cached=False, fork=False).stdout == "0\n"


def test_a_change_by_a_backends_plugin_is_in_the_key(host, daemon, torch_jobs):
    def slope():
        import oncecache

        oncecache.install()
        import torch

        print(torch.compile(lambda x: torch.nn.functional.leaky_relu(x))(-torch.ones(())).item())

    site = host.folder / "site"
    (site / "plugin-1.dist-info").mkdir(parents=True)
    (site / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    (site / "plugin-1.dist-info/entry_points.txt").write_text("[torch.backends]\np = plugin:load\n")
    source = "import torch\ndef load(): torch.nn.functional.leaky_relu.__defaults__ = ({}, False)\n"
    env = {"PYTHONPATH": f"{site}:{host.build.python_path}"}
    for value in (0.5, 0.25):
        (site / "plugin.py").write_text(source.format(value))
        assert torch_jobs.run(slope, env=env, cached=False, fork=False).stdout == f"{-value}\n"


def test_the_spec_of_a_watched_module_can_be_copied(daemon, torch_jobs):
    def copy_loader():
        import copy
        import importlib.util

        spec = importlib.util.find_spec("torch.fx.passes.net_min_base")
        print(copy.copy(spec.loader).get_filename() == spec.origin)

    assert torch_jobs.run(copy_loader, fork=False).stdout == "True\n"


def test_the_copy_of_the_data_keeps_no_weights_alive(daemon, torch_jobs):
    def train_and_drop():
        import gc
        import weakref

        import torch

        model = torch.nn.Linear(4, 4)
        weight = weakref.ref(model.weight)
        torch.compile(model)(torch.ones(2, 4)).sum().backward()
        del model
        torch._dynamo.reset()
        gc.collect()
        print(weight() is None)

    assert [torch_jobs.run(train_and_drop).stdout for _ in ("cold", "warm")] == ["True\n"] * 2
