"""Reads the sections of 64-bit ELF files, which host objects and cubins both are."""

import struct

NOBITS = 8


def sections(content):
    """A list of each section's name and bytes."""
    [start] = struct.unpack_from("<Q", content, 0x28)
    size, count, names_index = struct.unpack_from("<3H", content, 0x3A)
    headers = [struct.unpack_from("<2I4Q", content, start + n * size) for n in range(count)]
    names = content[headers[names_index][4] :]
    return [
        (names[name : names.index(0, name)].decode(), content[offset : offset + length])
        for name, kind, _, _, offset, length in headers
        if kind != NOBITS
    ]


def machine_code(cubin):
    """The code and constants of each kernel, without their names, which may differ by folder."""
    found = [data for name, data in sections(cubin) if name.startswith((".text", ".nv.constant"))]
    assert found
    return found
