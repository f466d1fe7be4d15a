"""Patches AOTAutogradCache, whose entries save the tracing and name the graphs to load.

These entries are looked up and published without a lease. Torch writes one only after the first
backward pass, and until then the writer may need the other ranks in a collective, so they must not
wait for it.
"""

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import core, patches
from . import collectives, graph_cache, keys, scope, settings

# Lookups whose result is to be published if torch later writes it, by torch's key.
_pending_lookups: dict[str, scope.Scope] = {}


def attach(autograd_cache: ModuleType) -> None:
    patches.wrap(autograd_cache.AOTAutogradCacheArtifact, populate_cache=_record_preloaded)
    patches.wrap(
        autograd_cache.AOTAutogradCache,
        try_load=_try_load,
        iterate_over_candidates=_candidates,
        _write_to_local_cache=_write,
    )


def _try_load(original: Callable[..., Any], mod: Any, *more: Any, **keywords: Any) -> Any:
    graphs = results = None
    # Errors are ignored here: if a graph is compiled later, that logs and counts them.
    with contextlib.suppress(Exception):
        settings.check_cacheable()
        if not collectives.run_while_partitioning():
            graphs = scope.Scope()
            # The key has a custom operator's name, but not its backward or its decomposition.
            results = None if keys.custom_operator_lines(getattr(mod, "gm", mod)) else scope.Scope()
    with scope.entered(scope.graph, graphs), scope.entered(scope.autograd, results):
        returned = original(mod, *more, **keywords)
    compiled = returned[0] if isinstance(returned, tuple) else returned
    if results and compiled is not None:
        # Nothing will be written after a hit, so this need not stay in memory.
        results.offered = None
    return returned


def _candidates(original: Callable[..., Any], local: bool, remote_cache: Any, key: str) -> Any:
    earlier = _pending_lookups.pop(key, None)
    current = None if key in scope.preloaded else scope.autograd.get()
    if current:
        with contextlib.suppress(Exception):
            current.key = keys.for_autograd(key)
            current.offered = graph_cache.look_up(current.key)
    if current is None or current.offered is None:
        return original(local, remote_cache, key)
    if earlier and earlier.offered and earlier.key != current.key:
        # Two of our keys share torch's key, so it is unknown which result torch will write.
        current.key = None
    _pending_lookups[key] = current
    return current.candidates()


def _record_preloaded(original: Callable[[Any], Any], self: Any) -> Any:
    _pending_lookups.pop(self.key, None)
    return scope.record_preloaded(original, self)


def _write(original: Callable[..., Any], key: str, content: bytes) -> Any:
    lookup = _pending_lookups.pop(key, None)
    if lookup and lookup.key and lookup.offered:
        core.publish(lookup.key, lookup.offered.draft_with(content))
    return original(key, content)
