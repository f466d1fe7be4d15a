"""One of two ranks that train a small model. Checks it against eager torch.

Usage: torch_parallel.py ddp|fsdp|tensor_parallel|custom_operator RANK RENDEZVOUS
Prints the losses, and how many graphs it compiled.
"""

import sys

import torch
import torch_cases
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import parallel
from torch.utils.checkpoint import checkpoint

kind, rank = sys.argv[1], int(sys.argv[2])


@torch.library.custom_op("parallel::softsign", mutates_args=())
def softsign(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.softsign(x)


softsign.register_fake(torch.empty_like)
softsign.register_autograd(
    lambda context, gradient: gradient / (1 + context.saved_tensors[0].abs()) ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(8, 16), torch.nn.Linear(16, 8)

    def forward(self, x):
        if kind == "custom_operator":
            x = checkpoint(lambda y: softsign(self.up(y)), x, use_reentrant=False)
        else:
            x = self.up(x).tanh()
        return self.down(x).square().mean()


def train(compiled):
    torch.manual_seed(0)
    model = Block()
    if kind == "tensor_parallel":
        plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        parallel.parallelize_module(model, mesh, plan)
    if kind == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model)
    if compiled:
        model.compile()
    if kind == "fsdp":
        fully_shard(model, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    # Except under tensor parallelism, each rank takes its own slice of a batch.
    for batch in torch.rand(3, 2, 4, 8):
        loss = model(batch[0 if kind == "tensor_parallel" else rank])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


torch_cases.join(rank, 2, sys.argv[3])
mesh = init_device_mesh("cpu", (2,))
losses = train(compiled=True)
torch.testing.assert_close(losses, train(compiled=False), rtol=1e-4, atol=0)
print(losses, len(torch_cases.compiles), sep="\n")
torch.distributed.destroy_process_group()
