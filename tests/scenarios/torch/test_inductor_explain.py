"""Graphs have names that tell them apart, and `oncecache explain` says what changed in one."""

import re

import pytest

from entries import names
from torch_children import needing

pytestmark = needing("torch")

PROGRAM = "the program changed: "


@pytest.fixture
def jobs(torch_jobs):
    return torch_jobs


def changes(daemon, name):
    return [miss["changes"] for miss in daemon.json("explain", name)]


def edits(*variants):
    import torch
    from torch._inductor import config

    def step(x, w):
        return finish(torch.addmm(x, x, w, alpha=rate))

    for variant in variants:
        torch._dynamo.reset()
        rate = 0.003 if variant == "rate" else 0.001
        finish = (lambda y: y.addmm(y, y)) if variant == "operator" else (lambda y: y.mm(y))
        x = torch.ones(4, 4, dtype=torch.float64 if variant == "dtype" else None)
        with (
            config.patch(size_asserts=variant != "inductor"),
            torch._dynamo.config.patch(capture_scalar_outputs=variant == "dynamo"),
            torch.compiler.config.patch(cache_key_tag="new" if variant == "tag" else ""),
        ):
            torch.compile(step)(x, x + 1)


def test_one_edit_is_one_line_for_both_stages(daemon, jobs):
    expected = {
        "rate": PROGRAM + "constant 0.001 → 0.003",
        "operator": PROGRAM + "operator mm → addmm",
        "dtype": PROGRAM + "argument float32[4,4] → float64[4,4]",
        "inductor": "a setting changed: torch._inductor.config.size_asserts True → False",
        "dynamo": "a setting changed: torch._dynamo.config.capture_scalar_outputs False → True",
        "tag": "an option changed: cache_key_tag empty → new",
    }
    jobs.run(edits, "none")
    jobs.run(edits, *expected)
    for name in ("edits.step", ".autograd-edits.step"):
        assert changes(daemon, name) == [[], *([line] for line in expected.values())]


def pieces(lines_added=0, rate=0.5):
    import textwrap

    import torch
    import torch.distributed as dist

    source = f"""
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = torch.nn.ParameterList(torch.ones(600, 600) for _ in range(2))

            def forward(self, x):
                for layer in self.layers:
                    x = x @ layer
                torch._dynamo.graph_break()
                return torch.addmm(x, x, x, alpha={rate})
    """
    with open("net.py", "w") as file:
        file.write("import torch" + "\n" * lines_added + textwrap.dedent(source))
    import runpy

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    net = runpy.run_path("net.py")["Net"]()
    model = torch.compile(torch.nn.parallel.DistributedDataParallel(net, bucket_cap_mb=1))
    model(torch.ones(600, 600)).backward(torch.ones(600, 600))
    dist.destroy_process_group()


def test_pieces_and_resumed_functions_have_names_of_their_own(daemon, jobs):
    def graphs():
        return [miss for miss in daemon.json("explain", "Net.*") if miss["outcome"] == "lease"]

    jobs.run(pieces, env={"GLOO_SOCKET_IFNAME": "lo"})
    forward = ["Net.forward-piece1", "Net.forward-piece2", "Net.forward-line10"]
    backward = [f"{name}-backward" for name in reversed(forward)]
    assert [miss["name"] for miss in graphs()] == forward + backward
    assert {miss["cause"] for miss in graphs()} == {"first_seen"}
    assert ".autograd-Net.forward-line10" in names(daemon)

    jobs.run(pieces, 3, 0.25, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert {miss["name"]: miss["changes"] for miss in graphs()[6:]} == {
        "Net.forward-line13": [PROGRAM + "constant 0.5 → 0.25"],
        "Net.forward-line13-backward": [PROGRAM + "constant 0.5 → 0.25"],
    }


def test_a_decorated_function_is_not_named_after_one_that_it_calls(daemon, jobs):
    def decorated():
        import torch

        def helper(x):
            return x @ x

        def step(x):
            return helper(x) @ x

        def wrapper(*args, **kwargs):
            return step(*args, **kwargs)

        torch.compile(wrapper)(torch.ones(4, 4))

    jobs.run(decorated)
    assert set(names(daemon)) == {"decorated.step", ".autograd-decorated.step"}


def test_summary_has_no_text_from_the_environment(daemon, jobs):
    jobs.run(edits, "base", env={"AOT_UPLOAD_TOKEN": "hunter2"})
    daemon.cli("export", "all.tar.zst")
    stored = daemon.host.run("zstd", "-dc", "all.tar.zst", errors="replace").stdout
    assert "AOT_UPLOAD_TOKEN" in stored
    assert "hunter2" not in stored


def product(rows=(4,), autocast=False, dynamic=None):
    import torch

    @torch.compile(dynamic=dynamic)
    def step(x):
        return x @ x.T

    with torch.autocast("cpu", enabled=autocast):
        for count in rows:
            step(torch.ones(count, 8))


def test_one_cause_is_one_line_that_names_it(daemon, jobs):
    jobs.run(product)
    jobs.run(product, [4], True)
    jobs.run(product, [4, 5])
    jobs.run(product, [4], False, True)
    jobs.run(product, env={"TORCH_COMPILE_DEBUG": "1"})
    # Torch derives the symbol's number from the argument's source, which differs by version.
    found = [[re.sub(r"\bs\d+", "sN", line) for line in c] for c in changes(daemon, "product.step")]
    assert found == [
        [],
        [PROGRAM + "it computes in float32 → bfloat16 and float32"],
        [PROGRAM + "argument float32[4,8] → float32[sN,8]"],
        ["a setting changed: torch.compile(dynamic) None → True"],
        ["dumps (TORCH_COMPILE_DEBUG) were turned on"],
    ]
