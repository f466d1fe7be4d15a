"""Fat binaries in memory: their device compilation units, and their use as a field of a key."""

import ctypes
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ._library import KEY_SIZE, Buffer, Handle, data_and_size, decode, library


@dataclass(frozen=True)
class Unit:
    """The device code of one source file. `data` is itself a fat binary, and is not a copy."""

    sha256: str
    format: str
    architectures: tuple[str, ...]
    data: memoryview = field(repr=False, compare=False)


class FatBinary:
    """One CUDA or HIP fat binary, or a section that holds many."""

    def __init__(self, data: Buffer) -> None:
        # The library keeps pointers into this memory.
        self._memory, size = data_and_size(data)
        self._handle = Handle(library().oncecache_fatbin_free)
        library().oncecache_fatbin_new(self._memory, size, self._handle.out)

    @classmethod
    def from_address(cls, address: int) -> "FatBinary":
        """From the address of a __fatBinC_Wrapper_t or a fat binary, which must stay valid."""
        fatbin = cls.__new__(cls)
        fatbin._handle = Handle(library().oncecache_fatbin_free)
        library().oncecache_fatbin_from_pointer(address, fatbin._handle.out)
        return fatbin

    def units(self) -> list[Unit]:
        return list(self._each_unit())

    def _each_unit(self) -> Iterator[Unit]:
        c, size, digest = library(), ctypes.c_size_t(), ctypes.create_string_buffer(KEY_SIZE)
        for index in itertools.count():
            address = c.oncecache_fatbin_unit(self._handle, index, ctypes.byref(size))
            if not address:
                return
            c.oncecache_fatbin_digest(self._handle, index, digest)
            memory: Any = (ctypes.c_ubyte * size.value).from_address(address)
            memory.owner = self
            yield Unit(
                digest.raw.hex(),
                decode(c.oncecache_fatbin_format(self._handle, index)),
                tuple(decode(c.oncecache_fatbin_architectures(self._handle, index)).split()),
                memoryview(memory).cast("B").toreadonly(),
            )
