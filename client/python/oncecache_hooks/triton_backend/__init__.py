"""Triton's only entry point is for backends, so this is one: for no target, and never active.

The adapter takes it off Triton's list again. TRITON_CACHE_MANAGER would not do as the way in: it
would fail every compile of a child that inherits it and sets a PYTHONPATH of its own.
"""

from typing import Any

from .. import enter

enter()


def idle_subclass(base: Any, question: str) -> Any:
    """A concrete subclass that says no to `question`, and so is asked nothing else."""
    idle: Any = type(f"Idle{base.__name__}", (base,), {question: staticmethod(lambda *_: False)})
    idle.__abstractmethods__ = frozenset()
    return idle
