"""Shares the compiles that make a self-contained artifact, as `standalone_compile(aot=True)` does.

With `bundled_autograd_cache`, torch passes over FxGraphCache, and puts the compiled graph inside
AOTAutograd's result. The program then serializes that result. Here both stages are brought back to
the usual form, so that the same keys and rules hold for them:

- A graph is looked up and saved through FxGraphCache, around the call that compiles it.
- A result is stored with the name of its graph, and gets the graph back before torch sees it.

Loading a graph opens its kernels' launchers, which can then no longer be pickled. So what goes into
an artifact is always a new copy from the entry's bytes.
"""

import copy
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from .. import core, patches
from . import autotuning, graph_cache, scope, settings


def attach(compile_fx: ModuleType) -> None:
    patches.wrap(compile_fx, fx_codegen_and_compile=_load_or_compile)


def has_graphs_inside() -> bool:
    """Whether AOTAutograd's results hold their graphs. Precompiling asks for that too."""
    return bool(_module("autograd_cache").should_bundle_autograd_cache())


def _load_or_compile(
    original: Callable[..., Any],
    gm: Any,
    example_inputs: Any,
    inputs_to_check: Any,
    *more: Any,
    **keywords: Any,
) -> Any:
    current, keyed, graph = scope.graph.get(), None, None
    if current and current.compiles and settings.skips_graph_cache() and graph_cache.is_attached:
        with settings.counting_why_not("inductor"):
            keyed = _key_of(current, gm, example_inputs, inputs_to_check, keywords)
            graph = keyed and _load(current, keyed, gm, example_inputs, keywords)
    if graph is None:
        began_ns = time.time_ns()
        graph = original(gm, example_inputs, inputs_to_check, *more, **keywords)
        if current and keyed and isinstance(graph, _graph_class()):
            graph._time_taken_ns = time.time_ns() - began_ns
            _save(current, keyed, graph, example_inputs)
    return graph


def _key_of(
    current: scope.Scope, gm: Any, inputs: Any, inputs_to_check: Any, keywords: dict[str, Any]
) -> Any:
    """Torch's key and its debug lines, if ours could be made too."""
    compile_fx = sys.modules["torch._inductor.compile_fx"]
    config = compile_fx.config
    for device in compile_fx.get_all_devices(gm):
        backend = compile_fx.get_wrapper_codegen_for_device(
            device.type, config.cpp_wrapper, config.fx_wrapper
        )
        if backend is not None and not backend.supports_caching:
            raise core.Uncacheable("inductor.bypassed")
    options = {name: value for name, value in keywords.items() if name != "compile_region_name"}
    keyed, _ = graph_cache.torchs().prepare_key(gm, inputs, options, inputs_to_check, False)
    return keyed if current.is_described else None


def _load(current: scope.Scope, keyed: Any, gm: Any, inputs: Any, keywords: dict[str, Any]) -> Any:
    constants = sys.modules["torch._inductor.output_code"].CompiledFxGraphConstantsWithGm(gm)
    is_backward = keywords.get("is_backward", False)
    graph, _ = graph_cache.torchs().load_with_key(
        *keyed, inputs, True, None, is_backward=is_backward, constants=constants
    )
    if graph is not None:
        _label(current, keyed, graph, _unloaded(current, graph)._triton_bundle)
    return graph


def _save(current: scope.Scope, keyed: Any, graph: Any, inputs: Any) -> None:
    bundle, _ = sys.modules["torch._inductor.triton_bundler"].TritonBundler.collect()
    _label(current, keyed, graph, bundle)
    with settings.counting_why_not("inductor"):
        graph_cache.torchs()._save_graph(keyed[0], graph, inputs, True, None)


def _label(current: scope.Scope, keyed: Any, graph: Any, bundle: Any) -> None:
    graph._fx_graph_cache_key, graph._fx_graph_cache_debug_lines = keyed
    graph.set_triton_bundle(bundle)
    # Torch goes on to set the bundle of the kernels that it has seen since, which are none.
    current.cleanup.callback(graph.set_triton_bundle, bundle)


def without_graph(content: bytes) -> bytes:
    """A pickled result, with the name of its graph in place of the graph. Raises Uncacheable."""
    result = pickle.loads(content)
    if result.compiled_bw is not None:
        # It would have to be changed for retain_graph=True, and could then not be serialized.
        raise core.Uncacheable("autograd.bundled_backward")
    graph = result.compiled_fw.result
    if getattr(graph, "_fx_graph_cache_key", None) is None:
        raise core.Uncacheable("autograd.bypassed")
    result.compiled_fw = _module("aot_autograd_result").CompiledForward(
        fx_graph_cache_info=(graph._fx_graph_cache_key, graph._fx_graph_cache_debug_lines),
        fx_graph_guard_expr=graph.guards_expr,
    )
    return pickle.dumps(result)


def candidates(current: scope.Scope, inputs: Sequence[Any]) -> list[tuple[Any, bytes, bool]]:
    """The result that fits the inputs, with its graph inside again, if that can be loaded.

    It is tried here, because torch makes no artifact at all after a hit that fails to load.
    """
    offered, graphs = current.offered, scope.graph.get()
    result = offered.fitting(inputs) if offered and current.hit_to_verify is None else None
    if result is None or graphs is None:
        return []
    try:
        loaded = copy.copy(result.compiled_fw).load(inputs)
    except _module("autograd_cache").FXGraphCacheMiss:
        return []
    result = copy.copy(result)
    holder = _module("aot_autograd_result").BundledCompiledForward
    result.compiled_fw = holder(_unloaded(graphs, loaded))
    return [(result, pickle.dumps(result), False)]


def _unloaded(current: scope.Scope, graph: Any) -> Any:
    assert current.offered
    unloaded = pickle.loads(current.offered.content_of(graph))
    for each in unloaded._triton_bundle.static_autotuners if unloaded._triton_bundle else ():
        autotuning.move_to_own_folder(each.kernel)
    return unloaded


def _graph_class() -> Any:
    return sys.modules["torch._inductor.output_code"].CompiledFxGraph


def _module(name: str) -> Any:
    return sys.modules[f"torch._functorch._aot_autograd.{name}"]
