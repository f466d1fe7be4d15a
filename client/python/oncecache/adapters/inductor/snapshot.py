"""A copy of all the data that can be reached from some modules, and what has changed in it since.

Everything that can change is seen as a table: a module, a class, an object or a function by its
attributes, and a dictionary, a set or a list by its items.
"""

import collections
import dataclasses
import functools
import gc
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from ..values import PLAIN, closure_of

# The value of an entry that is not there.
ABSENT: Any = object()
# The key of a change to the order of a list.
ORDER: Any = object()

_BATCH_SIZE = 128
_COLLECTIONS = (dict, set, list, collections.deque)


@dataclasses.dataclass(slots=True, eq=False)
class Table:
    live: Any
    entries: dict[Any, Any]
    # Where it was found first. A root, such as a module, has only a name.
    parent: "Table | None"
    key: Any

    @property
    def has_attributes(self) -> bool:
        return not isinstance(self.live, _COLLECTIONS)

    @property
    def is_list(self) -> bool:
        return isinstance(self.live, list | collections.deque)


Place = tuple[Table, Any]


class _Batch:
    """Tables that are checked together, since one call to the garbage collector does that fast."""

    def __init__(self, tables: list[Table], is_unchanged: bool = True) -> None:
        self.tables = tables
        self.note_state(is_unchanged)

    def note_state(self, is_unchanged: bool) -> None:
        self._is_unchanged = is_unchanged
        self._holders = [holder for table in self.tables for holder in _holders_of(table.live)]
        self._dictionaries = [each for each in self._holders if type(each) is dict and each]
        # An empty dictionary of attributes seldom grows, and each function has one.
        self._sized = [t.live for t in self.tables if not t.has_attributes] + self._dictionaries
        self._sizes = list(map(len, self._sized))
        self._referents = self._find_referents()

    def may_have_changed(self, only_resized: bool) -> bool:
        if not self._is_unchanged or list(map(len, self._sized)) != self._sizes:
            return True
        if only_resized:
            return False
        now = self._find_referents()
        return len(now) != len(self._referents) or any(map(operator.is_not, now, self._referents))

    def _find_referents(self) -> list[Any]:
        """The collector leaves out keys that are strings."""
        referents = gc.get_referents(*self._holders)
        referents.extend(itertools.chain.from_iterable(self._dictionaries))
        return referents


class Snapshot:
    def __init__(self, is_copied: Callable[[Table, Any, Any], bool]) -> None:
        """`is_copied` says whether to look into the value that a table has under a key."""
        self._is_copied = is_copied
        self._batches: list[_Batch] = []
        self._unbatched: list[Table] = []
        self.tables: dict[int, Table] = {}

    def add_root(self, name: str, live: Any) -> None:
        if id(live) not in self.tables:
            table = self._add_table(live, None, name)
            self._add(table, table.entries.items())

    def add_as_empty(self, live: Any, parent: Table | None, key: Any) -> None:
        """For a new collection, whose items are then changes."""
        if parent:
            parent.entries[key] = live
        self.tables[id(live)] = table = Table(live, {}, parent, key)
        self._batches.append(_Batch([table], is_unchanged=False))

    def changes(self, only_resized: bool = False) -> dict[Place, Any]:
        """The present value at each place that has changed.

        `only_resized` is much faster, but may leave out a table that has the size that it had.
        """
        self.finish_adding()
        found: dict[Place, Any] = {}
        for batch in self._batches:
            if batch.may_have_changed(only_resized):
                count = len(found)
                for table in batch.tables:
                    found.update(_changes_in(table))
                batch.note_state(is_unchanged=len(found) == count)
        return found

    def accept(self, place: Place, value: Any) -> None:
        """Makes one of the changes a part of the copy."""
        table, key = place
        if value is ABSENT:
            table.entries.pop(key, None)
            return
        table.entries[key] = value
        if table.is_list:
            order = [each for each in entries_of(table.live) if each in table.entries]
            table.entries = dict.fromkeys(order) | table.entries
        self._add(table, [(key, value)])

    def _add(self, parent: Table, entries: Iterable[tuple[Any, Any]]) -> None:
        # Breadth first, so that each table gets its shortest name. A pattern can be very deep.
        pending = collections.deque((parent, key, value) for key, value in entries)
        while pending:
            parent, key, value = pending.popleft()
            if type(value) in PLAIN or id(value) in self.tables:
                continue
            if (parts := parts_of_immutable(value)) is not None:
                pending.extend((parent, key, part) for part in parts)
            elif self._is_copied(parent, key, value):
                table = self._add_table(value, parent, key)
                pending.extend((table, name, item) for name, item in table.entries.items())

    def _add_table(self, live: Any, parent: Table | None, key: Any) -> Table:
        self.tables[id(live)] = table = Table(live, entries_of(live), parent, key)
        self._unbatched.append(table)
        return table

    def finish_adding(self) -> None:
        """Call after add_root() and accept(), before anything can change again."""
        tables, self._unbatched = self._unbatched, []
        for start in range(0, len(tables), _BATCH_SIZE):
            self._batches.append(_Batch(tables[start : start + _BATCH_SIZE]))


def entries_of(live: Any) -> dict[Any, Any]:
    """An item of a list is known by its address, and by how often it has come before."""
    if isinstance(live, dict):
        return dict.copy(live)
    if isinstance(live, set):
        return dict.fromkeys(live)
    if isinstance(live, list | collections.deque):
        counts: dict[int, Iterator[int]] = collections.defaultdict(itertools.count)
        return {(id(item), next(counts[id(item)])): item for item in list(live)}
    if isinstance(live, FunctionType):
        fixed = {"__code__": live.__code__, "__defaults__": live.__defaults__}
        variables = closure_of(live) if live.__closure__ else {}
        return {**fixed, "__kwdefaults__": live.__kwdefaults__, **variables, **live.__dict__}
    kind: Any = type(live)
    slots = {name: getattr(live, name, ABSENT) for name in _slots_of(kind)}
    return slots | getattr(live, "__dict__", {}).copy()


def _changes_in(table: Table) -> Iterator[tuple[Place, Any]]:
    before, now = table.entries, entries_of(table.live)
    for key, value in now.items():
        if before.get(key, ABSENT) is not value:
            yield (table, key), value
    for key in before.keys() - now.keys():
        yield (table, key), ABSENT
    if table.is_list and [k for k in now if k in before] != [k for k in before if k in now]:
        yield (table, ORDER), table.live


def _holders_of(live: Any) -> list[Any]:
    """The objects that refer to a table's entries directly."""
    if isinstance(live, type):
        return gc.get_referents(vars(live))
    if isinstance(live, FunctionType):
        return [live, live.__dict__, *(live.__closure__ or ())]
    return [live, vars(live)] if hasattr(live, "__dict__") else [live]


def parts_of_immutable(value: Any) -> Any:
    if isinstance(value, tuple):
        return value
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
        return (value.__wrapped__,)
    return None


@functools.lru_cache(maxsize=4096)
def _slots_of(kind: type) -> list[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    is_python_class = any("__slots__" in vars(base) for base in kind.__mro__)
    return [n for n, m in members if is_python_class and type(m).__name__ == "member_descriptor"]
