"""A dummy Triton backend, since backends are Triton's only entry point. It supports no target.

Importing it loads the adapter, which removes it from Triton's list again. TRITON_CACHE_MANAGER
cannot be the hook: a child that inherited it and set its own PYTHONPATH would fail every compile.
"""

from typing import Any

from .. import enter

enter()


def idle_subclass(base: Any, question: str) -> Any:
    """A concrete subclass whose method `question` returns False, so that Triton calls no other."""
    idle: Any = type(f"Idle{base.__name__}", (base,), {question: staticmethod(lambda *_: False)})
    idle.__abstractmethods__ = frozenset()
    return idle
