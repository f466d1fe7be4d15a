"""Adds Dynamo's tracing to `oncecache run --trace`."""

from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from .. import patches, timing


def attach(convert_frame: ModuleType) -> None:
    if timing.client().is_traced():
        patches.wrap(convert_frame, _compile=_trace_frame)


def _trace_frame(original: Callable[..., Any], code: CodeType, *more: Any, **keywords: Any) -> Any:
    with timing.activity(
        "tracing", lambda: f"{getattr(code, 'co_qualname', code.co_name)} (Dynamo)"
    ):
        return original(code, *more, **keywords)
