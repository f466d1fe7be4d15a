"""Keeps the cache away from compiles in which the ranks of a job run collectives.

If one rank waited for such a compile, or loaded its result, the others would hang in the
collective. The settings that are known to cause such compiles turn the cache off. Other causes,
such as a user's own pass, are detected by wrapping ProcessGroup's methods while a graph compiles.
The first collective fails the lease, so that all waiters compile too.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .. import core
from . import scope

_COLLECTIVE_SETTINGS = (
    "reorder_for_compute_comm_overlap",
    "distributed_max_autotune_gemm",
    "aten_distributed_optimizations.enable_overlap_scheduling",
)

# Prefixes of the methods of ProcessGroup that all collectives of torch.distributed call.
_COLLECTIVES = (
    *("allreduce", "allgather", "alltoall", "all_gather", "all_to_all", "_allgather"),
    *("barrier", "monitored_barrier", "broadcast", "gather", "scatter"),
    *("reduce", "_reduce_scatter", "send", "recv"),
)

# A lease holder that synchronizes its GPU may block on a transfer that a waiter has not started
# yet. So the wait must end well before NCCL's watchdog ends the job, at ten minutes.
_WAIT_BETWEEN_GPU_RANKS = 300

_lock = threading.Lock()
_watchers = 0
_original_methods: dict[str, Any] = {}


def check_none_configured() -> None:
    if _has_other_ranks():
        for name in filter(_is_on, _COLLECTIVE_SETTINGS):
            raise _uncacheable(f"{name} makes the ranks compile together")


def run_while_partitioning() -> bool:
    config = sys.modules["torch._functorch.config"]
    return _has_other_ranks() and bool(getattr(config, "_sync_decision_cross_ranks", False))


def longest_wait() -> float | None:
    if _watchers:
        # Another thread may hold a lease, and need one of torch's locks that this one holds.
        return 0
    on_gpu = sys.modules["torch"].cuda.is_initialized()
    return _WAIT_BETWEEN_GPU_RANKS if on_gpu and _has_other_ranks() else None


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Wraps the collectives for the length of a compile only, so that training is not slowed."""
    global _watchers
    group = getattr(sys.modules["torch"].distributed, "ProcessGroup", None)
    with _lock:
        _watchers += 1
        if not _original_methods and _has_other_ranks():
            _original_methods.update(
                {n: m for n, m in vars(group).items() if n.startswith(_COLLECTIVES)}
            )
            for name in _original_methods:
                setattr(group, name, _watched(getattr(group, name)))
    try:
        yield
    finally:
        with _lock:
            _watchers -= 1
            while _original_methods and not _watchers:
                setattr(group, *_original_methods.popitem())


def _watched(method: Callable[..., Any]) -> Callable[..., Any]:
    def collective(*arguments: Any, **keywords: Any) -> Any:
        current = scope.graph.get()
        while current:
            _stop_caching(current)
            current = current.outer
        return method(*arguments, **keywords)

    return collective


def _stop_caching(current: scope.Scope) -> None:
    if current.key is not None:
        uncacheable = _uncacheable(f"the compile of {current.key.name} runs a collective")
        current.key = None
        if current.lease:
            core.abandon(current.lease, uncacheable)
        else:
            core.count_uncached(uncacheable)


def _has_other_ranks() -> bool:
    distributed = sys.modules["torch"].distributed
    return bool(
        distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    )


def _is_on(setting: str) -> bool:
    found: Any = sys.modules["torch._inductor.config"]
    for name in setting.split("."):
        found = getattr(found, name, None)
    return bool(found)


def _uncacheable(why: str) -> core.Uncacheable:
    return core.Uncacheable(
        "inductor.collective_compile", f"Inductor goes without the cache: {why}"
    )
