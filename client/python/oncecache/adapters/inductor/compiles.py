"""Wraps the compile of each stage in a Scope, so that its lease ends however the compile does."""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._library import Error
from ..._messages import describe
from .. import core, patches, timing
from . import (
    artifacts,
    builtin_data,
    names,
    registrations,
    scope,
    settings,
    summaries,
    triton_setup,
)


def attach(compile_fx: ModuleType) -> None:
    patches.wrap(compile_fx, _compile_fx_main=_trace_and_compile, _compile_fx_inner=_compile)
    # First, so that it runs inside the wrapper of artifacts.py, which may load the graph instead.
    summaries.attach(compile_fx)
    artifacts.attach(compile_fx)


def _trace_and_compile(
    original: Callable[..., Any],
    model_: Any,
    example_inputs_: Any,
    inner_compile: Any,
    *more: Any,
    **keywords: Any,
) -> Any:
    current = None
    try:
        triton_setup.note_compile()
        settings.check_not_left_to_torch()
        current = scope.AutogradScope(callbacks=(inner_compile, *more, *keywords.values()))
    except Exception:
        # The compile of each graph finds the same, and counts it.
        pass
    _connect()
    with (
        timing.activity("tracing", lambda: f"{names.of_graph()} (AOTAutograd)"),
        timing.step("autograd", names.of_graph, counts_children=False) as step,
        scope.entered(scope.autograd, current),
    ):
        if current:
            current.step = step
        return original(model_, example_inputs_, inner_compile, *more, **keywords)


@functools.cache
def _connect() -> None:
    """The daemon takes a compiler for this worker's helper only if it knows the worker already."""
    with contextlib.suppress(Error):
        core.client().scope()


def _compile(original: Callable[..., Any], gm: Any, *more: Any, **keywords: Any) -> Any:
    name = functools.partial(names.of_graph, bool(keywords.get("is_backward")))
    with timing.step("inductor", name, counts_children=False):
        return _compile_in_scope(original, gm, *more, **keywords)


def _compile_in_scope(original: Callable[..., Any], gm: Any, *more: Any, **keywords: Any) -> Any:
    current = scope.Scope() if _is_for_cache(gm) else None
    with builtin_data.changed_by_torch(), scope.entered(scope.graph, current):
        compiled = original(gm, *more, **keywords)
        if not (current and current.is_described):
            registrations.note_unkeyed_compile()
        if current and current.lease and not current.lease.ended:
            # Torch wrote nothing. If it could not pickle the graph, it has logged a warning.
            current.stop_caching(core.Uncacheable("inductor.cannot_serialize"))
        return compiled


def _is_for_cache(gm: Any) -> bool:
    try:
        is_empty = sys.modules["torch._dynamo.utils"].count_calls(gm.graph) == 0
        if is_empty and not settings.skips_graph_cache():
            # Inductor compiles nothing for it.
            return False
        settings.check_not_left_to_torch()
    except core.Uncacheable as uncacheable:
        core.count_uncached(uncacheable)
    except Exception as error:
        core.count_uncached(settings.unrecognised(describe(error)))
    else:
        return True
    return False
