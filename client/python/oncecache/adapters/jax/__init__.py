"""The JAX adapter, which replaces jax._src.compiler.compile_or_get_cached.

Each call checks that the program is cacheable, agrees with the other ranks if it spans processes,
builds the key, and goes through core.serve(). If a step before the fetch fails, or this JAX is not
recognised, the reason is counted and JAX's own function runs.

JAX's cache interface cannot be used instead. It is not called when a compile fails, or is too quick
or too small to store, so a lease that was taken there would never end.
"""

import functools
from collections.abc import Callable
from typing import Any

from ..._messages import describe
from .. import core
from . import lockstep, ranks, serializing, target, transforms
from .compilation import JaxCompilation
from .internals import compiler, parameters, unrecognised
from .program import KNOWN_SIGNATURES, Program


@functools.cache
def attach() -> None:
    """Patches JAX to use the cache."""
    core.client()
    target.record_cores()
    transforms.watch()
    serializing.intercept()
    compiler.compile_or_get_cached = _through_cache(compiler.compile_or_get_cached)


def before_backends() -> None:
    """Called by the plugin hook, after jax.distributed starts and before any backend exists."""
    attach()
    target.record_cores()
    if parameters(compiler.compile_or_get_cached) in KNOWN_SIGNATURES:
        ranks.announce_rank()


def _through_cache(original: Callable[..., Any]) -> Callable[..., Any]:
    found = parameters(original)

    @functools.wraps(original)
    def compile_or_get_cached(*arguments: Any, **keywords: Any) -> Any:
        bypass = functools.partial(original, *arguments, **keywords)
        try:
            if found not in KNOWN_SIGNATURES:
                raise unrecognised(f"compile_or_get_cached takes {', '.join(found)}")
            program = Program.from_call(dict(zip(found, arguments, strict=False)) | keywords)
            program.check_cacheable()
            program = ranks.prepare(program)
            bypass = functools.partial(_without_cache, program, original, found)
            compilation = JaxCompilation(program, bypass)
        except core.Uncacheable as uncacheable:
            core.count_uncached(uncacheable)
        except Exception as error:
            core.count_uncached(unrecognised(describe(error)))
        else:
            return compilation.serve()
        return bypass()

    return compile_or_get_cached


def _without_cache(program: Program, original: Callable[..., Any], names: tuple[str, ...]) -> Any:
    if program.in_lockstep:
        return lockstep.compile_uncached(program)
    return program.pass_to(original, names)
