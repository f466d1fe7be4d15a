"""Finds the changes that a program makes to Inductor's own data: constants, tables and patterns.

A job may raise a limit, or remove a pattern that computes something wrongly. That adds no code, so
foreign_code.py cannot see it. Instead each module's data is recorded when the module is imported,
and compared before each lookup. The key has only the differences, because which modules a process
has imported depends on what it has had to compile.

- A constant has an upper-case name, and is compared whole.
- Any other table is compared entry by entry, without those that torch adds as it runs.
- Torch registers some patterns at the first compile, so those are recorded as they come.

A module that was imported before the adapter may have been changed already. All its data is in the
key. A table that starts empty is not recorded, as torch fills it in.
"""

import collections
import dataclasses
import enum
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from .. import patches
from ..values import PLAIN, digest
from .values import describe_torchs_function, is_custom_operator, is_fallback

# A module, and the name of one of its globals.
Place = tuple[ModuleType, str]

_DEPTH_MAX = 6


@dataclasses.dataclass
class RecordedPass:
    name: str
    # Each pattern that was ever in the pass: its key there, its entry, and a text that names it.
    patterns: list[tuple[Any, Any, str]] = dataclasses.field(default_factory=list)
    _counts: collections.Counter[Any] = dataclasses.field(default_factory=collections.Counter)

    def add(self, key: tuple[str, Any], entry: Any) -> None:
        self._counts[key] += 1
        handler = getattr(getattr(entry, "handler", None), "__name__", "pattern")
        target = getattr(key[1], "__name__", key[1])
        self.patterns.append((key, entry, f"{handler} #{self._counts[key]} for {target}"))


_constants: dict[Place, str] = {}
_tables: dict[Place, dict[Any, Any]] = {}
# The tables so far, by id. A module that imports one would record it with what torch has added.
_known_tables: dict[int, object] = {}
# The passes that each global held at first.
_holders: dict[Place, list[Any]] = {}
_passes: dict[Any, RecordedPass] = {}
_imported_earlier: set[str] = set()
# The modules for which record() has failed.
_unrecorded: set[ModuleType] = set()


def record(module: ModuleType) -> list[Place]:
    """Returns what it has recorded."""
    _unrecorded.add(module)
    if module.__name__ == "torch._inductor.pattern_matcher":
        patches.wrap(module.PatternEntry, register=_register)
    members = list(vars(module).items())
    recorded = [(module, name) for name, value in members if _record((module, name), value)]
    _unrecorded.remove(module)
    return recorded


def record_late(module: ModuleType) -> None:
    """For a module that was imported before the adapter."""
    for place in record(module):
        passes = [_passes[each] for each in _holders.get(place, ())]
        patterns = [sorted(text for _, _, text in each.patterns) for each in passes]
        _imported_earlier.add(f"{_name_of(place)}={patterns or _text_of(_value_at(place))}")


def describe_changes() -> str:
    if _unrecorded:
        raise LookupError(f"the data of {next(iter(_unrecorded)).__name__}")
    changes = {*_changed_constants(), *_changed_entries(), *_removed_patterns()}
    if _imported_earlier:
        changes.add(f"imported earlier: {digest(str(sorted(_imported_earlier)))}")
    return ", ".join(sorted(changes)) or "none"


def _record(place: Place, value: Any) -> bool:
    name = place[1]
    if name.startswith("__") or callable(value) or isinstance(value, ModuleType):
        return False
    if passes := _passes_in(value):
        _record_passes(place, passes)
        return True
    entries = _entries_of(value)
    if entries is not None:
        is_known, _known_tables[id(value)] = id(value) in _known_tables, value
        if is_known or not entries or _is_changed_by_torch(name, value):
            return False
    if name.isupper() and value is not None and not _is_path(value):
        _constants[place] = _text_of(value)
    elif entries:
        _tables[place] = entries
    return place in _constants or place in _tables


# ---- Constants and tables ----


def _changed_constants() -> Iterator[str]:
    for place, before in list(_constants.items()):
        if (now := _text_of(_value_at(place))) != before:
            yield f"{_name_of(place)}={now}"


def _changed_entries() -> Iterator[str]:
    for place, before in list(_tables.items()):
        now = _entries_of(_value_at(place)) or {}
        for key, value in before.items():
            if key not in now:
                yield f"{_name_of(place)} without {_text_of(key)}"
            elif now[key] is not value and (text := _text_of(now[key])) != _text_of(value):
                yield f"{_name_of(place)}[{_text_of(key)}]={text}"
        for key in now.keys() - before.keys():
            # Torch lists there each operator that it has called without generating code.
            if place[1] != "fallbacks" and not _is_registered_late(key):
                yield f"{_name_of(place)}[{_text_of(key)}]={_text_of(now[key])}"


def _is_registered_late(key: Any) -> bool:
    """True for a custom operator, and for one that torch has registered on first meeting it."""
    lowering = sys.modules["torch._inductor.lowering"]
    is_new = key not in _tables.get((lowering, "fallbacks"), ())
    return is_custom_operator(key) or (is_new and is_fallback(lowering.lowerings.get(key)))


def _entries_of(value: Any) -> dict[Any, Any] | None:
    """A copy of a table, or None for any other value."""
    if isinstance(value, dict):
        return dict(value)
    if _is_set(value):
        return dict.fromkeys(value)
    return dict.fromkeys(map(_text_of, value)) if isinstance(value, list) else None


def _text_of(value: Any, depth: int = _DEPTH_MAX) -> str:
    """Foreign code is only named, as foreign_code.py finds it."""
    torch = sys.modules["torch"]
    if isinstance(value, (*PLAIN, enum.Enum, torch.dtype, type)):
        return repr(value)
    if isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        return str(value)
    if isinstance(value, FunctionType):
        return describe_torchs_function(value)
    if isinstance(value, dict):
        parts: Any = value.items()
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif _is_set(value) or isinstance(value, list | tuple):
        parts = value
    else:
        return str(getattr(value, "__qualname__", "") if callable(value) else type(value).__name__)
    texts = [_text_of(part, depth - 1) for part in parts] if depth else []
    # Torch fills some dictionaries from sets, so their order differs from process to process.
    is_unordered = _is_set(value) or isinstance(value, dict)
    return f"({' '.join(sorted(texts) if is_unordered else texts)})"


def _is_set(value: Any) -> bool:
    return isinstance(value, set | frozenset) or type(value).__name__ == "OrderedSet"


def _is_changed_by_torch(name: str, table: Any) -> bool:
    """Caches and counters, and the table of lowerings, which has a field of its own."""
    is_counter = isinstance(table, collections.defaultdict | collections.Counter)
    return is_counter or "cache" in name.lower() or name == "lowerings"


def _is_path(value: Any) -> bool:
    """Such a constant is made from the job's temporary folder, or from where torch is installed."""
    return isinstance(value, str) and value.startswith("/") and "\n" not in value


def _value_at(place: Place) -> Any:
    return vars(place[0]).get(place[1])


def _name_of(place: Place) -> str:
    return f"{place[0].__name__.removeprefix('torch._inductor.')}.{place[1]}"


# ---- Patterns ----


def _record_passes(place: Place, passes: list[Any]) -> None:
    _holders[place] = passes
    for index, each in enumerate(passes):
        if each not in _passes:
            _passes[each] = RecordedPass(f"{_name_of(place)}[{index}]")
            for key, entries in each.patterns.items():
                for entry in entries:
                    _passes[each].add(key, entry)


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
    if target is not None and _is_pass(pass_dicts) and pass_dicts in _passes:
        _passes[pass_dicts].add((self.pattern.op, target), self)


def _removed_patterns() -> Iterator[str]:
    for place, passes in list(_holders.items()):
        now = _passes_in(_value_at(place))
        for index, each in enumerate(passes):
            table = now[index].patterns if index < len(now) else {}
            for key, entry, text in _passes[each].patterns:
                if id(entry) not in map(id, table.get(key, ())):
                    yield f"{_passes[each].name} without {text}"


def _passes_in(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        return list(filter(_is_pass, value.values() if isinstance(value, dict) else value))
    return [value] if _is_pass(value) else []


def _is_pass(value: Any) -> bool:
    return type(value).__name__ == "PatternMatcherPass"
