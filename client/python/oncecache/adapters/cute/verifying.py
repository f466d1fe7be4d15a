"""Describes a compiled module as text, for `oncecache run --verify` to compare and show.

That is the host's IR without locations, and a digest of each section of the cubins in it. The whole
binary and the kept files are compared too, unless line info puts paths and file times in them.
"""

import hashlib
import re
from typing import Any

from .. import cubins
from . import kept_files, modules

_BINARY = re.compile(rb'"([^"\n]*\\7FELF[^"\n]*)"')
_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")


def summary(module: Any, kept: kept_files.Files, has_line_info: bool) -> bytes:
    def describe(found: re.Match[bytes]) -> bytes:
        binary = _ESCAPE.sub(_unescape, found[1])
        starts = [elf.start() for elf in re.finditer(rb"\x7fELF", binary)]
        lines = [f"cubin {line}" for start in starts for line in cubins.describe(binary[start:])]
        if not has_line_info:
            lines.append(f"binary: sha256 {hashlib.sha256(binary).hexdigest()}")
        return "".join(f"\n{line}" for line in lines).encode() + b"\n"

    text = _BINARY.sub(describe, modules.text(module).encode())
    if has_line_info:
        # The binary's size is in the type of its global.
        return re.sub(rb"array<\d+ x i8>", b"array<? x i8>", text)
    digests = [
        f"{name}: sha256 {hashlib.sha256(kept[name]).hexdigest()}\n" for name in sorted(kept)
    ]
    return text + "".join(digests).encode()


def _unescape(found: re.Match[bytes]) -> bytes:
    return b"\\" if found[1] == b"\\" else bytes([int(found[1], 16)])
