"""Compiles FlashAttention 4's forward for an H100 on fake tensors, and prints a digest of it."""

import hashlib

import torch
from cutlass import cute
from torch._subclasses.fake_tensor import FakeTensorMode

original = cute.compile


def compile(*arguments, **keywords):
    function = original(*arguments, **keywords)
    print(hashlib.sha256(function.ir_module.operation.get_asm().encode()).hexdigest(), flush=True)
    return function


def main():
    from flash_attn.cute.interface import _flash_attn_fwd

    cute.compile = compile
    with FakeTensorMode():
        query = torch.empty(1, 256, 4, 64, dtype=torch.bfloat16, device="cuda")
        _flash_attn_fwd(query, query, query, causal=True)


main()
