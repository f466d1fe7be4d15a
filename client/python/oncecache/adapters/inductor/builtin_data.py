"""Finds the changes that a program makes to the data of torch's compiler.

A job may raise a limit, set a flag on a class, or remove a pattern that computes something wrongly.
That adds no code, so foreign_code.py cannot see it. Instead the compiler's data is copied as it is
imported (snapshot.py), and compared before each lookup.

Torch changes that data too, and how much depends on what the process has had to compile, so the key
must not have those changes. They are told apart by when they happen: see added_by_torch() and
changed_by_torch(). A change that a new torch makes at another time costs only a miss.

If torch was imported before the adapter, or has loaded a backend's plugin, it may have been changed
already. All the data that it has by then is in the key.
"""

import builtins
import collections
import contextlib
import dataclasses
import importlib.metadata
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from .. import patches, timing
from ..values import digest, module_of
from . import data_text, modules
from .snapshot import ABSENT, ORDER, Place, Snapshot, Table, entries_of
from .values import is_custom_operator, is_foreign_type

Changes = dict[Place, Any]


def _is_copied(parent: Table, key: Any, value: Any) -> bool:
    if parent.has_attributes and modules.is_record(key, value):
        return False
    if isinstance(value, dict | set | list | collections.deque):
        return value is not vars(builtins)
    if isinstance(value, FunctionType):
        return modules.has_settings(module_of(value) or "")
    if isinstance(value, type):
        return modules.has_settings(value.__module__)
    kind: Any = type(value)
    return modules.holds_settings(kind)


@dataclasses.dataclass
class _Process:
    snapshot: Snapshot
    lock: threading.RLock
    digest_at_start: str = ""
    # Where each item that the program has added to a list stood when it was first seen.
    positions: dict[Place, int] = dataclasses.field(default_factory=dict)
    # The changes that any key has had so far.
    seen: set[str] = dataclasses.field(default_factory=set)
    failure: Exception | None = None


class _Thread(threading.local):
    is_adding = False
    # Inside changed_by_torch(): the program's changes, as they were at its start.
    changes: Changes | None = None


_process, _thread = _Process(Snapshot(_is_copied), threading.RLock()), _Thread()
# Another thread may hold the lock while Inductor forks a worker.
os.register_at_fork(after_in_child=lambda: setattr(_process, "lock", threading.RLock()))


def start(torch: ModuleType) -> None:
    """For a torch that is imported already, or that is loading our entry point."""
    with _guarded():
        _add_new_modules()
        _add_new_operators(is_by_torch=True)
        plugins = importlib.metadata.entry_points(group="torch.backends").names - {"oncecache"}
        if plugins or not getattr(torch.__spec__, "_initializing", False):
            _process.digest_at_start = data_text.Contents(_process.snapshot).digest_of_all()


def attach(module: ModuleType) -> None:
    """For a module that registers its patterns or its backends at the first compile."""
    names = vars(module).keys() & {"lazy_init", "init_backend_registration"}
    patches.wrap(module, **dict.fromkeys(names, _run_adding))


@contextlib.contextmanager
def added_by_torch() -> Iterator[None]:
    """Around an import, or a function that fills torch's tables. New entries are torch's own.

    This is frequent, so it looks only at the tables whose size has changed.
    """
    # An enclosing call of either function will take the new entries.
    is_outermost, before = not _thread.is_adding and _thread.changes is None, {}
    if is_outermost:
        _thread.is_adding = True
        with _guarded():
            before = _programs_changes(only_resized=True)
    try:
        yield
    finally:
        with _guarded():
            if is_outermost:
                _thread.is_adding = False
                _accept_new_entries(before)
            _add_new_modules()
            if is_outermost:
                _add_new_operators(is_by_torch=True)


def _accept_new_entries(before: Changes) -> None:
    changes = {p: value for p, value in _changes(only_resized=True).items() if p not in before}
    # If the program had swapped one entry for another, `before` lacks that.
    swapped = {table for (table, _), value in changes.items() if value is ABSENT}
    for (table, key), value in changes.items():
        if key is not ORDER and key not in table.entries and table not in swapped:
            _process.snapshot.accept((table, key), value)


def _run_adding(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    with added_by_torch():
        return original(*arguments, **keywords)


@contextlib.contextmanager
def changed_by_torch() -> Iterator[None]:
    """Around a stage that runs only torch's code, and code that is in the key.

    New entries count as torch's own, and so do new values of variables. Should a pass of the
    program's have made them, later keys still have that pass (registrations.py).
    """
    if _thread.changes is not None:
        yield
        return
    before: Changes = {}
    with _guarded():
        before = _programs_changes()
    _thread.changes = before
    try:
        yield
    finally:
        _thread.changes = None
        with _guarded():
            _add_new_operators(is_by_torch=True)
            for place, value in _changes().items():
                if place not in before and value is not ABSENT and _may_be_torchs(*place):
                    _process.snapshot.accept(place, value)


def _may_be_torchs(table: Table, key: Any) -> bool:
    is_unset = table.entries.get(key) is None
    return key is not ORDER and (is_unset or (table.has_attributes and not key.isupper()))


def describe_changes(custom_operators: Iterable[Any] = ()) -> str:
    """Leaves out what is registered for other custom operators. Raises Undescribable."""
    if _process.failure:
        raise _process.failure
    used = [*custom_operators]
    used += [getattr(operator, "overloadpacket", None) for operator in used]
    with _process.lock:
        changes = _programs_changes() if _thread.changes is None else _thread.changes
        text = data_text.Changes(_process.snapshot)
        texts = set()
        for place, value in changes.items():
            key = place[1]
            if _is_of_concern(key, used):
                texts.add(item := text.describe_change(place, value, _process.positions.get(place)))
                if item and not is_custom_operator(key):
                    _process.seen.add(item)
        _process.snapshot.finish_adding()
        # What torch has computed once, such as its patterns, may outlast a change that is undone.
        texts |= {f"earlier {item}" for item in _process.seen - texts}
    if _process.digest_at_start:
        texts.add(f"imported earlier: {_process.digest_at_start}")
    return ", ".join(sorted(map(_as_one_item, filter(None, texts)))) or "none"


def _as_one_item(text: str) -> str:
    """`oncecache explain` splits a field at each comma that a space follows."""
    return f"{text.replace(', ', ',')} {digest(text)}" if ", " in text else text


def _is_of_concern(key: Any, custom_operators: list[Any]) -> bool:
    if isinstance(key, type):
        # A class of the program's can be met only in tracing, which is then not shared.
        return not is_foreign_type(key)
    if isinstance(key, str) and key == "should_preserve_node_meta":
        # TORCH_COMPILE_DEBUG has torch set it for the forward graph alone. Dumps have their field.
        return not sys.modules["torch._inductor.config"].trace.enabled
    return not is_custom_operator(key) or key in custom_operators


@contextlib.contextmanager
def _guarded() -> Iterator[None]:
    """An error must not fail the program's import or compile. It stops all sharing instead."""
    # An import may happen in a compiled function, where Dynamo would trace our frames too.
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    callback = frames and frames.set_eval_frame(None)
    try:
        with _process.lock, timing.overhead():
            yield
            _process.snapshot.finish_adding()
    except Exception as error:
        _process.failure = error
    finally:
        if frames:
            frames.set_eval_frame(callback)


def _add_new_modules() -> None:
    # A module of settings has a field of its own.
    settings = getattr(sys.modules.get("torch.utils._config_module"), "ConfigModule", ())
    for name, module in list(sys.modules.items()):
        is_module = modules.has_settings(name) and isinstance(module, ModuleType)
        if is_module and not isinstance(module, settings):
            _process.snapshot.add_root(name, module)


def _add_new_operators(is_by_torch: bool) -> None:
    snapshot = _process.snapshot
    # There is no `torch.ops` at the start of torch's own import.
    for operator in modules.operators_with_python_kernels() if snapshot.tables else ():
        if id(operator.py_kernels) in snapshot.tables:
            continue
        if is_by_torch:
            snapshot.add_root(f"{operator}.py_kernels", operator.py_kernels)
        else:
            snapshot.add_as_empty(operator.py_kernels, None, f"{operator}.py_kernels")


def _programs_changes(only_resized: bool = False) -> Changes:
    _add_new_operators(is_by_torch=False)
    changes = _changes(only_resized)
    for place in changes.keys() - _process.positions.keys():
        table, key = place
        # Noted now, as torch may yet put entries of its own in front.
        if table.is_list and key in (now := entries_of(table.live)):
            _process.positions[place] = list(now).index(key)
    return changes


def _changes(only_resized: bool = False) -> Changes:
    snapshot, changes, has_new_tables = _process.snapshot, {}, False
    for place, value in snapshot.changes(only_resized).items():
        table, key = place
        is_new = key not in table.entries
        if table.has_attributes and (
            modules.is_record(key, table.entries[key] if value is ABSENT else value)
            or (is_new and isinstance(value, ModuleType))
        ):
            snapshot.accept(place, value)
        elif is_new and _is_made_by_default(table, value) and id(value) not in snapshot.tables:
            # Torch may add entries of its own to it, beside the program's.
            snapshot.add_as_empty(value, table, key)
            has_new_tables = True
        else:
            changes[place] = value
    return _changes(only_resized) if has_new_tables else changes


def _is_made_by_default(table: Table, value: Any) -> bool:
    is_default = isinstance(table.live, collections.defaultdict)
    return (
        is_default
        and type(value) is table.live.default_factory
        and type(value) in (dict, list, set)
    )
