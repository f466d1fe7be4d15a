"""Describes a GPU's ELF file section by section, without those that name whoever compiled it."""

import hashlib
import re
import struct
from collections.abc import Iterator

# Debug info, symbols, and the note with ptxas's command line, which can name temporary files.
_UNCOMPARED_SECTION = re.compile(
    rb"(\.nv\.merc)?((\.rela?)?\.(nv_)?debug_.*|\.symtab|\.(sh)?strtab)|\.note\.nv\.tkinfo"
)

_SHT_NOBITS = 8


def describe(binary: bytes) -> list[str]:
    """One line for each section, or one for the whole of a file that is not ELF."""
    try:
        sections = list(_sections(binary))
    except (struct.error, LookupError, ValueError):
        sections = []
    return [
        f"{name.decode(errors='replace')}: sha256 {hashlib.sha256(content).hexdigest()}"
        for name, content in sections or [(b"", binary)]
        if not _UNCOMPARED_SECTION.fullmatch(name)
    ]


def _sections(elf: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The names and contents of the sections of a 64-bit, little-endian ELF file."""
    if not elf.startswith(b"\x7fELF\x02\x01"):
        return
    table, size, count, names_index = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<II16xQQ", elf, table + index * size) for index in range(count)]
    names = headers[names_index][2]
    for name, kind, start, length in headers[1:]:
        content = b"%d" % length if kind == _SHT_NOBITS else elf[start : start + length]
        yield elf[names + name : elf.index(0, names + name)], content
