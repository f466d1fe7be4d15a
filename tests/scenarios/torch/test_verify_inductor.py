"""`run --verify` on torch.compile: right entries pass, and a planted one is found."""

import pytest

from entries import differences, plant
from torch_children import entries_named, needing

pytestmark = needing("torch")

VERIFY = ["--verify"]


def train(swapped, shared=True, rows=8, dynamic=False):
    import torch
    import torch_cases

    torch._functorch.config.enable_autograd_cache = shared
    product = torch_cases.product_with((lambda x, w: w @ x) if swapped else torch.mm)
    print(torch_cases.count(product, rows=rows, backward=True, dynamic=dynamic))


def test_right_entries_are_compiled_again_and_stay(daemon, torch_jobs):
    torch_jobs.run(train, False)
    done = torch_jobs.run(train, False, flags=VERIFY)
    assert done.stdout == "2\n"
    assert "3 verified, 0 differed" in done.stderr
    assert torch_jobs.run(train, False).stdout == "0\n"


def test_other_sizes_are_no_difference(daemon, torch_jobs):
    torch_jobs.run(train, False, True, 5, True)
    assert (
        "3 verified, 0 differed" in torch_jobs.run(train, False, True, 7, True, flags=VERIFY).stderr
    )


@pytest.mark.parametrize("name", ["product_with.product", ".autograd-product_with.product"])
def test_an_entry_under_the_wrong_key_is_found_and_rejected(daemon, torch_jobs, name):
    def keys():
        return {entry["key"] for entry in daemon.json("ls") if entry["name"] == name}

    shared = name.startswith(".autograd")
    torch_jobs.run(train, False, shared)
    [right] = keys()
    torch_jobs.run(train, True, shared)
    [other] = keys() - {right}
    plant(daemon, other, right)
    # The job now gets wrong values, or the gradient of its other input.
    failure = torch_jobs.run(train, False, shared, status=1).stderr
    assert "AssertionError" in failure or (shared and "not have been used in the graph" in failure)

    # The job checks its own results, so this also shows that it went on with the fresh ones.
    done = torch_jobs.run(train, False, shared, flags=VERIFY, status=1)
    assert done.stdout == "2\n"
    assert "verified, 1 differed" in done.stderr
    [difference] = differences(daemon)
    assert difference["key"] == right
    assert "mm" in daemon.cli("explain", right).stdout
    assert right not in entries_named(daemon)
    torch_jobs.run(train, False, shared)


def test_a_constant_is_compared_by_its_values(daemon, torch_jobs):
    def multiply(value):
        import torch

        torch._functorch.config.enable_autograd_cache = False
        torch.compile(lambda x: x @ torch.tensor([[value, 2.0], [3.0, 4.0]]))(torch.ones(2, 2))

    def graphs():
        return {entry["key"] for entry in daemon.json("ls") if "inductor" in entry["compiler"]}

    torch_jobs.run(multiply, 1.0)
    [right] = graphs()
    assert "verified, 0 differed" in torch_jobs.run(multiply, 1.0, flags=VERIFY).stderr
    torch_jobs.run(multiply, 5.0)
    [other] = graphs() - {right}
    plant(daemon, other, right)
    assert "1 differed" in torch_jobs.run(multiply, 1.0, flags=VERIFY, status=1).stderr
