"""The events of jax.monitoring: those that JAX's own cache records, and those for our trace."""

from importlib import import_module
from typing import Any

from .. import timing

_monitoring: Any = import_module("jax.monitoring")
_PREFIX = "/jax/compilation_cache"
_VERBS = {
    "/jax/core/compile/jaxpr_trace_duration": "tracing",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "lowering",
}


def record_hit(compile_s: float, retrieval_s: float) -> None:
    _monitoring.record_event(f"{_PREFIX}/compile_requests_use_cache")
    _monitoring.record_event(f"{_PREFIX}/cache_hits")
    record_duration = _monitoring.record_event_duration_secs
    record_duration(f"{_PREFIX}/compile_time_saved_sec", compile_s - retrieval_s)
    record_duration(f"{_PREFIX}/cache_retrieval_time_sec", retrieval_s)


def record_miss() -> None:
    _monitoring.record_event(f"{_PREFIX}/compile_requests_use_cache")
    _monitoring.record_event(f"{_PREFIX}/cache_misses")


def trace_lowering() -> None:
    if timing.client().is_traced():
        _monitoring.register_event_duration_secs_listener(_on_duration)


def _on_duration(event: str, duration_secs: float, **labels: object) -> None:
    if verb := _VERBS.get(event):
        timing.note_activity(
            verb, lambda: str(labels.get("fun_name", "")), int(duration_secs * 1e9)
        )
