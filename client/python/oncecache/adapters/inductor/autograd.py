"""Patches AOTAutogradCache, whose entries save the tracing and name the graphs to load.

These entries are looked up and published without a lease. Torch writes one only after the first
backward pass, and until then the writer may need the other ranks in a collective, so they must not
wait for it.
"""

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from .. import core, patches, timing
from . import (
    artifacts,
    builtin_data,
    graph_cache,
    graph_state,
    keys,
    names,
    ranks,
    results,
    scope,
    settings,
    summaries,
    tracing,
    verifying,
)
from .variants import Variants

# Under `bypass_autograd_cache_key`, a graph that torch cannot hash gets a random number instead.
_HASHED_KEY = re.compile(r"a[a-z2-7]{51}")


def attach(autograd_cache: ModuleType) -> None:
    patches.wrap(autograd_cache.AOTAutogradCacheArtifact, populate_cache=scope.record_preloaded)
    patches.wrap(
        autograd_cache.AOTAutogradCache,
        try_load=_try_load,
        iterate_over_candidates=_candidates,
        _write_to_local_cache=_write,
    )


def _try_load(
    original: Callable[..., Any], mod: Any, args: Any, aot_config: Any, *more: Any, **keywords: Any
) -> Any:
    current = scope.autograd.get()
    if current is None:
        return original(mod, args, aot_config, *more, **keywords)
    if not graph_cache.is_attached:
        # Torch's graphs are safe only together with its own results, which imply donated buffers.
        current.offered = None
    callbacks, current.callbacks = current.callbacks, ()
    # Torch looks up no result for some graphs, and then nothing need be described or counted.
    current.look_up = functools.partial(
        _look_up, current, getattr(mod, "gm", mod), args, aot_config.decompositions, callbacks
    )
    try:
        with scope.entered(scope.graph, scope.Scope(compiles=False)):
            returned = original(mod, args, aot_config, *more, **keywords)
    finally:
        current.look_up = None
    compiled = returned[0] if isinstance(returned, tuple) else returned
    if compiled is not None and current.offered and current.offered.entry:
        timing.note_hit(current.offered.entry)
    if compiled is None and current.own_key:
        scope.await_result(current)
        if current.key:
            current.summary = summaries.of_autograd_result(getattr(mod, "gm", mod), args)
            ranks.watch(current)
    return returned


def _candidates(original: Callable[..., Any], local: bool, remote_cache: Any, key: str) -> Any:
    current, graphs = scope.autograd.get(), scope.graph.get()
    if current is None or current.look_up is None or graphs is None:
        return original(local, remote_cache, key)
    if current.offered is None or key in scope.preloaded:
        current.offered = graphs.offered = None
        return original(local, remote_cache, key)
    current.own_key = key
    with settings.counting_why_not("autograd"), timing.making_key(names.of_graph):
        return current.look_up(key)
    return ()


def _look_up(
    current: scope.AutogradScope,
    gm: Any,
    inputs: Any,
    decompositions: Any,
    callbacks: tuple[Any, ...],
    own_key: str,
) -> Iterable[Any]:
    settings.check_safe()
    if not _HASHED_KEY.fullmatch(own_key):
        raise core.Uncacheable("autograd.bypassed")
    ranks.check_no_collectives_in_partitioning()
    tracing.check_only_torch_runs(gm, inputs)
    with contextlib.ExitStack() as if_keyed:
        if_keyed.enter_context(builtin_data.changed_by_torch())
        our_keys = keys.for_autograd(own_key, gm, inputs, decompositions, callbacks)
        current.cleanup.push(if_keyed.pop_all())
    current.has_graphs_inside = artifacts.has_graphs_inside()
    results.find(current, our_keys, Variants.look_up, _cache(), own_key)
    for result, _ in current.offered.loaded if current.offered else ():
        _allow_retain_graph(result)
    current.guards_on_floats = graph_state.guards_on_floats()
    verifying.choose(current, inputs)
    if current.has_graphs_inside:
        return artifacts.candidates(current, inputs)
    return current.candidates()


def _allow_retain_graph(result: Any) -> None:
    """Makes a stored backward graph that overwrites its inputs work with retain_graph=True.

    Torch compiles the backward graph at the first backward pass, and then knows whether the saved
    tensors are needed again. A stored result was made for another job's answer, so torch would
    raise an error. Giving the graph copies has the effect of compiling it without donated buffers.
    """
    torch, donated = sys.modules["torch"], result.runtime_metadata.bw_donated_idxs
    if not donated or result.compiled_bw is None:
        return
    clone = sys.modules["torch._inductor.utils"].clone_preserve_strides
    post_compile = result.compiled_bw.post_compile

    def post_compile_with_copies(*arguments: Any, **keywords: Any) -> Any:
        run = post_compile(*arguments, **keywords)

        @functools.wraps(run)
        def backward(inputs: list[Any]) -> Any:
            if torch._C._autograd._get_current_graph_task_keep_graph():
                for index in donated:
                    inputs[index] = clone(inputs[index])
            return run(inputs)

        return torch._dynamo.disable(backward)

    result.compiled_bw.post_compile = post_compile_with_copies
    result.donated_before_loading = donated
    result.runtime_metadata.bw_donated_idxs = []


def _write(original: Callable[..., Any], key: str, content: bytes) -> Any:
    current = scope.awaiting_result()
    if current and current.own_key == key:
        _store(current, content)
    return original(key, content)


def _store(current: scope.AutogradScope, content: bytes) -> None:
    if len({tuple(keys.settings_in(lines)) for lines in current.graphs}) > 1:
        # The key says nothing of the settings at the time of the backward pass.
        current.stop_caching(core.Uncacheable("autograd.settings_changed"))
    if graph_state.guards_on_floats() - current.guards_on_floats:
        current.stop_caching(core.Uncacheable("autograd.float_guard"))
    key, offered = current.take_key(), current.offered
    if key and current.has_graphs_inside:
        bundled, key = key, None
        with settings.counting_why_not("autograd"):
            content, key = artifacts.without_graph(content), bundled
    if key and offered and current.hit_to_verify is not None:
        verifying.compare_result(key, offered, current.hit_to_verify, content)
    elif key and offered:
        # Tracing can add work for the host to a graph that had none.
        suits_any_host = bool(current.graphs) and all(map(keys.leaves_out_host, current.graphs))
        results.store(current, key, content, suits_any_host=suits_any_host)
    current.offered = None


def _cache() -> Any:
    return sys.modules["torch._functorch._aot_autograd.autograd_cache"].AOTAutogradCache
