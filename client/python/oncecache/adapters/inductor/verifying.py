"""`oncecache run --verify` for torch.compile: compares a hit with a new compile.

Torch is offered nothing, so it compiles and goes on with its own result. For a graph, the generated
code is compared. For a result of AOTAutograd's, it is the keys of the graphs that it names and what
it does around them, and those graphs are then verified too.

This cannot split the ranks, because a compile that runs a collective is never stored.
"""

import pickle
import re
import sys
from collections.abc import Sequence
from typing import Any

from ...key import Key
from .. import core
from ..values import digest
from . import keys, scope
from .variants import Variants

# Comments have paths and source lines, and the end of the file has a benchmark with example sizes.
_COMMENT = re.compile(r"^\s*(#(?!\w)|//).*\n", re.M)
_BENCHMARK = re.compile(r"^def (get_args|benchmark_compiled_module)\(.*", re.M | re.S)
# The comment on a constant has its address.
_CONSTANT = re.compile(r"^(\w+ = None) +#.*", re.M)
# A kernel is named after the operators that the graph was traced from.
_KERNEL_NAME = re.compile(r"_fused\w*_(\d+)\b")

# With one of these on, timings decide between kernels.
_AUTOTUNING = (
    *("max_autotune", "max_autotune_gemm", "benchmark_fusion", "benchmark_combo_kernel"),
    "force_shape_pad",
)


def choose(current: scope.Scope, inputs: Sequence[Any], is_forced: bool = False) -> None:
    """If the hit is in the job's sample, makes `current` compile and compare."""
    key, offered = current.key, current.offered
    if key and offered and offered.entry and (is_forced or core.should_verify(key)):
        current.hit_to_verify = offered.fitting(inputs)


def choose_graph(current: scope.Scope, inputs: Sequence[Any], traced: scope.Scope | None) -> None:
    choose(current, inputs, is_forced=bool(traced and traced.hit_to_verify is not None))
    if current.hit_to_verify is not None:
        assert current.key and current.offered and current.offered.entry
        code = _code_of(current.hit_to_verify).encode()
        failure = core.failure_as_difference(current.key, current.offered.entry, code)
        current.cleanup.enter_context(failure)


def compare_graph(key: Key, offered: Variants, cached: Any, content: bytes) -> bool:
    fresh = pickle.loads(content)
    lines = [getattr(each, "_fx_graph_cache_debug_lines", None) or [] for each in (cached, fresh)]
    return _compare(key, offered, _code_of(cached), _code_of(fresh), _excuse(*lines))


def compare_result(key: Key, offered: Variants, cached: Any, content: bytes) -> None:
    fresh = pickle.loads(content)
    # The backward graph differs if only one of the jobs has retained the graph.
    donated = getattr(cached, "donated_before_loading", None) or []
    with_backward = donated == (fresh.runtime_metadata.bw_donated_idxs or [])
    before, now = (_summary_of(each, with_backward) for each in (cached, fresh))
    excuse = _excuse(*(each.compiled_fw.fx_graph_cache_info[1] for each in (cached, fresh)))
    if _pads_by_timing():
        excuse = excuse or "inductor.autotuned"
    _compare(key, offered, before, now, excuse)


def _compare(key: Key, offered: Variants, cached: str, fresh: str, excuse: str | None) -> bool:
    """True if they are equal."""
    assert offered.entry
    if cached != fresh and excuse:
        core.count_unverified(excuse)
        return False
    return core.compare(key, offered.entry, cached.encode(), fresh.encode())


def _excuse(cached_lines: list[str], fresh_lines: list[str]) -> str | None:
    """The reason why two right compiles may differ, if there is one."""
    config = sys.modules["torch._inductor.config"]
    if any(getattr(config, name, False) for name in _AUTOTUNING):
        return "inductor.autotuned"
    same_fields = keys.fields_in(cached_lines) == keys.fields_in(fresh_lines)
    if same_fields and keys.examples_in(cached_lines) != keys.examples_in(fresh_lines):
        return "inductor.other_sizes"
    return None


def _pads_by_timing() -> bool:
    """On a GPU, a pass times each matrix product with and without padding."""
    pads = sys.modules["torch._inductor.config"].shape_padding
    return bool(pads and sys.modules["torch"].cuda.is_initialized())


def _code_of(graph: Any) -> str:
    code = _COMMENT.sub("", _BENCHMARK.sub("", graph.source_code))
    code = _KERNEL_NAME.sub(r"_\1", _CONSTANT.sub(r"\1", code))
    with sys.modules["torch.utils._python_dispatch"]._disable_current_modes():
        values = {name: tensor.tolist() for name, tensor in (graph.constants or {}).items()}
    return code + "".join(f"{name} holds {digest(str(each))}\n" for name, each in values.items())


def _summary_of(result: Any, with_backward: bool) -> str:
    metadata = result.runtime_metadata
    lines = [f"wrapper {type(wrapper).__name__}" for wrapper in result.dispatch_wrappers]
    lines += [f"input {each}" for each in metadata.input_info]
    lines += [f"output {each.output_type.name} of {each.base_idx}" for each in metadata.output_info]
    for graph in filter(None, [result.compiled_fw, result.compiled_bw if with_backward else None]):
        own_key, debug_lines = graph.fx_graph_cache_info
        lines += [f"graph {own_key}", *keys.fields_in(debug_lines), keys.code_in(debug_lines)]
    return "\n".join(lines) + "\n"
