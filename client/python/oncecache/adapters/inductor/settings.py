"""The settings of torch that rule the cache out. Each has the same result on all ranks of a job."""

import contextlib
import sys
from collections.abc import Iterator

from ..._messages import describe
from .. import core, fresh_cache
from ..core import Uncacheable
from ..triton import settings as triton_settings
from ..values import Undescribable
from . import ranks


def check_not_left_to_torch() -> None:
    """Raises Uncacheable if the program has chosen how torch caches, which then stands."""
    config = sys.modules["torch._inductor.config"]
    autograd_config = sys.modules["torch._functorch.config"]
    if config.force_disable_caches or not config.fx_graph_cache:
        raise Uncacheable("inductor.cache_disabled")
    if fresh_cache.is_active():
        raise Uncacheable("inductor.fresh_cache")
    if sys.modules["torch._inductor.virtualized"].V.aot_compilation is True:
        raise Uncacheable("inductor.ahead_of_time")
    if config.fx_graph_remote_cache or autograd_config.enable_remote_autograd_cache:
        raise _uncacheable("inductor.own_remote_cache", "torch's own remote cache is on")
    if config.trace.enabled and config.trace.save_real_tensors:
        raise _uncacheable(
            "inductor.debug_dumps", "TORCH_COMPILE_DEBUG_SAVE_REAL dumps each worker's own tensors"
        )


def skips_graph_cache() -> bool:
    """Whether torch compiles each graph for an artifact, without FxGraphCache (artifacts.py)."""
    return bool(sys.modules["torch._functorch.config"].bundled_autograd_cache)


def check_safe() -> None:
    """Raises Uncacheable if a stored graph could be wrong, even one from torch's folder."""
    if sys.modules["torch._inductor.config"].unsafe_skip_cache_dynamic_shape_guards:
        raise _uncacheable(
            "inductor.unchecked_guards", "unsafe_skip_cache_dynamic_shape_guards is on"
        )
    ranks.check_no_collectives_configured()
    if "triton.knobs" in sys.modules:
        _check_triton()


@contextlib.contextmanager
def counting_why_not(stage: str) -> Iterator[None]:
    """Catches whatever stops the key of a stage from being built, and counts it."""
    try:
        yield
    except Uncacheable as uncacheable:
        # A reason that holds for both stages is counted with the graph.
        if uncacheable.reason.startswith(stage):
            core.count_uncached(uncacheable)
    except Undescribable as cause:
        # Most causes stop both stages, and with the same words they are printed once.
        advice = f"graphs are traced or compiled in every run: {cause}"
        core.count_uncached(Uncacheable(f"{stage}.foreign_code", advice))
    except Exception as error:
        core.count_uncached(unrecognised(describe(error), stage))


def unrecognised(what: str, stage: str = "inductor") -> Uncacheable:
    version = sys.modules["torch"].__version__
    why = f"oncecache does not recognise torch {version}: {what}"
    return Uncacheable(
        f"{stage}.unrecognised", f"Inductor compiles without the cache, because {why}"
    )


def _check_triton() -> None:
    """A graph's entry holds its Triton kernels, so the graph is uncacheable if they are."""
    try:
        triton_settings.check_cacheable()
    except Uncacheable as uncacheable:
        raise _uncacheable(
            "inductor.triton_settings", f"Triton's kernels are not cached ({uncacheable.reason})"
        ) from None
    compilation = triton_settings.knobs().compilation
    if compilation.override or compilation.dump_ir or compilation.instrumentation_mode:
        raise _uncacheable(
            "inductor.triton_settings", "Triton dumps, overrides or instruments kernels"
        )


def _uncacheable(reason: str, why: str) -> Uncacheable:
    return Uncacheable(reason, f"Inductor compiles without the cache: {why}")
