"""Patches FxGraphCache, so that Inductor reads its graphs from the cache and publishes new ones.

Torch still makes its own key, evaluates the guards and loads the graph. The patches work through
the current Scope:

1. load_with_key fetches the entry for our key, or takes the lease.
2. iterate_over_candidates offers torch that entry's variants, and not its folder's files.
3. If none fits, torch compiles, and _write_to_local_cache publishes the result.

An entry that torch cannot load is rejected. If our key cannot be built, or the cache is
unavailable, torch uses its folder as usual.
"""

import contextlib
import dataclasses
import functools
import os
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._library import Error
from ..._messages import describe
from ...key import Key
from ...lease import Lease
from .. import core, patches
from . import collectives, keys, scope, settings
from .variants import Variants


def attach(codecache: ModuleType) -> None:
    patches.wrap(
        codecache.FxGraphCache,
        prepare_key=_prepare_key,
        load_with_key=_load_with_key,
        iterate_over_candidates=_candidates,
        _write_to_local_cache=_write,
    )
    patches.wrap(codecache.InductorCacheArtifact, populate_cache=scope.record_preloaded)


def _prepare_key(original: Callable[..., Any], gm: Any, *more: Any, **keywords: Any) -> Any:
    prepared = original(gm, *more, **keywords)
    current = scope.graph.get()
    if current and current.compiles:
        try:
            if prepared[0] is None:
                core.count_uncached(core.Uncacheable("inductor.bypassed"))
            else:
                # AOTAutograd stores these debug lines, and passes them when it loads the graph.
                prepared[0][1].extend(keys.custom_operator_lines(gm))
        except Exception as error:
            core.count_uncached(settings.unrecognised(describe(error)))
            scope.graph.set(None)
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
    if current is None:
        return load()
    current.offered = current.key = None
    try:
        if key in scope.preloaded:
            raise core.Uncacheable("inductor.preloaded")
        our_key = keys.for_graph(key, debug_lines, example_inputs, is_backward)
    except core.Uncacheable as uncacheable:
        core.count_uncached(uncacheable)
    except Exception as error:
        core.count_uncached(settings.unrecognised(describe(error)))
    else:
        return _load_through_cache(current, our_key, key, load)
    return load()


def _load_through_cache(current: scope.Scope, key: Key, own_key: str, load: Any) -> Any:
    if current.compiles:
        _fetch(current, key)
    else:
        current.offered = look_up(key)
    offered = current.offered
    if offered is None or offered.entry is None:
        return load()
    try:
        graph, details = load()
    except Exception as error:
        core.reject(key, offered.entry, error)
        # Offer no variants, so that the entry that replaces this one keeps none of them.
        current.offered = Variants(offered.entry)
        return load()
    if graph is not None:
        current.key = None
        _keep_in_folder(own_key, graph, offered)
    elif current.compiles:
        core.count_uncached(core.Uncacheable("inductor.guard_miss"))
    return graph, details


def _fetch(current: scope.Scope, key: Key) -> None:
    found = core.fetch_or_lease("inductor", key, Variants.load, wait=collectives.longest_wait())
    if found is None:
        return
    current.key = key
    if isinstance(found, Lease):
        current.lease, current.offered = current.cleanup.enter_context(found), Variants()
    else:
        current.offered = found
    current.cleanup.enter_context(collectives.watching())


def look_up(key: Key) -> Variants | None:
    """The key's variants, of which there are none after a miss. None if the lookup fails."""
    try:
        entry = core.client().lookup(key)
    except Error:
        return None
    try:
        return Variants.load(entry) if entry else Variants()
    except Exception as error:
        assert entry
        core.reject(key, entry, error)
        return Variants(entry)


def _keep_in_folder(own_key: str, graph: Any, offered: Variants) -> None:
    """Writes a hit to torch's folder, for runs without the cache and programs that read it."""
    codecache = sys.modules["torch._inductor.codecache"]
    with contextlib.suppress(Exception):
        content = next(content for loaded, content in offered.loaded if loaded is graph)
        folder = codecache.FxGraphCache._get_tmp_dir_for_key(own_key)
        if not os.path.exists(os.path.join(folder, codecache.sha256_hash(content))):
            codecache.FxGraphCache._write_to_local_cache.__wrapped__(own_key, content)


def _candidates(original: Callable[..., Any], local: bool, remote_cache: Any, key: str) -> Any:
    current = scope.graph.get()
    if current is None or current.offered is None:
        return original(local, remote_cache, key)
    return current.candidates()


def _write(original: Callable[..., Any], key: str, content: bytes) -> Any:
    current = scope.graph.get()
    if current and current.key and current.offered:
        draft = current.offered.draft_with(content)
        if current.lease:
            core.client().publish_or_log(current.lease, draft)
        else:
            compile_ns = time.monotonic_ns() - current.began_ns
            core.publish(current.key, dataclasses.replace(draft, compile_ns=compile_ns))
        current.key = None
    return original(key, content)
