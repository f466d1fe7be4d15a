"""Describes the changes in a snapshot of the compiler's data, or all of that data, for a key."""

import os
import re
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..values import PLAIN, Undescribable, digest, function_behind, is_mock, module_of
from . import modules
from .snapshot import ABSENT, ORDER, Place, Snapshot, Table, parts_of_immutable
from .values import CompilerValues, describe_torchs_function, is_foreign_type, is_library

_TEXT_MAX = 500
# In a repr(): an address, or the file of some code or of a module.
_LOCATION = re.compile(r""" at 0x\w+|, file "[^"]*"| from '[^']*'""")


class Changes(CompilerValues):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self._snapshot = snapshot

    def describe_change(self, place: Place, value: Any, position: int | None) -> str:
        """`position` is that of an item that is new in a list. Raises Undescribable."""
        (table, key), text = place, self.describe_held_by_library
        name, before = self._name_of(table), table.entries.get(key, ABSENT)
        if key is ORDER:
            return f"{name}={text(list(value))}"
        if table.is_list and value is ABSENT:
            return f"{name} without #{_index_of(place)} {digest(text(before))}"
        if table.is_list:
            return f"{name} with #{position} {text(value)}"
        if value is ABSENT:
            return f"{name} without {text(key)}"
        if type(value) in PLAIN and type(before) is type(value) and repr(before) == repr(value):
            return ""
        if isinstance(table.live, FunctionType):
            return f"{name}.{key}={_describe_part_of_function(name, value)}"
        return f"{self._name_at(place)}={text(value)}"

    def _describe_new(self, value: Any) -> str:
        if name := _name_of_code(value):
            return name
        if table := self._snapshot.tables.get(id(value)):
            return self._name_of(table)
        if _is_template(value):
            return Contents(self._snapshot).describe(value)
        function = function_behind(value)
        text = super()._describe_new(value) if function is value else self.describe(function)
        # A pattern refers to its parts many times, so its whole text can have megabytes.
        return text if len(text) <= _TEXT_MAX else f"{type(value).__name__} {digest(text)}"

    def _name_of(self, table: Table) -> str:
        if table.parent is None:
            return str(table.key).removeprefix("torch._inductor.")
        return self._name_at((table.parent, table.key))

    def _name_at(self, place: Place) -> str:
        table, key = place
        if table.has_attributes:
            return f"{self._name_of(table)}.{key}"
        index = _index_of(place) if table.is_list else self.describe_held_by_library(key)
        return f"{self._name_of(table)}[{index}]"


class Contents:
    def __init__(self, snapshot: Snapshot) -> None:
        self._tables = snapshot.tables
        self._digests: dict[Table, str] = {}

    def digest_of_all(self) -> str:
        roots = {table.key: table for table in self._tables.values() if not table.parent}
        return digest(" ".join(self._digest_of(roots[name]) for name in sorted(roots)))

    def describe(self, value: Any) -> str:
        if _is_path(value):
            return "a path"
        if type(value) in PLAIN:
            return repr(value)
        if isinstance(value, CodeType):
            return f"{value.co_name}:{value.co_firstlineno}"
        if (parts := parts_of_immutable(value)) is not None:
            return f"({' '.join(map(self.describe, parts))})"
        if isinstance(value, frozenset):
            return f"({' '.join(sorted(map(self.describe, value)))})"
        name, table = _name_of_code(value), self._tables.get(id(value))
        if table and table.parent:
            return f"{name} {self._digest_of(table)}"
        if name:
            return name
        # A Jinja template is a function, whose constants are the template's text.
        shown = value.root_render_func.__code__.co_consts if _is_template(value) else value
        return _LOCATION.sub("", repr(shown))

    def _digest_of(self, table: Table) -> str:
        if table not in self._digests:
            self._digests[table] = "itself"
            self._digests[table] = digest(" ".join(self._describe_entries(table)))
        return self._digests[table]

    def _describe_entries(self, table: Table) -> list[str]:
        if table.is_list:
            return list(map(self.describe, table.entries.values()))
        entries = [
            (self.describe(key), value)
            for key, value in table.entries.items()
            if not (table.has_attributes and modules.is_record(key, value))
        ]
        # Torch fills some dictionaries from sets, so their order differs from process to process.
        entries.sort(key=lambda entry: entry[0])
        return sorted(f"{key}={self.describe(value)}" for key, value in entries)


def _name_of_code(value: Any) -> str:
    """Empty for data. Foreign code is only named, as foreign_code.py describes it."""
    operators = sys.modules["torch._ops"]
    if isinstance(value, FunctionType):
        is_torchs = is_library(module_of(value))
        return describe_torchs_function(value) if is_torchs else value.__qualname__
    if isinstance(value, operators.OperatorBase | operators.OpOverloadPacket):
        return str(value)
    if isinstance(value, type | ModuleType):
        return repr(value) if isinstance(value, type) else value.__name__
    is_foreign = is_mock(value) or is_foreign_type(type(value))
    return type(value).__name__ if is_foreign else ""


def _is_path(value: Any) -> bool:
    """Such a value is made from the job's temporary folder, or from where torch is installed."""
    is_absolute = isinstance(value, str) and value.startswith("/") and "\n" not in value
    return is_absolute or isinstance(value, os.PathLike)


def _is_template(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("jinja2"), "Template", ()))


def _index_of(place: Place) -> int:
    return list(place[0].entries).index(place[1])


def _describe_part_of_function(name: str, value: Any) -> str:
    """foreign_code.py looks into a function of torch's only once, so this describes code too."""
    if isinstance(value, CodeType):
        raise Undescribable("reads_unknown", f"the program has replaced the code of {name}")
    values = CompilerValues()
    return " ".join([values.describe_held_by_library(value), *values.globals])
