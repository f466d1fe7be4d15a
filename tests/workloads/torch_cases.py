"""Small torch.compile programs. They only multiply matrices, which takes no C++, and so no time."""

import datetime
import os
import tempfile

import count_graphs
import torch
import torch._inductor.compile_fx
import torch.distributed as dist
from torch._inductor.utils import clear_caches
from torch._inductor.virtualized import V

# What happens inside each compile.
during_compile = []
compiles = count_graphs.watch(lambda: [action() for action in during_compile])


def product(x, w):
    return x @ w


def product_with(operator):
    """Another function of the same name. Torch 2.11 renames those that are defined in a test."""

    def product(x, w):
        return operator(x, w)

    return product


def guard_on_rows():
    """For during_compile: as Inductor does when it chooses 32-bit indices."""
    shapes = V.fake_mode.shape_env
    for symbol in shapes.var_to_range:
        shapes.evaluate_expr(symbol > 100)


def start_afresh(new_folder=True):
    """Forgets what a new process would not know."""
    torch._dynamo.reset()
    clear_caches()
    if new_folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()


def count(function=product, rows=4, backward=False, new_folder=True, **options):
    """Compiles as a new process would, checks the results, and returns how many graphs it took."""
    start_afresh(new_folder)
    before = len(compiles)
    x, w = torch.rand(rows, 8), torch.rand(8, 8, requires_grad=backward)
    ours, eager = torch.compile(function, **options)(x, w), function(x, w)
    torch.testing.assert_close(ours, eager)
    if backward:
        gradients = [torch.autograd.grad(y, w, torch.ones_like(y)) for y in (ours, eager)]
        torch.testing.assert_close(*gradients)
    return len(compiles) - before


def autograd_lookups(kind):
    return torch._dynamo.utils.counters["aot_autograd"][f"autograd_cache_{kind}"]


def join(rank, ranks, rendezvous):
    dist.init_process_group(
        "gloo",
        init_method=f"file://{os.path.abspath(rendezvous)}",
        rank=rank,
        world_size=ranks,
        timeout=datetime.timedelta(seconds=150),
    )
