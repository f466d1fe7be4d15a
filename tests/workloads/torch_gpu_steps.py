"""Triton and torch.compile programs for GPUs, which know of no cache.

Usage: torch_gpu_steps.py triton                    runs an autotuned kernel on each GPU
       torch_gpu_steps.py train [RANK RANKS PORT]   trains a small network on each GPU, or on ranks
       torch_gpu_steps.py cuda_graphs               trains it with mode="reduce-overhead"
       torch_gpu_steps.py transformer               trains a larger one
       torch_gpu_steps.py artifact                  compiles one as vLLM does, and saves it
       torch_gpu_steps.py load_artifact             runs the artifact that was saved last
"""

import os
import sys

import gpu_steps
import torch
import torch.distributed as dist
import torch_artifacts
import triton
import triton.language as tl
from torch._inductor.async_compile import AsyncCompile

GPUS = range(torch.cuda.device_count())


@triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 1024)], key=["n"])
@triton.jit
def scale(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * 3 + 1, mask=i < n)


def run_scale():
    def on(gpu):
        with torch.cuda.device(gpu):
            x = (torch.arange(5000.0) / 1000 + gpu).cuda()
            out = torch.empty_like(x)
            scale[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
            return out.cpu().sum()

    return lambda: sum(map(on, GPUS))


class Network(torch.nn.Module):
    def __init__(self, blocks):
        super().__init__()
        attention = (torch.nn.TransformerEncoderLayer(128, 4, 512) for _ in range(blocks))
        self.layers = torch.nn.Sequential(*attention, torch.nn.Linear(128, 128))

    def forward(self, x):
        return ((self.layers(x).tanh() - 0.5) ** 2).mean()


def train(mode=None, blocks=0):
    def step_on(gpu):
        network, x = Network(blocks).cuda(gpu), torch.randn(256, 128).cuda(gpu)
        if dist.is_initialized():
            x += dist.get_rank()
        compiled = torch.compile(network, mode=mode)

        def step():
            loss = compiled(x)
            grads = torch.autograd.grad(loss, list(network.parameters()))
            for parameter, grad in zip(network.parameters(), grads, strict=True):
                if dist.is_initialized():
                    dist.all_reduce(grad)
                parameter.data.sub_(grad, alpha=10)
            return loss.item()

        return step

    torch.manual_seed(0)
    if "TORCHINDUCTOR_COMPILE_THREADS" in os.environ:
        # Without this wait, Inductor builds its first kernels in this process.
        AsyncCompile.warm_pool()
        AsyncCompile.wait_pool_ready()
    steps = [step_on(gpu) for gpu in GPUS]
    return lambda: sum(step() for step in steps)


def run_artifact(is_loaded):
    def layer(x, w):
        return torch.nn.functional.rms_norm((x @ w).tanh() + x, [128]).softmax(0)

    torch.manual_seed(0)
    x, w = torch.randn(256, 128).cuda(), torch.randn(128, 128).cuda()
    if is_loaded:
        artifact = torch_artifacts.load("artifact")
    else:
        torch._dynamo.mark_dynamic(x, 0)
        artifact, _ = torch_artifacts.compile_for(layer, x, w)
        artifact.save(path="artifact")
    return lambda: artifact(len(x), x, w)[0].cpu().square().sum()


if __name__ == "__main__":
    if sys.argv[2:]:
        rank, ranks, port = map(int, sys.argv[2:])
        # A file outlives rank 0, which the null GPU's collectives let finish far ahead of the rest.
        meeting = f"file://{os.path.abspath(f'rendezvous-{port}')}"
        dist.init_process_group("nccl", meeting, rank=rank, world_size=ranks)
    cases = {
        "triton": run_scale,
        "train": train,
        "cuda_graphs": lambda: train(mode="reduce-overhead"),
        "transformer": lambda: train(blocks=3),
        "artifact": lambda: run_artifact(is_loaded=False),
        "load_artifact": lambda: run_artifact(is_loaded=True),
    }
    gpu_steps.run(cases[sys.argv[1]]())
    if dist.is_initialized():
        dist.destroy_process_group()
    if sys.argv[1] in ("train", "cuda_graphs", "transformer"):
        gpu_steps.exit_after_backward()
