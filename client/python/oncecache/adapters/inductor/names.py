"""Names for graphs, such as `GPT2Model.forward-line612-piece2-backward`.

Torch calls nearly every graph `forward`. Ours is the qualified name of the function that Dynamo
compiled, the line at which it resumed after a graph break, the number of the piece if DDP split the
graph, and the pass. All come from the TracingContext, which torch restores for a backward graph
that it compiles later, and none depends on the rank or on what was compiled before.

Names are not hashed. They are typed in shells and name folders, so they have no special characters.
"""

import contextlib
import inspect
import re
import sys
from pathlib import PurePath
from types import CodeType
from typing import Any

_UNKNOWN = "graph"
_RESUMED = re.compile(r"torch_dynamo_resume_in_(?:torch_dynamo_resume_in_)*(.*?)(?:_at_\d+)+$")
_TAKES_ANYTHING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
# A key's name is cut at 200 bytes, which must not lose the end.
_FUNCTION_BYTES_MAX = 140


def of_graph(is_backward: bool = False) -> str:
    """The name of the graph that this thread is compiling or looking up. Never raises."""
    parts = [_UNKNOWN]
    with contextlib.suppress(Exception):
        if code := compiled_function():
            parts = [_function(code)]
            parts += _piece()
    return "-".join([*parts, "backward"] if is_backward else parts)


def of_autograd_result() -> str:
    """The dot keeps it from being counted as a hit or a miss, since its graphs are."""
    return f".autograd-{of_graph()}"


def compiled_function() -> CodeType | None:
    """None if the graph does not come straight from Dynamo."""
    # This has the function of the frame, and then each inlined function as it returns. So a
    # function comes after those that it calls.
    traced: list[CodeType] = getattr(_context(), "traced_code", [])
    return min([*traced[:1], *reversed(traced[1:])], key=_is_wrapper, default=None)


def _context() -> Any:
    return sys.modules["torch._guards"].TracingContext.try_get()


def _function(code: CodeType) -> str:
    # Before Python 3.11, code does not know its class.
    qualified = getattr(code, "co_qualname", f"{PurePath(code.co_filename).stem}.{code.co_name}")
    *owners, function = qualified.replace(".<locals>", "").split(".")
    resumed = _RESUMED.match(function)
    name = ".".join([*owners[-1:], resumed[1] if resumed else function])
    name = re.sub(r"[^\w.]", "", name).encode()[:_FUNCTION_BYTES_MAX].decode(errors="ignore")
    name = name.lstrip(".") or _UNKNOWN
    return f"{name}-line{code.co_firstlineno}" if resumed else name


def _is_wrapper(code: CodeType) -> bool:
    """Whether it is like a decorator's `wrapper(*args, **kwargs)`, which many functions share."""
    if code.co_flags & _TAKES_ANYTHING != _TAKES_ANYTHING:
        return False
    return bool(code.co_freevars) or code.co_name in (
        "__call__",
        "_call_impl",
        "_wrapped_call_impl",
    )


def _piece() -> list[str]:
    """Torch counts a piece after its forward compile, and uncounts it before its backward one."""
    ddp = _context().ddp_optimizer_ctx
    return [f"piece{ddp.curr_bucket + 2}"] if ddp else []
