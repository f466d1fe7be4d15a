"""Patches FxGraphCache, so that Inductor reads its graphs from the cache and publishes new ones.

Torch still makes its own key, evaluates the guards and loads the graph. The patches work through
the current Scope:

1. prepare_key adds our fields to torch's debug lines.
2. load_with_key fetches the entry for our key, or takes the lease.
3. iterate_over_candidates offers torch that entry's variants, and not its folder's files.
4. If none fits, torch compiles. _save_graph notes whether the result has code for the host, and
   _write_to_local_cache publishes it.

An entry that torch cannot load is rejected. If our key cannot be built, torch is offered nothing.
"""

import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._library import Error
from ...entry import Entry
from ...key import Key
from ...lease import Lease
from .. import core, patches, timing
from . import (
    dumps,
    folder,
    gpus,
    graph_state,
    keys,
    names,
    ranks,
    results,
    scope,
    settings,
    verifying,
)
from .variants import Variants

is_attached = False


def attach(codecache: ModuleType) -> None:
    global is_attached
    patches.wrap(
        codecache.FxGraphCache,
        prepare_key=_prepare_key,
        load_with_key=_load_with_key,
        iterate_over_candidates=_candidates,
        _save_graph=_save,
        _write_to_local_cache=_write,
    )
    patches.wrap(codecache.InductorCacheArtifact, populate_cache=scope.record_preloaded)
    is_attached = True


def _prepare_key(
    original: Callable[..., Any], gm: Any, example_inputs: Any, *more: Any, **keywords: Any
) -> Any:
    prepared = original(gm, example_inputs, *more, **keywords)
    current = scope.graph.get()
    if current and current.compiles:
        with settings.counting_why_not("inductor"), timing.making_key(names.of_graph):
            if prepared[0] is None:
                raise core.Uncacheable("inductor.bypassed")
            own_key, lines = prepared[0]
            if own_key not in scope.preloaded:
                settings.check_safe()
                ours = keys.lines_for_graph(gm, example_inputs)
                current.is_described = True
                if hashed := graph_state.without_unread_objects(gm, example_inputs):
                    unit, lines[:] = original(gm, hashed, *more, **keywords)[0]
                    ours.append(keys.line_for("unit", unit))
                lines += ours
    return prepared


def _load_with_key(
    original: Callable[..., Any],
    key: str,
    debug_lines: list[str],
    example_inputs: Any,
    local: bool,
    remote_cache: Any,
    is_backward: bool,
    *more: Any,
    **keywords: Any,
) -> Any:
    arguments = (key, debug_lines, example_inputs, local, remote_cache, is_backward, *more)
    load = functools.partial(original, *arguments, **keywords)
    current = scope.graph.get()
    if current and key in scope.preloaded:
        core.count_uncached(core.Uncacheable("inductor.preloaded"))
        current.offered = None
    if current is None or current.offered is None:
        return load()
    current.offered, current.key = Variants(), None
    traced = scope.awaiting_result() if current.compiles else None
    if traced:
        traced.graphs.append(debug_lines)
    # A graph that torch only looks up is not inside a compile, which would have opened the step.
    name = functools.partial(names.of_graph, is_backward)
    step = timing.step("inductor", name, counts_children=False)
    with contextlib.nullcontext() if current.compiles else step:
        _find(current, key, debug_lines, example_inputs, is_backward, traced)
        return _load_offered(current, key, load)


def _find(
    current: scope.Scope,
    key: str,
    debug_lines: list[str],
    example_inputs: Any,
    is_backward: bool,
    traced: scope.AutogradScope | None,
) -> None:
    with settings.counting_why_not("inductor"), timing.overhead():
        if our_keys := keys.for_graph(key, debug_lines, example_inputs, is_backward):
            our_keys = dumps.added_to(our_keys)
            if current.compiles:
                dumps.tidy_afterwards(current, our_keys)
            fetch = functools.partial(_fetch, current) if current.compiles else Variants.look_up
            results.find(current, our_keys, fetch, torchs(), key)
            if current.compiles:
                verifying.choose_graph(current, example_inputs, traced)
    if current.compiles and current.key:
        ranks.watch(current)
        dumps.record_irs(current)


def _fetch(current: scope.Scope, key: Key) -> Variants | None:
    found = core.fetch_or_lease("inductor", key, Variants.load, wait=ranks.longest_wait())
    if isinstance(found, Lease):
        current.lease = current.cleanup.enter_context(found)
        current.began_ns = time.monotonic_ns()
        return Variants()
    return found


def _load_offered(current: scope.Scope, own_key: str, load: Callable[[], Any]) -> Any:
    key, offered = current.key, current.offered
    if not (key and offered and offered.entry) or current.hit_to_verify is not None:
        return load()
    try:
        with timing.loading():
            graph, details = load()
    except Exception as error:
        core.reject(key, offered.entry, error)
        # Offer no variants, so that the entry that replaces this one keeps none of them.
        current.offered = Variants(offered.entry)
        return load()
    if graph is not None:
        current.key = None
        timing.note_hit(_with_whole_cost(key, offered.entry, offered.content_of(graph)))
        with contextlib.suppress(Error):
            core.client().note_loaded(key)
        core.point_to_dumps(key)
        folder.keep(torchs(), own_key, key, offered.content_of(graph))
    elif current.compiles:
        core.count_uncached(core.Uncacheable("inductor.guard_miss"))
    return graph, details


def _with_whole_cost(key: Key, entry: Entry, content: bytes) -> Entry:
    """A graph's CPU time leaves out its C++ builds, whose own hits count for them.

    In a kept folder those builds have no hits, so the time that the compile waited for them counts.
    """
    if not folder.is_kept_from_before(key, content):
        return entry
    return dataclasses.replace(entry, cost_cpu_ns=max(entry.cost_cpu_ns, entry.cost_ns))


def _candidates(original: Callable[..., Any], local: bool, remote_cache: Any, key: str) -> Any:
    current = scope.graph.get()
    if current is None or current.offered is None:
        return original(local, remote_cache, key)
    return current.candidates()


def _save(
    original: Callable[..., Any], key: str, compiled_graph: Any, *more: Any, **keywords: Any
) -> Any:
    if current := scope.graph.get():
        current.has_only_gpu_code = gpus.has_only_gpu_code(compiled_graph)
        dumps.record_output_code(current, compiled_graph)
    return original(key, compiled_graph, *more, **keywords)


def _write(original: Callable[..., Any], key: str, content: bytes) -> Any:
    if current := scope.graph.get():
        with current.lock:
            _store(current, content)
    return original(key, content)


def _store(current: scope.Scope, content: bytes) -> None:
    key, offered = current.take_key(), current.offered
    if key is None or offered is None:
        return
    if current.hit_to_verify is not None:
        current.equals_hit = verifying.compare_graph(key, offered, current.hit_to_verify, content)
        return
    results.store(
        current,
        key,
        content,
        suits_any_host=current.has_only_gpu_code,
        compile_ns=time.monotonic_ns() - current.began_ns,
    )


def torchs() -> Any:
    """Torch's own class, as patched."""
    return sys.modules["torch._inductor.codecache"].FxGraphCache
