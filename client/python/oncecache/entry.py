"""An Entry, which is read from the cache, and a Draft, which is to be published."""

import contextlib
import ctypes
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ._library import (
    ID_SIZE,
    Buffer,
    Error,
    Handle,
    checked_id,
    data_and_size,
    encode,
    encode_message,
    library,
)
from ._messages import say_once

EXECUTABLE = "executable"


@dataclass(frozen=True)
class Entry:
    """Read-only views of an entry's parts. Each view keeps the memory behind it alive."""

    parts: Mapping[str, memoryview]
    # None for what this process has just compiled.
    id: bytes | None
    compile_ns: int
    # What the compile takes without any cache, on the clock and in CPU time.
    cost_ns: int = 0
    cost_cpu_ns: int = 0

    @property
    def executable(self) -> memoryview:
        return self.parts[EXECUTABLE]

    @property
    def hit(self) -> bool:
        return self.id is not None


@dataclass(frozen=True)
class Draft:
    """What a compile made. `parts` come with every hit; `attachments` are read on request."""

    executable: Buffer
    parts: Mapping[str, Buffer] = field(default_factory=dict)
    attachments: Mapping[str, Buffer] = field(default_factory=dict)
    # The default is the time since the fetch ended.
    compile_ns: int | None = None
    durable: bool = False
    # The id of the entry that this one should replace.
    replaces: bytes | None = None
    # A copy of another worker's entry, which is not counted as a compile and needs no dumps.
    copied: bool = False
    # The default is what the process and its children have used since the fetch ended.
    compile_cpu_ns: int | None = None
    # What the program has, for `oncecache explain`: "operator tanh (3 times), constant 0.5".
    summary: str = ""


def as_draft(made: Draft | Buffer) -> Draft:
    return made if isinstance(made, Draft) else Draft(made)


def _flat_view(data: Buffer) -> memoryview:
    """A read-only, one-dimensional view of bytes, like the parts of a hit."""
    view = memoryview(data)
    flat = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(bytes(view))
    return flat.toreadonly()


def entry_from_draft(draft: Draft, compile_ns: int) -> Entry:
    parts = {**draft.parts, EXECUTABLE: draft.executable}
    views = {name: _flat_view(data) for name, data in parts.items()}
    compile_ns = compile_ns if draft.compile_ns is None else draft.compile_ns
    return Entry(views, None, compile_ns, compile_ns, draft.compile_cpu_ns or compile_ns)


def entry_from_c(handle: Handle) -> Entry:
    c = library()
    return Entry(
        {os.fsdecode(name): _view(handle, name) for name in _part_names(handle)},
        ctypes.string_at(c.oncecache_entry_id(handle), ID_SIZE),
        c.oncecache_entry_compile_ns(handle),
        c.oncecache_entry_cost_ns(handle),
        c.oncecache_entry_cost_cpu_ns(handle),
    )


def _part_names(handle: Handle) -> Iterator[bytes]:
    names = (library().oncecache_entry_part_name(handle, index) for index in itertools.count())
    return itertools.takewhile(bool, names)


def _view(handle: Handle, name: bytes) -> memoryview:
    size = ctypes.c_size_t()
    address = library().oncecache_entry_part(handle, name, ctypes.byref(size))
    if size.value == 0:
        return memoryview(b"")
    memory: Any = (ctypes.c_ubyte * size.value).from_address(address)
    # Every view that is derived from `memory` refers to it, so the C entry outlives them all.
    memory.owner = handle
    return memoryview(memory).cast("B").toreadonly()


@contextlib.contextmanager
def draft_in_c(draft: Draft) -> Iterator[Handle]:
    """The library's copy of the draft. It is freed after the block, even if a traceback is kept."""
    with contextlib.closing(Handle(library().oncecache_draft_free)) as handle:
        library().oncecache_draft_new(handle.out)
        _fill(handle, draft)
        yield handle


def _fill(handle: Handle, draft: Draft) -> None:
    c = library()
    for name, data in [(EXECUTABLE, draft.executable), *draft.parts.items()]:
        c.oncecache_draft_add(handle, encode(name), *data_and_size(data))
    for name, data in draft.attachments.items():
        try:
            c.oncecache_draft_attach(handle, encode(name), *data_and_size(data))
        except Error as error:
            say_once("attachment", f"leaving out an attachment: {error}")
    if draft.compile_ns is not None:
        c.oncecache_draft_set_compile_ns(handle, draft.compile_ns)
    if draft.compile_cpu_ns is not None:
        c.oncecache_draft_set_compile_cpu_ns(handle, draft.compile_cpu_ns)
    if draft.replaces is not None:
        c.oncecache_draft_set_replaces(handle, checked_id(draft.replaces))
    c.oncecache_draft_set_durable(handle, draft.durable)
    c.oncecache_draft_set_copied(handle, draft.copied)
    c.oncecache_draft_set_summary(handle, encode_message(draft.summary))
