"""Finds the changes that a program makes to Inductor's own data: its constants and its patterns.

A job may raise a limit, or remove a pattern that computes something wrongly. That adds no code, so
foreign_code.py cannot see it. Instead each module's data is recorded when the module is imported,
and compared before each lookup. The key has only the differences, because which modules a process
has imported depends on what it has had to compile.

A module that was imported before the adapter may have been changed already. All its data is in the
key.
"""

import enum
import sys
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .. import patches
from ..values import PLAIN, digest
from .values import CompilerValues

# The text of each constant, by module and name.
_constants: dict[ModuleType, dict[str, str]] = {}
# The passes that each global held at first.
_holders: dict[tuple[ModuleType, str], list[Any]] = {}
# Each pattern that was ever in one of those passes, and its name. Torch adds some only when needed.
_patterns: weakref.WeakKeyDictionary[Any, list[tuple[Any, str]]] = weakref.WeakKeyDictionary()
_imported_earlier: set[str] = set()
# The modules for which record() has failed.
_unrecorded: set[ModuleType] = set()


def record(module: ModuleType) -> None:
    _unrecorded.add(module)
    if module.__name__ == "torch._inductor.pattern_matcher":
        patches.wrap(module.PatternEntry, register=_register)
    constants = _constants[module] = {}
    for name, value in list(vars(module).items()):
        if name.isupper() and _is_constant(value) and (text := _text_of(value)):
            constants[name] = text
        elif passes := _passes_in(value):
            _holders[module, name] = passes
            for each in passes:
                _patterns.setdefault(each, list(_patterns_in(each)))
    _unrecorded.remove(module)


def record_late(module: ModuleType) -> None:
    """For a module that was imported before the adapter."""
    record(module)
    home = module.__name__
    _imported_earlier.update(f"{home}.{name}={text}" for name, text in _constants[module].items())
    for name, value in list(vars(module).items()):
        for each in _passes_in(value):
            _imported_earlier.update(f"{home}.{name} has {text}" for _, text in _patterns[each])


def describe_changes() -> str:
    """Raises Undescribable."""
    if _unrecorded:
        raise LookupError(f"the data of {next(iter(_unrecorded)).__name__}")
    values = CompilerValues()
    changes = [
        f"{module.__name__}.{name}={values.describe_held_by_library(vars(module).get(name))}"
        for module, constants in list(_constants.items())
        for name, text in constants.items()
        if _text_of(vars(module).get(name)) != text
    ]
    changes += {f"without {name}" for name in _removed_patterns()}
    if _imported_earlier:
        changes.append(f"imported earlier: {digest(str(sorted(_imported_earlier)))}")
    return " ".join([*sorted(changes), *values.globals]) or "none"


def _register(
    original: Callable[..., Any],
    self: Any,
    pass_dicts: Any,
    target: Any = None,
    *more: Any,
    **keywords: Any,
) -> None:
    original(self, pass_dicts, target, *more, **keywords)
    # Torch calls this again for each pass of a list, and for each target of a pattern.
    if target is not None and _is_pass(pass_dicts) and pass_dicts in _patterns:
        place = len(pass_dicts[self.pattern.op, target]) - 1
        _patterns[pass_dicts].append((self, _name_of(self, target, place)))


def _removed_patterns() -> Iterator[str]:
    for (module, name), passes in list(_holders.items()):
        now = _passes_in(vars(module).get(name))
        present = {id(entry) for each in now for some in each.patterns.values() for entry in some}
        for each in passes:
            yield from (text for entry, text in _patterns[each] if id(entry) not in present)


def _patterns_in(patterns: Any) -> Iterator[tuple[Any, str]]:
    for (_, target), entries in patterns.patterns.items():
        yield from ((entry, _name_of(entry, target, n)) for n, entry in enumerate(entries))


def _name_of(entry: Any, target: Any, place: int) -> str:
    handler = getattr(getattr(entry, "handler", None), "__name__", None)
    name = handler or getattr(entry, "pattern_name", None) or "replacement"
    return f"{name} for {getattr(target, '__name__', target)} #{place}"


def _passes_in(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return list(filter(_is_pass, value.values() if isinstance(value, dict) else value))
    return [value] if _is_pass(value) else []


def _is_pass(value: Any) -> bool:
    return type(value).__name__ == "PatternMatcherPass"


def _is_set(value: Any) -> bool:
    return isinstance(value, set | frozenset) or type(value).__name__ == "OrderedSet"


def _is_constant(value: Any) -> bool:
    """False for None and empty tables, which torch fills in later, and for the job's paths."""
    if _is_set(value) or isinstance(value, list | dict):
        return bool(value)
    is_path = isinstance(value, str) and value.startswith("/") and "\n" not in value
    return value is not None and not is_path


def _text_of(value: Any) -> str | None:
    """None if the value is not mere data."""
    torch = sys.modules["torch"]
    if isinstance(value, (*PLAIN, enum.Enum, torch.dtype)):
        return repr(value)
    if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(value)
    if not (_is_set(value) or isinstance(value, list | tuple | dict)):
        return None
    items = [_text_of(each) for each in (value.items() if isinstance(value, dict) else value)]
    texts = list(filter(None, items))
    if texts != items:
        return None
    return f"({', '.join(sorted(texts) if _is_set(value) else texts)})"
