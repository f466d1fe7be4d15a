"""Wraps Inductor's compile of one graph, so that its lease ends however the compile does."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._messages import describe
from .. import core, patches
from . import scope, settings


def attach(compile_fx: ModuleType) -> None:
    patches.wrap(compile_fx, _compile_fx_inner=_compile)


def _compile(original: Callable[..., Any], gm: Any, *more: Any, **keywords: Any) -> Any:
    current = scope.Scope(compiles=True) if _is_for_cache(gm) else None
    with scope.entered(scope.graph, current):
        compiled = original(gm, *more, **keywords)
        if current and current.lease and not current.lease.ended:
            # Torch wrote nothing. If it could not pickle the graph, it has logged a warning.
            core.abandon(current.lease, core.Uncacheable("inductor.cannot_serialize"))
        return compiled


def _is_for_cache(gm: Any) -> bool:
    try:
        if sys.modules["torch._dynamo.utils"].count_calls(gm.graph) == 0:
            # Inductor compiles nothing for it.
            return False
        settings.check_cacheable()
    except core.Uncacheable as uncacheable:
        core.count_uncached(uncacheable)
    except Exception as error:
        core.count_uncached(settings.unrecognised(describe(error)))
    else:
        return True
    return False
