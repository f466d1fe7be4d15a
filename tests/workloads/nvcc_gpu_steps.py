"""nvcc_gpu_steps.py NAME: a library builds a kernel with nvcc, and runs it on a real GPU.

It checks the result against torch's, and prints a hash of it.
"""

import hashlib
import sys

import torch

CUDA_SOURCE = """
__global__ void twice_kernel(float *x) { x[threadIdx.x] *= 2; }
extern "C" void twice(float *x, int count) { twice_kernel<<<1, count>>>(x); }
"""


def extension():
    import ctypes

    from torch.utils.cpp_extension import load_inline

    path = load_inline(
        "twice", "int one() { return 1; }", CUDA_SOURCE, extra_cuda_cflags=["-lineinfo"],
        is_python_module=False, no_implicit_headers=True,
    )  # fmt: skip
    x = torch.randn(64, device="cuda")
    expected = 2 * x
    ctypes.CDLL(path).twice(ctypes.c_void_p(x.data_ptr()), len(x))
    return x, expected


def deepgemm():
    import deep_gemm

    a, b = (torch.randn(size, 512, device="cuda", dtype=torch.bfloat16) for size in (128, 256))
    product = torch.empty(128, 256, device="cuda", dtype=torch.bfloat16)
    deep_gemm.bf16_gemm_nt(a, b, product)
    return product, a @ b.T


def flashinfer():
    from flashinfer import single_decode_with_kv_cache

    q = torch.randn(8, 128, device="cuda", dtype=torch.half)
    k, v = torch.randn(2, 256, 8, 128, device="cuda", dtype=torch.half)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q[:, None], k.transpose(0, 1), v.transpose(0, 1)
    )
    return single_decode_with_kv_cache(q, k, v), expected[:, 0]


torch.manual_seed(0)
result, expected = globals()[sys.argv[1]]()
torch.testing.assert_close(result, expected, rtol=0.02, atol=0.02)
print(hashlib.sha256(result.float().cpu().numpy().tobytes()).hexdigest())
