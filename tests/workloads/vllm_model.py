"""A small model that vLLM compiles as it does a served one: in pieces, with its own passes.

Usage: vllm_model.py cpu|cuda [CONFIG]   CONFIG is JSON, as for vLLM's --compilation-config.

vLLM keeps its artifact under VLLM_CACHE_ROOT, and loads it from there if it can. The first line
printed is how many graphs Inductor compiled.
"""

import json
import sys

import count_graphs
import gpu_steps
import torch
import vllm.platforms
from vllm.utils.import_utils import import_pynvml

if sys.argv[1] == "cuda":
    # The null GPU's NVML knows no devices. vLLM does without NVML on some of NVIDIA's boards too.
    import_pynvml().nvmlInit = None
    vllm.platforms.builtin_platform_plugins["cuda"] = lambda: "vllm.platforms.cuda.CudaPlatform"

from vllm.compilation.decorators import support_torch_compile
from vllm.config import CompilationConfig, DeviceConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm

WIDTH = 64


@torch.library.custom_op("model::attention", mutates_args=["out"])
def attention(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x.cumsum(0))


@support_torch_compile
class Model(torch.nn.Module):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = ""):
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


def main(device, options="{}"):
    compiles = count_graphs.watch()
    cuts = ["model::attention", "vllm::unified_kv_cache_update", "vllm::unified_mla_kv_cache_update"]
    fixed = {"mode": 3, "splitting_ops": cuts, "cudagraph_mode": "NONE"}
    config = VllmConfig(
        compilation_config=CompilationConfig(**fixed | json.loads(options)),
        device_config=DeviceConfig(device),
    )
    config.kernel_config.ir_op_priority.set_default()
    torch.manual_seed(0)
    with set_current_vllm_config(config), torch.inference_mode(), set_forward_context({}, config):
        model = Model(vllm_config=config).to(device)
        x = torch.randn(16, WIDTH).to(device)
        result = model(x)
        print("graphs", len(compiles))
        if device == "cpu":
            torch.testing.assert_close(result, model.forward(x))
        gpu_steps.run(lambda: model(x[:8]).sum().item())


if __name__ == "__main__":
    main(*sys.argv[1:])
