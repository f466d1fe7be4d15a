"""The settings of torch that rule the cache out."""

import sys
from typing import Any

from ..core import Uncacheable
from ..triton import settings as triton_settings
from . import collectives


def check_cacheable() -> None:
    """Raises Uncacheable. Each check here has the same result on all ranks of a job."""
    config = sys.modules["torch._inductor.config"]
    autograd_config = sys.modules["torch._functorch.config"]
    if config.force_disable_caches or not config.fx_graph_cache:
        raise Uncacheable("inductor.cache_disabled")
    if _is_ahead_of_time(autograd_config):
        raise Uncacheable("inductor.ahead_of_time")
    if config.fx_graph_remote_cache or autograd_config.enable_remote_autograd_cache:
        raise _uncacheable("inductor.own_remote_cache", "it has a remote cache of its own")
    if config.trace.enabled:
        raise _uncacheable(
            "inductor.debug_dumps", "TORCH_COMPILE_DEBUG needs each worker to compile"
        )
    collectives.check_none_configured()
    if "triton.knobs" in sys.modules:
        _check_triton()


def unrecognised(what: str) -> Uncacheable:
    version = sys.modules["torch"].__version__
    advice = f"torch {version} compiles without the cache, which does not recognise it: {what}"
    return Uncacheable("inductor.unrecognised", advice)


def _is_ahead_of_time(autograd_config: Any) -> bool:
    exporting = sys.modules["torch._inductor.virtualized"].V.aot_compilation
    return exporting is True or bool(autograd_config.bundled_autograd_cache)


def _check_triton() -> None:
    """A graph's entry holds its Triton kernels, so the graph is uncacheable if they are."""
    try:
        triton_settings.check_cacheable()
    except Uncacheable as uncacheable:
        raise _uncacheable(
            "inductor.triton_settings", f"so does Triton ({uncacheable.reason})"
        ) from None
    compilation = triton_settings.knobs().compilation
    if compilation.override or compilation.dump_ir or compilation.instrumentation_mode:
        raise _uncacheable(
            "inductor.triton_settings", "Triton dumps, overrides or instruments kernels"
        )


def _uncacheable(reason: str, why: str) -> Uncacheable:
    return Uncacheable(reason, f"Inductor goes without the cache: {why}")
