"""Compares a cached kernel with a fresh one, under `oncecache run --verify`.

The verdict comes from the binary and the launch metadata. The binary's line info names the files of
the process that compiled it, and its symbols name that process's modules. Neither is in the key, so
the binary is compared section by section, without those. If the kernels differ, the IR is added to
both versions, so that `oncecache explain` has something to show that a person can read.
"""

import json
import re

from ...entry import Entry
from ...key import Key
from .. import core, cubins

# A kernel's files by extension.
Files = dict[str, bytes]

# Triton's own key, and paths of which our key has the contents.
_UNCOMPARED_METADATA = ("hash", "extern_libs")
_LOCATION = re.compile(rb'^#loc.*\n| loc\((#loc\d*|unknown|".*?"\(#loc\d*\)|".*?":\d+:\d+)\)', re.M)
_MODULE_IN_SYMBOL = re.compile(rb"(?<=@)[\w.]+\.")
_SOURCE_PATH = re.compile(rb'loc\("([^"]*)":\d')


def compare(key: Key, entry: Entry, cached: Files, fresh: Files, binary: str) -> None:
    """`binary` is the extension of the file that the GPU loads."""
    before, after = summary(cached, binary), summary(fresh, binary)
    if before == after:
        core.compare(key, entry, before, after)
    elif _ir(cached) == _ir(fresh) and _asserts_with_other_paths(cached, fresh):
        core.count_unverified("triton.assertion_paths")
    else:
        core.compare(key, entry, _ir(cached) + before, _ir(fresh) + after)


def summary(files: Files, binary: str) -> bytes:
    """One line for each item of the metadata, and for each section of the binary."""
    metadata = json.loads(files["json"])
    lines = [f"{name}: {metadata[name]}" for name in sorted(metadata.keys() - _UNCOMPARED_METADATA)]
    lines += [f"{binary} {line}" for line in cubins.describe(files[binary])]
    return "".join(f"{line}\n" for line in lines).encode()


def _ir(files: Files) -> bytes:
    # With TRITON_STORE_BINARY_ONLY, the first stage is the only one that is kept.
    text = files.get("ttgir") or files.get("source", b"")
    return _MODULE_IN_SYMBOL.sub(b"", _LOCATION.sub(b"", text))


def _asserts_with_other_paths(cached: Files, fresh: Files) -> bool:
    """An assertion puts its file's path into the code, and the key omits that of Inductor's."""
    before, after = (set(_SOURCE_PATH.findall(f.get("source", b""))) for f in (cached, fresh))
    return b"tt.assert" in _ir(fresh) and before != after
