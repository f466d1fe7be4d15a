"""Wraps a framework's functions in an adapter's, after checking their signatures."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def wrap(owner: Any, **wrappers: Callable[..., Any]) -> None:
    """Replaces each named function of a module or class with a call of its wrapper.

    A wrapper takes the original function, and then the leading parameters that it relies on, under
    the same names as the original. If any original has other names, this raises and replaces
    nothing.
    """
    originals = {name: getattr(owner, name) for name in wrappers}
    for name, wrapper in wrappers.items():
        expected, found = _named_parameters(wrapper)[1:], _named_parameters(originals[name])
        if found[: len(expected)] != expected:
            raise LookupError(f"oncecache does not recognise {name}({', '.join(found)})")
    for name, wrapper in wrappers.items():
        wrapped = _around(originals[name], wrapper)
        setattr(owner, name, staticmethod(wrapped) if _is_static(owner, name) else wrapped)


def _named_parameters(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]


def _is_static(owner: Any, name: str) -> bool:
    """True for a class method too, because getattr() has already bound it to `owner`."""
    return isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod)


def _around(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    # A program may reset a function that torch has memoized.
    if clear := getattr(original, "cache_clear", None):
        vars(wrapped)["cache_clear"] = clear
    return wrapped
