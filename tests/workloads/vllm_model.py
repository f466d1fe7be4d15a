"""A small model that vLLM compiles as it does a served one: in pieces, with its own passes.

Usage: vllm_model.py cpu|cuda [CONFIG]   CONFIG is JSON, as for vLLM's --compilation-config.

vLLM's wheel is built for CUDA, so this needs a GPU or the null GPU even if the tensors are on the
CPU. vLLM keeps its artifact under VLLM_CACHE_ROOT, and loads it from there if it can. The line
"graphs N" says how many graphs Inductor has compiled.
"""

import json
import os
import sys

import count_graphs
import gpu_steps
import torch
import vllm.platforms
from vllm.utils.import_utils import import_pynvml

# The null GPU's NVML knows no devices. vLLM does without NVML on some of NVIDIA's boards too.
import_pynvml().nvmlInit = None
vllm.platforms.builtin_platform_plugins["cuda"] = lambda: "vllm.platforms.cuda.CudaPlatform"

WIDTH = 64
# vLLM cuts the graph at these, and compiles what lies between them.
CUTS = ["model::attention", "vllm::unified_kv_cache_update", "vllm::unified_mla_kv_cache_update"]


@torch.library.custom_op("model::attention", mutates_args=["out"])
def attention(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x.flip(0))


def build(config):
    # These ask for the platform as they are imported.
    from vllm.compilation.decorators import support_torch_compile
    from vllm.model_executor.layers.activation import SiluAndMul
    from vllm.model_executor.layers.layernorm import RMSNorm

    @support_torch_compile
    class Model(torch.nn.Module):
        def __init__(self, *, vllm_config, prefix=""):
            super().__init__()
            self.norm, self.activation = RMSNorm(WIDTH), SiluAndMul()
            self.up = torch.nn.Linear(WIDTH, 2 * WIDTH, bias=False)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            hidden, residual = self.norm(x), x * 2
            for _ in range(3):
                attended = torch.empty_like(hidden)
                attention(hidden, attended)
                hidden, residual = self.norm(self.activation(self.up(attended)), residual)
            return hidden + residual

    return Model(vllm_config=config)


def scale_the_norm(factor):
    """As a plugin would: another implementation of an operator, which a pass of vLLM's inserts."""
    from vllm.ir.ops import rms_norm

    native = rms_norm.impls["native"].impl_fn

    @rms_norm.register_impl("scaled")
    def scaled(
        x: torch.Tensor,
        weight: torch.Tensor | None,
        epsilon: float,
        variance_size: int | None = None,
    ) -> torch.Tensor:
        return native(x, weight, epsilon, variance_size) * factor

    rms_norm.set_default(["scaled"])


def main(device, options="{}"):
    from vllm.config import CompilationConfig, VllmConfig, set_current_vllm_config
    from vllm.forward_context import set_forward_context

    compiles = count_graphs.watch()
    settings = {"mode": 3, "splitting_ops": CUTS, "cudagraph_mode": "NONE"} | json.loads(options)
    config = VllmConfig(compilation_config=CompilationConfig(**settings))
    config.kernel_config.ir_op_priority.set_default()
    if factor := os.environ.get("SCALE_THE_NORM"):
        scale_the_norm(float(factor))
    torch.manual_seed(0)
    with set_current_vllm_config(config), torch.inference_mode(), set_forward_context({}, config):
        model, x = build(config).to(device), torch.randn(16, WIDTH).to(device)
        result = model(x)
        print("graphs", len(compiles))
        if device == "cpu":
            torch.testing.assert_close(result, model.forward(x))
        gpu_steps.run(lambda: model(x[:8]).cpu().square().sum())


if __name__ == "__main__":
    main(*sys.argv[1:])
